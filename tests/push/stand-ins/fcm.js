import { randomBytes, randomUUID } from "node:crypto";
import { checkApple } from "./apns.js";
import {
  isBoolean,
  isCount,
  isObject,
  isString,
  jsonBytes,
  keyPair,
  nowSeconds,
  oneOf,
  parseJson,
  Refusal,
  readJwt,
  StandIn,
  wrongField,
} from "./stand-in.js";

const KEY = keyPair("rsa");
const PROJECT = "example-chat";
const EMAIL = `sender@${PROJECT}.example`;
const SCOPES = ["firebase.messaging", "cloud-platform"].map((name) => `https://www.googleapis.com/auth/${name}`);

const isStrings = (map) => isObject(map) && Object.values(map).every(isString);
const isData = (map) =>
  isStrings(map) && !Object.keys(map).some((key) => /^(from$|message_type$|gcm|google)/.test(key));
const TEXTS = { title: isString, body: isString, image: isString };
const MESSAGE = {
  token: isString,
  fid: isString,
  data: isData,
  notification: TEXTS,
  android: {
    collapse_key: isString,
    priority: oneOf("normal", "high", "NORMAL", "HIGH"),
    ttl: (ttl) => /^\d+(\.\d{1,9})?s$/.test(ttl) && Number.parseFloat(ttl) <= 28 * 86400,
    data: isData,
    notification: {
      ...TEXTS,
      tag: isString,
      sound: isString,
      channel_id: isString,
      default_sound: isBoolean,
      notification_count: isCount,
    },
  },
  apns: { headers: isStrings, payload: isObject },
};

function failure(code, status, errorCode, field) {
  const details = [
    errorCode && { "@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", errorCode },
    field && { "@type": "type.googleapis.com/google.rpc.BadRequest", fieldViolations: [{ field }] },
  ];
  return { status: code, body: { error: { code, status, message: status, details: details.filter(Boolean) } } };
}

const invalid = (field) => failure(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", field);
const FAULTS = {
  busy: { ...failure(429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED"), headers: { "retry-after": "1" } },
  gone: failure(404, "NOT_FOUND", "UNREGISTERED"),
  foreign: failure(403, "PERMISSION_DENIED", "SENDER_ID_MISMATCH"),
  payload: invalid("message.data"),
  appleKey: failure(401, "UNAUTHENTICATED", "THIRD_PARTY_AUTH_ERROR"),
};

function demand(holds, rule, { status, body } = invalid(rule)) {
  if (!holds) throw new Refusal(rule, status, body);
}

/** FCM's HTTP v1 API, and Google's OAuth exchange at /token. */
export class Fcm extends StandIn {
  outage = failure(503, "UNAVAILABLE", "UNAVAILABLE").body;
  exchanges = 0;
  #isCurrent = new Map();

  get serviceAccount() {
    return {
      type: "service_account",
      project_id: PROJECT,
      private_key_id: "0123abcd",
      private_key: KEY.pem,
      client_email: EMAIL,
      token_uri: `${this.url}/token`,
    };
  }

  /** `kind` is "token" or "fid". */
  device(kind = "token") {
    const id = randomBytes(16).toString("base64url");
    const target = kind === "fid" ? id : `${id}:APA91b${randomBytes(100).toString("base64url")}`;
    return this.addDevice(target, { provider: "fcm", [kind]: target });
  }

  expireCredentials() {
    for (const token of this.#isCurrent.keys()) this.#isCurrent.set(token, false);
  }

  answer(request, body) {
    demand(request.method === "POST", "method", failure(404, "NOT_FOUND"));
    return request.url === "/token" ? this.#exchange(request, body) : this.#send(request, body);
  }

  #exchange({ headers }, body) {
    const oauth = (holds, error) => demand(holds, error, { status: 400, body: { error } });
    const form = new URLSearchParams(body.toString());
    oauth(headers["content-type"]?.startsWith("application/x-www-form-urlencoded"), "invalid_request");
    oauth(form.get("grant_type") === "urn:ietf:params:oauth:grant-type:jwt-bearer", "unsupported_grant_type");
    const { iss, aud, iat, exp, scope } = readJwt(form.get("assertion"), "RS256", KEY.publicKey)?.claims ?? {};
    oauth(iss === EMAIL && aud === `https://${headers[":authority"] ?? headers.host}/token`, "invalid_grant");
    oauth(iat < nowSeconds() + 60 && exp > nowSeconds() && exp - iat <= 3600, "invalid_grant");
    oauth(isString(scope) && scope.split(" ").some(oneOf(...SCOPES)), "invalid_scope");
    const token = randomUUID();
    this.#isCurrent.set(token, true);
    this.exchanges++;
    return { status: 200, body: { access_token: token, expires_in: 3599, token_type: "Bearer" } };
  }

  #send({ url, headers }, body) {
    const isCurrent = this.#isCurrent.get(/^Bearer (.+)$/.exec(headers.authorization ?? "")?.[1]);
    demand(isCurrent !== undefined, "access token", failure(401, "UNAUTHENTICATED"));
    if (!isCurrent) return failure(401, "UNAUTHENTICATED");
    demand(url === `/v1/projects/${PROJECT}/messages:send`, "project", failure(403, "PERMISSION_DENIED"));
    demand(headers["content-type"]?.startsWith("application/json"), "content-type");
    const request = parseJson(body);
    const wrong = wrongField(request, { message: MESSAGE, validate_only: isBoolean }, "body");
    demand(!wrong, wrong?.replace("body.", ""));
    const { token, fid, data = {}, notification, android, apns } = request.message ?? {};
    demand((token === undefined) !== (fid === undefined), "message");
    const forApple = { ...data, ...apns?.payload, aps: { alert: notification, ...apns?.payload?.aps } };
    demand(Math.max(jsonBytes({ data, notification }), jsonBytes(forApple)) <= 4096, "size");
    if (apns) checkApple({ "apns-push-type": "alert", ...apns.headers }, JSON.parse(JSON.stringify(forApple)));

    const kind = token === undefined ? "fid" : "token";
    const device = this.devices.get(token ?? fid);
    if (!device?.registration[kind]) return invalid(`message.${kind}`);
    const fault = this.deliver(device, {
      title: notification?.title,
      body: notification?.body,
      badge: apns?.payload?.aps?.badge,
      tag: android?.notification?.tag,
      lifetime: Number.parseFloat(android?.ttl),
      data,
      raw: body.toString(),
    });
    return FAULTS[fault] ?? { status: 200, body: { name: `projects/${PROJECT}/messages/${randomUUID()}` } };
  }
}
