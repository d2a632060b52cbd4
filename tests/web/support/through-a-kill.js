// The chat's main test, for any browser.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { row, say, shows, signUp } from "./chat.js";
import { history } from "./client.js";
import { Server } from "./server.js";
import { eventually } from "./waiting.js";

/** `options` are those of `openPage`. */
export async function chatThroughAKill(t, options) {
  const server = await Server.start(t, {}, ["--demo"]);
  const stored = async () => (await history(server.system, "lobby")).map((message) => message.text);
  const [ann, bo] = [await signUp(t, server, "Ann", options), await signUp(t, server, "Bo", options)];
  await say(ann, "Ann 1");
  await shows(bo, ["Ann 1"]);
  await row(ann, "Ann 1").getByLabel("Read").waitFor();

  // It dies with this one stored and unanswered.
  writeFileSync(join(server.folder, "send.after_commit"), "abort");
  await say(bo, "Bo 1");
  await server.exited;
  await server.kill();
  for (const text of ["Ann 2", "Ann 3"]) await say(ann, text);
  await say(bo, "Bo 2");
  for (const page of [ann, bo]) {
    await page.getByText("Offline, reconnecting. 2 messages queued").waitFor();
    assert.equal(await page.getByLabel("Sending").count(), 2);
  }

  await server.launch();
  await ann.reload();
  await eventually(async () => (await stored()).length >= 5);
  await say(bo, "Bo 3");
  await row(ann, "Bo 3").waitFor();
  const texts = await stored();
  for (const name of ["Ann", "Bo"])
    assert.deepEqual(
      texts.filter((text) => text.startsWith(name)),
      [1, 2, 3].map((number) => `${name} ${number}`),
    );
  for (const page of [ann, bo]) {
    await shows(page, texts);
    await page.locator(".banner").waitFor({ state: "hidden" });
    await page.getByLabel("Sending").waitFor({ state: "detached" });
  }
}
