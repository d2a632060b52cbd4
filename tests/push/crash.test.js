import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually } from "../web/support/waiting.js";
import { alerts, PROVIDERS, SHORT_LEASE, World } from "./support/world.js";

async function crashAt({ server }, point, cause) {
  const reached = server.arm(point, "abort");
  const result = await cause();
  await eventually(reached);
  assert.deepEqual(await server.exited, [null, "SIGABRT"]);
  await server.launch();
  return result;
}

/** A crash between a provider's answer and its commit repeats a notification once, in place of the first. */
async function toldAtMostTwice(world, message, person) {
  await world.traced(message, person, "accepted");
  await world.finished(message);
  for (const device of person.devices) {
    const tags = alerts(device, message).map(({ tag }) => tag);
    assert.ok([1, 2].includes(tags.length), `${device.id} got ${tags.length}`);
    assert.equal(new Set(tags).size, 1);
  }
}

const inFirstTry = (point) => [
  `at ${point}`,
  async (world) => {
    const { bo, say } = await world.pair();
    await toldAtMostTwice(world, await crashAt(world, point, () => say("hello")), bo);
  },
];

const inRetry = (point) => [
  `at ${point}, in a retry of jobs that have settled other devices`,
  async (world) => {
    const { bo, id, say } = await world.pair();
    const cy = await world.person("Cy", PROVIDERS);
    await world.server.system.addMembers(id, [cy.id]);
    cy.setFault("busy");
    const message = await say("hello");
    await world.traced(message, bo, "accepted");
    await crashAt(world, point, () => cy.setFault(undefined));
    await toldAtMostTwice(world, message, cy);
    await world.told(message, bo);
  },
];

const onceStored = [
  "with the outcomes stored and a job not yet done",
  async (world) => {
    const { bo, say } = await world.pair();
    const reached = world.server.arm("notification.after_store", "pause");
    const message = await say("hello");
    await eventually(reached);
    await world.traced(message, bo, "accepted");
    await world.server.restart();
    await world.told(message, bo);
  },
];

const beforeDue = [
  "before the jobs are due, which is when the delay has passed",
  async (world) => {
    const { bo, say } = await world.pair();
    const message = await say("hello");
    await world.server.kill();
    for (const { tries } of bo.devices) assert.deepEqual(tries, []);
    await world.server.launch();
    await world.told(message, bo);
    for (const { tries } of bo.devices) assert.ok(tries[0].at - Date.parse(message.created_at) > 2900);
  },
];

/** Most crashes cost a lease of waiting, so a few servers take their shares side by side. */
const SHARES = [
  { cases: PROVIDERS.map((name) => inFirstTry(`job.before_work.notify:${name}`)) },
  { cases: PROVIDERS.map((name) => inFirstTry(`job.after_work.notify:${name}`)) },
  { cases: ["notification.after_send", "notification.after_store"].flatMap((at) => [inFirstTry(at), inRetry(at)]) },
  { cases: [beforeDue, onceStored], settings: { WEBHOOK_DELIVERY__NOTIFY_SECONDS: "3" } },
];

test("every device is told after a crash, and none again once that is stored", { concurrency: true }, async (t) => {
  const run = async ({ cases, settings }) => {
    const world = await World.start(t, { ...SHORT_LEASE, ...settings });
    for (const [name, crash] of cases) await t.test(name, () => crash(world));
    world.assertNoViolations();
  };
  await Promise.all(SHARES.map(run));
});
