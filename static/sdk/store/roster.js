/** @import { ConversationEvent, Member } from "../types.js" */
/** @import { Context } from "./context.js" */
import { Resource, readPages } from "./resource.js";

/** All of a group. A channel may have more. */
const PAGES_MAX = 5;
/** So that a run of joins is read once. */
const REREAD_PAUSE_MS = 300;

/** A conversation's members, and how far they have read. */
export class Roster extends Resource {
  #id;
  /** @type {Member[]} */
  members = [];

  /**
   * @param {Context} context
   * @param {string} id
   */
  constructor(context, id) {
    super(context);
    this.#id = id;
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    if (event.type.startsWith("member.")) this.invalidate();
    if (event.type === "read.updated") this.noteRead(this.context.client.user ?? "", event.data.read_seq ?? 0);
  }

  /**
   * @param {string} user
   * @param {number} read_seq
   */
  noteRead(user, read_seq) {
    this.mutate(() => {
      this.members = this.members.map((one) =>
        one.user === user && one.read_seq < read_seq ? { ...one, read_seq } : one,
      );
    });
  }

  /** @override */
  clear() {
    this.members = [];
  }

  /**
   * @override
   * @param {() => boolean} isWanted
   */
  async fetch(isWanted) {
    const { client, clock } = this.context;
    if (this.isLoaded) await clock.pause(REREAD_PAUSE_MS);
    const members = isWanted() ? await readPages((paging) => client.listMembers(this.#id, paging), PAGES_MAX) : [];
    return () => {
      this.members = members;
    };
  }
}
