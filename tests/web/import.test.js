// Imported history is announced by one event for each batch. Handlers never get its messages, and screens show them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setHidden } from "./support/browser.js";
import { row, shows, signIn } from "./support/chat.js";
import { range, startClient } from "./support/client.js";
import { Server } from "./support/server.js";
import { assertFresh, watch, withStore } from "./support/store.js";
import { eventually } from "./support/waiting.js";

/** Each call imports a batch by Bo that is later than the one before, with a message for each set of fields. */
function importer(system) {
  let count = 0;
  const old = (fields) => {
    const created_at = new Date(Date.UTC(2021, 2, 4, 12, 0, ++count)).toISOString();
    return { client_id: `old ${count}`, sender: "bo", text: `old ${count}`, created_at, ...fields };
  };
  return (conversation, batch) => system.importMessages(conversation, batch.map(old));
}

const plain = (count) => range(1, count).map(() => ({}));

test("a follower of a channel passes over imported batches", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const { system } = server;
  const load = importer(system);
  const token = server.token("ann");
  const saved = new Map();
  const storage = {
    getItem: (key) => saved.get(key),
    setItem: saved.set.bind(saved),
    removeItem: saved.delete.bind(saved),
  };
  const start = () => startClient(t, server.url, token, { device: "bot", storage });
  for (const id of ["live", "away"]) await system.createConversation({ kind: "channel", id, members: ["ann"] });
  await system.createConversation({ kind: "group", id: "turned", members: ["ann"] });
  await system.createConversation({ kind: "channel", id: "late" });

  const first = start();
  await first.ready;
  await load("live", plain(3));
  await load("live", plain(2));
  await system.sendMessage("live", { text: "new" });
  await first.hears("live", "new");
  assert.deepEqual(first.seqs("live"), [2, 6, 9]);
  // The run ends on a batch, so the stored place must lie past it.
  await load("away", plain(2));
  await eventually(() => first.seqs("away").length === 1);
  await first.close();

  for (const size of [450, 1, 2]) await load("away", plain(size));
  await load("late", plain(2));
  await system.addMembers("late", ["ann"], { first_seq: 1 });
  await load("late", plain(2));
  await load("turned", plain(2));
  await system.updateConversation("turned", { kind: "channel" });
  await load("turned", plain(2));
  const channels = ["away", "late", "turned"];
  for (const id of channels) await system.sendMessage(id, { text: "new" });
  const second = start();
  for (const id of channels) await second.hears(id, "new");
  assert.deepEqual(channels.map(second.seqs), [
    [5, 456, 458, 461],
    [5, 6, 9],
    [2, 5, 6, 9],
  ]);
  assert.equal(second.seen.resets, 0);
});

test("a store shows imported history, and does not read it again for each batch", async (t) => {
  const { server, ann, store, requests } = await withStore(t);
  const load = importer(server.system);
  await server.system.createConversation({ kind: "channel", id: "news", members: ["ann"] });
  for (const id of ["team", "news"]) await load(id, [{ client_id: "root" }]);
  const root = 3;
  const sources = {
    inbox: () => store.inbox,
    messages: (id, thread) => store.messages(id, thread),
    message: (id, seq) => store.message(id, seq),
    pins: (id) => store.pins(id),
    members: (id) => store.members(id),
  };
  const names = ["team", "news"].flatMap((id) => [
    ["messages", id],
    ["messages", id, root],
    ["message", id, root],
    ["pins", id],
    ["members", id],
  ]);
  const views = [["inbox"], ...names].map((name) => {
    const source = sources[name[0]](...name.slice(1));
    return Object.assign(watch(source), { name, source });
  });
  const areFresh = () => eventually(() => assertFresh(ann, views));
  await areFresh();

  await t.test("in the inbox, a conversation, a thread and the pins", async () => {
    const [began, before] = [Date.now(), requests.seen.length];
    for (const id of ["team", "news"]) {
      for (const at of range(1, 40)) await load(id, [{ thread: "root" }, { pinned: at % 10 === 0 }]);
    }
    await areFresh();
    const reads = requests.seen.slice(before).filter((line) => /team\/pins|team$/.test(line));
    assert(reads.length <= 2 * Math.ceil((Date.now() - began) / 1000), reads.join("\n"));
    assert.deepEqual(store.receipts("team", root).getSnapshot(), []);
  });

  await t.test("a reader who is further back keeps their place", async () => {
    const main = views[1];
    await main.loadOlder();
    main.follow(false);
    const seqs = main.now().messages.map(({ seq }) => seq);
    await load("team", [{ thread: "root" }, {}]);
    await server.system.sendMessage("team", { text: "new" });
    const { messages } = await main.until(({ hasNewer }) => hasNewer);
    assert.deepEqual([messages.map(({ seq }) => seq), messages[0].reply_count], [seqs, 41]);
    await main.loadNewer();
    await main.until(({ messages }) => messages.at(-1).text, "new");
    await areFresh();
  });
});

test("the web chat shows imported messages as old, and as read by nobody", async (t) => {
  // A channel with more members than this keeps its read marks through an import.
  const server = await Server.start(t, { LIMITS__RATE: "false", LIMITS__GROUP_MEMBERS: "2" });
  const { system } = server;
  const load = importer(system);
  const [ann] = [await server.user("ann", "Ann Lee"), await server.user("bo", "Bo")];
  await system.createConversation({ kind: "group", id: "team", name: "Team", members: ["ann", "bo"] });
  await system.createConversation({ kind: "channel", id: "news", name: "News", members: ["ann", "bo"] });
  await system.addMembers("news", ["cy"]);
  const page = await signIn(t, server, ann, "team");
  await page.getByText("Write one below.").waitFor();

  await setHidden(page, true);
  await load("team", [{ sender: "ann" }, { text: "Hello @Ann Lee", mentions: ["ann"] }]);
  await shows(page, ["old 1", "Hello @Ann Lee"]);
  await setHidden(page, false);
  assert.deepEqual(await page.locator(".mention").allTextContents(), ["@Ann Lee"]);
  assert.match((await page.locator(".divider").allTextContents()).join("|"), /^[^|]*2021$/);
  assert.equal(await page.locator(".divider.unread").count(), 0);
  // Bo's mark comes with the members, which the details show.
  await page.getByRole("button", { name: "Details", exact: true }).click();
  await page.locator(".member", { hasText: "Bo" }).waitFor();
  assert.equal(await row(page, "old 1").getByLabel("Read").count(), 0);

  await load("news", plain(2));
  await system.sendMessage("news", { sender: "bo", text: "new" });
  await page.getByLabel("1 unread").waitFor();
  await page.goto(`${server.url}/#conversation=news`);
  await shows(page, ["old 3", "old 4", "new"]);
  assert.equal(await page.locator(".divider.unread + article .text").textContent(), "new");
});
