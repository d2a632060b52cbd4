// `<tidings-chat>` on a page of another origin.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inspect, PHONE } from "./support/browser.js";
import { box, button, confirm, give, row, say, uploaded } from "./support/chat.js";
import { history, range } from "./support/client.js";
import { openHost, scriptTag, set, texts } from "./support/element.js";
import { drawPicture } from "./support/media.js";
import { ROOT, Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withTeam(t) {
  const server = await Server.start(t, { LIMITS__RATE: "false", WEB_CHAT: "false" });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "team", name: "Team", owner: "ann", members: ["bo"] });
  await server.system.createConversation({ kind: "group", id: "own", name: "Ann's notes", owner: "ann" });
  return { server, ann, bo };
}

const shows = (chat, expected) => eventually(async () => assert.deepEqual(await texts(chat), expected));
const sockets = async (user) => (await user.listOwnDevices()).items.filter(({ online }) => online).length;

for (const file of ["docs/element.md", "README.md"]) {
  const example = /```html\n(.*?)```/s.exec(readFileSync(join(ROOT, file), "utf8"))?.[1];
  test(`the example in ${file} chats`, { skip: !example && "it has no HTML example" }, async (t) => {
    const { server, ann, bo } = await withTeam(t);
    assert(example.trim().split("\n").length <= 10);
    const html = example.replace("http://127.0.0.1:8080", server.url).replace("TOKEN", ann.token);
    const page = await openHost(t, server, html, PHONE);
    await say(page, "hello");
    await row(page, "hello").getByLabel("Sent", { exact: true }).waitFor();
    await bo.sendMessage("team", { text: "hello to you" });
    await shows(page, ["hello", "hello to you"]);
    await inspect(page, "element-phone");
  });
}

