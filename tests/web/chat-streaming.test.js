// Streamed messages and Markdown, in the web chat, the element and the console.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect, inspectAsPhone } from "./support/browser.js";
import { act, box, button, row, shows, signIn } from "./support/chat.js";
import { openConsole, press } from "./support/console.js";
import { openHost, scriptTag } from "./support/element.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const ANSWER = `## Retrying a send

Use the **same** \`client_id\`, as [the guide](https://example.invalid/guide) says:

1. Send the message.
2. After a *timeout*:
   - wait a moment
   - send it again

> A repeat returns the first message.

| status | retry |
| --- | ---: |
| 503 | yes |

\`\`\`js
await api.sendMessage("team", { client_id, text: "a line that is too long for a phone" });
`;

async function withBot(t) {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.putUser("bot", { name: "Robo Helper" });
  await server.system.createConversation({ kind: "group", id: "team", name: "Team", owner: "ann", members: ["bo"] });
  /** Opens a stream, by default as the bot, which is no member. */
  const start = async (conversation = "team", api = server.system) => {
    const draft = { streaming: true, ...(api === server.system && { sender: "bot" }) };
    const { seq } = await api.sendMessage(conversation, draft);
    let offset = 0;
    const append = async (text, ending) => {
      const status = await api.appendMessage(conversation, seq, { offset, text, ...ending });
      offset = status.length;
      return status.state;
    };
    return { seq, append };
  };
  return { server, ann, bo, start };
}

const writing = (scope) => scope.getByRole("img", { name: "Writing…" });
const menuOf = async (page, message) => {
  await message.press("Enter");
  await page.getByRole("menu").waitFor();
  const labels = await page.getByRole("menuitem").allTextContents();
  await page.keyboard.press("Escape");
  return labels;
};

test("an answer grows, outlasts a reload, and leaves the focus and a selection alone", async (t) => {
  const { server, ann, bo, start } = await withBot(t);
  const page = await signIn(t, server, bo, "team");
  const { seq, append } = await start();
  const message = page.locator(`article[data-key="${seq}"]`);
  await writing(message).waitFor();
  await message.locator(".sender", { hasText: "Robo Helper" }).waitFor();
  assert.equal(await message.locator(".avatar").textContent(), "RH");
  await page.getByRole("navigation").getByText("Writing…").waitFor();
  await inspect(page, "chat-stream-empty");

  await append("Héllo ");
  await shows(page, ["Héllo "]);
  await append("😀 there");
  await page.reload();
  await shows(page, ["Héllo 😀 there"]);
  assert.equal(await message.locator(".text").getAttribute("aria-busy"), "true");

  await button(message, "Stop").focus();
  await message
    .locator("p")
    .evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 5));
  const kept = [await button(message, "Stop").elementHandle(), await page.locator("nav .item").elementHandle()];
  const selection = () => page.evaluate(() => getSelection().toString());
  await append(", **Bo**.\n\n");
  await ann.addReaction("team", seq, "👍");
  for (const piece of ANSWER.match(/.{1,16}/gs)) await append(piece);
  await message.locator("pre", { hasText: "for a phone" }).waitFor();
  await button(message, "👍 1").waitFor();
  assert.equal(await selection(), "Héllo");
  assert(await kept[0].evaluate((stop) => stop === document.activeElement));
  assert(await kept[1].evaluate((item) => item.isConnected));
  assert.deepEqual(await message.locator("ol ul > li").allTextContents(), ["wait a moment", "send it again"]);
  assert.match(await page.locator("nav .item").textContent(), /Helper: Héllo 😀 there, Bo\. Retrying a send Use the/);

  await append("```\nDone.", { final: true });
  await writing(message).waitFor({ state: "detached" });
  assert.equal(await selection(), "Héllo");
  assert(await message.evaluate((row) => row === document.activeElement));
  assert.equal(await message.locator(".text").getAttribute("aria-busy"), null);
  assert.match(await message.locator(".meta").textContent(), /^Finished\d+:\d+$/);
  const grown = await message.locator(".text").innerHTML();
  await page.reload();
  assert.equal(await message.locator(".text").innerHTML(), grown);

  await (await start()).append("One more thing, which is");
  await row(page, "One more thing").waitFor();
  await inspectAsPhone(page, "chat-stream");
  await page.emulateMedia({ colorScheme: "dark" });
  await inspect(page, "chat-stream-dark");
});

test("a member who may post stops a stream, and the bot and the console see it", async (t) => {
  const { server, ann, bo, start } = await withBot(t);
  const page = await signIn(t, server, bo, "team");
  const { seq, append } = await start();
  await append("On and on");
  const message = row(page, "On and on");
  await button(message, "Stop").waitFor();
  const admin = await openConsole(t, server, `#trace?conversation=team&seq=${seq}`);
  await admin.getByText("Stream open").waitFor();
  await ann.updateConversation("team", { posting: "admins" });
  await button(message, "Stop").waitFor({ state: "detached" });
  await ann.updateConversation("team", { posting: "members" });
  await button(message, "Stop").waitFor();

  await message.focus();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await message.getByText("Stopped").waitFor();
  assert.equal(await append(" and on"), "stopped");
  await press(admin, "Refresh");
  await admin.getByText("Stream stopped").waitFor();

  await (await start()).append("Half a", { abort: true });
  await row(page, "Half a").getByText("Interrupted").waitFor();
  await shows(page, ["On and on", "Half a"]);
  assert.equal(await page.getByText("edited").or(button(page, "Stop")).count(), 0);
});

