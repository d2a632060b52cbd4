/** @import { JsonStorage } from "./storage.js" */
/** @import { Login } from "./types.js" */
import { failure } from "./errors.js";

/** A stored login that can be read without waiting: from synchronous storage itself, and otherwise from a copy. */
export class SavedLogin {
  #storage;
  #key;
  #isAsync = false;
  /** @type {{login: Login | undefined} | undefined} */
  #copy;

  /**
   * @param {JsonStorage} storage
   * @param {string} key
   */
  constructor(storage, key) {
    this.#storage = storage;
    this.#key = key;
  }

  /** Whether `get` can answer. */
  get isLoaded() {
    return !this.#isAsync || this.#copy !== undefined;
  }

  /** Brings the copy up to date. */
  async load() {
    const before = this.#copy;
    const reading = this.#storage.read(this.#key);
    if (!(reading instanceof Promise)) return;
    this.#isAsync = true;
    const login = (await reading) ?? undefined;
    // Otherwise it was set meanwhile.
    if (this.#copy === before) this.#copy = { login };
  }

  /** @returns {Login | undefined} */
  get() {
    // To answer "nobody" would pass for a sign-out.
    if (!this.isLoaded) throw failure("storage", "the login has not been read yet: await account.ready first");
    return this.#isAsync ? this.#copy?.login : (this.#storage.read(this.#key) ?? undefined);
  }

  /**
   * Takes effect at once, and is undone if it cannot be stored.
   * @param {Login | undefined} login
   */
  async set(login) {
    const [before, copy] = [this.#copy, { login }];
    this.#copy = copy;
    try {
      await this.#storage.write(this.#key, login);
    } catch (error) {
      if (this.#copy === copy) this.#copy = before;
      throw error;
    }
  }
}
