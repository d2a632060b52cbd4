// The library's half of the guarantee: each event once and in order, whatever happens to the connection.

import assert from "node:assert/strict";
import { test } from "node:test";
import { folderStorage } from "../../static/sdk/node.js";
import { history, range, startClient, tapSockets } from "./support/client.js";
import { Gate } from "./support/gate.js";
import { Server, temporaryFolder } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const UNLIMITED = { LIMITS__RATE: "false" };

async function withChat(t, settings = {}) {
  const server = await Server.start(t, { ...UNLIMITED, ...settings });
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann", "bo"] });
  const say = (text, conversation = "chat") => server.system.sendMessage(conversation, { text });
  return { server, say, bo: (options) => startClient(t, server.url, server.token("bo"), options) };
}

test("through kills and cut connections each message is stored once and handled once, in order", async (t) => {
  const { server } = await withChat(t);
  await server.system.createConversation({ kind: "channel", id: "news", members: ["ann", "bo"] });
  const [conversations, users, each] = [["chat", "news"], ["ann", "bo"], 100];
  const slowly = () => new Promise(setImmediate);
  const clients = users.map((user) => startClient(t, server.url, server.token(user), { onEvent: slowly }));
  await Promise.all(clients.map((client) => client.ready));

  const [kill, cut, sends] = [() => server.restart(), () => server.gate.cut(), []];
  for (const [round, fault] of [kill, cut, () => server.restart("SIGTERM"), cut, kill].entries()) {
    const numbers = range((round * each) / 5 + 1, ((round + 1) * each) / 5);
    const more = numbers.flatMap((number) =>
      clients.flatMap((client) => conversations.map((id) => client.send(id, `${client.user} ${number}`))),
    );
    sends.push(...more);
    // With most of the round still queued, and some of it in flight.
    await more[20];
    const before = clients.map((client) => client.seen.states.length);
    await fault();
    // Asking spares the test the pauses, which grow with each round.
    const isBack = (client, at) =>
      client.reconnect() ?? (client.seen.states.length > before[at] && client.state === "online");
    await eventually(() => clients.every(isBack));
  }
  await Promise.all(sends);

  for (const id of conversations) {
    const stored = (await history(server.system, id)).map((message) => message.text);
    for (const user of users) {
      assert.deepEqual(
        stored.filter((text) => text.startsWith(user)),
        range(1, each).map((number) => `${user} ${number}`),
      );
    }
    await server.system.sendMessage(id, { text: "end" });
    for (const client of clients) {
      await client.hears(id, "end");
      assert.deepEqual(client.texts(id), [...stored, "end"]);
    }
  }
  assert.deepEqual(
    clients.map((client) => client.seen.resets),
    [1, 1],
  );
});

test("an event is acknowledged only once its handler has finished, and resends are dropped", async (t) => {
  const { server, say, bo } = await withChat(t, { PUSH__RESEND_SECONDS: "0.1" });
  let [calls, finish] = [0];
  const held = new Promise((resolve) => {
    finish = resolve;
  });
  const client = bo({ onEvent: (event) => event.data.message.text === "slow" && ++calls && held });
  await client.ready;
  const [quick, slow] = [await say("quick"), await say("slow")];
  const state = async ({ seq }) =>
    (await server.admin.traceMessage("chat", seq, { user: "bo" })).recipients[0].devices[0].state;
  await eventually(async () => (await state(quick)) === "acked");
  await eventually(async () => /^tidings_deliveries_resent_total\S* [1-9]/m.test(await server.admin.getMetrics()));
  assert.equal(await state(slow), "unacked");

  finish();
  await eventually(async () => (await state(slow)) === "acked");
  await say("end");
  await client.hears("chat", "end");
  assert.deepEqual([client.texts("chat"), calls], [["quick", "slow", "end"], 1]);
});

