// The guarantee, as two people see it in their browsers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Api } from "../../static/sdk/tidings.js";
import { openPage } from "./support/browser.js";
import { box, button, choose, row, say, shows, signIn, signUp, transcript } from "./support/chat.js";
import { history } from "./support/client.js";
import { Gate } from "./support/gate.js";
import { Server } from "./support/server.js";
import { chatThroughAKill } from "./support/through-a-kill.js";
import { eventually } from "./support/waiting.js";

const stored = async (server, id) => (await history(server.system, id)).map((message) => message.text);

test("two people chat through a kill, and end with the same transcript", (t) => chatThroughAKill(t));

for (const [kind, script] of [
  ["with", ""],
  ["without", "delete Navigator.prototype.locks"],
]) {
  test(`${kind} Web Locks, each tab is a device of its own, a duplicate too, and stays it through a reload`, async (t) => {
    const server = await Server.start(t);
    const ann = await server.user("ann");
    await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
    const first = await openPage(t, `${server.url}/#conversation=chat`);
    await first.context().addInitScript(script);
    await first.reload();
    await first.getByLabel("Token").fill(ann.token);
    await first.keyboard.press("Enter");
    await box(first).waitFor();
    // Like a duplicate, a tab that a page opens starts with a copy of its sessionStorage.
    const [second] = await Promise.all([
      first.waitForEvent("popup"),
      first.evaluate(() => void window.open(location.href)),
    ]);
    await say(second, "one");
    const devices = async () => (await ann.listOwnDevices()).items.map(({ device, online }) => [device, online]);
    const before = await devices();
    assert.deepEqual(
      before.map(([, online]) => online),
      [true, true],
    );

    for (const page of [first, second]) await page.reload();
    await say(first, "two");
    for (const page of [first, second]) await shows(page, ["one", "two"]);
    await eventually(async () => assert.deepEqual(await devices(), before));
  });
}

test("tabs share a login through its renewals, send what a closed one left, and sign out together", async (t) => {
  // Without the grace, tabs that did not take turns would end the login.
  const settings = { ACCOUNTS__TOKEN_SECONDS: "4", ACCOUNTS__REFRESH_GRACE_SECONDS: "0" };
  const server = await Server.start(t, settings, ["--demo"]);
  const first = await signUp(t, server, "Ann");
  const [second, third] = [await first.context().newPage(), await first.context().newPage()];
  const refreshes = [];
  first.context().on("response", (answer) => answer.url().endsWith("/refresh") && refreshes.push(answer.status()));
  for (const page of [second, third]) await page.goto(first.url());
  await box(third).waitFor();
  await eventually(() => refreshes.length >= 2);

  await third.route("**/messages", (route) => route.abort());
  await say(third, "left behind");
  await third.close();
  await second.reload();
  for (const page of [first, second]) await shows(page, ["left behind"]);
  assert.deepEqual([...new Set(refreshes)], [200]);

  await button(first, "Account: Ann").click();
  await choose(first, "Sign out");
  for (const page of [first, second]) await page.getByLabel("Username").waitFor();
});

test("a refused message is kept with the reason until it is sent again, and a revoked token signs out", async (t) => {
  const server = await Server.start(t);
  const [ann, bo] = [await server.user("ann"), await server.user("bo")];
  const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
  const page = await signIn(t, server, ann, encodeURIComponent(id));
  await bo.blockUser("ann");
  await say(page, "hello?");
  await page.getByText(/Not sent\..*block/).waitFor();
  await box(page).fill("a draft");
  await page.reload();
  await bo.unblockUser("ann");
  await button(page, "Try again").click();
  await row(page, "hello?").getByLabel("Sent", { exact: true }).waitFor();
  assert.deepEqual(
    [await transcript(page), await stored(server, id), await box(page).inputValue()],
    [["hello?"], ["hello?"], "a draft"],
  );

  await server.system.revokeTokens("ann");
  await page.getByText(/You were signed out\..*revoked/).waitFor();
});

