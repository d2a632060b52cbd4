// What a search for a message found, or why it found nothing.

/** @import { Candidate, FoundMessage } from "../sdk/tidings.js" */
/** @import { Findings } from "./lookup.js" */
import { h } from "../ui/dom.js";
import { emptyState } from "../ui/widgets.js";
import { count, duration, UNKNOWN } from "./format.js";
import { KEPT } from "./lookup.js";
import { named, quiet, table, time } from "./parts.js";
import { link } from "./routes.js";

const TIMELINE =
  "A timeline has nothing from channels, from while its user was no member, or from before its retention.";

/**
 * @typedef {object} Results
 * @property {Findings} matches
 * @property {Findings} others What matches but for the recipient.
 * @property {boolean} isWidened Whether `others` were looked for.
 * @property {Candidate} [recipient]
 * @property {number} at Not a number if no time was given.
 */

/**
 * @param {Results} results
 * @param {HTMLElement | undefined} further A button, if the server has more to read.
 */
export function drawFindings({ matches, others, recipient, at, isWidened }, further) {
  const keyOf = (/** @type {FoundMessage} */ { conversation_id, seq }) => `${seq} ${conversation_id}`;
  const listed = new Set(matches.items.map(keyOf));
  const rest = others.items.filter((message) => !listed.has(keyOf(message)));
  const isNarrow = recipient !== undefined && !isWidened;
  if (matches.items.length + rest.length === 0 && !isNarrow) return nothingFound(further);

  const who = h("bdi", {}, recipient?.name || recipient?.id);
  const { length } = matches.items;
  const order = Number.isNaN(at) ? "newest first" : "nearest to that time first";
  const summary =
    length === 0
      ? ["No such message was found in the timeline of ", who, "."]
      : [
          `${count(length, "message")}, ${order}.`,
          length === KEPT && " More may match: narrow the search to see them.",
        ];
  return [
    h("p", { class: "quiet", role: "status" }, summary, further && " Not everything has been read yet."),
    length > 0 && messageTable(matches.items, at, recipient?.id),
    isNarrow && quiet(`${TIMELINE} Give a sender to find those messages too.`),
    rest.length > 0 && [
      h("h2", {}, "Other messages that match"),
      h(
        "p",
        { class: "quiet" },
        `${TIMELINE} Trace a message to see what holds for `,
        who,
        ".",
        others.items.length === KEPT && " More may match: narrow the search to see them.",
      ),
      messageTable(rest, at, recipient?.id),
    ],
    further && h("div", { class: "buttons" }, further),
  ].flat();
}

/** @param {HTMLElement | undefined} further */
function nothingFound(further) {
  if (further) return emptyState("search", "Nothing so far", "There are more messages to look through.", further);
  const text =
    "If the details and the time are right, either the server never acknowledged it, so look in the sender’s app, " +
    "or it has since expired or been purged.";
  return emptyState("search", "No such message", text);
}

/**
 * @param {FoundMessage[]} messages
 * @param {number} at
 * @param {string | undefined} user
 */
function messageTable(messages, at, user) {
  const rows = messages.map((message) => {
    const { conversation_id: conversation, seq, created_at, sender } = message;
    const offset = (Date.parse(created_at) - at) / 1000;
    const distance = !Number.isNaN(at) && quiet(`${duration(Math.abs(offset))} ${offset < 0 ? "earlier" : "later"}`);
    const label = `Trace message ${seq} of ${conversation}`;
    return [
      h("div", {}, time(created_at), distance),
      sender ? named(sender, message.sender_name) : "The system",
      named(conversation, message.conversation_name),
      seq,
      message.client_id ?? UNKNOWN,
      h("a", { class: "button", href: link("trace", { conversation, seq, user }), "aria-label": label }, "Trace"),
    ];
  });
  const action = h("span", { class: "for-readers" }, "Action");
  return table(["Committed", "Sender", "Conversation", "Seq", "Client id", action], rows);
}

/**
 * Asks which user is meant, or says that there is none.
 * @param {"sender" | "recipient"} role
 * @param {Candidate[]} candidates
 * @param {URLSearchParams} query
 */
export function drawCandidates(role, candidates, query) {
  if (candidates.length === 0) {
    return emptyState("search", `No such ${role}`, "No user has that id, username or name. An erased user has none.");
  }
  const rows = candidates.map(({ id, name, username }) => {
    const href = link("find", { ...Object.fromEntries(query), [role]: id });
    const choose = h("a", { class: "button", href, "aria-label": `Choose ${id}` }, "Choose");
    return [named(id, name), username ?? UNKNOWN, choose];
  });
  return [
    h("p", { role: "status" }, `Which ${role} do you mean?`),
    table(["User", "Username", h("span", { class: "for-readers" }, "Action")], rows),
  ];
}
