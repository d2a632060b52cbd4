/** @import { Unsent } from "../sdk/store.js" */
/** @import { TokenSource } from "../sdk/tidings.js" */
/** @import { Locale } from "./locale.js" */
import { Store } from "../sdk/store.js";
import { subjectOf, TidingsError } from "../sdk/tidings.js";
import { fill, h } from "../ui/dom.js";
import { emptyState, errorState, spinner } from "../ui/widgets.js";
import { LocalizedError } from "./errors.js";
import { privateRouter } from "./route.js";
import { loadStyles } from "./styles.js";
import { showApp } from "./views/app.js";
import { Chat } from "./views/chat.js";

/**
 * What the element has been told, and how it hears back.
 * @typedef {object} Host
 * @property {() => string} server
 * @property {() => TokenSource | undefined} token
 * @property {() => string | undefined} conversation
 * @property {() => Locale} locale
 * @property {(sheets: CSSStyleSheet[]) => void} onStyles
 * @property {(total: number) => void} onUnread
 * @property {(error: unknown) => void} onError
 */

/**
 * One connection.
 * @typedef {object} Run
 * @property {Store} store
 * @property {string} [token] The last that it was given.
 * @property {import("../sdk/tidings.js").Features} [features] Set once the chat can be shown.
 * @property {unknown} [problem] Why it is not connected yet.
 */

/** The chat in a part of a host page. It connects as whoever the token names, and shows the views or what is wrong. */
export class Embedded {
  #frame;
  #host;
  /** @type {Run | undefined} */
  #run;
  /** @type {unknown} Why there is no run. */
  #failure;
  /** @type {{stop: AbortController, restore: () => void} | undefined} */
  #shown;
  /** What belongs to a user outlasts a connection, but not a change of user. */
  #userState = userState("");

  /**
   * @param {HTMLElement} frame
   * @param {Host} host
   */
  constructor(frame, host) {
    this.#frame = frame;
    this.#host = host;
  }

