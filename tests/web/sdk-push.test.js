// The library's part in push notifications: its own device's token, and saying whether the user is looking.

import assert from "node:assert/strict";
import { test } from "node:test";
import { startClient, tapSockets } from "./support/client.js";
import { expoToken, startExpo } from "./support/push.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("push notifications", async (t) => {
  const server = await Server.start(t, (await startExpo(t)).settings);
  const [ann, bo] = [await server.user("ann"), await server.user("bo")];
  await server.system.createConversation({ kind: "group", id: "team", members: ["ann", "bo"] });
  const tokens = async () => (await ann.listOwnDevices()).items.flatMap(({ device, push }) => (push ? device : []));

  await t.test("a client registers its own device without waiting to connect, and no wait is endless", async (t) => {
    const client = startClient(t, server.url, ann.token);
    await client.enablePush(expoToken("own"));
    assert.deepEqual(await tokens(), [client.device]);
    await assert.rejects(client.enablePush({ provider: "expo", token: "?" }), { code: "invalid_request" });
    await client.disablePush();
    assert.deepEqual(await tokens(), []);

    const tokenless = startClient(t, server.url, () => new Promise(() => {}), { timeoutMs: 50 });
    await assert.rejects(tokenless.disablePush(), { code: "network" });
    const waiting = assert.rejects(tokenless.enablePush(expoToken("own")), { code: "closed" });
    tokenless.close();
    await waiting;
  });

  await t.test("each connection says that it is in the background before it acknowledges", async (t) => {
    const [tap, frames] = [tapSockets(t), []];
    tap.outward = (text) => {
      const { type, active } = JSON.parse(text);
      if (type !== "ping") frames.push(active === undefined ? type : active);
      return text;
    };
    const client = startClient(t, server.url, ann.token, { device: "desk" });
    assert.throws(() => client.setActive("background"), /true or false/);
    client.setActive(false);
    await client.ready;
    await ann.registerPush("phone", expoToken("phone"));
    const say = async (text) => {
      const acks = frames.length;
      const { seq } = await bo.sendMessage("team", { text });
      await eventually(() => frames.slice(acks).includes("ack"));
      return seq;
    };
    const seq = await say("unseen");
    await eventually(async () => {
      const [{ devices }] = (await server.admin.traceMessage("team", seq, { user: "ann" })).recipients;
      const of = (name) => devices.find(({ device }) => device === name);
      assert.deepEqual([of("desk").state, of("phone").notification], ["acked", { state: "accepted" }]);
    });
    tap.socket.terminate();
    await say("missed");
    client.setActive(true);
    client.setActive(true);
    await say("seen");
    assert.deepEqual(frames, ["hello", false, "ack", "hello", false, "ack", true, "ack"]);
  });

  await t.test("a server that does not know the frame, as 0.1.0 does not, goes on delivering", async (t) => {
    const tap = tapSockets(t);
    tap.outward = (text) => text.replace('"type":"state"', '"type":"etats"');
    const client = startClient(t, server.url, ann.token);
    client.setActive(false);
    await eventually(() => server.gate.hasCarried("unknown frame type `etats`"));
    await bo.sendMessage("team", { text: "still here" });
    await client.hears("team", "still here");
    tap.socket.terminate();
    await eventually(() => assert.deepEqual(client.seen.states, ["online", "offline: network", "online"]));
  });
});