test("two elements share a page, and leave it alone", async (t) => {
  const { server, ann, bo } = await withTeam(t);
  for (const number of range(1, 30)) await bo.sendMessage("team", { text: `old ${number}` });
  await ann.markRead("team", 31);
  const page = await openHost(
    t,
    server,
    `<style>
      html { font-size: 62.5% } body { font: italic 30px serif; text-transform: uppercase; letter-spacing: 2px; margin: 8px }
      .bubble, textarea { display: none }
      section { display: flex; gap: 12px } tidings-chat { border: 1px solid #ccc; border-radius: 12px; height: 520px }
      #inbox { width: 860px } #single { width: 340px; --tidings-accent: rgb(185, 163, 255); --tidings-font-size: 17px }
    </style>
    <input aria-label="Host field" autofocus><p class="item">Host text</p>
    <section>
      <tidings-chat id="inbox" token="${ann.token}"></tidings-chat>
      <tidings-chat id="single" token="${bo.token}" conversation="team" theme="dark"></tidings-chat>
    </section>
    <div id="below" style="margin-top: 1500px"></div>${scriptTag(server)}`,
  );
  const [inbox, single, field] = [page.locator("#inbox"), page.locator("#single"), page.getByLabel("Host field")];
  const host = () =>
    page.evaluate(() => [location.href, history.length, document.title, scrollY, document.styleSheets.length]);
  const before = await host();
  const style = (locator, name) => locator.evaluate((element, name) => getComputedStyle(element)[name], name);
  await page.evaluate(() => {
    window.heard = [];
    addEventListener("keydown", (event) => heard.push(`${event.key} ${event.defaultPrevented}`));
    addEventListener("tidings-unread", ({ target, detail }) =>
      Object.assign(window, { [`${target.id}Total`]: detail.total }),
    );
  });
  await row(single, "old 30").waitFor();
  await inbox.getByRole("link", { name: /Team/ }).waitFor();

  await t.test("the focus, keys and drops stay the page's", async () => {
    assert(await field.evaluate((field) => field === document.activeElement));
    await page.keyboard.press("Control+k");
    await page.keyboard.press("Alt+ArrowDown");
    const isDropTaken = await field.evaluate((field) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File(["a"], "a.txt"));
      return !field.dispatchEvent(new DragEvent("drop", { bubbles: true, cancelable: true, dataTransfer }));
    });
    assert.equal(isDropTaken, false);
    await box(single).pressSequentially("hi");
    assert.deepEqual(await page.evaluate(() => heard), ["Control false", "k false", "Alt false", "ArrowDown false"]);
  });

  await t.test("each has its own user, and tells its unread total", async () => {
    await box(single).press("Enter");
    await eventually(() => page.evaluate(() => window.inboxTotal === 1));
    await inbox.getByRole("link", { name: /Team/ }).click();
    await row(single, /^hi$/).getByLabel("Read").waitFor();
    await eventually(() => page.evaluate(() => window.inboxTotal === 0));
    assert.equal(await inbox.locator("a[href]").count(), 0);
  });

  await t.test("styles stop at its edge, and its own width lays it out", async () => {
    const text = row(inbox, /^hi$/).locator(".text");
    const names = ["fontSize", "fontStyle", "textTransform", "letterSpacing"];
    assert.deepEqual(await Promise.all(names.map((name) => style(text, name))), ["15px", "normal", "none", "normal"]);
    assert.equal(await style(page.getByText("Host text"), "display"), "block");
    assert.equal(await style(button(single, "Send"), "backgroundColor"), "rgb(185, 163, 255)");
    assert.equal(await style(row(single, /^hi$/), "fontSize"), "17px");
    assert.equal(await style(row(single, /^hi$/), "colorScheme"), "dark");
    await inspect(page, "element-two");
    await button(single, "Details").click();
    await box(single).waitFor({ state: "hidden" });
    await button(single, "Leave").click();
    const [outer, inner] = [await single.boundingBox(), await single.getByRole("dialog").boundingBox()];
    assert(inner.x >= outer.x && inner.x + inner.width <= outer.x + outer.width);
    await inspect(page, "element-dialog");
    await field.fill("the page is not blocked");
    await confirm(single, "Cancel");
    await page.keyboard.press("Escape");
    await box(single).waitFor();
  });

  await t.test("a picture is saved, and does not replace the page", async () => {
    const file = await bo.uploadFile("team", await drawPicture(page, 90, 60), "hills.png");
    await bo.sendMessage("team", { attachments: [{ id: file.id }] });
    await button(inbox, "hills.png").click();
    const [download] = await Promise.all([page.waitForEvent("download"), confirm(inbox, "Download")]);
    assert.deepEqual(
      [download.suggestedFilename(), readFileSync(await download.path()).length],
      ["hills.png", file.size],
    );
  });

  await t.test("a move keeps the socket, the draft and the place, and out of view nothing is read", async () => {
    await box(single).fill("a draft");
    const log = single.getByRole("log");
    const place = await log.evaluate((log) => log.scrollTop);
    let opened = 0;
    page.on("websocket", () => opened++);
    await single.evaluate((element) => document.querySelector("#below").append(element));
    assert.deepEqual([await log.evaluate((log) => log.scrollTop), await box(single).inputValue()], [place, "a draft"]);
    await ann.sendMessage("team", { text: "unseen" });
    await row(single, "unseen").waitFor();
    await eventually(() => page.evaluate(() => window.singleTotal === 1));
    assert.deepEqual([await host(), opened, (await bo.getUnread()).messages], [before, 0, 1]);
    await single.scrollIntoViewIfNeeded();
    await eventually(async () => (await bo.getUnread()).messages === 0);
  });

  await t.test("removing it closes its socket, and it can be put back", async () => {
    const element = await single.elementHandle();
    await element.evaluate((element) => element.remove());
    await eventually(async () => (await sockets(bo)) === 0);
    assert.equal(await sockets(ann), 1);
    await element.evaluate((element) => document.body.prepend(element));
    assert.equal(await box(single).inputValue(), "a draft");
  });
});

