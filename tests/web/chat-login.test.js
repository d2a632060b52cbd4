// Tabs follow one login, and signing out leaves nothing behind.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openPage } from "./support/browser.js";
import { box, button, choose, confirm, say, shows, signIn, signUp } from "./support/chat.js";
import { history } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

async function anotherTab(page) {
  const tab = await page.context().newPage();
  await tab.addInitScript(() => {
    const swallow = (event) => window.isSuspended && event.stopImmediatePropagation();
    for (const type of ["storage", "focus", "visibilitychange"]) addEventListener(type, swallow, true);
  });
  await tab.goto(page.url());
  return tab;
}

/** From now on the tab is not told of what other tabs do. */
const suspend = (tab) => tab.evaluate(() => Object.assign(window, { isSuspended: true }) && undefined);

const wake = (tab, type) =>
  tab.evaluate((type) => {
    window.isSuspended = false;
    if (type === "pageshow") dispatchEvent(new PageTransitionEvent(type, { persisted: true }));
    else (["resume", "visibilitychange"].includes(type) ? document : window).dispatchEvent(new Event(type));
  }, type);

async function signOut(page) {
  await page.getByRole("button", { name: /^Account: / }).click();
  await choose(page, "Sign out");
}

async function enter(page, fields) {
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
  await page.keyboard.press("Enter");
  await page.getByRole("navigation").waitFor();
}

const register = (page, name) => enter(page, { Username: name, Password: "long enough" });
const stored = (page) => page.evaluate(() => [localStorage, sessionStorage].flatMap(Object.entries).map(String));
const holdsNothing = (page) => eventually(async () => assert.deepEqual(await stored(page), []));
const sees = (page, text) => eventually(async () => (await stored(page)).join().includes(text));
const texts = async (server, id) => (await history(server.system, id)).map(({ text }) => text);
const holdSends = (page) => page.route("**/messages", (route) => route.abort());

test("a tab that missed a change of user follows it, whatever wakes it", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false" }, ["--demo"]);
  const first = await signUp(t, server, "User0");
  const second = await anotherTab(first);
  // Or an event from the lobby would wake it.
  await second.routeWebSocket(/\/v1\/ws$/, (socket) =>
    socket.connectToServer().onMessage((text) => /"type":"(events|signal)"/.test(text) || socket.send(text)),
  );
  await second.reload();
  for (const [at, type] of ["storage", "pageshow", "resume", "visibilitychange", "focus"].entries()) {
    await box(second).fill("a private draft");
    await suspend(second);
    await signOut(first);
    await register(first, `User${at + 1}`);
    await sees(second, await first.evaluate(() => Object.values(localStorage).find((text) => /refresh_/.test(text))));
    await wake(second, type);
    await button(second, `Account: User${at + 1}`).waitFor();
    assert.doesNotMatch((await stored(second)).join(), /private draft/, type);
  }
});

test("a tab that is told nothing neither sends nor receives as the user who signed out", async (t) => {
  const server = await Server.start(t);
  const ann = await server.user("ann");
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann"] });
  const first = await signIn(t, server, ann, "chat");
  const [writer, reader] = [await anotherTab(first), await anotherTab(first)];
  for (const tab of [writer, reader]) {
    await enter(tab, { Token: ann.token });
    await box(tab).fill("as Ann");
    await suspend(tab);
  }
  await signOut(first);
  await eventually(() => writer.evaluate(() => localStorage.length === 0));
  await box(writer).press("Enter");
  await writer.getByLabel("Token").waitFor();
  await server.system.sendMessage("chat", { text: "for Ann" });
  await reader.getByLabel("Token").waitFor();
  assert.deepEqual(await texts(server, "chat"), ["for Ann"]);
  for (const tab of [first, writer, reader]) await holdsNothing(tab);
});

test("a tab whose token is due follows the new login, and so does one at the sign-in form", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", ACCOUNTS__TOKEN_SECONDS: "6" }, ["--demo"]);
  const first = await signUp(t, server, "Ann");
  const [second, third] = [await anotherTab(first), await anotherTab(first)];
  for (const tab of [second, third]) await box(tab).waitFor();
  await suspend(second);
  await signOut(first);
  await third.getByLabel("Username").waitFor();
  await register(first, "Bo");
  await button(third, "Account: Bo").waitFor();
  // Its renewal may have come before Bo did, and left it at the form.
  await button(second, "Account: Ann").waitFor({ state: "detached" });
  await wake(second, "focus");
  await button(second, "Account: Bo").waitFor();
});

