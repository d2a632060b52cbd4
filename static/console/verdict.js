// What became of a message, in one sentence, and what to do about it.

/** @import { Absent, Sight } from "../sdk/tidings.js" */
/** @import { Tone } from "./parts.js" */
/** @import { Device, Journey } from "./trace.js" */
import { count, moment } from "./format.js";

/** @typedef {{tone: Tone, sentence: string, advice: (string | false)[]}} Verdict */

const IMPORTED = "It was imported, and so was sent to no device.";
const ADVICE = {
  acked: "If it is not on the screen of a device that acknowledged it, look in the app.",
  unacked: "An unacknowledged message is sent again by itself. If that lasts, check that the app acknowledges events.",
  away: "A device that is offline gets it when it next connects.",
  behind: "A device that is online and waiting is a window behind or waits for the job, so refresh in a moment.",
  skipped: "A reset moved a device past it, so check that the app reloads after a reset.",
  newer: "A device that first connected later is not counted. Its app normally loads the message with the history.",
  deviceless:
    "A device that was removed leaves no record, and an app that reads /sync has none. Either may have had it.",
  withheld:
    "A recipient who has left, or has hidden or cleared it, is not counted, and now gets it without its content.",
  pending: "Its push job is pending, so check the dependencies; meanwhile devices get it from their timelines.",
  dead: "Its push job is dead: mend the cause and replay it. Devices still get it from their timelines.",
  unnotified: "A push notification failed, and its device below says why.",
  blank: "An acknowledgement below does not tell whether the device had the content by then.",
  channel: "Members who are online are sent it, and the others fetch it. Neither is tracked for each device.",
  mentioned: "To see a member’s push notifications, find the message with that member as the recipient.",
  imported: "An imported message counts as read, and causes no notification or webhook. Apps load it with the history.",
  tooOld: "It is older than timelines are kept. It is still in the conversation’s history.",
};

/**
 * Whether the device's cursor is past the message only because, for all that is known, it began there.
 * @param {Device} device
 */
export function startedAfter({ is_newer, state }) {
  return is_newer === true && (state === "acked" || state === "skipped");
}

/**
 * @param {Journey} journey
 * @param {string} [user] If it is about one recipient.
 * @returns {Verdict}
 */
export function verdict(journey, user) {
  const { recipients, absent, expired, recalled_at, dissolved_at, in_channel } = journey;
  const blank = recipients.some(({ devices }) => devices.length > 0) && ADVICE.blank;
  if (expired) return settled("It has expired or was purged, so nobody is given its content any more.", blank);
  if (recalled_at) return settled(`It was recalled on ${moment(recalled_at)}, and has had no content since.`, blank);
  if (dissolved_at) {
    return settled(`Its conversation was dissolved on ${moment(dissolved_at)}, so no user can read it now.`, blank);
  }
  if (absent) return absence(absent);
  const [first] = recipients;
  const notifies = journey.jobs.some(({ destination }) => destination.startsWith("notify:"));
  if (!first) {
    if (journey.imported) return settled(IMPORTED, ADVICE.imported);
    if (in_channel) return settled("It is stored in a channel.", ADVICE.channel, notifies && ADVICE.mentioned);
    if (!journey.too_old) return settled("It is stored, but its conversation had no members then.");
    return settled("It is stored, and the record of its recipients is gone.", ADVICE.tooOld);
  }
  if (user && first.may_see === false) return settled(withheld(first), blank);
  return delivery(journey, user && nameOf(first));
}

/**
 * @param {string} sentence
 * @param {...(string | false)} advice
 * @returns {Verdict}
 */
const settled = (sentence, ...advice) => ({ tone: "idle", sentence, advice });

/**
 * Isolated, so that its direction cannot reorder the sentence.
 * @param {Sight} sight
 */
const nameOf = ({ user, name }) => `\u2068${(name || user).replace(/[\u2066-\u2069]/g, "")}\u2069`;

/** @param {Sight} sight */
function withheld(sight) {
  const why = sight.is_member ? "has hidden or cleared it, or has left and joined again" : "is no longer a member";
  return `${nameOf(sight)} ${why}, and so cannot see it now.`;
}

