/** @import { ChatEvent, Draft, Features, Message, Outgoing, Signal } from "../../sdk/tidings.js" */
/** @import { Session } from "./login.js" */
import { Tidings } from "../../sdk/tidings.js";
import { Conversations } from "./conversations.js";
import { Expiry } from "./expiry.js";
import { recall, remember } from "./memory.js";
import { People } from "./people.js";
import { Room } from "./room.js";
import { Typing } from "./typing.js";

/** These stay up to date, so that going back to one is instant and works offline. */
const ROOMS_KEPT = 12;

/** @typedef {Outgoing & {problem: string}} Refused */

/** All that the page knows, kept in step by the client's events. */
export class Store {
  /** @type {Map<string, Room>} The last opened is last. */
  #rooms = new Map();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #drawing;
  #unsent;
  /** @type {() => void} */
  onChange = () => {};
  /** @type {Set<(event: ChatEvent) => void>} For views with lists of their own. */
  listeners = new Set();
  /** @type {unknown} Why the conversations have not been loaded, or the client has closed. */
  problem;

  /** Many changes in a row are drawn once. Not by animation frames, which stop in a hidden tab that still has a title. */
  changed = () => {
    this.#drawing ??= setTimeout(() => {
      this.#drawing = undefined;
      this.onChange();
    });
  };

  /**
   * @param {{url: string, session: Session, features: Features}} options
   * @param {(cause: Error | undefined) => void} onClosed
   */
  constructor({ url, session, features }, onClosed) {
    this.#unsent = session.unsent;
    this.features = features;
    this.changePassword = session.changePassword;
    /** @type {Tidings} */
    this.client = new Tidings({
      url,
      token: session.token,
      isSignedIn: session.holds,
      resume: false,
      onReset: () => this.#reload(),
      onEvent: (event) => this.#apply(event),
      onSignal: (signal) => this.#hear(signal),
      onSent: (outgoing, message) => this.#noteSent(outgoing, message),
      onRefused: (outgoing, error) => this.#noteRefused({ ...outgoing, problem: error.message }),
      onError: (error) => this.#noteProblem(error),
      onState: (state, cause) => {
        if (state === "online") this.#comeBack();
        if (state === "closed") onClosed(cause);
        this.#noteProblem(cause);
      },
    });
    this.people = new People(this.client, this.changed);
    this.expiry = new Expiry(this.client, this.changed);
    this.conversations = new Conversations(this.client, this.people, this.expiry, this.changed);
    this.typing = new Typing(this.client, this.changed);
  }

  get me() {
    return this.client.user ?? "";
  }

  /** @param {string} setting One of `users_may`. */
  may(setting) {
    return this.features.users_may.includes(setting);
  }

  /** @param {string} id */
  room(id) {
    const room = this.#rooms.get(id) ?? new Room(this.client, id, this.changed);
    this.#rooms.delete(id);
    this.#rooms.set(id, room);
    for (const old of [...this.#rooms.keys()].slice(0, -ROOMS_KEPT)) this.#rooms.delete(old);
    return room;
  }

  /** Comes before each drawing. */
  dropExpired() {
    this.conversations.dropExpired();
    for (const room of this.#rooms.values()) for (const history of room.histories) history.dropExpired(this.expiry);
  }

  /**
   * Throws if the queue does not take it. What becomes of it after that shows in the conversation.
   * @param {string} conversation
   * @param {Draft} draft
   */
  async send(conversation, draft) {
    const before = this.client.outgoing.length;
    const sent = this.client.send(conversation, draft);
    if (this.client.outgoing.length === before) await sent;
    sent.catch(() => {});
    for (const outgoing of this.client.outgoing.slice(before)) this.#unsent.add(outgoing);
    this.changed();
  }

  /** How many messages are queued or were refused, in all of the user's tabs. */
  get unsentCount() {
    return this.#unsent.countWith([...this.client.outgoing, ...this.refused]);
  }

  /** @returns {Refused[]} */
  get refused() {
    return recall(`refused|${this.me}`) ?? [];
  }

  /** @param {Refused} message */
  discard(message) {
    this.#setRefused(this.refused.filter((other) => other !== message));
    const isQueuedAgain = this.client.outgoing.some(({ draft }) => draft.client_id === message.draft.client_id);
    if (!isQueuedAgain) this.#unsent.delete(message);
  }

  /** @param {Refused} message */
  async #noteRefused(message) {
    // What was queued before a reload may be refused before it is known who the user is.
    if (!this.me) await this.client.ready;
    this.#setRefused([...this.refused, message]);
  }

  /** @param {Refused[]} refused */
  #setRefused(refused) {
    remember(`refused|${this.me}`, refused);
    this.changed();
  }

  /** @param {unknown} problem */
  #noteProblem(problem) {
    this.problem = problem;
    this.changed();
  }

  /**
   * @param {Outgoing} outgoing
   * @param {Message} message
   */
  #noteSent(outgoing, message) {
    this.#unsent.delete(outgoing);
    for (const history of this.#rooms.get(message.conversation_id)?.histories ?? []) history.put(message);
    this.changed();
  }

  async #reload() {
    await this.conversations.reload();
    this.#rooms.clear();
    this.#noteProblem(undefined);
  }

  /** Names, read marks and presence change without events, so what happened meanwhile must be asked for. */
  #comeBack() {
    this.people.refresh();
    for (const room of this.#rooms.values()) room.comeBack();
  }

  /** @param {ChatEvent} event */
  async #apply(event) {
    const id = event.conversation_id;
    await this.conversations.apply(event);
    // The user may be back in it by now, but got no events of the time between.
    const hasLeft = event.type === "member.removed" && event.data.members?.some(({ user }) => user === this.me);
    if (this.conversations.get(id) && !hasLeft) this.#rooms.get(id)?.apply(event);
    else this.#rooms.delete(id);
    if (event.type === "message.created" && event.actor) this.typing.stop(id, event.actor);
    if (event.actor) this.people.noteActive(event.actor);
    if (event.type === "member.added") for (const { user } of event.data.members ?? []) this.people.noteActive(user);
    for (const listener of this.listeners) listener(event);
    this.changed();
  }

  /** @param {Signal} signal */
  #hear({ name, conversation_id: id = "", user, data }) {
    if (!user) return;
    if (name === "typing") this.typing.start(id, user);
    if (name === "read") this.#rooms.get(id)?.roster.noteRead(user, Number(data.read_seq));
    if (name === "read") this.people.noteActive(user);
    if (name === "presence") this.people.notePresence(user, /** @type {any} */ (data));
    this.changed();
  }
}
