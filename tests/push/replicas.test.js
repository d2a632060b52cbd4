// Two replicas on MySQL. Run it with `scripts/services mysql redis`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { ROOT, Server } from "../web/support/server.js";
import { eventually } from "../web/support/waiting.js";
import { DEVICES_THAT_FAIL } from "./support/devices-that-fail.js";
import { WHO_IS_TOLD } from "./support/who-is-told.js";
import { alerts, runCases, World } from "./support/world.js";

const { TEST_MYSQL_URL, TEST_REDIS_URL } = process.env;
const skip = !(TEST_MYSQL_URL && TEST_REDIS_URL) && "it needs TEST_MYSQL_URL and TEST_REDIS_URL";

/** For time: these cases depend least on the database, or on which replica acts. */
const LEFT_TO_SQLITE =
  /direct message|quiet hours|long text|Retry-After|redirect|project|never known|refusal|preview|edited|banned|pause|follow its token/;

/** Other tests share the database server. */
function createDatabase() {
  const url = new URL(TEST_MYSQL_URL);
  const name = `push_${randomBytes(6).toString("hex")}`;
  const prefix = execFileSync(join(ROOT, "scripts/service"), ["prefix", "mysql-client"], { encoding: "utf8" }).trim();
  const options = ["--no-defaults", `-h${url.hostname}`, `-P${url.port}`, `-u${url.username}`];
  const env = { MYSQL_PWD: decodeURIComponent(url.password) };
  execFileSync(join(prefix, "bin/mysql"), [...options, "-e", `CREATE DATABASE ${name}`], { env });
  url.pathname = name;
  return url.href;
}

test("two replicas on MySQL", { skip, concurrency: 4 }, async (t) => {
  const world = await World.start(t, {
    DATABASE_URL: createDatabase(),
    REDIS_URL: TEST_REDIS_URL,
    ACCOUNTS__ENABLED: "true",
    RETENTION__INTERVAL_SECONDS: "3",
    OUTBOX__LEASE_SECONDS: "7",
    NOTIFICATIONS__TIMEOUT_SECONDS: "3",
  });
  const first = world.server;
  const second = await Server.start(t, first.settings);
  world.other = second;
  assert.equal((await second.system.getFeatures()).web_push_key, world.webPushKey);
  const cases = Object.entries({ ...WHO_IS_TOLD, ...DEVICES_THAT_FAIL }).filter(([name]) => !LEFT_TO_SQLITE.test(name));
  await runCases(t, world, Object.fromEntries(cases));

  await t.test("one takes over the jobs of the other, with the same Web Push key", async () => {
    const { bo, say } = await world.pair();
    // Either may claim a job, so both are armed, and the one that does is killed.
    const armed = [first, second].map((server) => ({
      server,
      reached: server.arm("job.before_work.notify:web", "pause"),
    }));
    const message = await say("hello");
    const { server: victim } = await eventually(() => armed.find(({ reached }) => reached()) ?? false);
    await eventually(async () => {
      const { web, ...others } = await world.outcomes(message, bo);
      assert.deepEqual(others, { apns: "accepted", fcm: "accepted", expo: "accepted" });
    });
    await victim.kill();
    world.other = victim === first ? second : first;
    world.other.arm("job.before_work.notify:web", "");
    assert.deepEqual(alerts(bo.devices[3], message), []);
    await world.told(message, bo);
    world.assertNoViolations();
  });
});