test("it follows its token and its conversation, and says what is wrong with them", async (t) => {
  const { server, ann, bo } = await withTeam(t);
  await ann.sendMessage("own", { text: "private note" });
  const page = await openHost(t, server, '<tidings-chat conversation="team"></tidings-chat>');
  const chat = page.locator("tidings-chat");
  const tells = (text) => chat.getByRole("alert").getByText(text).waitFor();
  const content = () => chat.evaluate(({ shadowRoot }) => shadowRoot.innerHTML);
  await chat.evaluate(
    async (element, [url, token]) => {
      Object.assign(window, { token, errors: [] });
      element.addEventListener("tidings-error", ({ detail }) => errors.push(detail.error.code));
      window.getToken = async () => window.token ?? Promise.reject(new Error("the backend is down"));
      Object.assign(element, {
        token: getToken,
        conversation: "own",
        words: { write: "Write a message", send: "Post" },
      });
      await import(`${url}/sdk/element.js`);
    },
    [server.url, ann.token],
  );

  await t.test("properties from before the upgrade count", async () => {
    await shows(chat, ["private note"]);
    await button(chat, "Post").waitFor();
    assert.equal(await chat.getAttribute("token"), null);
  });

  await t.test("another conversation", async () => {
    await box(chat).fill("for my notes");
    await set(chat, { conversation: "nowhere" });
    await tells("This conversation does not exist, or you are not a member of it.");
    await inspect(page, "element-unknown");
    await set(chat, { conversation: "team" });
    await chat.getByRole("heading", { name: "Team" }).waitFor();
    assert.equal(await box(chat).inputValue(), "");
  });

  await t.test("another user gets nothing of the former's", async () => {
    await page.route("**/messages", (route) => route.abort());
    await say(chat, "queued by Ann");
    await give(chat, "drop", [["file of Ann.txt", "text/plain", "notes"]]);
    await uploaded(chat, 1);
    await box(chat).fill("draft of Ann");
    const atOnce = await chat.evaluate(
      (element, token) => Object.assign(element, { token }).shadowRoot.textContent,
      bo.token,
    );
    assert.equal(atOnce, "");
    await page.unroute("**/messages");
    assert.equal(await box(chat).inputValue(), "");
    await say(chat, "by Bo");
    await row(chat, "by Bo").getByLabel("Sent", { exact: true }).waitFor();
    assert.doesNotMatch(await content(), /(by|of) Ann/);
    assert.deepEqual(
      (await history(bo, "team")).map(({ sender, text }) => [sender, text]),
      [["bo", "by Bo"]],
    );
    await eventually(async () => (await sockets(ann)) === 0);
  });

  await t.test("a new token of the same user changes nothing on screen", async () => {
    const input = await box(chat).elementHandle();
    await set(chat, { token: (await server.system.issueToken("bo", { ttl_seconds: 900 })).token });
    assert(await input.evaluate((input) => input.isConnected));
  });

  await t.test("a callback that fails, recovers, and then answers for another user", async () => {
    await chat.evaluate(
      (element) => Object.assign(window, { token: undefined }) && Object.assign(element, { token: getToken }),
    );
    await tells("The page could not get a token.");
    await page.evaluate((token) => void Object.assign(window, { token }), ann.token);
    await shows(chat, ["by Bo", "queued by Ann"]);
    await set(chat, { conversation: null });
    await chat.getByRole("link", { name: /Ann's notes/ }).click();
    await shows(chat, ["private note"]);
    await chat.evaluate(
      (element, token) => Object.assign(window, { token }) && Object.assign(element, { token: getToken }),
      bo.token,
    );
    await chat.getByText("Your conversations live here").waitFor();
    assert.doesNotMatch(await content(), /notes/);
  });

  await t.test("the manual's sign-out leaves nothing of the user in the browser", async () => {
    await set(chat, { token: ann.token, conversation: "team" });
    await page.route("**/messages", (route) =>
      route.request().method() === "POST" ? route.abort() : route.fallback(),
    );
    await say(chat, "left behind");
    const stored = () => page.evaluate(() => JSON.stringify([{ ...localStorage }, { ...sessionStorage }]));
    await eventually(async () => assert.match(await stored(), /left behind/));
    const [signOut] = /const { forgetUser }[^`]*/.exec(readFileSync(join(ROOT, "docs/element.md"), "utf8"));
    await page.evaluate(`(async (chat, userId) => { ${signOut} })(document.querySelector("tidings-chat"), "ann")`);
    await eventually(async () => (await sockets(ann)) === 0);
    assert.doesNotMatch(await stored(), /left behind|\|ann\|/);
    await page.unroute("**/messages");
    await set(chat, { token: bo.token });
    await shows(chat, ["by Bo", "queued by Ann"]);
  });

  await t.test("a revoked token, a bad one, and none", async () => {
    await server.system.revokeTokens("bo");
    await tells("The login has been revoked.");
    await chat.evaluate((element) => element.setAttribute("token", "nonsense"));
    await tells("The server does not accept the token.");
    await inspect(page, "element-bad-token");
    assert.deepEqual(
      [...new Set(await page.evaluate(() => errors))],
      ["unavailable", "token_revoked", "unauthenticated"],
    );
    await set(chat, { token: null });
    await tells("The chat has not been given a token.");
    await assert.rejects(set(chat, { token: 5 }), /token must be a string, or a function/);
    await set(chat, { token: ann.token, server: "ftp://nowhere" });
    await tells("The address of the server is not valid.");
  });
});
