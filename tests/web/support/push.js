// Just enough of two push providers, on loopback, for the clients' tests. The strict stand-ins are in tests/push.

import { execFileSync } from "node:child_process";
import { createDecipheriv, createECDH, hkdfSync, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { join } from "node:path";
import { buffer, json } from "node:stream/consumers";
import { temporaryFolder } from "./server.js";

const QUICK = { WEBHOOK_DELIVERY__NOTIFY_SECONDS: "0.1", LIMITS__RATE: "false", LOG__LEVEL: "off" };

async function listen(t, listener) {
  t.after(() => listener.close().closeAllConnections());
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return listener.address().port;
}

export const expoToken = (name) => ({ provider: "expo", token: `ExponentPushToken[${name}]` });

/** Answers a token whose name starts with `!` with the rest of that name as the error. */
export async function startExpo(t) {
  const ticket = ({ to }) => {
    const [, error] = to.match(/\[!(\w+)/) ?? [];
    return error ? { status: "error", details: { error } } : { status: "ok", id: "1" };
  };
  const listener = createServer(async (request, response) => {
    response.end(JSON.stringify({ data: (await json(request)).map(ticket) }));
  });
  const url = `http://127.0.0.1:${await listen(t, listener)}`;
  return { settings: { ...QUICK, NOTIFICATIONS__EXPO__ENABLED: "true", NOTIFICATIONS__EXPO__URL: url } };
}

/** `pushes` has the decrypted payloads. Its answer is `status`. */
export async function startPushService(t) {
  const folder = temporaryFolder(t);
  const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost";
  const extensions = ["subjectAltName=DNS:localhost", "basicConstraints=critical,CA:FALSE"];
  const flags = [...request.split(" "), ...extensions.flatMap((one) => ["-addext", one]), "-keyout", key, "-out", cert];
  execFileSync("openssl", flags, { stdio: "pipe" });

  const [browser, auth] = [createECDH("prime256v1"), randomBytes(16)];
  const keys = { p256dh: browser.generateKeys("base64url"), auth: auth.toString("base64url") };
  const service = { pushes: [], status: 201 };
  const tls = { key: readFileSync(key), cert: readFileSync(cert) };
  const listener = createSecureServer(tls, async (request, response) => {
    service.pushes.push(decrypt(await buffer(request), browser, auth));
    response.writeHead(service.status).end();
  });
  const host = `localhost:${await listen(t, listener)}`;
  service.subscription = { endpoint: `https://${host}/push`, expirationTime: null, keys };
  service.settings = {
    ...QUICK,
    CA_FILE: cert,
    NOTIFICATIONS__WEB__SUBJECT: "mailto:ops@example.com",
    NOTIFICATIONS__WEB__ALLOWED_HOSTS: JSON.stringify([host]),
    NOTIFICATIONS__WEB__ALLOWED_NETWORKS: JSON.stringify(["127.0.0.1/32"]),
  };
  return service;
}

/** RFC 8291. */
function decrypt(body, browser, auth) {
  const [salt, sender, record] = [body.subarray(0, 16), body.subarray(21, 86), body.subarray(86)];
  const info = Buffer.concat([Buffer.from("WebPush: info\0"), browser.getPublicKey(), sender]);
  const secret = hkdfSync("sha256", browser.computeSecret(sender), auth, info, 32);
  const derive = (name, bytes) => Buffer.from(hkdfSync("sha256", secret, salt, `Content-Encoding: ${name}\0`, bytes));
  const cipher = createDecipheriv("aes-128-gcm", derive("aes128gcm", 16), derive("nonce", 12));
  cipher.setAuthTag(record.subarray(-16));
  const padded = Buffer.concat([cipher.update(record.subarray(0, -16)), cipher.final()]);
  return padded.subarray(0, padded.lastIndexOf(2)).toString();
}
