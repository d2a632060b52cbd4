// The store's optimistic writes, its unsent messages and its uploads.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { watch, withStore } from "./support/store.js";
import { eventually } from "./support/waiting.js";

const texts = ({ messages }) => messages.map(({ text }) => text);

test("a write shows at once, and its refusal takes back nothing else", async (t) => {
  const { server, ann, bo, store, requests } = await withStore(t);
  const [log, pins, inbox] = [store.messages("team"), store.pins("team"), store.inbox].map(watch);
  const [own, theirs] = [
    await ann.sendMessage("team", { text: "own" }),
    await bo.sendMessage("team", { text: "theirs" }),
  ];
  await Promise.all([log.until(texts, ["own", "theirs"]), pins.until(({ isLoaded }) => isLoaded)]);
  const me = () => inbox.now().conversations[0].me;

  await t.test("with events that overlap it", async () => {
    const holds = [/PATCH/, /PUT.*reactions/, /PUT.*pins/, /DELETE/].map((pattern) =>
      requests.hold("request", pattern),
    );
    const writes = [store.edit(own, { text: "edited" }), store.react(own, "❤️"), store.pin(own), store.recall(theirs)];
    const { text, reactions, my_reactions } = log.now().messages[0];
    assert.deepEqual([text, reactions, my_reactions, texts(pins.now())], ["edited", { "❤️": 1 }, ["❤️"], ["edited"]]);
    assert(inbox.now().conversations[0].last_message.recalled_at);

    await bo.addReaction("team", own.seq, "❤");
    await ann.editMessage("team", own.seq, { text: "from elsewhere" });
    await bo.editMessage("team", theirs.seq, { text: "theirs, edited" });
    await server.system.updateMember("team", "bo", { role: "owner" });
    await bo.updateMember("team", "ann", { role: "member", silenced_until: "2099-01-01T00:00:00Z" });
    await inbox.until(({ conversations }) => conversations[0].isSilenced);
    assert.deepEqual([texts(log.now()), log.now().messages[0].reactions], [["edited", undefined], { "❤": 2 }]);

    const refusals = writes.map((write) => assert.rejects(write, { code: "forbidden" }));
    await Promise.all([...holds.map((hold) => hold.release()), ...refusals]);
    assert.deepEqual(log.now().messages, (await ann.listMessages("team")).items);
    assert.deepEqual(pins.now().messages, []);
    await bo.updateMember("team", "ann", { silenced_until: null });
  });

  await t.test("writes that undo each other reach the server in order", async () => {
    const first = requests.hold("request", /PUT.*reactions/);
    const writes = [store.react(theirs, "👍"), store.unreact(theirs, "👍")];
    await first.release();
    await Promise.all(writes);
    assert.deepEqual(
      [(await ann.getMessage("team", theirs.seq)).reactions, log.now().messages[1].reactions],
      [undefined, undefined],
    );
  });

  await t.test("a read mark lowers the counts by what it covers", async () => {
    await bo.sendMessage("team", { text: "later", mentions: ["ann"] });
    await inbox.until(({ unread }) => unread, { messages: 2, mentions: 1, conversations: 1 });
    const marked = store.markRead("team", theirs.seq);
    assert.deepEqual([me().read_seq, me().unread_count, me().unread_mentions], [theirs.seq, 1, 1]);
    await marked;
    const refused = store.markRead("team", 9999);
    assert.equal(inbox.now().unread.messages, 0);
    await assert.rejects(refused, { code: "invalid_request" });
    assert.equal(inbox.now().unread.messages, 1);
  });

  await t.test("with the server away", async () => {
    await server.kill();
    const writes = [store.hide(theirs), store.updateSettings("team", { muted: true })];
    assert.deepEqual([log.now().messages.length, me().muted, inbox.now().unread.messages], [2, true, 0]);
    await Promise.all(writes.map((write) => assert.rejects(write, { code: "network" })));
    assert.deepEqual([log.now().messages.length, me().muted], [3, false]);
  });
});

