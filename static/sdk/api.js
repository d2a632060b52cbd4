/**
 * @import { ApiOptions, Attachment, ChatEvent, Conversation, ConversationFields, Credentials, Draft, Features, Heads,
 *   HistoryQuery, Login, Me, Member, Message, Metadata, NewConversation, OwnDevice, Page, Paging, Presence, Settings,
 *   Slice, Standing, UploadOptions, User } from "./types.js"
 */
import { Http, path } from "./http.js";

/** As long as the server waits for an upload by default. */
const UPLOAD_MS = 3_600_000;

/**
 * Every route under /v1, for a user or, with the admin key as its token, for the system. A method is named after its
 * operation in /openapi.json. It renews a refused token once, and repeats nothing else.
 */
export class Api {
  /** @param {ApiOptions} options */
  constructor(options) {
    /** @protected */
    this.http = new Http(options);
  }

  /** @returns {Promise<Features>} */
  async getFeatures() {
    return this.http.request("GET", "v1/features", { open: true });
  }

  /**
   * `Account` keeps and renews what this and the next three deal in.
   * @param {Credentials} credentials
   * @returns {Promise<Login>}
   */
  async register(credentials) {
    return this.http.request("POST", "v1/auth/register", { json: credentials, open: true });
  }

  /**
   * @param {Credentials} credentials
   * @returns {Promise<Login>}
   */
  async logIn(credentials) {
    return this.http.request("POST", "v1/auth/login", { json: credentials, open: true });
  }

  /**
   * @param {string} refreshToken
   * @returns {Promise<Login>}
   */
  async refresh(refreshToken) {
    return this.http.request("POST", "v1/auth/refresh", { json: { refresh_token: refreshToken }, open: true });
  }

  /**
   * @param {string} refreshToken
   * @returns {Promise<void>}
   */
  async logOut(refreshToken) {
    return this.http.request("POST", "v1/auth/logout", { json: { refresh_token: refreshToken }, open: true });
  }

  /** @returns {Promise<User>} */
  async getMe() {
    return this.http.request("GET", "v1/me");
  }

  /** @returns {Promise<{messages: number, mentions: number, conversations: number}>} */
  async getUnread() {
    return this.http.request("GET", "v1/me/unread");
  }

  /**
   * @param {({id: string[]} | {q: string}) & Paging} query
   * @returns {Promise<Page<User>>}
   */
  async listUsers(query) {
    return this.http.request("GET", "v1/users", { query });
  }

  /**
   * @param {string} user
   * @returns {Promise<User>}
   */
  async getUser(user) {
    return this.http.request("GET", path`v1/users/${user}`);
  }

  /**
   * Replaces the whole profile.
   * @param {string} user
   * @param {Partial<Omit<User, "id">>} profile
   * @returns {Promise<User>}
   */
  async putUser(user, profile) {
    return this.http.request("PUT", path`v1/users/${user}`, { json: profile });
  }

  /**
   * For the system.
   * @param {string} user
   * @param {{ttl_seconds?: number}} [options]
   * @returns {Promise<{token: string, expires_at: string}>}
   */
  async issueToken(user, options = {}) {
    return this.http.request("POST", path`v1/users/${user}/tokens`, { json: options });
  }

  /**
   * @param {string} user
   * @returns {Promise<void>}
   */
  async revokeTokens(user) {
    return this.http.request("POST", path`v1/users/${user}/revoke`);
  }

  /**
   * For the system. The body streams JSON Lines.
   * @param {string} user
   * @returns {Promise<Response>}
   */
  async exportUser(user) {
    return this.http.request("GET", path`v1/users/${user}/export`, { as: "response" });
  }

  /**
   * For the system. It goes on after the answer.
   * @param {string} user
   * @returns {Promise<void>}
   */
  async eraseUser(user) {
    return this.http.request("DELETE", path`v1/users/${user}`);
  }

  /**
   * @param {Paging} [query]
   * @returns {Promise<Page<OwnDevice>>}
   */
  async listOwnDevices(query = {}) {
    return this.http.request("GET", "v1/devices", { query });
  }

  /**
   * @param {string} device
   * @returns {Promise<void>}
   */
  async removeDevice(device) {
    return this.http.request("DELETE", path`v1/devices/${device}`);
  }

  /**
   * @param {Paging} [query]
   * @returns {Promise<Page<{user: string, created_at: string}>>}
   */
  async listBlocks(query = {}) {
    return this.http.request("GET", "v1/blocks", { query });
  }

