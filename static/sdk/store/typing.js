/** @import { Context } from "./context.js" */

const TELL_EVERY_MS = 3000;
const SHOW_FOR_MS = 5000;
const TYPISTS_MAX = 1000;

/** Who is typing where, and telling others that this user is. */
export class Typing {
  #context;
  /** @type {{conversation: string, user: string, cancel: () => void}[]} */
  #typists = [];
  #told = { conversation: "", at: 0 };

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
  }

  /** @param {string} conversation */
  in(conversation) {
    return this.#typists.filter((one) => one.conversation === conversation).map((one) => one.user);
  }

  /**
   * @param {string} conversation
   * @param {string} user
   */
  start(conversation, user) {
    const known = this.#find(conversation, user);
    if (!known && this.#typists.length >= TYPISTS_MAX) return;
    const cancel = this.#context.clock.after(SHOW_FOR_MS, () => this.stop(conversation, user));
    known?.cancel();
    if (known) known.cancel = cancel;
    else this.#typists.push({ conversation, user, cancel });
  }

  /**
   * @param {string} conversation
   * @param {string} user
   */
  stop(conversation, user) {
    if (user === this.#context.client.user) this.#told.at = 0;
    const typist = this.#find(conversation, user);
    typist?.cancel();
    this.#typists = this.#typists.filter((one) => one !== typist);
    this.#context.changed();
  }

  /** @param {string} conversation */
  tell(conversation) {
    if (this.#told.conversation === conversation && Date.now() - this.#told.at < TELL_EVERY_MS) return;
    this.#told = { conversation, at: Date.now() };
    this.#context.client.signal(conversation, "typing");
  }

  /**
   * @param {string} conversation
   * @param {string} user
   */
  #find(conversation, user) {
    return this.#typists.find((one) => one.conversation === conversation && one.user === user);
  }
}
