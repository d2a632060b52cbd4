// What the store's sources show, and what they cost.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { Clock } from "../../static/sdk/store/clock.js";
import { Presences } from "../../static/sdk/store/presences.js";
import { whyCannotPost } from "../../static/sdk/store.js";
import { range, startClient } from "./support/client.js";
import { ROOT } from "./support/server.js";
import { watch, withStore } from "./support/store.js";
import { eventually } from "./support/waiting.js";

const texts = ({ messages }) => messages.map(({ text }) => text);
const loaded = ({ isLoaded, isLoading }) => isLoaded && !isLoading;
const same = (value) => value;

test("snapshots keep their identity, reading starts nothing, and what has no subscriber is let go", async (t) => {
  const { server, bo, gate, store, requests } = await withStore(t);
  const ids = range(1, 13).map((number) => `c${number}`);
  for (const id of ids) await server.system.createConversation({ kind: "group", id, members: ["ann", "bo"] });
  const first = await bo.sendMessage("team", { text: "one" });
  const inbox = watch(store.inbox);
  await inbox.until(({ conversations }) => conversations.length, 14);
  for (const kind of ["messages", "pins", "members", "search", "user", "presence"]) {
    assert.equal(store[kind]("c1").getSnapshot(), store[kind]("c1").getSnapshot());
  }
  assert.throws(() => store.messages(undefined), /an id is a string/);
  assert.throws(() => store.message("team", "2"), /a seq is a whole number/);

  const log = watch(store.messages("team"));
  await bo.sendMessage("team", { text: "two" });
  const before = await log.until(texts, ["one", "two"]);
  assert.deepEqual(
    requests.seen.filter((line) => /c1\/|=c1/.test(line)),
    [],
  );
  const rows = (await inbox.until(({ unread }) => unread.messages, 2)).conversations;
  await bo.addReaction("team", first.seq, "👍");
  const after = await log.until(({ messages }) => messages[0].reactions, { "👍": 1 });
  assert(after.messages[1] === before.messages[1] && after.unsent === before.unsent);
  assert(
    inbox
      .now()
      .conversations.slice(1)
      .every((row, at) => row === rows[at + 1]),
  );
  await bo.sendMessage("c1", { text: "elsewhere" });
  await inbox.until(({ unread }) => unread.messages, 3);
  assert.equal(log.now(), after);
  assert.equal(inbox.now().conversations[0].title, "Bo");

  for (const id of ids) {
    const view = watch(store.messages(id));
    await view.until(loaded);
    view.unsubscribe();
  }
  await eventually(() => !store.messages("c1").getSnapshot().isLoaded);
  assert(store.messages("c2").getSnapshot().isLoaded && log.now() === after);

  await t.test("names outlast a leave and a bad id, and are fetched again on a new connection", async () => {
    await server.user("dee", "DEE");
    await server.system.createConversation({
      kind: "group",
      id: "big",
      name: "Big",
      members: ["ann", "bo", "w", "x", "y"],
    });
    await server.system.addMembers("big", ["dee"]);
    await server.system.sendMessage("big", { text: "bye", sender: "dee" });
    await server.system.removeMember("big", "dee");
    const users = ["dee", "x".repeat(200)].map((id) => watch(store.user(id)));
    await Promise.all([users[0].until((user) => user?.name, "DEE"), users[1].until((user) => user?.name, null)]);
    await server.system.putUser("bo", { name: "Bob" });
    gate.cut();
    await inbox.until(({ conversations }) => conversations.find(({ id }) => id === "c1").title, "Bob");
  });

  await t.test("a title says when it does not name every member", async () => {
    await server.system.createConversation({ kind: "group", id: "many", members: ["ann", "bo", "w", "x", "y"] });
    const title = ({ conversations }) => conversations.find(({ id }) => id === "many")?.title;
    await inbox.until(title, "Bob, w, x, y");
    await server.system.addMembers("many", ["z"]);
    await inbox.until(title, "Bob, w, x, y, …");
  });

  await t.test("a write with a wrong argument is refused by name, and queues nothing", async () => {
    for (const draft of [undefined, 5, { text: { nested: true } }])
      await assert.rejects(store.send("team", draft), /TypeError: a draft/);
    for (const write of ["edit", "recall", "hide", "react", "unreact", "pin", "unpin"])
      await assert.rejects(store[write]("team", first.seq), /TypeError: this takes a message/);
    assert.deepEqual(store.unsent.getSnapshot(), []);
  });
});

