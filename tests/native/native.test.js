// The library as a React Native app gets it: bundled by Metro, on Hermes, with React Native's polyfills.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { history } from "../web/support/client.js";
import { Server } from "../web/support/server.js";
import { eventually } from "../web/support/waiting.js";
import { bundle } from "./support/bundle.js";
import { App, HERMES } from "./support/phone.js";

const ABSENT = [
  "AbortSignal.any",
  "AbortSignal.timeout",
  "AbortSignal.prototype.throwIfAborted",
  "atob",
  "crypto",
  "document",
  "navigator.locks",
  "TextDecoder",
];

test("on React Native", { skip: !HERMES && "Hermes has no build for this machine" }, async (t) => {
  const [code, server] = await Promise.all([bundle(), Server.start(t, { ACCOUNTS__ENABLED: "true" })]);
  const { url, system } = server;
  const disk = new Map();
  let app = new App(t, code, disk);
  const user = await app.act("start", url, { username: "ann", password: "long enough" });
  await system.createConversation({ kind: "group", id: "chat", members: [user] });
  const sees = (expected) =>
    eventually(async () => {
      const look = await app.act("look");
      assert.deepEqual(look, { ...look, ...expected });
      return look;
    });

  await t.test("the engine is Hermes, without what browsers add", async () => {
    assert.deepEqual(await app.act("globals", ["HermesInternal", ...ABSENT]), ["HermesInternal"]);
  });

  await t.test("each message arrives once and in order, through kills of the server and the app", async () => {
    await sees({ state: "online", resets: 1 });
    await app.act("call", "send", "chat", "één 😀");
    const { device } = await sees({ texts: ["één 😀"] });
    assert.match(device, /^app-[0-9a-f]{12}$/);
    const { head } = await app.act("call", "sync");
    await eventually(async () => (await app.act("call", "listOwnDevices")).items[0].acked === head);

    // It dies with this one stored and unanswered.
    writeFileSync(join(server.folder, "send.after_commit"), "abort");
    await app.act("queue", "chat", "two");
    await server.exited;
    await server.kill();
    await app.act("queue", "chat", "three");
    await eventually(() => [...disk.values()].some((text) => text.includes("three")));
    await app.kill();

    app = new App(t, code, disk);
    assert.equal(await app.act("start", url), user);
    await app.act("queue", "chat", "four");
    await sees({ state: "offline", queued: ["two", "three", "four"], device });
    await server.launch();
    await sees({ state: "online", queued: [], texts: ["two", "three", "four"], resets: 0 });
    assert.deepEqual(
      (await history(system, "chat")).map(({ text }) => text),
      ["één 😀", "two", "three", "four"],
    );
  });

  await t.test("lists and refusals come through", async () => {
    assert.deepEqual(await app.act("conversations"), ["chat"]);
    await assert.rejects(app.act("call", "send", "nowhere", "hi"), { code: "conversation_not_found" });
  });

  await t.test("a picker's file and a Blob upload and download", async () => {
    const path = join(server.folder, "notes.txt");
    writeFileSync(path, "from a file");
    const picked = { uri: pathToFileURL(path).href, type: "image", mimeType: "text/plain", base64: "AAAA" };
    const name = "a b+c&d=é.txt";
    const type = "text/plain";
    assert.deepEqual(await app.act("upload", "chat", picked, name), {
      name,
      type,
      text: "from a file",
      progress: [11, 11],
    });
    assert.deepEqual(await app.act("upload", "chat", "from a blob", name), { name, type, text: "from a blob" });
    await assert.rejects(app.act("upload", "nowhere", picked, name), { code: "conversation_not_found" });
    await assert.rejects(app.act("upload", "chat", { uri: `${picked.uri}.gone` }, name), { message: /no such file/ });
    await assert.rejects(app.act("cancelUpload", "chat", picked), { name: "AbortError" });
  });

  await t.test("a client that is closed while it connects says no hello", async () => {
    const hellos = () => app.frames.filter((type) => type === "hello").length;
    const before = hellos();
    await app.act("abandon", url, server.token("zoë"));
    assert.equal(hellos(), before);
  });

  await t.test("signing out leaves nothing stored", async () => {
    await app.act("signOut", url);
    assert.deepEqual([...disk], []);
  });

  await t.test("the store follows the server, and shows what was queued before the app was killed", async (t) => {
    const [bo, cy] = [await server.user("bo", "Bo"), await server.user("cy", "Cy")];
    const { id } = await bo.createConversation({ kind: "direct", members: ["cy"] });
    const first = await cy.sendMessage(id, { text: "hello" });
    const sources = {
      ...{ connection: [], inbox: [], blocks: [], unsent: [], user: ["cy"], presence: ["cy"], search: ["hello"] },
      ...{ conversation: [id], messages: [id], members: [id], pins: [id], typing: [id], uploads: [id] },
      ...{ message: [id, first.seq], receipts: [id, first.seq] },
    };
    const start = async () => {
      const phone = new App(t, code, disk);
      await phone.act("startStore", url, bo.token, sources);
      return phone;
    };
    let phone = await start();
    const shows = (pick, expected) =>
      eventually(async () => assert.deepEqual(pick(await phone.act("shown")), expected));
    const texts = ({ messages }) => messages.map(({ text }) => text);

    await shows(({ inbox }) => [inbox.conversations[0].title, inbox.unread.messages], ["Cy", 1]);
    await shows(
      ({ members, user, presence }) => [members.members.length, user.name, presence.online],
      [2, "Cy", false],
    );
    await phone.act("write", "markRead", id, first.seq);
    await phone.act("write", "react", first, "👍");
    await phone.act("write", "pin", first);
    await phone.act("write", "sendTyping", id);
    await cy.sendSignal(id, { name: "typing" });
    await shows(({ typing }) => typing, ["cy"]);
    await shows(
      ({ inbox, message, pins, search }) => [
        inbox.unread.messages,
        message.message.my_reactions,
        texts(pins),
        texts(search),
      ],
      [0, ["👍"], ["hello"], ["hello"]],
    );
    await phone.act("attach", id, { uri: pathToFileURL(import.meta.filename).href, name: "test.txt" });
    await shows(({ uploads }) => [uploads[0].progress, uploads[0].attachment.name], [1, "test.txt"]);

    await server.kill();
    await assert.rejects(phone.act("write", "hide", first), { code: "network" });
    await shows(({ messages }) => texts(messages), ["hello"]);
    await phone.act("write", "send", id, "from the tunnel");
    await eventually(() => [...disk.values()].some((text) => text.includes("from the tunnel")));
    await phone.kill();
    phone = await start();
    await shows(({ unsent }) => unsent.map(({ draft }) => draft.text), ["from the tunnel"]);
    await server.launch();
    await cy.editMessage(id, first.seq, { text: "hello again" });
    await shows(({ messages }) => [texts(messages), messages.unsent], [["hello again", "from the tunnel"], []]);

    const { seq } = await cy.sendMessage(id, { streaming: true, text: "één" });
    await shows(({ messages }) => texts(messages)[2], "één");
    await cy.appendMessage(id, seq, { offset: 5, text: " 😀" });
    await shows(({ messages }) => messages.messages[2].stream, { state: "open", length: 10 });
    await phone.act("write", "stop", { conversation_id: id, seq });
    await shows(({ messages }) => [texts(messages)[2], messages.messages[2].stream.state], ["één 😀", "stopped"]);
    const { text, stream } = await phone.act("stream", id, ["é", "😀".repeat(9000)]);
    assert.deepEqual([text, stream], [`é${"😀".repeat(9000)}`, { state: "complete", length: 36_002 }]);
    await phone.act("write", "close");
  });

  await t.test("a missing feature is named, and not tried again", async () => {
    for (const feature of ["WebSocket", "fetch", "AbortController"]) {
      await assert.rejects(app.act("startWithout", feature, url, server.token("bo")), { code: "unsupported", feature });
    }
  });
});
