// From who sent what to whom, and about when, to the messages that may be meant.

/** @import { Admin, FoundMessage } from "../sdk/tidings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { h } from "../ui/dom.js";
import { emptyState, field, form } from "../ui/widgets.js";
import { count, duration, localInput, UNKNOWN, ZONE } from "./format.js";
import { button, input, loader, options, quiet, table, time } from "./parts.js";
import { currentRoute, link } from "./routes.js";

/** @typedef {{items: FoundMessage[], next?: string | null}} Findings */

/** @type {[minutes: string, label: string][]} */
const MARGINS = [
  ["5", "5 minutes"],
  ["60", "An hour"],
  ["1440", "A day"],
  ["10080", "A week"],
];
const USUAL_MARGIN = "60";
const BATCH = 200;
/** A page may be empty and not the last, so one look is bounded in pages too. */
const PAGES_PER_LOOK = 10;

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function findScreen({ admin }) {
  const sender = input({ placeholder: "User id" });
  const recipient = input({ placeholder: "User id" });
  const when = input({ type: "datetime-local", max: "9000-01-01T00:00" });
  const margin = h("select", { class: "input" }, options(MARGINS));
  const clientId = input({ placeholder: "Optional" });
  const results = h("div", { class: "card stack" });
  const load = loader(results, "The search failed");

  function submit() {
    const before = location.hash;
    location.hash = link("find", {
      sender: sender.value,
      recipient: recipient.value,
      at: when.value && new Date(when.value).toISOString(),
      margin: margin.value,
      client_id: clientId.value,
    });
    if (location.hash === before) show(currentRoute().query);
  }

  /** @param {URLSearchParams} query */
  function show(query) {
    const at = Date.parse(query.get("at") ?? "");
    sender.value = query.get("sender") ?? "";
    recipient.value = query.get("recipient") ?? "";
    clientId.value = query.get("client_id") ?? "";
    when.value = localInput(at);
    margin.value = MARGINS.find(([minutes]) => minutes === query.get("margin"))?.[0] ?? USUAL_MARGIN;
    if (query.size === 0) return void load(async () => {}, introduction);

    const reach = Number(margin.value) * 60_000;
    const filter = {
      sender: sender.value || undefined,
      recipient: recipient.value || undefined,
      client_id: clientId.value || undefined,
      ...(when.value && { since: new Date(at - reach).toISOString(), until: new Date(at + reach).toISOString() }),
    };
    /** @type {(known: Findings) => Promise<void>} */
    const look = (known) => load(() => lookFurther(admin, filter, known), draw);
    /** @param {Findings} found */
    function draw(found) {
      const further = found.next && button("Look further back", () => look(found));
      if (found.items.length === 0) return nothingFound(further);
      return [...candidates(found, at, filter.recipient), h("div", { class: "buttons" }, further)];
    }
    look({ items: [] });
  }

  const fields = h(
    "div",
    { class: "question" },
    field("Sender", sender),
    field("Recipient", recipient),
    field(`About when (${ZONE})`, when),
    field("Give or take", margin),
    field("Client id", clientId),
    h("button", { class: "button primary" }, "Find"),
  );
  const element = h("div", { class: "stack" }, form({ class: "card stack" }, submit, fields), results);
  return { title: "Where is my message?", element, show };
}

/**
 * @param {Admin} admin
 * @param {Parameters<Admin["findMessages"]>[0]} filter
 * @param {Findings} known
 * @returns {Promise<Findings>}
 */
async function lookFurther(admin, filter, known) {
  const items = [...known.items];
  const enough = items.length + BATCH;
  let { next } = known;
  for (let pages = 0; next !== null && items.length < enough && pages < PAGES_PER_LOOK; pages++) {
    const page = await admin.findMessages({ ...filter, cursor: next, limit: BATCH });
    items.push(...page.items);
    next = page.next;
  }
  return { items, next };
}

function introduction() {
  const text = "Give what you know, and follow the message to each device. Its content is never shown.";
  return emptyState("search", "Start with who and when", text);
}

/** @param {HTMLElement | string | null | undefined} further */
function nothingFound(further) {
  if (further) return emptyState("search", "Nothing so far", "There are older messages to look through.", further);
  const text = "If the ids and the time are right, the server never acknowledged it, so look in the sender’s app.";
  return emptyState("search", "No such message", text);
}

/**
 * @param {Findings} found
 * @param {number} at Not a number if no time was given.
 * @param {string | undefined} user
 */
function candidates({ items, next }, at, user) {
  const offset = (/** @type {FoundMessage} */ message) => (Date.parse(message.created_at) - at) / 1000;
  const isTimed = !Number.isNaN(at);
  const sorted = isTimed ? items.toSorted((a, b) => Math.abs(offset(a)) - Math.abs(offset(b))) : items;
  const rows = sorted.map((message) => {
    const { conversation_id: conversation, seq, created_at } = message;
    const distance =
      isTimed && quiet(`${duration(Math.abs(offset(message)))} ${offset(message) < 0 ? "earlier" : "later"}`);
    const label = `Trace message ${seq} of ${conversation}`;
    return [
      h("div", {}, time(created_at), distance),
      message.sender ?? "The system",
      conversation,
      seq,
      message.client_id ?? UNKNOWN,
      h("a", { class: "button", href: link("trace", { conversation, seq, user }), "aria-label": label }, "Trace"),
    ];
  });
  const order = isTimed ? "nearest to that time first" : "newest first";
  const action = h("span", { class: "for-readers" }, "Action");
  return [
    h(
      "p",
      { class: "quiet", role: "status" },
      `${count(items.length, "message")}, ${order}.`,
      next && " There may be older ones.",
    ),
    table(["Committed", "Sender", "Conversation", "Seq", "Client id", action], rows),
  ];
}
