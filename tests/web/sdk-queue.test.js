// The outgoing queue.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folderStorage } from "../../static/sdk/node.js";
import { memoryStorage } from "../../static/sdk/storage.js";
import { history, range, startClient } from "./support/client.js";
import { Server, temporaryFolder } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withChat(t, settings) {
  const server = await Server.start(t, settings);
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann", "bo"] });
  const stored = async () => (await history(server.system, "chat")).map(({ sender, text }) => `${sender}: ${text}`);
  return { server, stored, as: (user, options) => startClient(t, server.url, server.token(user), options) };
}

test("a queue outlives its client, stays its user's, and repeats nothing whose answer was lost", async (t) => {
  const { server, stored, as } = await withChat(t);
  const folder = temporaryFolder(t);
  const first = as("ann", { storage: folderStorage(folder) });
  await first.ready;
  writeFileSync(join(server.folder, "send.after_commit"), "abort");
  const sends = ["one", "two"].map((text) => assert.rejects(first.send("chat", text), { code: "closed" }));
  await server.exited;
  await first.close();
  await Promise.all(sends);

  const sent = [];
  const second = as("ann", { storage: folderStorage(folder), onSent: (_, message) => sent.push(message.text) });
  const third = second.send("chat", "three");
  await eventually(() => second.state === "offline");
  assert.deepEqual(
    second.outgoing.map(({ draft }) => draft.text),
    ["one", "two", "three"],
  );
  const bo = as("bo", { storage: folderStorage(folder) });
  await eventually(() => bo.state === "offline");
  assert.deepEqual(bo.outgoing, []);

  await server.launch();
  await third;
  assert.deepEqual(await stored(), ["ann: one", "ann: two", "ann: three"]);
  assert.deepEqual([sent, second.outgoing], [["one", "two", "three"], []]);
});

test("a refused message says why and holds back no other, and a rate limit only delays", async (t) => {
  const { stored, as } = await withChat(t, { LIMITS__TEXT_BYTES: "10", LIMITS__WRITES_BURST: "3" });
  const refused = [];
  const ann = as("ann", { onRefused: ({ draft }, error) => refused.push([draft.text, error.code]) });
  const long = assert.rejects(ann.send("chat", "far too long"), { code: "too_large", status: 413, message: /text/ });
  const lost = assert.rejects(ann.send("nowhere", "hi"), { code: "conversation_not_found" });
  await Promise.all([long, lost, ...range(1, 6).map((number) => ann.send("chat", `${number}`))]);
  assert.deepEqual(
    await stored(),
    range(1, 6).map((number) => `ann: ${number}`),
  );
  assert.deepEqual(refused.sort(), [
    ["far too long", "too_large"],
    ["hi", "conversation_not_found"],
  ]);
});

test("a message that cannot be stored, or is one too many, is not taken", async (t) => {
  const { server, as } = await withChat(t);
  const storage = memoryStorage();
  const ann = as("ann", { storage });
  await ann.ready;
  await server.kill();
  const { setItem } = storage;
  storage.setItem = () => assert.fail("the disk is full");
  await assert.rejects(ann.send("chat", "hi"), { code: "storage", message: /the disk is full/ });
  assert.deepEqual(ann.outgoing, []);

  storage.setItem = setItem;
  for (const number of range(1, 1000)) ann.send("chat", `${number}`).catch(() => {});
  await assert.rejects(ann.send("chat", "hi"), { code: "limit_reached" });
  assert.equal(ann.outgoing.length, 1000);
});

test("a handler can await its own send while the server restarts", async (t) => {
  const { server, stored, as } = await withChat(t);
  const bot = as("bo", {
    async onEvent({ id, actor }) {
      if (actor !== "ann") return;
      await server.kill();
      await Promise.all([bot.send("chat", { text: "pong", client_id: id }), server.launch()]);
    },
  });
  await bot.ready;
  await as("ann").send("chat", "ping");
  await bot.hears("chat", "pong");
  assert.deepEqual(await stored(), ["ann: ping", "bo: pong"]);
});

test("a message is kept even if its client is closed before it has started", async (t) => {
  const { stored, as } = await withChat(t);
  const storage = memoryStorage();
  const first = as("ann", { storage });
  await Promise.all([assert.rejects(first.send("chat", "one"), { code: "closed" }), first.close()]);
  assert.deepEqual(await stored(), []);
  await as("ann", { storage }).send("chat", "two");
  assert.deepEqual(await stored(), ["ann: one", "ann: two"]);
});
