/** @import { User } from "../types.js" */
import { TidingsError } from "../errors.js";
import { LruCache } from "./lru-cache.js";
import { Resource } from "./resource.js";

const IDLE_MAX = 2000;
/** Their ids travel in the URL. */
const PER_REQUEST = 50;

/** @typedef {{id: string, refCount: number, isFresh: boolean, isInTitle: boolean, profile?: User}} Entry */

/** Users' profiles, fetched in batches when they are first shown. */
export class Users extends Resource {
  /** @type {LruCache<string, Entry>} */
  entries = new LruCache(IDLE_MAX, (id) => ({ id, refCount: 0, isFresh: false, isInTitle: false }));

  get #missing() {
    return this.entries.values.filter(({ refCount, isInTitle, isFresh }) => !isFresh && (refCount > 0 || isInTitle));
  }

  /** @param {readonly User[]} profiles */
  learn(profiles) {
    for (const profile of profiles) Object.assign(this.entries.open(profile.id), { profile, isFresh: true });
    this.context.changed();
  }

  /** @param {string} id One whose profile this user may have gained or lost the right to read. */
  renew(id) {
    this.mutate(() => {
      const entry = this.entries.get(id);
      if (entry) entry.isFresh = false;
    });
  }

  /** @param {string[]} [ids] Who now share a conversation with this user, which may reveal them. By default, anyone. */
  renewNameless(ids) {
    const entries = ids ? ids.flatMap((id) => this.entries.get(id) ?? []) : this.entries.values;
    for (const { id, profile } of entries) if (!profile?.name) this.renew(id);
  }

  /**
   * For a new connection, since a profile changes with no event.
   * @param {string[]} inTitles These are shown without a subscriber of their own.
   */
  refresh(inTitles) {
    for (const entry of this.entries.values) entry.isFresh = entry.isInTitle = false;
    for (const id of inTitles) this.entries.open(id).isInTitle = true;
    this.cancel();
  }

  /** @override */
  reconcile() {
    this.entries.evict();
    if (!this.isLoading && !this.error && this.#missing.length > 0) this.load();
  }

  /** @override */
  retry() {
    if (this.error) this.cancel();
  }

  /** @override */
  async fetch() {
    const asked = this.#missing.slice(0, PER_REQUEST);
    const items = await this.#read(asked.map(({ id }) => id));
    return () => {
      for (const entry of asked) {
        entry.profile ??= unknownUser(entry.id);
        entry.isFresh = true;
      }
      this.learn(items);
    };
  }

  /**
   * @param {string[]} ids
   * @returns {Promise<User[]>}
   */
  async #read(ids) {
    try {
      return (await this.context.client.listUsers({ id: ids })).items;
    } catch (error) {
      if (!(error instanceof TidingsError && error.code === "invalid_request")) throw error;
      // One id that no user can have must not cost the others their names.
      return ids.length === 1 ? [] : (await Promise.all(ids.map((id) => this.#read([id])))).flat();
    }
  }
}

/**
 * @param {string} id
 * @returns {User}
 */
export function unknownUser(id) {
  return { id, name: null, avatar_url: null, metadata: {} };
}