test("the inbox counts and opens conversations that are beyond its first page", async (t) => {
  const { server, bo, open, requests, store: early } = await withStore(t);
  await early.close();
  await bo.sendMessage("team", { text: "unread" });
  const create = (id) => server.system.createConversation({ kind: "group", id, members: ["ann"] });
  for (const id of ["opened", "left", "paged"]) await create(id);
  for (const _ of range(1, 10)) await Promise.all(range(1, 20).map(() => create()));
  const store = open();
  const inbox = watch(store.inbox);
  await inbox.until(
    ({ conversations, unread, hasMore }) => [conversations.length, unread.messages, hasMore],
    [201, 1, true],
  );
  await watch(store.conversation("opened")).until(({ conversation }) => conversation?.id, "opened");
  const absent = watch(store.conversation("absent"));
  await absent.until(same, { conversation: undefined, isLoaded: true, error: undefined });

  const page = requests.hold("answer", /cursor=/);
  const more = inbox.loadMore();
  await page.reached();
  await server.system.removeMember("left", "ann");
  await create("absent");
  await absent.until(({ conversation }) => conversation?.id, "absent");
  await page.release();
  await more;
  const ids = inbox.now().conversations.map(({ id }) => id);
  assert.deepEqual([ids.includes("paged"), ids.includes("left"), inbox.now().hasMore], [true, false, false]);
});

test("a window is bounded, keeps the reader's place, and goes to the latest while a page loads", async (t) => {
  const { bo, store, requests } = await withStore(t);
  for (const _ of range(1, 12)) await Promise.all(range(1, 30).map(() => bo.sendMessage("team", { text: "old" })));
  await watch(store.inbox).until(({ unread }) => unread.messages, 360);
  const log = watch(store.messages("team"));
  const extent = ({ messages, hasOlder, hasNewer }) => [hasOlder, messages[0]?.seq, messages.at(-1)?.seq, hasNewer];
  await log.until(extent, [true, 312, 361, false]);
  for (const _ of range(1, 5)) await log.loadOlder();

  // This page would push the latest messages out.
  const page = requests.hold("answer", /before=/);
  const older = log.loadOlder();
  await log.jump();
  await page.release();
  await older;
  assert.deepEqual(extent(log.now()), [true, 62, 361, false]);

  await bo.sendMessage("team", { text: "followed" });
  await log.until(extent, [true, 63, 362, false]);
  log.follow(false);
  await bo.sendMessage("team", { text: "not followed" });
  await log.until(extent, [true, 63, 362, true]);
  await log.jump(5);
  assert(log.now().messages.some(({ seq }) => seq === 5) && log.now().hasNewer);

  const latest = requests.hold("answer", /messages\?limit/);
  const jumped = log.jump();
  await latest.reached();
  await bo.recallMessage("team", 363);
  await bo.sendMessage("team", { text: "meanwhile" });
  await watch(store.inbox).until(({ conversations }) => conversations[0].last_message.text, "meanwhile");
  await latest.release();
  await jumped;
  assert.deepEqual(texts(log.now()).slice(-3), ["followed", undefined, "meanwhile"]);
});

