/** @import { Credentials, TokenSource } from "../../sdk/tidings.js" */
import { Account, Api, forgetUser, subjectOf } from "../../sdk/tidings.js";
import { LocalizedError } from "../errors.js";
import { forgetAll, recall, remember } from "./memory.js";
import { Shared, Unsent } from "./shared.js";

/**
 * @typedef {object} Session
 * @property {string} user
 * @property {TokenSource} token
 * @property {() => boolean} holds
 * @property {Unsent} unsent
 * @property {Account["changePassword"]} [changePassword] Only for a login to a built-in account.
 */

/**
 * How this tab is signed in: by a token that was pasted, or by the browser's built-in account.
 *
 * Each user who is signed in has a random stamp that the tabs share, and each tab remembers the one that it began
 * with. Signing out deletes it. So a tab can tell at any later time that its user signed out, even if they have
 * signed in again, and no record of the user has to stay behind.
 */
export class Login {
  #url;
  #onForget;
  #account;
  /** By user. */
  #stamps;
  /** Its `user` is the last who had the shared account, even if the server has ended that login. */
  #last;

  /**
   * @param {string} url
   * @param {() => void} onForget Called when the tab has let go of a user.
   */
  constructor(url, onForget) {
    this.#url = url;
    this.#onForget = onForget;
    this.#account = new Account({ url });
    this.#stamps = new Shared(url, "stamps");
    this.#last = new Shared(url, "account");
  }

  /** Whom any tab has signed in to the account that they share, once that tab has made the stamp. */
  get sharedUser() {
    const { user, isShared } = this.#account;
    return isShared && user !== undefined && this.#stamps.get(user) ? user : undefined;
  }

  /** What to tell a tab without a login, if it had one and nobody signed out. */
  get lapse() {
    return this.#own && new LocalizedError("errorLoginEnded");
  }

  /** @param {string} token */
  async useToken(token) {
    const { id } = await new Api({ url: this.#url, token }).getMe();
    this.tidy();
    remember("token", token);
    remember("user", id);
  }

  /**
   * @param {"register" | "logIn"} how
   * @param {Credentials} credentials
   */
  useAccount(how, credentials) {
    this.tidy();
    return this.#account[how](credentials);
  }

  forgetToken() {
    remember("token", undefined);
  }

  /** @returns {Session | undefined} */
  begin() {
    const account = this.#account;
    const pasted = recall("token");
    const user = pasted ? (subjectOf(pasted) ?? recall("user")) : account.user;
    if (user === undefined) return undefined;

    if (!pasted && account.isShared) {
      const last = this.#last.get("user");
      if (last !== undefined && last !== user) this.end(last);
      this.#last.set("user", user);
    }
    if (this.#own && this.#own.user !== user) this.#forgetTab(this.#own.user);
    if (!this.#stamps.get(user)) this.#stamps.set(user, crypto.getRandomValues(new Uint32Array(3)).join("-"));
    const own = { user, stamp: this.#stamps.get(user) };
    remember("session", own);
    remember("token", pasted);
    remember("user", user);
    return {
      user,
      token: pasted ?? account.token,
      holds: () => !this.#hasEnded(own) && (pasted !== undefined || account.user === user),
      unsent: new Unsent(this.#url, user),
      changePassword: pasted ? undefined : (change) => account.changePassword(change),
    };
  }

  /**
   * Signs the user out in every tab.
   * @param {string} user
   */
  end(user) {
    // First, or another tab would begin again with it.
    this.#logOut(user);
    this.#stamps.delete(user);
    if (this.#last.get("user") === user) this.#last.delete("user");
    if (this.#own?.user === user) this.#forgetTab(user);
    this.sweep(user);
  }

  /** Lets go of this tab's user if they have signed out in another. */
  tidy() {
    const own = this.#own;
    if (!own || !this.#hasEnded(own)) return;
    // A shared login that is there by now is a new one.
    if (!this.#account.isShared) this.#logOut(own.user);
    this.#forgetTab(own.user);
    this.sweep(own.user);
  }

  /**
   * Deletes what is stored for a user, unless they are signed in.
   * @param {string} user
   */
  sweep(user) {
    if (this.#stamps.get(user) || this.#own?.user === user) return;
    forgetUser(this.#url, user);
    new Unsent(this.#url, user).clear();
  }

  /** @returns {{user: string, stamp?: string} | undefined} Whose drafts and messages this tab holds. */
  get #own() {
    return recall("session");
  }

  /** @param {{user: string, stamp?: string}} own Without a stamp if none could be stored. */
  #hasEnded({ user, stamp }) {
    return stamp !== undefined && stamp !== this.#stamps.get(user);
  }

  /** @param {string} user */
  #logOut(user) {
    // If the server cannot be told, the login lapses there by itself.
    if (this.#account.user === user) this.#account.logOut().catch(() => {});
  }

  /** @param {string} user */
  #forgetTab(user) {
    forgetAll();
    forgetUser(this.#url, user, "tab");
    this.#onForget();
  }
}
