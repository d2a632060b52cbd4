// The console behind a load balancer, on two replicas that lose Redis. Run it with `scripts/services mysql redis`.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { test } from "node:test";
import { connect } from "../support/client.js";
import { inspectBoth, openConsole, press, say, see } from "../support/console.js";
import { Gate } from "../support/gate.js";
import { Server } from "../support/server.js";
import { eventually } from "../support/waiting.js";

const { TEST_MYSQL_URL, TEST_REDIS_URL } = process.env;

/** Takes the replicas in turn for each path. */
async function balance(t, replicas) {
  const turns = new Map();
  const balancer = createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    turns.set(path, (turns.get(path) ?? 0) + 1);
    const { port } = replicas[turns.get(path) % replicas.length];
    const forwarded = request({ host: "127.0.0.1", port, method, path, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(forwarded.on("error", () => outgoing.destroy()));
  }).listen(0, "127.0.0.1");
  t.after(() => balancer.close().closeAllConnections());
  await once(balancer, "listening");
  return `http://127.0.0.1:${balancer.address().port}`;
}

const skip = !(TEST_MYSQL_URL && TEST_REDIS_URL) && "it needs TEST_MYSQL_URL and TEST_REDIS_URL";

test("the console shows both replicas, says what Redis's outage hides, and recovers", { skip }, async (t) => {
  const redis = await Gate.open(t);
  const redisPort = Number(new URL(TEST_REDIS_URL).port);
  redis.port = redisPort;
  const first = await Server.start(t, {
    DATABASE_URL: TEST_MYSQL_URL,
    REDIS_URL: redis.url.replace("http", "redis"),
    LIMITS__RATE: "false",
    LOG__LEVEL: "off",
  });
  const second = await Server.start(t, first.settings);
  await first.system.createConversation({ kind: "group", id: "orders", members: ["ann", "bo"] });
  await connect(t, second, "bo", "laptop", { acks: false });
  const page = await openConsole(t, { url: await balance(t, [first, second]) }, "", first.adminKey);
  const tile = page.getByRole("list", { name: "Dependencies" }).getByRole("listitem").filter({ hasText: "Redis" });
  await see(tile, /^Up$/);
  await see(page, "from 2 of 2 replicas");
  assert.equal(await page.getByRole("region", { name: "Replicas" }).locator("tbody tr").count(), 2);

  redis.port = undefined;
  redis.cut();
  const { seq } = await say(first, "during the outage");
  await see(tile, /^Down$/);
  await see(page, "Jobs of push have failed.");
  await inspectBoth(page, "redis-down");
  await page.goto(`${page.url()}#trace?conversation=orders&seq=${seq}&user=bo`);
  await see(page, "What was sent to each device cannot be read.");
  await see(page, "Presence unknown");
  assert.doesNotMatch(await page.locator("main").innerText(), /offline|still to be sent|not sent/i);
  await inspectBoth(page, "trace-redis-down");

  redis.port = redisPort;
  await eventually(async () => {
    await press(page, "Refresh");
    assert.match(await page.locator(".devices .node").innerText(), /unacked.*Online on/s);
  });
  await page.getByRole("link", { name: "Overview" }).click();
  await see(tile, /^Up$/);
  await page.getByText("Jobs of push have failed.").waitFor({ state: "detached" });
});
