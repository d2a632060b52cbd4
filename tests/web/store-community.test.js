// The store's directory, invites, contacts, bans and reports, and what purges, forwards and slow mode do to it.

import assert from "node:assert/strict";
import { test } from "node:test";
import * as rules from "../../static/sdk/store.js";
import { range, startClient } from "./support/client.js";
import { watch, withStore } from "./support/store.js";
import { eventually } from "./support/waiting.js";

const pluck = (list, field) => (snapshot) => snapshot[list].map((item) => item[field]);
const texts = pluck("messages", "text");
const isLoaded = (snapshot) => snapshot.isLoaded;
const inMs = (ms) => new Date(Date.now() + ms).toISOString();

test("a user finds conversations and people", async (t) => {
  const { server, ann, bo, gate, store } = await withStore(t);
  const { system } = server;
  const cy = await server.user("cy", "Cy");

  await t.test("the directory pages, searches, and follows the user's joins", async () => {
    const open = (id, more) => system.createConversation({ kind: "channel", id, name: id, join: "open", ...more });
    await open("garden", { description: "Roses and weeds", members: ["bo"] });
    await Promise.all(range(1, 52).map((n) => open(`room${n}`)));
    const [all, found] = [watch(store.directory()), watch(store.directory(" roses "))];
    await all.until(({ conversations, hasMore }) => [conversations.length, hasMore], [50, true]);
    await all.loadMore();
    assert.deepEqual([new Set(pluck("conversations", "id")(all.now())).size, all.now().hasMore], [53, false]);
    await found.until(pluck("conversations", "is_member"), [false]);

    await store.join("garden");
    assert.equal(store.conversation("garden").getSnapshot().conversation.description, "Roses and weeds");
    await found.until(pluck("conversations", "is_member"), [true]);
    await ann.removeMember("garden", "ann");
    await all.until(({ conversations }) => [conversations.length, conversations[0].is_member], [53, false]);
    await system.banMember("garden", "ann");
    await assert.rejects(store.join("garden"), { reason: "banned" });
  });

  await t.test("invites follow their use, their withdrawal and their expiry", async () => {
    const invites = watch(store.invites("team"));
    const twice = await store.createInvite("team", { max_uses: 2 });
    await invites.until(pluck("invites", "uses"), [0]);
    await cy.acceptInvite(twice.code);
    await invites.until(pluck("invites", "uses"), [1]);
    await ann.withdrawInvite("team", twice.code);
    await invites.until(pluck("invites", "code"), []);
    await watch(store.invite(twice.code)).until(({ isLoaded, invite }) => isLoaded && !invite);
    await ann.removeMember("team", "cy");

    await system.createConversation({ kind: "group", id: "club", name: "Club", owner: "bo" });
    const { code } = await bo.createInvite("club");
    const preview = watch(store.invite(code));
    await preview.until(({ invite }) => invite?.conversation.is_member, false);
    assert.equal((await store.acceptInvite(code)).id, "club");
    await preview.until(({ invite }) => invite?.conversation.is_member);

    await store.createInvite("team", { expires_at: inMs(2000) });
    await invites.until(({ invites }) => invites.length, 1);
    await invites.until(({ invites }) => invites.length, 0);
  });

  await t.test("contacts follow events, also those that were missed, and bring profiles", async () => {
    const dee = await server.user("dee", "Dee");
    const device = startClient(t, server.url, dee.token);
    const [contacts, profile] = [watch(store.contacts), watch(store.user("dee"))];
    await Promise.all([contacts.until(isLoaded), profile.until((user) => user?.name, null), device.ready]);
    await store.addContact("dee");
    await contacts.until(pluck("contacts", "state"), ["outgoing"]);
    await dee.addContact("ann");
    await contacts.until(pluck("contacts", "state"), ["accepted"]);
    await profile.until((user) => user?.name, "Dee");
    const seen = () => device.seen.events.map(({ type, conversation_id, data }) => [type, conversation_id, data.state]);
    const expected = ["incoming", "accepted"].map((state) => ["contact.updated", undefined, state]);
    await eventually(() => assert.deepEqual(seen(), expected));

    gate.port = undefined;
    gate.cut();
    await Promise.all([dee.blockUser("ann"), cy.addContact("ann")]);
    gate.port = server.port;
    store.client.reconnect();
    await contacts.until(({ contacts }) => contacts, [{ user: "cy", state: "incoming" }]);
    await store.removeContact("cy");
    await contacts.until(({ contacts }) => contacts, []);
  });
});

