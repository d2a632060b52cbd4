// Times, sizes and summaries, in the reader's own locale.

/** @import { Message } from "../../sdk/tidings.js" */

const DAY_MS = 86_400_000;
const UNIT_SECONDS = { year: 31_536_000, day: 86_400, hour: 3600, minute: 60 };
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const SHORT_DATE = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "long" });

/** @param {string} at */
function daysAgo(at) {
  return Math.round((new Date().setHours(0, 0, 0, 0) - new Date(at).setHours(0, 0, 0, 0)) / DAY_MS);
}

/** @param {string} at */
export function timeOf(at) {
  return TIME.format(new Date(at));
}

/** @param {string} at */
export function dayOf(at) {
  return ["Today", "Yesterday"][daysAgo(at)] ?? DATE.format(new Date(at));
}

/** @param {string} at */
export function briefly(at) {
  return daysAgo(at) === 0 ? timeOf(at) : SHORT_DATE.format(new Date(at));
}

/** @param {number} bytes */
export function sizeOf(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/**
 * @param {number} count
 * @param {string} one
 * @param {string} [many]
 */
export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString()} ${count === 1 ? one : many}`;
}

/**
 * In the largest unit that gives it exactly.
 * @param {number} seconds
 */
export function durationOf(seconds) {
  const [unit, size] = Object.entries(UNIT_SECONDS).find(([, size]) => seconds % size === 0) ?? ["second", 1];
  return counted(seconds / size, unit);
}

/**
 * A user's text for the middle of a sentence, which its direction and its marks then cannot reorder.
 * @param {string} text
 */
export function isolated(text) {
  return `\u2068${text.replace(/[\u2066-\u2069]/g, "")}\u2069`;
}

/**
 * One line that stands for a message.
 * @param {Message | undefined} message
 */
export function summaryOf(message) {
  if (!message) return "Message not available";
  if (message.recalled_at) return "Message recalled";
  return (
    message.text?.trim().slice(0, 200) ||
    message.attachments?.map((file) => file.name).join(", ") ||
    "Message without text"
  );
}
