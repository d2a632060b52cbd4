// The read mark follows what was on screen, and the ticks say only what is so.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Api } from "../../static/sdk/tidings.js";
import { inspect, setHidden } from "./support/browser.js";
import { box, button, row, say, signIn } from "./support/chat.js";
import { range } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("what has not been on screen stays unread", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const [ann] = [await server.user("ann", "Ann"), await server.user("bo", "Bo"), await server.user("cy", "Cy")];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann", members: ["bo"] });
  // Not through the gate, which is cut.
  const system = new Api({ url: `http://127.0.0.1:${server.port}`, token: server.adminKey });
  const post = async (label, count) => {
    const seqs = [];
    for (const number of range(1, count))
      seqs.push((await system.sendMessage("chat", { sender: "bo", text: `${label} ${number}` })).seq);
    return seqs;
  };
  const page = await signIn(t, server, ann, "chat");
  const log = page.getByRole("log");
  const me = async () => (await system.asUser("ann").getConversation("chat")).me;
  const onScreen = () =>
    log.evaluate((log) => {
      const frame = log.getBoundingClientRect();
      const isShown = ({ top, bottom }) => bottom > frame.top && top < frame.bottom;
      return [...log.querySelectorAll("article")]
        .filter((row) => isShown(row.getBoundingClientRect()))
        .map((row) => Number(row.dataset.key));
    });
  /** The last row may be cut off, and then does not count. */
  const markFollowsScreen = () =>
    eventually(async () => {
      const [{ read_seq, unread_count }, shown] = [await me(), await onScreen()];
      assert(shown.slice(-2).includes(read_seq), `the mark is at ${read_seq}, and ${shown} are on screen`);
      assert(unread_count > 0);
      await page.getByLabel(`${unread_count} unread`).waitFor({ timeout: 1000 });
    });
  const goToLatest = async () => {
    await button(page, "Go to the latest message").click();
    await eventually(async () => (await me()).unread_count === 0);
  };

  await t.test("a new member who never looked has not read", async () => {
    await say(page, "anybody?");
    await row(page, "anybody?").getByLabel("Sent", { exact: true }).waitFor();
    await ann.addMembers("chat", ["cy"]);
    await page.getByText(/Ann.* added .*Cy/).waitFor();
    await button(page, "Details").click();
    await page.locator(".member", { hasText: "Cy" }).waitFor();
    assert.equal(await row(page, "anybody?").getByLabel("Read").count(), 0);
    await page.keyboard.press("Escape");
  });

  await t.test("80 arrive in a hidden tab", async () => {
    await setHidden(page, true);
    const seqs = await post("hidden", 80);
    await row(page, "hidden 80").waitFor();
    assert.equal((await me()).unread_count, 80);
    await setHidden(page, false);
    await markFollowsScreen();
    assert((await onScreen()).includes(seqs[0]));
    await inspect(page, "chat-first-unread");
  });

  await t.test("answering the first leaves the rest unread, and scrolling on is remembered", async () => {
    const before = (await me()).read_seq;
    await say(page, "an answer");
    await page.getByText("Your message goes below the unread ones.").waitFor();
    await row(page, "an answer").getByLabel("Sent", { exact: true }).waitFor();
    await log.evaluate((log) => log.scrollBy(0, 500));
    await markFollowsScreen();
    const { read_seq } = await me();
    assert(read_seq > before);
    await page.reload();
    await eventually(async () => (await onScreen()).includes(read_seq + 1));
    await eventually(async () => {
      await log.evaluate((log) => log.scrollTo(0, log.scrollHeight));
      return (await me()).unread_count === 0;
    });
  });

  await t.test("80 arrive while it is offline", async () => {
    server.gate.port = undefined;
    server.gate.cut();
    await page.getByText(/Offline/).waitFor();
    const seqs = await post("offline", 80);
    server.gate.port = server.port;
    await page.evaluate(() => dispatchEvent(new Event("online")));
    await row(page, "offline 80").waitFor();
    await markFollowsScreen();
    assert((await onScreen()).includes(seqs[0]));
  });

  await t.test("a link past unread messages does not mark them", async () => {
    const { last_seq } = await system.getConversation("chat");
    await page.goto(`${server.url}/#conversation=chat&at=${last_seq}`);
    await page.locator(".found:focus").waitFor();
    await say(page, "a later write");
    await row(page, "a later write").getByLabel("Sent", { exact: true }).waitFor();
    assert((await me()).unread_count > 40);
    await goToLatest();
  });

  await t.test(
    "↑ edits the last message sent, and the way to the latest does not stop at a page that is loading",
    async () => {
      await post("last", 1);
      await page.reload();
      await row(page, "last 1").waitFor();
      await page.goto(`${server.url}/#conversation=chat&at=2`);
      await page.locator(".found", { hasText: "anybody?" }).waitFor();
      await box(page).press("ArrowUp");
      await eventually(async () => assert.equal(await box(page).inputValue(), "a later write"));
      await box(page).press("Escape");

      const held = {};
      await page.route(/messages\?after=/, (route) => Object.assign(held, { route }));
      await eventually(async () => {
        await log.evaluate((log) => log.scrollTo(0, log.scrollHeight));
        return held.route !== undefined;
      });
      await button(page, "Go to the latest message").click();
      await held.route.continue();
      const { last_message } = await system.getConversation("chat");
      await eventually(async () => (await onScreen()).includes(last_message.seq));
      await button(page, "Go to the latest message").waitFor({ state: "hidden" });
    },
  );
});
