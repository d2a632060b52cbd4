// The console's action log, and what it does for each scope of key, in Chromium against the real server.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { Api } from "../../static/sdk/tidings.js";
import { openPage } from "./support/browser.js";
import { inspectBoth, openConsole, press, see, signIn, startWithDeadJobs, startWithGroup } from "./support/console.js";

const MARKUP_USER = "<img src=x onerror=alert(1)> &amp; #?";
const [SHOP, SUPPORT] = [randomBytes(24).toString("hex"), randomBytes(24).toString("hex")];
const API_KEYS = JSON.stringify([
  { name: "shop", key: SHOP, scope: "backend" },
  { name: "support", key: SUPPORT, scope: "read" },
]);

test("actions come newest first, in pages and by key or user, and ids stay text", async (t) => {
  const server = await startWithGroup(t, { API_KEYS }, ["ann", MARKUP_USER]);
  const page = await openConsole(t, server, "#actions", SUPPORT);
  const rows = page.locator("tbody tr");
  await see(page, "No actions yet");
  await inspectBoth(page, "no-actions");

  const shop = new Api({ url: server.url, token: SHOP });
  await shop.putUser("ann", { banned_until: "2099-01-01T00:00:00Z" });
  for (let minted = 0; minted < 50; minted++) await shop.issueToken("bo");
  const headers = { authorization: `Bearer ${SUPPORT}`, "tidings-user": encodeURIComponent(MARKUP_USER) };
  assert((await fetch(`${server.url}/v1/conversations/orders/messages`, { headers })).ok);
  await press(page, "Show");
  await see(page, "50 actions, newest first");
  const [, key, action, user, conversation] = await rows.first().getByRole("cell").allTextContents();
  assert.deepEqual([key, user, conversation], ["support", MARKUP_USER, "orders"]);
  assert.match(action, /Acted as the user.*GET \/v1\/conversations\/\{c\}\/messages/);
  assert.equal(await page.locator("main img").count(), 0);
  await inspectBoth(page, "actions");

  await server.kill();
  await press(page, "Older");
  await see(page, "The actions could not be read");
  await server.launch();
  await press(page, "Try again");
  await see(page, "2 actions, newest first");
  await see(rows.last(), "Banned the user");
  await press(page, "Newer");

  await page.getByRole("link", { name: MARKUP_USER }).click();
  await see(page, "1 action, newest first");
  await page.reload();
  await see(page, "1 action, newest first");
  assert.equal(await page.getByLabel("User id").inputValue(), MARKUP_USER);
  await page.getByLabel("Key name").fill("shop");
  await press(page, "Show");
  await see(page, "No such actions");
  await page.getByRole("link", { name: "Show all" }).click();
  await see(page, "50 actions, newest first");
  await page.getByRole("link", { name: "shop" }).first().click();
  await rows.filter({ hasText: "support" }).waitFor({ state: "detached" });
  await press(page, "Older");
  await see(page, "1 action, newest first");
});

test("a read key may look and is told what it may not do, and a backend key stays out", async (t) => {
  const { server, dead } = await startWithDeadJobs(t, ["one"], { API_KEYS });
  const [job] = await dead();
  const page = await openPage(t, `${server.url}/admin#jobs`);
  const dialog = page.getByRole("dialog");
  await signIn(page, SHOP);
  await see(page, "That key is for a backend.");
  await signIn(page, SUPPORT);

  await press(page, `Replay job ${job.id}`);
  await see(dialog, "Your key can only read. To replay jobs, sign in with a key that has the scope “admin”.");
  await page.keyboard.press("Escape");
  await page.getByLabel(`Select job ${job.id}`).check();
  await press(page, "Discard selected…");
  await press(dialog, "Discard");
  await see(dialog, "To discard jobs, sign in");
  await page.keyboard.press("Escape");
  assert.deepEqual(await dead(), [job]);

  await page.getByRole("link", { name: "Maintenance" }).click();
  await press(page, "Run audit");
  await see(page, "To run an audit, sign in");
  await press(page, "Reindex");
  await see(page, "To reindex, sign in");
  await inspectBoth(page, "read-only");
  await see(page, /^Live$/);
});
