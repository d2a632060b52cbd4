// What a person does on the web chat.

import assert from "node:assert/strict";
import { openPage } from "./browser.js";
import { eventually } from "./waiting.js";

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const box = (page) => page.getByRole("textbox", { name: "Write a message" });
export const row = (scope, text) =>
  scope.locator("article.message", {
    has: scope.page?.().locator(".text", { hasText: text }) ?? scope.locator(".text", { hasText: text }),
  });
export const transcript = (page) => page.locator("main article .text").allTextContents();
export const shows = (page, texts) => eventually(async () => assert.deepEqual(await transcript(page), texts));

export async function signUp(t, server, name, options) {
  const page = await openPage(t, server.url, options);
  await page.getByLabel("Username").fill(name);
  await page.getByLabel("Password").fill("long enough");
  await page.keyboard.press("Enter");
  await box(page).waitFor();
  return page;
}

export async function signIn(t, server, user, conversation, options) {
  const page = await openPage(t, `${server.url}/${conversation ? `#conversation=${conversation}` : ""}`, options);
  // With built-in accounts, the first form asks for a username.
  if (server.settings?.ACCOUNTS__ENABLED) await button(page, "Use a token").click();
  await page.getByLabel("Token").fill(user.token);
  await page.keyboard.press("Enter");
  await (conversation ? page.getByRole("log").first() : page.getByRole("navigation")).waitFor();
  return page;
}

export async function say(page, text) {
  await box(page).fill(text);
  await box(page).press("Enter");
  await eventually(async () => (await box(page).inputValue()) === "");
}

export const choose = (page, name) => page.getByRole("menuitem", { name, exact: true }).click();

/** Picks from a message's menu, once the server has the message. */
export async function act(page, text, choice) {
  await row(page.locator("main"), text).and(page.locator(":not(.sending)")).press("Enter");
  await choose(page, choice);
}

export const confirm = (page, name) => button(page.getByRole("dialog"), name).click();

/** Gives the page files as a drop or a paste does. Each is `[name, type, text]`, and without a text it is a picture. */
export function give(page, how, files) {
  return box(page).evaluate(
    async (input, [how, files]) => {
      const canvas = new OffscreenCanvas(816, 528);
      const paint = canvas.getContext("2d");
      const sky = paint.createLinearGradient(0, 0, 0, 528);
      for (const [at, colour] of ["#35558a", "#e9977a", "#ffd9a0"].entries()) sky.addColorStop(at / 3, colour);
      paint.fillStyle = sky;
      paint.fillRect(0, 0, 816, 528);
      const shapes = {
        "#fff3cf": "M500 290a60 60 0 1 0 120 0a60 60 0 1 0-120 0",
        "#5d6490": "M0 330 170 190 330 320 420 260 600 360 816 250V528H0",
        "#2f3f63": "M0 420 240 330 470 430 660 360 816 410V528H0",
      };
      for (const [colour, outline] of Object.entries(shapes))
        Object.assign(paint, { fillStyle: colour }).fill(new Path2D(outline));
      const data = new DataTransfer();
      for (const [name, type, text] of files)
        data.items.add(new File([text ?? (await canvas.convertToBlob())], name, { type }));
      const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
      input.dispatchEvent(how === "drop" ? new DragEvent("drop", options) : new ClipboardEvent("paste", options));
    },
    [how, files],
  );
}

export async function uploaded(page, count) {
  await eventually(async () => (await page.locator(".upload", { hasText: /\d (B|[KM]iB)/ }).count()) === count);
}
