/** @import { Tidings } from "../../sdk/tidings.js" */

const TELL_EVERY_MS = 3000;
const SHOW_FOR_MS = 5000;

/** Who is typing where, and telling others that this user is. */
export class Typing {
  #client;
  #changed;
  /** @type {{conversation: string, user: string, timer: ReturnType<typeof setTimeout>}[]} */
  #typists = [];
  #told = { conversation: "", at: 0 };

  /**
   * @param {Tidings} client
   * @param {() => void} changed
   */
  constructor(client, changed) {
    this.#client = client;
    this.#changed = changed;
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
    this.stop(conversation, user);
    this.#typists.push({ conversation, user, timer: setTimeout(() => this.stop(conversation, user), SHOW_FOR_MS) });
  }

  /**
   * @param {string} conversation
   * @param {string} user
   */
  stop(conversation, user) {
    if (user === this.#client.user) this.#told.at = 0;
    const typist = this.#typists.find((one) => one.conversation === conversation && one.user === user);
    clearTimeout(typist?.timer);
    this.#typists = this.#typists.filter((one) => one !== typist);
    this.#changed();
  }

  /** @param {string} conversation */
  tell(conversation) {
    if (this.#told.conversation === conversation && Date.now() - this.#told.at < TELL_EVERY_MS) return;
    this.#told = { conversation, at: Date.now() };
    this.#client.signal(conversation, "typing");
  }
}
