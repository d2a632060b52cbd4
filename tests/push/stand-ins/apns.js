import { randomBytes, randomUUID } from "node:crypto";
import {
  isCount,
  isString,
  keyPair,
  nowSeconds,
  oneOf,
  parseJson,
  Refusal,
  readJwt,
  StandIn,
  wrongField,
} from "./stand-in.js";

const TEAM = { keyId: "KEY0123456", teamId: "TEAM012345", topic: "com.example.chat", ...keyPair() };
const ALERT = { title: isString, subtitle: isString, body: isString };
const APS = {
  alert: (alert) => isString(alert) || !wrongField(alert, ALERT, "alert"),
  badge: isCount,
  sound: isString,
  category: isString,
  "thread-id": isString,
  "mutable-content": oneOf(0, 1),
  "content-available": oneOf(1),
};
const FAULTS = {
  busy: () => ({ status: 429, body: { reason: "TooManyRequests" } }),
  gone: ({ goneAt = Date.now() }) => ({ status: 410, body: { reason: "Unregistered", timestamp: goneAt } }),
  foreign: () => ({ status: 400, body: { reason: "DeviceTokenNotForTopic" } }),
};

function demand(holds, status, reason) {
  if (!holds) throw new Refusal(reason, status, { reason });
}

/** Apple's rules for a notification's headers and payload, which also hold for what FCM passes on. */
export function checkApple(headers, payload) {
  const { "apns-push-type": type, "apns-priority": priority = "10", "apns-expiration": expiration = "0" } = headers;
  demand(["alert", "background"].includes(type), 400, "InvalidPushType");
  demand((type === "alert" ? ["1", "5", "10"] : ["5"]).includes(priority), 400, "BadPriority");
  // Ten digits at most, which catches milliseconds.
  demand(/^\d{1,10}$/.test(expiration), 400, "BadExpirationDate");
  demand(Buffer.byteLength(headers["apns-collapse-id"] ?? "") <= 64, 400, "BadCollapseId");
  demand(/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(headers["apns-id"] ?? randomUUID()), 400, "BadMessageId");
  // Apple would accept a wrong `aps`, and the device would ignore it.
  demand(!wrongField(payload?.aps, APS, "aps"), 400, "PayloadEmpty");
  const shows = ["alert", "badge", "sound"].some((name) => name in payload.aps);
  demand(shows === (type === "alert"), 400, "InvalidPushType");
}

/** One environment of APNs. */
export class Apns extends StandIn {
  team = TEAM;
  allowHTTP1 = false;
  outage = { reason: "ServiceUnavailable" };
  /** Every JWT that has been accepted. */
  jwts = new Set();
  #expired = new Set();
  #jwtOfConnection = new WeakMap();

  constructor({ sandbox = false } = {}) {
    super();
    this.sandbox = sandbox;
  }

  device() {
    const token = randomBytes(32).toString("hex");
    return this.addDevice(token, { provider: "apns", token, ...(this.sandbox && { sandbox: true }) });
  }

  /** As if an hour had passed for the JWTs in use. */
  expireCredentials() {
    this.#expired = new Set(this.jwts);
  }

  answer({ method, url, headers, rawHeaders, stream }, body) {
    demand(method === "POST", 405, "MethodNotAllowed");
    demand(url.startsWith("/3/device/"), 404, "BadPath");
    const names = rawHeaders.filter((_, index) => index % 2 === 0);
    demand(new Set(names).size === names.length, 400, "DuplicateHeaders");
    const jwt = /^bearer (.+)$/i.exec(headers.authorization ?? "")?.[1];
    if (this.#expired.has(jwt)) return { status: 403, body: { reason: "ExpiredProviderToken" } };
    this.#authenticate(jwt, stream.session);
    demand(headers["apns-topic"], 400, "MissingTopic");
    demand(headers["apns-topic"] === this.team.topic, 400, "TopicDisallowed");
    demand(body.length <= 4096, 413, "PayloadTooLarge");
    const payload = parseJson(body);
    checkApple(headers, payload);

    const device = this.devices.get(url.slice("/3/device/".length));
    if (!device) return { status: 400, body: { reason: "BadDeviceToken" } };
    const { aps, ...data } = payload;
    const fault = this.deliver(device, {
      title: aps.alert?.title,
      body: aps.alert?.body ?? aps.alert,
      badge: aps.badge,
      tag: headers["apns-collapse-id"],
      lifetime: headers["apns-expiration"] - nowSeconds(),
      data,
      raw: JSON.stringify([headers, payload]),
    });
    return FAULTS[fault]?.(device) ?? { status: 200, headers: { "apns-id": headers["apns-id"] ?? randomUUID() } };
  }

  #authenticate(jwt, connection) {
    demand(jwt, 403, "MissingProviderToken");
    const { header, claims } = readJwt(jwt, "ES256", this.team.publicKey) ?? {};
    demand(header?.kid === this.team.keyId && claims.iss === this.team.teamId, 403, "InvalidProviderToken");
    demand(Number.isInteger(claims.iat) && claims.iat < nowSeconds() + 60, 403, "InvalidProviderToken");
    demand(claims.iat > nowSeconds() - 3600, 403, "ExpiredProviderToken");
    const last = this.#jwtOfConnection.get(connection);
    const mayChange = !last || this.#expired.has(last.jwt) || claims.iat - last.iat >= 20 * 60;
    demand(mayChange || last.jwt === jwt, 429, "TooManyProviderTokenUpdates");
    this.#jwtOfConnection.set(connection, { jwt, iat: claims.iat });
    this.jwts.add(jwt);
  }
}
