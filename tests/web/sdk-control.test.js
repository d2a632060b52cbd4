// What an app's backend controls: API keys, queries, tenants, passwords, the before-write hook and retention.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";
import { memoryStorage } from "../../static/sdk/storage.js";
import { Account, Api, everyItem, isExpiredBy } from "../../static/sdk/tidings.js";
import { history, startClient } from "./support/client.js";
import { REFUSAL, startHook } from "./support/hook.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const CREDENTIALS = { username: "ann", password: "long enough" };

/** Through pages of one item. */
async function idsOf(list) {
  const ids = [];
  for await (const { id } of everyItem((paging) => list({ ...paging, limit: 1 }))) ids.push(id);
  return ids;
}

function tenantToken(server, sub, tenant, seconds) {
  const iat = Math.floor(Date.now() / 1000);
  const parts = [{ alg: "HS256" }, { sub, tenant, iat, exp: iat + seconds }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", server.settings.JWT_SECRET).update(signed).digest("base64url")}`;
}

test("a key acts as a user, with only that user's rights, and the log says so", async (t) => {
  const server = await Server.start(t);
  const { system, admin } = server;
  const id = "auth0|b/o?#%41é漢";
  const user = await server.user(id);
  await system.createConversation({ kind: "group", id: "theirs" });
  await system.createConversation({ kind: "group", id: "ours", members: [id] });
  const acting = system.asUser(id);
  assert.equal((await acting.sendMessage("ours", { text: "hi" })).sender, id);
  await assert.rejects(acting.getConversation("theirs"), { code: "conversation_not_found" });
  assert.equal((await system.getConversation("theirs")).id, "theirs");
  await assert.rejects(system.asUser("nobody").getMe(), { code: "user_not_found" });
  await assert.rejects(user.asUser(id).getMe(), { reason: "role" });
  for (const missing of [undefined, null, ""]) assert.throws(() => system.asUser(missing), /cannot be an id/);

  const first = await admin.actions({ key: "admin", user: id, limit: 1 });
  const second = await admin.actions({ key: "admin", user: id, cursor: first.next });
  assert.deepEqual(
    [...first.items, ...second.items].map(({ action, conversation_id }) => [action, conversation_id]),
    [
      ["user.act_as", "theirs"],
      ["user.act_as", "ours"],
    ],
  );
  assert.deepEqual((await admin.actions({ key: "other" })).items, []);
});

test("users and conversations are listed by tenant, member, kind and metadata", async (t) => {
  const server = await Server.start(t);
  const { system } = server;
  const [ann] = [await server.user("ann", "Ann"), await server.user("bo"), await server.user("cy")];
  assert.equal((await system.setTenant("ann", "acme")).name, "Ann");
  await system.setTenant("bo", "acme");
  await system.setTenant("cy", "acme");
  assert.equal((await system.setTenant("cy", null)).tenant, undefined);
  await assert.rejects(system.setTenant("cy"), { code: "invalid_request" });
  const users = (query) => idsOf((paging) => system.listUsers({ ...query, ...paging }));
  assert.deepEqual(await users(), ["ann", "bo", "cy"]);
  assert.deepEqual(await users({ tenant: "acme" }), ["ann", "bo"]);
  assert.deepEqual(await users({ tenant: null }), ["cy"]);
  assert.deepEqual(await users({ id: [] }), []);

  await system.createConversation({ kind: "group", id: "a", members: ["ann", "bo"], metadata: { order: 1, s: "a&b" } });
  await system.createConversation({ kind: "channel", id: "b", members: ["ann"], metadata: { order: "1" } });
  await system.createConversation({ kind: "group", id: "c", members: ["cy"] });
  const found = (query, api = system) => idsOf((paging) => api.listConversations({ ...query, ...paging }));
  assert.deepEqual(await found(), ["c", "b", "a"]);
  assert.deepEqual(await found({ member: "bo" }), ["a"]);
  assert.deepEqual(await found({ kind: "group", tenant: "acme" }), ["a"]);
  assert.deepEqual(await found({ tenant: null }), ["c"]);
  assert.deepEqual(await found({ metadata: { order: 1, s: "a&b" } }), ["a"]);
  assert.deepEqual(await found({ metadata: { order: "1" } }, ann), ["b"]);
  await assert.rejects(system.setTenant("ann", "other"), { code: "conflict" });

  await system.sendMessage("b", { text: "unread" });
  const empty = await ann.listConversations({ unread: false, limit: 1 });
  assert(empty.items.length === 0 && empty.next);
  assert.deepEqual(await found({ unread: false }, ann), ["a"]);
});

test("a token for another tenant closes the client, and no other is asked for", async (t) => {
  const server = await Server.start(t);
  await server.system.setTenant("ann", "acme");
  await server.system.createConversation({ kind: "group", members: ["ann"] });
  let asked = 0;
  const wrong = () => ++asked && tenantToken(server, "ann", "other", 600);
  await assert.rejects(new Api({ url: server.url, token: wrong }).getMe(), { status: 403, reason: "tenant" });
  await assert.rejects(startClient(t, server.url, wrong).ready, { reason: "tenant" });
  assert.equal(asked, 2);

  const client = startClient(t, server.url, (stale) => (stale ? wrong() : tenantToken(server, "ann", "acme", 8)));
  await client.ready;
  await eventually(() => client.state === "closed");
  assert.deepEqual([client.seen.states.at(-1), asked], ["closed: forbidden", 3]);
});

test("only a key registers while registration is closed", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", ACCOUNTS__REGISTRATION: "closed" });
  const [stranger, bo] = [new Api({ url: server.url }), await server.user("bo")];
  assert.equal((await stranger.getFeatures()).registration, false);
  for (const api of [stranger, bo]) await assert.rejects(api.register(CREDENTIALS), { reason: "setting" });
  const { user } = await server.system.register(CREDENTIALS);
  assert.equal((await stranger.logIn(CREDENTIALS)).user, user);
  assert.deepEqual([(await bo.findUser("Ann")).id, await bo.findUser("an")], [user, undefined]);
  await assert.rejects(server.system.findUser(undefined), { code: "invalid_request" });
});

