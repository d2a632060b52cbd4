/** @import { ChatEvent } from "./types.js" */

/**
 * Whether the event adds, changes or removes that member.
 * @param {ChatEvent} event
 * @param {string | undefined} user
 */
export function namesMember({ data }, user) {
  return "members" in data && data.members?.some((member) => member.user === user) === true;
}
