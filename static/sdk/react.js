// The store as React hooks. They need no DOM, so they also work in React Native and on a server.

/** @import { ReportFilters } from "./community-types.js" */
/** @import * as T from "./store/types.js" */
/** @import { Store } from "./store.js" */
/** @import { User } from "./types.js" */
"use client";

import { useEffect, useMemo, useRef, useSyncExternalStore } from "react";
import { failure } from "./errors.js";
import { useStore } from "./react-provider.js";

export { TidingsProvider, useStore } from "./react-provider.js";

/** @typedef {import("./react-provider.js").ProviderProps} ProviderProps */

/** @type {readonly never[]} */
const NONE = [];
const UNLOADED = { isLoaded: false, error: undefined };
const UNPAGED = { ...UNLOADED, isLoading: false };

/** What each hook gives while it has no source. */
const BLANK = {
  /** @type {T.ConnectionSnapshot} */
  connection: { state: "connecting", user: undefined, error: undefined },
  inbox: { ...UNPAGED, conversations: NONE, unread: { messages: 0, mentions: 0, conversations: 0 }, hasMore: false },
  conversation: { ...UNLOADED, conversation: undefined },
  messages: { ...UNPAGED, messages: NONE, memberEvents: NONE, unsent: NONE, hasOlder: false, hasNewer: false },
  message: { message: undefined, isLoaded: false },
  pins: { ...UNLOADED, messages: NONE },
  search: { ...UNPAGED, messages: NONE, hasMore: false },
  members: { ...UNLOADED, members: NONE },
  blocks: { ...UNLOADED, users: NONE },
  features: { ...UNLOADED, features: undefined },
  contacts: { ...UNLOADED, contacts: NONE },
  directory: { ...UNPAGED, conversations: NONE, hasMore: false },
  invite: { ...UNLOADED, invite: undefined },
  invites: { ...UNPAGED, invites: NONE, hasMore: false },
  bans: { ...UNPAGED, bans: NONE, hasMore: false },
  reports: { ...UNPAGED, reports: NONE, hasMore: false },
};

const subscribeToNothing = () => () => {};
const idle = async () => {};

/**
 * @template {T.Source<unknown>} S
 * @param {(store: Store) => S | undefined} pick
 * @param {unknown[]} values All that `pick` depends on.
 * @param {ReturnType<S["getSnapshot"]>} blank
 * @returns {[ReturnType<S["getSnapshot"]>, S | undefined]}
 */
function useSource(pick, values, blank) {
  const store = useStore();
  const source = useMemo(() => store && pick(store), [store, ...values]);
  const getBlank = () => blank;
  const snapshot = useSyncExternalStore(
    source?.subscribe ?? subscribeToNothing,
    source?.getSnapshot ?? getBlank,
    getBlank,
  );
  return [/** @type {ReturnType<S["getSnapshot"]>} */ (snapshot), source];
}

/** @typedef {string | null | undefined} Id With none, a hook loads nothing. */
/** @typedef {number | null | undefined} Seq */

/** @returns {T.ConnectionSnapshot} */
export function useConnection() {
  return useSource((store) => store.connection, [], BLANK.connection)[0];
}

/** @returns {T.InboxSnapshot & T.LoadMore} */
export function useInbox() {
  const [snapshot, source] = useSource((store) => store.inbox, [], BLANK.inbox);
  return { ...snapshot, loadMore: source?.loadMore ?? idle };
}

/**
 * @param {Id} id
 * @returns {T.ConversationSnapshot & T.Retry}
 */
