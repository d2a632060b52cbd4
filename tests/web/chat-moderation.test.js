// Reports, bans, purges and slow mode in the web chat.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { inspectAsPhone } from "./support/browser.js";
import { act, box, button, choose, confirm, row, say, shows, signIn } from "./support/chat.js";
import { drawPicture } from "./support/media.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("a moderator keeps a channel clean", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const [mod, bo] = [await server.user("mod", "Mona"), await server.user("bo", "Bo")];
  const [cy, spammer] = [await server.user("cy", "Cy"), await server.user("spam", "Mona")];
  const fields = { kind: "channel", id: "town", name: "Town square", owner: "mod", posting: "members", join: "open" };
  await server.system.createConversation({ ...fields, members: ["bo", "cy", "spam"] });
  const hello = await bo.sendMessage("town", { text: "Good morning" });
  await cy.addReaction("town", hello.seq, "👍");
  const [page, member] = [await signIn(t, server, mod, "town"), await signIn(t, server, bo, "town")];
  await page.evaluate(() => Object.assign(window, { isFirstLoad: true }));
  const report = (text) => page.locator(".report", { hasText: text });
  const openReports = async () => (await server.system.listReports({ state: "open" })).items.length;

  await t.test("from a report to a clean channel, without leaving the page", async () => {
    const files = [
      await spammer.uploadFile("town", await drawPicture(page, 300, 120), "offer.png"),
      await spammer.uploadFile("town", new Blob(["send money"]), "terms.txt"),
    ];
    const attachments = files.map(({ id }) => ({ id }));
    const first = await spammer.sendMessage("town", { text: "Cheap <b>pills</b> at https://example.com", attachments });
    await spammer.addReaction("town", hello.seq, "💩");
    await row(member, "pills").waitFor();
    assert(await member.getByRole("timer").isHidden());
    await act(member, "pills", "Report");
    await member.getByLabel("What is wrong with it?").fill("Spam, under our moderator's name");
    await inspectAsPhone(member, "chat-report");
    await confirm(member, "Report");
    await member.getByText("You have reported this message.").waitFor();
    assert.equal(await member.getByRole("button", { name: /reports/i }).count(), 0);

    await spammer.recallMessage("town", first.seq);
    let last;
    for (let count = 0; count < 60; count++) last = await spammer.sendMessage("town", { text: `buy now ${count}` });
    await cy.reportMessage("town", last.seq, { reason: "A flood" });
    await button(page, "All reports (2)").waitFor();
    await button(page, "Reports (2)").waitFor();
    await button(page, "Reports (2)").click();
    const evidence = report("Cheap <b>pills</b>");
    await evidence.getByText("The message has been recalled since.").waitFor();
    await evidence.getByText("Mona (spam)").waitFor();
    assert.match(await evidence.textContent(), /Reported by Bo: Spam, under/);
    assert.equal(await evidence.locator(".evidence a").count(), 0);
    await evidence.getByRole("button", { name: "offer.png" }).click();
    await eventually(() => page.locator(".viewer img").evaluate((image) => image.naturalWidth === 300));
    await page.keyboard.press("Escape");
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download terms.txt").click()]);
    assert.equal(readFileSync(await download.path(), "utf8"), "send money");
    await inspectAsPhone(page, "chat-reports");

    await button(evidence, "Ban and purge").click();
    await inspectAsPhone(page, "chat-ban");
    await confirm(page, "Ban");
    await page.getByText("No reports to review").waitFor();
    for (const screen of [page, member]) {
      await shows(screen, ["Good morning"]);
      await eventually(async () => assert.deepEqual(await screen.locator(".log .chip").allTextContents(), ["👍 1"]));
      await screen.getByRole("navigation").getByText("Good morning").waitFor();
      await eventually(async () => (await screen.locator(".sidebar .badge:visible, .log .spinner").count()) === 0);
      assert.doesNotMatch(await screen.locator("body").textContent(), /buy now|recalled/i);
    }
    assert.equal(await openReports(), 0);
    assert(await page.evaluate(() => window.isFirstLoad));
  });

  await t.test("a ban holds against being added, and is listed until it is lifted", async () => {
    await button(page, "Details").click();
    await button(page, "Add people").click();
    await page.getByLabel("People", { exact: true }).fill("spam");
    await confirm(page, "Add");
    await page.getByText("You cannot add somebody who is banned").waitFor();
    await page.keyboard.press("Escape");
    await button(page, "Bans").click();
    await page.getByText(/By .Mona., with no end/).waitFor();
    await button(page, "Unban").click();
    await page.getByText("Nobody is banned").waitFor();
    await spammer.joinConversation("town");
  });

  await t.test("a moderator removes another's reaction", async () => {
    await spammer.addReaction("town", hello.seq, "👍");
    await button(member, "👍 2").waitFor();
    await act(page, "Good morning", "Remove reactions");
    const reaction = page.getByRole("group", { name: "Mona (spam) 👍" });
    await reaction.waitFor();
    await inspectAsPhone(page, "chat-reactions");
    await button(reaction, "Remove").click();
    await button(member, "👍 1").waitFor();
    await page.keyboard.press("Escape");
    assert.deepEqual((await bo.listReactions("town", hello.seq)).items[0].user, "cy");
  });

  await t.test("the queue of all conversations: dismiss, recall, and a ban for a time", async () => {
    for (const text of ["harmless", "rude", "worse"]) {
      const { seq } = await spammer.sendMessage("town", { text });
      await bo.reportMessage("town", seq, { reason: "Please look" });
      if (text === "rude") await cy.reportMessage("town", seq, { reason: "So do I" });
      if (text === "worse") await spammer.editMessage("town", seq, { text: "innocent" });
    }
    await button(page, "All reports (4)").click();
    await report("worse").getByText("The message has been edited since.").waitFor();
    await button(report("harmless"), "Dismiss").click();
    await button(report("So do I"), "Recall").click();
    await confirm(page, "Recall");
    await button(page, "All reports (1)").waitFor();
    await button(report("worse"), "Ban").click();
    await page.getByLabel("How long").selectOption("For 1 day");
    await confirm(page, "Ban");
    await page.getByText("No reports to review").waitFor();
    await shows(member, ["Good morning", "harmless", "Message recalled", "innocent"]);
    const states = (await server.system.listReports()).items.slice(2).map(({ state }) => state);
    assert.deepEqual(states, ["dismissed", "actioned", "actioned", "actioned"]);
    const [{ until }] = (await mod.listBans("town")).items;
    assert.equal(Math.round((Date.parse(until) - Date.now()) / 3_600_000), 24);
  });

  await t.test("a member of a small channel shows as typing", async () => {
    await page.getByRole("link", { name: /Town square/ }).click();
    await box(member).fill("Than");
    await page.getByText(/Bo. is typing/).waitFor();
  });

  await t.test("slow mode says when a member may send, and holds what comes sooner", async () => {
    await button(page, "Details").click();
    await button(page, "Settings").click();
    await page.getByLabel("Slow mode").selectOption("1 hour");
    await confirm(page, "Save");
    await member.getByText("Slow mode: 1 hour between your messages.").waitFor();
    await say(member, "Thanks");
    await member.getByText(/Slow mode: you can send again at .*\d\d:\d\d:\d\d/).waitFor();
    await say(member, "never mind");
    await button(row(member, "never mind"), "Discard").click();
    await say(member, "One more thing");
    await row(member, "One more").getByText("Slow mode holds this until").waitFor();
    await inspectAsPhone(member, "chat-slow-mode");
    assert(await page.getByRole("timer").isHidden());

    await mod.updateConversation("town", { slow_mode_seconds: 60 });
    await member.getByText(/Slow mode: you can send again in \d+ seconds/).waitFor();
    await mod.updateConversation("town", { slow_mode_seconds: 0 });
    await row(page, "One more thing").waitFor();
    assert.equal(await row(page, "never mind").count(), 0);
  });

  await t.test("an admin's panel closes with the role", async () => {
    await mod.updateMember("town", "bo", { role: "admin" });
    await button(member, "Details").click();
    await button(member, "Options for Cy").click();
    await choose(member, "Ban");
    await confirm(member, "Ban");
    await button(member, "Bans").click();
    await member.getByRole("group", { name: "Cy" }).waitFor();
    await mod.updateMember("town", "bo", { role: "member" });
    await member.getByRole("complementary").waitFor({ state: "detached" });
    await button(member, "All reports").waitFor({ state: "hidden" });
  });
});
