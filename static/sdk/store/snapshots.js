// Builds each snapshot from the confirmed state and the pending writes. Nothing here changes anything.

/** @import { Message, User } from "../types.js" */
/** @import { Model } from "./model.js" */
/** @import { PagedList } from "./paged-list.js" */
/** @import * as T from "./types.js" */
import { isGone, isPassing } from "./resource.js";
import { nameOf } from "./rules.js";
import { unknownUser } from "./users.js";

/**
 * @param {Model} model
 * @returns {T.ConnectionSnapshot}
 */
export function connection({ client, cause }) {
  return { state: client.state, user: client.user, error: cause };
}

/**
 * @param {Model} model
 * @returns {T.InboxSnapshot}
 */
export function inbox(model) {
  const { all, hasMore, isLoading, isLoaded, error } = model.conversations;
  // The server's times all have one format, so they sort as text.
  const at = (/** @type {T.Joined} */ one) => one.last_message?.created_at ?? one.created_at;
  const conversations = all
    .map((one) => inboxItem(model, one))
    .sort((a, b) => Number(b.me.pinned) - Number(a.me.pinned) || order(at(b), at(a)) || order(a.id, b.id));
  const counted = conversations.map(({ me }) => me).filter((me) => !me.muted && me.unread_count > 0);
  const unread = {
    messages: counted.reduce((sum, me) => sum + me.unread_count, 0),
    mentions: counted.reduce((sum, me) => sum + me.unread_mentions, 0),
    conversations: counted.length,
  };
  return { conversations, unread, hasMore, isLoading, isLoaded, error: error ?? whyNotStarted(model) };
}

/**
 * @param {Model} model
 * @param {string} id
 * @returns {T.ConversationSnapshot}
 */
export function conversation(model, id) {
  const known = model.conversations.get(id);
  if (known) return { conversation: inboxItem(model, known), isLoaded: true, error: undefined };
  const error = model.caches.get(id)?.lookup.error ?? whyNotStarted(model);
  return { conversation: undefined, isLoaded: isGone(error), error: isGone(error) ? undefined : error };
}

/**
 * @param {Model} model
 * @param {string} id
 * @param {number | undefined} thread
 * @returns {T.MessagesSnapshot}
 */
export function messages(model, id, thread) {
  const history = model.caches.get(id)?.history(thread);
  const confirmed = [...(history?.copies.values() ?? [])].sort(bySeq);
  // A message's event may come before its answer.
  const arrived = new Set(confirmed.map(({ sender, client_id }) => sender === model.client.user && client_id));
  const unsent = model.outbox.all.filter(
    ({ conversation_id, draft, error }) =>
      conversation_id === id && (draft.thread ?? undefined) === thread && (error || !arrived.has(draft.client_id)),
  );
  const isChannel = model.conversations.get(id)?.kind === "channel";
  return {
    messages: shown(model, confirmed),
    memberEvents: history && !isChannel ? [...history.memberEvents.values()].sort(bySeq) : [],
    unsent,
    hasOlder: history?.hasOlder ?? false,
    hasNewer: history?.hasNewer ?? false,
    isLoading: history?.isLoading ?? false,
    ...status(model, history),
  };
}

/**
 * @param {Model} model
 * @param {string} id
 * @param {number} seq
 * @returns {T.MessageSnapshot}
 */
export function message(model, id, seq) {
  const cache = model.caches.get(id);
  const confirmed = cache?.find(seq) ?? cache?.singleMessages.copies.get(seq);
  const isRefused = cache?.singleMessages.error !== undefined && !isPassing(cache.singleMessages.error);
  return {
    message: confirmed && shown(model, [confirmed])[0],
    isLoaded: Boolean(confirmed || cache?.singleMessages.wanted.get(seq)?.isKnown || isRefused),
  };
}

/**
 * @param {Model} model
 * @param {string} id
 * @returns {T.PinsSnapshot}
 */
export function pins(model, id) {
  const cache = model.caches.get(id);
  // A message that has just been pinned is in a window, and not yet in the list.
  const copies = new Map(
    cache?.pins.isLoaded ? [...cache.histories, cache.pins].flatMap((resource) => [...resource.copies]) : [],
  );
  const pinned = shown(model, [...copies.values()]).filter((one) => one.pinned);
  return { messages: pinned.sort(bySeq), ...status(model, cache?.pins) };
}

/**
 * @param {Model} model
 * @param {string} q
 * @returns {T.SearchSnapshot}
 */
export function search(model, q) {
  const found = model.searches.get(q);
  return {
    messages: shown(model, found?.hits ?? []).filter((hit) => !hit.recalled_at),
    hasMore: found?.hasMore ?? false,
    isLoading: found?.isLoading ?? false,
    ...status(model, found),
  };
}

/**
 * @param {Model} model
 * @param {string} id
 * @returns {T.MembersSnapshot}
 */
export function members(model, id) {
  const roster = model.caches.get(id)?.roster;
  const items = roster?.members.map((member) => ({ ...member, isSilenced: isSilenced(model, member) }));
  return { members: items ?? [], ...status(model, roster) };
}

/**
 * @param {Model} model
 * @param {string} id
 * @param {number} seq
 * @returns {readonly string[]}
 */
