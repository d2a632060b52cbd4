// Finding people, and what is shown of those who come and go.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "./support/browser.js";
import { button, confirm, row, signIn } from "./support/chat.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("people are told apart, found and named", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false", ACCOUNTS__ENABLED: "true" });
  const ann = await server.user("ann", "Ann");
  const sams = [await server.user("sam1", "Sam"), await server.user("sam2", "Sam")];
  const { user: dee } = await server.system.register({ username: "dee", password: "long enough" });
  await server.system.putUser(dee, { name: "Dee Brown" });
  await server.system.createConversation({
    kind: "group",
    id: "chat",
    name: "Team",
    members: ["ann", "sam1", "sam2", dee],
  });
  await server.system.sendMessage("chat", { sender: dee, text: "goodbye" });
  await server.system.asUser(dee).removeMember("chat", dee);
  const page = await signIn(t, server, ann, "chat");
  const people = page.getByLabel("People", { exact: true });

  await t.test("one who has left keeps their name, and the leaving makes a line", async () => {
    await row(page, "goodbye").getByText("Dee Brown").waitFor();
    await page.getByText(/Dee Brown.* left/).waitFor();
  });

  await t.test("namesakes differ in the picker, and a name that was only typed is not left out", async () => {
    await button(page, "New conversation").click();
    await people.fill("Sam");
    await eventually(async () =>
      assert.deepEqual(await page.locator(".offered .quiet").allTextContents(), [
        "Id: sam1",
        "Id: sam2",
        "Use as an id",
      ]),
    );
    await page.getByLabel("Group name").fill("Plans");
    await confirm(page, "Start");
    await page.getByText(/Choose from the list who is meant by .Sam/).waitFor();
    await inspect(page, "chat-picker-namesakes");
    await page.getByRole("button", { name: /sam2/ }).click();
    await button(page, "Remove Sam (sam2)").waitFor();
    await people.fill("dee");
    await confirm(page, "Start");
    await page.getByRole("heading", { name: "Plans" }).waitFor();
    const [{ id }] = (await server.system.listConversations({ member: dee })).items;
    const members = (await ann.listMembers(id)).items.map(({ user }) => user);
    assert.deepEqual(members.sort(), ["ann", "sam2", dee]);
  });

  await t.test("a search hit follows an edit, and goes when the user is removed", async () => {
    const { seq } = await sams[0].sendMessage("chat", { text: "apples today" });
    await eventually(async () => (await ann.search({ q: "apples" })).items.length === 1);
    await page.getByRole("searchbox").fill("apples");
    await page.locator(".excerpt", { hasText: "today" }).waitFor();
    await sams[0].editMessage("chat", seq, { text: "apples tomorrow" });
    await page.locator(".excerpt", { hasText: "tomorrow" }).waitFor();
    await server.system.removeMember("chat", "ann");
    await page.getByText("No messages found").waitFor();
    assert.doesNotMatch(await page.locator("body").textContent(), /tomorrow/);
  });
});
