/** @import { Mention } from "./mentions.js" */

/**
 * What the text in the box is for: a reply, or a new text for a stored or a refused message.
 * @typedef {{action: "reply", seq: number}
 *   | {action: "edit", seq: number, text: string, unedited: string}
 *   | {action: "rewrite", clientId: string, text: string}} About
 */

/** What is being written in a conversation or a thread. It is kept while the user looks at another. */
export class Draft {
  #kept;
  #key;

  /**
   * @param {{get: (key: string) => any, set: (key: string, value: unknown) => unknown}} kept
   * @param {string} user
   * @param {string} conversation
   * @param {number | undefined} thread
   */
  constructor(kept, user, conversation, thread) {
    this.#kept = kept;
    this.#key = `${user}|${conversation}|${thread ?? ""}`;
  }

  /** @returns {About | undefined} */
  get about() {
    return this.#kept.get(`about|${this.#key}`);
  }

  set about(about) {
    this.#kept.set(`about|${this.#key}`, about);
  }

  /** Whether the box holds a new text for a message. What was being written before comes back after it. */
  get isEdit() {
    return this.about !== undefined && this.about.action !== "reply";
  }

  /** @returns {string} */
  get text() {
    const { about } = this;
    return about && about.action !== "reply" ? about.text : (this.#kept.get(`draft|${this.#key}`) ?? "");
  }

  set text(text) {
    const { about } = this;
    if (about && about.action !== "reply") this.about = { ...about, text };
    else this.#kept.set(`draft|${this.#key}`, text || undefined);
    if (!this.isEdit && !text) this.#kept.set(`picked|${this.#key}`, undefined);
  }

  /** @returns {Mention[]} Whom the user chose from the list, under the names that they had then. */
  get picked() {
    return this.#kept.get(`picked|${this.#key}`) ?? [];
  }

  /** @param {Mention} mention */
  pick(mention) {
    this.#kept.set(`picked|${this.#key}`, [...new Map([...this.picked, mention])]);
  }
}
