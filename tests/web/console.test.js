// The operator's console, in Chromium against the real server.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { openPage, setHidden } from "./support/browser.js";
import { connect } from "./support/client.js";
import {
  inspectBoth,
  openConsole,
  press,
  say,
  see,
  signIn,
  startWithDeadJobs,
  startWithGroup,
} from "./support/console.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const MARKUP_USER = "<img src=x onerror=alert(1)>";
const MARKUP_DEVICE = "<b>phone</b> &amp; #?";

test("only an API key opens the console, and it is kept only for the tab's session", async (t) => {
  const server = await Server.start(t);
  const page = await openPage(t, `${server.url}/admin`);
  const stored = () => page.evaluate(() => [Object.values(sessionStorage), localStorage.length, document.cookie]);
  for (const key of [server.token("ann"), "wrong"]) {
    await page.reload();
    await signIn(page, key);
    await see(page, "That is not one of this server’s API keys.");
  }
  assert.deepEqual(await stored(), [[], 0, ""]);
  await inspectBoth(page, "wrong-key");

  await signIn(page, server.adminKey);
  await see(page, "SQLite");
  await see(page, /, feature level \d+/);
  await page.reload();
  await see(page, "SQLite");
  assert.deepEqual(await stored(), [[server.adminKey], 0, ""]);
  assert.equal(page.url(), `${server.url}/admin`);
  await press(page, "Sign out");
  assert.deepEqual(await stored(), [[], 0, ""]);

  await signIn(page, server.adminKey);
  await see(page, "SQLite");
  server.settings.ADMIN_KEY = randomBytes(24).toString("hex");
  await server.restart();
  await see(page, "no longer takes your key");
  assert.deepEqual(await stored(), [[], 0, ""]);
});

test("an operator replays a dead job after its dry run, discards another and replays the rest", async (t) => {
  const { server, taken, dead } = await startWithDeadJobs(t, ["one", "two", "three"]);
  const before = await dead();
  const page = await openConsole(t, server);
  const dialog = page.getByRole("dialog");
  await see(page.locator(".notice"), "Jobs of webhook:backend have failed.");
  await see(page.locator(".notice"), "error: It answered 500");
  await inspectBoth(page, "failing-webhook");
  await page.getByRole("link", { name: "3 dead jobs of webhook:backend" }).click();
  await see(page, "it answered 500 Internal Server Error");
  await inspectBoth(page, "jobs");

  await press(page, `Replay job ${before[0].id}`);
  await see(dialog, "this would replay 1 event in 1 job");
  await inspectBoth(page, "dry-run");
  assert.deepEqual([await dead(), taken], [before, []]);
  await press(dialog, "Replay");
  await eventually(() => assert.deepEqual(taken, ["one"]));
  await see(page, "2 jobs, oldest first");

  await page.getByLabel(`Select job ${before[1].id}`).check();
  await press(page, "Discard selected…");
  assert.equal((await dead()).length, 2);
  await press(dialog, "Discard");
  await see(page, "1 job, oldest first");

  await press(page, "Replay all dead…");
  await see(dialog, "this would replay 1 event in 1 job");
  await press(dialog, "Replay");
  await see(page, "No dead jobs");
  await eventually(() => assert.deepEqual(taken, ["one", "three"]));

  await press(page, "Replay a range…");
  await dialog.getByLabel("Destination").selectOption("webhook:backend");
  const conversation = dialog.getByRole("textbox", { name: "Conversation" });
  await conversation.fill("nowhere");
  await conversation.press("Enter");
  await see(dialog, "The dry run failed.");
  await conversation.fill("orders");
  await conversation.press("Enter");
  await see(dialog, "this would replay 3 events");
  await inspectBoth(page, "range");
  await dialog.getByLabel("Range").selectOption("A period");
  assert.equal(await dialog.getByRole("button", { name: "Replay" }).count(), 0, "a change needs a new dry run");
  const minutes = before.map(({ created_at }) => created_at.slice(0, 16));
  await dialog.getByLabel("Since").fill(new Date(Date.parse(before[0].created_at) - 1000).toISOString().slice(0, 16));
  await dialog.getByLabel("Until").fill(minutes.at(-1));
  await press(dialog, "Dry run");
  await press(dialog, "Replay");
  await eventually(() => assert.deepEqual(taken.slice(2).sort(), ["one", "three", "two"]));
});

