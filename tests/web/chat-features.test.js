// What people do on the web chat.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import {
  act,
  box,
  button,
  choose,
  confirm,
  give,
  row,
  say,
  shows,
  signIn,
  transcript,
  uploaded,
} from "./support/chat.js";
import { history, range } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withGroup(t, names = ["Ann", "Bo"]) {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const [ann, bo] = [await server.user("ann", names[0]), await server.user("bo", names[1])];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann", members: ["bo"] });
  return { server, ann, bo, open: (user, conversation = "chat") => signIn(t, server, user, conversation) };
}

test("badges, mentions, typing, presence, quotes, edits, reactions, threads, pins and recalls reach the other side", async (t) => {
  const { open, ...users } = await withGroup(t);
  const [ann, bo] = [await open(users.ann), await open(users.bo, "")];
  await ann.getByText("2 members, 2 online").waitFor();
  await box(ann).pressSequentially("lunch @b");
  await bo.getByText("typing…").waitFor();
  await ann.getByRole("option", { name: "Bo" }).waitFor();
  for (const key of ["Enter", "?", "Enter"]) await ann.keyboard.press(key);
  await row(ann, "lunch @Bo ?").getByLabel("Sent", { exact: true }).waitFor();
  for (const badge of ["1 unread", "mentions you"]) await bo.getByLabel(badge).waitFor();
  assert.equal(await bo.title(), "(1) Tidings");

  await bo.keyboard.press("Alt+ArrowDown");
  await row(ann, "lunch").getByLabel("Read").waitFor();
  await bo.getByLabel("1 unread").waitFor({ state: "detached" });
  await act(bo, "lunch", "Reply");
  await say(bo, "yess");
  await row(ann, "yess").getByRole("link", { name: /lunch/ }).waitFor();
  await row(bo, "yess").getByLabel("Read").waitFor();
  await box(bo).press("ArrowUp");
  await say(bo, "yes");
  await shows(ann, ["lunch @Bo ?", "yes"]);

  await row(ann, "yes").hover();
  await button(row(ann, "yes"), "React").click();
  await choose(ann, "🎉");
  await button(bo, "🎉 1").click();
  await ann.getByRole("button", { name: "🎉 2", pressed: true }).click();
  await ann.getByRole("button", { name: "🎉 1", pressed: false }).waitFor();

  await act(ann, "yes", "Reply in thread");
  await ann.getByRole("textbox", { name: "Reply in the thread" }).fill("where?");
  await ann.keyboard.press("Enter");
  await bo.getByRole("link", { name: "1 reply" }).click();
  await row(bo.getByRole("complementary"), "where?").waitFor();
  await bo.keyboard.press("Escape");

  await act(ann, "lunch", "Pin");
  await button(bo, "Pinned messages").click();
  await bo.getByRole("complementary").getByText("lunch").waitFor();
  await act(ann, "lunch", "Recall");
  await confirm(ann, "Recall");
  await shows(bo, ["Message recalled", "yes"]);
  for (const page of [ann, bo]) await eventually(async () => !(await page.content()).includes("lunch"));
});

test("history scrolls without end or jumps, keeps a bounded stretch, and search jumps to its hit", async (t) => {
  const { server, ann, bo, open } = await withGroup(t);
  const texts = range(1, 420).map((number) => (number === 120 ? "the 北京 needle" : `message ${number}`));
  for (const text of texts) await ann.sendMessage("chat", { text });
  await bo.markRead("chat", 381);
  const page = await open(bo);
  const log = page.getByRole("log");
  const topOf = async (text) => (await row(page, new RegExp(`^${text}$`)).boundingBox()).y;
  assert((await topOf("message 381")) < 200, "it opens at the first that is unread");

  while ((await transcript(page))[0] !== texts[0]) {
    const [first, top] = await log.evaluate((log) => {
      log.scrollTop = 0;
      const row = log.querySelector("article");
      return [row.querySelector(".text").textContent, row.getBoundingClientRect().y];
    });
    if (first === texts[0]) break;
    await eventually(async () => (await transcript(page))[0] !== first);
    assert(Math.abs((await topOf(first)) - top) < 2, "the reader keeps their place");
  }
  assert.deepEqual(await transcript(page), texts.slice(0, 300));
  await server.system.sendMessage("chat", { text: "newest" });
  await button(page, "Go to the latest message").click();
  await eventually(async () => (await transcript(page)).at(-1) === "newest" && (await bo.getUnread()).messages === 0);

  await eventually(async () => (await bo.search({ q: "北京" })).items.length === 1);
  await page.keyboard.press("Control+k");
  await page.keyboard.insertText("北京");
  await page.getByRole("region", { name: "Search results" }).getByRole("link").click();
  await page.locator(".found:focus", { hasText: "needle" }).waitFor();
  const top = await topOf("the 北京 needle");
  assert(top > 60 && top < 700);
  await eventually(async () => {
    await log.evaluate((log) => log.scrollTo(0, log.scrollHeight));
    const shown = await transcript(page);
    assert.deepEqual(shown, [...texts, "newest"].slice(-shown.length));
  });
});