test("signing out warns of every tab's unsent messages, and leaves nothing in storage", async (t) => {
  const server = await Server.start(t, {}, ["--demo"]);
  const first = await signUp(t, server, "Ann");
  const [open, closed, asleep] = [await anotherTab(first), await anotherTab(first), await anotherTab(first)];
  for (const tab of [open, closed, asleep]) await box(tab).waitFor();
  for (const [at, tab] of [open, closed, asleep].entries()) {
    await holdSends(tab);
    await say(tab, `unsent ${at}`);
    await box(tab).fill("a draft");
    await sees(first, `unsent ${at}`);
  }
  await closed.close();
  await suspend(asleep);
  await signOut(first);
  await first.getByRole("dialog").getByText("3 messages").waitFor();
  await confirm(first, "Sign out");
  await holdsNothing(first);

  // Its next try at sending is what finds the user gone.
  await eventually(() => asleep.evaluate(() => localStorage.length === 0));
  await asleep.unroute("**/messages");
  for (const tab of [open, asleep]) await tab.getByLabel("Username").waitFor();
  for (const tab of [open, asleep, first]) await holdsNothing(tab);
  assert.deepEqual(await texts(server, "lobby"), []);
});

for (const [kind, script] of [
  ["with", ""],
  ["without", "delete Navigator.prototype.locks"],
]) {
  test(`${kind} Web Locks, refused messages count, a tab that comes back is cleared, and another user's is not`, async (t) => {
    const server = await Server.start(t);
    const [ann, bo] = [await server.user("ann"), await server.user("ann|tab")];
    await server.system.createConversation({ kind: "group", id: "chat", members: [ann.id, bo.id] });
    const first = await signIn(t, server, ann, "chat");
    await first.context().addInitScript(script);
    await first.reload();
    const [away, other] = [await anotherTab(first), await anotherTab(first)];
    await enter(away, { Token: ann.token });
    await enter(other, { Token: bo.token });
    await say(away, "sent");
    await shows(first, ["sent"]);
    const json = { code: "forbidden", detail: "no" };
    await away.route("**/messages", (route) =>
      route.fulfill({ status: 403, contentType: "application/problem+json", json }),
    );
    await say(away, "secret 1");
    await away.getByText("Not sent.").waitFor();
    for (const tab of [away, other]) await holdSends(tab);
    await say(away, "secret 2");
    await say(other, "kept");
    await away.goto(`${server.url}/ui/logo.svg`);

    await signOut(first);
    await first.getByRole("dialog").getByText("2 messages").waitFor();
    await confirm(first, "Sign out");
    await first.getByLabel("Token").waitFor();
    // Signing in again does not bring the old tab back to life.
    await enter(first, { Token: ann.token });
    await away.goBack();
    await away.getByLabel("Token").waitFor();
    assert.deepEqual(await away.evaluate(() => Object.keys(sessionStorage)), []);
    assert.doesNotMatch((await stored(away)).join(), /secret/);
    await other.unroute("**/messages");
    await other.reload();
    await eventually(async () => assert.deepEqual(await texts(server, "chat"), ["sent", "kept"]));
  });
}

test("a login that is revoked keeps its queue for that user, and not past another's sign-in", async (t) => {
  const server = await Server.start(t, {}, ["--demo"]);
  const page = await signUp(t, server, "Ann");
  const [{ user }] = (await server.system.listMembers("lobby")).items;
  await holdSends(page);
  await say(page, "secret");
  await box(page).fill("secret draft");
  await server.system.revokeTokens(user);
  await page.getByText("You were signed out.").waitFor();
  await enter(page, { Username: "Ann", Password: "long enough" });
  await shows(page, ["secret"]);
  assert.equal(await box(page).inputValue(), "secret draft");

  await server.system.revokeTokens(user);
  await button(page, "Create an account").click();
  await register(page, "Bo");
  assert.doesNotMatch((await stored(page)).join(), new RegExp(`secret|${user}`));
});

test("the form explains a refusal in its own words", async (t) => {
  const server = await Server.start(t, { LIMITS__RATE: "false" }, ["--demo"]);
  await server.system.register({ username: "ann", password: "long enough" });
  const page = await openPage(t, server.url);
  const refuses = async (username, password, text) => {
    await page.getByLabel("Username").fill(username);
    await page.getByLabel("Password").fill(password);
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText(text).waitFor();
  };
  await refuses("bo", "short", "A password needs at least 8 characters");
  await refuses("b o", "long enough", "A username needs a visible character and no spaces");
  await refuses("Ann", "long enough", "That username is taken");
  await button(page, "I have an account").click();
  await refuses("ann", "a wrong guess", "The username or the password is wrong.");
});
