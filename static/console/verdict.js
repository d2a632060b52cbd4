// What became of a message, in one sentence, and what to do about it.

/** @import { Tone } from "./parts.js" */
/** @import { Device, Journey } from "./trace.js" */
import { count } from "./format.js";

const ADVICE = {
  acked: "If it is not on the screen of a device that acknowledged it, look in the app.",
  unacked: "An unacknowledged message is sent again by itself. If that lasts, check that the app acknowledges events.",
  away: "A device that is offline gets it when it next connects.",
  behind: "A device that is online and waiting is a window behind or waits for the job, so refresh in a moment.",
  skipped: "A reset moved a device past it, so check that the app reloads after a reset.",
  deviceless: "A user without a device has never opened a socket, though their app may read /sync.",
  pending: "Its push job is pending, so check the dependencies; meanwhile devices get it from their timelines.",
  dead: "Its push job is dead: mend the cause and replay it. Devices still get it from their timelines.",
};

/**
 * @param {Journey} journey
 * @param {string} [user] If it is about one recipient.
 * @returns {{tone: Tone, sentence: string, advice: string[]}}
 */
export function verdict({ recipients, jobs, next }, user) {
  if (recipients.length === 0) {
    const sentence = `It is stored, but is not in ${user ? `the timeline of ${user}` : "anyone’s timeline"}.`;
    const reason =
      "Only those who were members at the commit get a message, and a channel’s are not tracked by device.";
    return { tone: "idle", sentence, advice: [reason] };
  }
  const whose = user ?? (next ? `the first ${count(recipients.length, "recipient")}` : "its recipients");
  const devices = recipients.flatMap((recipient) => recipient.devices);
  if (devices.length === 0) {
    const sentence = `It is stored, but there is no device of ${whose} to send it to.`;
    return { tone: "idle", sentence, advice: [ADVICE.deviceless] };
  }

  const inState = (/** @type {Device["state"]} */ state) => devices.filter((device) => device.state === state);
  const [acked, unacked, skipped] = [inState("acked").length, inState("unacked").length, inState("skipped").length];
  const waiting = inState("waiting");
  const deviceless = recipients.filter((recipient) => recipient.devices.length === 0).length;
  const held = waiting.length > 0 ? jobs.filter(({ destination }) => destination === "push") : [];
  const advice = [
    unacked > 0 && ADVICE.unacked,
    waiting.some(({ report }) => !report?.online) && ADVICE.away,
    waiting.some(({ report }) => report?.online) && ADVICE.behind,
    held.some(({ state }) => state === "pending" || state === "published") && ADVICE.pending,
    held.some(({ state }) => state === "dead") && ADVICE.dead,
    skipped > 0 && ADVICE.skipped,
    deviceless > 0 && ADVICE.deviceless,
    acked > 0 && ADVICE.acked,
  ].filter((line) => line !== false);
  if (acked === devices.length) {
    const but = deviceless > 0 ? `, but ${deviceless} of them ${deviceless === 1 ? "has" : "have"} none` : "";
    return { tone: but ? "idle" : "good", sentence: `It arrived on every device of ${whose}${but}.`, advice };
  }

  const rest = [
    unacked > 0 && `${unacked} ${unacked === 1 ? "has" : "have"} not acknowledged it`,
    waiting.length > 0 && `${waiting.length} ${waiting.length === 1 ? "is" : "are"} still to be sent it`,
    skipped > 0 && `${skipped} skipped it`,
  ].filter((part) => part !== false);
  const others = new Intl.ListFormat("en").format(rest);
  const sentence = `It arrived on ${acked} of ${count(devices.length, "device")} of ${whose}: ${others}.`;
  return { tone: "warn", sentence, advice };
}