test("members, receipts and what else changes around the messages", async (t) => {
  const { server, ann, bo, store, open } = await withStore(t);
  const { system } = server;
  const cy = await server.user("cy");
  const [log, members, team] = [store.messages("team"), store.members("team"), store.conversation("team")].map(watch);
  const message = await ann.sendMessage("team", { text: "apple one" });
  await log.until(texts, ["apple one"]);

  await t.test("one who joins later has not read it, and joins and leaves are the same after a reload", async () => {
    const receipts = watch(store.receipts("team", message.seq));
    await ann.addMembers("team", ["cy"]);
    await members.until((snapshot) => snapshot.members.length, 3);
    assert.deepEqual(receipts.now(), []);
    await bo.markRead("team", message.seq);
    await receipts.until(same, ["bo"]);
    await cy.removeMember("team", "cy");
    const lines = ({ memberEvents }) => memberEvents.map(({ type, actor, users }) => `${actor} ${type} ${users}`);
    const { memberEvents } = await log.until(lines, ["ann member.added cy", "cy member.removed cy"]);
    await watch(open().messages("team")).until((snapshot) => snapshot.memberEvents, memberEvents);
  });

  await t.test("a thread works without its root", async () => {
    const root = await bo.sendMessage("team", { text: "root" });
    await ann.hideMessages("team", [root.seq]);
    const thread = watch(store.messages("team", root.seq));
    await thread.until(loaded);
    await bo.sendMessage("team", { text: "reply", thread: root.seq });
    await store.send("team", { text: "answer", thread: root.seq });
    await thread.until(texts, ["reply", "answer"]);
    await watch(open().messages("team", root.seq)).until(texts, ["reply", "answer"]);
    await watch(store.message("team", root.seq)).until(same, { message: undefined, isLoaded: true });
  });

  await t.test("typing, presence and blocks", async (t) => {
    const [typing, presence, blocks] = [store.typing("team"), store.presence("bo"), store.blocks].map(watch);
    const other = startClient(t, server.url, bo.token);
    await presence.until((seen) => seen?.online);
    await other.ready;
    other.signal("team", "typing");
    await typing.until(same, ["bo"]);
    const { seq } = await other.send("team", "typed");
    await log.until(({ messages }) => messages.at(-1).seq, seq);
    assert.deepEqual(typing.now(), []);
    store.sendTyping("team");
    await eventually(() => other.seen.signals.some(({ name }) => name === "typing"));
    await ann.blockUser("cy");
    await store.block("bo");
    blocks.unsubscribe();
    const again = watch(store.blocks);
    await again.until(({ users }) => users, ["bo", "cy"]);
    await store.unblock("bo");
    assert.deepEqual(again.now().users, ["cy"]);
  });

  await t.test("a silence ends by the clock", async (t) => {
    await system.updateMember("team", "bo", { role: "owner" });
    const until = Date.now() + 3_600_000;
    await system.updateMember("team", "ann", { silenced_until: new Date(until).toISOString() });
    const silenced = (snapshot) => snapshot.members.some(({ isSilenced }) => isSilenced);
    await Promise.all([
      team.until(({ conversation }) => whyCannotPost(conversation), "silenced"),
      members.until(silenced),
    ]);
    // The last change is a second before the end, so only the store's own timer can tell of that.
    const ahead = until - 1000 - Date.now();
    t.mock.method(store.client, "serverNow", () => Date.now() + ahead);
    store.learnUsers([]);
    await Promise.all([team.until(({ conversation }) => !whyCannotPost(conversation)), members.until(silenced, false)]);
  });

  await t.test("a hit follows edits, and goes when it no longer matches or the user is removed", async () => {
    const sent = [
      await bo.sendMessage("team", { text: "apple two" }),
      await bo.sendMessage("team", { text: "apple three" }),
    ];
    await eventually(async () => (await ann.search({ q: "apple" })).items.length === 3);
    const hits = watch(store.search("apple"));
    await hits.until(texts, ["apple three", "apple two", "apple one"]);
    await bo.editMessage("team", sent[0].seq, { text: "apples, edited" });
    await bo.editMessage("team", sent[1].seq, { text: "pear" });
    await hits.until(texts, ["apples, edited", "apple one"]);
    await system.removeMember("team", "ann");
    await Promise.all([hits.until(texts, []), log.until(texts, []), team.until(({ conversation }) => !conversation)]);
  });
});

test("a closed store leaves no timer", async (t) => {
  const { server, ann, bo } = await withStore(t);
  await ann.updateConversation("team", { message_ttl_seconds: 3600 });
  await bo.sendMessage("team", { text: "expiring" });
  const script = `
    import { Store } from "./static/sdk/store.js";
    const store = new Store({ url: "${server.url}", token: "${ann.token}" });
    const log = store.messages("team");
    for (const source of [store.members("team"), store.presence("ann")]) source.subscribe(() => {});
    await new Promise((resolve) => log.subscribe(() => log.getSnapshot().isLoaded && resolve()));
    await store.updateSettings("team", {});
    store.search("late").subscribe(() => {});
    store.connection.subscribe(() => console.log(store.connection.getSnapshot().state));
    await store.close();`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", script], {
    cwd: ROOT,
    timeout: 25_000,
  });
  assert.equal(stdout, "closed\n");
});

test("a presence that is withdrawn with no signal goes within a minute, and asking again is paced", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
  let visible = [{ user: "bo", online: true }];
  const watch = t.mock.fn(async () => {
    for (const { user, ...data } of visible) presences.note(user, data);
    return visible;
  });
  const presences = new Presences({ client: { watch }, clock: new Clock(Date.now), changed() {} });
  const pass = (ms) => setImmediate(t.mock.timers.tick(ms));
  presences.wanted.open("bo").refCount++;
  presences.reconcile();
  await pass(0);
  assert(presences.known.get("bo").online);
  visible = [];
  await pass(60_000);
  assert.equal(presences.known.has("bo"), false);
  for (let message = 0; message < 30; message++) {
    presences.noteActive("bo");
    await pass(100);
  }
  assert.equal(watch.mock.callCount(), 3);
});

test("an expiry that is years away sets no timer that would overflow", (t) => {
  const timers = t.mock.method(globalThis, "setTimeout", () => undefined);
  new Clock(Date.now).sweep(
    (isPast) => assert.equal(isPast("2099-01-01T00:00:00Z"), false),
    () => {},
  );
  assert(timers.mock.calls[0].arguments[1] < 2 ** 31);
});
