// The page and the library against the server's own rules on hiding, dissolving, blocks and presence.

import assert from "node:assert/strict";
import { test } from "node:test";
import { folderStorage } from "../../static/sdk/node.js";
import { button, confirm, row, signIn } from "./support/chat.js";
import { startClient } from "./support/client.js";
import { Server, temporaryFolder } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function withGroup(t) {
  const server = await Server.start(t);
  const [ann, bo, cy] = [await server.user("ann"), await server.user("bo"), await server.user("cy")];
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann", members: ["bo"] });
  return { server, ann, bo, cy };
}

test("after a reply is hidden, the page has the count that a fetch gives, through later replies too", async (t) => {
  const { server, ann, bo } = await withGroup(t);
  const root = await bo.sendMessage("chat", { text: "root" });
  const reply = async () => (await bo.sendMessage("chat", { text: "reply", thread: root.seq })).seq;
  const client = startClient(t, server.url, ann.token);
  await client.ready;
  const page = await signIn(t, server, ann, "chat");
  // This server has no push provider.
  for (const name of ["Conversation menu", /^Account:/]) {
    await page.getByRole("button", { name }).click();
    await page.getByRole("menuitem").first().waitFor();
    assert.equal(await page.getByRole("menuitem", { name: "Notifications" }).count(), 0);
    await page.keyboard.press("Escape");
  }
  const [first] = [await reply(), await reply(), await reply()];
  for (const [at, step] of [() => ann.hideMessages("chat", [first]), reply].entries()) {
    await step();
    await bo.sendMessage("chat", { text: `marker ${at}` });
    await row(page, `marker ${at}`).waitFor();
    const [{ reply_count }] = (await ann.listMessages("chat", { seqs: [root.seq] })).items;
    assert.deepEqual(await page.locator(".chip.replies").allTextContents(), [`${reply_count} replies`]);
  }
  await client.hears("chat", "marker 1");
  const { data } = client.seen.events.find(({ type }) => type === "messages.hidden");
  assert.equal(data.threads?.[0].message_seq, root.seq);
});

for (const isAway of [true, false]) {
  test(`a group that becomes a channel and is dissolved ends once, ${isAway ? "offline" : "online"}`, async (t) => {
    const { server, bo } = await withGroup(t);
    await server.system.createConversation({ kind: "group", id: "news", members: ["bo"] });
    const storage = folderStorage(temporaryFolder(t));
    const runs = [startClient(t, server.url, bo.token, { storage })];
    await eventually(() => runs[0].seen.resets === 1);
    if (isAway) await runs[0].close();
    await server.system.updateConversation("news", { kind: "channel" });
    await server.system.dissolveConversation("news");
    if (isAway) runs.push(startClient(t, server.url, bo.token, { storage }));
    await server.system.sendMessage("chat", { text: "end" });
    await runs.at(-1).hears("chat", "end");
    const events = runs.flatMap(({ seen }) => seen.events);
    assert.equal(events.filter(({ type }) => type === "conversation.dissolved").length, 1);
  });
}

test("adding somebody who has blocked the user is explained", async (t) => {
  const { server, ann, cy } = await withGroup(t);
  await cy.blockUser("ann");
  const page = await signIn(t, server, ann, "chat");
  await button(page, "Details").click();
  await button(page, "Add people").click();
  await page.getByLabel("People", { exact: true }).fill("cy");
  await page.keyboard.press("Enter");
  await button(page, "Remove cy").waitFor();
  await confirm(page, "Add");
  await page.getByText("You cannot add somebody who has blocked you.").waitFor();
});

test("a stranger's presence shows once they write, and is followed from then on", async (t) => {
  const { server, ann, cy } = await withGroup(t);
  const { id } = await ann.createConversation({ kind: "direct", members: ["cy"] });
  const client = startClient(t, server.url, cy.token);
  await client.ready;
  assert.deepEqual((await ann.getPresence(["cy"])).items, []);
  const page = await signIn(t, server, ann, encodeURIComponent(id));
  const status = (text) => page.locator("main header").getByText(text).waitFor();
  await status("Direct conversation");
  await cy.sendMessage(id, { text: "hello" });
  await status("Online");
  await client.close();
  await status("Last seen");
});
