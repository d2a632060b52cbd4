// What the console says of push notifications, in Chromium against the real server.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { inspectBoth, openConsole, press, say, see, signIn, startWithGroup } from "./support/console.js";
import { expoToken, startExpo } from "./support/push.js";
import { eventually } from "./support/waiting.js";

test("the path, the tiles and a test tell what became of each device's notification", async (t) => {
  const key = randomBytes(24).toString("hex");
  const API_KEYS = JSON.stringify([{ name: "support", key, scope: "read" }]);
  const server = await startWithGroup(t, { ...(await startExpo(t)).settings, API_KEYS }, ["ann", "bo", "cy"]);
  const [bo, cy] = ["bo", "cy"].map((user) => server.system.asUser(user));
  for (const user of ["bo", "cy"]) await server.system.putUser(user, { name: "Sam" });
  await bo.registerPush("phone", expoToken("phone"));
  await bo.registerPush("old-phone", expoToken("!DeviceNotRegistered"));
  await cy.registerPush("tablet", expoToken("tablet"));
  await cy.updateSettings("orders", { muted: true });
  await server.system.createConversation({ kind: "channel", id: "news", members: ["ann", "bo", "cy"] });
  const settled = () => eventually(async () => (await server.admin.listJobs({ state: "pending" })).items.length === 0);
  const { seq } = await say(server, "hello");
  await settled();
  const news = await server.system.sendMessage("news", { text: "news", sender: "ann", mentions: ["bo"] });

  const page = await openConsole(t, server);
  const tiles = page.getByRole("list", { name: "Dependencies" }).getByRole("listitem");
  await see(tiles.filter({ hasText: "Expo" }), "Up");
  assert.equal(await tiles.filter({ hasText: /APNs|FCM|Web Push/ }).count(), 0);

  const visit = (hash) => page.goto(`${server.url}/admin#${hash}`);
  const device = (name) => page.locator(".node", { has: page.getByText(name, { exact: true }) });
  await visit(`trace?conversation=orders&seq=${seq}`);
  await see(device("phone"), "The provider accepted it. Whether the device showed it is not known.");
  await see(device("old-phone"), "failed");
  await see(device("old-phone"), /Expo token is disabled.*DeviceNotRegistered/);
  await see(device("tablet"), "had muted the conversation");
  await see(page.locator(".verdict"), "A push notification failed");
  await inspectBoth(page, "notification-path");

  await settled();
  await visit(`trace?conversation=news&seq=${news.seq}&user=cy`);
  await see(device("tablet"), "only those who are mentioned");
  await visit(`trace?conversation=news&seq=${news.seq}&user=bo`);
  await see(device("phone"), "The provider accepted it.");
  await see(device("old-phone"), "token was disabled");
  await see(device("old-phone"), "DeviceNotRegistered");
  if (process.env.SCREENSHOTS) await inspectBoth(page, "notification-channel");

  await bo.registerPush("watch", expoToken("!InvalidCredentials"));
  await bo.unregisterPush("phone");
  await visit("maintenance");
  const panel = page.getByRole("region", { name: "Test notification" });
  const send = async (user) => {
    await panel.getByLabel("User", { exact: true }).fill(user);
    await press(panel, "Send a test");
  };
  await send("nobody");
  await see(panel, "No user has that name");
  await send("ann");
  await see(panel, "no device of ann has a push token");
  await send("cy");
  await see(panel.getByRole("row", { name: /tablet/ }), "The provider accepted it.");
  await send("Sam");
  await press(panel, "Send a test to bo");
  await see(panel.getByRole("row", { name: /watch/ }), "InvalidCredentials");
  await see(panel.getByRole("row", { name: /old-phone/ }), "DeviceNotRegistered");
  await inspectBoth(page, "notification-test");
  await visit("overview");
  await see(tiles.filter({ hasText: "Expo" }), "InvalidCredentials");
  if (process.env.SCREENSHOTS) await inspectBoth(page, "notification-tiles");

  await visit("maintenance");
  await press(page, "Sign out");
  await signIn(page, key);
  await send("cy");
  await see(panel, "Your key can only read. To send a test notification");
});