/**
 * @param {Absent} absent
 * @returns {Verdict}
 */
function absence(absent) {
  const { reason, removed_at, is_member, may_see, has_read } = absent;
  const name = nameOf(absent);
  const inHistory = is_member && (may_see ? "They can read it in the history." : "Their history does not have it.");
  const reading = may_see ? `${name} has ${has_read ? "read it" : "not read it yet"}.` : withheld(absent);
  switch (reason) {
    case "imported": {
      const sight = is_member ? `${may_see ? "can read" : "does not have"} it in their history` : "is not a member";
      return settled(`${IMPORTED} ${name} ${sight}.`, ADVICE.imported);
    }
    case "channel":
      return settled(`It is stored in a channel. ${reading}`, ADVICE.channel);
    case "too_old":
      return settled(`The record of its recipients is gone. ${reading}`, ADVICE.tooOld);
    case "removed":
      return settled(`${name} had left or been removed on ${moment(removed_at ?? "")}, before it was sent.`, inHistory);
    case "joined_later":
      return settled(`${name} joined after it was sent.`, inHistory);
    default:
      return settled(`${name} was not a member when it was sent.`);
  }
}

/**
 * @param {Journey} journey
 * @param {string | undefined} name Of the one recipient whom it is about.
 * @returns {Verdict}
 */
function delivery({ recipients: all, jobs, next, ledger_error }, name) {
  const whose = name ?? (next ? `the first ${count(all.length, "recipient")}` : "its recipients");
  const recipients = all.filter(({ may_see }) => may_see !== false);
  const counted = recipients.map(({ devices }) => devices.filter((device) => !startedAfter(device)));
  const devices = counted.flat();
  const deviceless = counted.filter(({ length }) => length === 0).length;
  const isRead = name !== undefined && recipients[0]?.has_read === true;
  const notes = [
    recipients.some(({ devices }) => devices.some(startedAfter)) && ADVICE.newer,
    deviceless > 0 && ADVICE.deviceless,
    recipients.length < all.length && ADVICE.withheld,
  ];
  if (devices.length === 0) {
    if (isRead)
      return { tone: "good", sentence: `${name} has read it, though no device’s receipt is on record.`, advice: notes };
    return settled(`It is stored, but no device of ${whose} from that time is on record.`, ...notes);
  }

  const inState = (/** @type {Device["state"]} */ state) => devices.filter((device) => device.state === state);
  const [acked, unacked, skipped] = [inState("acked").length, inState("unacked").length, inState("skipped").length];
  const waiting = inState("waiting");
  const held = waiting.length > 0 ? jobs.filter(({ destination }) => destination === "push") : [];
  const advice = [
    isRead && `${name} has read it.`,
    unacked > 0 && ADVICE.unacked,
    waiting.some(({ report }) => report?.online === false) && ADVICE.away,
    waiting.some(({ report }) => report?.online) && ADVICE.behind,
    held.some(({ state }) => state === "pending" || state === "published") && ADVICE.pending,
    held.some(({ state }) => state === "dead") && ADVICE.dead,
    skipped > 0 && ADVICE.skipped,
    devices.some(({ notification }) => notification?.state === "failed") && ADVICE.unnotified,
    ...notes,
    acked > 0 && ADVICE.acked,
  ];
  if (acked === devices.length) {
    const but = deviceless > 0 ? `, but ${deviceless} of them ${deviceless === 1 ? "has" : "have"} none` : "";
    return { tone: but ? "idle" : "good", sentence: `It arrived on every device of ${whose}${but}.`, advice };
  }

  const unsent = `${waiting.length === 1 ? "is" : "are"} still to be sent it`;
  const rest = [
    unacked > 0 && `${unacked} ${unacked === 1 ? "has" : "have"} not acknowledged it`,
    waiting.length > 0 && `${waiting.length} ${ledger_error ? "may or may not have been sent it" : unsent}`,
    skipped > 0 && `${skipped} skipped it`,
  ].filter((part) => part !== false);
  const others = new Intl.ListFormat("en").format(rest);
  const sentence = `It is known to have arrived on ${acked} of ${count(devices.length, "device")} of ${whose}: ${others}.`;
  return { tone: "warn", sentence, advice };
}