test("jobs come in pages, and a list that could not be read comes back with the server", async (t) => {
  const server = await startWithGroup(t);
  await eventually(async () => {
    await say(server, "hello");
    return (await server.admin.listJobs({ state: "done", destination: "push" })).next !== null;
  });
  const page = await openConsole(t, server, "#jobs?state=done&destination=push");
  const firstJob = () => page.locator("tbody code").first().textContent();
  const first = await firstJob();
  await server.kill();
  await press(page, "Next");
  await see(page, "The jobs could not be read");
  await server.launch();
  assert.notEqual(await firstJob(), first);
  await press(page, "Previous");
  assert.equal(await firstJob(), first);
});

test("the plots move with traffic, and leave a gap for a restart", async (t) => {
  const server = await startWithGroup(t);
  await connect(t, server, "bo", "laptop", { acks: true });
  const page = await openConsole(t, server);
  const rate = (stage) => page.locator(`.legend div:has(dt:text-is("${stage}")) dd`).textContent();
  const sendUntilMoving = (stages) =>
    eventually(async () => {
      await say(server, "hello");
      for (const stage of stages) assert(Number.parseFloat(await rate(stage)) > 0, stage);
    });
  const link = page.getByRole("link", { name: "Jobs", exact: true });
  await link.focus();
  await page.getByText("SQLite").selectText();
  await sendUntilMoving(["Accepted", "Persisted", "Broker confirmed", "Fanned out", "Delivered", "Acked"]);
  await see(page, "from 1 of 1 replica");
  assert.equal(await page.evaluate(() => getSelection().toString()), "SQLite");
  assert(await link.evaluate((element) => element === document.activeElement));
  await inspectBoth(page, "overview");

  await server.kill();
  await see(page, "The console keeps trying.");
  assert.equal(await rate("Accepted"), "–");
  await inspectBoth(page, "away");
  await server.launch();
  await sendUntilMoving(["Accepted"]);
  assert.equal(await page.getByText("The console keeps trying.").count(), 0);
  const line = await page.locator(".plot .whole path").first().getAttribute("d");
  const segments = [...line.matchAll(/M([^L]+)L([^M]+)/g)];
  const starts = segments.filter(([, from], index) => from !== segments[index - 1]?.[2]);
  assert(starts.length > 1, `the line has no gap: ${line}`);
});