test("an answered write stays while its event is late, and a late answer does not bring a hidden message back", async (t) => {
  let stream;
  const { ann, bo, store, requests } = await withStore(t, { onEvent: () => stream });
  const log = watch(store.messages("team"));
  await log.until(({ isLoaded }) => isLoaded);
  let resume;
  stream = new Promise((resolve) => {
    resume = resolve;
  });
  const message = await bo.sendMessage("team", { text: "hello" });
  await log.until(texts, ["hello"]);
  await store.react(message, "👍");
  await store.send("team", "sent");
  await log.until(
    (snapshot) => [texts(snapshot), snapshot.unsent, snapshot.messages[0].reactions],
    [["hello", "sent"], [], { "👍": 1 }],
  );
  resume();

  const answer = requests.hold("answer", /POST.*messages/);
  await store.send("team", "hidden");
  const { messages, unsent } = await log.until(texts, ["hello", "sent", "hidden"]);
  assert.deepEqual([unsent, store.unsent.getSnapshot().length], [[], 1]);
  await ann.hideMessages("team", [messages[2].seq]);
  await log.until(texts, ["hello", "sent"]);
  await answer.release();
  await eventually(() => store.unsent.getSnapshot().length === 0);
  assert.deepEqual(texts(log.now()), ["hello", "sent"]);
});

test("a refused message marks its conversation, and outlasts the store until it is sent again or discarded", async (t) => {
  let saved;
  const refused = {
    load: () => setImmediate(saved && JSON.parse(saved)),
    save: async (all) => (saved = await setImmediate(JSON.stringify(all))),
  };
  const onRefused = t.mock.fn();
  const { ann, store, open } = await withStore(t, { refused, onRefused });
  await ann.updateConversation("team", { posting: "nobody" });
  for (const text of ["one", "two"]) await store.send("team", text);
  await watch(store.inbox).until(({ conversations }) => conversations[0]?.refusedCount, 2);
  assert.equal(onRefused.mock.callCount(), 2);
  await store.close();
  await assert.rejects(store.send("team", "late"), { code: "closed" });

  const next = open();
  const log = watch(next.messages("team"));
  const { unsent } = await log.until(
    ({ unsent }) => unsent.map(({ draft, error }) => `${draft.text} ${error.code}`),
    ["one forbidden", "two forbidden"],
  );
  await ann.updateConversation("team", { posting: "members" });
  next.discard(unsent[0]);
  await Promise.all([next.resend(unsent[1]), next.resend(unsent[1])]);
  await log.until((snapshot) => [texts(snapshot), snapshot.unsent], [["two"], []]);
  await eventually(() => saved === "[]");

  await t.test("so does one that asynchronous storage fails to take", async () => {
    const setItem = async (_, value) => assert(!value.includes("unstorable"));
    const failing = open({ storage: { getItem: async () => null, setItem, removeItem: async () => {} } });
    await failing.client.ready;
    await failing.send("team", "unstorable");
    await watch(failing.unsent).until((all) => all.map(({ error }) => error?.code), ["storage"]);
  });
});

test("uploads wait their turn, can be cancelled, and go on when the connection returns", async (t) => {
  const { server, gate, store, bo } = await withStore(t);
  const uploads = watch(store.uploads("team"));
  const connection = watch(store.connection);
  await store.client.ready;
  assert.throws(() => uploads.add(new Blob(["nameless"])), { code: "invalid_request" });
  gate.port = undefined;
  gate.cut();
  await connection.until(({ state }) => state, "offline");
  for (const name of "abc") uploads.add(new File([name], name));
  uploads.add(new Blob([]), { name: "dropped" });
  uploads.remove(uploads.now()[3].id);
  await uploads.until((all) => all.map(({ error }) => error?.code), ["network", "network", "network"]);
  gate.port = server.port;
  store.client.reconnect();
  const done = await uploads.until(
    (all) => all.map((one) => `${one.attachment?.name} ${one.progress}`),
    ["a 1", "b 1", "c 1"],
  );
  assert.deepEqual(store.uploads("team", 2).getSnapshot(), []);

  await store.send("team", { attachments: done.map(({ attachment }) => ({ id: attachment.id })) });
  uploads.clear();
  assert.deepEqual(uploads.now(), []);
  await eventually(async () => assert.equal((await bo.listMessages("team")).items[0].attachments.length, 3));

  const calls = [];
  t.mock.method(store.client, "uploadFile", (...values) => new Promise(() => calls.push(values[3])));
  for (const name of "def") uploads.add(new File([name], name));
  calls[0].onProgress(1, 4);
  assert.deepEqual([calls.length, uploads.now().map(({ progress }) => progress)], [2, [0.25, 0, 0]]);
  await store.close();
  assert(calls.every(({ signal }) => signal.aborted));
});