test("a message from before a reload that is refused before the socket is up is kept too", async (t) => {
  const server = await Server.start(t);
  const [ann, bo] = [await server.user("ann"), await server.user("bo")];
  const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
  const page = await signIn(t, server, ann, encodeURIComponent(id));
  await page.route("**/messages", (route) => route.abort());
  await say(page, "hello?");
  await bo.blockUser("ann");

  const refused = page.waitForResponse((answer) => answer.status() === 403).then((answer) => answer.finished());
  await page.route("**/sync", (route) => refused.then(() => route.continue()));
  // The new page is the first to ask for the features.
  await page.route("**/features", (route) => page.unroute("**/messages").then(() => route.continue()));
  await page.reload();
  await page.getByText(/Not sent\..*block/).waitFor();
  assert.deepEqual(await transcript(page), ["hello?"]);
});

test("who is removed and added again while offline sees what was said in between", async (t) => {
  const server = await Server.start(t);
  const bo = await server.user("bo");
  await server.system.createConversation({ kind: "group", id: "chat", members: ["bo"] });
  await server.system.sendMessage("chat", { text: "before" });
  const page = await signIn(t, server, bo, "chat");
  await shows(page, ["before"]);

  server.gate.port = undefined;
  server.gate.cut();
  const system = new Api({ url: `http://127.0.0.1:${server.port}`, token: server.adminKey });
  await system.removeMember("chat", "bo");
  await system.sendMessage("chat", { text: "between" });
  await system.addMembers("chat", ["bo"]);
  await system.sendMessage("chat", { text: "after" });
  server.gate.port = server.port;
  await row(page, "after").waitFor();
  assert.deepEqual(await transcript(page), ["before", "between", "after"]);
});

test("after the database has lost commits, the page shows what it holds now", async (t) => {
  const server = await Server.start(t);
  const ann = await server.user("ann");
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
  const post = (text) => server.system.sendMessage("chat", { text });
  await post("kept");
  const putBack = await server.copyData(t);
  // Its own gate keeps the page away while the timeline grows.
  const gate = Object.assign(await Gate.open(t), { port: server.port });
  const page = await signIn(t, gate, ann, "chat");
  await post("lost");
  await shows(page, ["kept", "lost"]);

  gate.port = undefined;
  await putBack();
  for (const text of ["new 1", "new 2"]) await post(text);
  gate.port = server.port;
  await shows(page, ["kept", "new 1", "new 2"]);
  await say(page, "live");
  await shows(page, ["kept", "new 1", "new 2", "live"]);
});

test("the page passes over events of types that it does not know", async (t) => {
  const server = await Server.start(t);
  const ann = await server.user("ann");
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
  const page = await signIn(t, server, ann, "chat");
  await page.routeWebSocket(/\/v1\/ws$/, (socket) =>
    socket.connectToServer().onMessage((text) => {
      const frame = JSON.parse(text);
      for (const event of frame.items ?? []) {
        if (event.data.message?.text === "blank") Object.assign(event, { type: "unknown", data: {} });
        if (event.data.message?.text === "newer") event.type = "message.translated";
      }
      socket.send(JSON.stringify(frame));
    }),
  );
  await page.reload();
  await say(page, "first");
  await shows(page, ["first"]);
  await page.getByLabel("Sending").waitFor({ state: "detached" });
  for (const text of ["blank", "newer", "last"]) await server.system.sendMessage("chat", { text });
  await shows(page, ["first", "last"]);
  const { head } = await ann.sync();
  await eventually(async () => (await ann.listOwnDevices()).items.some(({ acked }) => acked >= head));
});

test("a hung server is noticed, and what a closed tab wrote meanwhile goes first, even without Web Locks", async (t) => {
  const server = await Server.start(t);
  const ann = await server.user("ann");
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
  const first = await signIn(t, server, ann, "chat");
  await first.context().addInitScript("delete Navigator.prototype.locks");
  await first.reload();
  const [second] = await Promise.all([
    first.waitForEvent("popup"),
    first.evaluate(() => void window.open(location.href)),
  ]);
  for (const page of [first, second]) await page.getByText("Write one below.").waitFor();
  server.gate.port = undefined;
  server.gate.silence();
  for (const text of ["q1", "q2"]) await say(second, text);
  await second.getByText("Offline, reconnecting. 2 messages queued").waitFor();
  await second.close();
  await say(first, "q3");
  server.gate.port = server.port;
  server.gate.cut();
  await eventually(async () => assert.deepEqual(await stored(server, "chat"), ["q1", "q2", "q3"]));
});