test("a message is found and followed to each device, whose names stay text", async (t) => {
  const server = await startWithGroup(t, {}, ["ann", MARKUP_USER]);
  await connect(t, server, MARKUP_USER, "laptop", { acks: true });
  await connect(t, server, MARKUP_USER, MARKUP_DEVICE, { acks: false });
  (await connect(t, server, MARKUP_USER, "tablet", { acks: true })).close();
  const devices = async () => (await server.admin.listDevices(MARKUP_USER)).items;
  await eventually(async () => (await devices()).filter(({ online }) => online).length === 2);
  const { seq, created_at } = await say(server, "a secret");
  await eventually(async () => {
    const { recipients } = await server.admin.traceMessage("orders", seq, { user: MARKUP_USER });
    assert.deepEqual(recipients[0].devices.map(({ state }) => state).sort(), ["acked", "unacked", "waiting"]);
  });

  const page = await openConsole(t, server, "#find");
  await page.getByLabel("Sender").fill("ann");
  await page.getByLabel("Recipient").fill(MARKUP_USER);
  await page.getByLabel("About when").fill(new Date(Date.parse(created_at) - 7_200_000).toISOString().slice(0, 16));
  await press(page, "Find");
  await see(page, "No such message");
  await inspectBoth(page, "not-found");
  await page.getByLabel("About when").fill(created_at.slice(0, 16));
  await press(page, "Find");
  await see(page, "1 message, nearest");
  await inspectBoth(page, "found");

  await page.getByRole("link", { name: `Trace message ${seq} of orders` }).click();
  await see(
    page,
    `known to have arrived on 1 of 3 devices of \u2068${MARKUP_USER}\u2069: 1 has not acknowledged it and 1 is still to be`,
  );
  const device = (name) => page.locator(".devices .node", { hasText: name });
  assert.match(await device("laptop").innerText(), /\backed\b.*Online/s);
  assert.match(await device(MARKUP_DEVICE).innerText(), /unacked.*Online/s);
  assert.match(await device("tablet").innerText(), /waiting.*Offline, last seen/s);
  assert.equal(await page.locator("main img, main b").count(), 0);
  await inspectBoth(page, "trace");

  await page.reload();
  await see(device("tablet"), "waiting");
  await connect(t, server, MARKUP_USER, "tablet", { acks: true });
  await eventually(async () => (await devices()).find(({ device }) => device === "tablet").behind === 0);
  await press(page, "Refresh");
  await see(page, "known to have arrived on 2 of 3 devices");
  await page.getByRole("link", { name: "All recipients" }).click();
  await see(page, "None has connected, or all were removed");
});

test("an audit finds what was sent while search was off, and a reindex mends it", async (t) => {
  const server = await startWithGroup(t, { SEARCH__ENABLED: "false", LOG__LEVEL: "off" });
  for (const text of ["one", "two"]) await say(server, text);
  const page = await openConsole(t, server, "#maintenance");
  await see(page, "Search is turned off.");
  assert(await page.getByRole("button", { name: "Reindex" }).isDisabled());

  await server.kill();
  await press(page, "Run audit");
  await see(page, "The audit failed");
  delete server.settings.SEARCH__ENABLED;
  await server.launch();
  await press(page, "Continue");
  await see(page, /Checked \d+ items: 2 violations\./);
  assert.equal(await page.getByRole("cell", { name: "not_indexed" }).count(), 2);

  await page.getByText("Search is turned off.").waitFor({ state: "detached" });
  // A hidden tab does not poll, so the progress stays for long enough to be seen.
  await setHidden(page, true);
  await press(page, "Reindex");
  await see(page, /0 of \d+ events read/);
  await inspectBoth(page, "maintenance");
  await eventually(async () => (await server.admin.getStatus()).reindex === undefined);
  await see(page, /0 of \d+ events read/);
  await setHidden(page, false);
  await see(page, "The last reindex had finished by");
  await press(page, "Run audit");
  await see(page, /Checked \d+ items: no violations\./);

  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.equal(JSON.parse(readFileSync(await download.path())).database, "sqlite");
});

test("the overview shows the file store, the identity provider, and backlogs too large to count", async (t) => {
  const page = await openConsole(t, await startWithGroup(t));
  const tile = (name) =>
    page.getByRole("list", { name: "Dependencies" }).getByRole("listitem").filter({ hasText: name });
  await see(tile("Files"), /^Up$/);
  await see(tile("Identity provider"), /^Off$/);

  await page.route("**/admin/v1/status", async (route) => {
    const json = await (await route.fetch()).json();
    json.dependencies.files = { state: "down", error: "the disk is full" };
    json.outbox.push = { pending: 100_000, dead: 7, oldest_seconds: 60, at_least: true };
    await route.fulfill({ json });
  });
  await see(tile("Files"), /^Down$/);
  await see(tile("Files"), "the disk is full");
  for (const text of ["≥ 60 s", "≥ 7 dead", "lower bounds"]) await see(page, text);
  await inspectBoth(page, "lower-bounds");
  await page.getByRole("link", { name: "At least 100,000 pending jobs of push" }).click();
  await page.getByRole("link", { name: /Pending\s*≥ 100,0/ }).waitFor();
  await page.unrouteAll({ behavior: "wait" });
});
