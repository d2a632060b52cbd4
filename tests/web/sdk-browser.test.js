// What the library does only in a browser: tabs that share its storage, and the progress of an upload.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openPage } from "./support/browser.js";
import { history } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

/** A tab with nothing but the library, as `sdk`, and a client, as `chat`. */
async function startTab(page, url, token, before = "") {
  await page.goto(`${url}/v1/features`);
  await page.evaluate(before);
  await page.evaluate(
    async ([url, token]) => {
      window.sdk = await import(`${url}/sdk/tidings.js`);
      window.sent = [];
      window.chat = new sdk.Tidings({ url, token, onSent: (_, { text }) => sent.push(text), onError: reportError });
      await chat.ready;
    },
    [url, token],
  );
  return page;
}

const send = (page, id, text) => page.evaluate(([id, text]) => void chat.send(id, text).catch(() => {}), [id, text]);
const keys = (page) => page.evaluate(() => [localStorage, sessionStorage].flatMap((storage) => Object.keys(storage)));

test("in a browser", async (t) => {
  const server = await Server.start(t);
  const { url, gate, system } = server;
  const context = (await openPage(t, `${url}/v1/features`)).context();
  const goOffline = () => {
    gate.port = undefined;
    gate.cut();
  };

  for (const [user, before] of [
    ["with", ""],
    ["without", "delete Navigator.prototype.locks"],
  ]) {
    await t.test(`${user} Web Locks, messages keep their order across tabs, and sign-out leaves none`, async () => {
      await system.createConversation({ kind: "group", id: user, members: [user] });
      const token = server.token(user);
      const open = async (more = "") => startTab(await context.newPage(), url, token, `${before};${more}`);
      const stored = (texts) =>
        eventually(async () =>
          assert.deepEqual(
            (await history(system, user)).map(({ text }) => text),
            texts,
          ),
        );
      const [closing, asleep, last] = [await open(), await open(), await open()];
      // It stays open, and cannot send its own message.
      await asleep.route("**/messages", (route) => route.abort());

      goOffline();
      for (const text of ["q1", "q2"]) await send(closing, user, text);
      await closing.close();
      await send(last, user, "q3");
      await send(asleep, user, "q4");
      await send(last, user, "q5");
      gate.port = server.port;
      await last.evaluate(() => chat.reconnect());
      await stored(["q1", "q2", "q3", "q4", "q5"]);
      await asleep.unroute("**/messages");
      await asleep.evaluate(() => chat.reconnect());
      await eventually(async () => !(await keys(last)).some((key) => key.endsWith("|queue")));
      assert((await asleep.evaluate(() => sent)).includes("q4"));
      await asleep.close();

      // A new tab sends what the last one left, and what version 0.1.0 left in a tab without a seat.
      goOffline();
      await send(last, user, "q6");
      await last.close();
      gate.port = server.port;
      const old = [{ conversation_id: user, draft: { text: "q7", client_id: "q7" }, queued_at: new Date() }];
      const fresh = await open(`sessionStorage["tidings|${url}/|${user}|tab|queue"] = '${JSON.stringify(old)}'`);
      await eventually(async () => assert.deepEqual((await fresh.evaluate(() => sent)).sort(), ["q6", "q7"]));

      // Clients on one page are devices of their own, whichever of them closes.
      const devices = await fresh.evaluate(
        async ([url, token]) => {
          const start = () => new sdk.Tidings({ url, token });
          const [second, third] = [start(), start()];
          await Promise.all([second.ready, third.ready]);
          await second.close();
          const clients = [chat, third, start()];
          await clients[2].ready;
          await Promise.all(clients.slice(1).map((client) => client.close()));
          return clients.map(({ device }) => device);
        },
        [url, token],
      );
      assert.equal(new Set(devices).size, 3);

      const other = await open();
      goOffline();
      await send(other, user, "never sent");
      await other.close();
      await send(fresh, user, "nor this");
      await fresh.evaluate(([url, user]) => chat.close().then(() => sdk.forgetUser(url, user)), [url, user]);
      assert.deepEqual(await keys(fresh), []);
      await fresh.close();
      gate.port = server.port;
    });
  }

  await t.test("an upload tells its progress, and can be refused or cancelled", async () => {
    await system.createConversation({ kind: "group", id: "files", members: ["ann"] });
    const page = await startTab(await context.newPage(), url, server.token("ann"));
    const outcome = await page.evaluate(async () => {
      const [steps, cancel] = [[], new AbortController()];
      const upload = (id, options) => chat.uploadFile(id, new Blob(["x".repeat(300_000)]), "a b+é.txt", options);
      const { name, size } = await upload("files", { onProgress: (...step) => steps.push(step) });
      const refused = await chat
        .uploadFile("none", new Blob(["x"]), "x", { onProgress() {} })
        .catch(({ code }) => code);
      const options = { signal: cancel.signal, onProgress: () => cancel.abort("enough") };
      return { name, size, last: steps.at(-1), refused, cancelled: await upload("files", options).catch(String) };
    });
    const size = 300_000;
    const refused = "conversation_not_found";
    assert.deepEqual(outcome, { name: "a b+é.txt", size, last: [size, size], refused, cancelled: "enough" });
  });
});
