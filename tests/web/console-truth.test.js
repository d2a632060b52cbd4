// The console says only what is so: of people, of messages that went nowhere, and of jobs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "./support/client.js";
import { inspectBoth, openConsole, press, see, startWithDeadJobs } from "./support/console.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const verdict = (page, pattern) =>
  eventually(async () =>
    assert.match((await page.locator(".verdict").innerText()).replace(/[\u2068\u2069]/g, ""), pattern),
  );

async function find(page, fields) {
  for (const [label, text] of Object.entries(fields))
    await page.getByLabel(label, { exact: label !== "About when" }).fill(text);
  await press(page, "Find");
}

test("a message is found by names, in the stated order, with why a user did not get it", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", LIMITS__RATE: "false" });
  const { system, admin } = server;
  const { user: casey } = await system.register({ username: "casey", password: "long enough" });
  const bo = await server.user("u~1", "Bo Lind");
  await server.user("u~2", "Bo Berg");
  const members = [casey, bo.id, "u~2"];
  for (const kind of ["group", "channel"])
    await system.createConversation({ kind, id: kind, name: `The ${kind}`, members });
  const say = (conversation) => system.sendMessage(conversation, { text: "secret", sender: casey });
  await system.removeMember("group", "u~2");
  const [first, broadcast] = [await say("group"), await say("channel")];
  const page = await openConsole(t, server, "#find");
  const trace = (conversation, { seq }, user) =>
    page.goto(`${server.url}/admin#trace?${new URLSearchParams({ conversation, seq, user })}`);

  await t.test("by a username and a name", async () => {
    await find(page, { Sender: " Casey ", Recipient: "nobody" });
    await see(page, "No such recipient");
    await find(page, { Recipient: "bo" });
    await see(page, "Which recipient do you mean?");
    await inspectBoth(page, "which-user");
    await page.getByRole("link", { name: "Choose u~1" }).click();
    await see(page, "1 message, newest first.");
    await see(page.locator("table").first(), "The group");
    await inspectBoth(page, "other-messages");
  });

  await t.test("in a channel, or after a removal", async () => {
    await page.getByRole("link", { name: `Trace message ${broadcast.seq} of channel` }).click();
    await verdict(page, /stored in a channel\. Bo Lind has not read it yet/);
    await page.goBack();
    await find(page, { Recipient: "bo berg" });
    await see(page, "No such message was found in the timeline of");
    await page.getByRole("link", { name: `Trace message ${first.seq} of group` }).click();
    await verdict(page, /Bo Berg had left or been removed on .*, before it was sent/);
    await inspectBoth(page, "removed");
  });

  await t.test("to a device that is newer, or has been removed", async () => {
    const socket = await connect(t, server, bo.id, "tablet", { acks: true });
    await trace("group", first, bo.id);
    await verdict(page, /no device of Bo Lind from that time is on record.*first connected later/s);
    await inspectBoth(page, "newer-device");
    socket.close();
    await bo.markRead("group", first.seq);
    await bo.removeDevice("tablet");
    await press(page, "Refresh");
    await verdict(page, /Bo Lind has read it, though no device’s receipt is on record/);
  });

  await t.test("recalled, and expired", async () => {
    await system.recallMessage("group", first.seq);
    await press(page, "Refresh");
    await verdict(page, /It was recalled on/);
    await system.purgeConversation("group");
    await eventually(async () => (await admin.traceMessage("group", first.seq)).expired);
    await press(page, "Refresh");
    await verdict(page, /It has expired or was purged/);
    await inspectBoth(page, "expired");
  });

  await t.test("among more than 200", async () => {
    await system.createConversation({ kind: "group", id: "busy", members });
    const sent = [];
    for (let round = 0; round < 5; round++) {
      sent.push(...(await Promise.all(Array.from({ length: 50 }, () => say(round % 2 ? "channel" : "busy")))));
    }
    const times = sent.map(({ created_at }) => created_at).sort();
    const shown = () =>
      page
        .locator("table")
        .first()
        .locator("time")
        .evaluateAll((all) => all.map((one) => one.dateTime));
    await page.goto(`${server.url}/admin#find?margin=60`);
    await see(page, "200 messages, newest first. More may match");
    assert.deepEqual(await shown(), times.toReversed().slice(0, 200));
    await page.goto(`${server.url}/admin#find?sender=casey&at=${broadcast.created_at}`);
    await see(page, "200 messages, nearest to that time first.");
    assert.deepEqual(await shown(), [broadcast.created_at, ...times.slice(0, 199)]);
  });

  await t.test("imported", async () => {
    await system.createConversation({ kind: "group", id: "old", members });
    await system.importMessages("old", [{ client_id: "m1", text: "then", created_at: "2021-03-04T12:00:00Z" }]);
    await trace("old", { seq: 3 }, bo.id);
    await verdict(page, /It was imported, and so was sent to no device\. Bo Lind can read it in their history/);
    await page.getByRole("link", { name: "All recipients" }).click();
    await verdict(page, /sent to no device\.\s+An imported message counts as read/);
    await see(page, "An imported message has no such job");
    await page.goto(`${server.url}/admin#actions`);
    await see(page, "Imported a batch of messages");
  });
});

