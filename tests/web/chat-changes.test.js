// The page when things change under it: another admin's edits, a closed conversation, presence, a rate limit.

import assert from "node:assert/strict";
import { test } from "node:test";
import { act, box, button, choose, confirm, row, shows, signIn } from "./support/chat.js";
import { history, startClient } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withGroup(t, settings) {
  const server = await Server.start(t, { LIMITS__RATE: "false", ...settings });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann", members: ["bo"] });
  return { server, ann, bo, open: (conversation = "chat") => signIn(t, server, ann, conversation) };
}

async function save(page) {
  await confirm(page, "Save");
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

/** Lets `change` alter each frame from the server, or drop it by returning false. */
async function rewriteFrames(page, change) {
  await page.routeWebSocket(/\/v1\/ws$/, (socket) =>
    socket.connectToServer().onMessage((text) => {
      const frame = JSON.parse(text);
      if (change(frame) !== false) socket.send(JSON.stringify(frame));
    }),
  );
  await page.reload();
}

test("the settings send only what was changed in them", async (t) => {
  const { server, open } = await withGroup(t);
  const page = await open();
  const settings = async () => {
    const { name, history, posting } = await server.system.getConversation("chat");
    return [name, history, posting];
  };
  await button(page, "Details").click();
  await button(page, "Settings").click();
  await server.system.updateConversation("chat", { history: "since_joined", posting: "admins" });
  await page.getByLabel("Name", { exact: true }).fill("Plans");
  await save(page);
  assert.deepEqual(await settings(), ["Plans", "since_joined", "admins"]);

  await page.getByRole("heading", { name: "Plans" }).first().waitFor();
  await button(page, "Settings").click();
  await server.system.updateConversation("chat", { name: "Theirs" });
  await page.getByLabel("Who can write").selectOption("members");
  await save(page);
  assert.deepEqual(await settings(), ["Theirs", "since_joined", "members"]);
});

test("a profile that is saved unchanged does not undo a change from elsewhere", async (t) => {
  const { ann, open } = await withGroup(t);
  const page = await open();
  await button(page, "Account: Ann").click();
  await choose(page, "Profile");
  await ann.putUser("ann", { name: "Annie" });
  await save(page);
  assert.equal((await ann.getMe()).name, "Annie");
});

test("an edit that is saved unchanged does not undo one from elsewhere", async (t) => {
  const { ann, open } = await withGroup(t);
  const { seq } = await ann.sendMessage("chat", { text: "first" });
  const page = await open();
  await act(page, "first", "Edit");
  await ann.editMessage("chat", seq, { text: "second" });
  await box(page).press("Enter");
  await eventually(async () => (await box(page).inputValue()) === "");
  assert.equal((await history(ann, "chat"))[0].text, "second");
});

test("a root shows the count that comes with a hidden reply, unless it has a later one", async (t) => {
  const { ann, bo, open } = await withGroup(t);
  const root = await bo.sendMessage("chat", { text: "root" });
  const page = await open();
  let threads;
  await rewriteFrames(page, ({ items = [] }) => {
    for (const event of items) {
      // As a device that was away gets a reply that has been hidden since.
      if (event.data.message?.thread) event.data = {};
      if (event.type === "messages.hidden") event.data.threads = threads;
    }
  });
  await shows(page, ["root"]);
  const replies = [];
  for (const text of "abcd") replies.push((await bo.sendMessage("chat", { text, thread: root.seq })).seq);
  // It moves the root's `updated_seq`, and tells nothing of the count.
  await bo.addReaction("chat", root.seq, "👍");
  for (const [at, [count, shown]] of [
    [{ reply_count: 3, updated_seq: replies[3] }, "3 replies"],
    [{ reply_count: 2, updated_seq: replies[3] }, "2 replies"],
    [{ reply_count: 1, updated_seq: replies[0] }, "2 replies"],
    [undefined, "2 replies"],
  ].entries()) {
    threads = count && [{ message_seq: root.seq, ...count }];
    await ann.hideMessages("chat", [replies[at]]);
    await bo.sendMessage("chat", { text: `marker ${at}` });
    await row(page, `marker ${at}`).waitFor();
    assert.deepEqual(await page.locator(".chip.replies").allTextContents(), [shown]);
  }
});

test("where nobody may post, no reaction is offered, and one's own can be taken back", async (t) => {
  const { server, ann, bo, open } = await withGroup(t);
  const { seq } = await bo.sendMessage("chat", { text: "hello" });
  await ann.addReaction("chat", seq, "🎉");
  await bo.addReaction("chat", seq, "👍");
  const page = await open();
  await act(page, "hello", "React");
  await server.system.updateConversation("chat", { posting: "nobody" });
  await page.getByText("closed to new messages").waitFor();
  assert.equal(await page.locator('.toolbar [aria-label="React"]').count(), 0);
  assert(await button(page, "👍 1").isDisabled());
  // From the menu that was already open.
  await choose(page, "🔥");
  await page.getByText("cannot add reactions").waitFor();
  await row(page, "hello").press("Enter");
  assert(!(await page.getByRole("menuitem").allTextContents()).includes("React"));
  await page.keyboard.press("Escape");
  await button(page, "🎉 1").click();
  await eventually(async () => assert.deepEqual((await history(bo, "chat"))[0].reactions, { "👍": 1 }));

  await server.system.updateConversation("chat", { posting: "members" });
  await button(page, "👍 1").click();
  await button(page, "👍 2").waitFor();
});

test("who cannot be added for a block is told of in the dialog, which stays open", async (t) => {
  const { server, open } = await withGroup(t);
  await server.user("cy");
  const page = await open();
  await button(page, "Details").click();
  await button(page, "Add people").click();
  await page.getByLabel("People", { exact: true }).fill("cy");
  await page.keyboard.press("Enter");
  await button(page, "Remove cy").waitFor();
  const json = { code: "forbidden", reason: "blocked", detail: "cy has blocked you" };
  await page.route(/\/(members|conversations)$/, (route) =>
    route.fulfill({ status: 403, contentType: "application/problem+json", json }),
  );
  await confirm(page, "Add");
  const told = page.getByRole("dialog").getByText("You cannot add somebody who has blocked you.");
  await told.waitFor();

  await confirm(page, "Cancel");
  await button(page, "New conversation").click();
  await page.getByLabel("People", { exact: true }).fill("cy");
  await page.keyboard.press("Enter");
  await button(page, "Remove cy").waitFor();
  await page.getByLabel("Group name").fill("Plans");
  await confirm(page, "Start");
  await told.waitFor();
});

test("presence that is withheld shows as nothing, and is asked for again once the user writes or reads", async (t) => {
  const { server, ann, bo, open } = await withGroup(t);
  const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
  // Not through the gate, so that a cut leaves Bo online.
  await startClient(t, `http://127.0.0.1:${server.port}`, bo.token).ready;
  const page = await open(encodeURIComponent(id));
  let [isWithheld, withheld] = [false, 0];
  await page.route("**/presence?*", (route) =>
    isWithheld ? route.fulfill({ json: { items: [] } }).then(() => withheld++) : route.continue(),
  );
  await bo.sendMessage(id, { text: "hello" });
  await rewriteFrames(page, (frame) => frame.name !== "presence");
  const status = (text) => page.locator("main header").getByText(text, { exact: true }).waitFor();
  const read = async () => bo.markRead(id, (await ann.sendMessage(id, { text: "read this" })).seq);
  for (const appear of [() => bo.sendMessage(id, { text: "here" }), read]) {
    await status("Online");
    const before = withheld;
    isWithheld = true;
    server.gate.cut();
    await eventually(() => withheld > before);
    await page.locator(".banner").waitFor({ state: "hidden" });
    await status("Direct conversation");
    isWithheld = false;
    await eventually(() => bo.getMe());
    await appear();
  }
  await status("Online");
});

test("reads that are rate limited are repeated, so the page ends up whole", async (t) => {
  const { server, bo, open } = await withGroup(t);
  await server.user("cy", "Cyrus");
  await server.system.addMembers("chat", ["cy"]);
  await bo.sendMessage("chat", { text: "hello" });
  const page = await open();
  const refused = new Set();
  await page.route(/\/v1\/(?!features)/, (route) => {
    const url = route.request().url();
    if (route.request().method() !== "GET" || refused.has(url)) return route.continue();
    refused.add(url);
    const json = { code: "rate_limited", detail: "too many requests" };
    return route.fulfill({
      status: 429,
      headers: { "retry-after": "1" },
      contentType: "application/problem+json",
      json,
    });
  });
  await page.reload();
  await row(page, "hello").waitFor();
  await button(page, "Details").click();
  await page.locator(".member", { hasText: "Cyrus" }).waitFor();
});

test("typing is not told where the server would refuse it", async (t) => {
  const { server, open } = await withGroup(t, { LIMITS__TYPING_MEMBERS: "1" });
  await server.system.createConversation({ kind: "channel", id: "news", name: "News", members: ["ann", "bo"] });
  await server.system.createConversation({ kind: "channel", id: "open", name: "Open", members: ["ann"] });
  await server.system.updateConversation("chat", { posting: "nobody" });
  const page = await open();
  const signalled = [];
  page.on("websocket", (socket) =>
    socket.on("framesent", ({ payload }) => {
      const frame = JSON.parse(payload);
      if (frame.type === "signal") signalled.push(frame.conversation_id);
    }),
  );
  await page.reload();
  await page.getByText("closed to new messages").waitFor();
  assert.equal(await box(page).count(), 0);
  for (const name of ["News", "Open"]) {
    await page.getByRole("navigation").getByText(name, { exact: true }).click();
    await page.getByRole("heading", { name }).waitFor();
    await box(page).fill("typing");
  }
  await eventually(() => signalled.length > 0);
  assert.deepEqual(signalled, ["open"]);
});
