import { createECDH, createPublicKey, randomBytes, randomUUID } from "node:crypto";
import ece from "http_ece";
import { nowSeconds, parseJson, Refusal, readJwt, StandIn } from "./stand-in.js";

const FAULTS = { busy: { status: 429 }, gone: { status: 410 }, foreign: { status: 403 } };

function demand(holds, status, rule) {
  if (!holds) throw new Refusal(rule, status, { rule });
}

/** A browser's side of a subscription. */
export function subscribe(endpoint) {
  const privateKey = createECDH("prime256v1");
  const keys = { p256dh: privateKey.generateKeys("base64url"), auth: randomBytes(16).toString("base64url") };
  return {
    registration: { provider: "web", subscription: { endpoint, expirationTime: null, keys } },
    decrypt: (body) => ece.decrypt(body, { version: "aes128gcm", privateKey, authSecret: keys.auth }),
  };
}

function publicKeyOf(point) {
  const [x, y] = [point.subarray(1, 33), point.subarray(33)].map((half) => half.toString("base64url"));
  return createPublicKey({ format: "jwk", key: { kty: "EC", crv: "P-256", x, y } });
}

/** A push service (RFC 8030 and RFC 8292), and the browsers behind it (RFC 8291). A `fault` may be a whole answer. */
export class WebPush extends StandIn {
  #usedOnce = new Set();

  /** As in a browser, the subscription takes only pushes that are signed with `serverKey`. */
  device(serverKey) {
    const path = `/push/${randomUUID()}`;
    const { registration, decrypt } = subscribe(this.url + path);
    return Object.assign(this.addDevice(path, registration), { serverKey, decrypt });
  }

  answer({ method, url, headers }, body) {
    demand(method === "POST", 405, "method");
    const device = this.devices.get(url);
    if (!device) return { status: 404 };
    this.#authenticate(headers.authorization, device.serverKey);
    demand(/^\d+$/.test(headers.ttl), 400, "TTL");
    demand(/^(very-low|low|normal|high)$/.test(headers.urgency ?? "normal"), 400, "Urgency");
    demand(/^[\w-]{1,32}$/.test(headers.topic ?? "none"), 400, "Topic");
    demand(headers["content-encoding"] === "aes128gcm", 415, "Content-Encoding");
    demand(body.length <= 4096, 413, "size");
    demand(body.length > 86 && body[20] === 65 && body.length - 86 <= body.readUInt32BE(16), 400, "one record");
    for (const part of [body.toString("hex", 0, 16), body.toString("hex", 21, 86)]) {
      demand(!this.#usedOnce.has(part), 400, "a fresh salt and key");
      this.#usedOnce.add(part);
    }
    const plain = device.decrypt(body);
    const { title, ...payload } = parseJson(plain);
    const fault = this.deliver(device, {
      ...payload,
      title: title ?? undefined,
      topic: headers.topic,
      lifetime: Number(headers.ttl),
      raw: JSON.stringify(headers) + plain,
    });
    return FAULTS[fault] ?? fault ?? { status: 201, headers: { location: `${this.url}/message/${randomUUID()}` } };
  }

  #authenticate(authorization, serverKey) {
    const [, jwt, key] = /^vapid t=([^,]+), ?k=([\w-]+)$/.exec(authorization ?? "") ?? [];
    demand(jwt, 401, "VAPID");
    demand(key === serverKey, 403, "the subscription's key");
    const { claims } = readJwt(jwt, "ES256", publicKeyOf(Buffer.from(key, "base64url"))) ?? {};
    demand(claims, 403, "signature");
    demand(claims.aud === this.url, 403, "aud");
    demand(Number.isInteger(claims.exp) && claims.exp > nowSeconds() && claims.exp <= nowSeconds() + 86400, 403, "exp");
    demand(/^(mailto:|https:\/\/)./.test(claims.sub), 403, "sub");
  }
}
