/** @import { NewBan, NewInvite, Report, ReportFilters, ReportState } from "../community-types.js" */
/** @import { LruCache } from "./lru-cache.js" */
/** @import { Model } from "./model.js" */
/** @import { PagedList } from "./paged-list.js" */
/** @import * as T from "./types.js" */
import { everyItem } from "../api.js";
import { checkId, checkMessage } from "./checks.js";
import { reportsKey } from "./community.js";
import * as snapshots from "./snapshots.js";

/** The part of `Store` for the directory, invites, contacts, bans and reports. None of its writes is optimistic. */
export class CommunityStore {
  #model;

  /** @param {Model} model */
  constructor(model) {
    const { sources, contacts } = model;
    this.#model = model;
    /** @type {T.Source<T.ContactsSnapshot> & T.Retry} */
    this.contacts = sources.get(["contacts"], {
      read: () => snapshots.contacts(model),
      open: () => [contacts],
      methods: { retry: () => contacts.retry() },
    });
  }

  /**
   * @param {string} [query] A blank one lists every open conversation.
   * @returns {T.Source<T.DirectorySnapshot> & T.ListMethods}
   */
  directory(query = "") {
    return this.#list("conversations", this.#model.community.directories, query.trim());
  }

  /**
   * @param {string} code
   * @returns {T.Source<T.InviteSnapshot> & T.Retry}
   */
  invite(code) {
    const { sources, community } = this.#model;
    return sources.get(["invite", checkId(code)], {
      read: () => snapshots.invite(this.#model, code),
      open: () => [community.previews.open(code)],
      methods: { retry: () => community.previews.get(code)?.retry() },
    });
  }

  /**
   * @param {string} id
   * @returns {T.Source<T.InvitesSnapshot> & T.ListMethods}
   */
  invites(id) {
    return this.#list("invites", this.#model.community.invites, checkId(id));
  }

  /**
   * @param {string} id
   * @returns {T.Source<T.BansSnapshot> & T.ListMethods}
   */
  bans(id) {
    return this.#list("bans", this.#model.community.bans, checkId(id));
  }

  /**
   * @param {ReportFilters} [filters] By default, the open reports of every conversation that the user moderates.
   * @returns {T.Source<T.ReportsSnapshot> & T.ListMethods}
   */
  reports({ conversation_id, state = "open" } = {}) {
    if (conversation_id !== undefined) checkId(conversation_id);
    return this.#list("reports", this.#model.community.reports, reportsKey({ conversation_id, state }));
  }

  /** @param {string} id Of an open conversation. */
  async join(id) {
    await this.#model.client.joinConversation(checkId(id));
    await this.#noteJoined(id);
  }

  /** @param {string} code */
  async acceptInvite(code) {
    const conversation = await this.#model.client.acceptInvite(checkId(code));
    await this.#noteJoined(conversation.id);
    return conversation;
  }

  /**
   * @param {string} id
   * @param {NewInvite} [limits]
   */
  async createInvite(id, limits) {
    return this.#change("invites", id, this.#model.client.createInvite(checkId(id), limits));
  }

  /**
   * @param {string} id
   * @param {string} code
   */
  async withdrawInvite(id, code) {
    await this.#change("invites", id, this.#model.client.withdrawInvite(checkId(id), checkId(code)));
  }

  /** @param {string} user Is asked, or accepted if they have asked. */
  async addContact(user) {
    await this.#model.client.addContact(checkId(user));
  }

  /** @param {string} user */
  async removeContact(user) {
    await this.#model.client.removeContact(checkId(user));
  }

  /**
   * @param {string} id
   * @param {string} user
   * @param {NewBan} [ban]
   */
  async ban(id, user, ban) {
    await this.#change("bans", id, this.#model.client.banMember(checkId(id), checkId(user), ban));
  }

  /**
   * @param {string} id
   * @param {string} user
   */
  async unban(id, user) {
    await this.#change("bans", id, this.#model.client.unbanMember(checkId(id), checkId(user)));
  }

  /**
   * @param {T.MessageRef} message
   * @param {string} emoji As the message spells it.
   * @param {string} user Whose reaction it is.
   */
  async removeReaction(message, emoji, user) {
    const { conversation_id: id, seq } = checkMessage(message);
    await this.#model.client.removeReaction(id, seq, emoji, { user: checkId(user) });
  }

  /**
   * @param {T.MessageRef} message
   * @param {string} reason
   */
  async report(message, reason) {
    const { conversation_id: id, seq } = checkMessage(message);
    return this.#change("reports", id, this.#model.client.reportMessage(id, seq, { reason }));
  }

  /**
   * @param {Pick<Report, "id" | "conversation_id">} report
   * @param {ReportState} state
   */
  async updateReport({ id, conversation_id }, state) {
    return this.#change("reports", conversation_id, this.#model.client.updateReport(checkId(id), { state }));
  }

  /**
   * Closes the conversation's open reports of one user's messages, which a purge leaves open. It is safe to repeat.
   * @param {string} id
   * @param {string} user
   * @param {Exclude<ReportState, "open">} [state]
   * @returns {Promise<number>} How many it closed.
   */
  async resolveReportsAbout(id, user, state = "actioned") {
    const filters = { conversation_id: checkId(id), state: /** @type {const} */ ("open") };
    checkId(user);
    let count = 0;
    for await (const report of everyItem((paging) => this.#model.client.listReports({ ...filters, ...paging }))) {
      if (report.message.sender !== user) continue;
      await this.updateReport(report, state);
      count++;
    }
    return count;
  }

  /**
   * @template {string} Field
   * @template Item
   * @param {Field} field The snapshot's, for the items.
   * @param {LruCache<string, PagedList<Item>>} lists
   * @param {string} key
   * @returns {T.Source<T.ListSnapshot<Field, Item>> & T.ListMethods}
   */
  #list(field, lists, key) {
    return this.#model.sources.get([`list of ${field}`, key], {
      read: () => snapshots.list(this.#model, field, lists.get(key)),
      open: () => [lists.open(key)],
      methods: {
        loadMore: async () => lists.get(key)?.loadMore(),
        retry: () => lists.get(key)?.retry(),
        refresh: () => lists.get(key)?.invalidate(),
      },
    });
  }

  /**
   * The server's event does not reach every admin of a conversation that has very many.
   * @template Answer
   * @param {"bans" | "invites" | "reports"} list
   * @param {string} id
   * @param {Promise<Answer>} write
   */
  async #change(list, id, write) {
    const answer = await write;
    this.#model.community.invalidate(list, id);
    return answer;
  }

  /** @param {string} id */
  async #noteJoined(id) {
    this.#model.community.invalidateEntries();
    // The user has joined even if this fails, and the event then brings the conversation.
    await this.#model.conversations.requireJoined(id).catch(() => {});
  }
}
