import { Account, Api } from "../../sdk/tidings.js";
import { forgetAll, recall, remember } from "./memory.js";

/** How this tab is signed in: by a token that was pasted, or by the browser's built-in account. */
export class Login {
  #url;
  account;

  /** @param {string} url */
  constructor(url) {
    this.#url = url;
    this.account = new Account({ url });
  }

  /** @returns {import("../../sdk/tidings.js").TokenSource | undefined} */
  get token() {
    return recall("token") ?? (this.account.user ? this.account.token : undefined);
  }

  /** @param {string} token */
  async useToken(token) {
    await new Api({ url: this.#url, token }).getMe();
    remember("token", token);
  }

  forgetToken() {
    remember("token", undefined);
  }

  end() {
    // If the server cannot be told, the login lapses there by itself.
    if (!recall("token")) this.account.logOut().catch(() => {});
    forgetAll();
  }

  /**
   * @param {() => void} listener Called when another tab signs out of the account that this one uses.
   * @param {AbortSignal} signal
   */
  onEndedElsewhere(listener, signal) {
    addEventListener("storage", () => this.token || listener(), { signal });
  }
}
