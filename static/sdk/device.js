/** @import { DeviceOptions, KeyValues, Outgoing } from "./types.js" */
import { baseOf } from "./http.js";
import { memoryStorage, pageStorage, readJson, writeJson } from "./storage.js";

/** As many as the server keeps for one user by default. */
const SEATS = 32;
/** On a reload, the page before may not have let go of its seat yet. */
const OWN_SEAT_WAIT_MS = 500;
/** What follows the owner in a key. A user's id may hold a bar too, so a prefix alone does not tell whose a key is. */
const OWN_KEY = /^\|(seat|(seat \d+|tab|device [^|]*)\|(id|place|queue|in use))$/;

/**
 * @param {string | URL} url
 * @param {string} user
 */
export function ownerOf(url, user) {
  return `tidings|${baseOf(url)}|${user}`;
}

/**
 * Deletes a user's devices, places and queues from the page's storage. Close their clients first.
 * @param {string | URL} url
 * @param {string} user
 * @param {"browser" | "tab"} [scope] `tab` spares what the tabs share.
 */
export function forgetUser(url, user, scope = "browser") {
  const owner = ownerOf(url, user);
  for (const storage of [pageStorage("sessionStorage"), scope === "browser" && pageStorage("localStorage")]) {
    if (!storage) continue;
    for (const key of Object.keys(storage)) {
      if (key.startsWith(owner) && OWN_KEY.test(key.slice(owner.length))) storage.removeItem(key);
    }
  }
}

/** Not `randomUUID`, which a page served over plain HTTP lacks. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * One user's device id, place and queue, which only one client may use at a time.
 *
 * The tabs of a browser sit in numbered seats, each held by a Web Lock. So a duplicated tab gets an id of its own,
 * a new tab carries on for one that closed, and the server sees no more devices than there were tabs at once.
 */
export class Device {
  #storage;
  #key;
  /** @type {string | undefined} Set if it has a seat. */
  #owner;
  /** Lets another client have this device. */
  release = () => {};

  /**
   * @param {string} owner Names the server and the user.
   * @param {DeviceOptions} options
   */
  static async open(owner, { device, storage }) {
    const [local, session] = [pageStorage("localStorage"), pageStorage("sessionStorage")];
    if (device !== undefined || storage || !local || !session) {
      return new Device(storage ?? local ?? memoryStorage(), `${owner}|device ${device ?? ""}`, device);
    }
    if (!navigator.locks) return Device.#ofThisTab(session, `${owner}|tab`);

    const remembered = readJson(session, `${owner}|seat`);
    for (const seat of [...(remembered === undefined ? [] : [remembered]), ...Array(SEATS).keys()]) {
      const key = `${owner}|seat ${seat}`;
      const release = await hold(
        key,
        seat === remembered ? { signal: AbortSignal.timeout(OWN_SEAT_WAIT_MS) } : undefined,
      );
      if (!release) continue;
      const seated = new Device(local, key);
      seated.#owner = owner;
      seated.release = release;
      tolerate(() => writeJson(session, `${owner}|seat`, seat));
      return seated;
    }
    return Device.#ofThisTab(session, `${owner}|tab`);
  }

  /**
   * For a page without Web Locks, as over plain HTTP. A duplicated tab starts with a copy of this storage, and finds it in use.
   * @param {KeyValues} session
   * @param {string} key
   */
  static #ofThisTab(session, key) {
    const mark = (/** @type {true | undefined} */ inUse) => tolerate(() => writeJson(session, `${key}|in use`, inUse));
    if (readJson(session, `${key}|in use`)) session.removeItem(`${key}|id`);
    const device = new Device(session, key);
    const listening = new AbortController();
    mark(true);
    addEventListener("pageshow", () => mark(true), { signal: listening.signal });
    addEventListener("pagehide", () => mark(undefined), { signal: listening.signal });
    device.release = () => {
      listening.abort();
      mark(undefined);
    };
    return device;
  }

  /**
   * @param {KeyValues} storage
   * @param {string} key
   * @param {string} [id]
   */
  constructor(storage, key, id) {
    this.#storage = storage;
    this.#key = key;
    /** @type {string} */
    this.id = id ?? this.read("id") ?? `${globalThis.document ? "web" : "node"}-${randomId().slice(12)}`;
    if (id === undefined) tolerate(() => this.write("id", this.id));
  }

  /** @param {"id" | "place" | "queue"} name */
  read(name) {
    return readJson(this.#storage, `${this.#key}|${name}`);
  }

  /**
   * @param {"id" | "place" | "queue"} name
   * @param {unknown} value
   */
  write(name, value) {
    writeJson(this.#storage, `${this.#key}|${name}`, value);
  }

  /**
   * Takes over what tabs that have closed left unsent. Each queue is deleted only once `keep` has returned.
   * @param {(queue: Outgoing[]) => void} keep
   */
  async adoptQueues(keep) {
    for (let seat = 0; this.#owner !== undefined && seat < SEATS; seat++) {
      const key = `${this.#owner}|seat ${seat}`;
      const release = this.#storage.getItem(`${key}|queue`) && (await hold(key));
      if (!release) continue;
      try {
        keep(readJson(this.#storage, `${key}|queue`));
        this.#storage.removeItem(`${key}|queue`);
      } finally {
        release();
      }
    }
  }
}

/**
 * @param {string} name
 * @param {LockOptions} [options]
 * @returns {Promise<(() => void) | undefined>} What releases the lock, if it was to be had.
 */
function hold(name, options = { ifAvailable: true }) {
  return new Promise((resolve) => {
    const granted = (/** @type {Lock | null} */ lock) =>
      lock ? new Promise((release) => resolve(() => release(undefined))) : resolve(undefined);
    navigator.locks.request(name, options, granted).catch(() => resolve(undefined));
  });
}

/**
 * For what is only worth remembering: without it, the next run is a new device.
 * @param {() => void} write
 */
function tolerate(write) {
  try {
    write();
  } catch {}
}
