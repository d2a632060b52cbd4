/**
 * @import { Append, ChatEvent, ConversationEvent, Draft, Heads, HistoryQuery, Me, Message, Metadata, Page, Paging,
 *   Settings, Slice, StreamOptions, StreamStatus, TextSource } from "./types.js"
 */
import { ConversationsApi } from "./api-conversations.js";
import { path } from "./http.js";
import { StreamWriter } from "./stream-writer.js";

/** The part of `Api` for what happens in a conversation: messages, reactions, pins, reading, events and search. */
export class MessagesApi extends ConversationsApi {
  /**
   * One try. `Tidings.send` queues and retries.
   * @param {string} conversation
   * @param {Draft} draft
   * @param {AbortSignal} [signal]
   * @returns {Promise<Message>}
   */
  async sendMessage(conversation, draft, signal) {
    return this.http.request("POST", path`v1/conversations/${conversation}/messages`, { json: draft, signal });
  }

  /**
   * Sends a message whose text comes from `source` piece by piece. It batches and retries the appends, and cancels the
   * source if the stream ends first. If `client_id` has been used, it returns that message and does not read the source.
   * @param {string} conversation
   * @param {TextSource} source
   * @param {StreamOptions} [options]
   * @returns {Promise<Message>} As it ended.
   */
  async streamMessage(conversation, source, options = {}) {
    return new StreamWriter(this, this.http, conversation, source, options).run();
  }

  /**
   * One try. After a failure that may pass, repeat it with the same offset and text.
   * @param {string} conversation
   * @param {number} seq
   * @param {Append} append
   * @returns {Promise<StreamStatus>}
   */
  async appendMessage(conversation, seq, append) {
    return this.http.request("POST", path`v1/conversations/${conversation}/messages/${seq}/append`, { json: append });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<StreamStatus>}
   */
  async stopMessage(conversation, seq) {
    return this.http.request("POST", path`v1/conversations/${conversation}/messages/${seq}/stop`);
  }

  /**
   * @param {string} conversation
   * @param {HistoryQuery} [query]
   * @returns {Promise<Slice<Message>>}
   */
  async listMessages(conversation, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/messages`, {
      query: { ...query, seqs: query.seqs?.join() },
    });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<Message>}
   */
  async getMessage(conversation, seq) {
    return this.http.request("GET", path`v1/conversations/${conversation}/messages/${seq}`);
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {{text?: string | null, metadata?: Metadata | null, mentions?: string[] | null}} changes
   * @returns {Promise<Message>}
   */
  async editMessage(conversation, seq, changes) {
    return this.http.request("PATCH", path`v1/conversations/${conversation}/messages/${seq}`, { json: changes });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<void>}
   */
  async recallMessage(conversation, seq) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/messages/${seq}`);
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {Paging} [query]
   * @returns {Promise<Page<{user: string, delivered: boolean, read: boolean}>>}
   */
  async listReceipts(conversation, seq, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/messages/${seq}/receipts`, { query });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {Paging} [query]
   * @returns {Promise<Page<{user: string, emoji: string}>>}
   */
  async listReactions(conversation, seq, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/messages/${seq}/reactions`, { query });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {string} emoji
   * @returns {Promise<void>}
   */
  async addReaction(conversation, seq, emoji) {
    return this.http.request("PUT", path`v1/conversations/${conversation}/messages/${seq}/reactions/${emoji}`);
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {string} emoji
   * @param {{user?: string}} [query] For an admin or the system: whose reaction it is.
   * @returns {Promise<void>}
   */
  async removeReaction(conversation, seq, emoji, query = {}) {
    const route = path`v1/conversations/${conversation}/messages/${seq}/reactions/${emoji}`;
    return this.http.request("DELETE", route, { query });
  }

  /**
   * @param {string} conversation
   * @param {Paging} [query]
   * @returns {Promise<Page<Message>>}
   */
  async listPins(conversation, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/pins`, { query });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<void>}
   */
  async pinMessage(conversation, seq) {
    return this.http.request("PUT", path`v1/conversations/${conversation}/pins/${seq}`);
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<void>}
   */
  async unpinMessage(conversation, seq) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/pins/${seq}`);
  }

  /**
   * @param {string} conversation
   * @param {number[]} seqs
   * @returns {Promise<void>}
   */
  async hideMessages(conversation, seqs) {
    return this.http.request("POST", path`v1/conversations/${conversation}/hide`, { json: { seqs } });
  }

  /**
   * @param {string} conversation
   * @returns {Promise<void>}
   */
  async clearHistory(conversation) {
    return this.http.request("POST", path`v1/conversations/${conversation}/clear`, { json: {} });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @returns {Promise<void>}
   */
  async markRead(conversation, seq) {
    return this.http.request("PUT", path`v1/conversations/${conversation}/read`, { json: { seq } });
  }

  /**
   * @param {string} conversation
   * @param {Partial<Settings>} changes
   * @returns {Promise<Me>}
   */
  async updateSettings(conversation, changes) {
    return this.http.request("PATCH", path`v1/conversations/${conversation}/settings`, { json: changes });
  }

  /**
   * @param {string} conversation
   * @param {{name: string, data?: Metadata, sender?: string}} signal
   * @returns {Promise<void>}
   */
  async sendSignal(conversation, signal) {
    return this.http.request("POST", path`v1/conversations/${conversation}/signals`, { json: signal });
  }

  /**
   * @param {string} conversation
   * @param {{after: number, limit?: number}} query
   * @returns {Promise<Slice<ConversationEvent>>}
   */
  async listEvents(conversation, query) {
    return this.http.request("GET", path`v1/conversations/${conversation}/events`, { query });
  }

  /**
   * `after_id` is the id of the event at `after`. Without `after`, the answer has that of the event at `head`.
   * @param {{after?: number, after_id?: string | null | undefined, epoch?: string, wait?: number, limit?: number}} [query]
   * @returns {Promise<Slice<ChatEvent> & Heads & {head_id?: string | null}>}
   */
  async sync(query = {}) {
    return this.http.request("GET", "v1/sync", { query, extraMs: (query.wait ?? 0) * 1000 });
  }

  /**
   * @param {{q: string, conversation_id?: string, sender?: string} & Paging} query
   * @returns {Promise<Page<Message>>}
   */
  async search(query) {
    return this.http.request("GET", "v1/search", { query });
  }
}
