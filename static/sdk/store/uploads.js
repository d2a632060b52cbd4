/** @import { NativeFile } from "../types.js" */
/** @import { Context } from "./context.js" */
/** @import { Upload } from "./types.js" */
import { failure } from "../errors.js";
import { isPassing } from "./resource.js";

/** The server takes eight at once from a user, and a browser has six connections for everything. */
const AT_ONCE = 2;
const UPLOADS_MAX = 100;

/** @typedef {{conversation: string, thread: number | undefined}} Place */
/** @typedef {Place & {upload: Upload, original: boolean | undefined, cancel: AbortController, isBusy: boolean}} Entry */

/** The files that will go with the messages being written. They stay until they are removed, subscriber or not. */
export class Uploads {
  #context;
  /** @type {Entry[]} */
  #entries = [];
  #lastId = 0;

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
  }

  /** @param {Place} place */
  at({ conversation, thread }) {
    return this.#entries
      .filter((one) => one.conversation === conversation && one.thread === thread)
      .map((one) => one.upload);
  }

  /**
   * @param {Place} place
   * @param {Blob | NativeFile} file
   * @param {{name?: string, original?: boolean}} [options]
   */
  add(place, file, { name = /** @type {{name?: string}} */ (file)?.name, original } = {}) {
    if (!file || !name) throw failure("invalid_request", "an upload needs a file, and a name if the file has none");
    if (this.#context.client.state === "closed") throw failure("closed", "the store is closed");
    if (this.#entries.length >= UPLOADS_MAX)
      throw failure("limit_reached", `${UPLOADS_MAX} files are waiting to be sent`);
    const upload = { id: ++this.#lastId, file, name, progress: 0 };
    this.#entries.push({ ...place, upload, original, cancel: new AbortController(), isBusy: false });
    this.#advance();
  }

  /** @param {number[]} ids */
  remove(ids) {
    for (const { upload, cancel } of this.#entries) if (ids.includes(upload.id)) cancel.abort();
    this.#entries = this.#entries.filter(({ upload }) => !ids.includes(upload.id));
    this.#advance();
  }

  /** @param {number} id */
  retry(id) {
    const entry = this.#entries.find(({ upload }) => upload.id === id && upload.error);
    if (!entry) return;
    const { error: _, ...upload } = entry.upload;
    entry.upload = { ...upload, progress: 0 };
    this.#advance();
  }

  retryPassing() {
    for (const { upload } of this.#entries) if (isPassing(upload.error)) this.retry(upload.id);
  }

  close() {
    for (const entry of this.#entries) {
      entry.cancel.abort();
      if (!entry.upload.attachment) entry.upload = { error: failure("closed", "the store is closed"), ...entry.upload };
    }
  }

  #advance() {
    const unfinished = this.#entries.filter(
      ({ upload, cancel }) => !upload.attachment && !upload.error && !cancel.signal.aborted,
    );
    const free = AT_ONCE - unfinished.filter(({ isBusy }) => isBusy).length;
    for (const entry of unfinished.filter(({ isBusy }) => !isBusy).slice(0, free)) this.#run(entry);
    this.#context.changed();
  }

  /** @param {Entry} entry */
  async #run(entry) {
    const { conversation, original, upload, cancel } = entry;
    const update = (/** @type {Partial<Upload>} */ fields) => {
      if (!cancel.signal.aborted) entry.upload = { ...entry.upload, ...fields };
      this.#context.changed();
    };
    /** @type {(sent: number, total: number) => void} */
    const onProgress = (sent, total) => update({ progress: total > 0 ? sent / total : 0 });
    entry.isBusy = true;
    try {
      const options = { original, signal: cancel.signal, onProgress };
      update({
        attachment: await this.#context.client.uploadFile(conversation, upload.file, upload.name, options),
        progress: 1,
      });
    } catch (error) {
      update({ error: /** @type {Error} */ (error) });
    }
    entry.isBusy = false;
    this.#advance();
  }
}