test("a group is made, renamed, governed and left", async (t) => {
  const { server, open, ...users } = await withGroup(t);
  await server.user("cy", "Cy");
  const [ann, bo] = [await open(users.ann, ""), await open(users.bo, "")];
  await button(ann, "New conversation").click();
  await ann.getByRole("dialog").getByRole("button", { name: "Bo" }).click();
  await ann.getByLabel("Group name").fill("Plans");
  await confirm(ann, "Start");
  await bo.getByRole("link", { name: /Plans/ }).click();
  await button(ann, "Details").click();

  await button(ann, "Add people").click();
  for (const id of ["nobody", "cy"]) {
    await ann.getByLabel("People", { exact: true }).fill(id);
    await ann.keyboard.press("Enter");
    await button(ann, `Remove ${id}`).waitFor();
  }
  await confirm(ann, "Add");
  await ann
    .getByRole("alert")
    .getByText(/Nobody can be found with the id .nobody.\.$/)
    .waitFor();
  await button(ann, "Remove nobody").click();
  await confirm(ann, "Add");
  await bo.getByText(/^3 members/).waitFor();

  await button(ann, "Settings").click();
  await ann.getByLabel("Name", { exact: true }).fill("Notices");
  await ann.getByLabel("Who can write").selectOption("admins");
  await confirm(ann, "Save");
  await bo.getByRole("heading", { name: "Notices" }).waitFor();
  await bo.getByText("Only admins can write here.").waitFor();
  const manage = async (choice) => {
    await button(ann, "Options for Bo").click();
    await choose(ann, choice);
  };
  await manage("Make admin");
  await say(bo, "promoted");
  await manage("Silence for an hour");
  await bo.getByText("An admin has silenced you").waitFor();
  await manage("Make owner");
  await confirm(ann, "Hand over");
  await button(ann, "Leave").click();
  await confirm(ann, "Leave");
  await ann.getByRole("link", { name: /Notices/ }).waitFor({ state: "detached" });

  await bo.getByRole("link", { name: /Team/ }).click();
  await users.ann.removeMember("chat", "bo");
  await bo.getByText("This conversation is not available").waitFor();
  assert.deepEqual(
    (await users.bo.listConversations()).items.map(({ name, me }) => [name, me.role]),
    [["Notices", "owner"]],
  );
});

test("Enter that ends a composition sends nothing, and right-to-left text runs that way", async (t) => {
  const { server, ann, open } = await withGroup(t);
  const page = await open(ann);
  const input = await page.context().newCDPSession(page);
  await box(page).focus();
  await input.send("Input.imeSetComposition", { text: "にほん", selectionStart: 3, selectionEnd: 3 });
  await input.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await input.send("Input.insertText", { text: "日本" });
  // As Safari sends it, once the composition has ended.
  await input.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 229 });
  for (const key of ["Shift+Enter", "!", "Enter"]) await page.keyboard.press(key);
  await row(page, "日本").waitFor();
  await say(page, "שלום עולם!");
  await eventually(async () =>
    assert.deepEqual(
      (await history(server.system, "chat")).map(({ text }) => text),
      ["日本\n!", "שלום עולם!"],
    ),
  );
  assert.equal(await row(page, "שלום").locator(".text:dir(rtl)").count(), 1);
});

