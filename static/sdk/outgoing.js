// Queued messages as they are stored.

/** @import { Outgoing } from "./types.js" */

/**
 * The messages in a stored queue, without anything else that is there.
 * @param {unknown} stored
 * @returns {Outgoing[]}
 */
export function queueIn(stored) {
  return Array.isArray(stored) ? stored.filter((outgoing) => outgoing?.draft?.client_id) : [];
}

/** @param {Outgoing} outgoing */
export function keyOf({ conversation_id, draft }) {
  return JSON.stringify([conversation_id, draft.client_id]);
}

/**
 * @param {Outgoing} one
 * @param {Outgoing | undefined} other
 */
export function isOlder(one, other) {
  return other !== undefined && one.queued_at < other.queued_at;
}
