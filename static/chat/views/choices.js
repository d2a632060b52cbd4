// Drop-down lists for forms.

/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";

/**
 * @param {[value: string | number, label: string][]} options
 * @param {string | number | undefined} current
 */
export function select(options, current) {
  return h(
    "select",
    { class: "input" },
    options.map(([value, label]) => h("option", { value, selected: value === current }, label)),
  );
}

/**
 * Offers these durations, the current one, and 0.
 * @param {number[]} offered In seconds.
 * @param {number} current
 * @param {string} none The label of 0.
 * @param {(seconds: number) => string} labelOf
 */
export function durationSelect(offered, current, none, labelOf) {
  const values = [...new Set([0, current, ...offered])].sort((a, b) => a - b);
  return select(
    values.map((seconds) => [seconds, seconds ? labelOf(seconds) : none]),
    current,
  );
}

/**
 * When the chosen duration ends if it starts now, by the server's clock. A duration of 0 never ends.
 * @param {Chat} chat
 * @param {HTMLSelectElement} duration
 */
export function endOf({ client }, { value }) {
  return Number(value) ? new Date(client.serverNow() + Number(value) * 1000).toISOString() : undefined;
}
