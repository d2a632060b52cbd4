/** @import { Ban, NewBan, Report, ReportFilters, ReportState } from "./community-types.js" */
/** @import { Page, Paging } from "./types.js" */
import { JoiningApi } from "./api-joining.js";
import { path } from "./http.js";

/** The part of `Api` for bans and reports. */
export class ModerationApi extends JoiningApi {
  /**
   * Removes the user if they are a member, and keeps them out. A purge goes on after the answer.
   * @param {string} conversation
   * @param {string} user
   * @param {NewBan} [ban]
   * @returns {Promise<void>}
   */
  async banMember(conversation, user, ban = {}) {
    return this.http.request("PUT", path`v1/conversations/${conversation}/bans/${user}`, { json: ban });
  }

  /**
   * @param {string} conversation
   * @param {string} user
   * @returns {Promise<void>}
   */
  async unbanMember(conversation, user) {
    return this.http.request("DELETE", path`v1/conversations/${conversation}/bans/${user}`);
  }

  /**
   * @param {string} conversation
   * @param {Paging} [query]
   * @returns {Promise<Page<Ban>>}
   */
  async listBans(conversation, query = {}) {
    return this.http.request("GET", path`v1/conversations/${conversation}/bans`, { query });
  }

  /**
   * A repeat gives the user's first report of that message.
   * @param {string} conversation
   * @param {number} seq
   * @param {{reason: string}} report
   * @returns {Promise<Report>}
   */
  async reportMessage(conversation, seq, report) {
    return this.http.request("POST", path`v1/conversations/${conversation}/messages/${seq}/reports`, { json: report });
  }

  /**
   * Oldest first. A user gets those of the conversations where they are an admin, but none about their own messages.
   * @param {ReportFilters & Paging} [query]
   * @returns {Promise<Page<Report>>}
   */
  async listReports(query = {}) {
    return this.http.request("GET", "v1/reports", { query });
  }

  /**
   * @param {string} report Its id.
   * @param {{state: ReportState}} changes
   * @returns {Promise<Report>}
   */
  async updateReport(report, changes) {
    return this.http.request("PATCH", path`v1/reports/${report}`, { json: changes });
  }
}
