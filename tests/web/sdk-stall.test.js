// A server that stops answering, with every connection left open.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Pulse } from "../../static/sdk/pulse.js";
import { history, startClient, tapSockets } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("a hung server is noticed by those who act, with no heartbeat or timeout, and their sockets are kept", async (t) => {
  // Neither can come before the test gives up.
  const server = await Server.start(t, { PUSH__HEARTBEAT_SECONDS: "300" });
  const options = { timeoutMs: 300_000 };
  await server.system.createConversation({ kind: "group", id: "chat", members: ["ann", "bo", "cy", "dee", "idle"] });
  const tap = tapSockets(t);
  let pings = 0;
  tap.outward = (text) => {
    if (JSON.parse(text).type === "ping") pings++;
    return text;
  };
  const clients = ["ann", "bo", "cy", "dee", "idle"].map((user) =>
    startClient(t, server.url, server.token(user), options),
  );
  const [ann, bo, cy, dee, idle] = clients;
  await Promise.all(clients.map(({ ready }) => ready));
  const { seq } = await server.system.sendMessage("chat", { text: "before" });
  for (const client of clients) await client.hears("chat", "before");

  server.process.kill("SIGSTOP");
  const calls = [ann.send("chat", "during"), bo.listMessages("chat"), cy.markRead("chat", seq)];
  dee.signal("chat", "typing");
  await eventually(() => [ann, bo, cy, dee].every(({ state }) => state === "offline"));
  assert.equal(pings, 4);

  server.process.kill("SIGCONT");
  await Promise.all(calls);
  for (const client of clients) await client.hears("chat", "during");
  for (const { seen } of [ann, bo, cy, dee]) assert.deepEqual(seen.states, ["online", "offline: network", "online"]);
  assert.deepEqual([idle.seen.states, tap.hellos.length], [["online"], clients.length]);
  assert.equal((await history(server.system, "chat")).length, 2);
});

test("a quick link gets no ping, a slow one shows as offline only once, and a dead one is dropped", (t) => {
  t.mock.timers.enable({ apis: ["setTimeout", "setInterval"] });
  const calls = [];
  const listener = ["ping", "stalled", "recovered", "dead"].map((name) => [name, () => calls.push(name)]);
  const pulse = new Pulse(15_000, Object.fromEntries(listener));
  const wait = (ms) => {
    for (let waited = 0; waited < ms; waited += 100) t.mock.timers.tick(100);
    return calls.splice(0);
  };
  const actAndHearAfter = (ms) => {
    pulse.doubt();
    const before = wait(ms);
    pulse.hear();
    return [...before, ...wait(60_000)];
  };
  assert.deepEqual(actAndHearAfter(900), []);
  assert.deepEqual(actAndHearAfter(7000), ["ping", "stalled", "recovered"]);
  assert.deepEqual(actAndHearAfter(7000), ["ping"]);
  assert.deepEqual(actAndHearAfter(1100), ["ping"]);
  pulse.doubt();
  assert.deepEqual([wait(4000), wait(11_900), wait(100)], [["ping", "stalled"], [], ["dead"]]);
});
