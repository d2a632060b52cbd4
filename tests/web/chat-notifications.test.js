// The web chat's notifications, from the real server through a stand-in push service to Chromium's real service worker.
// Chromium can reach no push service, so `PushManager.subscribe` is a stub, and pushes come in by its debugging protocol.

import assert from "node:assert/strict";
import { test } from "node:test";
import { DESKTOP, inspect, PERSISTENT, PHONE, setHidden } from "./support/browser.js";
import { button, choose, signIn } from "./support/chat.js";
import { openHost, scriptTag, set } from "./support/element.js";
import { startPushService } from "./support/push.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

/** Runs in each page. It also notes what the page asks for, and passes that on. */
function prepare(subscription) {
  window.calls = { asked: 0, keys: [], badges: [] };
  PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
    calls.keys.push(applicationServerKey);
    return { toJSON: () => ({ ...subscription, ...window.oddity }) };
  };
  const [ask, setBadge] = [Notification.requestPermission, navigator.setAppBadge];
  Notification.requestPermission = () => ++calls.asked && ask.call(Notification);
  navigator.setAppBadge = (count) => calls.badges.push(count) && setBadge.call(navigator, count);
}

/** Runs in the worker. No protocol can click a notification, and without a real click no window may be raised. */
async function click(conversation) {
  const raised = [];
  WindowClient.prototype.focus = async () => {
    raised.push("focus");
  };
  clients.openWindow = async (url) => raised.push(url);
  const notification = (await registration.getNotifications()).find(
    ({ data }) => data.conversation_id === conversation,
  );
  await new Promise((waitUntil) =>
    dispatchEvent(Object.assign(new NotificationEvent("notificationclick", { notification }), { waitUntil })),
  );
  return raised;
}

async function openSettings(page) {
  await page.getByRole("button", { name: /^Account:/ }).click();
  await choose(page, "Notifications");
  await page.getByText("In this browser").waitFor();
}

async function paste(page, { token }) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("navigation").waitFor();
}