test("a moderator goes from a report to a clean conversation", async (t) => {
  const { server, ann, bo, store } = await withStore(t);
  const { system } = server;
  const spammer = await server.user("spammer");
  await ann.addMembers("team", ["spammer"]);
  const hello = await bo.sendMessage("team", { text: "hello" });
  const root = await spammer.sendMessage("team", { text: "spam root" });
  await bo.sendMessage("team", { text: "stop it", thread: root.seq });
  const spam = await Promise.all(range(1, 60).map(() => spammer.sendMessage("team", { text: "spam" })));
  const last = spam.toSorted((a, b) => a.seq - b.seq).at(-1);
  await Promise.all([spammer, bo].map((user) => user.addReaction("team", hello.seq, "💩")));
  await ann.pinMessage("team", last.seq);

  const sources = [store.messages("team"), store.pins("team"), store.message("team", last.seq), store.inbox];
  const [log, pins, quote, inbox] = sources.map(watch);
  const [reports, bans] = [watch(store.reports()), watch(store.bans("team"))];
  await Promise.all([log, pins, quote, reports, bans].map((view) => view.until(isLoaded)));
  assert.deepEqual(new Set(texts(log.now())), new Set(["spam"]));
  await bo.reportMessage("team", last.seq, { reason: "advert" });
  await bo.reportMessage("team", root.seq, { reason: "advert too" });
  const other = await store.report(hello, "rude");
  await reports.until(pluck("reports", "reason"), ["advert", "advert too", "rude"]);

  await store.ban("team", "spammer", { purge: true });
  await log.until(texts, ["hello", undefined, "stop it"]);
  await log.until(({ messages }) => messages[0].reactions, { "💩": 1 });
  assert.equal(log.now().memberEvents.at(-1).banned, true);
  await pins.until(texts, []);
  await quote.until(({ message }) => [message.purged, message.text], [true, undefined]);
  await inbox.until(
    ({ conversations, unread }) => [conversations[0].last_message.text, unread.messages],
    ["stop it", 2],
  );
  await bans.until(({ bans }) => bans.map(({ user, purging }) => [user, purging]), [["spammer", false]]);
  await store.removeReaction(hello, "💩", "bo");
  await log.until(({ messages }) => messages[0].reactions === undefined);

  assert.equal(reports.now().reports[0].message.text, "spam");
  assert.equal(await store.resolveReportsAbout("team", "spammer"), 2);
  await reports.until(pluck("reports", "id"), [other.id]);
  const actioned = watch(store.reports({ conversation_id: "team", state: "actioned" }));
  await actioned.until(pluck("reports", "reason"), ["advert", "advert too"]);

  await system.updateMember("team", "bo", { role: "owner" });
  await system.updateMember("team", "ann", { role: "member" });
  await reports.until(({ reports }) => reports, []);
  await bans.until(({ bans, error }) => [bans, error?.reason], [[], "role"]);
  await system.updateMember("team", "ann", { role: "admin" });
  await Promise.all([
    reports.until(pluck("reports", "id"), [other.id]),
    bans.until(pluck("bans", "user"), ["spammer"]),
  ]);
  await store.unban("team", "spammer");
  await bans.until(({ bans }) => bans, []);
});