export function useConversation(id) {
  const [snapshot, source] = useSource((store) => (id ? store.conversation(id) : undefined), [id], BLANK.conversation);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/**
 * @param {Id} id
 * @param {Seq} [thread] The root's `seq`.
 * @returns {T.MessagesSnapshot & T.WindowMethods}
 */
export function useMessages(id, thread) {
  const pick = (/** @type {Store} */ store) => (id ? store.messages(id, thread ?? undefined) : undefined);
  const [snapshot, source] = useSource(pick, [id, thread], BLANK.messages);
  const { loadOlder = idle, loadNewer = idle, jump = idle, follow = idle, retry = idle } = source ?? {};
  return { ...snapshot, loadOlder, loadNewer, jump, follow, retry };
}

/**
 * @param {Id} id
 * @param {Seq} seq
 * @returns {T.MessageSnapshot}
 */
export function useMessage(id, seq) {
  return useSource((store) => (id && seq ? store.message(id, seq) : undefined), [id, seq], BLANK.message)[0];
}

/**
 * @param {Id} id
 * @returns {T.PinsSnapshot & T.Retry}
 */
export function usePins(id) {
  const [snapshot, source] = useSource((store) => (id ? store.pins(id) : undefined), [id], BLANK.pins);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/**
 * @param {string} query
 * @returns {T.SearchSnapshot & T.LoadMore}
 */
export function useSearch(query) {
  const [snapshot, source] = useSource((store) => store.search(query), [query], BLANK.search);
  return { ...snapshot, loadMore: source?.loadMore ?? idle };
}

/**
 * @param {Id} id
 * @returns {T.MembersSnapshot & T.Retry}
 */
export function useMembers(id) {
  const [snapshot, source] = useSource((store) => (id ? store.members(id) : undefined), [id], BLANK.members);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/**
 * @param {Id} id
 * @param {Seq} seq
 * @returns {readonly string[]}
 */
export function useReceipts(id, seq) {
  return useSource((store) => (id && seq ? store.receipts(id, seq) : undefined), [id, seq], NONE)[0];
}

/**
 * @param {Id} id
 * @returns {readonly string[]}
 */
export function useTyping(id) {
  return useSource((store) => (id ? store.typing(id) : undefined), [id], NONE)[0];
}

/**
 * @param {Id} id
 * @returns {User | undefined}
 */
export function useUser(id) {
  return useSource((store) => (id ? store.user(id) : undefined), [id], undefined)[0];
}

/**
 * @param {Id} id The user's.
 * @returns {T.PresenceSnapshot | undefined}
 */
export function usePresence(id) {
  return useSource((store) => (id ? store.presence(id) : undefined), [id], undefined)[0];
}

/** @returns {T.BlocksSnapshot & T.Retry} */
export function useBlocks() {
  const [snapshot, source] = useSource((store) => store.blocks, [], BLANK.blocks);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/** @returns {T.FeaturesSnapshot & T.Retry} */
export function useFeatures() {
  const [snapshot, source] = useSource((store) => store.features, [], BLANK.features);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/** @returns {T.ContactsSnapshot & T.Retry} */
export function useContacts() {
  const [snapshot, source] = useSource((store) => store.contacts, [], BLANK.contacts);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/**
 * @param {string} [query]
 * @returns {T.DirectorySnapshot & T.ListMethods}
 */
export function useDirectory(query) {
  return withListMethods(useSource((store) => store.directory(query), [query], BLANK.directory));
}

/**
 * @param {Id} code
 * @returns {T.InviteSnapshot & T.Retry}
 */
export function useInvite(code) {
  const [snapshot, source] = useSource((store) => (code ? store.invite(code) : undefined), [code], BLANK.invite);
  return { ...snapshot, retry: source?.retry ?? idle };
}

/**
 * @param {Id} id
 * @returns {T.InvitesSnapshot & T.ListMethods}
 */
export function useInvites(id) {
  return withListMethods(useSource((store) => (id ? store.invites(id) : undefined), [id], BLANK.invites));
}

/**
 * @param {Id} id
 * @returns {T.BansSnapshot & T.ListMethods}
 */
export function useBans(id) {
  return withListMethods(useSource((store) => (id ? store.bans(id) : undefined), [id], BLANK.bans));
}

/**
 * @param {ReportFilters} [filters]
 * @returns {T.ReportsSnapshot & T.ListMethods}
 */
export function useReports({ conversation_id, state } = {}) {
  const pick = (/** @type {Store} */ store) => store.reports({ conversation_id, state });
  return withListMethods(useSource(pick, [conversation_id, state], BLANK.reports));
}

/**
 * @template {object} Snapshot
 * @param {[Snapshot, T.ListMethods | undefined]} pair
 * @returns {Snapshot & T.ListMethods}
 */
function withListMethods([snapshot, source]) {
  const { loadMore = idle, retry = idle, refresh = idle } = source ?? {};
  return { ...snapshot, loadMore, retry, refresh };
}

/** @returns {readonly T.Unsent[]} */
export function useUnsent() {
  return useSource((store) => store.unsent, [], NONE)[0];
}

/**
 * @param {Id} id
 * @param {Seq} [thread]
 * @returns {{uploads: readonly T.Upload[]} & T.UploadMethods}
 */
export function useUploads(id, thread) {
  const pick = (/** @type {Store} */ store) => (id ? store.uploads(id, thread ?? undefined) : undefined);
  const [uploads, source] = useSource(pick, [id, thread], NONE);
  const { add = refuseUpload, remove = idle, retry = idle, clear = idle } = source ?? {};
  return { uploads, add, remove, retry, clear };
}

function refuseUpload() {
  throw failure("closed", "a file cannot be added without a signed-in user and a conversation");
}

const MARK_PAUSE_MS = 300;
const MARK_RETRY_MS = 3000;

/**
 * Keeps the read mark at `seq` or later. It waits while the client is offline or the page is hidden.
 * @param {Id} id
 * @param {Seq} seq Of the last message that the user has seen.
 */
export function useMarkRead(id, seq) {
  const store = useStore();
  const isOnline = useConnection().state === "online";
  const lastMarkAt = useRef(0);
  useEffect(() => {
    if (!store || !id || !seq || !isOnline) return;
    const page = globalThis.document;
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let timer;
    let isWanted = true;
    const mark = () => {
      if (page?.hidden || !isWanted) return;
      lastMarkAt.current = Date.now();
      // A mark that is refused is rolled back, so the messages still show as unread.
      store.markRead(id, seq).catch((error) => {
        if (error.isPassing && isWanted) timer = setTimeout(mark, MARK_RETRY_MS);
      });
    };
    // A busy conversation would otherwise cost a write for each message.
    timer = setTimeout(mark, Math.min(Math.max(lastMarkAt.current + MARK_PAUSE_MS - Date.now(), 0), MARK_PAUSE_MS));
    page?.addEventListener("visibilitychange", mark);
    return () => {
      isWanted = false;
      clearTimeout(timer);
      page?.removeEventListener("visibilitychange", mark);
    };
  }, [store, id, seq, isOnline]);
}
