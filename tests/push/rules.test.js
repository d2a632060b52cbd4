import { test } from "node:test";
import { DEVICES_THAT_FAIL } from "./support/devices-that-fail.js";
import { WHO_IS_TOLD } from "./support/who-is-told.js";
import { runCases, World } from "./support/world.js";

test("who is told, on SQLite", { concurrency: 4 }, async (t) => {
  const world = await World.start(t, { ACCOUNTS__ENABLED: "true", RETENTION__INTERVAL_SECONDS: "3" });
  await runCases(t, world, { ...WHO_IS_TOLD, ...DEVICES_THAT_FAIL });
});
