// Translating the element.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { checkTranslation, Locale } from "../../static/chat/locale.js";
import { WORDS } from "../../static/chat/words.js";
import { inspect } from "./support/browser.js";
import { openHost, scriptTag, set } from "./support/element.js";
import { ROOT, Server } from "./support/server.js";

/** Each Latin letter outside the braces becomes a Cyrillic one. */
const disguise = (text) =>
  text.replace(/\{\w+\}|[a-z]/gi, (match) =>
    match.length > 1 ? match : String.fromCharCode(0x430 + (match.charCodeAt(0) % 32)),
  );
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
const PSEUDO = mapValues(WORDS, (text) => (typeof text === "string" ? disguise(text) : mapValues(text, disguise)));

test("plurals, numbers and dates follow the language, and English words keep English plurals", () => {
  const memberCount = { one: "{count} osoba", few: "{count} osoby", other: "{count} osób" };
  const { t } = new Locale("pl", { memberCount });
  assert.deepEqual(
    [1, 3, 12_000].map((count) => t("memberCount", { count })),
    ["1 osoba", "3 osoby", "12\u00a0000 osób"],
  );
  assert.equal(new Locale("ja").t("replyCount", { count: 1 }), "1 reply");
  assert.equal(new Locale("de").dayOf("2020-03-15T12:00:00Z"), "15. März 2020");
  assert.equal(t("removeNamed", { name: "{name} $&" }), "Remove {name} $&");
  for (const send of [5, null, { one: "x" }]) assert.throws(() => checkTranslation({ send }), /words\.send must be/);
});

test("every word is used, and the views hold no sentence of their own", () => {
  const folder = join(ROOT, "static/chat");
  const code = readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith(".js") && name !== "words.js")
    .map((name) => readFileSync(join(folder, name), "utf8").replace(/\/\*.*?\*\/|(?<!:)\/\/[^\n]*/gs, ""))
    .join("\n");
  const unnamed = Object.keys(WORDS).filter((word) => !code.includes(`"${word}"`));
  assert.deepEqual(unnamed, []);
  const capitalized = new Set(code.match(/(?<=["`])[A-Z][a-z]+\b[^"`\n]*(?=["`])/g));
  assert.deepEqual([...capitalized].sort(), ["Enter", "Escape", "Files", "Tab"]);
});

test("with every word replaced, no screen has any English left", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false", RETENTION__MESSAGE_SECONDS: "31536000" });
  const [ann, bo] = [await server.user("1", "Άννα"), await server.user("2", "Βίκυ"), await server.user("3", "Βίκυ")];
  await server.system.createConversation({ kind: "group", id: "10", name: "Ομάδα", owner: "1", members: ["2"] });
  await ann.addMembers("10", ["3"]);
  await ann.createConversation({ kind: "direct", members: ["2"] });
  await ann.blockUser("2");
  await ann.updateConversation("10", { message_ttl_seconds: 3600 });
  const file = await bo.uploadFile("10", new Blob(["1"]), "αρχείο");
  const { seq } = await bo.sendMessage("10", { text: "ρίζα", mentions: ["1"], attachments: [{ id: file.id }] });
  await ann.pinMessage("10", seq);
  const gone = await bo.sendMessage("10", { text: "λάθος" });
  await bo.recallMessage("10", gone.seq);
  await ann.sendMessage("10", { text: "δικό μου", reply_to: gone.seq });
  await bo.sendMessage("10", { text: "νήμα", thread: seq });
  await server.system.asUser("3").reportMessage("10", seq, { reason: "λόγος" });
  await ann.banMember("10", (await server.user("4")).id);
  await server.system.asUser("3").addContact("1");

  const page = await openHost(
    t,
    server,
    `<tidings-chat lang="ru" style="height: 760px"></tidings-chat>${scriptTag(server)}`,
  );
  const chat = page.locator("tidings-chat");
  const named = (word, role = "button") => chat.getByRole(role, { name: PSEUDO[word], exact: true }).last();
  const check = async (sign) => {
    await sign.first().waitFor();
    const latin = await chat.evaluate(({ shadowRoot }) => {
      const shown = ["aria-label", "title", "placeholder", "alt"];
      return [...shadowRoot.querySelectorAll("*")]
        .flatMap((element) => [
          ...shown.map((name) => element.getAttribute(name)),
          ...[...element.childNodes].map(({ data }) => data),
        ])
        .filter((text) => /[a-z]/i.test(text ?? ""));
    });
    assert.deepEqual(latin, []);
  };
  const visit = async (opener, role) => {
    await opener.click();
    await check(chat.getByRole(role));
    await page.keyboard.press("Escape");
  };

  await set(chat, { words: PSEUDO });
  await check(chat.getByText(PSEUDO.errorNoToken));
  await set(chat, { token: "nonsense" });
  await check(chat.getByText(PSEUDO.errorBadToken));
  await set(chat, { token: ann.token });
  await check(chat.getByLabel(PSEUDO.blocked));
  await named("newConversation").click();
  await named("people", "textbox").fill("404");
  await named("start").click();
  await check(chat.getByRole("dialog").getByRole("alert").getByText("404"));
  await page.keyboard.press("Escape");
  await named("search", "searchbox").fill("τίποτα");
  await check(chat.getByText(PSEUDO.noHits));
  await named("search", "searchbox").fill("");

  await chat.getByRole("link", { name: /Ομάδα/ }).click();
  await check(chat.locator(".thread-line"));
  await visit(named("conversationMenu"), "menu");
  for (const [choice, sign] of [
    ["readers", chat.getByRole("dialog")],
    ["recall", chat.getByRole("dialog")],
    ["edit", chat.locator(".about")],
    ["reply", chat.locator(".about")],
  ]) {
    await chat.locator("article.own").press("Enter");
    await check(chat.getByRole("menu"));
    await named(choice, "menuitem").click();
    await check(sign);
    await page.keyboard.press("Escape");
  }
  await chat.locator(".thread-line").click();
  await check(chat.getByText(PSEUDO.replies));
  await named("pins").click();
  await check(chat.locator(".excerpt"));
  await named("details").click();
  await visit(chat.locator(".member button").first(), "menu");
  for (const word of ["addPeople", "settings", "disappearing", "dissolve"]) await visit(named(word), "dialog");
  await inspect(page, "element-translated");
  for (const [word, sign] of [
    ["bans", named("unban")],
    ["invites", chat.getByText(PSEUDO.noInvites)],
    ["reports", named("banAndPurge")],
  ]) {
    await named(word).click();
    await check(sign);
    if (word === "reports") await visit(named("banAndPurge"), "dialog");
    await named("details").click();
  }
  await chat.getByRole("button", { name: PSEUDO.contacts }).click();
  await check(named("accept"));
  await named("directory").click();
  await check(chat.getByText(PSEUDO.noOpen));
  await chat.getByRole("link", { name: /Ομάδα/ }).click();
  await chat.locator(".thread-line").waitFor();

  await server.kill();
  await named("write", "textbox").fill("αργότερα");
  await named("send").click();
  await check(chat.getByText(PSEUDO.queued));
  await chat
    .locator("input[type=file]")
    .setInputFiles({ name: "χάρτης", mimeType: "text/plain", buffer: Buffer.from("1") });
  await check(chat.locator(".upload").getByRole("alert"));
});
