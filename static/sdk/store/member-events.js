// Joins and leaves, which a history shows between its messages.

/** @import { Api } from "../api.js" */
/** @import { ConversationEvent, Message } from "../types.js" */
/** @import { MemberEvent } from "./types.js" */

const PAGE = 200;
const SCANNED_MAX = 1000;

/**
 * @param {ConversationEvent} event
 * @returns {MemberEvent | undefined}
 */
export function memberEventOf(event) {
  if (event.type !== "member.added" && event.type !== "member.removed") return undefined;
  const { seq, type, actor, at, data } = event;
  if (!seq || !data.members) return undefined;
  return { seq, type, actor, at, users: data.members.map(({ user }) => user), ...(data.banned && { banned: true }) };
}

/**
 * The log has no filter by type, so this reads the stretches of it that the messages do not account for.
 * @param {Api} api
 * @param {string} conversation
 * @param {[first: number, last: number]} range
 * @param {Message[]} messages Those in the range.
 */
export async function readMemberEvents(api, conversation, [first, last], messages) {
  const known = new Set(messages.map(({ seq }) => seq));
  /** @type {{after: number, limit: number}[]} */
  const stretches = [];
  // The first event is the conversation's creation.
  for (let seq = Math.max(first, last - SCANNED_MAX + 1, 2); seq <= last; seq++) {
    if (known.has(seq)) continue;
    const open = stretches[stretches.length - 1];
    if (open && seq - open.after <= PAGE) open.limit = seq - open.after;
    else stretches.push({ after: seq - 1, limit: 1 });
  }
  const pages = await Promise.all(stretches.map((stretch) => api.listEvents(conversation, stretch)));
  return pages.flatMap(({ items }) => items.flatMap((event) => memberEventOf(event) ?? []));
}
