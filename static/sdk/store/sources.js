/** @import { Source } from "./types.js" */
import { share } from "./share.js";

/** Sources that have no subscriber, for each kind. One that is let go still works, and is only not handed out again. */
const IDLE_MAX = 50;

/**
 * @template Snapshot, Methods
 * @typedef {object} Definition
 * @property {() => Snapshot} read Must change nothing.
 * @property {() => {refCount: number}[]} [open] Gives the state that must be kept current while there is a subscriber.
 * @property {Methods} [methods]
 */

/** Makes sources out of the store's state, and tells their subscribers of changes. */
export class Sources {
  #changed;
  #report;
  /** Rises with each change of the state, so that a snapshot is built at most once for each. */
  #version = 0;
  /** @type {Map<string, unknown>} The sources that have a subscriber. */
  #held = new Map();
  /** @type {Map<string, Map<string, unknown>>} The others, by kind. */
  #idle = new Map();
  /** @type {Set<() => void>} */
  #subscriptions = new Set();

  /**
   * @param {() => void} changed
   * @param {(error: unknown) => void} report
   */
  constructor(changed, report) {
    this.#changed = changed;
    this.#report = report;
  }

  invalidate() {
    this.#version++;
  }

  /** Calls the listeners whose snapshots have changed. */
  notify() {
    for (const subscription of [...this.#subscriptions]) {
      try {
        if (this.#subscriptions.has(subscription)) subscription();
      } catch (error) {
        this.#report(error);
      }
    }
  }

  /**
   * @template Snapshot
   * @template [Methods={}]
   * @param {[kind: string, ...values: unknown[]]} name
   * @param {Definition<Snapshot, Methods>} definition
   * @returns {Source<Snapshot> & Methods}
   */
  get(name, definition) {
    const [kind, key] = [name[0], JSON.stringify(name)];
    const source = this.#held.get(key) ?? this.#idle.get(kind)?.get(key) ?? this.#make(kind, key, definition);
    return /** @type {Source<Snapshot> & Methods} */ (source);
  }

  /**
   * @template Snapshot, Methods
   * @param {string} kind
   * @param {string} key
   * @param {Definition<Snapshot, Methods>} definition
   */
  #make(kind, key, { read, open, methods }) {
    /** @type {{version: number, snapshot: Snapshot} | undefined} */
    let last;
    let subscribers = 0;
    const getSnapshot = () => {
      if (last?.version !== this.#version) last = { version: this.#version, snapshot: share(last?.snapshot, read()) };
      return last.snapshot;
    };
    const subscribe = (/** @type {() => void} */ listener) => {
      if (typeof listener !== "function") throw new TypeError("subscribe takes a function");
      let told = getSnapshot();
      const subscription = () => {
        const before = told;
        told = getSnapshot();
        if (told !== before) listener();
      };
      const held = open?.() ?? [];
      const count = (/** @type {number} */ step) => {
        subscribers += step;
        for (const state of held) state.refCount += step;
        if (held.length > 0) this.#changed();
      };
      count(1);
      this.#subscriptions.add(subscription);
      if (!this.#held.has(key)) this.#held.set(key, source);
      this.#idle.get(kind)?.delete(key);
      return () => {
        if (!this.#subscriptions.delete(subscription)) return;
        count(-1);
        if (subscribers > 0 || this.#held.get(key) !== source) return;
        this.#held.delete(key);
        this.#keepIdle(kind, key, source);
      };
    };
    const source = { ...methods, subscribe, getSnapshot };
    this.#keepIdle(kind, key, source);
    return source;
  }

  /**
   * @param {string} kind
   * @param {string} key
   * @param {unknown} source
   */
  #keepIdle(kind, key, source) {
    const idle = this.#idle.get(kind) ?? new Map();
    this.#idle.set(kind, idle.set(key, source));
    if (idle.size > IDLE_MAX) idle.delete(idle.keys().next().value);
  }
}
