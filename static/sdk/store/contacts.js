/** @import { ContactState } from "../community-types.js" */
import { Resource, readPages } from "./resource.js";

const PAGES_MAX = 50;

/** The user's contacts, and the requests in both directions. */
export class Contacts extends Resource {
  /** @type {Map<string, ContactState>} */
  states = new Map();

  /**
   * @param {string} user
   * @param {ContactState | null} state
   */
  note(user, state) {
    this.mutate(() => {
      if (state === null) this.states.delete(user);
      else if (this.isLoaded) this.states.set(user, state);
    });
  }

  /** @override */
  clear() {
    this.states.clear();
  }

  /** @override */
  async fetch() {
    const items = await readPages((paging) => this.context.client.listContacts(paging), PAGES_MAX);
    return () => {
      this.states = new Map(items.map(({ user, state }) => [user, state]));
    };
  }
}
