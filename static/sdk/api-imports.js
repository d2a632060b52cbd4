/** @import { ExportPage, ImportLookup, ImportQuery, OldMessage } from "./import-types.js" */
import { ModerationApi } from "./api-moderation.js";
import { path } from "./http.js";

/** The part of `Api` that brings history in, and takes the whole installation out. It is all for the system. */
export class ImportsApi extends ModerationApi {
  /**
   * Adds old messages, until the conversation has its first live one. It is safe to repeat.
   * @param {string} conversation
   * @param {OldMessage[]} messages Up to 1,000, oldest first.
   * @returns {Promise<{imported: number, skipped: number}>}
   */
  async importMessages(conversation, messages) {
    return this.http.request("POST", path`v1/conversations/${conversation}/import`, { json: { messages } });
  }

  /**
   * Which users, conversation and messages of an import are already there.
   * @param {ImportQuery} query
   * @returns {Promise<ImportLookup>}
   */
  async findImported(query) {
    return this.http.request("POST", "v1/import/lookup", { json: query });
  }

  /**
   * One page. Pass its `next` as `cursor`, until that is null.
   * @param {{cursor?: string | undefined}} [query]
   * @returns {Promise<ExportPage>}
   */
  async exportInstallation(query = {}) {
    return this.http.request("GET", "v1/export", { query });
  }
}
