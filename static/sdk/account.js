/** @import { ApiOptions, Credentials, KeyValues, Login, PasswordChange } from "./types.js" */
import { Api } from "./api.js";
import { failure, TidingsError } from "./errors.js";
import { SavedLogin } from "./saved-login.js";
import { JsonStorage, memoryStorage, pageStorage } from "./storage.js";
import { requestLock } from "./waiting.js";

/** How long a tab waits for another's refresh, and then for that tab's storage to reach it. */
const LOCK_WAIT_MS = 30_000;
const STORAGE_LAG_MS = 100;

/** By default the server repeats its answer to a refresh for 30 s. These fit at least three tries into that. */
const REFRESH_TRY_MS = 10_000;
const REFRESH_RETRY_FOR_MS = 25_000;
const REFRESH_PAUSE_MS = 2000;

/** A login to a built-in account, kept between runs and shared by a browser's tabs. Give its `token` to a client. */
export class Account {
  #options;
  #api;
  #refresher;
  #storage;
  #key;
  #login;
  /** @type {{used: string, next: Login} | undefined} A refresh that could not be stored, and must not be made again. */
  #unsaved;
  /** @type {Promise<unknown>} */
  #lastTurn = Promise.resolve();

  /** @param {Omit<ApiOptions, "token"> & {storage?: KeyValues}} options */
  constructor(options) {
    this.#options = options;
    this.#api = new Api(options);
    this.#refresher = new Api({ ...options, timeoutMs: Math.min(options.timeoutMs ?? Infinity, REFRESH_TRY_MS) });
    this.#key = `tidings|${String(options.url).replace(/\/*$/, "/")}|login`;
    // Tabs without Web Locks cannot take turns, so each has a login of its own.
    const kind = globalThis.navigator?.locks ? "localStorage" : "sessionStorage";
    this.#storage = options.storage ?? pageStorage(kind) ?? memoryStorage();
    this.#login = new SavedLogin(new JsonStorage(this.#storage, options.timeoutMs), this.#key);
    // After a failure, the next call that needs the login reads again, and rejects.
    this.#login.load().catch(() => {});
  }

  /** Fulfilled once `user` can be read, which with synchronous storage it can at once. */
  get ready() {
    return this.#login.isLoaded ? Promise.resolve() : this.#login.load();
  }

  /** Whether the browser's other tabs have this login too. */
  get isShared() {
    return this.#storage === pageStorage("localStorage");
  }

  /** The id of the user who is logged in. */
  get user() {
    return this.#login.get()?.user;
  }

  /** @param {Credentials} credentials */
  async register(credentials) {
    await this.#login.set(await this.#api.register(credentials));
  }

  /** @param {Credentials} credentials */
  async logIn(credentials) {
    await this.#login.set(await this.#api.logIn(credentials));
  }

  /**
   * This login goes on, and the user's others end. A wrong `current_password` has the reason `password`.
   * @param {Required<PasswordChange>} change
   */
  async changePassword(change) {
    await this.ready;
    const { user } = this;
    if (user === undefined) throw failure("unauthenticated", "nobody is logged in");
    // One for each call, since an `Api` keeps to its first user.
    await new Api({ ...this.#options, token: this.token }).changePassword(user, change);
  }

  /** The login is forgotten here even if the server cannot be told. */
  async logOut() {
    // No wait otherwise, so that `user` changes before this returns.
    if (!this.#login.isLoaded) await this.#login.load();
    const login = this.#login.get();
    try {
      await this.#login.set(undefined);
    } finally {
      if (login) await this.#api.logOut(login.refresh_token);
    }
  }

  /**
   * @param {string} [stale]
   * @returns {Promise<string>}
   */
  token = async (stale) => {
    await this.#login.load();
    const login = this.#login.get();
    return login && login.token !== stale ? login.token : this.#inTurn(() => this.#refresh(stale));
  };

  /** @param {string | undefined} stale */
  async #refresh(stale) {
    await this.#login.load();
    const login = this.#login.get();
    if (!login) throw failure("unauthenticated", "nobody is logged in");
    if (login.token !== stale) return login.token;
    // Somebody may log out or in while the request is under way.
    const used = login.refresh_token;
    const replace = async (/** @type {Login | undefined} */ next) => {
      if (this.#login.get()?.refresh_token === used) await this.#login.set(next);
    };
    try {
      const next = this.#unsaved?.used === used ? this.#unsaved.next : await this.#exchange(used);
      this.#unsaved = { used, next };
      await replace(next);
      this.#unsaved = undefined;
      return next.token;
    } catch (error) {
      if (error instanceof TidingsError && error.isBadToken) await replace(undefined);
      throw error;
    }
  }

  /**
   * A refresh that fails may have used the token up, and then only a prompt repeat saves the login.
   * @param {string} refreshToken
   */
  async #exchange(refreshToken) {
    const deadline = Date.now() + REFRESH_RETRY_FOR_MS;
    for (let tries = 1; ; tries++) {
      try {
        return await this.#refresher.refresh(refreshToken);
      } catch (error) {
        if (!(error instanceof TidingsError && error.isPassing)) throw error;
        const pause = error.retryAfterMs + Math.min(100 * 2 ** tries, REFRESH_PAUSE_MS) * (0.5 + Math.random() / 2);
        if (Date.now() + pause > deadline) throw error;
        await new Promise((resolve) => setTimeout(resolve, pause));
        if (this.#login.get()?.refresh_token !== refreshToken) throw error;
      }
    }
  }

  /**
   * Using a refresh token again after its successor ends the login, so refreshes take turns, across tabs too.
   * @param {() => Promise<string>} task
   * @returns {Promise<string>}
   */
  #inTurn(task) {
    const locks = globalThis.document && navigator.locks;
    // A lock can pass to another tab sooner than a write to localStorage does.
    const afterLag = () => new Promise((resolve) => setTimeout(resolve, STORAGE_LAG_MS)).then(task);
    const run = async () => (locks ? requestLock(this.#key, LOCK_WAIT_MS, afterLag) : task());
    const turn = this.#lastTurn.then(run, run);
    this.#lastTurn = turn;
    return turn;
  }
}