test("the queue forwards, and waits out slow mode", async (t) => {
  const items = new Map();
  const storage = {
    getItem: items.get.bind(items),
    setItem: items.set.bind(items),
    removeItem: items.delete.bind(items),
  };
  const { server, bo, gate, open, requests, store: first } = await withStore(t, { storage });
  const { system } = server;
  await system.createConversation({
    kind: "group",
    id: "slow",
    owner: "bo",
    members: ["ann"],
    slow_mode_seconds: 3600,
  });
  const original = await bo.sendMessage("team", { text: "worth passing on" });
  await first.client.ready;
  gate.port = undefined;
  gate.cut();
  await first.forward(original, "slow");
  await first.close();
  gate.port = server.port;

  const store = open();
  const [log, slow, unsent] = [store.messages("slow"), store.conversation("slow"), store.unsent].map(watch);
  await log.until(texts, ["worth passing on"]);
  const [copy] = log.now().messages;
  assert.deepEqual(copy.forwarded_from, { sender: "bo", created_at: original.created_at });
  assert.deepEqual([rules.mayEdit(copy, "ann"), rules.mayEdit(original, "bo")], [false, true]);

  const tries = () => requests.seen.filter((line) => line === "POST /v1/conversations/slow/messages").length;
  const held = (all) => all.filter(({ heldUntil }) => heldUntil).map(({ draft }) => draft.text);
  await eventually(() => store.client.state === "online" && store.client.outgoing.length === 0);
  const before = tries();
  for (const text of ["never mind", "one", "two"]) await store.send("slow", text);
  await unsent.until(held, ["never mind", "one", "two"]);
  const lateMs = Date.parse(slow.now().conversation.nextSendAt) - Date.parse(copy.created_at) - 3_600_000;
  assert(lateMs > -2000 && lateMs < 30_000, `nextSendAt is ${lateMs} ms late`);
  store.discard(unsent.now()[0]);
  await store.send("team", "elsewhere");
  await watch(store.messages("team")).until(texts, ["worth passing on", "elsewhere"]);
  assert.deepEqual([held(unsent.now()), tries() - before], [["one", "two"], 1]);
  assert.doesNotMatch([...items.values()].join(), /never mind/);

  await bo.updateConversation("slow", { slow_mode_seconds: 300 });
  await eventually(() => tries() - before === 2);
  await slow.until(({ conversation }) => {
    const waitMs = Date.parse(conversation.nextSendAt) - Date.parse(copy.created_at);
    return conversation.slow_mode_seconds === 300 && Math.abs(waitMs - 300_000) < 30_000;
  });
  await bo.updateConversation("slow", { slow_mode_seconds: 1 });
  await log.until(texts, ["worth passing on", "one", "two"]);
  await slow.until(({ conversation }) => conversation.nextSendAt === undefined);
  await bo.updateConversation("slow", { slow_mode_seconds: 600 });
  const due = new Date(Date.parse(log.now().messages[2].created_at) + 600_000).toISOString();
  await slow.until(({ conversation }) => conversation.nextSendAt >= due);

  const withdrawn = assert.rejects(store.client.send("slow", "gone"), { code: "withdrawn" });
  assert.equal(store.client.withdraw(store.client.outgoing[0]), false, "the server may have it");
  await store.send("slow", "as an admin");
  await unsent.until(held, ["gone", "as an admin"]);
  assert.equal(store.client.withdraw(store.client.outgoing[0]), true);
  await Promise.all([withdrawn, bo.updateMember("slow", "ann", { role: "admin" })]);
  await log.until(texts, ["worth passing on", "one", "two", "as an admin"]);
  await slow.until(({ conversation }) => conversation.nextSendAt === undefined);

  await bo.recallMessage("team", original.seq);
  await store.forward(original, "slow");
  await unsent.until((all) => all.map(({ error }) => error?.code), ["conflict"]);
});

test("the rules agree with the server", async (t) => {
  const settings = { LIMITS__TYPING_MEMBERS: "3", USERS_MAY__REACT: "false", USERS_MAY__ADD_MEMBERS: "false" };
  const { server, ann, store } = await withStore(t, { settings });
  const { system } = server;
  await system.createConversation({ kind: "channel", id: "news", owner: "bo", members: ["ann", "cy"] });
  const { seq } = await system.sendMessage("news", { text: "hello" });
  const { features } = await watch(store.features).until(isLoaded);
  const news = watch(store.conversation("news"));
  const isAllowed = (request) =>
    request.then(
      () => true,
      (error) => assert.equal(error.status, 403) ?? false,
    );

  async function compare(expected) {
    const { me, member_count } = await ann.getConversation("news");
    const pick = ({ conversation }) => [conversation?.me.role, conversation?.member_count];
    const { conversation } = await news.until(pick, [me.role, member_count]);
    const cases = {
      type: [rules.mayType(conversation, features), ann.sendSignal("news", { name: "typing" })],
      react: [rules.mayReact(conversation, features), ann.addReaction("news", seq, "👍")],
      invite: [rules.mayInvite(conversation, features), ann.createInvite("news")],
      moderate: [rules.mayModerate(conversation), ann.listBans("news")],
      banOwner: [rules.mayBan(conversation, { user: "bo", role: "owner" }, "ann"), ann.banMember("news", "bo")],
      banOther: [rules.mayBan(conversation, { user: "eve" }, "ann"), ann.banMember("news", "eve")],
      purge: [rules.mayPurge(conversation, features), ann.banMember("news", "eve", { purge: true })],
    };
    const outcomes = await Promise.all(Object.values(cases).map(([, request]) => isAllowed(request)));
    const names = Object.keys(cases);
    assert.deepEqual(
      [names.filter((name) => cases[name][0]), names.filter((_, at) => outcomes[at])],
      [expected, expected],
    );
  }

  await server.user("eve");
  await compare(["type"]);
  await system.addMembers("news", ["dee"]);
  await compare([]);
  await system.updateMember("news", "ann", { role: "admin" });
  await compare(["type", "moderate", "banOther", "purge"]);
});
