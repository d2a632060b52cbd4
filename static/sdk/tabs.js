// How the tabs of one browser share its storage.

/** @import { KeyValues, Outgoing } from "./types.js" */
import { isOlder, keyOf, queueIn } from "./outgoing.js";
import { randomId, requireGlobals } from "./platform.js";
import { readJson, writeJson } from "./storage.js";
import { requestLock } from "./waiting.js";

/** As many as the server keeps for one user by default. */
const SEATS = 32;
/** On a reload, the page before may not have let go of its seat yet. */
const OWN_SEAT_WAIT_MS = 500;
/** A tab that is too busy to answer is taken for closed. Both then send its messages, which the server stores once. */
const ANSWER_WAIT_MS = 500;
/** What follows the owner in the key of a tab's queue. */
const QUEUE_KEY = /^\|(seat \d+|tab \w+)\|queue$/;
/** @type {Set<string>} The keys of this page's clients that have no seat. A page may run several for one user. */
const unseated = new Set();

/**
 * One tab's part of the browser's storage, and its view of the other tabs' queues.
 *
 * Tabs sit in numbered seats, each held by a Web Lock. So a duplicated tab gets an id of its own, a new tab carries on
 * for one that closed, and the server sees no more devices than there were tabs at once.
 *
 * A tab without a seat, as on plain HTTP, keeps its id and place in `sessionStorage`. Its queue must outlive it, so that
 * goes to `localStorage` under a random name, and the tab answers on a `BroadcastChannel` to show that it is open.
 */
export class Tab {
  #owner;
  #queueKey;
  #letGo;
  #isReleased = false;
  /** @type {Set<string>} By `keyOf`. */
  #passedOver = new Set();

  /** @param {string} owner Names the server and the user. */
  static async open(owner) {
    const remembered = readJson(sessionStorage, `${owner}|seat`);
    const seats = [...(remembered === undefined ? [] : [remembered]), ...Array(SEATS).keys()];
    for (const seat of navigator.locks ? seats : []) {
      const key = `${owner}|seat ${seat}`;
      const release = await hold(key, seat === remembered ? OWN_SEAT_WAIT_MS : 0);
      if (!release) continue;
      remember(`${owner}|seat`, seat);
      return new Tab(owner, key, localStorage, `${key}|queue`, release);
    }
    return Tab.#withoutSeat(owner);
  }

  /** @param {string} owner */
  static #withoutSeat(owner) {
    requireGlobals("BroadcastChannel");
    let key = `${owner}|tab`;
    for (let number = 2; unseated.has(key); number++) key = `${owner}|tab ${number}`;
    unseated.add(key);
    // A duplicated tab starts with a copy of `sessionStorage`, and finds it in use.
    if (readJson(sessionStorage, `${key}|in use`)) {
      for (const part of ["id", "name"]) sessionStorage.removeItem(`${key}|${part}`);
    }
    const name = readJson(sessionStorage, `${key}|name`) ?? randomId();
    remember(`${key}|name`, name);
    const queueKey = `${owner}|tab ${name}|queue`;
    const channel = new BroadcastChannel(`${owner}|tab ${name}`);
    channel.onmessage = ({ data }) => data === "anyone?" && channel.postMessage("here");

    const mark = (/** @type {true | undefined} */ inUse) => remember(`${key}|in use`, inUse);
    const listening = new AbortController();
    mark(true);
    addEventListener("pageshow", () => mark(true), { signal: listening.signal });
    addEventListener("pagehide", () => mark(undefined), { signal: listening.signal });

