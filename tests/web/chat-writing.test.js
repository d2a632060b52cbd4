// The message box: edits, quotes, files, mentions and links, and what is offered where.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect, PHONE } from "./support/browser.js";
import { act, box, button, choose, confirm, give, row, say, signIn, uploaded } from "./support/chat.js";
import { history } from "./support/client.js";
import { silence } from "./support/media.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withGroup(t, settings) {
  const server = await Server.start(t, { LIMITS__RATE: "false", ...settings });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  for (const [id, name] of Object.entries({ chat: "Team", other: "Other" }))
    await server.system.createConversation({ kind: "group", id, name, owner: "bo", members: ["ann"] });
  return { server, ann, bo };
}

async function open(page, name) {
  await page.getByRole("navigation").getByText(name, { exact: true }).click();
  await page.getByRole("heading", { name }).waitFor();
}

async function choices(page, text) {
  await row(page.locator("main"), text).press("Enter");
  await page.getByRole("menu").waitFor();
  const labels = await page.getByRole("menuitem").allTextContents();
  await page.keyboard.press("Escape");
  return labels;
}

test("what is being written is kept, and goes where it was meant to", async (t) => {
  const { server, ann, bo } = await withGroup(t);
  await ann.sendMessage("chat", { text: "mine" });
  const theirs = await bo.sendMessage("chat", { text: "theirs" });
  const page = await signIn(t, server, ann, "chat");
  const last = async () => (await history(bo, "chat")).at(-1);
  const leaveAndReturn = async () => {
    await open(page, "Other");
    await open(page, "Team");
  };

  await t.test("an edit takes no files, and it and a quote outlast a look at another conversation", async () => {
    await act(page, "mine", "Edit");
    await box(page).fill("mine, edited");
    await button(page, "Attach files").waitFor({ state: "hidden" });
    await give(page, "drop", [["notes.txt", "text/plain", "notes"]]);
    await page.getByText("Files cannot be added while you edit a message.").waitFor();
    await leaveAndReturn();
    await box(page).press("Enter");
    await row(page, "mine, edited").locator(".meta", { hasText: "edited" }).waitFor();
    await page.locator(".about").waitFor({ state: "detached" });
    await act(page, "theirs", "Reply");
    await leaveAndReturn();
    await say(page, "quoting");
    await row(page, "quoting").getByLabel("Sent", { exact: true }).waitFor();
    const { reply_to, attachments } = await last();
    assert.deepEqual([reply_to, attachments], [theirs.seq, undefined]);
  });

  await t.test("an untouched edit ends when its message is recalled", async () => {
    await box(page).press("ArrowUp");
    await eventually(async () => (await box(page).inputValue()) === "quoting");
    await bo.recallMessage("chat", (await last()).seq);
    await eventually(async () => (await box(page).inputValue()) === "");
  });

  await t.test("an upload shows how far it is", async () => {
    const network = await page.context().newCDPSession(page);
    const limit = (uploadThroughput) =>
      network.send("Network.emulateNetworkConditions", {
        offline: false,
        latency: 0,
        downloadThroughput: -1,
        uploadThroughput,
      });
    await network.send("Network.enable");
    await limit(200_000);
    await give(page, "drop", [["big.txt", "text/plain", "x".repeat(2_000_000)]]);
    await eventually(() =>
      page.getByLabel("Uploading big.txt").evaluate(({ position }) => position > 0 && position < 1),
    );
    await inspect(page, "chat-uploading");
    await limit(-1);
    await uploaded(page, 1);
    await button(page, "Remove big.txt").click();
  });

  await t.test("a mention names one of two namesakes, and survives a new name and an edit", async () => {
    await server.user("bo2", "Bo");
    await bo.addMembers("chat", ["bo2"]);
    await box(page).pressSequentially("ask @b");
    await eventually(async () =>
      assert.deepEqual(await page.locator(".suggestions .title").allTextContents(), ["Bo (bo)", "Bo (bo2)"]),
    );
    await inspect(page, "chat-namesakes");
    await page.getByRole("option", { name: "Bo (bo2)" }).click();
    await box(page).press("Enter");
    await row(page, "ask").getByLabel("Sent", { exact: true }).waitFor();
    assert.deepEqual((await last()).mentions, ["bo2"]);
    await server.system.putUser("bo2", { name: "Robert" });
    await page.reload();
    await row(page, "ask").locator(".mention", { hasText: "@Robert" }).waitFor();
    await act(page, "ask", "Edit");
    await box(page).pressSequentially(" today");
    await box(page).press("Enter");
    await eventually(async () => (await last()).text.endsWith("today"));
    assert.deepEqual((await last()).mentions, ["bo2"]);
  });

  await t.test("a link ends where the sentence goes on", async () => {
    const links = {
      "https://example.invalid/a然后告诉我": "https://example.invalid/a",
      "「https://example.invalid/wiki/北京」です": "https://example.invalid/wiki/北京",
      "https://example.invalid/b?c=1에서": "https://example.invalid/b?c=1",
      "https://example.invalid/café.": "https://example.invalid/café",
    };
    await bo.sendMessage("chat", { text: Object.keys(links).join("\n") });
    await eventually(async () =>
      assert.deepEqual(await page.locator(".text a").allTextContents(), Object.values(links)),
    );
  });

  await t.test("a message that is refused after the user has moved on marks its conversation", async () => {
    await page.route("**/messages", (route) => route.abort());
    await say(page, "too late");
    await open(page, "Other");
    await bo.updateConversation("chat", { posting: "admins" });
    await page.unroute("**/messages");
    await page.getByRole("link", { name: /Team.*1 message not sent/ }).waitFor();
    await inspect(page, "chat-refused-row");
    await open(page, "Team");
    await page.getByText("Not sent. You are not allowed to do that.").waitFor();
    assert.deepEqual(await row(page, "too late").getByRole("button").allTextContents(), ["Discard"]);
    await button(page, "Discard").click();
    await page.getByLabel("1 message not sent").waitFor({ state: "detached" });
  });
});

