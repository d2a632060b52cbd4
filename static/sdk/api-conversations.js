/**
 * @import { Conversation, ConversationFields, ConversationQuery, Member, NewConversation, Page, Paging,
 *   Standing } from "./types.js"
 */
import { UsersApi } from "./api-users.js";
import { path, withTenant } from "./http.js";

/** The part of `Api` for conversations and their members. */
export class ConversationsApi extends UsersApi {
  /**
   * @param {NewConversation} fields
   * @returns {Promise<Conversation>}
   */
  async createConversation(fields) {
    return this.http.request("POST", "v1/conversations", { json: fields });
  }

  /**
   * The user's conversations, or for the system all of them. A page may be empty and not the last.
   * @param {ConversationQuery} [query]
   * @returns {Promise<Page<Conversation>>}
   */
  async listConversations(query = {}) {
    return this.http.request("GET", "v1/conversations", {
      query: { ...withTenant(query), metadata: query.metadata && JSON.stringify(query.metadata) },
    });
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
   * For the system. Dissolves the conversation if need be, and goes on deleting its content after the answer.
   * @param {string} conversation
   * @returns {Promise<void>}
   */
  async purgeConversation(conversation) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}`, { query: { purge: true } });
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
   * @param {{first_seq?: number}} [options] For the system: the first event that they may see, whatever `history` is.
   * @returns {Promise<void>}
   */
  async addMembers(conversation, users, options = {}) {
    return this.http.request("POST", path`v1/conversations/${conversation}/members`, { json: { ...options, users } });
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
}
