/**
 * @import { Action, ActionQuery, Audit, Candidate, DeviceReport, FoundMessage, ListedJob, MessageQuery, Progress,
 *   Replayed, ReplaySelection, Status, Tally, TestNotification, Trace } from "./admin-types.js"
 */
/** @import { ApiOptions, Page, Paging } from "./types.js" */
import { Http, path } from "./http.js";

/** The server works this long on one part of an audit. */
const AUDIT_MS = 10_000;
/** The server waits for push providers' answers to a test. */
const PROVIDERS_MS = 30_000;

/** The operator's routes. The token is an API key, and the URL that of `admin_listen` if it is set. */
export class Admin {
  /** @param {ApiOptions} options */
  constructor(options) {
    /** @protected */
    this.http = new Http(options);
  }

  /** @returns {Promise<Status>} */
  async getStatus() {
    return this.http.request("GET", "admin/v1/status");
  }

  /**
   * What the API keys were used for, newest first.
   * @param {ActionQuery} [query]
   * @returns {Promise<Page<Action>>}
   */
  async listActions(query = {}) {
    return this.http.request("GET", "admin/v1/actions", { query });
  }

  /**
   * The same as `listActions`.
   * @param {ActionQuery} [query]
   */
  async actions(query) {
    return this.listActions(query);
  }

  /**
   * @param {{id?: string, state?: "pending" | "dead" | "done", destination?: string} & Paging} [query]
   * @returns {Promise<Page<ListedJob>>}
   */
  async listJobs(query = {}) {
    return this.http.request("GET", "admin/v1/outbox", { query });
  }

  /**
   * While `next` is not null, repeat with it as `cursor`.
   * @param {ReplaySelection & {dry_run?: boolean} & Paging} replay
   * @returns {Promise<Replayed>}
   */
  async replayJobs(replay) {
    return this.http.request("POST", "admin/v1/outbox/replay", { json: replay });
  }

  /**
   * @param {string[]} ids
   * @returns {Promise<Tally>}
   */
  async discardJobs(ids) {
    return this.http.request("POST", "admin/v1/outbox/discard", { json: { ids } });
  }

  /**
   * The users whom an id, a username or a name most likely means.
   * @param {string} q
   * @returns {Promise<Page<Candidate>>}
   */
  async findUsers(q) {
    return this.http.request("GET", "admin/v1/users", { query: { q } });
  }

  /**
   * @param {MessageQuery & Paging} query
   * @returns {Promise<Page<FoundMessage>>}
   */
  async findMessages(query) {
    return this.http.request("GET", "admin/v1/messages", { query });
  }

  /**
   * @param {string} conversation
   * @param {number} seq
   * @param {{user?: string} & Paging} [query]
   * @returns {Promise<Trace>}
   */
  async traceMessage(conversation, seq, query = {}) {
    return this.http.request("GET", path`admin/v1/conversations/${conversation}/messages/${seq}/trace`, { query });
  }

  /**
   * @param {string} user
   * @param {Paging} [query]
   * @returns {Promise<Page<DeviceReport>>}
   */
  async listDevices(user, query = {}) {
    return this.http.request("GET", path`admin/v1/users/${user}/devices`, { query });
  }

  /**
   * Sends a test to each of the user's devices that has a push token, whatever their preferences are.
   * @param {string} user
   * @returns {Promise<Page<TestNotification>>}
   */
  async notifyUser(user) {
    return this.http.request("POST", path`admin/v1/users/${user}/notify`, { extraMs: PROVIDERS_MS });
  }

  /** @returns {Promise<Progress>} */
  async reindex() {
    return this.http.request("POST", "admin/v1/search/reindex");
  }

  /**
   * While `next` is not null, repeat with it as `cursor`.
   * @param {Paging} [query]
   * @returns {Promise<Audit>}
   */
  async audit(query = {}) {
    return this.http.request("POST", "admin/v1/audit", { query, extraMs: AUDIT_MS });
  }

  /** @returns {Promise<Record<string, unknown>>} */
  async getDiagnostics() {
    return this.http.request("GET", "admin/v1/diagnostics");
  }

  /**
   * Prometheus text, from the replica that answers.
   * @returns {Promise<string>}
   */
  async getMetrics() {
    return this.http.request("GET", "metrics", { as: "text" });
  }
}