test("a password change keeps the calling login and ends the others", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true" });
  const [own, other] = [0, 1].map(() => new Account({ url: server.url, storage: memoryStorage() }));
  await own.register(CREDENTIALS);
  await other.logIn(CREDENTIALS);
  const [here, there] = [own, other].map((account) => startClient(t, server.url, account.token));
  await Promise.all([here.ready, there.ready]);
  const [token, password] = [await own.token(), "a better one"];

  await assert.rejects(own.changePassword({ password, current_password: "a wrong guess" }), { reason: "password" });
  await own.changePassword({ password, current_password: CREDENTIALS.password });
  await eventually(() => there.state === "closed");
  assert.equal(other.user, undefined);
  const { id } = await here.createConversation({ kind: "group" });
  await here.send(id, "still here");
  await here.hears(id, "still here");
  assert.deepEqual([here.seen.states, await own.token()], [["online"], token]);
  assert.equal((await new Api({ url: server.url, token: await own.token(token) }).getMe()).id, own.user);
  await assert.rejects(other.logIn(CREDENTIALS), { status: 401 });
  await other.logIn({ ...CREDENTIALS, password });
});

test("a refusal reaches the app after one try, and a hook that is down only delays a send", async (t) => {
  const hook = await startHook(t);
  const server = await Server.start(t, hook.settings);
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
  const refusals = [];
  const ann = startClient(t, server.url, server.token("ann"), { onRefused: (_, error) => refusals.push(error.detail) });
  const [refused, replaced] = [ann.send("chat", "call 5550100"), ann.send("chat", "darn it")];
  await assert.rejects(refused, { status: 403, reason: "refused", detail: REFUSAL, message: REFUSAL });
  assert.equal((await replaced).text, "**** it");
  assert.deepEqual([hook.calls.length, refusals, ann.outgoing], [2, [REFUSAL], []]);

  hook.isDown = true;
  const delayed = ann.send("chat", "later");
  await eventually(() => hook.calls.length > 3);
  hook.isDown = false;
  assert.equal((await delayed).text, "later");
});

for (const kind of ["group", "channel"]) {
  test(`a device that was away gets a ${kind}'s expired message blank, and goes on`, async (t) => {
    const server = await Server.start(t);
    const { system } = server;
    await system.createConversation({ kind, id: "chat", members: ["ann"], message_ttl_seconds: 1 });
    const [token, storage] = [server.token("ann"), memoryStorage()];
    const first = startClient(t, server.url, token, { storage });
    await first.ready;
    await eventually(() => first.seen.resets === 1);
    await first.close();
    const { seq, created_at, expires_at } = await system.sendMessage("chat", { text: "secret" });
    assert.equal(Date.parse(expires_at) - Date.parse(created_at), 1000);
    await eventually(async () => (await system.listEvents("chat", { after: seq })).items.length > 0);
    await system.updateConversation("chat", { message_ttl_seconds: null });
    const kept = await system.sendMessage("chat", { text: "kept" });

    const second = startClient(t, server.url, token, { storage });
    await second.hears("chat", "kept");
    const [created, expired] = second.seen.events.filter((event) => event.seq >= seq);
    assert.deepEqual([created.type, created.data, second.seen.resets], ["message.created", {}, 0]);
    assert.deepEqual([isExpiredBy(expired, seq), isExpiredBy(expired, kept.seq)], [true, false]);
    assert.equal((await second.getUnread()).messages, 1);
  });
}

test("a purge deletes what a dissolution keeps", async (t) => {
  const { system } = await Server.start(t);
  await system.createConversation({ kind: "group", id: "chat" });
  await system.sendMessage("chat", { text: "evidence" });
  await system.dissolveConversation("chat");
  assert.equal((await history(system, "chat")).length, 1);
  await system.purgeConversation("chat");
  await assert.rejects(history(system, "chat"), { code: "conversation_not_found" });
});
