// Defines `<tidings-chat>`, which shows a conversation or a whole inbox on any page.

/** @import { Translation } from "../chat/words.js" */
/** @import { TokenSource } from "./types.js" */
import { Embedded } from "../chat/embedded.js";
import { checkTranslation, Locale } from "../chat/locale.js";
import { BASE } from "../chat/styles.js";
import { h } from "../ui/dom.js";

export { WORDS } from "../chat/words.js";

const OWN_SERVER = new URL("..", import.meta.url).href;

export class TidingsChat extends HTMLElement {
  static observedAttributes = ["server", "token", "conversation", "lang"];
  #chat;
  /** @type {TokenSource | undefined} */
  #token;
  /** @type {Translation} */
  #words = {};
  #unread = 0;
  /** Whether it has been started, and not stopped since. */
  #isLive = false;
  /** @type {"start" | "show" | undefined} What the changes made so far call for. */
  #due;

  constructor() {
    super();
    const [root, frame] = [this.attachShadow({ mode: "open" }), h("div", { class: "themed" })];
    root.adoptedStyleSheets = [BASE];
    root.append(frame);
    for (const type of /** @type {const} */ (["keydown", "keypress", "keyup"]))
      frame.addEventListener(type, keepTyping);
    this.#chat = new Embedded(frame, {
      server: () => (URL.canParse(this.server, document.baseURI) ? new URL(this.server, document.baseURI).href : ""),
      token: () => this.#token,
      conversation: () => this.conversation ?? undefined,
      locale: () => new Locale(checkedLanguage(this.lang), this.#words),
      onStyles(sheets) {
        root.adoptedStyleSheets = [BASE, ...sheets];
      },
      onUnread: (total) => this.#noteUnread(total),
      onError: (error) => this.#tell("tidings-error", { error }),
    });
  }

  /** A token, or a function that gets one. It is never copied to the attribute. */
  get token() {
    return this.#token;
  }

  set token(value) {
    const token = value || undefined;
    if (token !== undefined && typeof token !== "string" && typeof token !== "function")
      throw new TypeError("token must be a string, or a function that returns one");
    const isSame = token === this.#token;
    this.#token = token;
    // The same callback may answer for another user by now.
    if (isSame && typeof token === "function" && this.#isLive) this.#chat.checkUser();
    else if (!isSame && !this.#chat.continuesWith(token)) this.#restart();
  }

  get server() {
    return this.getAttribute("server") || OWN_SERVER;
  }

  set server(url) {
    this.#reflect("server", url);
  }

  /** Without one, it shows the inbox. */
  get conversation() {
    return this.getAttribute("conversation") || null;
  }

  set conversation(id) {
    this.#reflect("conversation", id);
  }

  get words() {
    return this.#words;
  }

  set words(words) {
    checkTranslation(words ?? {});
    const isSame = JSON.stringify(words ?? {}) === JSON.stringify(this.#words);
    this.#words = { ...words };
    if (!isSame) this.#plan("show");
  }

  get unread() {
    return this.#unread;
  }

  connectedCallback() {
    if (this.#isLive) this.#chat.restore();
    else this.#plan("start");
    // A property that was set before the upgrade hides its accessor. It is taken last, so that it beats the attribute.
    for (const name of /** @type {const} */ (["token", "server", "conversation", "words"])) {
      if (!Object.hasOwn(this, name)) continue;
      const value = this[name];
      delete this[name];
      Object.assign(this, { [name]: value });
    }
  }

  disconnectedCallback() {
    // A move removes it and inserts it again at once.
    queueMicrotask(() => {
      if (this.isConnected) return;
      this.#isLive = false;
      this.#chat.stop();
    });
  }

  /**
   * @param {string} name
   * @param {string | null} before
   * @param {string | null} value
   */
  attributeChangedCallback(name, before, value) {
    if (value === before) return;
    // Not by the setter, which a property from before the upgrade may still hide.
    if (name === "token") Reflect.set(TidingsChat.prototype, "token", value, this);
    else if (name === "server") this.#restart();
    else this.#plan("show");
  }

  #restart() {
    // At once, so that nothing more is shown or sent as the former user.
    this.#chat.stop();
    this.#plan("start");
  }

  /**
   * Acts once on all the changes that a script makes together.
   * @param {"start" | "show"} step
   */
  #plan(step) {
    if (this.#due !== "start") this.#due = step;
    queueMicrotask(() => {
      const due = this.#due;
      this.#due = undefined;
      if (!due || !this.isConnected) return;
      this.#isLive = true;
      this.#chat[due]();
    });
  }

  /**
   * @param {string} name
   * @param {string | null} value
   */
  #reflect(name, value) {
    if (value) this.setAttribute(name, value);
    else this.removeAttribute(name);
  }

  /** @param {number} total */
  #noteUnread(total) {
    if (total === this.#unread) return;
    this.#unread = total;
    this.#tell("tidings-unread", { total });
  }

  /**
   * @param {string} type
   * @param {object} detail
   */
  #tell(type, detail) {
    // Later, since a listener may change or remove the element in the middle of a drawing.
    queueMicrotask(() => this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true })));
  }
}

/**
 * A host page cannot see that a key was typed in a field inside a shadow root, so its one-letter shortcuts would fire.
 * @param {KeyboardEvent} event
 */
function keepTyping(event) {
  const isField = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  if (isField && event.key?.length === 1 && !event.ctrlKey && !event.metaKey) event.stopPropagation();
}

/** @param {string} tag */
function checkedLanguage(tag) {
  try {
    return tag ? Intl.getCanonicalLocales(tag)[0] : undefined;
  } catch {
    console.warn(`<tidings-chat>: lang="${tag}" is not a language tag`);
    return undefined;
  }
}

// The script may be included twice, under two addresses.
if (!customElements.get("tidings-chat")) customElements.define("tidings-chat", TidingsChat);
