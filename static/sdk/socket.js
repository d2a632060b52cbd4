/** @import { ChatEvent, Signal } from "./types.js" */
import { abort, throwIfAborted } from "./abort.js";
import { failure, TidingsError } from "./errors.js";
import { webSocketClass } from "./platform.js";

/** A channel's events take no ack, so nothing else limits how far a handler can fall behind. */
const EVENTS_WAITING_MAX = 10_000;
const REPLACED = 4409;
/** The server closes the socket for these, and would refuse the next one too. */
const FINAL_REASONS = ["banned", "tenant"];

/** One WebSocket: frames that get answers, and events that wait to be taken. Once it has ended, it stays so. */
export class Socket {
  #socket;
  #timeoutMs;
  #onSignal;
  #ended = new AbortController();
  /** @type {Map<number, {resolve: (frame: any) => void, reject: (error: unknown) => void, timer: any}>} */
  #asked = new Map();
  #lastRef = 0;
  #owedAck = 0;
  /** As the server has it. */
  #isActive = true;
  /** @type {string[]} Until it opens. */
  #unsent = [];
  /** @type {ChatEvent[]} */
  #events = [];
  /** @type {(() => void) | undefined} */
  #wakeReader;
  /** @type {TidingsError | undefined} An error frame that answers nothing, which is how a close is explained. */
  #complaint;
  /** Called for each frame that comes. */
  onFrame = () => {};

  /**
   * @param {URL} base
   * @param {number} timeoutMs
   * @param {(signal: Signal) => void} onSignal
   */
  static async open(base, timeoutMs, onSignal) {
    const Class = await webSocketClass();
    return new Socket(new Class(new URL("v1/ws", base).href.replace(/^http/, "ws")), timeoutMs, onSignal);
  }

  /**
   * @param {WebSocket} socket
   * @param {number} timeoutMs
   * @param {(signal: Signal) => void} onSignal
   */
  constructor(socket, timeoutMs, onSignal) {
    this.#socket = socket;
    this.#timeoutMs = timeoutMs;
    this.#onSignal = onSignal;
    socket.onopen = () => {
      // React Native on Android ignores a `close` that comes first. A late hello would replace this device's next socket.
      if (this.ended.aborted) return socket.close();
      for (const text of this.#unsent.splice(0)) socket.send(text);
    };
    socket.onmessage = ({ data }) => {
      try {
        if (!this.ended.aborted) this.#take(JSON.parse(data));
      } catch (error) {
        this.end(failure("network", "a frame could not be read", error));
      }
    };
    socket.onerror = () => this.end(this.#complaint ?? failure("network", "the connection failed"));
    socket.onclose = ({ code }) => {
      const replaced = code === REPLACED && failure("replaced", "this device connected elsewhere, or was removed");
      this.end(replaced || (this.#complaint ?? failure("network", `the connection closed with ${code}`)));
    };
  }

  /** `reasonOf` it is why. */
  get ended() {
    return this.#ended.signal;
  }

  /** @param {object} frame */
  send(frame) {
    const { readyState, CONNECTING, OPEN } = this.#socket;
    if (readyState === CONNECTING) this.#unsent.push(JSON.stringify(frame));
    if (readyState === OPEN) this.#socket.send(JSON.stringify(frame));
  }

  /**
   * An answer that does not come in time ends the socket, since a dead network gives no other sign.
   * @param {{type: string} & Record<string, unknown>} frame
   * @param {{type: string} & Record<string, unknown>} [before] A frame with no answer of its own, unless it fails.
   * @returns {Promise<any>}
   */
  ask(frame, before) {
    return new Promise((resolve, reject) => {
      throwIfAborted(this.ended);
      const ref = ++this.#lastRef;
      const timer = setTimeout(() => this.end(failure("network", `no answer came to ${frame.type}`)), this.#timeoutMs);
      this.#asked.set(ref, { resolve, reject, timer });
      if (before) this.send({ ...before, ref });
      this.send({ ...frame, ref });
    });
  }

  /**
   * The events that are handled in one go share one frame.
   * @param {number} userSeq
   */
  acknowledge(userSeq) {
    if (this.#owedAck === 0) setTimeout(() => this.#sendAck());
    this.#owedAck = Math.max(this.#owedAck, userSeq);
  }

  /**
   * A server of version 0.1.0 answers with an error that is about this frame alone.
   * @param {boolean} active
   */
  setActive(active) {
    if (active === this.#isActive) return;
    // What was handled before the change is acknowledged in the state in which it was handled.
    this.#sendAck();
    this.#isActive = active;
    this.send({ type: "state", active });
  }

  /** Throws once it has ended, even with events left: the next connection gets those again. */
  async nextEvent() {
    for (;;) {
      throwIfAborted(this.ended);
      const event = this.#events.shift();
      if (event) return event;
      await new Promise((resolve) => {
        this.#wakeReader = () => resolve(undefined);
      });
    }
  }

  /** @param {unknown} why */
  end(why) {
    if (this.ended.aborted) return;
    this.#sendAck();
    this.#socket.close();
    for (const { reject, timer } of this.#asked.values()) {
      clearTimeout(timer);
      reject(why);
    }
    abort(this.#ended, why);
    this.#wakeReader?.();
  }

  #sendAck() {
    if (this.#owedAck > 0) this.send({ type: "ack", user_seq: this.#owedAck });
    this.#owedAck = 0;
  }

  /** @param {any} frame */
  #take(frame) {
    const asked = this.#asked.get(frame.ref);
    this.#asked.delete(frame.ref);
    clearTimeout(asked?.timer);
    this.#complaint = undefined;
    this.onFrame();
    if (frame.type === "events") {
      this.#events.push(...frame.items);
      if (this.#events.length > EVENTS_WAITING_MAX) this.end(failure("network", "too many events are waiting"));
      this.#wakeReader?.();
    } else if (frame.type === "signal") {
      this.#onSignal(frame);
    } else if (frame.type !== "error") {
      asked?.resolve(frame);
    } else if (asked) {
      asked.reject(new TidingsError(frame));
    } else {
      const error = new TidingsError(frame);
      // Any other is about one frame, such as a signal, and must not make the next lost connection look final.
      if (error.isBadToken || error.isPassing || FINAL_REASONS.includes(error.reason ?? "")) this.#complaint = error;
    }
  }
}
