// Numbers and times in the reader's locale and zone.

const PLAIN = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const UNKNOWN = "–";
export const ZONE = CLOCK.resolvedOptions().timeZone;

/** @param {number} value */
export const number = (value) => PLAIN.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} time */
export const clock = (time) => CLOCK.format(time);

/** @param {string} time */
export const moment = (time) => MOMENT.format(new Date(time));

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/**
 * @param {string} figure
 * @param {boolean | undefined} isLowerBound
 */
export const bounded = (figure, isLowerBound) => (isLowerBound ? `≥ ${figure}` : figure);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 10) return `${number(seconds)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 2 * 3600) return `${number(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${number(seconds / 3600)} h`;
  return `${number(seconds / 86_400)} days`;
}

/**
 * As the value of a `datetime-local` input; empty if it is not a time.
 * @param {number} time
 */
export function localInput(time) {
  if (Number.isNaN(time)) return "";
  return new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
