/** @import { ChatEvent, Tidings } from "../../sdk/tidings.js" */
import { History } from "./history.js";
import { Roster } from "./roster.js";
import { Uploads } from "./uploads.js";

/** What is known of a conversation that has been opened: its messages, one thread, its members, and unsent files. */
export class Room {
  #client;
  #changed;
  /** @type {History | undefined} */
  #thread;
  /** @type {Map<number | undefined, Uploads>} By thread. */
  #uploads = new Map();
  /** @type {{seq: number, problem: string} | undefined} Why the user's last reaction was not added, if it was refused. */
  refusedReaction;

  /**
   * @param {Tidings} client
   * @param {string} id
   * @param {() => void} changed
   */
  constructor(client, id, changed) {
    this.#client = client;
    this.#changed = changed;
    this.id = id;
    this.main = new History(client, id, undefined, changed);
    this.roster = new Roster(client, id, changed);
  }

  get histories() {
    return this.#thread ? [this.main, this.#thread] : [this.main];
  }

  /** @param {number} root */
  thread(root) {
    if (this.#thread?.thread !== root) this.#thread = new History(this.#client, this.id, root, this.#changed);
    return this.#thread;
  }

  /** @param {number | undefined} thread */
  uploads(thread) {
    const uploads = this.#uploads.get(thread) ?? new Uploads(this.#client, this.id, this.#changed);
    this.#uploads.set(thread, uploads);
    return uploads;
  }

  /** @param {ChatEvent} event */
  apply(event) {
    for (const history of this.histories) history.apply(event);
    if (event.type.startsWith("member.")) this.roster.invalidate();
  }

  comeBack() {
    this.roster.invalidate();
    for (const history of this.histories) history.retry();
    for (const uploads of this.#uploads.values()) uploads.retryPassing();
  }
}