test("an event whose handler fails comes again before any later one, in the next run too", async (t) => {
  const { say, bo } = await withChat(t);
  const [storage, tries] = [folderStorage(temporaryFolder(t)), []];
  const onEvent = ({ data }) => assert.notEqual(data.message.text, "hard");
  const first = bo({ storage, onEvent, onError: (error) => tries.push(error) });
  await first.ready;
  for (const text of ["easy", "hard", "later"]) await say(text);
  await eventually(() => tries.length >= 2);
  await first.close();

  const second = bo({ storage });
  await second.hears("chat", "later");
  assert.deepEqual([first.texts("chat"), second.texts("chat")], [["easy"], ["hard", "later"]]);
  assert.deepEqual([second.device, second.seen.resets], [first.device, 0]);
});

test("a device that was away for too long is told to reload until it has, and then goes on", async (t) => {
  const { server, say, bo } = await withChat(t, {
    RETENTION__TIMELINE_SECONDS: "1",
    RETENTION__INTERVAL_SECONDS: "0.2",
  });
  const storage = folderStorage(temporaryFolder(t));
  const first = bo({ storage });
  await eventually(() => first.seen.resets === 1);
  await first.close();
  const { head } = await first.sync();
  await say("expired");
  await eventually(() => assert.rejects(first.sync({ after: head }), { code: "cursor_expired" }));
  server.settings.RETENTION__TIMELINE_SECONDS = "1000";
  await server.restart();

  const failures = [];
  const second = bo({ storage, onReset: () => assert.fail("cannot reload"), onError: (error) => failures.push(error) });
  await eventually(() => failures.length > 0);
  await second.close();

  const third = bo({ storage });
  await third.ready;
  await say("fresh");
  await third.hears("chat", "fresh");
  assert.deepEqual([third.seen.resets, third.texts("chat")], [1, ["fresh"]]);
});

test("a client that does not resume starts at the present", async (t) => {
  const { say, bo } = await withChat(t);
  const options = { storage: folderStorage(temporaryFolder(t)), resume: false };
  const first = bo(options);
  await first.ready;
  await first.close();
  await say("meanwhile");
  const second = bo(options);
  await second.ready;
  await say("now");
  await second.hears("chat", "now");
  assert.deepEqual([second.device, second.seen.resets, second.texts("chat")], [first.device, 1, ["now"]]);
});

test("channels are caught up from their logs, through joins, removals, conversions and dissolutions", async (t) => {
  const { server, say, bo } = await withChat(t);
  const { system } = server;
  for (const id of ["long", "back", "left", "gone"])
    await system.createConversation({ kind: "channel", id, members: ["bo"] });
  for (const id of ["early", "late"]) {
    await system.createConversation({ kind: "channel", id, members: ["ann"] });
    await say("before bo", id);
  }
  const storage = folderStorage(temporaryFolder(t));
  const first = bo({ storage });
  await first.ready;
  await system.addMembers("early", ["bo"]);
  await eventually(() => first.seqs("early").length === 1);
  await first.close();

  await Promise.all(range(1, 230).map((number) => say(`${number}`, "long")));
  await system.addMembers("late", ["bo"]);
  await say("as a group");
  await system.updateConversation("chat", { kind: "channel" });
  for (const id of ["back", "left"]) {
    await say("before leaving", id);
    await system.removeMember(id, "bo");
  }
  await system.addMembers("back", ["bo"]);
  await system.dissolveConversation("gone");
  const followed = ["long", "back", "early", "late", "chat"];
  for (const id of followed) await say("while away", id);

  const second = bo({ storage });
  await second.ready;
  for (const id of followed) await say("live", id);
  for (const id of followed) await second.hears(id, "live");
  assert.deepEqual(Object.fromEntries([...followed, "left"].map((id) => [id, second.seqs(id)])), {
    long: range(2, 233),
    back: range(2, 6),
    early: [4, 5],
    late: [3, 4, 5],
    chat: range(2, 5),
    left: [3],
  });
  const dissolved = second.seen.events.filter((event) => event.type === "conversation.dissolved");
  assert.deepEqual(
    dissolved.map((event) => event.conversation_id),
    ["gone"],
  );
});

