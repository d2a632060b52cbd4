/** @import { Attachment, NativeFile, Page, Paging, UploadOptions } from "./types.js" */
import { ImportsApi } from "./api-imports.js";
import { failure } from "./errors.js";
import { path } from "./http.js";

/** As long as the server waits for an upload by default. */
const TRANSFER_MS = 3_600_000;

/**
 * Every route under /v1, for a user or, with an API key as its token, for the system. A method is named after its
 * operation in /openapi.json. It renews a refused token once, and repeats nothing else outside `streamMessage`. The
 * routes for files are here, and the others are in the classes that it extends.
 */
export class Api extends ImportsApi {
  /**
   * With an API key: an `Api` whose requests run as that user, with only that user's rights.
   * @param {string} user
   * @returns {Api}
   */
  asUser(user) {
    if (typeof user !== "string" || user === "") throw failure("invalid_request", `"${user}" cannot be an id`);
    const { base, timeoutMs, tokens } = this.http;
    const api = new Api({ url: base, timeoutMs });
    api.http.tokens = tokens;
    api.http.actingAs = user;
    return api;
  }

  /**
   * Like `Date.now()`, but corrected if the server's answers show that this device's clock is wrong. Compare
   * `expires_at` with it.
   */
  serverNow() {
    return Date.now() + this.http.clockErrorMs;
  }

  /**
   * @param {string} conversation
   * @param {Blob | NativeFile} file
   * @param {string} name
   * @param {UploadOptions | AbortSignal} [options]
   * @returns {Promise<Attachment>}
   */
  async uploadFile(conversation, file, name, options = {}) {
    /** @type {UploadOptions} */
    const { original, signal, onProgress } = "aborted" in options ? { signal: options } : options;
    return this.http.request("POST", path`v1/conversations/${conversation}/files`, {
      query: { name, original: original || undefined },
      upload: { file, onProgress },
      signal,
      extraMs: TRANSFER_MS,
    });
  }

  /**
   * With a fresh URL.
   * @param {string} file
   * @returns {Promise<Attachment>}
   */
  async getFile(file) {
    return this.http.request("GET", path`v1/files/${file}`);
  }

  /**
   * The file's signed URL at the address that this client uses, whatever the server takes its own to be.
   * @param {Attachment} file
   */
  fileUrl(file) {
    return new URL(routeOf(file.url), this.http.base).href;
  }

  /**
   * Like `fileUrl`, for the thumbnail if the file has one.
   * @param {Attachment} file
   */
  thumbnailUrl(file) {
    return file.thumbnail_url && new URL(routeOf(file.thumbnail_url), this.http.base).href;
  }

  /**
   * Signs the URL afresh, so the attachment may be old. The body streams, except on React Native.
   * @param {{id: string}} file
   * @returns {Promise<Response>}
   */
  async downloadFile({ id }) {
    const route = routeOf((await this.getFile(id)).url);
    // A `fetch` that cannot stream answers only when it has the whole file.
    const extraMs = "body" in Response.prototype ? 0 : TRANSFER_MS;
    return this.http.request("GET", route, { open: true, as: "response", extraMs });
  }
}

/**
 * Goes through all pages of a list, past any that are empty.
 * @template T
 * @param {(paging: Paging) => Promise<Page<T>>} list
 * @returns {AsyncGenerator<T>}
 */
export async function* everyItem(list) {
  /** @type {string | undefined} */
  let cursor;
  do {
    const page = await list({ cursor, limit: 200 });
    yield* page.items;
    cursor = page.next ?? undefined;
  } while (cursor !== undefined);
}

/** @param {string} signedUrl */
function routeOf(signedUrl) {
  return signedUrl.slice(signedUrl.lastIndexOf("v1/files/"));
}