test("files come by drop and by paste, and nothing that a user wrote becomes markup", async (t) => {
  const markup = '<img src=x onerror=alert(1) class="planted">';
  const { open, ...users } = await withGroup(t, [markup, "Bo"]);
  await users.ann.updateConversation("chat", { name: markup });
  await users.ann.putUser("ann", { name: markup, avatar_url: "https://elsewhere.invalid/a.png" });
  const [ann, bo] = [await open(users.ann), await open(users.bo)];
  const drawing = '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>';
  await give(ann, "drop", [
    [`${markup}.svg`, "image/svg+xml", drawing],
    ["broken.png", "image/png", "no picture"],
  ]);
  await give(ann, "paste", [["hills.png", "image/png"]]);
  await uploaded(ann, 3);
  const text = `${markup} javascript:alert(1) (see https://example.invalid/a?b="c").`;
  await say(ann, text);
  await shows(bo, [text]);
  await users.ann.addReaction("chat", 3, markup);

  await eventually(() => bo.getByAltText("hills.png").evaluate((picture) => picture.naturalWidth === 640));
  await button(bo, "Download broken.png").waitFor();
  const [download] = await Promise.all([bo.waitForEvent("download"), button(bo, `Download ${markup}.svg`).click()]);
  assert.equal(readFileSync(await download.path(), "utf8"), drawing);
  await button(bo, `${markup} 1`).waitFor();
  await button(bo, "Details").click();
  await bo.locator(".member", { hasText: markup }).waitFor();
  await bo.getByRole("searchbox").fill("<img (");
  await bo.locator(".excerpt", { hasText: markup }).waitFor();
  assert.equal(await bo.locator(".planted").count(), 0);
  assert.deepEqual(await bo.locator(".text a").evaluateAll((links) => links.map((link) => link.href)), [
    "https://example.invalid/a?b=",
  ]);
});

test("search marks emoji, phrases and other spellings in its hits", async (t) => {
  const { ann, open } = await withGroup(t);
  for (const text of ["ship it 🚀", "red wine, not a red car", "wine that is red", "I don’t know", "غرفة ٤٢"]) {
    await ann.sendMessage("chat", { text });
  }
  const page = await open(ann);
  for (const [q, mark] of Object.entries({ "🚀": "🚀", "“red wine”": "red wine", dont: "don’t", 42: "٤٢" })) {
    await eventually(async () => (await ann.search({ q })).items.length === 1);
    await page.getByRole("searchbox").fill(q);
    await eventually(async () => assert.deepEqual(await page.locator(".excerpt mark").allTextContents(), [mark]));
  }
});

test("a reaction joins, and leaves, the same emoji in another spelling", async (t) => {
  const { ann, bo, open } = await withGroup(t);
  const [plain, colourful] = ["\u2764", "\u2764\ufe0f"];
  const { seq } = await ann.sendMessage("chat", { text: "hearts" });
  await ann.addReaction("chat", seq, plain);
  const page = await open(bo);
  for (const [count, isOwn] of [
    [2, true],
    [1, false],
  ]) {
    await row(page, "hearts").hover();
    await button(row(page, "hearts"), "React").click();
    await choose(page, colourful);
    await page.getByRole("button", { name: `${plain} ${count}`, exact: true, pressed: isOwn }).waitFor();
    assert.equal(await row(page, "hearts").locator(".chip").count(), 1);
  }
});

test("a link keeps its own brackets and not the sentence's", async (t) => {
  const { ann, open } = await withGroup(t);
  await ann.sendMessage("chat", { text: "(https://example.invalid/a_(b)) https://example.invalid/c_(d)" });
  const page = await open(ann);
  await eventually(async () =>
    assert.deepEqual(await page.locator(".text a").allTextContents(), [
      "https://example.invalid/a_(b)",
      "https://example.invalid/c_(d)",
    ]),
  );
});

test("a name cannot reorder the sentence that it stands in", async (t) => {
  const { open, ann, bo } = await withGroup(t, ["Ann", "مريم\u2069\u202e"]);
  const page = await open(ann);
  const endsAtTheRight = (sentence) =>
    sentence.evaluate((element) => {
      const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
      const rights = [...text.data].map((_, at) => {
        const letter = new Range();
        letter.setStart(text, at);
        letter.setEnd(text, at + 1);
        return letter.getBoundingClientRect().right;
      });
      return rights.at(-1) === Math.max(...rights);
    });
  await button(page, "Details").click();
  await page.getByRole("button", { name: /Options for مريم/ }).click();
  await choose(page, "Remove");
  assert(await endsAtTheRight(page.getByRole("dialog").getByRole("heading")));
  await bo.sendSignal("chat", { name: "typing" });
  assert(await endsAtTheRight(page.getByText(/مريم.* is typing…/)));
});