test("notifications in the web chat", async (t) => {
  const service = await startPushService(t);
  const server = await Server.start(t, service.settings);
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  for (const id of ["team", "news"])
    await server.system.createConversation({ kind: "group", id, name: id, members: ["ann", "bo"] });
  const options = { ...DESKTOP, timezoneId: "Asia/Tokyo", browser: PERSISTENT };
  const page = await signIn(t, server, ann, undefined, options);
  const [context, dialog] = [page.context(), page.getByRole("dialog")];
  await context.addInitScript(prepare, service.subscription);
  await page.evaluate(prepare, service.subscription);
  const cdp = await context.newCDPSession(page);
  let registrationId;
  cdp.on("ServiceWorker.workerRegistrationUpdated", ({ registrations }) => {
    registrationId = registrations.find(({ isDeleted }) => !isDeleted)?.registrationId ?? registrationId;
  });
  await cdp.send("ServiceWorker.enable");

  const see = (text) => dialog.getByText(text).waitFor();
  const tokens = async (user) => (await user.listOwnDevices()).items.flatMap(({ push }) => push ?? []);
  const hasTokens = (user, all) => eventually(async () => assert.deepEqual(await tokens(user), all));
  const hasWorker = () => page.evaluate(async () => Boolean(await navigator.serviceWorker.getRegistration()));
  const deliver = (data) => cdp.send("ServiceWorker.deliverPushMessage", { origin: server.url, registrationId, data });
  const worker = () => context.serviceWorkers().at(-1);
  const shown = async () => {
    const all = await inTurn(() => registration.getNotifications());
    return all.map(({ title, body }) => `${title}|${body}`).sort();
  };
  const shows = (all) => eventually(async () => assert.deepEqual(await worker().evaluate(shown), all));
  const hasBadge = (count) => page.waitForFunction((count) => calls.badges.at(-1) === count, count);
  const notify = async (conversation, draft) => {
    const { length } = service.pushes;
    const { seq } = await bo.sendMessage(conversation, draft);
    await eventually(() => service.pushes.length > length);
    await deliver(service.pushes.at(-1));
    return seq;
  };
  const turnOn = async (page) => {
    await openSettings(page);
    await button(page, "Turn on").click();
    await button(page, "Turn off").waitFor();
    await page.keyboard.press("Escape");
  };

  await t.test("it can be installed, and asks for nothing until the user turns notifications on", async () => {
    assert.deepEqual((await cdp.send("Page.getAppManifest")).errors, []);
    assert.deepEqual((await cdp.send("Page.getInstallabilityErrors")).installabilityErrors, []);
    await openSettings(page);
    await see("Notifications are off.");
    assert.deepEqual([await page.evaluate("calls.asked"), await hasWorker()], [0, false]);
    await context.grantPermissions([]);
    await button(dialog, "Turn on").click();
    await see("This browser blocks notifications");
    await page.keyboard.press("Escape");

    await context.grantPermissions(["notifications"]);
    await page.evaluate(() => Object.assign(window, { oddity: { endpoint: "https://localhost:1/" } }) && 0);
    await openSettings(page);
    await button(dialog, "Turn on").click();
    await see("does not accept this browser's push service");
    assert.equal(await hasWorker(), false);
    await page.evaluate("delete window.oddity");
    await button(dialog, "Turn on").click();
    await see("Notifications are on");
    assert.equal(await page.evaluate("calls.keys.at(-1)"), (await ann.getFeatures()).web_push_key);
    await hasTokens(ann, [{ provider: "web" }]);
  });

  await t.test("preferences are saved in the user's time zone, and only where they changed", async () => {
    await dialog.getByLabel("Notify me of").selectOption("Only mentions");
    await dialog.getByLabel("Pause").selectOption("For 8 hours");
    await dialog.getByLabel("Quiet hours").check();
    await dialog.getByLabel("From").fill("07:00");
    await button(dialog, "Save").click();
    await see("must start and end at different times");
    await dialog.getByLabel("From").fill("23:30");
    await ann.updateNotificationPreferences({ preview: false });
    await button(dialog, "Save").click();
    await dialog.waitFor({ state: "hidden" });
    const { paused_until, ...rest } = await ann.getNotificationPreferences();
    const quiet_hours = { from: "23:30", to: "07:00", time_zone: "Asia/Tokyo" };
    assert.deepEqual(rest, { level: "mentions", preview: false, quiet_hours });
    assert.equal(Math.round((Date.parse(paused_until) - Date.now()) / 3_600_000), 8);

    await openSettings(page);
    await inspect(page, "chat-notifications-desktop");
    await dialog.getByLabel("Notify me of").selectOption("All messages");
    await dialog.getByLabel("Pause").selectOption("Not paused");
    await dialog.getByLabel("Quiet hours").uncheck();
    await dialog.getByLabel("Show the sender").check();
    await button(dialog, "Save").click();
    await dialog.waitFor({ state: "hidden" });
    const defaults = { level: "all", preview: true, paused_until: null, quiet_hours: null };
    assert.deepEqual(await ann.getNotificationPreferences(), defaults);
  });

  await t.test("a hidden tab gets one notification for each conversation, until that is read", async () => {
    await setHidden(page, true);
    await notify("team", { text: "one" });
    await shows(["team|Bo: one"]);
    const seq = await notify("team", { text: "<b>two</b>" });
    await deliver(service.pushes.at(-2));
    await ann.updateNotificationPreferences({ preview: false });
    await notify("news", { text: "secret" });
    await shows(["New message|", "team|Bo: <b>two</b>"]);
    await hasBadge(3);
    await ann.markRead("team", seq);
    await shows(["New message|"]);
    await hasBadge(1);
    // One that comes after its message was read is closed again.
    await deliver(service.pushes.at(-2));
    await deliver("not JSON");
    await shows([`${new URL(server.url).host}|`, "New message|"]);
  });

  await t.test("a click goes to the conversation, in a tab of the chat or in a new one", async () => {
    assert.deepEqual(await worker().evaluate(click, "news"), ["focus"]);
    await page.getByRole("log").getByText("secret").waitFor();
    await page.goto(`${server.url}/admin`);
    const { seq: root } = await ann.sendMessage("team", { text: "root" });
    await notify("team", { text: "reply", thread: root });
    await shows([`${new URL(server.url).host}|`, "New message|"]);
    assert.deepEqual(await worker().evaluate(click, "team"), [`${server.url}/#conversation=team&thread=${root}`]);
  });

  await t.test(
    "the next visit registers again, even past a failure, and sign-out or another user ends it",
    async () => {
      // Or a late try could disable the next token too.
      await eventually(async () => (await server.admin.listJobs({ state: "pending" })).items.length === 0);
      service.status = 410;
      await server.admin.notifyUser("ann");
      assert.match((await tokens(ann))[0].disabled_reason, /410/);
      await page.route("**/v1/devices/*/push", (route) => route.abort(), { times: 1 });
      await page.goto(server.url);
      await hasTokens(ann, [{ provider: "web" }]);
      assert.equal(await page.evaluate("calls.asked"), 0);

      await page.getByRole("button", { name: /^Account:/ }).click();
      await choose(page, "Sign out");
      await hasTokens(ann, []);
      await eventually(async () => !(await hasWorker()));
      await hasBadge(0);

      await paste(page, ann);
      await turnOn(page);
      const other = await context.newPage();
      await other.goto(server.url);
      await paste(other, bo);
      await eventually(async () => !(await hasWorker()));
      await turnOn(other);
      await hasTokens(bo, [{ provider: "web" }]);
      await hasTokens(ann, []);
      await openSettings(other);
      await button(other, "Turn off").click();
      await hasTokens(bo, []);
    },
  );

  await t.test("on a phone, a browser that cannot notify says so, and a conversation has its level", async (t) => {
    const page = await signIn(t, server, ann, undefined, { ...PHONE, colorScheme: "dark" });
    await page.evaluate("delete window.PushManager");
    await openSettings(page);
    await page.getByText("This browser cannot show notifications").waitFor();
    await page.getByLabel("Quiet hours").check();
    await inspect(page, "chat-notifications-phone");
    await page.goto(`${server.url}/#conversation=team`);
    for (const [before, label, level] of [
      ["", "Only mentions", "mentions"],
      ["mentions", "The same as elsewhere", undefined],
    ]) {
      await button(page, "Conversation menu").click();
      await choose(page, "Notifications");
      assert.equal(await page.getByLabel("In this conversation").inputValue(), before);
      await page.getByLabel("In this conversation").selectOption(label);
      if (level && process.env.SCREENSHOTS) await inspect(page, "chat-level-phone");
      await button(page, "Save").click();
      await page.getByRole("dialog").waitFor({ state: "hidden" });
      assert.equal((await ann.getConversation("team")).me.notify, level);
    }
  });

  await t.test("the element offers a conversation's level, and registers no worker", async (t) => {
    const page = await openHost(t, server, `<tidings-chat conversation="team"></tidings-chat>${scriptTag(server)}`);
    await set(page.locator("tidings-chat"), { token: ann.token });
    await button(page, "Conversation menu").click();
    await choose(page, "Notifications");
    await page.getByLabel("In this conversation").waitFor();
    if (process.env.SCREENSHOTS) await inspect(page, "element-level");
    assert.deepEqual(await page.evaluate(() => navigator.serviceWorker.getRegistrations()), []);
  });
});
