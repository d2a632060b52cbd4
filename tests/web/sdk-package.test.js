// The library as others get it: from `npm pack`, and from the server by a page of another origin.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { openPage } from "./support/browser.js";
import { ROOT, Server, temporaryFolder } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const run = (cwd, program, ...values) => promisify(execFile)(program, values, { cwd });

const TYPED_USE = `
import { type ChatEvent, Tidings } from "tidings-client";
import { folderStorage } from "tidings-client/node";
const onEvent = (event: ChatEvent): string | undefined => (event.type === "message.created" ? event.data.message?.text : "");
const chat = new Tidings({ url: "", token: async () => "", storage: folderStorage(""), onEvent });
export const seq: number = (await chat.send("chat", { text: "hi" })).seq;
// @ts-expect-error
chat.send("chat", { txet: "hi" });
`;

test("the packed library has its types, and runs the guide's chat through a restart", async (t) => {
  const app = temporaryFolder(t);
  await run(ROOT, "npm", "pack", "-w", "static/sdk", "--pack-destination", app);
  writeFileSync(join(app, "package.json"), '{"type": "module"}');
  const version = readFileSync(join(ROOT, "Cargo.toml"), "utf8").match(/^version = "(.*)"/m)[1];
  await run(app, "npm", "install", "--prefer-offline", `tidings-client-${version}.tgz`);
  writeFileSync(join(app, "typed.ts"), TYPED_USE);
  await run(app, join(ROOT, "node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext", "typed.ts");

  const server = await Server.start(t);
  const example = readFileSync(join(ROOT, "docs/client.md"), "utf8").match(/in a terminal\s+```js\n(.*?)\n```/s)[1];
  writeFileSync(join(app, "chat.js"), example.replaceAll("http://127.0.0.1:8080", server.url));
  const users = [await server.user("ann"), await server.user("bo")];
  const [ann, bo] = users.map(({ token }, at) => {
    const child = spawn(process.execPath, ["chat.js", token, users[1 - at].id], {
      cwd: app,
      stdio: ["pipe", "pipe", "inherit"],
    });
    t.after(() => child.kill());
    child.printed = "";
    child.stdout.on("data", (text) => {
      child.printed += text;
    });
    return child;
  });
  await eventually(async () => (await server.system.getPresence(["ann", "bo"])).items.every(({ online }) => online));
  ann.stdin.write("hello\n");
  await eventually(() => bo.printed !== "");
  bo.stdin.write("hi\n");
  await eventually(() => ann.printed.includes("hi"));
  await server.kill();
  ann.stdin.write("still there?\n");
  await server.launch();
  await eventually(() =>
    assert.deepEqual([ann.printed, bo.printed], Array(2).fill("ann: hello\nbo: hi\nann: still there?\n")),
  );
});

test("a page of another origin imports the library from the server, and chats", async (t) => {
  const server = await Server.start(t);
  const site = createServer((_, response) => response.end("An app")).listen(0, "127.0.0.1");
  t.after(() => site.close().closeAllConnections());
  await once(site, "listening");
  const page = await openPage(t, `http://127.0.0.1:${site.address().port}`, {}, [server.url]);
  const heard = await page.evaluate(
    async ([url, token]) => {
      const { Tidings } = await import(`${url}/sdk/tidings.js`);
      const { promise, resolve } = Promise.withResolvers();
      const chat = new Tidings({ url, token, onEvent: ({ data }) => data.message && resolve(data.message.text) });
      await chat.ready;
      await chat.send((await chat.createConversation({ kind: "group" })).id, "hello");
      return promise;
    },
    [server.url, server.token("ann")],
  );
  assert.equal(heard, "hello");
});
