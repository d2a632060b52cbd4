// A client notices a database that has lost commits, takes nothing else for one, and copes with other versions.

import assert from "node:assert/strict";
import { test } from "node:test";
import { history, range, startClient, tapSockets } from "./support/client.js";
import { Gate } from "./support/gate.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withChat(t, kind = "group") {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  await server.system.createConversation({ kind, id: "chat", members: ["ann", "bo"] });
  const items = new Map();
  const storage = {
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, value) => items.set(key, value),
    removeItem: (key) => items.delete(key),
  };
  const placeKey = () => [...items.keys()].find((key) => key.endsWith("|place"));
  const bo = (options, url = server.url) => startClient(t, url, server.token("bo"), { storage, ...options });
  const say = async (...texts) => {
    for (const text of texts) await server.system.sendMessage("chat", { text });
  };
  return {
    server,
    say,
    bo,
    editPlace: (edit) => items.set(placeKey(), JSON.stringify(edit(JSON.parse(items.get(placeKey()))))),
    /** One run of the client, in which it hears `texts`. */
    async visit(...texts) {
      const client = bo();
      await client.ready;
      await say(...texts);
      if (texts.length > 0) await client.hears("chat", texts.at(-1));
      await client.close();
      return client;
    },
  };
}

const mismatches = async (server) =>
  Number((await server.admin.getMetrics()).match(/^tidings_push_resume_mismatches_total (\d+)/m)[1]);

for (const resume of [true, false]) {
  test(`a client ${resume ? "that stores" : "that does not store"} its place reloads once the timeline has grown past a loss`, async (t) => {
    const { server, say, bo } = await withChat(t);
    await say("kept");
    const putBack = await server.copyData(t);
    // Its own gate keeps it away while the timeline grows.
    const gate = Object.assign(await Gate.open(t), { port: server.port });
    let shown;
    const client = bo(
      {
        resume,
        async onReset() {
          shown = (await history(server.system, "chat")).map((message) => message.text);
        },
        onEvent: ({ data }) => shown.push(data.message.text),
      },
      gate.url,
    );
    await eventually(() => shown !== undefined);
    await say("lost 1", "lost 2");
    await client.hears("chat", "lost 2");

    gate.port = undefined;
    await putBack();
    await say("new 1", "new 2", "new 3");
    gate.port = server.port;
    await eventually(() => client.reconnect() ?? shown.includes("new 3"));
    await say("live");
    await client.hears("chat", "live");
    assert.deepEqual(shown, ["kept", "new 1", "new 2", "new 3", "live"]);
    assert.equal(await mismatches(server), 1);
  });
}

test("a later run notices a loss, also if the client has handled no event since its start or its reset", async (t) => {
  const { server, say, visit } = await withChat(t);
  const putBack = await server.copyData(t);
  await say("lost");
  assert.equal((await visit()).seen.resets, 1);
  for (const count of [2, 3]) {
    await putBack();
    await say(...range(1, count).map(String));
    assert.equal((await visit()).seen.resets, 1);
  }
  const last = await visit("live");
  assert.deepEqual([last.seen.resets, last.texts("chat")], [0, ["live"]]);
});

test("a restart resets nobody, whatever the last event was", async (t) => {
  const { server, say, bo } = await withChat(t);
  const { system } = server;
  const tap = tapSockets(t);
  const client = bo();
  await client.ready;
  const steps = [
    ["message.created", () => say("hi")],
    ["read.updated", () => client.markRead("chat", 2)],
    ["conversation.created", () => system.createConversation({ kind: "channel", id: "news", members: ["bo"] })],
    ["message.created", () => system.sendMessage("news", { text: "in no timeline" })],
    ["conversation.dissolved", () => system.dissolveConversation("news")],
    ["conversation.dissolved", () => system.dissolveConversation("chat")],
  ];
  for (const [type, step] of steps) {
    const before = client.seen.events.length;
    await step();
    await eventually(() => client.seen.events.slice(before).some((event) => event.type === type));
    const states = client.seen.states.length;
    await server.restart();
    await eventually(() => client.reconnect() ?? (client.seen.states.length > states && client.state === "online"));
    const { user_seq, id } = client.seen.events.findLast((event) => event.user_seq);
    const { after, after_id } = tap.hellos.at(-1);
    assert.deepEqual([after, after_id, client.seen.resets], [user_seq, id, 1], type);
  }
});

