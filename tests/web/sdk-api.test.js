// Every operation of the OpenAPI document has a method, and each is called here.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Api, everyItem } from "../../static/sdk/tidings.js";
import { startClient } from "./support/client.js";
import { expoToken, startExpo } from "./support/push.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

/** Probes are for balancers, and `Tidings` opens the socket. */
const WITHOUT_METHOD = ["healthz", "readyz", "open_socket"];
/** These call an operation that has another name. */
const SHORTHANDS = ["findUser", "purgeConversation", "streamMessage"];
/** An operation whose method has a shorter name. */
const RENAMED = { append_to_message: "append_message" };
const AWKWARD = "auth0|b/o?#%é";

const pluck = ({ items }, field) => items.map((item) => item[field]);

test("the library covers the whole API", async (t) => {
  const { settings } = await startExpo(t);
  const server = await Server.start(t, { ...settings, ACCOUNTS__ENABLED: "true", USERS_MAY__SEARCH_USERS: "true" });
  const called = new Set();
  const noting = (api) =>
    new Proxy(api, {
      get:
        (_, name) =>
        (...values) =>
          called.add(name) && api[name](...values),
    });
  const [ann, bo] = [noting(await server.user("ann")), noting(await server.user(AWKWARD))];
  const [system, admin] = [noting(server.system), noting(server.admin)];
  const { id } = await ann.createConversation({ kind: "group", name: "Ours" });

  await t.test("accounts and users", async () => {
    assert.equal((await ann.getFeatures()).accounts, true);
    const credentials = { username: "cy", password: "long enough" };
    const { user } = await ann.register(credentials);
    const { refresh_token } = await ann.refresh((await ann.logIn(credentials)).refresh_token);
    await ann.logOut(refresh_token);
    await assert.rejects(ann.refresh(refresh_token), { code: "unauthenticated", status: 401, traceId: /^\w{32}$/ });

    await system.changePassword(user, { password: "another one" });
    assert.equal((await ann.findUser("CY")).id, user);

    assert.equal((await bo.putUser(AWKWARD, { name: "Bo" })).name, "Bo");
    assert.deepEqual(await ann.getUser(AWKWARD), await bo.getMe());
    assert.deepEqual(pluck(await ann.listUsers({ id: ["ann", AWKWARD] }), "name").sort(), ["Bo", "ann"]);
    const cy = new Api({ url: server.url, token: (await system.issueToken(user, { ttl_seconds: 60 })).token });
    await system.revokeTokens(user);
    await assert.rejects(cy.getMe(), { code: "token_revoked" });
    assert.match(await (await system.exportUser(user)).text(), /"cy"/);
    await system.eraseUser(user);
    await eventually(() => assert.rejects(system.getUser(user), { code: "user_not_found" }));

    await ann.blockUser(AWKWARD);
    assert.deepEqual(pluck(await ann.listBlocks(), "user"), [AWKWARD]);
    await ann.unblockUser(AWKWARD);
    await startClient(t, server.url, server.token("ann"), { device: "a/b" }).ready;
    assert.deepEqual(pluck(await ann.getPresence(["ann"]), "online"), [true]);
    assert.deepEqual(pluck(await ann.listOwnDevices(), "device"), ["a/b"]);
    await ann.removeDevice("a/b");
    assert.deepEqual([(await admin.listDevices("ann")).items, (await ann.listBlocks()).items], [[], []]);
  });

  await t.test("notifications", async () => {
    await bo.registerPush("a/b", expoToken("bo"));
    assert.deepEqual(pluck(await bo.listOwnDevices(), "push"), [{ provider: "expo" }]);
    assert.deepEqual((await admin.notifyUser(AWKWARD)).items, [{ device: "a/b", provider: "expo", state: "accepted" }]);
    await bo.unregisterPush("a/b");
    assert.deepEqual((await admin.notifyUser(AWKWARD)).items, []);
    await bo.updateNotificationPreferences({ level: "none" });
    assert.equal((await bo.getNotificationPreferences()).level, "none");
  });

  await t.test("members, messages and files", async () => {
    await ann.addMembers(id, [AWKWARD]);
    assert.equal((await ann.updateMember(id, AWKWARD, { role: "admin" })).role, "admin");
    const members = [];
    for await (const member of everyItem((paging) => ann.listMembers(id, { ...paging, limit: 1 })))
      members.push(member.role);
    assert.deepEqual(members, ["owner", "admin"]);
    assert.equal((await bo.updateConversation(id, { name: null })).name, null);

    const file = await ann.uploadFile(id, new Blob(["bytes"], { type: "text/plain" }), "a&b.txt");
    const { seq } = await ann.sendMessage(id, { text: "hullo", attachments: [{ id: file.id }] });
    assert.equal((await bo.getFile(file.id)).name, "a&b.txt");
    assert.equal(await (await bo.downloadFile(file)).text(), "bytes");
    await ann.editMessage(id, seq, { text: "hello" });
    await eventually(async () => (await bo.search({ q: "hello" })).items.length === 1);
    await Promise.all([bo.addReaction(id, seq, "#️⃣"), bo.pinMessage(id, seq)]);
    assert.deepEqual((await ann.listReactions(id, seq)).items, [{ user: AWKWARD, emoji: "#️⃣" }]);
    assert.deepEqual(pluck(await ann.listPins(id), "seq"), [seq]);
    await Promise.all([bo.removeReaction(id, seq, "#️⃣"), bo.unpinMessage(id, seq)]);
    const { text, reactions, pinned } = await bo.getMessage(id, seq);
    assert.deepEqual([text, reactions, pinned], ["hello", undefined, undefined]);

    assert.equal((await bo.getUnread()).messages, 1);
    await bo.markRead(id, seq);
    assert.deepEqual(pluck(await ann.listReceipts(id, seq), "read"), [true]);
    assert.equal((await bo.updateSettings(id, { archived: true })).archived, true);
    assert.deepEqual(pluck(await bo.listConversations({ archived: true }), "id"), [id]);
    await bo.sendSignal(id, { name: "typing" });
    assert.deepEqual(pluck(await bo.listEvents(id, { after: seq, limit: 1 }), "type"), ["message.edited"]);
    assert.deepEqual(pluck(await bo.sync({ after: 0, limit: 1, wait: 1 }), "type"), ["member.added"]);

    await ann.recallMessage(id, seq);
    assert((await bo.listMessages(id, { seqs: [seq, 1] })).items[0].recalled_at);
    await Promise.all([bo.hideMessages(id, [seq]), ann.clearHistory(id)]);
    assert.deepEqual([(await ann.listMessages(id)).items, (await bo.listMessages(id)).items], [[], []]);
  });

  await t.test("the operator's routes", async () => {
    const [{ seq }] = (await admin.findMessages({ sender: "ann" })).items;
    assert.equal((await admin.traceMessage(id, seq)).recipients.length, 2);
    assert((await admin.findUsers("ann")).items.some((user) => user.id === "ann"));
    assert.equal((await admin.getStatus()).dependencies.database.state, "up");
    const [job] = (await admin.listJobs({ state: "done", destination: "push" })).items;
    assert.equal((await admin.replayJobs({ ids: [job.id], dry_run: true })).jobs, 1);
    await assert.rejects(admin.discardJobs([job.id]), { message: /dead/ });
    assert.equal((await admin.listActions({ limit: 1 })).items[0].key, "admin");
    assert.deepEqual((await admin.audit()).violations, []);
    assert((await admin.reindex()).total > 0);
    assert.match(await admin.getMetrics(), /^tidings_messages_persisted_total\S* 1$/m);
    assert(Object.keys(await admin.getDiagnostics()).length > 0);
  });

  await t.test("import and export", async () => {
    const created_at = "2021-03-04T05:06:07.000Z";
    await system.createConversation({ kind: "group", id: "old", created_at });
    const message = { client_id: "m1", sender: "ann", text: "then", created_at };
    assert.deepEqual(await system.importMessages("old", [message, message]), { imported: 1, skipped: 1 });
    const { conversation } = await system.findImported({ conversation_id: "old", client_ids: ["m1", "m2"] });
    assert.deepEqual(Object.keys(conversation.messages), ["m1"]);
    const exported = [];
    for (let page = {}; page.next !== null; exported.push(...page.messages))
      page = await system.exportInstallation({ cursor: page.next });
    assert.equal(exported.find(({ id }) => id === "m1").text, "then");
  });

  await t.test("joining, contacts and moderation", async () => {
    const club = await ann.createConversation({ kind: "channel", name: "Club", join: "open" });
    assert.deepEqual(pluck(await bo.listDirectory({ q: "club" }), "id"), [club.id]);
    await bo.joinConversation(club.id);
    const { seq } = await bo.sendMessage(club.id, { text: "spam" });
    await bo.addReaction(club.id, seq, "👍");
    await ann.removeReaction(club.id, seq, "👍", { user: AWKWARD });
    const open = await ann.sendMessage(club.id, { streaming: true });
    assert.deepEqual(await ann.appendMessage(club.id, open.seq, { offset: 0, text: "é" }), {
      state: "open",
      length: 2,
    });
    assert.deepEqual(await bo.stopMessage(club.id, open.seq), { state: "stopped", length: 2 });
    assert.equal((await ann.streamMessage(club.id, ["a", "b"])).text, "ab");
    const { items } = await ann.listMessages(club.id, { sender: AWKWARD, recalled: false });
    assert.deepEqual([items.length, items[0].reactions], [1, undefined]);
    const report = await ann.reportMessage(club.id, seq, { reason: "advert" });
    assert.equal((await ann.updateReport(report.id, { state: "actioned" })).state, "actioned");
    assert.deepEqual(pluck(await system.listReports({ state: "actioned" }), "id"), [report.id]);

    const { code } = await ann.createInvite(club.id, { max_uses: 2 });
    await ann.banMember(club.id, AWKWARD);
    assert.deepEqual(pluck(await ann.listBans(club.id), "user"), [AWKWARD]);
    await ann.unbanMember(club.id, AWKWARD);
    assert.equal((await bo.previewInvite(code)).conversation.is_member, false);
    assert.equal((await bo.acceptInvite(code)).member_count, 2);
    assert.deepEqual(pluck(await ann.listInvites(club.id), "uses"), [1]);
    await ann.withdrawInvite(club.id, code);
    await assert.rejects(bo.previewInvite(code), { code: "not_found" });

    await ann.addContact(AWKWARD);
    assert.deepEqual(pluck(await bo.listContacts({ state: "incoming" }), "user"), ["ann"]);
    await ann.removeContact(AWKWARD);
    assert.deepEqual((await bo.listContacts()).items, []);
  });

  await t.test("an id is never taken for part of the route", async () => {
    for (const user of ["..", ".", "", undefined]) await assert.rejects(ann.removeMember(id, user), /cannot be an id/);
    await ann.removeMember(id, AWKWARD);
    assert.equal((await ann.getConversation(id)).member_count, 1);
    await ann.dissolveConversation(id);
    await assert.rejects(ann.getConversation(id), { code: "conversation_not_found" });
    await system.purgeConversation(id);
  });

  const { paths } = await (await fetch(`${server.url}/openapi.json`)).json();
  const operations = Object.values(paths)
    .flatMap(Object.values)
    .map((operation) => operation.operationId);
  const methods = operations
    .filter((name) => !WITHOUT_METHOD.includes(name))
    .map((name) => (RENAMED[name] ?? name).replace(/_(.)/g, (_, first) => first.toUpperCase()));
  assert.deepEqual([...called].sort(), [...methods, ...SHORTHANDS].sort());
});
