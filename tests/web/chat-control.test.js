// Passwords, closed registration, usernames, and what the before-write hook refuses or replaces.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect, openPage } from "./support/browser.js";
import { act, box, button, choose, confirm, give, row, say, shows, signIn, uploaded } from "./support/chat.js";
import { history } from "./support/client.js";
import { REFUSAL, startHook } from "./support/hook.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const PASSWORD = "long enough";

async function logIn(t, server, username) {
  const page = await openPage(t, server.url);
  await page.getByLabel("Username").fill(username);
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await button(page, `Account: ${username}`).waitFor();
  return page;
}

test("a password is changed from the account menu, which signs out only the other browsers", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", LIMITS__RATE: "false" });
  const { user } = await server.system.register({ username: "ann", password: PASSWORD });
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", members: [user] });
  const [page, other] = [await logIn(t, server, "ann"), await logIn(t, server, "ann")];
  await button(page, "Account: ann").click();
  await choose(page, "Change password");
  const change = async (...values) => {
    for (const [at, value] of values.entries()) await page.locator("dialog input").nth(at).fill(value);
    await confirm(page, "Change");
  };
  await change(PASSWORD, "a better one", "a butter one");
  await page.getByText("The two new passwords differ.").waitFor();
  await change("a wrong guess", "a better one", "a better one");
  await page.getByText("The current password is wrong.").waitFor();
  await inspect(page, "chat-password");
  await change(PASSWORD, "a better one", "a better one");
  await page.getByText("Your password has been changed.").waitFor();
  await other.getByText(/You were signed out/).waitFor();
  await server.system.logIn({ username: "ann", password: "a better one" });

  await page.reload();
  await page.getByRole("link", { name: /Team/ }).click();
  await say(page, "still here");
  await row(page, "still here").getByLabel("Sent", { exact: true }).waitFor();

  const pasted = await signIn(t, server, await server.user("bo"));
  await button(pasted, "Account: bo").click();
  await pasted.getByRole("menuitem", { name: "Sign out" }).waitFor();
  assert.equal(await pasted.getByRole("menuitem", { name: "Change password" }).count(), 0);
});

test("closed registration offers no sign-up, and a whole username finds a stranger", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", ACCOUNTS__REGISTRATION: "closed" });
  const door = await openPage(t, server.url);
  await button(door, "Use a token").waitFor();
  assert.equal(await button(door, "Create an account").count(), 0);

  await server.system.register({ username: "ann", password: PASSWORD });
  const { user } = await server.system.register({ username: "bobby", password: PASSWORD });
  await server.system.putUser(user, { name: "Bo Brown" });
  const page = await logIn(t, server, "ann");
  await button(page, "New conversation").click();
  const offers = page.locator(".offered .title");
  for (const [typed, offered] of [
    ["bob", ["bob"]],
    ["x".repeat(100), ["x".repeat(100)]],
    ["Bobby", ["Bo Brown", "Bobby"]],
  ]) {
    await page.getByLabel("People", { exact: true }).fill(typed);
    await eventually(async () => assert.deepEqual(await offers.allTextContents(), offered));
  }
  await inspect(page, "chat-username");
  await page.keyboard.press("Enter");
  await button(page, "Remove Bo Brown").waitFor();
  await confirm(page, "Start");
  await page.getByRole("heading", { name: "Bo Brown" }).waitFor();
  assert.equal((await server.system.listConversations({ member: user, kind: "direct" })).items.length, 1);
});

test("a refusal shows where the user acted and keeps their text, and a replacement shows as stored", async (t) => {
  const hook = await startHook(t);
  const server = await Server.start(t, { ...hook.settings, ACCOUNTS__ENABLED: "true", LIMITS__RATE: "false" });
  const ann = await server.user("ann", "Ann");
  await server.system.createConversation({ kind: "group", id: "chat", name: "Team", owner: "ann" });
  const page = await signIn(t, server, ann, "chat");
  const tells = (scope) => scope.getByRole("alert").getByText(REFUSAL, { exact: true }).waitFor();

  await t.test("a send", async () => {
    await give(page, "drop", [["notes.txt", "text/plain", "notes"]]);
    await uploaded(page, 1);
    await say(page, "call 5550100");
    await row(page, "call 5550100").getByText(`Not sent. ${REFUSAL} `).waitFor();
    await box(page).fill("a draft");
    await button(page, "Edit").click();
    assert.equal(await box(page).inputValue(), "call 5550100");
    await inspect(page, "chat-refused-send");
    await box(page).fill("darn, write here");
    await box(page).press("Enter");
    await shows(page, ["****, write here"]);
    assert.equal(await box(page).inputValue(), "a draft");
    assert.equal((await history(ann, "chat"))[0].attachments[0].name, "notes.txt");
    assert.equal(hook.calls.filter(({ action }) => action === "message.create").length, 2);
  });

  await t.test("a reaction and an edit", async () => {
    await act(page, "write here", "React");
    await choose(page, "👎");
    await row(page, "write here").getByText("Reaction not added. Be kind.").waitFor();
    await act(page, "write here", "Edit");
    await box(page).fill("or 5550100");
    await box(page).press("Enter");
    await tells(page.locator(".composer"));
    assert.equal(await box(page).inputValue(), "or 5550100");
    await inspect(page, "chat-refused-edit");
    await box(page).fill("darn again");
    await box(page).press("Enter");
    await shows(page, ["**** again"]);
    await button(page, "Dismiss").click();
    await eventually(async () => (await page.getByRole("alert").count()) === 0);
  });

  async function rename(shown) {
    const name = page.getByLabel("Name", { exact: true });
    await name.fill("Ring 5550100");
    await confirm(page, "Save");
    await tells(page.getByRole("dialog"));
    assert.equal(await name.inputValue(), "Ring 5550100");
    await name.fill("darn");
    await confirm(page, "Save");
    await shown.waitFor();
  }

  await t.test("a conversation's name and a profile", async () => {
    await button(page, "Details").click();
    await button(page, "Settings").click();
    await rename(page.locator("main").getByRole("heading", { name: "****" }));
    await button(page, "Account: Ann").click();
    await choose(page, "Profile");
    await rename(button(page, "Account: ****"));
  });

  await t.test("a sign-up", async () => {
    const door = await openPage(t, server.url);
    await button(door, "Create an account").click();
    await door.getByLabel("Username").fill("ring5550100");
    await door.getByLabel("Password").fill(PASSWORD);
    await door.keyboard.press("Enter");
    await tells(door);
    assert.equal(await door.getByLabel("Username").inputValue(), "ring5550100");
  });
});
