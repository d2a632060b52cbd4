import { Resource, readPages } from "./resource.js";

const PAGES_MAX = 50;

/** The users whom this user has blocked. A block has no event, so the list is fetched again whenever it is opened. */
export class Blocks extends Resource {
  /** @type {string[]} */
  users = [];

  /**
   * @param {string} user
   * @param {boolean} isBlocked
   */
  async set(user, isBlocked) {
    const { client, changed } = this.context;
    await (isBlocked ? client.blockUser(user) : client.unblockUser(user));
    this.mutate(() => {
      this.users = [...this.users.filter((other) => other !== user), ...(isBlocked ? [user] : [])].sort();
    });
    changed();
  }

  /** @override */
  async fetch() {
    const items = await readPages((paging) => this.context.client.listBlocks(paging), PAGES_MAX);
    return () => {
      this.users = items.map(({ user }) => user).sort();
    };
  }
}