test("a client that is ahead of a channel is told to reload until it has, though the channel grows", async (t) => {
  const { server, say, bo, visit } = await withChat(t, "channel");
  const putBack = await server.copyData(t);
  await visit("lost 1", "lost 2");
  await putBack();
  await say("new 1");

  const failures = [];
  const failing = bo({ onReset: () => assert.fail("cannot reload"), onError: (error) => failures.push(error) });
  await eventually(() => failures.length > 0);
  await failing.close();
  await say("new 2", "new 3");

  const [reloaded, next] = [await visit("live"), await visit("later")];
  assert.deepEqual([reloaded.seen.resets, reloaded.texts("chat")], [1, ["live"]]);
  assert.deepEqual([next.seen.resets, next.texts("chat")], [0, ["later"]]);
});

for (const [kind, edit] of [
  ["stored", ({ epoch, after, channels }) => ({ epoch, after, channels })],
  ["moved", (place) => ({ ...place, after: place.after + 1 })],
]) {
  test(`a place that version 0.1.0 ${kind} is resumed without an id, and gets one from the server`, async (t) => {
    const { server, say, bo, visit, editPlace } = await withChat(t);
    await visit("one");
    await say("two");
    editPlace(edit);
    const tap = tapSockets(t);
    // A handler that fails keeps the place where it is.
    const failures = [];
    await say("three");
    const stuck = bo({ onEvent: () => assert.fail("not now"), onError: (error) => failures.push(error) });
    await eventually(() => failures.length > 0);
    await stuck.close();

    const next = await visit("four");
    const [{ after, after_id }, second] = tap.hellos;
    const [event] = (await (await server.user("bo")).sync({ after: after - 1 })).items;
    assert.deepEqual([after_id, second.after, second.after_id], [undefined, after, event.id]);
    assert.deepEqual([stuck.seen.resets, next.seen.resets, next.texts("chat").slice(-2)], [0, 0, ["three", "four"]]);
  });
}

test("a hello whose id is refused is said again without it, and the next connection has it again", async (t) => {
  const { say, visit } = await withChat(t);
  const [{ id }] = (await visit("one")).seen.events;
  const tap = tapSockets(t);
  // To the server it is now an unknown field, and to the client the answer has none.
  tap.outward = tap.inward = (text) => text.replace('"after_id"', '"unheard_of"');
  const idle = await visit();
  await say("two");
  const busy = await visit("three");
  assert.deepEqual([idle.seen.resets, busy.seen.resets, busy.texts("chat")], [0, 0, ["two", "three"]]);
  assert.deepEqual(busy.seen.states, ["online", "closed: closed"]);

  tap.outward = tap.inward = (text) => text;
  assert.equal((await visit()).seen.resets, 0);
  assert.deepEqual(
    tap.hellos.map((hello) => hello.after_id),
    [id, undefined, id, undefined, busy.seen.events.at(-1).id],
  );
});

test("a hello that is invalid without its id too closes the client", async (t) => {
  const { bo, visit } = await withChat(t);
  await visit("one");
  const tap = tapSockets(t);
  tap.outward = (text) => text.replace('"epoch"', '"unheard_of"');
  await assert.rejects(bo().ready, { code: "invalid_request" });
  assert.equal(tap.hellos.length, 2);
});

test("events of unknown types are handed over and acknowledged, in the timeline and in a channel", async (t) => {
  const { server, say, bo } = await withChat(t);
  await server.system.createConversation({ kind: "channel", id: "news", members: ["bo"] });
  tapSockets(t).inward = (text) => {
    const frame = JSON.parse(text);
    for (const event of frame.items ?? []) {
      if (event.data.message?.text === "odd") Object.assign(event, { type: "unknown", data: {} });
    }
    return JSON.stringify(frame);
  };
  const client = bo();
  await client.ready;
  await say("odd");
  const { head } = await client.sync();
  await eventually(async () => (await client.listOwnDevices()).items[0].acked === head);
  await server.system.sendMessage("news", { text: "odd" });
  for (const id of ["news", "chat"]) {
    await server.system.sendMessage(id, { text: "end" });
    await client.hears(id, "end");
  }
  assert.deepEqual(
    client.seen.events.map((event) => event.type),
    ["unknown", "unknown", "message.created", "message.created"],
  );
});