    const isQueue = (/** @type {string} */ item) => item === `${key}|queue`;
    /** @type {KeyValues} */
    const storage = {
      getItem: (item) => (isQueue(item) ? localStorage.getItem(queueKey) : sessionStorage.getItem(item)),
      setItem: (item, text) =>
        isQueue(item) ? localStorage.setItem(queueKey, text) : sessionStorage.setItem(item, text),
      removeItem: (item) => (isQueue(item) ? localStorage.removeItem(queueKey) : sessionStorage.removeItem(item)),
    };
    return new Tab(owner, key, storage, queueKey, () => {
      listening.abort();
      channel.close();
      unseated.delete(key);
      mark(undefined);
    });
  }

  /**
   * @param {string} owner
   * @param {string} key Begins each of this tab's keys in `storage`.
   * @param {KeyValues} storage
   * @param {string} queueKey Where its queue is in `localStorage`.
   * @param {() => void} letGo
   */
  constructor(owner, key, storage, queueKey, letGo) {
    this.#owner = owner;
    this.key = key;
    this.storage = storage;
    this.#queueKey = queueKey;
    this.#letGo = letGo;
  }

  /** Lets another tab have its seat and its queue. */
  release() {
    this.#isReleased = true;
    this.#letGo();
  }

  /**
   * The oldest message that another tab, open or closed, queued for the same conversation before this one.
   * @param {Outgoing} own
   */
  olderElsewhere(own) {
    const queues = this.#others().map(({ storage, key }) => queueIn(readJson(storage, key)));
    this.#passedOver = new Set(queues.flatMap((queue) => queue.map(keyOf)).filter((key) => this.#passedOver.has(key)));
    const counts = (/** @type {Outgoing} */ one) =>
      one.conversation_id === own.conversation_id && !this.#passedOver.has(keyOf(one));
    const firsts = queues.flatMap((queue) => queue.find(counts) ?? []);
    const oldest = firsts.reduce((best, one) => (isOlder(one, best) ? one : best), own);
    return oldest === own ? undefined : oldest;
  }

  /** @param {Outgoing} outgoing Another tab's message that the server has answered, which stays in that tab's queue. */
  passOver(outgoing) {
    this.#passedOver.add(keyOf(outgoing));
  }

  /**
   * Takes over what tabs that have closed left unsent. Each queue is deleted only once `keep` has returned.
   * @param {(queue: Outgoing[]) => void} keep
   */
  async adoptQueues(keep) {
    const adoptions = this.#others().map(async ({ storage, key }) => {
      const release = storage === sessionStorage ? () => {} : await claim(key.slice(0, -"|queue".length));
      if (!release) return;
      try {
        const queue = readJson(storage, key);
        // The user may have signed out during the wait.
        if (this.#isReleased || queue === undefined) return;
        keep(queueIn(queue));
        storage.removeItem(key);
      } finally {
        release();
      }
    });
    await Promise.all(adoptions);
  }

  #others() {
    const owner = this.#owner;
    const shared = Object.keys(localStorage)
      .filter((key) => key !== this.#queueKey && key.startsWith(owner) && QUEUE_KEY.test(key.slice(owner.length)))
      .map((key) => ({ storage: localStorage, key }));
    // Version 0.1.0 kept the queue of a tab without a seat here.
    return [...shared, { storage: sessionStorage, key: `${owner}|tab|queue` }];
  }
}

/**
 * @param {string} tab What precedes `|queue` in its key.
 * @returns {Promise<(() => void) | undefined>} What ends the claim, unless that tab is open.
 */
async function claim(tab) {
  if (/\|seat \d+$/.test(tab)) return navigator.locks && hold(tab, 0);
  const channel = new BroadcastChannel(tab);
  const isOpen = await new Promise((resolve) => {
    channel.onmessage = ({ data }) => data === "here" && resolve(true);
    channel.postMessage("anyone?");
    setTimeout(resolve, ANSWER_WAIT_MS, false);
  });
  channel.close();
  return isOpen ? undefined : () => {};
}

/**
 * @param {string} name
 * @param {number} waitMs
 * @returns {Promise<(() => void) | undefined>} What releases the lock, if it was to be had.
 */
function hold(name, waitMs) {
  return new Promise((resolve) => {
    const granted = (/** @type {Lock | null} */ lock) =>
      lock ? new Promise((release) => resolve(() => release(undefined))) : resolve(undefined);
    const request =
      waitMs > 0 ? requestLock(name, waitMs, granted) : navigator.locks.request(name, { ifAvailable: true }, granted);
    request.catch(() => resolve(undefined));
  });
}

/**
 * A failure is harmless: after a reload, the tab is a new device.
 * @param {string} key
 * @param {unknown} value
 */
function remember(key, value) {
  try {
    writeJson(sessionStorage, key, value);
  } catch {}
}
