// Settings and requests as people really write them.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { keyPair } from "./stand-ins/stand-in.js";
import { PROVIDERS, World } from "./support/world.js";

const KEY = "NOTIFICATIONS__APNS__KEY";
const ACCOUNT = "NOTIFICATIONS__FCM__SERVICE_ACCOUNT";
const BOM = "\ufeff";
const crlf = (text) => text.replaceAll("\n", "\r\n");

function saved({ folder }, name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

describe("input", { concurrency: true }, () => {
  test("keys work however they were saved", async (t) => {
    const world = await World.start(t);
    const { server } = world;
    const { bo } = await world.pair({ providers: ["apns", "fcm"] });
    const [{ pem }, account] = [world.apns.team, JSON.stringify(world.fcm.serviceAccount, null, 2)];
    const inVariables = (key, json) => ({
      [KEY]: key,
      [ACCOUNT]: json,
      [`${KEY}_FILE`]: undefined,
      [`${ACCOUNT}_FILE`]: undefined,
    });
    const inFiles = (key, json) => ({
      ...inVariables(),
      [`${KEY}_FILE`]: saved(server, "AuthKey.p8", key),
      [`${ACCOUNT}_FILE`]: saved(server, "account.json", json),
    });
    for (const [name, place, ...texts] of [
      ["files with CRLF and a BOM", inFiles, BOM + crlf(pem), BOM + crlf(account)],
      ["variables with CRLF and a BOM", inVariables, BOM + crlf(pem), BOM + crlf(account)],
      ["\\n for each line break", inVariables, pem.replaceAll("\n", "\\n"), account.replaceAll("\\n", "\\\\n")],
      ["spaces for line breaks", inVariables, pem.replaceAll("\n", " "), account.replaceAll("\n", " ")],
      ["indented, as in YAML", inVariables, pem.replace(/^/gm, "  "), `\n${account}\n`],
    ]) {
      await t.test(name, async () => {
        await world.restartWith(place(...texts));
        const { items } = await server.admin.http.request("POST", `admin/v1/users/${bo.id}/notify`, { json: {} });
        assert.deepEqual(
          items.map(({ state }) => state),
          ["accepted", "accepted"],
        );
      });
    }
    world.assertNoViolations();
  });

  test("a bad setting stops the server with its name, and without the key", async (t) => {
    const { server, apns, fcm } = await World.start(t);
    await server.kill("SIGTERM");
    const right = server.settings;
    const { pem } = apns.team;
    const rsa = fcm.serviceAccount.private_key;
    const account = (changes) => JSON.stringify({ ...fcm.serviceAccount, ...changes });
    const googleServices = { project_info: { project_id: "example-chat" }, client: [], configuration_version: "1" };
    for (const [changes, complaint] of [
      [{ [KEY]: saved(server, "AuthKey.p8", pem) }, /apns\.key.*_file/s],
      [{ [KEY]: undefined, [`${KEY}_FILE`]: "missing.p8" }, /missing\.p8/],
      [{ [KEY]: undefined, [`${KEY}_FILE`]: pem }, /apns\.key_file/],
      [{ [KEY]: rsa }, /apns\.key.*P-256/s],
      [{ [KEY]: pem.slice(0, 120) }, /apns\.key/],
      [{ NOTIFICATIONS__APNS__TEAM_ID: undefined }, /team_id/],
      [{ NOTIFICATIONS__APNS__TOPIC: "com.example\nchat" }, /topic/],
      [{ NOTIFICATIONS__APNS__URL: `localhost:${apns.port}` }, /apns\.url/],
      [{ [ACCOUNT]: JSON.stringify(googleServices) }, /service_account.*google-services\.json/s],
      [{ [ACCOUNT]: saved(server, "account.json", account()) }, /service_account_file/],
      [{ [ACCOUNT]: account({ private_key: keyPair().pem }) }, /service_account.*RSA/s],
      [{ [ACCOUNT]: account().slice(0, -20) }, /service_account/],
      [{ NOTIFICATIONS__EXPO__ENABLED: undefined }, /expo\.enabled/],
      [{ NOTIFICATIONS__WEB__SUBJECT: "ops@example.com" }, /web\.subject.*mailto:/s],
      [{ NOTIFICATIONS__WEB__ALLOWED_HOSTS: JSON.stringify([apns.url]) }, /allowed_hosts/],
      [{ NOTIFICATIONS__WEB__ALLOWED_NETWORKS: '["localhost"]' }, /allowed_networks/i],
      [{ NOTIFICATIONS__TIMEOUT_SECONDS: "9" }, /timeout_seconds.*lease_seconds/s],
    ]) {
      await t.test(String(complaint), async () => {
        server.settings = { ...right, ...changes };
        const { code, stderr } = await server.command("serve", "--listen", "127.0.0.1:0");
        assert.ok(code > 0);
        assert.match(stderr, complaint);
        for (const key of [pem, rsa]) assert.ok(!stderr.includes(key.split("\n")[1]), stderr);
      });
    }
  });

  test("a bad request is refused with its cause, and changes nothing", async (t) => {
    const world = await World.start(t);
    const { bo, id, say } = await world.pair();
    const [apns, fcm, expo, { subscription }] = bo.devices.map(({ registration }) => registration);
    const withKeys = (keys) => ({
      provider: "web",
      subscription: { ...subscription, keys: { ...subscription.keys, ...keys } },
    });
    for (const [registration, detail] of [
      [{ provider: "huawei", token: "x" }, /provider/],
      [{ provider: "apns" }, /token/],
      [{ ...apns, token: "" }, /token/],
      [{ ...apns, token: fcm.token }, /hexadecimal/],
      [{ ...apns, token: "<740f4707 bebcf74f>" }, /token/],
      [{ ...fcm, token: "x".repeat(5000) }, /4096/],
      [{ ...fcm, fid: "both" }, /either/],
      [{ ...fcm, sandbox: true }, /sandbox/],
      [{ ...expo, token: apns.token }, /ExponentPushToken/],
      [{ provider: "web", subscription: JSON.stringify(subscription) }, /subscription/],
      [withKeys({ auth: "short" }), /auth/],
      [withKeys({ p256dh: Buffer.alloc(65, 4).toString("base64url") }), /p256dh/],
    ]) {
      await assert.rejects(bo.putPush("apns", registration), { status: 400, detail });
    }
    const quiet = (changes) => ({ quiet_hours: { from: "22:00", to: "07:00", time_zone: "UTC", ...changes } });
    for (const [changes, detail] of [
      [{ level: "some" }, /level/],
      [{ previews: false }, /previews/],
      [{ paused_until: "tomorrow" }, /paused_until/],
      [{ level: "none", ...quiet({ time_zone: "Berlin" }) }, /time_zone/],
      [quiet({ from: "10pm" }), /from/],
      [quiet({ to: "24:30" }), /to/],
      [quiet({ to: "22:00" }), /differ/],
    ]) {
      await assert.rejects(bo.prefer(changes), { status: 400, detail });
    }
    await assert.rejects(bo.updateSettings(id, { notify: "loud" }), { status: 400, detail: /notify/ });
    const defaults = { level: "all", preview: true, paused_until: null, quiet_hours: null };
    assert.deepEqual(await bo.http.request("GET", "v1/me/notifications"), defaults);
    await world.told(await say("as before"), bo);

    // Other spellings of the same token.
    const padded = (text) => Buffer.from(text, "base64url").toString("base64");
    await bo.putPush("apns", { ...apns, token: `${apns.token.toUpperCase()}\n` });
    await bo.putPush(
      "web",
      withKeys({ p256dh: padded(subscription.keys.p256dh), auth: padded(subscription.keys.auth) }),
    );
    await world.told(await say("spelled otherwise"), bo);

    const features = async () => (await bo.getFeatures()).push_providers;
    assert.deepEqual(await features(), PROVIDERS);
    await world.restartWith({ [ACCOUNT]: undefined });
    assert.deepEqual(await features(), ["apns", "expo", "web"]);
    await assert.rejects(bo.putPush("fcm", fcm), { status: 400, detail: /notifications\.fcm/ });
    assert.equal((await world.outcomes(await say("one is off"), bo)).fcm, "suppressed: provider_off");
    assert.equal((await world.server.admin.getStatus()).dependencies.fcm, undefined);
  });
});
