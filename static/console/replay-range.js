// Chooses a part of the logs to make new jobs from.

/** @import { Admin, ReplaySelection } from "../sdk/tidings.js" */
import { arrange, h } from "../ui/dom.js";
import { field } from "../ui/widgets.js";
import { localInput, ZONE } from "./format.js";
import { input, options } from "./parts.js";
import { openReplay } from "./replay.js";

const [MINUTE_MS, HOUR_MS] = [60_000, 3_600_000];

/**
 * @param {Admin} admin
 * @param {string[]} destinations
 * @param {() => void} onChange
 */
export function openRangeReplay(admin, destinations, onChange) {
  const destination = h("select", { class: "input" }, options(destinations.map((name) => [name, name])));
  const kind = h("select", { class: "input" }, h("option", {}, "A conversation"), h("option", {}, "A period"));
  const conversation = input({ required: true });
  const first = input({ type: "number", min: 1, placeholder: "The first" });
  const last = input({ type: "number", min: 1, placeholder: "The last" });
  const since = input({ type: "datetime-local", required: true, value: localInput(Date.now() - HOUR_MS) });
  const until = input({ type: "datetime-local" });

  const common = h("div", { class: "pair" }, field("Destination", destination), field("Range", kind));
  const seqs = h("div", { class: "pair" }, field("From seq", first), field("To seq", last));
  const byConversation = [field("Conversation", conversation), seqs];
  const byTime = [field(`Since (${ZONE})`, since), field("Until (now, if empty)", until)];
  const fields = h("div", { class: "stack" }, common, byConversation);
  const isPeriod = () => kind.selectedIndex === 1;
  kind.addEventListener("change", () => arrange(fields, [common, ...(isPeriod() ? byTime : byConversation)]));

  /** @returns {ReplaySelection[]} */
  function select() {
    // The field names a minute, and means all of it. What lies ahead could come between the dry run and the replay.
    const end = new Date(until.value).getTime() + MINUTE_MS - 1;
    const range = isPeriod()
      ? {
          since: new Date(since.value).toISOString(),
          until: end < Date.now() ? new Date(end).toISOString() : undefined,
        }
      : {
          conversation_id: conversation.value.trim(),
          from_seq: first.valueAsNumber || undefined,
          to_seq: last.valueAsNumber || undefined,
        };
    return [{ destination: destination.value, ...range }];
  }

  openReplay(admin, { title: "Replay a range", select, onChange, fields });
}
