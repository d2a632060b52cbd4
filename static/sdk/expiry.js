/** @import { ChatEvent } from "./types.js" */

/**
 * Whether this event of a conversation says that its message with that `seq` has expired.
 * @param {ChatEvent} event
 * @param {number} seq
 */
export function isExpiredBy(event, seq) {
  if (event.type !== "history.expired") return false;
  return seq <= (event.data.through_seq ?? 0) || event.data.seqs?.includes(seq) === true;
}
