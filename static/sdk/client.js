/**
 * @import { ChatEvent, Draft, Message, Metadata, Options, Outgoing, Presence, PushRegistration, Ready,
 *   State } from "./types.js"
 */
import { abort, onAbort, reasonOf, throwIfAborted } from "./abort.js";
import { Api } from "./api.js";
import { Connection } from "./connection.js";
import { Device, ownerOf } from "./device.js";
import { failure, TidingsError } from "./errors.js";
import { namesMember } from "./events.js";
import { Inbox } from "./inbox.js";
import { Queue } from "./queue.js";
import { subjectOf } from "./tokens.js";
import { Backoff } from "./waiting.js";

/** One user's device: the whole API, a connection that mends itself, and a queue of outgoing messages. */
export class Tidings extends Api {
  #options;
  #stop = new AbortController();
  #queue;
  /** @type {Connection | undefined} */
  #connection;
  /** @type {State} */
  #state = "connecting";
  /** @type {string[]} */
  #watched = [];
  /** @type {boolean | undefined} Once the app has said. */
  #isActive;
  /** @type {(device: string) => void} */
  #learnDevice = () => {};
  /** @type {Promise<string>} */
  #ownDevice = new Promise((resolve) => {
    this.#learnDevice = resolve;
  });
  /** @type {Promise<void>} */
  #running;
  #becameReady = () => {};
  /** @type {Promise<void>} Fulfilled once it is first online, and rejected if it closes before that. */
  ready;
  /** @type {string | undefined} Known once it is `ready`. */
  user;
  /** @type {string | undefined} Likewise. */
  device;

  /**
   * Starts to connect at once.
   * @param {Options} options
   */
  constructor(options) {
    super(options);
    this.#options = options;
    const stop = this.#stop.signal;
    this.http.patience = stop;
    this.http.guard = () => {
      this.#requireSignedIn();
      this.#connection?.doubt();
    };
    const sent = (/** @type {Outgoing} */ outgoing, /** @type {Message} */ message) =>
      this.#tell(() => options.onSent?.(outgoing, message));
    const refused = (/** @type {Outgoing} */ outgoing, /** @type {Error} */ error) =>
      this.#tell(() => options.onRefused?.(outgoing, error));
    const held = (/** @type {string} */ conversation, /** @type {string | undefined} */ until) =>
      this.#tell(() => options.onHeld?.(conversation, until));
    this.#queue = new Queue(this, { sent, refused, held, report: this.#report }, stop);
    this.ready = new Promise((resolve, reject) => {
      this.#becameReady = resolve;
      onAbort(stop, () => reject(reasonOf(stop)));
    });
    // An app may go by `onState` alone.
    this.ready.catch(() => {});
    this.#running = this.#run().catch((error) => this.#fail(error));
  }

  get state() {
    return this.#state;
  }

  /** What is waiting to be sent, oldest first. */
  get outgoing() {
    return this.#queue.outgoing;
  }

  /**
   * Stores the message on this device, and sends it until the server has committed or refused it.
   * @param {string} conversation
   * @param {string | Draft} draft
   * @returns {Promise<Message>}
   */
  send(conversation, draft) {
    // A client that this closes refuses the message.
    this.#isSignedIn();
    return this.#queue.add(conversation, typeof draft === "string" ? { text: draft } : draft);
  }

  /**
   * The server's time until which slow mode holds the conversation's queued messages back, if it does.
   * @param {string} conversation
   */
  heldUntil(conversation) {
    return this.#queue.heldUntil(conversation);
  }

  /**
   * Takes a message out of the queue while slow mode holds it back. Its `send` rejects with `withdrawn`.
   * @param {Outgoing} outgoing
   * @returns {boolean} False if it is not held, since the server may have it then.
   */
  withdraw(outgoing) {
    return this.#queue.withdraw(outgoing);
  }

  /**
   * Moves the read mark: on the socket if the client is online, which costs the server less, and otherwise over HTTP.
   * @override
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<void>}
   */
  async markRead(conversation, seq) {
    const socket = this.#isSignedIn() ? this.#connection?.socket : undefined;
    try {
      if (socket) {
        this.#connection?.doubt();
        await socket.ask({ type: "read", conversation_id: conversation, seq });
        return;
      }
    } catch {
      // A mark is safe to repeat. HTTP outlasts the socket, works on a server of 0.1.0, and gives errors their status.
    }
    return super.markRead(conversation, seq);
  }

  /**
   * Tells the other members who are online, at most once. It is dropped if it is refused or the client is offline.
   * @param {string} conversation
   * @param {string} name
   * @param {Metadata} [data]
   */
  signal(conversation, name, data = {}) {
    if (!this.#isSignedIn()) return;
    this.#connection?.doubt();
    this.#connection?.socket?.send({ type: "signal", conversation_id: conversation, name, data });
  }

  /**
   * Replaces whose presence goes to `onSignal`: as it is now, at each change, and afresh on each connection.
   * @param {string[]} users
   * @returns {Promise<Presence[] | undefined>} As it is now, without those whose presence the user may not see.
   *   Nothing if the client is offline, or a later call took over.
   */
  async watch(users) {
    this.#watched = [...users];
    const socket = this.#connection?.socket;
    const backoff = new Backoff(socket?.ended ?? this.#stop.signal);
    for (const watched = this.#watched; socket && watched === this.#watched; ) {
      try {
        // The pong shows that changes are reported from here on.
        await socket.ask({ type: "ping" }, { type: "watch", users: watched });
        return await this.#tellPresence(watched);
      } catch (error) {
        if (socket.ended.aborted) break;
        if (!(error instanceof TidingsError && error.isPassing)) throw error;
        await backoff.pause(error).catch(() => {});
      }
    }
    return undefined;
  }

  /**
   * Says whether the user is looking. An inactive client's acks do not stop push notifications. Until the first call,
   * a page's client follows the page's visibility, and any other is active.
   * @param {boolean} active
   */
  setActive(active) {
    if (typeof active !== "boolean") throw new TypeError(`setActive takes true or false, and got ${String(active)}`);
    this.#isActive = active;
    this.#tellActive();
  }

  /**
   * `registerPush` for this client's own device. Call it at each launch.
   * @param {PushRegistration} registration
   */
  async enablePush(registration) {
    await this.registerPush(await this.#deviceId(), registration);
  }

  /** `unregisterPush` for this client's own device. Call it at sign-out, before `close`. */
  async disablePush() {
    await this.unregisterPush(await this.#deviceId());
  }

  /** Tries to connect now, without waiting out the pause. If it is online, checks that it still is. */
  reconnect() {
    this.#connection?.probe();
  }

  /** For good. It is fulfilled once the running handler and all writes have finished, so do not await it in a handler. */
  close() {
    this.#end(failure("closed", "the client was closed; what is stored in its queue is sent by the next one"));
    return this.#running;
  }

  async #run() {
    const stop = this.#stop.signal;
    const device = await Device.open(ownerOf(this.http.base, await this.#identify()), this.#options, this.#report);
    try {
      // Even if it is closed by now, so that what it was given to send is stored.
      this.#queue.open(device);
      throwIfAborted(stop);
      this.device = device.id;
      this.#learnDevice(device.id);
      const handlers = {
        resume: this.#options.resume ?? true,
        onEvent: (/** @type {ChatEvent} */ event) => this.#handle(event),
        onReset: () => this.#options.onReset?.(),
      };
      const inbox = new Inbox(this, device, handlers, this.#report, () => this.#requireSignedIn(), stop);
      /** @type {import("./connection.js").Listener} */
      const listener = {
        online: (ready) => this.#goOnline(ready),
        offline: (cause) => this.#setState("offline", cause),
        signal: (signal) => this.#isSignedIn() && this.#tell(() => this.#options.onSignal?.(signal)),
      };
      this.#connection = new Connection(this.http, inbox, listener, stop);
      this.#tellActive();
      globalThis.document?.addEventListener?.("visibilitychange", () => this.#tellActive(), { signal: stop });
      for (const hint of ["online", "offline", "focus"]) {
        globalThis.addEventListener?.(hint, () => this.reconnect(), { signal: stop });
      }
      await this.#connection.run();
    } catch (error) {
      // Now, so that nothing more is queued while the writes end.
      this.#fail(error);
    } finally {
      await device.release().catch(this.#report);
    }
  }

  /** @param {ChatEvent} event */
  #handle(event) {
    // These may end or shorten a wait in slow mode.
    const mayRelease = event.type.startsWith("conversation.") || namesMember(event, this.user);
    if (mayRelease && event.conversation_id !== undefined) this.#queue.release(event.conversation_id);
    return this.#options.onEvent?.(event);
  }

  #tellActive() {
    this.#connection?.setActive(this.#isActive ?? !globalThis.document?.hidden);
  }

  /**
   * It is known once the storage has been read, which takes a token but no connection.
   * @returns {Promise<string>}
   */
  #deviceId() {
    return new Promise((resolve, reject) => {
      const late = () => reject(failure("network", "the client has not been able to get a token yet"));
      const timer = setTimeout(late, this.http.timeoutMs);
      // `ready` rejects if the client closes first.
      Promise.race([this.#ownDevice, this.ready.then(() => this.#ownDevice)])
        .then(resolve, reject)
        .finally(() => clearTimeout(timer));
    });
  }

  /** Finds out whose stored queue and place to use, without the server if the token allows. */
  async #identify() {
    const backoff = new Backoff(this.#stop.signal);
    for (;;) {
      try {
        return subjectOf(await this.http.tokens.get()) ?? (await this.getMe()).id;
      } catch (error) {
        if (!(error instanceof TidingsError && error.isPassing)) throw error;
        this.#setState("offline", error);
        await backoff.pause(error);
      }
    }
  }

  /** @param {Ready} ready */
  #goOnline(ready) {
    this.#requireSignedIn();
    this.user = ready.user;
    this.#queue.hurry().catch(this.#report);
    if (this.#watched.length > 0) this.watch(this.#watched).catch(this.#report);
    this.#setState("online");
    this.#becameReady();
  }

  /** @param {string[]} users */
  async #tellPresence(users) {
    const all = [];
    // In parts, since they travel in the URL.
    for (let start = 0; start < users.length; start += 50) {
      const { items } = await this.getPresence(users.slice(start, start + 50));
      for (const { user, ...data } of items) {
        this.#tell(() => this.#options.onSignal?.({ name: "presence", user, data }));
      }
      all.push(...items);
    }
    return all;
  }

  /** If not, it closes. */
  #isSignedIn() {
    if (this.#options.isSignedIn?.() ?? true) return true;
    this.#end(failure("closed", "the user has signed out"));
    return false;
  }

  #requireSignedIn() {
    if (!this.#isSignedIn()) throw reasonOf(this.#stop.signal);
  }

  /** @param {any} error */
  #fail(error) {
    if (!this.#stop.signal.aborted && !this.#options.onState) this.#report(error);
    this.#end(error);
  }

  /** @param {Error} why */
  #end(why) {
    this.#setState("closed", why);
    abort(this.#stop, why);
  }

  /**
   * @param {State} state
   * @param {Error} [cause]
   */
  #setState(state, cause) {
    if (this.#state === state || this.#state === "closed") return;
    this.#state = state;
    this.#tell(() => this.#options.onState?.(state, cause));
  }

  /**
   * A fault in one of the app's listeners must not stop delivery.
   * @param {() => unknown} listener
   */
  async #tell(listener) {
    try {
      await listener();
    } catch (error) {
      this.#report(error);
    }
  }

  /** @param {unknown} error */
  #report = (error) => (this.#options.onError ?? console.error)(error);
}
