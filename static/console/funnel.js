// Turns replicas' counters into the installation's rates.
//
// Behind a balancer each poll may reach another replica. Two samples of one replica give its rate for every poll
// between them, so a point is held back until each known replica has answered again or has gone.

/** @import { Point } from "./plot.js" */

/** @typedef {{replica: string, takenAt: number, counters: Record<string, number>}} Sample By the replica's clock. */
/** @typedef {{at: number, sums: Record<string, number>, covered: number, live: number, awaited: Set<string>}} Slot */

export const MESSAGE_STAGES = [
  { key: "tidings_messages_accepted_total", label: "Accepted" },
  { key: "tidings_messages_persisted_total", label: "Persisted" },
  { key: "tidings_messages_broker_confirmed_total", label: "Broker confirmed" },
  { key: "tidings_messages_fanned_out_total", label: "Fanned out" },
];
export const DELIVERY_STAGES = [
  { key: "tidings_deliveries_delivered_total", label: "Delivered" },
  { key: "tidings_deliveries_acked_total", label: "Acked" },
];
export const HISTORY_MS = 5 * 60_000;
/** How long a replica may hold the plot back. */
const PATIENCE_MS = 30_000;

export class Funnel {
  /** @type {Map<string, Sample & {seenAt: number}>} */
  #latest = new Map();
  /** @type {Slot[]} */
  #slots = [];

  /**
   * @param {number} at
   * @param {Sample} sample
   * @param {string[]} [live] The live replicas, if they could be read.
   */
  add(at, sample, live) {
    const { replica } = sample;
    for (const [known, { seenAt }] of this.#latest) {
      const hasGone = known !== replica && live?.includes(known) === false;
      if (hasGone || at - seenAt > PATIENCE_MS) this.#forget(known);
    }
    this.#open(at, live?.length ?? 0);
    const rates = ratesBetween(this.#latest.get(replica), sample);
    for (const slot of this.#slots) {
      if (!slot.awaited.delete(replica) || !rates) continue;
      slot.covered += 1;
      for (const [key, rate] of rates) slot.sums[key] = (slot.sums[key] ?? 0) + rate;
    }
    this.#latest.set(replica, { ...sample, seenAt: at });
  }

  /**
   * Leaves a gap, where an average over the silence would pass for a measurement.
   * @param {number} at
   */
  interrupt(at) {
    for (const replica of this.#latest.keys()) this.#forget(replica);
    this.#open(at, 0);
  }

  /** @returns {(Point & {covered: number})[]} Oldest first. */
  get points() {
    return this.#slots
      .filter(({ awaited }) => awaited.size === 0)
      .map(({ at, sums, covered, live }) => ({ at, values: sums, covered, isPartial: covered < live }));
  }

  /**
   * @param {number} at
   * @param {number} live
   */
  #open(at, live) {
    this.#slots = this.#slots.filter((slot) => at - slot.at <= HISTORY_MS);
    this.#slots.push({ at, sums: {}, covered: 0, live, awaited: new Set(this.#latest.keys()) });
  }

  /** @param {string} replica */
  #forget(replica) {
    this.#latest.delete(replica);
    for (const slot of this.#slots) slot.awaited.delete(replica);
  }
}

/**
 * Nothing if a counter is missing or has started again.
 * @param {Sample | undefined} before
 * @param {Sample} after
 */
function ratesBetween(before, after) {
  if (!before || after.takenAt <= before.takenAt) return undefined;
  const seconds = (after.takenAt - before.takenAt) / 1000;
  const rates = [...MESSAGE_STAGES, ...DELIVERY_STAGES].map(
    ({ key }) => /** @type {const} */ ([key, (Number(after.counters[key]) - Number(before.counters[key])) / seconds]),
  );
  return rates.every(([, rate]) => rate >= 0) ? rates : undefined;
}
