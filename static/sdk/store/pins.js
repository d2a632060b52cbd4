/** @import { ConversationEvent } from "../types.js" */
/** @import { Copies } from "./amend.js" */
/** @import { Context } from "./context.js" */
import { amend, copiesOf } from "./amend.js";
import { Resource } from "./resource.js";

/** A conversation's pinned messages, and those that have been unpinned since they were fetched. */
export class Pins extends Resource {
  #id;
  /** @type {Copies} */
  copies = new Map();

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
    this.mutate(() => amend(this.copies, event, this.context.client.user));
    // The event does not carry the message.
    if (event.type === "message.pinned") this.invalidate();
  }

  /** @override */
  clear() {
    this.copies.clear();
  }

  /** @override */
  async fetch() {
    const { items } = await this.context.client.listPins(this.#id, { limit: 200 });
    return () => {
      this.copies = copiesOf(items);
    };
  }
}
