/**
 * @import { Contact, ContactState, DirectoryEntry, DirectoryQuery, Invite, InvitePreview,
 *   NewInvite } from "./community-types.js"
 */
/** @import { Conversation, Page, Paging } from "./types.js" */
import { MessagesApi } from "./api-messages.js";
import { path } from "./http.js";

/** The part of `Api` by which users find conversations and each other: the directory, invites and contacts. */
export class JoiningApi extends MessagesApi {
  /**
   * The tenant's open conversations, largest first. A page may be short and not the last.
   * @param {DirectoryQuery} [query]
   * @returns {Promise<Page<DirectoryEntry>>}
   */
  async listDirectory(query = {}) {
    return this.http.request("GET", "v1/directory", { query });
  }

  /**
   * It is no error if the user is a member already.
   * @param {string} conversation An open one.
   * @returns {Promise<void>}
   */
  async joinConversation(conversation) {
    return this.http.request("POST", path`v1/conversations/${conversation}/join`);
  }

  /**
   * @param {string} conversation
   * @param {NewInvite} [limits]
   * @returns {Promise<Invite>}
   */
  async createInvite(conversation, limits = {}) {
    return this.http.request("POST", path`v1/conversations/${conversation}/invites`, { json: limits });
  }

  /**
   * Those that still work.
   * @param {string} conversation
   * @param {Paging} [query]
   * @returns {Promise<Page<Invite>>}
   */
  async listInvites(conversation, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/invites`, { query });
  }

  /**
   * @param {string} conversation
   * @param {string} code
   * @returns {Promise<void>}
   */
  async withdrawInvite(conversation, code) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/invites/${code}`);
  }

  /**
   * A code that has expired, is used up or was withdrawn is `not_found`.
   * @param {string} code
   * @returns {Promise<InvitePreview>}
   */
  async previewInvite(code) {
    return this.http.request("GET", path`v1/invites/${code}`);
  }

  /**
   * It is safe to repeat, since a member does not use the invite up.
   * @param {string} code
   * @returns {Promise<Conversation>}
   */
  async acceptInvite(code) {
    return this.http.request("POST", path`v1/invites/${code}/accept`);
  }

  /**
   * @param {{state?: ContactState} & Paging} [query]
   * @returns {Promise<Page<Contact>>}
   */
  async listContacts(query = {}) {
    return this.http.request("GET", "v1/contacts", { query });
  }

  /**
   * Asks the user, or accepts if they have asked.
   * @param {string} user
   * @returns {Promise<void>}
   */
  async addContact(user) {
    return this.http.request("PUT", path`v1/contacts/${user}`);
  }

  /**
   * Withdraws a request, declines one, or ends the contact for both.
   * @param {string} user
   * @returns {Promise<void>}
   */
  async removeContact(user) {
    return this.http.request("DELETE", path`v1/contacts/${user}`);
  }
}
