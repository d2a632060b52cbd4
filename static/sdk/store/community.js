/** @import { Ban, DirectoryEntry, Invite, Report, ReportFilters } from "../community-types.js" */
/** @import { ConversationEvent } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Context } from "./context.js" */
/** @import { Definition } from "./paged-list.js" */
/** @import { Resource } from "./resource.js" */
import { TidingsError } from "../errors.js";
import { namesMember } from "../events.js";
import { Fetched } from "./fetched.js";
import { LruCache } from "./lru-cache.js";
import { PagedList } from "./paged-list.js";

const TYPING_PAUSE_MS = 200;

/** The lists for joining and for moderation. Each is kept only while it has a subscriber. */
export class Community {
  #context;

  /** @param {Context} context */
  constructor(context) {
    const { client } = context;
    this.#context = context;
    /** @type {LruCache<string, PagedList<DirectoryEntry>>} By query. */
    this.directories = lists(context, (q) => ({
      list: (paging) => client.listDirectory({ ...paging, q: q || undefined }),
      keyOf: ({ id }) => id,
      firstPauseMs: q ? TYPING_PAUSE_MS : 0,
    }));
    /** @type {LruCache<string, PagedList<Ban>>} By conversation. */
    this.bans = lists(context, (id) => ({
      list: (paging) => client.listBans(id, paging),
      keyOf: ({ user }) => user,
      endOf: ({ until }) => until,
    }));
    /** @type {LruCache<string, PagedList<Invite>>} By conversation. */
    this.invites = lists(context, (id) => ({
      list: (paging) => client.listInvites(id, paging),
      keyOf: ({ code }) => code,
      endOf: ({ expires_at }) => expires_at,
    }));
    /** @type {LruCache<string, PagedList<Report>>} By `reportsKey`. */
    this.reports = lists(context, (key) => ({
      list: (paging) => client.listReports({ ...filtersOf(key), ...paging }),
      keyOf: ({ id }) => id,
      endOf: ({ message }) => message.expires_at,
      // Only a read of the report signs the URLs of its files.
      staleTimesOf: ({ message }) => message.attachments?.map(({ url_expires_at }) => url_expires_at) ?? [],
    }));
    /** By code. */
    this.previews = new LruCache(
      0,
      (/** @type {string} */ code) => new Fetched(context, () => client.previewInvite(code).catch(nothingIfDead)),
    );
  }

  get #lists() {
    return [...this.directories.values, ...this.bans.values, ...this.invites.values, ...this.reports.values];
  }

  /** @returns {Resource[]} */
  get resources() {
    return [...this.#lists, ...this.previews.values];
  }

  evict() {
    for (const cache of [this.directories, this.bans, this.invites, this.reports, this.previews]) {
      for (const resource of cache.evict()) resource.cancel();
    }
  }

  /** @param {IsPast} isPast */
  sweep(isPast) {
    for (const list of this.#lists) list.sweep(isPast);
    for (const { value } of this.previews.values) isPast(value?.expires_at);
  }

  /**
   * @param {"bans" | "invites" | "reports"} list
   * @param {string} conversation
   */
  invalidate(list, conversation) {
    if (list === "bans" || list === "invites") this[list].get(conversation)?.invalidate();
    if (list !== "reports") return;
    for (const key of this.reports.keys) {
      if ((filtersOf(key).conversation_id ?? conversation) === conversation) this.reports.get(key)?.invalidate();
    }
  }

  /** For when the user has joined or left a conversation, or one of theirs has changed. */
  invalidateEntries() {
    for (const resource of [...this.directories.values, ...this.previews.values]) resource.invalidate();
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    const id = event.conversation_id;
    if (event.type === "moderation.updated" && event.data.list) this.invalidate(event.data.list, id);
    // A join may have used an invite, and an invite ends with its creator's role.
    if (event.type.startsWith("member.")) this.invalidate("invites", id);
    if (!event.type.startsWith("conversation.") && !namesMember(event, this.#context.client.user)) return;
    // What the user may see has changed.
    for (const list of /** @type {const} */ (["bans", "invites", "reports"])) this.invalidate(list, id);
    this.invalidateEntries();
  }
}

/** @param {ReportFilters} filters */
export function reportsKey({ conversation_id, state }) {
  return JSON.stringify({ conversation_id, state });
}

/**
 * @param {string} key
 * @returns {ReportFilters}
 */
function filtersOf(key) {
  return JSON.parse(key);
}

/**
 * @template Item
 * @param {Context} context
 * @param {(key: string) => Definition<Item>} define
 */
function lists(context, define) {
  return new LruCache(0, (/** @type {string} */ key) => new PagedList(context, define(key)));
}

/** @param {unknown} error */
function nothingIfDead(error) {
  if (error instanceof TidingsError && error.code === "not_found") return undefined;
  throw error;
}
