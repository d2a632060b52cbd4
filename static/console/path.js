// The picture of a message's path: its commit, its jobs, each recipient and each device.

/** @import { Job } from "../sdk/tidings.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Tone } from "./parts.js" */
/** @import { Device, Journey, NotifiedDevice, Recipient, Subject } from "./trace.js" */
import { h } from "../ui/dom.js";
import { count, moment } from "./format.js";
import { notificationPart } from "./notifications.js";
import { badge, quiet } from "./parts.js";
import { link } from "./routes.js";
import { startedAfter } from "./verdict.js";

const JOB_TONES = /** @type {const} */ ({ done: "good", pending: "warn", published: "warn", dead: "bad" });
const STREAM_TONES = /** @type {const} */ ({ open: "warn", complete: "good", stopped: "idle", interrupted: "bad" });
const DEVICE_STATES = /** @type {const} */ ({
  acked: { tone: "good", meaning: "The device acknowledged it" },
  unacked: { tone: "warn", meaning: "Sent, and not acknowledged" },
  waiting: { tone: "idle", meaning: "Not sent yet" },
  skipped: { tone: "bad", meaning: "A reset moved the device past it" },
  unknown: { tone: "idle", meaning: "Not acknowledged. Whether it was sent cannot be read for now" },
  newer: { tone: "idle", meaning: "It first connected later, and is past the message" },
});

/**
 * @param {Journey} journey
 * @param {Subject} subject
 */
export function drawPath(journey, subject) {
  const { jobs, recipients, absent, imported } = journey;
  // The line to the recipients leaves from the first, so that must be the one that serves them.
  const pushes = jobs.filter(({ destination }) => destination === "push");
  const steps = [...pushes, ...jobs.filter((job) => !pushes.includes(job))].map(jobBranch);
  if (imported) steps.unshift(branch("idle", node("idle", "push", null, quiet("An imported message has no such job"))));
  else if (pushes.length === 0)
    steps.unshift(branch("good", node("good", "push", null, quiet("Its job is no longer kept"))));
  const people = recipients.map((recipient) => recipientBranch(recipient, subject, !journey.ledger_error));
  if (people.length === 0) {
    const person = node(
      "idle",
      absent ? absent.name || absent.user : "Its recipients",
      null,
      quiet(whyNobody(journey)),
    );
    const leaves = absent?.devices.map(notifiedBranch) ?? [];
    people.push(branch("idle", person, leaves.length > 0 && h("ul", { class: "branches devices" }, leaves)));
  }
  return h(
    "div",
    { class: "path" },
    h("section", {}, h("h3", {}, "Commit"), commitNode(journey)),
    h("section", {}, h("h3", {}, "Jobs"), h("ul", { class: "branches" }, steps)),
    h("section", {}, h("h3", {}, "Recipients and their devices"), h("ul", { class: "branches" }, people)),
  );
}

/** @param {Journey} journey */
function whyNobody({ absent, imported, in_channel, too_old }) {
  if (imported) return "An imported message is sent to nobody";
  if (absent && !["channel", "too_old"].includes(absent.reason)) return "Not a recipient";
  if (in_channel) return "Delivery is not tracked in a channel";
  return too_old ? "No longer on record" : "There were none";
}

/** @param {Journey} journey */
function commitNode(journey) {
  const { committed_at, event, sender, sender_name, conversation_name, recalled_at, expired, imported } = journey;
  const from = h("p", {}, "From ", h("bdi", {}, sender_name || sender || "the system"));
  if (conversation_name) from.append(" in ", h("bdi", {}, conversation_name));
  const [tone, state] = /** @type {[Tone, string | null]} */ (
    expired ? ["idle", "expired"] : recalled_at ? ["idle", "recalled"] : ["good", null]
  );
  // An imported message has only its source's time.
  const when = quiet(imported ? `Written on ${moment(committed_at)}` : moment(committed_at));
  const stream = journey.stream && h("p", {}, "Stream ", badge(STREAM_TONES[journey.stream], journey.stream));
  return node(tone, imported ? "Imported" : "Stored", state, from, when, stream, h("code", { class: "quiet" }, event));
}

/** @param {Job} job */
function jobBranch({ id, destination, state, attempts, last_error }) {
  const tone = JOB_TONES[state];
  const name = h("a", { href: link("jobs", { id }) }, destination);
  const error = state !== "done" && last_error && h("p", { class: "last-error" }, last_error);
  return branch(tone, node(tone, name, state, quiet(count(attempts, "attempt")), error));
}

/**
 * @param {Recipient} recipient
 * @param {Subject} subject
 * @param {boolean} hasLedger
 */
function recipientBranch({ user, name, user_seq, devices, is_member, may_see, has_read }, subject, hasLedger) {
  const title = subject.user ? name || user : h("a", { href: link("trace", { ...subject, user }) }, name || user);
  const leaves = devices.map((device) => deviceBranch(device, hasLedger));
  if (leaves.length === 0) {
    leaves.push(branch("idle", node("idle", "No device", null, quiet("None has connected, or all were removed"))));
  }
  const tone = may_see === false ? "idle" : "good";
  const state = may_see === false ? (is_member ? "hidden" : "no member") : has_read ? "read" : null;
  const id = name && name !== user && h("code", { class: "quiet" }, h("bdi", {}, user));
  const person = node(tone, title, state, id, quiet(`Timeline entry ${user_seq}`));
  return branch(tone, person, h("ul", { class: "branches devices" }, leaves));
}

/**
 * @param {Device} progress
 * @param {boolean} hasLedger
 */
function deviceBranch(progress, hasLedger) {
  const { device, report } = progress;
  const state = startedAfter(progress)
    ? "newer"
    : progress.state === "waiting" && !hasLedger
      ? "unknown"
      : progress.state;
  const { tone, meaning } = DEVICE_STATES[state];
  const seen = report && `last seen ${moment(report.last_seen_at)}`;
  const absence = report?.online === false ? "Offline" : "Presence unknown";
  const presence = report?.online ? `Online on ${report.replica}` : [absence, seen].filter(Boolean).join(", ");
  const behind = report?.behind ? ` · ${count(report.behind, "event")} behind` : "";
  const notification = notificationPart(progress.notification, report?.push);
  return branch(tone, node(tone, device, state, h("p", {}, meaning, behind), quiet(presence), notification));
}

/**
 * Of a channel member's device, only the notification is known.
 * @param {NotifiedDevice} device
 */
function notifiedBranch({ device, notification, report }) {
  return branch("idle", node("idle", device, null, notificationPart(notification, report?.push)));
}

/**
 * @param {Tone} tone
 * @param {...Child} children
 */
const branch = (tone, ...children) => h("li", { "data-tone": tone }, ...children);

/**
 * @param {Tone} tone
 * @param {Child} name
 * @param {string | null} state
 * @param {...Child} details
 */
function node(tone, name, state, ...details) {
  const header = h("header", {}, h("strong", {}, h("bdi", {}, name)), state && badge(tone, state));
  return h("div", { class: "node", "data-tone": tone }, header, ...details);
}
