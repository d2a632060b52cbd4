// What a job's row says of its events and its error.

/** @import { EventSummary, ListedJob } from "../sdk/tidings.js" */
import { h } from "../ui/dom.js";
import { count, UNKNOWN } from "./format.js";
import { quiet } from "./parts.js";
import { link } from "./routes.js";

/** @param {ListedJob} job */
export function carried({ events, carries = [], state }) {
  if (events.length === 0) return state === "done" ? quiet("Split into other jobs") : UNKNOWN;
  const rest = events.length - carries.length;
  const note = carries.length > 0 ? `and ${count(rest, "other event")}` : count(rest, "event");
  return h("ul", { class: "carried" }, carries.map(eventItem), rest > 0 && h("li", { class: "quiet" }, note));
}

/** @param {EventSummary} event */
function eventItem({ conversation_id: conversation, seq, type, message_seq }) {
  const place = h("bdi", {}, conversation);
  if (!message_seq) return h("li", {}, `${type} in `, place);
  const message = h(
    "a",
    { href: link("trace", { conversation, seq: message_seq }) },
    `message ${message_seq} of `,
    place,
  );
  return h("li", {}, message_seq !== seq && `${type} on `, message);
}

/** @param {ListedJob} job */
export function lastError({ last_error, state }) {
  if (!last_error) return UNKNOWN;
  return state === "done" ? quiet(`An earlier try: ${last_error}`) : h("span", { class: "last-error" }, last_error);
}
