// What the stand-ins for the push providers share. Each enforces its provider's documented rules, on loopback.

import { generateKeyPairSync, verify } from "node:crypto";
import { once } from "node:events";
import { createSecureServer } from "node:http2";
import { buffer } from "node:stream/consumers";
import { cert, key } from "../support/certificate.js";

/** The answer to a request that breaks a rule. */
export class Refusal extends Error {
  constructor(rule, status, body) {
    super(rule);
    this.answer = { status, body };
  }
}

export class StandIn {
  /** Each rule that a sender has broken. */
  violations = [];
  requests = 0;
  connections = 0;
  /** While it is set, every request gets 503. */
  isDown = false;
  /** While it is set, no request is answered. */
  hangs = false;
  devices = new Map();
  allowHTTP1 = true;

  static async start(t, ...options) {
    const standIn = new this(...options);
    const sockets = new Set();
    const listener = createSecureServer({ cert, key, allowHTTP1: standIn.allowHTTP1 }, (request, response) =>
      standIn.#serve(request, response),
    );
    listener.on("connection", (socket) => {
      standIn.connections++;
      sockets.add(socket.on("close", () => sockets.delete(socket)));
    });
    standIn.dropConnections = () => {
      for (const socket of sockets) socket.destroy();
    };
    t.after(() => {
      listener.close();
      standIn.dropConnections();
    });
    await once(listener.listen(0, "127.0.0.1"), "listening");
    standIn.port = listener.address().port;
    standIn.url = `https://localhost:${standIn.port}`;
    return standIn;
  }

  async #serve(request, response) {
    // A killed sender leaves requests unfinished.
    const body = await buffer(request).catch(() => undefined);
    if (!body || request.aborted) return;
    this.requests++;
    if (this.hangs) return;
    let answer;
    try {
      answer = this.isDown ? { status: 503, body: this.outage } : this.answer(request, body);
    } catch (error) {
      this.violations.push(error.message);
      answer = error.answer ?? { status: 500 };
    }
    response.writeHead(answer.status, { "content-type": "application/json", ...answer.headers });
    response.end(answer.body === undefined ? "" : JSON.stringify(answer.body));
  }

  /**
   * A device that the provider knows. `received` has what was accepted for it, and `tries` all that was well-formed.
   * A test may set `fault` to "busy", "gone" or "foreign" (another app's), or to a function that chooses one.
   */
  addDevice(target, registration) {
    const device = { target, registration, provider: registration.provider, received: [], tries: [], fault: undefined };
    this.devices.set(target, device);
    return device;
  }

  /** Returns the device's fault, if it does not take the notification. */
  deliver(device, notification) {
    const fault = typeof device.fault === "function" ? device.fault(notification) : device.fault;
    device.tries.push({ ...notification, at: Date.now() });
    if (!fault) device.received.push(notification);
    return fault;
  }
}

export function keyPair(type = "ec") {
  const { publicKey, privateKey } = generateKeyPairSync(type, { namedCurve: "P-256", modulusLength: 2048 });
  return { publicKey, pem: privateKey.export({ type: "pkcs8", format: "pem" }) };
}

/** The header and the claims, if the key signed them with this algorithm. */
export function readJwt(text, algorithm, publicKey) {
  const [, first, second, signature] = /^([\w-]+)\.([\w-]+)\.([\w-]+)$/.exec(text ?? "") ?? [];
  if (!signature) return undefined;
  const [header, claims] = [first, second].map((part) => parseJson(Buffer.from(part, "base64url")));
  const key = { key: publicKey, dsaEncoding: "ieee-p1363" };
  const isSigned = verify("sha256", Buffer.from(`${first}.${second}`), key, Buffer.from(signature, "base64url"));
  return isSigned && header?.alg === algorithm && claims ? { header, claims } : undefined;
}

/** Gives undefined for bad JSON, and for bad UTF-8. */
export function parseJson(bytes) {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    return undefined;
  }
}

export const nowSeconds = () => Date.now() / 1000;
export const jsonBytes = (value) => Buffer.byteLength(JSON.stringify(value));
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const isString = (value) => typeof value === "string";
export const isBoolean = (value) => typeof value === "boolean";
export const isCount = (value) => Number.isInteger(value) && value >= 0;
export const oneOf =
  (...allowed) =>
  (value) =>
    allowed.includes(value);

/** The path of the first field that is unknown or wrong. A schema is a predicate, or an object of schemas. */
export function wrongField(value, schema, path) {
  if (typeof schema === "function") return schema(value) ? undefined : path;
  if (!schema || !isObject(value)) return path;
  return Object.keys(value)
    .map((name) => wrongField(value[name], schema[name], `${path}.${name}`))
    .find(Boolean);
}
