import { randomBytes, randomUUID } from "node:crypto";
import { gunzipSync } from "node:zlib";
import {
  isBoolean,
  isCount,
  isObject,
  isString,
  jsonBytes,
  oneOf,
  parseJson,
  Refusal,
  StandIn,
  wrongField,
} from "./stand-in.js";

const MESSAGE = {
  to: isString,
  title: isString,
  subtitle: isString,
  body: isString,
  data: isObject,
  sound: (sound) => sound === null || isString(sound),
  ttl: isCount,
  expiration: isCount,
  priority: oneOf("default", "normal", "high"),
  badge: isCount,
  channelId: isString,
  categoryId: isString,
  collapseId: (id) => isString(id) && Buffer.byteLength(id) <= 64,
  tag: isString,
  mutableContent: isBoolean,
  _contentAvailable: isBoolean,
};
const FAULTS = { busy: "MessageRateExceeded", gone: "DeviceNotRegistered" };

const errors = (code) => ({ errors: [{ code, message: code }] });
const failed = (error) => ({ status: "error", message: `It failed with ${error}.`, details: { error } });

function demand(holds, rule, status = 400, code = "VALIDATION_ERROR") {
  if (!holds) throw new Refusal(rule, status, errors(code));
}

/** Expo's push service, for a project that requires an access token. A device's `receiptError` goes in its receipts. */
export class Expo extends StandIn {
  accessToken = randomBytes(20).toString("hex");
  outage = errors("INTERNAL_SERVER_ERROR");
  /** Requests that were refused for having tokens of two projects, which a sender cannot know beforehand. */
  mixedRequests = 0;
  #receipts = new Map();

  device(project = "@example/chat") {
    const token = `ExponentPushToken[${randomBytes(16).toString("base64url")}]`;
    return Object.assign(this.addDevice(token, { provider: "expo", token }), { project });
  }

  answer({ method, url, headers }, body) {
    const route = /^\/--\/api\/v2\/push\/(send|getReceipts)$/.exec(url)?.[1];
    demand(method === "POST" && route, "route", 404, "NOT_FOUND");
    demand(headers.authorization === `Bearer ${this.accessToken}`, "access token", 401, "UNAUTHORIZED");
    demand(headers["content-type"]?.startsWith("application/json"), "content-type");
    const json = parseJson(headers["content-encoding"] === "gzip" ? gunzipSync(body) : body);
    return route === "send" ? this.#send([json].flat()) : this.#readReceipts(json?.ids);
  }

  #send(batch) {
    const messages = batch.flatMap((message) => [message?.to].flat().map((to) => ({ ...message, to })));
    demand(messages.length > 0, "no message");
    demand(messages.length <= 100, "over 100 messages", 400, "PUSH_TOO_MANY_NOTIFICATIONS");
    const wrong = messages.map((message) => wrongField(message, MESSAGE, "message")).find(Boolean);
    demand(!wrong, wrong);
    if (new Set(messages.flatMap(({ to }) => this.devices.get(to)?.project ?? [])).size > 1) {
      this.mixedRequests++;
      return { status: 400, body: errors("PUSH_TOO_MANY_EXPERIENCE_IDS") };
    }
    return { status: 200, body: { data: messages.map((message) => this.#ticket(message)) } };
  }

  #ticket(message) {
    const { to, title, body, badge, collapseId: tag, ttl: lifetime, data = {} } = message;
    const device = this.devices.get(to);
    if (!device) return failed("DeviceNotRegistered");
    if (jsonBytes(message) > 4096) {
      this.violations.push("MessageTooBig");
      return failed("MessageTooBig");
    }
    const fault = this.deliver(device, { title, body, badge, tag, lifetime, data, raw: JSON.stringify(message) });
    if (fault) return failed(FAULTS[fault]);
    const id = randomUUID();
    this.#receipts.set(id, device.receiptError ? failed(device.receiptError) : { status: "ok" });
    return { status: "ok", id };
  }

  #readReceipts(ids) {
    demand(Array.isArray(ids) && ids.length > 0 && ids.every(isString), "ids");
    demand(ids.length <= 1000, "over 1,000 receipts", 400, "PUSH_TOO_MANY_RECEIPTS");
    return { status: 200, body: { data: Object.fromEntries(ids.map((id) => [id, this.#receipts.get(id)])) } };
  }
}
