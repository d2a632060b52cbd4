// The arithmetic of the console's rates, for the orders in which a balancer may hand out replicas.

import assert from "node:assert/strict";
import { test } from "node:test";
import { DELIVERY_STAGES, Funnel, HISTORY_MS, MESSAGE_STAGES } from "../../static/console/funnel.js";

const KEYS = [...MESSAGE_STAGES, ...DELIVERY_STAGES].map(({ key }) => key);

/** Each poll is a second after the last: a replica, its count and the live replicas; or null if it failed. */
function funnelOf(polls) {
  const funnel = new Funnel();
  for (const [second, poll] of polls.entries()) {
    const at = second * 1000;
    const [replica, total, live] = poll ?? [];
    const counters = Object.fromEntries(KEYS.map((key) => [key, total]));
    if (poll) funnel.add(at, { replica, takenAt: at, counters }, live && [...live]);
    else funnel.interrupt(at);
  }
  return funnel;
}

const rates = (polls) => funnelOf(polls).points.map(({ values }) => values[KEYS[0]]);

test("replicas' rates add up, and a point waits for all of them", () => {
  const polls = [0, 1, 2, 3, 4, 5].map((at) => (at % 2 ? ["b", 9000 + at * 5, "ab"] : ["a", at * 10, "ab"]));
  assert.deepEqual(rates(polls), [undefined, 10, 15, 15, 15]);
  const partial = funnelOf(polls).points.map(({ isPartial }) => isPartial);
  assert.deepEqual(partial, [true, true, false, false, false]);
});

test("a replica that has died is not counted beside the one that took its traffic", () => {
  const before = [0, 10].map((total) => ["a", total, "a"]);
  const overlap = [0, 10, 20].map((total) => ["b", total, "ab"]);
  assert.deepEqual(rates([...before, ...overlap, ["b", 30, "b"]]), [undefined, 10, undefined, 10, 10, 10]);
});

test("a failed poll, a counter that falls and one that is missing each leave a gap", () => {
  const polls = [0, 10, null, 500, 510, 3, 13, undefined].map((total) => (total === null ? null : ["a", total]));
  assert.deepEqual(rates(polls), [undefined, 10, undefined, undefined, 10, undefined, 10, undefined]);
});

test("a replica that stays out of reach stops holding the plot back, and the history is bounded", () => {
  const { points } = funnelOf([["b", 0, "ab"], ...Array.from({ length: 400 }, (_, at) => ["a", at, "ab"])]);
  assert.equal(points.length, HISTORY_MS / 1000 + 1);
  assert(points.every(({ covered, isPartial }) => covered === 1 && isPartial));
});
