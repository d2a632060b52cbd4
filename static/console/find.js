// From who sent what to whom, and about when, to the messages that may be meant.

/** @import { Admin, Candidate } from "../sdk/tidings.js" */
/** @import { Results } from "./findings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { h } from "../ui/dom.js";
import { emptyState, field, form } from "../ui/widgets.js";
import { drawCandidates, drawFindings } from "./findings.js";
import { localInput, ZONE } from "./format.js";
import { lookFurther } from "./lookup.js";
import { button, input, loader, options } from "./parts.js";
import { currentRoute, link } from "./routes.js";

/** @type {[minutes: string, label: string][]} */
const MARGINS = [
  ["5", "5 minutes"],
  ["60", "An hour"],
  ["1440", "A day"],
  ["10080", "A week"],
];
const USUAL_MARGIN = "60";
/** The nearest to this time are the newest. */
const FAR_FUTURE = "9000-01-01T00:00:00Z";
const ROLES = /** @type {const} */ (["sender", "recipient"]);

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function findScreen({ admin, monitor }) {
  const sender = input({ placeholder: "Name, username or id" });
  const recipient = input({ placeholder: "Name, username or id" });
  const when = input({ type: "datetime-local", max: "9000-01-01T00:00" });
  const margin = h("select", { class: "input" }, options(MARGINS));
  const clientId = input({ placeholder: "Optional" });
  const results = h("div", { class: "card stack" });
  const load = loader(results, "The search failed", monitor);

  function submit() {
    const before = location.hash;
    location.hash = link("find", {
      sender: sender.value,
      recipient: recipient.value,
      at: when.value && new Date(when.value).toISOString(),
      margin: margin.value,
      client_id: clientId.value.trim(),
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
    const isTimed = !Number.isNaN(at);
    const filter = {
      client_id: clientId.value || undefined,
      around: isTimed ? new Date(at).toISOString() : FAR_FUTURE,
      ...(isTimed && { since: new Date(at - reach).toISOString(), until: new Date(at + reach).toISOString() }),
    };
    /** @param {Results} [known] */
    async function look(known) {
      const users = await Promise.all(ROLES.map((role) => candidatesFor(admin, query.get(role))));
      for (const [index, role] of ROLES.entries()) {
        const candidates = users[index];
        if (candidates && !(candidates.length === 1 && candidates[0]?.is_exact))
          return drawCandidates(role, candidates, query);
      }
      const [sender, recipient] = users.map((candidates) => candidates?.[0]);
      const wide = { ...filter, sender: sender?.id };
      // Without a sender or a client id, every message of the installation would match.
      const isWidened = recipient && (sender || filter.client_id);
      const [matches, others] = await Promise.all([
        lookFurther(admin, { ...wide, recipient: recipient?.id }, known?.matches ?? { items: [] }),
        lookFurther(admin, wide, known?.others ?? { items: [], next: isWidened ? undefined : null }),
      ]);
      const results = { matches, others, recipient, at, isWidened: Boolean(isWidened) };
      const hasMore = matches.next || others.next;
      return drawFindings(results, hasMore ? button("Look further", () => start(results)) : undefined);
    }
    /** @type {(known?: Results) => Promise<void>} */
    const start = (known) =>
      load(
        () => look(known),
        (drawn) => drawn,
      );
    start();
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
 * Nothing if the field is blank.
 * @param {Admin} admin
 * @param {string | null} text
 * @returns {Promise<Candidate[] | undefined>}
 */
async function candidatesFor(admin, text) {
  return text?.trim() ? (await admin.findUsers(text)).items : undefined;
}

function introduction() {
  const text = "Give what you know, and follow the message to each device. Its content is never shown.";
  return emptyState("search", "Start with who and when", text);
}