  /**
   * @param {string} user
   * @returns {Promise<void>}
   */
  async blockUser(user) {
    return this.http.request("PUT", path`v1/blocks/${user}`);
  }

  /**
   * @param {string} user
   * @returns {Promise<void>}
   */
  async unblockUser(user) {
    return this.http.request("DELETE", path`v1/blocks/${user}`);
  }

  /**
   * @param {string[]} users
   * @returns {Promise<{items: Presence[]}>}
   */
  async getPresence(users) {
    return this.http.request("GET", "v1/presence", { query: { user: users } });
  }

  /**
   * @param {NewConversation} fields
   * @returns {Promise<Conversation>}
   */
  async createConversation(fields) {
    return this.http.request("POST", "v1/conversations", { json: fields });
  }

  /**
   * @param {{kind?: Conversation["kind"], archived?: boolean, unread?: boolean, order?: "id"} & Paging} [query]
   * @returns {Promise<Page<Conversation>>}
   */
  async listConversations(query = {}) {
    return this.http.request("GET", "v1/conversations", { query });
  }

  /**
   * @param {string} conversation
   * @returns {Promise<Conversation>}
   */
  async getConversation(conversation) {
    return this.http.request("GET", path`v1/conversations/${conversation}`);
  }

  /**
   * @param {string} conversation
   * @param {Partial<ConversationFields>} changes
   * @returns {Promise<Conversation>}
   */
  async updateConversation(conversation, changes) {
    return this.http.request("PATCH", path`v1/conversations/${conversation}`, { json: changes });
  }

  /**
   * @param {string} conversation
   * @returns {Promise<void>}
   */
  async dissolveConversation(conversation) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}`);
  }

  /**
   * @param {string} conversation
   * @param {Paging} [query]
   * @returns {Promise<Page<Member>>}
   */
  async listMembers(conversation, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/members`, { query });
  }

  /**
   * @param {string} conversation
   * @param {string[]} users
   * @returns {Promise<void>}
   */
  async addMembers(conversation, users) {
    return this.http.request("POST", path`v1/conversations/${conversation}/members`, { json: { users } });
  }

  /**
   * @param {string} conversation
   * @param {string} user
   * @param {Partial<Omit<Standing, "user">>} changes
   * @returns {Promise<Member>}
   */
  async updateMember(conversation, user, changes) {
    return this.http.request("PATCH", path`v1/conversations/${conversation}/members/${user}`, { json: changes });
  }

  /**
   * Removing oneself is leaving.
   * @param {string} conversation
   * @param {string} user
   * @returns {Promise<void>}
   */
  async removeMember(conversation, user) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/members/${user}`);
  }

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
   * @returns {Promise<void>}
   */
  async removeReaction(conversation, seq, emoji) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/messages/${seq}/reactions/${emoji}`);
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
   * @returns {Promise<Slice<ChatEvent>>}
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

  /**
   * @param {string} conversation
   * @param {Blob} blob
   * @param {string} name
   * @param {UploadOptions | AbortSignal} [options]
   * @returns {Promise<Attachment>}
   */
  async uploadFile(conversation, blob, name, options = {}) {
    /** @type {UploadOptions} */
    const { original, signal } = options instanceof AbortSignal ? { signal: options } : options;
    return this.http.request("POST", path`v1/conversations/${conversation}/files`, {
      query: { name, original: original || undefined },
      blob,
      signal,
      extraMs: UPLOAD_MS,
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
    return rebase(file.url, this.http.base);
  }

  /**
   * Like `fileUrl`, for the thumbnail if the file has one.
   * @param {Attachment} file
   */
  thumbnailUrl(file) {
    return file.thumbnail_url && rebase(file.thumbnail_url, this.http.base);
  }

  /**
   * Signs the URL afresh, so the attachment may be old. The body streams.
   * @param {{id: string}} file
   * @returns {Promise<Response>}
   */
  async downloadFile({ id }) {
    return this.http.request("GET", this.fileUrl(await this.getFile(id)), { open: true, as: "response" });
  }
}

/**
 * Goes through all pages of a list.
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

/**
 * @param {string} signedUrl
 * @param {URL} base
 */
function rebase(signedUrl, base) {
  return new URL(signedUrl.slice(signedUrl.lastIndexOf("v1/files/")), base).href;
}
