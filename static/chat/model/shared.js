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

  /**
   * @param {string} url
   * @param {string} user
   */
  constructor(url, user) {
    this.#ids = new Shared(url, "unsent", user);
  }

  /** @param {Outgoing} outgoing */
  add({ draft }) {
    this.#ids.set(draft.client_id, "");
  }

  /** @param {Outgoing} outgoing */
  delete({ draft }) {
    this.#ids.delete(draft.client_id);
  }

  /** @param {Outgoing[]} own This tab's, which count even if they could not be noted. */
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
