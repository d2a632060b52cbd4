/** @import { DeviceOptions, Outgoing } from "./types.js" */
import { baseOf } from "./http.js";
import { queueIn } from "./outgoing.js";
import { isReactNative, randomId } from "./platform.js";
import { JsonStorage, memoryStorage, pageStorage } from "./storage.js";
import { Tab } from "./tabs.js";

const PARTS = /** @type {const} */ (["id", "place", "queue"]);
/** What follows the owner in a key. A user's id may hold a bar too, so a prefix alone does not tell whose a key is. */
const OWN_KEY = /^\|(seat|(seat \d+|tab|tab \w+|device [^|]*)\|(id|name|place|queue|in use))$/;

/**
 * @param {string | URL} url
 * @param {string} user
 */
export function ownerOf(url, user) {
  return `tidings|${baseOf(url).href}|${user}`;
}

/**
 * Deletes a user's devices, places and queues. Close their clients first. Only asynchronous storage needs an `await`.
 * @param {string | URL} url
 * @param {string} user
 * @param {"browser" | "tab" | Pick<DeviceOptions, "storage" | "device">} [scope] `tab` spares what the tabs share. A
 *   client that had its own `storage` needs that and its `device` option here.
 * @returns {Promise<void>}
 */
export async function forgetUser(url, user, scope = "browser") {
  const owner = ownerOf(url, user);
  if (typeof scope === "object" && scope.storage) {
    const storage = new JsonStorage(scope.storage);
    await Promise.all(PARTS.map((part) => storage.write(`${keyOf(owner, scope.device)}|${part}`, undefined)));
    return;
  }
  for (const storage of [pageStorage("sessionStorage"), scope !== "tab" && pageStorage("localStorage")]) {
    if (!storage) continue;
    for (const key of Object.keys(storage)) {
      if (key.startsWith(owner) && OWN_KEY.test(key.slice(owner.length))) storage.removeItem(key);
    }
  }
}

/** One user's device id, place and queue, which only one client may use at a time. */
export class Device {
  #storage;
  #key;
  id = "";
  /** @type {{place?: any, queue: Outgoing[]}} What the run before left. */
  saved = { queue: [] };

  /**
   * Fails if the storage cannot be read, since going on would overwrite a queue that may be there.
   * @param {string} owner Names the server and the user.
   * @param {DeviceOptions & {timeoutMs?: number}} options
   * @param {(error: unknown) => void} report
   */
  static async open(owner, { device: id, storage, timeoutMs }, report) {
    const local = pageStorage("localStorage");
    const tab =
      id === undefined && !storage && local && pageStorage("sessionStorage") ? await Tab.open(owner) : undefined;
    const items = new JsonStorage(tab?.storage ?? storage ?? local ?? memoryStorage(), timeoutMs);
    const key = tab?.key ?? keyOf(owner, id);
    const device = new Device(items, key, tab);
    try {
      const [savedId, place, queue] = await Promise.all(PARTS.map(async (part) => items.read(`${key}|${part}`)));
      device.saved = { place, queue: queueIn(queue) };
      device.id = id ?? savedId ?? newId();
      if (id === undefined && savedId === undefined) await device.#saveId().catch(report);
      return device;
    } catch (error) {
      tab?.release();
      throw error;
    }
  }

  /**
   * @param {JsonStorage} storage
   * @param {string} key
   * @param {Tab | undefined} tab Only with a browser's default storage.
   */
  constructor(storage, key, tab) {
    this.#storage = storage;
    this.#key = key;
    this.tab = tab;
  }

  /**
   * Like `JsonStorage.write`.
   * @param {(typeof PARTS)[number]} part
   * @param {unknown} value
   */
  write(part, value) {
    return this.#storage.write(`${this.#key}|${part}`, value);
  }

  /** Waits for its writes, and lets another client have it. */
  async release() {
    try {
      await this.#storage.flush();
    } finally {
      this.tab?.release();
    }
  }

  async #saveId() {
    await this.write("id", this.id);
  }
}

/**
 * @param {string} owner
 * @param {string | undefined} device
 */
function keyOf(owner, device) {
  return `${owner}|device ${device ?? ""}`;
}

function newId() {
  const kind = globalThis.document ? "web" : isReactNative() ? "app" : "node";
  return `${kind}-${randomId().slice(12)}`;
}
