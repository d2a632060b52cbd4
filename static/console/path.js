// The picture of a message's path: its commit, its jobs, each recipient and each device.

/** @import { Job } from "../sdk/tidings.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Tone } from "./parts.js" */
/** @import { Device, Journey, Recipient, Subject } from "./trace.js" */
import { h } from "../ui/dom.js";
import { count, moment } from "./format.js";
import { badge, quiet } from "./parts.js";
import { link } from "./routes.js";

const JOB_TONES = /** @type {const} */ ({ done: "good", pending: "warn", published: "warn", dead: "bad" });
const DEVICE_STATES = /** @type {const} */ ({
  acked: { tone: "good", meaning: "The device acknowledged it" },
  unacked: { tone: "warn", meaning: "Sent, and not acknowledged" },
  waiting: { tone: "idle", meaning: "Not sent yet" },
  skipped: { tone: "bad", meaning: "A reset moved the device past it" },
});

/**
 * @param {Journey} journey
 * @param {Subject} subject
 */
export function drawPath({ committed_at, event, jobs, recipients }, subject) {
  const commit = node("good", "Stored", null, quiet(moment(committed_at)), h("code", { class: "quiet" }, event));
  // The line to the recipients leaves from the first, so that must be the one that serves them.
  const pushes = jobs.filter(({ destination }) => destination === "push");
  const steps = [...pushes, ...jobs.filter((job) => !pushes.includes(job))].map(jobBranch);
  if (pushes.length === 0)
    steps.unshift(branch("good", node("good", "push", null, quiet("Its job is no longer kept"))));
  const people = recipients.map((recipient) => recipientBranch(recipient, subject));
  if (people.length === 0) people.push(branch("idle", node("idle", "Nobody", null, quiet("In no timeline here"))));
  return h(
    "div",
    { class: "path" },
    h("section", {}, h("h3", {}, "Commit"), commit),
    h("section", {}, h("h3", {}, "Jobs"), h("ul", { class: "branches" }, steps)),
    h("section", {}, h("h3", {}, "Recipients and their devices"), h("ul", { class: "branches" }, people)),
  );
}

/** @param {Job} job */
function jobBranch({ destination, state, attempts, last_error }) {
  const tone = JOB_TONES[state];
  const list = link("jobs", { state: state === "dead" ? state : "pending", destination });
  const name = state === "done" ? destination : h("a", { href: list }, destination);
  const error = state !== "done" && last_error && h("p", { class: "last-error" }, last_error);
  return branch(tone, node(tone, name, state, quiet(count(attempts, "attempt")), error));
}

/**
 * @param {Recipient} recipient
 * @param {Subject} subject
 */
function recipientBranch({ user, user_seq, devices }, subject) {
  const name = subject.user ? user : h("a", { href: link("trace", { ...subject, user }) }, user);
  const leaves = devices.map(deviceBranch);
  if (leaves.length === 0) leaves.push(branch("idle", node("idle", "No device", null, quiet("Never opened a socket"))));
  const person = node("good", name, null, quiet(`Timeline entry ${user_seq}`));
  return branch("good", person, h("ul", { class: "branches devices" }, leaves));
}

/** @param {Device} device */
function deviceBranch({ device, state, report }) {
  const { tone, meaning } = DEVICE_STATES[state];
  const seen = report && `last seen ${moment(report.last_seen_at)}`;
  const absence = report?.online === false ? "Offline" : "Presence unknown";
  const presence = report?.online ? `Online on ${report.replica}` : [absence, seen].filter(Boolean).join(", ");
  const behind = report?.behind ? ` · ${count(report.behind, "event")} behind` : "";
  return branch(tone, node(tone, device, state, h("p", {}, meaning, behind), quiet(presence)));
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
