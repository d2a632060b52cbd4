/** @import { Member, Tidings } from "../../sdk/tidings.js" */
import { everyItem } from "../../sdk/tidings.js";

/** All of a group. A channel may have more. */
const MEMBERS_MAX = 1000;
/** So that a run of joins is read once. */
const REREAD_PAUSE_MS = 300;

/** A conversation's members, and how far they have read. It is fetched when it is looked at. */
export class Roster {
  #client;
  #conversation;
  #changed;
  /** @type {Member[]} */
  #members = [];
  #furthestRead = 0;
  #isStale = true;
  #isLoading = false;
  /** @type {unknown} */
  problem;

  /**
   * @param {Tidings} client
   * @param {string} conversation
   * @param {() => void} changed
   */
  constructor(client, conversation, changed) {
    this.#client = client;
    this.#conversation = conversation;
    this.#changed = changed;
  }

  get members() {
    if (this.#isStale && !this.#isLoading) this.#load();
    return this.#members;
  }

  get others() {
    return this.members.map((member) => member.user).filter((user) => user !== this.#client.user);
  }

  /**
   * By anybody else.
   * @param {number} seq
   */
  isRead(seq) {
    return this.members.length > 0 && seq <= this.#furthestRead;
  }

  /**
   * @param {string} user
   * @param {number} seq
   */
  noteRead(user, seq) {
    if (user !== this.#client.user) this.#furthestRead = Math.max(seq, this.#furthestRead);
  }

  invalidate() {
    this.#isStale = true;
    this.#changed();
  }

  async #load() {
    this.#isLoading = true;
    if (this.#members.length > 0) await new Promise((resolve) => setTimeout(resolve, REREAD_PAUSE_MS));
    this.#isStale = false;
    try {
      const members = [];
      for await (const member of everyItem((paging) => this.#client.listMembers(this.#conversation, paging))) {
        this.noteRead(member.user, member.read_seq);
        if (members.push(member) >= MEMBERS_MAX) break;
      }
      this.#members = members;
      this.problem = undefined;
    } catch (error) {
      this.problem = error;
    }
    this.#isLoading = false;
    this.#changed();
  }
}