test("only what can work is offered", async (t) => {
  const { server, ann, bo } = await withGroup(t, { LIMITS__RECALL_SECONDS: "1" });
  const mine = await ann.sendMessage("chat", { text: "mine" });
  const page = await signIn(t, server, ann, "chat");
  const always = ["Copy text", "Who has read it", "Hide for me"];

  await t.test("during a silence, which ends by itself, and after the time to recall", async () => {
    await row(page, "mine").waitFor();
    await eventually(() => Date.now() > Date.parse(mine.created_at) + 3000);
    await bo.updateMember("chat", "ann", { silenced_until: new Date(Date.now() + 3_600_000).toISOString() });
    await page.getByText("An admin has silenced you").waitFor();
    assert.deepEqual(await choices(page, "mine"), ["Forward", ...always]);
    assert.equal(await page.locator(".toolbar button").count(), 1);
    await bo.updateMember("chat", "ann", { silenced_until: new Date(Date.now() + 2000).toISOString() });
    await box(page).waitFor();
    assert.deepEqual(await choices(page, "mine"), ["React", "Reply", "Reply in thread", "Forward", "Edit", ...always]);
  });

  await t.test("under a block, which shows in the list, the box and the details", async () => {
    const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
    await bo.sendMessage(id, { text: "theirs" });
    await open(page, "Bo");
    await button(page, "Details").click();
    await button(page, "Block").click();
    await confirm(page, "Block");
    await page.getByText("You have blocked this person.").waitFor();
    await page.reload();
    await page.getByRole("link", { name: /Bo.*blocked/ }).waitFor();
    await page.locator(".member", { hasText: "blocked" }).waitFor();
    assert.deepEqual(await choices(page, "theirs"), ["Forward", "Copy text", "Hide for me", "Report"]);
    await inspect(page, "chat-blocked");
    await button(page, "Unblock").click();
    await confirm(page, "Unblock");
    await box(page).waitFor();
  });

  await t.test("in a thread whose root is hidden, the replies can be read and answered", async () => {
    const root = await bo.sendMessage("other", { text: "root" });
    await ann.hideMessages("other", [root.seq]);
    await bo.sendMessage("other", { text: "a reply", thread: root.seq });
    await open(page, "Other");
    await page.locator(".thread-line").click();
    const thread = page.getByRole("complementary");
    await thread.getByText("The message that started this thread is not available.").waitFor();
    await row(thread, "a reply").waitFor();
    await thread.getByRole("textbox").fill("an answer");
    await page.keyboard.press("Enter");
    await row(thread, "an answer").getByLabel("Sent", { exact: true }).waitFor();
    await inspect(page, "chat-rootless-thread");
  });
});

test("on a phone, each toolbar stays on the screen, and a player and a refusal fit", async (t) => {
  const { server, ann, bo } = await withGroup(t);
  const texts = ["a", "b", `c ${"long ".repeat(30)}`, `d ${"long ".repeat(30)}`];
  for (const [at, text] of texts.entries()) await [ann, bo][at % 2].sendMessage("chat", { text });
  const page = await signIn(t, server, ann, "chat", PHONE);
  for (const at of texts.keys()) {
    const message = page.locator("article").nth(at);
    await message.locator(".meta").tap();
    const { x, width } = await message.locator(".toolbar").boundingBox();
    assert(x >= 0 && x + width <= PHONE.viewport.width, `toolbar ${at} is from ${x} to ${x + width}`);
  }
  await inspect(page, "chat-toolbar-phone");
  await button(page, "React").tap();
  await choose(page, "🎉");
  await button(page, "🎉 1").waitFor();

  const file = await bo.uploadFile("chat", silence("audio/wav"), "a voice note.wav");
  await bo.sendMessage("chat", { attachments: [{ id: file.id }] });
  await bo.addMembers("chat", [(await server.user("cy", "Cy")).id]);
  await page.route("**/messages", (route) => route.abort());
  await say(page, "too late");
  await bo.updateConversation("chat", { posting: "admins" });
  await page.unroute("**/messages");
  await button(page, "Discard").waitFor();
  await inspect(page, "chat-refused-phone");
});
