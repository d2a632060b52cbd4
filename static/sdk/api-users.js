/**
 * @import { ApiOptions, Credentials, Features, Login, NotificationPreferences, OwnDevice, Page, Paging, PasswordChange,
 *   Presence, PushRegistration, User, UserQuery } from "./types.js"
 */
import { failure } from "./errors.js";
import { Http, path, withTenant } from "./http.js";

/** The part of `Api` for accounts, users, devices, notifications, blocks and presence. */
export class UsersApi {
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
   * `Account` keeps and renews what this and the next three deal in. With an API key as the token, it also works while
   * registration is closed.
   * @param {Credentials} credentials
   * @returns {Promise<Login>}
   */
  async register(credentials) {
    return this.http.request("POST", "v1/auth/register", { json: credentials, open: true, tokenIfAny: true });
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

  /**
   * Ends all the user's logins except the one that calls. A wrong `current_password` has the reason `password`.
   * @param {string} user
   * @param {PasswordChange} change
   * @returns {Promise<void>}
   */
  async changePassword(user, change) {
    return this.http.request("PUT", path`v1/users/${user}/password`, { json: change });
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
   * Without `id`, `q` or `username`, the system gets every user, oldest first.
   * @param {UserQuery} [query]
   * @returns {Promise<Page<User>>}
   */
  async listUsers(query = {}) {
    // An empty list leaves nothing in the URL, so the system would get every user.
    if (query.id?.length === 0) return { items: [], next: null };
    return this.http.request("GET", "v1/users", { query: withTenant(query) });
  }

  /**
   * Looks up a built-in account by its whole username, in any case.
   * @param {string} username
   * @returns {Promise<User | undefined>}
   */
  async findUser(username) {
    return (await this.listUsers({ username: username ?? "" })).items[0];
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
   * For the system. It leaves the profile as it is, and is a `conflict` once the user is in a conversation.
   * @param {string} user
   * @param {string | null} tenant
   * @returns {Promise<User>}
   */
  async setTenant(user, tenant) {
    // The request would be empty, and clear the profile.
    if (tenant === undefined) throw failure("invalid_request", "a tenant is a string, or null for none");
    return this.putUser(user, { tenant });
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
   * Replaces the device's push token, and takes this one from any other device or user.
   * @param {string} device
   * @param {PushRegistration} registration
   * @returns {Promise<void>}
   */
  async registerPush(device, registration) {
    return this.http.request("PUT", path`v1/devices/${device}/push`, { json: registration });
  }

  /**
   * It is no error if the device has no token.
   * @param {string} device
   * @returns {Promise<void>}
   */
  async unregisterPush(device) {
    return this.http.request("DELETE", path`v1/devices/${device}/push`);
  }

  /** @returns {Promise<NotificationPreferences>} */
  async getNotificationPreferences() {
    return this.http.request("GET", "v1/me/notifications");
  }

  /**
   * @param {{[Field in keyof NotificationPreferences]?: NotificationPreferences[Field] | null}} changes Null returns a
   *   field to its default.
   * @returns {Promise<NotificationPreferences>}
   */
  async updateNotificationPreferences(changes) {
    return this.http.request("PATCH", "v1/me/notifications", { json: changes });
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
}
