/** @import { Store } from "../../sdk/store.js" */
/** @import { Session } from "./login.js" */
import { Api, everyItem } from "../../sdk/tidings.js";
import { LocalizedError, meaning } from "../errors.js";
import { Shared } from "./shared.js";
import { findObstacle, subscribe, unsubscribe } from "./subscription.js";

/** Longer than another tab's subscribing and registering may take. */
const TURN_WAIT_MS = 90_000;
const RETRY_MS = { first: 1000, most: 600_000 };

/**
 * Whether this browser notifies a tab's user.
 *
 * A browser has one subscription, so it belongs to one user: the subscriber, whom the tabs note in their shared
 * storage. Each tab is a device, and the server has the subscription under the one that registered it last.
 */
export class Push {
  #url;
  #key;
  #session;
  #client;
  /** Has the subscriber as `user`, and the `device`. */
  #shared;
  #isRegistered = false;
  #retryMs = RETRY_MS.first;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #retry;
  /** @type {unknown} Why the subscription could not be renewed. */
  problem;

  /**
   * @param {string} url
   * @param {string | undefined} key The server's, if it has Web Push.
   * @param {Session} session
   * @param {Store} store
   * @param {AbortSignal} signal
   */
  constructor(url, key, session, store, signal) {
    this.#url = url;
    this.#key = key;
    this.#session = session;
    this.#client = store.client;
    this.#shared = new Shared(url, "push");
    // The server cannot be told without the last user's token. It learns from the push service instead.
    if (this.#shared.get("user") !== undefined && !this.isSubscriber) this.#drop().catch(console.error);
    const unlisten = store.connection.subscribe(() => this.#renew());
    signal.addEventListener("abort", unlisten);
    /** @param {MessageEvent} event */
    const onMessage = ({ data }) => {
      if (data?.type !== "renew") return;
      this.#isRegistered = false;
      this.#renew();
    };
    navigator.serviceWorker?.addEventListener("message", onMessage, { signal });
  }

  get isSubscriber() {
    return this.#shared.get("user") === this.#session.user;
  }

  get state() {
    if (!this.#key) return "unoffered";
    return findObstacle() ?? (this.isSubscriber && Notification.permission === "granted" ? "on" : "off");
  }

  /** Call it straight from a click, or the browser will not ask. */
  async turnOn() {
    const permission = await Notification.requestPermission();
    if (permission === "default") throw new LocalizedError("errorNoPermission");
    if (permission === "denied") return;
    await this.#inTurn(async () => {
      if (!this.isSubscriber) await unsubscribe(this.#url);
      this.#shared.set("user", this.#session.user);
      // Without the note, no later user's sign-in would end it.
      if (!this.isSubscriber) throw new LocalizedError("errorCannotSubscribe");
      try {
        await this.#register(false);
      } catch (error) {
        this.#forget();
        await unsubscribe(this.#url);
        throw error;
      }
    });
  }

  /** It takes effect even if the server cannot be told. */
  async turnOff() {
    if (!this.isSubscriber) return;
    const device = this.#shared.get("device");
    // At a sign-out, the tab's own client closes before it could send this.
    if (device) new Api({ url: this.#url, token: this.#session.token }).unregisterPush(device).catch(() => {});
    await this.#drop();
  }

  /** Once for each page, since a browser may replace its subscription, and a server lose it, without a word. */
  async #renew() {
    const isDue = () => !this.#isRegistered && this.state === "on" && this.#client.state === "online";
    if (!isDue()) return;
    try {
      await this.#inTurn(async () => isDue() && this.#register(await this.#isDisabled()));
    } catch (error) {
      this.problem = error;
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.#renew(), this.#retryMs);
      this.#retryMs = Math.min(this.#retryMs * 2, RETRY_MS.most);
    }
  }

  async #isDisabled() {
    for await (const { device, push } of everyItem((paging) => this.#client.listOwnDevices(paging))) {
      if (device === this.#shared.get("device")) return push?.disabled_reason !== undefined;
    }
    return false;
  }

  /** @param {boolean} isDead */
  async #register(isDead) {
    const subscription = await subscribe(this.#url, this.#key ?? "", isDead);
    // It was turned off meanwhile, and the next turn unsubscribes.
    if (!this.isSubscriber) return;
    await this.#client
      .enablePush({ provider: "web", subscription })
      .catch(meaning({ invalid_request: "errorPushService" }));
    if (this.isSubscriber) this.#shared.set("device", this.#client.device ?? "");
    this.#isRegistered = true;
    this.problem = undefined;
  }

  async #drop() {
    this.#forget();
    // At once, since the tab may be closed before its turn; and again, after whatever was under way.
    await unsubscribe(this.#url);
    await this.#inTurn(async () => this.#shared.get("user") === undefined && unsubscribe(this.#url));
  }

  #forget() {
    for (const key of ["user", "device"]) this.#shared.delete(key);
    this.problem = undefined;
  }

  /** @param {() => Promise<unknown>} task */
  #inTurn(task) {
    return navigator.locks.request(`chat|${this.#url}|push`, { signal: AbortSignal.timeout(TURN_WAIT_MS) }, task);
  }
}
