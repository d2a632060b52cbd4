// Every screen of the web chat fits, and passes the accessibility rules, at both sizes and in both themes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Api } from "../../static/sdk/tidings.js";
import { DESKTOP, inspect, openPage, PHONE } from "./support/browser.js";
import { box, button, choose, give, row, say, signUp, uploaded } from "./support/chat.js";
import { startClient } from "./support/client.js";
import { Server } from "./support/server.js";

/** A morning's talk in a few conversations. Returns the id of the busiest. */
async function stage(t, server, page) {
  const [{ user: ann }] = (await server.system.listMembers("lobby")).items;
  const [bo, cy] = [await server.user("bo", "Bo"), await server.user("cy", "Cy"), await server.user("di", "Di")];
  await startClient(t, server.url, bo.token).ready;
  const start = async (fields) => (await server.system.createConversation(fields)).id;
  const post = async (id, sender, text, more) => (await server.system.sendMessage(id, { sender, text, ...more })).seq;
  await server.system.addMembers("lobby", ["bo", "cy", "di"]);
  await post("lobby", "di", "Good morning, all");
  await post(
    await start({ kind: "channel", name: "Announcements", members: [ann] }),
    null,
    "The office is closed on Friday.",
  );
  await post(await start({ kind: "direct", members: [ann, "di"] }), "di", "مرحبا! هل وصلت الخريطة؟");
  const direct = await start({ kind: "direct", members: [ann, "bo"] });
  for (const text of ["Do you have a spare headlamp?", "Mine gave up last night"]) await post(direct, "bo", text);

  const id = await start({ kind: "group", name: "Weekend hike", owner: ann, members: ["bo", "cy", "di"] });
  const question = await post(id, "cy", "The ridge or the lake on Saturday? The forecast is clear for both.");
  await page.getByRole("link", { name: /Weekend hike/ }).click();
  await give(page, "paste", [["ridge.png", "image/png"]]);
  await uploaded(page, 1);
  await say(page, "The ridge. This was last time.");
  const picture = Number(
    await row(page, "The ridge. This").and(page.locator(":not(.sending)")).getAttribute("data-key"),
  );
  for (const [user, emoji] of [
    [bo, "❤️"],
    [cy, "❤️"],
    [cy, "🔥"],
  ])
    await user.addReaction(id, picture, emoji);
  const train = await post(id, "bo", "Then we need the 7:40 train", { reply_to: question });
  await post(id, "cy", "From the north station?", { thread: train });
  await post(id, "bo", "Yes, platform 4", { thread: train });
  await new Api({ url: server.url, token: server.token(ann) }).pinMessage(id, train);
  await post(id, "di", "@Ann 我带地图 🗺️", { mentions: [ann] });
  await post(id, "cy", "I will get the tickets", { thread: train });
  await page.getByRole("link", { name: "3 replies" }).waitFor();
  await say(page, "Perfect, see you all there");
  await row(page, "Perfect").getByLabel("Sent", { exact: true }).waitFor();
  await bo.markRead(id, (await bo.getConversation(id)).last_seq);
  await row(page, "Perfect").getByLabel("Read").waitFor();
}

const LOOKS = {
  "desktop-light": { ...DESKTOP, colorScheme: "light" },
  "phone-dark": { ...PHONE, colorScheme: "dark" },
  ...(process.env.SCREENSHOTS && {
    "desktop-dark": { ...DESKTOP, colorScheme: "dark" },
    "phone-light": { ...PHONE, colorScheme: "light" },
  }),
};

for (const [look, options] of Object.entries(LOOKS)) {
  test(`every screen of the chat: ${look}`, async (t) => {
    const server = await Server.start(t, {}, ["--demo"]);
    const door = await openPage(t, server.url, options);
    await button(door, "Create account").waitFor();
    await inspect(door, `chat-${look}-sign-up`);
    await button(door, "Use a token").click();
    await door.getByLabel("Token").fill("nonsense");
    await button(door, "Sign in").click();
    await door.getByRole("alert").waitFor();
    await inspect(door, `chat-${look}-token`);

    const page = await signUp(t, server, "Ann", options);
    const see = async (name, sign) => {
      await sign.waitFor();
      await inspect(page, `chat-${look}-${name}`);
    };
    const toList = () => options.isMobile && button(page, "All conversations").click();
    await see("lobby", page.getByText("Welcome to the lobby"));
    await toList();
    await stage(t, server, page);
    await see("conversation", page.getByText("2 online"));

    await row(page, "Perfect").locator(".bubble").click();
    await button(row(page, "Perfect"), "More").click();
    await see("menu", page.getByRole("menu"));
    await choose(page, "React");
    await see("emoji", page.getByRole("menu", { name: "React" }));
    assert((await page.getByRole("menu").boundingBox()).y > 400, "it opens beside its message");
    await page.keyboard.press("Escape");
    await page.getByRole("link", { name: "3 replies", exact: true }).click();
    await see("thread", row(page, "platform 4"));
    await button(page, "Close thread").click();
    await button(page, "Pinned messages").click();
    await see("pins", page.locator(".excerpt"));
    await page.keyboard.press("Escape");
    await button(page, "Details").click();
    await see("details", button(page, "Options for Di"));
    await page.keyboard.press("Escape");

    await toList();
    await see("list", page.getByRole("navigation"));
    await button(page, "New conversation").click();
    await page.getByRole("dialog").getByRole("button", { name: "Bo" }).click();
    await see("new", button(page, "Remove Bo"));
    await page.keyboard.press("Escape");
    await page.getByRole("searchbox").fill("ridge");
    await see("search", page.locator("mark").first());
    await page.getByRole("searchbox").fill("");

    await page.getByRole("link", { name: /الخريطة/ }).click();
    await row(page, "الخريطة").waitFor();
    await server.kill();
    await say(page, "نعم، شكرا");
    await give(page, "drop", [["route.gpx", "text/xml", "<gpx/>"]]);
    await box(page).fill("@");
    await see("offline", page.locator(".upload").getByRole("alert"));
    await toList();
    await page.getByRole("link", { name: /Announcements/ }).click();
    await see("error", page.getByText("Messages cannot be loaded"));
  });
}
