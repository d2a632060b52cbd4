// What a browser's tabs tell each other. Where storage is full or forbidden, each tab is on its own.

/** @import { Outgoing } from "../../sdk/tidings.js" */

/** The keys of `localStorage` under one prefix. */
export class Shared {
  #prefix;

  /** @param {...string} scope */
  constructor(...scope) {
    this.#prefix = `chat|${JSON.stringify(scope)}|`;
  }

  get keys() {
    const all = tolerate(() => Object.keys(localStorage)) ?? [];
    return all.filter((key) => key.startsWith(this.#prefix)).map((key) => key.slice(this.#prefix.length));
  }

  /** @param {string} key */
  get(key) {
    return tolerate(() => localStorage.getItem(this.#prefix + key)) ?? undefined;
  }

  /**
   * @param {string} key
   * @param {string} value
   */
  set(key, value) {
    tolerate(() => localStorage.setItem(this.#prefix + key, value));
  }

  /** @param {string} key */
  delete(key) {
    tolerate(() => localStorage.removeItem(this.#prefix + key));
  }
}

/** The `client_id`s of a user's queued and refused messages, whichever tab holds their text. */
export class Unsent {
  #ids;
  /** @type {Map<string, boolean>} This tab's, and whether each was refused. */
  #seen = new Map();

  /**
   * @param {string} url
   * @param {string} user
   */
  constructor(url, user) {
    this.#ids = new Shared(url, "unsent", user);
  }

  /** @param {readonly (Outgoing & {error?: unknown})[]} unsent This tab's, after each change. */
  follow(unsent) {
    const now = new Map(unsent.map(({ draft, error }) => [draft.client_id, Boolean(error)]));
    for (const id of now.keys()) if (!this.#seen.has(id)) this.#ids.set(id, "");
    // A refused message that has gone was discarded. A queued one may have passed to another tab.
    for (const [id, isRefused] of this.#seen) if (isRefused && !now.has(id)) this.#ids.delete(id);
    this.#seen = now;
  }

  /** @param {Outgoing} outgoing */
  noteSent({ draft }) {
    this.#seen.set(draft.client_id, false);
    this.#ids.delete(draft.client_id);
  }

  /** @param {readonly Outgoing[]} own This tab's, which count even if they could not be noted. */
  countWith(own) {
    return new Set([...this.#ids.keys, ...own.map(({ draft }) => draft.client_id)]).size;
  }

  clear() {
    for (const id of this.#ids.keys) this.#ids.delete(id);
  }
}

/**
 * @template T
 * @param {() => T} access
 */
function tolerate(access) {
  try {
    return access();
  } catch {
    return undefined;
  }
}