test("the log follows growing text only from the bottom, and a long text can be edited once it ends", async (t) => {
  const { server, bo, start } = await withBot(t);
  const page = await signIn(t, server, bo, "team");
  const { append } = await start("team", bo);
  const [log, message] = [page.getByRole("log"), page.locator("article")];
  const place = () => log.evaluate((log) => [log.scrollTop, log.scrollHeight - log.scrollTop - log.clientHeight]);
  const grow = async (word) => {
    await append(`${"words ".repeat(40)}\n\n`.repeat(30) + word);
    await row(page, word).waitFor();
  };
  await grow("first");
  await grow("second");
  const [bottom, below] = await place();
  assert(bottom > 1000 && below < 2);

  await log.evaluate((log) => log.scrollBy(0, -10));
  await button(page, "Go to the latest message").waitFor();
  await grow("third");
  assert.equal((await place())[0], bottom - 10);
  await button(page, "Go to the latest message").click();
  await grow("fourth");
  assert((await place())[1] < 2);

  const offered = async () => (await menuOf(page, message)).filter((label) => /Edit|Forward/.test(label));
  assert.deepEqual(await offered(), []);
  await append("", { final: true });
  await writing(message).waitFor({ state: "detached" });
  assert.deepEqual(await offered(), ["Forward", "Edit"]);
  await act(page, "fourth", "Edit");
  const text = await box(page).inputValue();
  assert(text.length > (await bo.getFeatures()).text_bytes);
  await box(page).fill(`${text} and last`);
  await box(page).press("Enter");
  await row(page, "fourth and last").getByText("edited").waitFor();
});

// `openPage` fails the test on an error, an alert, a breach of the policy or a request to another origin.
test("hostile Markdown runs nothing and loads nothing", async (t) => {
  const { server, bo, start } = await withBot(t);
  const page = await signIn(t, server, bo, "team");
  const planted = [];
  page.on("request", (request) => request.url().includes("planted") && planted.push(request.url()));
  const { append } = await start();
  for (const line of [
    `<img src="/planted" onerror="alert(1)"><script>alert(1)</script><style>@import "/planted"</style>`,
    "[a](javascript:alert(1)) [b](data:text/html,planted) ![c](/planted)",
    `![picture](${server.url}/planted) [https://bank.invalid](https://evil.invalid/"onclick="alert(1))`,
    '```"><img src=/planted>\n</code><iframe src=/planted>\n```',
  ])
    await append(`${line}\n\n`);
  const text = row(page, "<iframe src=/planted>").locator(".text");
  await text.waitFor();
  const tags = await text.locator("*").evaluateAll((all) => [...new Set(all.map(({ localName }) => localName))]);
  assert.deepEqual(tags.sort(), ["a", "bdi", "code", "figcaption", "figure", "p", "pre", "span"]);
  assert.deepEqual(await text.locator("a").evaluateAll((links) => links.map(({ href, rel }) => [href, rel])), [
    [`${server.url}/planted`, "noopener noreferrer"],
    ["https://evil.invalid/%22onclick=%22alert(1)", "noopener noreferrer"],
  ]);
  await text.getByText("https://bank.invalid (evil.invalid)").waitFor();

  await append(`${"> - ".repeat(10_000)}\n${"*a ".repeat(14_000)}${"a* ".repeat(14_000)}\n\nthe end`, { final: true });
  await text.getByText("the end").waitFor();
  assert.deepEqual(planted, []);
});

test("in the element, a bot's answer in a direct conversation has its name, grows and stops", async (t) => {
  const { server, ann, start } = await withBot(t);
  const { id } = await ann.createConversation({ kind: "direct", members: ["bo"] });
  const element = `<tidings-chat token="${ann.token}" conversation="${id}"></tidings-chat>`;
  const page = await openHost(t, server, element + scriptTag(server));
  await box(page).waitFor();
  const { append } = await start(id);
  await append("Run **this**:\n```\nls");
  await page.locator(".sender", { hasText: "Robo Helper" }).waitFor();
  await append(" -l");
  await eventually(async () => assert.equal(await page.locator("pre").textContent(), "ls -l"));
  assert.equal(await page.locator("pre").evaluate((code) => getComputedStyle(code).overflowX), "auto");
  await inspect(page, "element-stream");
  await button(page, "Stop").click();
  await page.getByText("Stopped").waitFor();
  assert.equal(await append("a"), "stopped");
});
