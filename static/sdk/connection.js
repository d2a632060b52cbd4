/** @import { Http } from "./http.js" */
/** @import { Inbox } from "./inbox.js" */
/** @import { Ready, Signal } from "./types.js" */
import { onAbort, reasonOf, throwIfAborted } from "./abort.js";
import { TidingsError } from "./errors.js";
import { Pulse } from "./pulse.js";
import { Socket } from "./socket.js";
import { Backoff } from "./waiting.js";

const REFUSED_TOKENS_MAX = 3;
/** One that ends sooner counts as a failed try, so that a server which drops every client is not hammered. */
const SETTLED_MS = 5000;
const RENEW_AT_SHARE = 0.75;
const RENEW_MS = { least: 500, most: 3_600_000, unknown: 60_000 };

/**
 * @typedef {object} Listener
 * @property {(ready: Ready) => void} online
 * @property {(cause: Error) => void} offline
 * @property {(signal: Signal) => void} signal
 */

/** Keeps one socket open, with a live token, and feeds the inbox from it. */
export class Connection {
  #http;
  #inbox;
  #listener;
  #stop;
  #backoff;
  /** @type {Socket | undefined} From `ready` until it ends. */
  #socket;
  /** @type {Pulse | undefined} Likewise. */
  #pulse;
  /** @type {string | undefined} The one that the socket was last given. */
  #token;
  #refusedTokens = 0;
  #isActive = true;

  /**
   * @param {Http} http
   * @param {Inbox} inbox
   * @param {Listener} listener
   * @param {AbortSignal} stop
   */
  constructor(http, inbox, listener, stop) {
    this.#http = http;
    this.#inbox = inbox;
    this.#listener = listener;
    this.#stop = stop;
    this.#backoff = new Backoff(stop);
  }

  /** Only while it is online. */
  get socket() {
    return this.#pulse?.isStalled ? undefined : this.#socket;
  }

  /**
   * Ends only by throwing what trying again cannot mend.
   * @returns {Promise<never>}
   */
  async run() {
    for (;;) {
      try {
        await this.#connectOnce();
      } catch (error) {
        throwIfAborted(this.#stop);
        if (!this.#mayPass(error)) throw error;
        this.#listener.offline(error);
        await this.#backoff.pause(error);
      }
    }
  }

  /** Tries now if it is offline, and otherwise checks that the socket still works. */
  probe() {
    this.#backoff.wake();
    this.#pulse?.probe();
  }

  /** @param {boolean} active */
  setActive(active) {
    this.#isActive = active;
    this.#socket?.setActive(active);
  }

  /** The user has done something, and should soon know it if the server has stopped answering. */
  doubt() {
    this.#pulse?.doubt();
  }

  /**
   * @param {unknown} error
   * @returns {error is TidingsError}
   */
  #mayPass(error) {
    if (!(error instanceof TidingsError)) return false;
    if (error.isBadToken) return this.#http.tokens.canRenew && ++this.#refusedTokens <= REFUSED_TOKENS_MAX;
    return error.isPassing || error.code === "internal";
  }

  async #connectOnce() {
    // First, since its request may find the token stale and replace it.
    const hello = await this.#inbox.hello();
    this.#token = await this.#http.tokens.get(this.#refusedTokens > 0 ? this.#token : undefined);
    const socket = await Socket.open(this.#http.base, this.#http.timeoutMs, this.#listener.signal);
    const unlisten = onAbort(this.#stop, () => socket.end(reasonOf(this.#stop)));
    try {
      const ready = await greet(socket, { token: this.#token, ...hello });
      this.#tend(socket, ready);
      await this.#inbox.follow(socket, ready);
    } catch (error) {
      socket.end(error);
      throw error;
    } finally {
      unlisten();
    }
  }

  /**
   * Runs the timers of a socket that has said hello. It tells of the end at once, though a handler may be busy.
   * @param {Socket} socket
   * @param {Ready} ready
   */
  #tend(socket, ready) {
    throwIfAborted(socket.ended);
    socket.setActive(this.#isActive);
    const pulse = new Pulse(this.#http.timeoutMs, {
      ping: () => socket.send({ type: "ping" }),
      stalled: this.#listener.offline,
      recovered: () => this.#listener.online(ready),
      dead: (cause) => socket.end(cause),
    });
    socket.onFrame = () => pulse.hear();
    this.#socket = socket;
    this.#pulse = pulse;
    this.#refusedTokens = 0;
    const settled = setTimeout(() => this.#backoff.reset(), SETTLED_MS);
    // A browser does not show the server's own pings.
    const heartbeat = setInterval(() => this.probe(), ready.heartbeat_seconds * 1000);
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let renewal;
    const planRenewal = (/** @type {string} */ expiresAt) => {
      if (socket.ended.aborted || !this.#http.tokens.canRenew) return;
      renewal = setTimeout(async () => planRenewal((await this.#renew(socket)) ?? expiresAt), renewalDelay(expiresAt));
    };
    planRenewal(ready.expires_at);
    onAbort(socket.ended, () => {
      for (const timer of [settled, renewal]) clearTimeout(timer);
      clearInterval(heartbeat);
      pulse.stop();
      this.#socket = undefined;
      this.#pulse = undefined;
      this.#listener.offline(reasonOf(socket.ended));
    });
    this.#listener.online(ready);
  }

  /**
   * If it fails, the old token holds until it expires. A token for another tenant is final, as it is in `hello`.
   * @param {Socket} socket
   * @returns {Promise<string | undefined>} The new expiry.
   */
  async #renew(socket) {
    try {
      this.#token = await this.#http.tokens.get(this.#token);
      return (await socket.ask({ type: "token", token: this.#token })).expires_at;
    } catch (error) {
      if (error instanceof TidingsError && error.reason === "tenant") socket.end(error);
      return undefined;
    }
  }
}

/**
 * A server of version 0.1.0 refuses `after_id`, and leaves the socket open for another hello.
 * @param {Socket} socket
 * @param {Record<string, unknown>} hello
 * @returns {Promise<Ready>}
 */
async function greet(socket, hello) {
  try {
    return await socket.ask({ type: "hello", ...hello });
  } catch (error) {
    if (!(hello.after_id && error instanceof TidingsError && error.code === "invalid_request")) throw error;
    return socket.ask({ type: "hello", ...hello, after_id: undefined });
  }
}

/** @param {string} expiresAt */
function renewalDelay(expiresAt) {
  const left = Date.parse(expiresAt) - Date.now();
  // The server still takes the token, so this clock is ahead.
  if (left <= 0) return RENEW_MS.unknown;
  return Math.min(Math.max(left * RENEW_AT_SHARE, RENEW_MS.least), RENEW_MS.most);
}