test("a connection that goes silent is replaced, and presence is watched again on the new one", async (t) => {
  const { server, say } = await withChat(t, { PUSH__HEARTBEAT_SECONDS: "1" });
  const gate = Object.assign(await Gate.open(t), { port: server.port });
  const bo = startClient(t, gate.url, server.token("bo"), { timeoutMs: 1000 });
  await bo.ready;
  await bo.watch(["ann"]);
  assert.deepEqual(bo.seen.signals, [{ name: "presence", user: "ann", data: { online: false, last_seen_at: null } }]);

  gate.silence();
  await say("into the void");
  await bo.hears("chat", "into the void");
  assert.deepEqual(bo.seen.states.slice(0, 3), ["online", "offline: network", "online"]);
  const ann = startClient(t, server.url, server.token("ann"));
  await eventually(() => bo.seen.signals.at(-1).data.online);
  await ann.ready;
  ann.signal("chat", "typing");
  await eventually(() => bo.seen.signals.some(({ name, user }) => name === "typing" && user === "ann"));
});

test("a device that connects elsewhere closes the first client for good", async (t) => {
  const { bo } = await withChat(t);
  const first = bo({ device: "phone" });
  await first.ready;
  await bo({ device: "phone" }).ready;
  await eventually(() => first.seen.states.at(-1) === "closed: replaced");
  await assert.rejects(first.send("chat", "hi"), { code: "replaced" });
});

test("a signal that was refused is not taken for why the connection ended", async (t) => {
  const { server, say, bo } = await withChat(t, { LIMITS__BODY_BYTES: "65536" });
  const client = bo();
  await client.ready;
  // Each is the last thing that the server answers before the end.
  const ends = {
    shutdown() {
      client.signal("nowhere", "typing");
      return eventually(() => server.gate.hasCarried("conversation_not_found")).then(() => server.restart("SIGTERM"));
    },
    oversize: () => client.signal("chat", "typing", { words: "a".repeat(70_000) }),
  };
  for (const [name, end] of Object.entries(ends)) {
    const before = client.seen.states.length;
    await end();
    await eventually(() => client.seen.states.length > before + 1);
    assert.deepEqual(client.seen.states.slice(before), ["offline: network", "online"], name);
  }
  await say("still here");
  await client.hears("chat", "still here");
});

test("a channel that is dissolved during a catch-up is told of on that connection", async (t) => {
  const { server, say, bo } = await withChat(t, { LIMITS__UNACKED_EVENTS: "2" });
  await server.system.createConversation({ kind: "channel", id: "news", members: ["bo"] });
  const storage = folderStorage(temporaryFolder(t));
  const first = bo({ storage });
  await eventually(() => first.seen.resets === 1);
  await first.close();
  for (const number of range(1, 5)) await say(`${number}`);

  // The window is full until the handler returns, so the dissolution overtakes the rest.
  const second = bo({ storage, onEvent: () => eventually(() => server.gate.hasCarried("conversation.dissolved")) });
  await second.ready;
  await server.system.dissolveConversation("news");
  await second.hears("chat", "5");
  await say("end");
  await second.hears("chat", "end");
  assert.deepEqual(
    second.seen.events.filter((event) => event.conversation_id === "news").map((event) => event.type),
    ["conversation.dissolved"],
  );
});