test("a job links to its messages, a replay keeps to its count, and a removed webhook's jobs are discarded", async (t) => {
  const { server, dead } = await startWithDeadJobs(t, ["one", "two", "three"]);
  const [first] = await dead();
  const page = await openConsole(t, server, "#jobs");
  const dialog = page.getByRole("dialog");

  await press(page, "Replay all dead…");
  await see(dialog, "this would replay 3 events");
  const isWebhooks = (request) => request.postData()?.includes("webhook:backend");
  await page.route("**/outbox/replay", (route) => route.fulfill({ json: { events: 0, jobs: 0, next: null } }));
  const [request] = await Promise.all([page.waitForRequest(isWebhooks), press(dialog, "Replay")]);
  assert(request.postDataJSON().until >= first.due_at, "the replay has its dry run's end");
  await dialog.waitFor({ state: "detached" });
  await page.unrouteAll({ behavior: "wait" });

  await server.admin.replayJobs({ ids: [first.id] });
  await eventually(async () => (await server.admin.listJobs({ id: first.id })).items[0].state === "done");
  await page.getByLabel("Job id").fill(` ${first.id} `);
  await press(page, "Find");
  await see(page, "This job is done");
  await see(page, "An earlier try: it answered 500");
  assert.equal(await page.locator(".last-error").count(), 0);
  await inspectBoth(page, "one-job");
  await page.getByRole("link", { name: "message 2 of orders" }).click();
  await see(page, "Message 2 of");

  delete server.settings.WEBHOOKS;
  await server.restart("SIGTERM");
  await page.getByRole("link", { name: "Overview" }).click();
  await see(page, "webhook:backend has jobs, but is not in this replica’s settings.");
  await page.getByRole("link", { name: "See the jobs" }).click();
  await press(page, "Replay all dead…");
  await see(dialog, "webhook:backend is not in this replica's settings");
  assert.equal(await dialog.getByRole("button", { name: "Replay" }).count(), 0);
  await press(dialog, "Cancel");
  await press(page, "Discard all dead…");
  await see(dialog, "Discard 2 dead jobs?");
  await press(dialog, "Discard");
  await see(page, "No dead jobs");
});

test("a form's error goes once the server is back", async (t) => {
  const server = await Server.start(t);
  const page = await openConsole(t, server, "#maintenance");
  await server.kill();
  await press(page, "Reindex");
  const problem = page.locator("form .problem", { hasText: "cannot be reached" });
  await problem.waitFor();
  await see(page, "The console keeps trying.");
  await server.launch();
  await problem.waitFor({ state: "detached" });
});
