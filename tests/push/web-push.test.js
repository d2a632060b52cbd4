import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { get } from "node:https";
import { createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { ROOT, temporaryFolder } from "../web/support/server.js";
import { eventually } from "../web/support/waiting.js";
import { subscribe, WebPush } from "./stand-ins/web.js";
import { CERT_FILE, ca, KEY_FILE } from "./support/certificate.js";
import { SHORT_LEASE, World } from "./support/world.js";

/** Gives its port. */
async function startNtfy(t) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const words = ["run", "ntfy", temporaryFolder(t), port, CERT_FILE, KEY_FILE];
  const ntfy = spawn(join(ROOT, "scripts/service"), words, { stdio: ["ignore", "ignore", "pipe"] });
  t.after(() => ntfy.kill("SIGKILL"));
  await new Promise((resolve, reject) => {
    let log = "";
    ntfy.stderr.on("data", (chunk) => {
      log += chunk;
      if (log.includes("Listening on")) resolve();
    });
    ntfy.on("close", () => reject(new Error(`ntfy did not start: ${log}`)));
  });
  return port;
}

describe("Web Push", { concurrency: true }, () => {
  test("what goes through a real ntfy can be decrypted, at the greatest length too", async (t) => {
    const host = `localhost:${await startNtfy(t)}`;
    const world = await World.start(t, { NOTIFICATIONS__WEB__ALLOWED_HOSTS: JSON.stringify([host]) });
    const { bo, id, say } = await world.pair({ providers: [] });
    const topic = `https://${host}/upAbCdEf123456`;
    const { registration, decrypt } = subscribe(`${topic}?up=1`);
    await bo.putPush("phone", registration);
    const short = await say("Grüße 👋");
    await world.traced(short, bo, { phone: "accepted" });
    await world.traced(await say("語".repeat(5000)), bo, { phone: "accepted" });

    const [response] = await once(get(`${topic}/json?poll=1`, { ca, agent: false }), "response");
    const lines = (await text(response)).trim().split("\n");
    const [first, second] = lines.map((line) => JSON.parse(decrypt(Buffer.from(JSON.parse(line).message, "base64"))));
    const data = { conversation_id: id, seq: short.seq };
    assert.deepEqual(first, { title: "Ann", body: "Grüße 👋", tag: second.tag, badge: 1, data });
    assert.match(second.body, /^語{700,}…$/);
  });

  test("the key is made once, and outlasts a restart and a restore", async (t) => {
    const world = await World.start(t);
    const { server, webPushKey } = world;
    assert.equal(Buffer.from(webPushKey, "base64url").length, 65);
    const { bo, say } = await world.pair({ providers: ["web"] });
    const backup = join(temporaryFolder(t), "backup");
    assert.equal((await server.command("backup", backup)).code, 0);
    const key = async () => (await server.system.getFeatures()).web_push_key;
    await server.restart();
    assert.equal(await key(), webPushKey);

    await server.kill();
    rmSync(join(server.folder, "data"), { recursive: true });
    await server.launch();
    assert.notEqual(await key(), webPushKey);
    await server.kill("SIGTERM");
    assert.equal((await server.command("restore", "--replace", backup)).code, 0);
    await server.launch();
    assert.equal(await key(), webPushKey);
    await world.told(await say("the subscription still works"), bo);
  });

  test("only HTTPS to a listed host is allowed, which is checked again when connecting", async (t) => {
    const world = await World.start(t, SHORT_LEASE);
    const [listed, unlisted] = [world.web, await WebPush.start(t)];
    const { bo, say } = await world.pair({ providers: ["web"] });
    for (const [endpoint, detail] of [
      [`http://localhost:${listed.port}/push`, /https/],
      [`https://user:password@localhost:${listed.port}/push`, /password/],
      [`https://127.0.0.1:${listed.port}/push`, /must be a name/],
      [`${unlisted.url}/push`, /allowed_hosts/],
      [`${unlisted.url}/#@localhost:${listed.port}/`, /allowed_hosts/],
      ["/push", /https/],
    ]) {
      await assert.rejects(bo.putPush("other", subscribe(endpoint).registration), { status: 400, detail }, endpoint);
    }

    await world.restartWith({ NOTIFICATIONS__WEB__ALLOWED_NETWORKS: undefined });
    const message = await say("to a private address");
    await eventually(async () => assert.match((await world.outcomes(message, bo)).web, /allowed_networks/));
    await world.restartWith({
      NOTIFICATIONS__WEB__ALLOWED_NETWORKS: '["127.0.0.1/32"]',
      NOTIFICATIONS__WEB__ALLOWED_HOSTS: JSON.stringify([`localhost:${unlisted.port}`]),
    });
    const later = await say("to a host that is no longer listed");
    await eventually(async () => assert.match((await world.outcomes(later, bo)).web, /^failed: .*allowed_hosts/));
    assert.deepEqual([listed.connections, unlisted.connections], [0, 0]);
  });
});
