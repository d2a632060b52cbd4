// One message's way from its commit to each device, with a verdict.

/** @import { Absent, Admin, DeviceProgress, DeviceReport, NotificationOutcome, Sight, Trace } from "../sdk/tidings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { fill, h } from "../ui/dom.js";
import { describe } from "../ui/widgets.js";
import { devicesOf } from "./devices.js";
import { clock } from "./format.js";
import { button, loader, notice, quiet } from "./parts.js";
import { drawPath } from "./path.js";
import { link } from "./routes.js";
import { verdict } from "./verdict.js";

/** @typedef {DeviceProgress & {report?: DeviceReport}} Device */
/** @typedef {Sight & {user_seq: number, devices: Device[]}} Recipient */
/** @typedef {{device: string, notification: NotificationOutcome, report?: DeviceReport}} NotifiedDevice */
/** @typedef {Omit<Absent, "devices"> & {devices: NotifiedDevice[]}} NonRecipient */
/** @typedef {Omit<Trace, "recipients" | "absent"> & {recipients: Recipient[], absent?: NonRecipient}} Journey */
/** @typedef {{conversation: string, seq: number, user?: string}} Subject */

/** Each costs a request for its devices. */
const RECIPIENTS_PER_PAGE = 25;

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function traceScreen({ admin, monitor }) {
  const toolbar = h("div", { class: "toolbar" });
  const content = h("div", { class: "stack" });
  const load = loader(content, "The message could not be traced", monitor);

  /** @param {URLSearchParams} query */
  function show(query) {
    const conversation = query.get("conversation") ?? "";
    const seq = Number(query.get("seq"));
    const subject = { conversation, seq, user: query.get("user") || undefined };

    /** @type {(earlier?: Journey) => Promise<void>} Goes on from the pages that are already shown. */
    const follow = (earlier) => load(() => readJourney(admin, subject, earlier), draw);
    /** @param {Journey} journey */
    function draw(journey) {
      const { tone, sentence, advice } = verdict(journey, subject.user);
      const more = journey.next && button("More recipients", () => follow(journey));
      return [
        h("div", { class: "verdict", role: "status" }, notice(tone, sentence, ...advice)),
        journey.ledger_error &&
          notice("warn", "What was sent to each device cannot be read.", describe(journey.ledger_error)),
        h("div", { class: "card stack" }, drawPath(journey, subject), more),
        quiet(`As of ${clock(Date.now())}.`),
      ];
    }

    fill(
      toolbar,
      h("h2", {}, `Message ${seq} of `, h("bdi", {}, conversation)),
      subject.user && h("a", { class: "button", href: link("trace", { conversation, seq }) }, "All recipients"),
      button("Refresh", () => follow()),
    );
    follow();
  }

  return { title: "A message’s path", element: h("div", { class: "stack" }, toolbar, content), show };
}

/**
 * @param {Admin} admin
 * @param {Subject} subject
 * @param {Journey} [earlier]
 * @returns {Promise<Journey>}
 */
async function readJourney(admin, { conversation, seq, user }, earlier) {
  const query = { user, cursor: earlier?.next ?? undefined, limit: RECIPIENTS_PER_PAGE };
  const trace = await admin.traceMessage(conversation, seq, query);
  const recipients = await Promise.all(trace.recipients.map((recipient) => withReports(admin, recipient)));
  const absent = trace.absent && (await withReports(admin, { devices: [], ...trace.absent }));
  return { ...trace, absent, recipients: [...(earlier?.recipients ?? []), ...recipients] };
}

/**
 * @template {{user: string, devices: {device: string}[]}} Person
 * @param {Admin} admin
 * @param {Person} person
 * @returns {Promise<Person>}
 */
async function withReports(admin, person) {
  if (person.devices.length === 0) return person;
  const reports = await devicesOf(admin, person.user);
  return { ...person, devices: person.devices.map((device) => ({ ...device, report: reports.get(device.device) })) };
}
