// JSON in whatever stores text by key.

/** @import { KeyValues } from "./types.js" */
import { failure } from "./errors.js";
import { TIMEOUT_MS, within } from "./waiting.js";

const UNREADABLE = "cannot be read";
const UNWRITABLE = "is full or cannot be written";

/** @returns {KeyValues} */
export function memoryStorage() {
  const items = new Map();
  return {
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, value) => void items.set(key, value),
    removeItem: (key) => void items.delete(key),
  };
}

/**
 * Nothing outside a page, or where the browser forbids it.
 * @param {"localStorage" | "sessionStorage"} kind
 * @returns {Storage | undefined}
 */
export function pageStorage(kind) {
  try {
    return globalThis.document && globalThis[kind];
  } catch {
    return undefined;
  }
}

/**
 * Storage that may be synchronous or not. A call returns a promise only if the storage does, and otherwise has done its
 * work or thrown when it returns. Every failure has the code `storage`.
 */
export class JsonStorage {
  #storage;
  #timeoutMs;
  /** @type {Promise<void> | undefined} Fulfilled when the last write has ended, however long that takes. */
  #writing;
  /** @type {Map<string, {text: string | undefined, written: Promise<void>}>} Writes that have not begun, by key. */
  #waiting = new Map();

  /**
   * @param {KeyValues} storage
   * @param {number} [timeoutMs] How long a call may take.
   */
  constructor(storage, timeoutMs = TIMEOUT_MS) {
    this.#storage = storage;
    this.#timeoutMs = timeoutMs;
  }

  /**
   * Comes after the writes so far. What is not JSON counts as absent.
   * @param {string} key
   * @returns {any} The value, or a promise of it.
   */
  read(key) {
    const get = () => this.#storage.getItem(key);
    const text = this.#writing?.then(get) ?? attempt(UNREADABLE, get);
    return isThenable(text) ? this.#await(UNREADABLE, text).then(parse) : parse(text);
  }

  /**
   * Writes run one at a time, in order. One that is still waiting takes the newer value for its key.
   * @param {string} key
   * @param {unknown} value Undefined removes it.
   * @returns {Promise<void> | undefined}
   */
  write(key, value) {
    const text = JSON.stringify(value);
    const waiting = this.#waiting.get(key);
    if (waiting) {
      waiting.text = text;
      return this.#await(UNWRITABLE, waiting.written);
    }
    if (!this.#writing) {
      const outcome = attempt(UNWRITABLE, () => put(this.#storage, key, text));
      return isThenable(outcome) ? this.#track(Promise.resolve(outcome)) : undefined;
    }
    const written = this.#writing.then(async () => {
      const latest = this.#waiting.get(key)?.text;
      this.#waiting.delete(key);
      await put(this.#storage, key, latest);
    });
    this.#waiting.set(key, { text, written });
    return this.#track(written);
  }

  /** Waits until every write has ended, well or not. */
  async flush() {
    while (this.#writing) await this.#await(UNWRITABLE, this.#writing);
  }

  /** @param {Promise<any>} written */
  #track(written) {
    const end = () => {
      if (this.#writing === writing) this.#writing = undefined;
    };
    const writing = written.then(end, end);
    this.#writing = writing;
    return this.#await(UNWRITABLE, written);
  }

  /**
   * @template T
   * @param {string} problem
   * @param {PromiseLike<T>} outcome
   */
  #await(problem, outcome) {
    return within(this.#timeoutMs, "it", outcome).catch((error) => Promise.reject(storageFailure(problem, error)));
  }
}

/**
 * What is not JSON counts as absent.
 * @param {Storage} storage
 * @param {string} key
 */
export function readJson(storage, key) {
  return parse(storage.getItem(key));
}

/**
 * @param {Storage} storage
 * @param {string} key
 * @param {unknown} value Undefined removes it.
 */
export function writeJson(storage, key, value) {
  attempt(UNWRITABLE, () => put(storage, key, JSON.stringify(value)));
}

/**
 * @param {KeyValues} storage
 * @param {string} key
 * @param {string | undefined} text
 */
function put(storage, key, text) {
  return text === undefined ? storage.removeItem(key) : storage.setItem(key, text);
}

/**
 * @param {string | null | undefined} text
 * @returns {any}
 */
function parse(text) {
  try {
    return JSON.parse(text ?? "");
  } catch {
    return undefined;
  }
}

/**
 * @param {any} value
 * @returns {value is PromiseLike<unknown>}
 */
function isThenable(value) {
  return typeof value?.then === "function";
}

/**
 * @template T
 * @param {string} problem
 * @param {() => T} call
 */
function attempt(problem, call) {
  try {
    return call();
  } catch (error) {
    throw storageFailure(problem, error);
  }
}

/**
 * @param {string} problem
 * @param {any} cause
 */
function storageFailure(problem, cause) {
  return failure("storage", `this device's storage ${problem}: ${cause?.message ?? cause}`, cause);
}
