// Disappearing messages.

import assert from "node:assert/strict";
import { test } from "node:test";
import { DESKTOP, inspect, PHONE } from "./support/browser.js";
import { act, box, button, confirm, row, say, shows, signIn } from "./support/chat.js";
import { history } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const [HOUR, DAY] = [3600, 86_400];
const SETTING = "Disappearing messages";

async function withGroup(t, settings) {
  const server = await Server.start(t, { LIMITS__RATE: "false", ...settings });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann", members: ["bo"] });
  /** Sends one message of Bo's that expires. */
  const passing = async (seconds, draft) => {
    await ann.updateConversation("chat", { message_ttl_seconds: seconds });
    const message = await bo.sendMessage("chat", draft);
    await ann.updateConversation("chat", { message_ttl_seconds: null });
    return message;
  };
  return { server, ann, bo, passing };
}

/** Also in what is hidden, such as the conversation list behind a search. */
const mentions = async (page, word) => (await page.locator("body").textContent()).split(word).length - 1;

async function setLifetime(page, label) {
  await button(page, SETTING).click();
  await page.getByRole("dialog").getByRole("combobox").selectOption({ label });
  await inspect(page, `chat-disappearing-dialog-${page.viewportSize().width}`);
  await confirm(page, "Save");
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

test("admins and both members of a direct conversation have the setting, and everyone sees that it is on", async (t) => {
  const { server, ann, bo } = await withGroup(t);
  const owner = await signIn(t, server, ann, "chat&panel=details", DESKTOP);
  const member = await signIn(t, server, bo, "chat", { ...PHONE, colorScheme: "dark" });
  await say(owner, "This one stays.");
  await row(member, "stays").waitFor();
  await setLifetime(owner, "After 30 days");
  const notice = (text) => member.locator(".composer").getByText(`New messages disappear after ${text}.`);
  await notice("30 days").waitFor();
  await say(member, "This one goes in a month.");
  await row(owner, "month")
    .getByLabel(/^Disappears/)
    .waitFor();
  assert.equal(await owner.getByLabel(/^Disappears/).count(), 1);
  await inspect(owner, "chat-disappearing");
  await inspect(member, "chat-disappearing-phone");
  await setLifetime(owner, "Off");
  await notice("30 days").waitFor({ state: "detached" });
  await button(member, "Details").click();
  await button(member, "Leave").waitFor();
  assert.equal(await button(member, SETTING).count(), 0);

  const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
  await member.goto(`${server.url}/#conversation=${encodeURIComponent(id)}&panel=details`);
  await setLifetime(member, "After 5 minutes");
  assert.equal((await ann.getConversation(id)).message_ttl_seconds, 300);
});

test("without users_may.recall, the setting is shown but not offered, since the server would refuse it", async (t) => {
  const { server, ann } = await withGroup(t, { USERS_MAY__RECALL: "false" });
  await server.system.updateConversation("chat", { message_ttl_seconds: 90 });
  await assert.rejects(ann.updateConversation("chat", { message_ttl_seconds: null }), { reason: "setting" });
  const page = await signIn(t, server, ann, "chat&panel=details");
  await page.getByRole("complementary").getByText("New messages disappear after 90 seconds.").waitFor();
  assert.equal(await button(page, SETTING).count(), 0);
});

test("a message leaves every view at its time, with the server away", async (t) => {
  const { server, ann, bo, passing } = await withGroup(t);
  const { seq } = await passing(HOUR, { text: "secret root" });
  await ann.pinMessage("chat", seq);
  await bo.sendMessage("chat", { text: "a quote", reply_to: seq });
  await bo.sendMessage("chat", { text: "a reply", thread: seq });
  await passing(HOUR, { text: "secret ending" });
  await eventually(async () => (await ann.search({ q: "secret" })).items.length === 2);

  const pages = [];
  for (const panel of ["panel=pins", `thread=${seq}`]) {
    const page = await signIn(t, server, ann, `chat&${panel}`);
    await page.clock.install();
    await page.reload();
    await page.getByLabel("Search messages").fill("secret");
    // Two in the log, two hits, the quote, the preview, and the pin or the thread's root.
    await eventually(async () => assert.equal(await mentions(page, "secret"), 7));
    pages.push(page);
  }
  await server.kill();
  for (const page of pages) {
    await page.getByText(/Offline/).waitFor();
    await page.clock.fastForward(HOUR * 1000);
    await eventually(async () => assert.equal(await mentions(page, "secret"), 0));
    await row(page, "a quote").getByText("Message not available").waitFor();
  }
  await pages[0].getByText("Nothing is pinned").waitFor();
  await row(pages[1].getByLabel("Thread", { exact: true }), "a reply").waitFor();
});

test("the preview and the unread count fall back with no event, on a device whose clock is wrong", async (t) => {
  const { server, ann, bo, passing } = await withGroup(t);
  await bo.sendMessage("chat", { text: "lasting" });
  const page = await signIn(t, server, ann);
  await page.clock.setSystemTime(Date.now() + DAY * 1000);
  let isExpired = false;
  await page.routeWebSocket(/\/v1\/ws$/, (socket) =>
    socket.connectToServer().onMessage((text) => {
      isExpired ||= text.includes("history.expired");
      if (!(isExpired && JSON.parse(text).type === "events")) socket.send(text);
    }),
  );
  await page.reload();
  await page.getByLabel("1 unread").waitFor();
  await passing(5, { text: "secret" });
  await page.getByRole("link", { name: /secret.*2 unread/ }).waitFor();
  await page.getByRole("link", { name: /lasting.*1 unread/ }).waitFor();
});

test("unread counts and thread counts follow the event", async (t) => {
  const { server, ann, bo, passing } = await withGroup(t);
  const root = await bo.sendMessage("chat", { text: "root" });
  await server.system.addMembers("chat", ["cy"]);
  const list = await signIn(t, server, await server.user("cy"));
  const log = await signIn(t, server, ann, "chat");
  await row(log, "root").waitFor();
  await passing(6, { text: "secret", thread: root.seq, mentions: ["cy"] });
  await bo.sendMessage("chat", { text: "lasting", thread: root.seq });
  await Promise.all([
    log.getByRole("link", { name: "2 replies", exact: true }).waitFor(),
    list.getByLabel("2 unread").waitFor(),
  ]);
  await Promise.all([log.getByRole("link", { name: "1 reply" }).waitFor(), list.getByLabel("1 unread").waitFor()]);
  assert.deepEqual([await list.getByLabel("mentions you").count(), await list.title()], [0, "(1) Tidings"]);
});

test("a reply to a message that has just expired is sent without the quote", async (t) => {
  const { server, ann, passing } = await withGroup(t);
  const page = await signIn(t, server, ann, "chat");
  await passing(6, { text: "secret" });
  await act(page, "secret", "Reply");
  await box(page).fill("too slow");
  await eventually(async () => (await mentions(page, "secret")) === 0);
  await box(page).press("Enter");
  await row(page, "too slow").getByLabel("Sent", { exact: true }).waitFor();
  assert.equal((await history(ann, "chat"))[0].reply_to, undefined);
});

test("messages that came with no expiry leave when the server is given a retention time", async (t) => {
  const { server, ann, bo } = await withGroup(t);
  const { seq } = await bo.sendMessage("chat", { text: "secret" });
  await ann.pinMessage("chat", seq);
  await eventually(async () => (await ann.search({ q: "secret" })).items.length === 1);
  const page = await signIn(t, server, ann, "chat&panel=pins");
  await page.getByLabel("Search messages").fill("secret");
  await eventually(async () => assert.equal(await mentions(page, "secret"), 4));
  Object.assign(server.settings, { RETENTION__MESSAGE_SECONDS: "1", RETENTION__INTERVAL_SECONDS: "1" });
  await server.restart("SIGTERM");
  await eventually(async () => assert.equal(await mentions(page, "secret"), 0));
  await shows(page, []);
  await page.reload();
  await button(page, "Details").click();
  await page.getByText("This server deletes every message after 1 second.").waitFor();
});
