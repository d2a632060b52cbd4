/**
 * A least-recently-used cache that never evicts a value that has a subscriber.
 * @template Key
 * @template {{refCount: number}} Value
 */
export class LruCache {
  /** @type {Map<Key, Value>} The last used is last. */
  #values = new Map();
  #idleMax;
  #make;

  /**
   * @param {number} idleMax
   * @param {(key: Key) => Value} make
   */
  constructor(idleMax, make) {
    this.#idleMax = idleMax;
    this.#make = make;
  }

  get keys() {
    return [...this.#values.keys()];
  }

  get values() {
    return [...this.#values.values()];
  }

  /** @param {Key} key */
  get(key) {
    return this.#values.get(key);
  }

  /**
   * Makes the value if need be, and counts as a use.
   * @param {Key} key
   */
  open(key) {
    const value = this.#values.get(key) ?? this.#make(key);
    this.#values.delete(key);
    this.#values.set(key, value);
    return value;
  }

  /** @returns {Value[]} What it had. */
  clear() {
    const { values } = this;
    this.#values.clear();
    return values;
  }

  /** @returns {Value[]} What was evicted. */
  evict() {
    if (this.#values.size <= this.#idleMax) return [];
    const entries = [...this.#values];
    for (const [key, value] of entries) if (value.refCount > 0) this.open(key);
    const idle = entries.filter(([, value]) => value.refCount === 0);
    const excess = idle.slice(0, Math.max(idle.length - this.#idleMax, 0));
    for (const [key] of excess) this.#values.delete(key);
    return excess.map(([, value]) => value);
  }
}
