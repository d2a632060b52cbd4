// What an operator does on the console, and servers with something to see there.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { DESKTOP, inspect, openPage, PHONE } from "./browser.js";
import { Server } from "./server.js";
import { eventually } from "./waiting.js";

export async function signIn(page, key) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
}

export async function openConsole(t, server, hash = "", key = server.adminKey) {
  const page = await openPage(t, `${server.url}/admin${hash}`);
  await signIn(page, key);
  await page.getByText("Live", { exact: true }).waitFor();
  return page;
}

/** The screen as it is now: dark on a phone, and light on a desktop. */
export async function inspectBoth(page, name) {
  for (const [size, { viewport }, colorScheme] of [
    ["phone", PHONE, "dark"],
    ["desktop", DESKTOP, "light"],
  ]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    await inspect(page, `console-${name}-${size}`);
  }
}

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const see = (scope, text) => scope.getByText(text).first().waitFor();
export const say = (server, text) => server.system.sendMessage("orders", { text, sender: "ann" });

export async function startWithGroup(t, settings, members = ["ann", "bo"]) {
  const server = await Server.start(t, settings);
  await server.system.createConversation({ kind: "group", id: "orders", name: "Orders", members });
  return server;
}

/** A server whose webhook has refused each of `texts` until its job died, and that takes them from now on. */
export async function startWithDeadJobs(t, texts, settings) {
  const taken = [];
  let isRefusing = true;
  const receiver = createServer(async (request, response) => {
    const { items } = await json(request);
    if (!isRefusing) taken.push(...items.map(({ data }) => data.message.text));
    response.writeHead(isRefusing ? 500 : 204).end();
  }).listen(0, "127.0.0.1");
  t.after(() => receiver.close());
  await once(receiver, "listening");
  const url = `http://127.0.0.1:${receiver.address().port}`;
  const secret = `whsec_${randomBytes(32).toString("base64")}`;
  const server = await startWithGroup(t, {
    WEBHOOKS: JSON.stringify([{ name: "backend", url, secret, types: ["message.created"] }]),
    WEBHOOK_DELIVERY__GIVE_UP_SECONDS: "0.01",
    OUTBOX__TRIES: "1",
    RETENTION__INTERVAL_SECONDS: "0.1",
    LOG__LEVEL: "off",
    ...settings,
  });
  const dead = async () => (await server.admin.listJobs({ state: "dead" })).items;
  for (const [index, text] of texts.entries()) {
    await say(server, text);
    await eventually(async () => (await dead()).length > index);
  }
  // Or a replayed job could die again before its try.
  delete server.settings.WEBHOOK_DELIVERY__GIVE_UP_SECONDS;
  await server.restart("SIGTERM");
  isRefusing = false;
  return { server, taken, dead };
}
