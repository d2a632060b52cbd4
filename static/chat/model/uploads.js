/** @import { Attachment, Tidings } from "../../sdk/tidings.js" */
import { TidingsError } from "../../sdk/tidings.js";

/** The server takes eight at once from a user, and a browser has six connections for everything. */
const AT_ONCE = 2;

/** @typedef {{file: File, cancel: AbortController, isBusy?: boolean, done?: Attachment, problem?: unknown}} Upload */

/** The files that will go with the message being written. */
export class Uploads {
  #client;
  #conversation;
  #changed;
  /** @type {Upload[]} */
  items = [];

  /**
   * @param {Tidings} client
   * @param {string} conversation
   * @param {() => void} changed
   */
  constructor(client, conversation, changed) {
    this.#client = client;
    this.#conversation = conversation;
    this.#changed = changed;
  }

  /** @param {File} file */
  add(file) {
    this.items.push({ file, cancel: new AbortController() });
    this.#advance();
  }

  /** @param {Upload} upload */
  remove(upload) {
    upload.cancel.abort();
    this.items = this.items.filter((other) => other !== upload);
    this.#advance();
  }

  /** @param {Upload} upload */
  retry(upload) {
    upload.problem = undefined;
    this.#advance();
  }

  retryPassing() {
    for (const upload of this.items) {
      if (upload.problem instanceof TidingsError && upload.problem.isPassing) this.retry(upload);
    }
  }

  #advance() {
    const unfinished = this.items.filter((upload) => !upload.done && !upload.problem);
    for (const upload of unfinished.slice(0, AT_ONCE)) if (!upload.isBusy) this.#run(upload);
    this.#changed();
  }

  /** @param {Upload} upload */
  async #run(upload) {
    upload.isBusy = true;
    try {
      upload.done = await this.#client.uploadFile(
        this.#conversation,
        upload.file,
        upload.file.name,
        upload.cancel.signal,
      );
    } catch (error) {
      upload.problem = error;
    }
    upload.isBusy = false;
    this.#advance();
  }
}
