// What happens when a whole provider fails, and what an operator sees. Each test changes a provider for all its users,
// and so has a server of its own.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { eventually } from "../web/support/waiting.js";
import { keyPair } from "./stand-ins/stand-in.js";
import { alerts, PROVIDERS, SHORT_LEASE, World } from "./support/world.js";

const health = async ({ server }, name) => (await server.admin.getStatus()).dependencies[name];

describe("delivery", { concurrency: true }, () => {
  test("a provider that is down or hangs delays and repeats nothing for the others", async (t) => {
    const world = await World.start(t, SHORT_LEASE);
    const { bo, say } = await world.pair();
    world.apns.isDown = true;
    world.fcm.hangs = true;
    const message = await say("hello");
    await world.traced(message, bo, {
      apns: "pending: ServiceUnavailable",
      fcm: "pending: it did not answer in time",
      expo: "accepted",
      web: "accepted",
    });
    assert.match((await health(world, "apns")).error, /ServiceUnavailable/);
    assert.equal((await health(world, "expo")).state, "up");
    await eventually(async () => {
      const { pending, last_error } = (await world.server.admin.getStatus()).outbox["notify:apns"];
      assert.equal(pending, 1);
      assert.match(last_error, /ServiceUnavailable/);
      assert.equal(await world.metric("tidings_dependency_up", { dependency: "apns" }), 0);
    });
    world.apns.isDown = false;
    world.fcm.hangs = false;
    await world.told(message, bo);
    assert.equal((await health(world, "apns")).state, "up");
    assert.ok((await world.metric("tidings_notifications_total", { provider: "apns", outcome: "retried" })) > 0);

    // A fault of one platform or environment holds back only its own devices.
    await bo.addDevice("sandbox");
    (await bo.addDevice("fcm", "iphone")).fault = "appleKey";
    world.sandbox.isDown = true;
    const second = await say("again");
    await world.traced(second, bo, {
      ...Object.fromEntries(PROVIDERS.map((name) => [name, "accepted"])),
      sandbox: "pending: ServiceUnavailable",
      iphone: "pending: THIRD_PARTY_AUTH_ERROR",
    });
    assert.match((await health(world, "fcm")).error, /THIRD_PARTY_AUTH_ERROR/);
    assert.equal((await health(world, "apns")).state, "up");
    world.assertNoViolations();
  });

  test("a job dies in a long outage, and a replay delivers it", async (t) => {
    const world = await World.start(t, {
      WEBHOOK_DELIVERY__GIVE_UP_SECONDS: "1",
      RETENTION__INTERVAL_SECONDS: "1",
      OUTBOX__TRIES: "2",
      LOG__LEVEL: "off",
    });
    const { admin } = world.server;
    const { bo, say } = await world.pair();
    await world.told(await say("before"), bo);
    for (const name of PROVIDERS) world[name].isDown = true;
    const message = await say("hello");
    const dead = await eventually(async () => {
      const { items } = await admin.listJobs({ state: "dead" });
      assert.deepEqual(items.map((job) => job.destination).sort(), PROVIDERS.map((name) => `notify:${name}`).sort());
      return items;
    });
    await world.traced(message, bo, {
      apns: "failed: ServiceUnavailable",
      fcm: "failed: UNAVAILABLE",
      expo: "failed: INTERNAL_SERVER_ERROR",
      web: "failed: it answered 503 Service Unavailable",
    });
    for (const name of PROVIDERS) world[name].isDown = false;
    await admin.replayJobs({ ids: dead.map(({ id }) => id) });
    await world.told(message, bo);
  });

  test("a wrong key is named in the status, keeps the tokens, and loses no notification", async (t) => {
    const world = await World.start(t, SHORT_LEASE);
    const { bo, say } = await world.pair({ providers: ["apns", "fcm", "expo"] });
    const right = { ...world.server.settings };
    const account = { ...world.fcm.serviceAccount, private_key: keyPair("rsa").pem };
    await world.restartWith({
      NOTIFICATIONS__APNS__KEY: keyPair().pem,
      NOTIFICATIONS__FCM__SERVICE_ACCOUNT: JSON.stringify(account),
      NOTIFICATIONS__EXPO__ACCESS_TOKEN: "withdrawn",
    });
    const message = await say("hello");
    const causes = { apns: "InvalidProviderToken", fcm: "invalid_grant", expo: "UNAUTHORIZED" };
    for (const [name, cause] of Object.entries(causes)) {
      await eventually(async () => {
        assert.match((await health(world, name)).error, RegExp(`settings.*${cause}`));
        assert.match((await world.outcomes(message, bo))[name], RegExp(`^pending: .*${cause}`));
      });
      assert.deepEqual((await bo.pushes())[name], { provider: name });
    }
    const [status, notify] = [await world.server.command("status"), await world.server.command("notify", bo.id)];
    assert.equal(notify.code, 1);
    for (const cause of Object.values(causes)) {
      for (const { stdout } of [status, notify]) assert.ok(stdout.includes(cause), stdout);
    }
    await world.restartWith(right);
    await world.told(message, bo);
  });

  test("credentials and connections are kept, and renewed when the provider ends them", async (t) => {
    const world = await World.start(t);
    const { apns, fcm, server } = world;
    const { bo, say } = await world.pair({ providers: ["apns", "fcm"] });
    for (let number = 0; number < 10; number++) {
      for (const name of ["apns", "fcm"]) await bo.addDevice(name, `${name}-${number}`);
    }
    for (const text of ["one", "two"]) await world.told(await say(text), bo);
    assert.deepEqual([apns.connections, apns.jwts.size, fcm.exchanges], [1, 1, 1]);
    for (const provider of [apns, fcm]) provider.expireCredentials();
    await world.told(await say("three"), bo);
    assert.deepEqual([apns.jwts.size, fcm.exchanges], [2, 2]);
    for (const provider of [apns, fcm]) provider.dropConnections();
    await world.told(await say("four"), bo);

    // More than Expo takes in one request.
    const crowd = await Promise.all(Array.from({ length: 4 }, () => world.person("Crowd")));
    const addPhones = async (person) => {
      for (let number = 0; number < 26; number++) await person.addDevice("expo", `phone-${number}`);
    };
    await Promise.all(crowd.map(addPhones));
    const message = await server.system.sendMessage(await world.conversation(crowd), { text: "to all" });
    await world.finished(message);
    for (const device of crowd.flatMap(({ devices }) => devices)) assert.equal(alerts(device, message).length, 1);
    world.assertNoViolations();
  });

  test("the commands and the metrics show each device's answer", async (t) => {
    const world = await World.start(t);
    const { server } = world;
    const { ann, bo, id, say } = await world.pair();
    const gone = await bo.addDevice("apns", "old-phone");
    gone.fault = "gone";
    const message = await say("hello");
    await world.finished(message);
    await bo.addDevice("fcm", "new-phone");
    const { stdout: trace } = await server.command("trace", id, String(message.seq));
    for (const name of PROVIDERS) assert.match(trace, RegExp(`\\(Bo\\) +${name} +accepted`));
    assert.match(trace, /old-phone +failed +Unregistered/);
    assert.match(trace, /new-phone +suppressed +registered_later/);
    assert.match((await server.command("devices", bo.id)).stdout, /old-phone +apns +Unregistered/);

    await bo.prefer({ level: "none" });
    await world.finished(await say("unwanted"));
    const count = (outcome, provider) => world.metric("tidings_notifications_total", { provider, outcome });
    for (const provider of PROVIDERS) {
      assert.equal(await count("accepted", provider), 1);
      assert.ok((await world.metric("tidings_notifications_request_duration_seconds_count", { provider })) > 0);
    }
    assert.deepEqual([await count("failed", "apns"), await count("suppressed", "web")], [1, 1]);
    assert.equal(await world.metric("tidings_notifications_tokens_disabled_total", { provider: "apns" }), 1);

    bo.devices[1].fault = "foreign";
    const { code, stdout } = await server.command("notify", bo.id);
    assert.equal(code, 0);
    assert.match(stdout, /^fcm +fcm +failed +SENDER_ID_MISMATCH/m);
    for (const { id, provider, received } of bo.devices.filter(({ fault }) => !fault)) {
      assert.match(stdout, RegExp(`^${id} +${provider} +accepted`, "m"));
      assert.equal(String(received.at(-1).data.test), "true");
    }
    const nobody = await server.command("notify", ann.id);
    assert.deepEqual([nobody.code, /No device/.test(nobody.stdout)], [1, true]);
    await assert.rejects(bo.http.request("POST", `admin/v1/users/${bo.id}/notify`, { json: {} }), (error) =>
      [401, 403].includes(error.status),
    );

    const diagnostics = JSON.stringify(await server.admin.getDiagnostics());
    const keyLines = [world.apns.team.pem, world.fcm.serviceAccount.private_key].map((pem) => pem.split("\n")[2]);
    for (const secret of [...keyLines, world.expo.accessToken, ...bo.devices.map(({ target }) => target)]) {
      assert.ok(!diagnostics.includes(secret));
    }
    world.assertNoViolations();
  });
});
