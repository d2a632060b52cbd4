// Asynchronous storage, such as React Native's AsyncStorage.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Account, Api, forgetUser, Tidings } from "../../static/sdk/tidings.js";
import { history, startClient, tapSockets } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

/** Each call first awaits `before(method, part)`, where `part` ends the key. It fails the test if two writes overlap. */
function asyncStorage() {
  const items = new Map();
  const storage = { items, overlaps: 0, before: () => {} };
  let writing = 0;
  const call = async (method, key, work) => {
    await setImmediate();
    await storage.before(method, key.split("|").at(-1));
    return work();
  };
  const write = (key, work) => {
    if (writing++ > 0) storage.overlaps++;
    return call("write", key, work).finally(() => writing--);
  };
  return Object.assign(storage, {
    getItem: (key) => call("read", key, () => items.get(key) ?? null),
    setItem: (key, value) => write(key, () => items.set(key, value)),
    removeItem: (key) => write(key, () => items.delete(key)),
    part: (name) => JSON.parse([...items].find(([key]) => key.endsWith(`|${name}`))?.[1] ?? "null"),
    fail(...which) {
      storage.before = (...call) => assert.notDeepEqual(call, which, "the disk is broken");
    },
    /** Holds such calls back until what it returns is called. */
    hold(...which) {
      let release;
      const released = new Promise((resolve) => {
        release = resolve;
      });
      storage.before = (...call) => `${call}` === `${which}` && released;
      return release;
    },
    mend() {
      storage.before = () => {};
    },
  });
}

const BROKEN = { code: "storage", message: /the disk is broken/ };
const textsOf = (queue) => queue.map(({ draft }) => draft.text);

test("asynchronous storage", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true", ACCOUNTS__REFRESH_GRACE_SECONDS: "0" });
  const { url, system } = server;
  /** A user with a conversation and storage of their own. */
  async function setUp(t, user) {
    await system.createConversation({ kind: "group", id: user, members: [user] });
    const [storage, token, errors] = [asyncStorage(), server.token(user), []];
    t.after(() => assert.equal(storage.overlaps, 0));
    return {
      storage,
      errors,
      start: (options) => startClient(t, url, token, { storage, onError: (error) => errors.push(error), ...options }),
      stored: async () => (await history(system, user)).map(({ text }) => text),
    };
  }

  await t.test("close waits for writes, a failed read loses nothing, and the next run carries on", async (t) => {
    const { storage, errors, start, stored } = await setUp(t, "ann");
    const first = start();
    await eventually(() => storage.part("place") !== null);
    const release = storage.hold("write", "queue");
    const sends = ["one", "two", "three"].map((text) => assert.rejects(first.send("ann", text), { code: "closed" }));
    assert.deepEqual(textsOf(first.outgoing), ["one", "two", "three"]);
    const closed = first.close().then(() => textsOf(storage.part("queue")));
    await Promise.all(sends);
    await system.sendMessage("ann", { text: "meanwhile" });
    release();
    assert.deepEqual(await closed, ["one", "two", "three"]);

    const before = new Map(storage.items);
    for (const part of ["id", "place", "queue"]) {
      storage.fail("read", part);
      const client = start();
      await Promise.all([assert.rejects(client.ready, BROKEN), assert.rejects(client.send("ann", "no"), BROKEN)]);
      await client.close();
      assert.deepEqual(storage.items, before);
    }

    storage.mend();
    const second = start();
    await second.send("ann", "four");
    await second.hears("ann", "four");
    const all = ["meanwhile", "one", "two", "three", "four"];
    assert.deepEqual([await stored(), second.texts("ann")], [all, all]);
    assert.deepEqual([second.device, second.seen.resets, errors], [first.device, 0, []]);
    await second.close();
    assert.equal(storage.part("queue"), null);

    storage.items.set("the app's own", "1");
    await forgetUser(url, "ann", { storage });
    assert.deepEqual([...storage.items.keys()], ["the app's own"]);
  });

  await t.test("a write that fails or hangs rejects its send, which never arrives", async (t) => {
    const { storage, errors, start, stored } = await setUp(t, "bo");
    storage.fail("write", "id");
    const client = start({ timeoutMs: 2000 });
    await client.ready;
    assert.deepEqual(
      errors.map(({ code }) => code),
      ["storage"],
    );
    storage.fail("write", "queue");
    await Promise.all(["a", "b"].map((text) => assert.rejects(client.send("bo", text), BROKEN)));
    const release = storage.hold("write", "queue");
    await assert.rejects(client.send("bo", "c"), { code: "storage", message: /took over 2000 ms/ });
    assert.deepEqual(client.outgoing, []);
    release();
    await client.close();
    assert.equal(storage.part("queue"), null);
    await start().send("bo", "d");
    assert.deepEqual(await stored(), ["d"]);
  });

  await t.test("an event is acknowledged only once its position is stored, and handled once", async (t) => {
    const { storage, errors, start } = await setUp(t, "cy");
    const tap = tapSockets(t);
    const acks = [];
    tap.outward = (text) => {
      const { type, user_seq } = JSON.parse(text);
      if (type === "ack") acks.push({ acked: user_seq, stored: storage.part("place").after });
      return text;
    };
    const client = start();
    await eventually(() => storage.part("place") !== null);
    storage.fail("write", "place");
    for (const text of ["one", "two"]) await system.sendMessage("cy", { text });
    await eventually(() => errors.length >= 2);
    assert.deepEqual([client.texts("cy"), acks, errors[0].code], [["one"], [], "storage"]);
    storage.mend();
    const { head } = await client.sync();
    await eventually(() => acks.at(-1)?.acked === head);
    assert(acks.every(({ acked, stored }) => acked <= stored));
    assert.deepEqual(client.texts("cy"), ["one", "two"]);
  });

  await t.test("an account keeps its login through failed reads and writes", async (t) => {
    const storage = asyncStorage();
    const first = new Account({ url, storage });
    await first.register({ username: "dee", password: "long enough" });

    storage.fail("read", "login");
    const second = new Account({ url, storage });
    assert.throws(() => second.user, { code: "storage", message: /account\.ready/ });
    for (const call of [() => second.ready, second.token, () => second.logOut()]) await assert.rejects(call, BROKEN);
    storage.mend();
    await second.ready;
    assert.equal(second.user, first.user);

    // With no grace, a refresh token that was used twice would end the login.
    const stale = await second.token();
    storage.fail("write", "login");
    await assert.rejects(second.token(stale), BROKEN);
    storage.mend();
    const token = await first.token(await second.token(stale));
    assert.equal((await new Api({ url, token }).getMe()).id, first.user);
    assert.equal((await startClient(t, url, second.token, { storage }).getMe()).id, first.user);

    await first.logOut();
    assert.deepEqual([first.user, storage.part("login")], [undefined, null]);
    await assert.rejects(second.token(), { code: "unauthenticated" });
  });

  await t.test("what the platform lacks is named", async (t) => {
    const { start } = await setUp(t, "eve");
    const file = { uri: "file:///hills.jpg" };
    await assert.rejects(start().uploadFile("eve", file, "hills.jpg"), { code: "unsupported", message: /uri/ });
    await assert.rejects(system.uploadFile("eve", { path: "hills.jpg" }, "hills.jpg"), { code: "invalid_request" });
    const real = fetch;
    globalThis.fetch = undefined;
    try {
      assert.throws(() => new Tidings({ url, token: "x" }), { code: "unsupported", feature: "fetch" });
    } finally {
      globalThis.fetch = real;
    }
  });
});