for (const when of ["online", "offline", "as it connects", "by the feed too", "by the feed first"]) {
  test(`a converted channel's dissolution in the timeline is emitted once: ${when}`, async (t) => {
    const { server, say, bo } = await withChat(t);
    await server.system.createConversation({ kind: "group", id: "news", members: ["ann", "bo"] });
    const [tap, storage] = [tapSockets(t), folderStorage(temporaryFolder(t))];
    // One's own removal comes by the same path, so it can stand in for the dissolution in any order.
    tap.inward = (text) => {
      const frame = JSON.parse(text);
      const event = frame.items?.find(({ type }) => type === "member.removed");
      if (event) Object.assign(event, { type: "conversation.dissolved", data: {} });
      if (event && when === "by the feed too") frame.items.push({ ...event, user_seq: undefined });
      if (event && when === "by the feed first") frame.items.unshift({ ...event, user_seq: undefined });
      if (frame.type === "ready" && when === "as it connects") frame.head = frame.after;
      return JSON.stringify(frame);
    };
    const runs = [];
    const run = async (meanwhile) => {
      const client = bo({ storage });
      await client.ready;
      await meanwhile?.();
      await say(`end ${runs.push(client)}`);
      await client.hears("chat", `end ${runs.length}`);
      await client.close();
    };
    const dissolve = () => server.system.removeMember("news", "bo");
    await run(() => server.system.updateConversation("news", { kind: "channel" }));
    if (/online|feed/.test(when)) await run(dissolve);
    else await dissolve().then(() => run());
    await run();
    const events = runs.flatMap(({ seen }) => seen.events);
    assert.equal(events.filter(({ type }) => type === "conversation.dissolved").length, 1);
  });
}

test("a catch-up waits out a rate limit on its connection, and goes on after 1013 and 4408", async (t) => {
  const { server, say, bo } = await withChat(t);
  await server.system.createConversation({ kind: "channel", id: "news", members: ["bo"] });
  const [tap, storage] = [tapSockets(t), folderStorage(temporaryFolder(t))];
  const first = bo({ storage });
  await eventually(() => first.seen.resets === 1);
  await first.close();
  await say("while away", "news");

  const [realFetch, tries] = [fetch, []];
  const headers = { "content-type": "application/problem+json", "retry-after": "1" };
  t.mock.method(globalThis, "fetch", async (url, options) =>
    url.includes("/events?") && tries.push(performance.now()) <= 2
      ? Response.json({ code: "rate_limited", detail: "too many requests" }, { status: 429, headers })
      : realFetch(url, options),
  );
  const second = bo({ storage });
  await second.hears("news", "while away");
  assert.deepEqual(second.seen.states, ["online"]);
  assert(tries[1] - tries[0] >= 1000 && tries[2] - tries[1] >= 1000);

  for (const code of [1013, 4408]) {
    // The server answers with the same code.
    tap.socket.close(code);
    await say(`${code}`, "news");
    await second.hears("news", `${code}`);
    await eventually(() => second.state === "online");
  }
  assert.deepEqual(second.texts("news"), ["while away", "1013", "4408"]);
});

test("only the reads of a client are repeated for a rate limit, and not for ever", async (t) => {
  const { server, bo } = await withChat(t);
  const client = bo();
  await client.ready;
  // The shortest pauses.
  t.mock.method(Math, "random", () => 0);
  const headers = { "content-type": "application/problem+json" };
  const { mock } = t.mock.method(globalThis, "fetch", async () =>
    Response.json({ code: "rate_limited", detail: "too many requests" }, { status: 429, headers }),
  );
  for (const [request, tries] of [
    [() => server.system.getConversation("chat"), 1],
    [() => client.clearHistory("chat"), 1],
    [() => client.getMe(), 6],
  ]) {
    mock.resetCalls();
    await assert.rejects(request, { code: "rate_limited" });
    assert.equal(mock.callCount(), tries);
  }
  assert.equal(client.state, "online");
});

test("a read mark goes on the socket, and over HTTP if the socket refuses it", async (t) => {
  const { server, bo } = await withChat(t);
  const client = bo();
  await client.ready;
  const { seq } = await server.system.sendMessage("chat", { text: "read this" });
  const { mock } = t.mock.method(globalThis, "fetch");
  await client.markRead("chat", seq);
  assert.equal(mock.callCount(), 0);
  assert.equal((await client.getConversation("chat")).me.read_seq, seq);
  await assert.rejects(client.markRead("chat", seq + 1), { code: "invalid_request", status: 400 });
});