export function receipts(model, id, seq) {
  // An import moves the read marks too, though nobody has read anything.
  if (seq <= (model.conversations.get(id)?.imported_seq ?? 0)) return [];
  const all = (model.hasReceipts(id) && model.caches.get(id)?.roster.members) || [];
  // A member's read mark starts at their join, which says nothing of the messages before it.
  const readers = all.filter(({ joined_seq, read_seq }) => joined_seq < seq && seq <= read_seq);
  return readers.map(({ user }) => user).filter((user) => user !== model.client.user);
}

/**
 * @param {Model} model
 * @param {string} id
 * @returns {User | undefined}
 */
export function user({ users }, id) {
  return users.entries.get(id)?.profile ?? (users.error && unknownUser(id));
}

/**
 * @param {Model} model
 * @param {string} id
 */
export function presence({ client, presences }, id) {
  const known = presences.known.get(id);
  return known?.online && client.state !== "online" ? undefined : known;
}

/**
 * @param {Model} model
 * @returns {T.BlocksSnapshot}
 */
export function blocks(model) {
  return { users: model.blocks.users, ...status(model, model.blocks) };
}

/**
 * @param {Model} model
 * @returns {T.ContactsSnapshot}
 */
export function contacts(model) {
  const all = [...model.contacts.states].map(([user, state]) => ({ user, state }));
  return { contacts: all.sort((a, b) => order(a.user, b.user)), ...status(model, model.contacts) };
}

/**
 * @param {Model} model
 * @returns {T.FeaturesSnapshot}
 */
export function features(model) {
  return { features: model.features.value, ...status(model, model.features) };
}

/**
 * @param {Model} model
 * @param {string} code
 * @returns {T.InviteSnapshot}
 */
export function invite(model, code) {
  const preview = model.community.previews.get(code);
  const isExpired = model.clock.isPast(preview?.value?.expires_at);
  return { invite: isExpired ? undefined : preview?.value, ...status(model, preview) };
}

/**
 * @template {string} Field
 * @template Item
 * @param {Model} model
 * @param {Field} field
 * @param {PagedList<Item> | undefined} paged
 */
export function list(model, field, paged) {
  const paging = { hasMore: paged?.hasMore ?? false, isLoading: paged?.isLoading ?? false, ...status(model, paged) };
  return /** @type {T.ListSnapshot<Field, Item>} */ ({ [field]: paged?.items ?? [], ...paging });
}

/**
 * @param {Model} model
 * @param {T.Joined} confirmed
 * @returns {T.InboxItem}
 */
function inboxItem(model, confirmed) {
  const { id, kind, name, member_count, members_preview, last_message } = confirmed;
  const last = last_message && model.streams.message(last_message);
  const others = members_preview.filter((member) => member.id !== model.client.user);
  const names = () => {
    const known = others.map((other) => nameOf(model.users.entries.get(other.id)?.profile ?? other));
    // The preview has only the first few, and the user must not take those for all who can read.
    return [...known, ...(member_count > members_preview.length ? ["…"] : [])].join(", ");
  };
  const nextSendAt = model.slowMode.nextSendAt(confirmed);
  return {
    ...confirmed,
    me: model.pending.me(confirmed),
    // One that is being hidden stays until the server has named the one before it.
    last_message: last && !model.clock.isPast(last.expires_at) ? (model.pending.message(last) ?? last) : null,
    // In a direct conversation one member could use the name to pass for somebody else.
    title: (kind !== "direct" && name?.trim()) || names(),
    peer: kind === "direct" ? others[0]?.id : undefined,
    isSilenced: isSilenced(model, confirmed.me),
    nextSendAt: model.clock.isPast(nextSendAt) ? undefined : nextSendAt,
    refusedCount: model.outbox.refused.filter((one) => one.conversation_id === id).length,
  };
}

/**
 * @param {Model} model
 * @param {Message[]} confirmed
 */
function shown({ clock, pending, streams }, confirmed) {
  return confirmed.flatMap((one) =>
    clock.isPast(one.expires_at) ? [] : (pending.message(streams.message(one)) ?? []),
  );
}

/**
 * @param {Model} model
 * @param {T.Status | undefined} resource
 * @returns {T.Status}
 */
function status(model, resource) {
  const isLoaded = resource?.isLoaded ?? false;
  const whyClosed = !isLoaded && model.client.state === "closed" ? model.cause : undefined;
  return { isLoaded, error: resource?.error ?? whyNotStarted(model) ?? whyClosed };
}

/**
 * Nothing else is loaded before the inbox.
 * @param {Model} model
 */
function whyNotStarted({ conversations, cause }) {
  return conversations.isLoaded ? undefined : (cause ?? conversations.error);
}

/**
 * @param {Model} model
 * @param {{silenced_until: string | null}} member
 */
function isSilenced({ clock }, { silenced_until }) {
  return Boolean(silenced_until) && !clock.isPast(silenced_until);
}

/** @type {(a: string, b: string) => number} */
const order = (a, b) => Number(a > b) - Number(a < b);

/** @type {(a: {seq: number}, b: {seq: number}) => number} */
const bySeq = (a, b) => a.seq - b.seq;