  /** Connects afresh. */
  start = () => {
    this.stop();
    const [url, token] = [this.#host.server(), this.#host.token()];
    if (!token) this.#userState = userState("");
    if (!URL.canParse(url) || !/^https?:/.test(url)) this.#fail(new LocalizedError("errorBadServer"));
    else if (token) this.#connect(url);
    this.show();
    loadStyles().then(this.#host.onStyles, () => {});
  };

  /** Closes the connection, and leaves nothing of the user on screen. */
  stop() {
    const run = this.#run;
    this.#run = this.#failure = undefined;
    this.#hide();
    run?.store.close();
  }

  /**
   * Whether the connection can go on with this token once its own has expired.
   * @param {TokenSource | undefined} token
   */
  continuesWith(token) {
    const user = typeof token === "string" ? subjectOf(token) : undefined;
    return user !== undefined && this.#run?.features !== undefined && user === subjectOf(this.#run.token ?? "");
  }

  /** Asks for a token now, and starts afresh unless it is still the same user's. */
  async checkUser() {
    const run = this.#run;
    const token = await this.#fetchToken(undefined).catch(() => undefined);
    if (run === this.#run && this.#frame.isConnected && !this.continuesWith(token)) this.start();
  }

  /** Builds the views afresh, as for other words or another conversation. */
  show() {
    this.#hide();
    const [run, locale, conversation] = [this.#run, this.#host.locale(), this.#host.conversation()];
    if (!run?.features) {
      fill(this.#frame, h("div", { class: "pane placeholder" }, this.#placeholder(locale)));
      if (!run) this.#host.onUnread(0);
      return;
    }
    const { store, features } = run;
    const { router, drafts } = this.#userState;
    if (conversation !== this.#userState.fixed) router.replace({ conversation });
    this.#userState.fixed = conversation;
    const stop = new AbortController();
    const [user, isSingle] = [store.client.user ?? "", conversation !== undefined];
    const chat = new Chat({ store, user, features, locale, router, drafts, isSingle, signal: stop.signal });
    fill(this.#frame, chat.element);
    this.#shown = { stop, restore: () => {} };
    this.#shown.restore = showApp(chat, { restart: this.start, onUnread: this.#host.onUnread }).restore;
  }

  /** For after the element has been moved. */
  restore() {
    this.#shown?.restore();
  }

  #hide() {
    this.#shown?.stop.abort();
    this.#shown = undefined;
    fill(this.#frame);
  }

  /** @param {Locale} locale */
  #placeholder(locale) {
    const { t } = locale;
    const problem = this.#failure ?? this.#run?.problem;
    if (problem) return errorState(t("cannotStart"), problem, this.start, locale.wording);
    if (this.#run) return spinner(t("loading"));
    return h("div", { role: "alert" }, emptyState("alert", t("notSignedIn"), t("errorNoToken")));
  }

  /** @param {string} url */
  async #connect(url) {
    let onIdentified = () => {};
    const identified = new Promise((resolve) => {
      onIdentified = () => resolve(undefined);
    });
    /** @type {Run} */
    const run = {
      store: new Store({
        url,
        token: async (stale) => {
          const token = await this.#fetchToken(stale);
          this.#noteToken(run, url, token);
          onIdentified();
          return token;
        },
        refused: {
          load: () => identified.then(() => this.#userState.refused),
          save: (messages) => {
            if (run === this.#run) this.#userState.refused = messages;
          },
        },
        onState: (state, cause) => run === this.#run && this.#noteState(run, state, cause),
      }),
    };
    this.#run = run;
    try {
      await run.store.client.ready;
      const [features, sheets] = await Promise.all([run.store.client.getFeatures(), loadStyles()]);
      if (run !== this.#run) return;
      this.#host.onStyles(sheets);
      run.features = features;
      this.show();
    } catch (error) {
      if (run === this.#run) this.#fail(error);
    }
  }

  /** @param {string | undefined} stale */
  async #fetchToken(stale) {
    const source = this.#host.token();
    try {
      return typeof source === "function" ? await source(stale) : (source ?? "");
    } catch (error) {
      if (error instanceof TidingsError) throw error;
      // The client tries again after this code, and the reason keeps the server from being blamed.
      throw new TidingsError(
        { code: "unavailable", reason: "token_callback", detail: "the token callback failed" },
        error,
      );
    }
  }

  /**
   * @param {Run} run
   * @param {string} url
   * @param {string} token
   */
  #noteToken(run, url, token) {
    if (run !== this.#run) return;
    const user = subjectOf(token);
    // Where the token does not say whose it is, nothing is kept from one connection to the next.
    const owner = JSON.stringify([url, user ?? Math.random()]);
    const isFirst = run.token === undefined;
    if (!isFirst && user !== undefined && user !== subjectOf(run.token ?? "")) return this.start();
    run.token = token;
    if (!isFirst || owner === this.#userState.owner) return;
    this.#userState = userState(owner);
    this.#host.onUnread(0);
  }

  /**
   * @param {Run} run
   * @param {string} state
   * @param {Error | undefined} cause
   */
  #noteState(run, state, cause) {
    // Asking again cannot help where the token is a string.
    const isFinal = cause instanceof TidingsError && cause.isBadToken && run.token === this.#host.token();
    if (state === "closed" || isFinal) return this.#fail(cause);
    if (run.features) return;
    run.problem = cause;
    this.show();
    if (cause) this.#host.onError(cause);
  }

  /** @param {unknown} error */
  #fail(error) {
    this.stop();
    this.#failure = error;
    this.show();
    this.#host.onError(error);
  }
}

/** @param {string} owner The server and the user. */
function userState(owner) {
  return {
    owner,
    router: privateRouter(),
    /** @type {string | undefined} The conversation that the host page last asked for. */
    fixed: undefined,
    /** @type {Map<string, unknown>} */
    drafts: new Map(),
    /** @type {Unsent[]} */
    refused: [],
  };
}
