/** @import { ApiOptions } from "./types.js" */
import { onAbort, throwIfAborted } from "./abort.js";
import { failure, TidingsError } from "./errors.js";
import { requireGlobals } from "./platform.js";
import { Tokens } from "./tokens.js";
import { sendFile } from "./upload.js";
import { Backoff, TIMEOUT_MS } from "./waiting.js";

const LIMITED_READ_TRIES = 6;
/** The `Date` header is rounded down to a second, and may be cached for a moment more. */
const DATE_LAG_MS = 1500;

/**
 * @typedef {object} Request
 * @property {object} [query] A list repeats its key.
 * @property {unknown} [json]
 * @property {import("./upload.js").Upload} [upload]
 * @property {boolean} [open] Needs no token.
 * @property {boolean} [tokenIfAny] With `open`: sends a token all the same, if there is one.
 * @property {"text" | "response" | "status and body"} [as] Otherwise the answer is its JSON body.
 * @property {number} [extraMs] Beyond the usual time limit.
 * @property {AbortSignal | undefined} [signal]
 */

/** Requests with a token and a time limit, whose every failure is a `TidingsError`. */
export class Http {
  /** @type {AbortSignal | undefined} If it is set, a read waits out rate limits until this aborts. */
  patience;
  /** Comes before each try, and throws to prevent it. */
  guard = () => {};
  /** @type {string | undefined} The user as whom an API key makes these requests. */
  actingAs;
  /** How far the server's clock is ahead of this one. It is 0 unless an answer proves a difference. */
  clockErrorMs = 0;

  /** @param {ApiOptions} options */
  constructor({ url, token, timeoutMs = TIMEOUT_MS }) {
    requireGlobals("AbortController", "fetch", "URL");
    this.base = baseOf(url);
    this.timeoutMs = timeoutMs;
    this.tokens = new Tokens(token ?? "", timeoutMs);
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Request} [request]
   * @returns {Promise<any>} What the route's method in `Api` or `Admin` declares.
   */
  async request(method, route, request = {}) {
    const backoff = method === "GET" && this.patience && new Backoff(this.patience);
    for (let tries = 1; ; tries++) {
      try {
        return await this.#withToken(method, route, request);
      } catch (error) {
        if (!backoff || !isRateLimit(error) || tries === LIMITED_READ_TRIES) throw error;
        await backoff.pause(error);
      }
    }
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Request} request
   */
  async #withToken(method, route, request) {
    if (request.open) {
      const token = request.tokenIfAny ? await this.tokens.get().catch(() => undefined) : undefined;
      return this.#once(method, route, request, token);
    }
    const token = await this.tokens.get();
    try {
      return await this.#once(method, route, request, token);
    } catch (error) {
      if (!(error instanceof TidingsError && error.isBadToken && this.tokens.canRenew)) throw error;
      return this.#once(method, route, request, await this.tokens.get(token));
    }
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Request} request
   * @param {string} [token]
   */
  async #once(method, route, { query = {}, json, upload, as, extraMs = 0, signal }, token) {
    this.guard();
    throwIfAborted(signal);
    const url = new URL(route, this.base).href + queryString(query);
    /** @type {Record<string, string>} */
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    if (token && this.actingAs !== undefined) headers["tidings-user"] = encodeURIComponent(this.actingAs);
    if (json !== undefined) headers["content-type"] = "application/json";
    const body = JSON.stringify(json) ?? null;

    const limit = new AbortController();
    const timer = setTimeout(() => limit.abort(), this.timeoutMs + extraMs);
    const unlisten = onAbort(signal, () => limit.abort());
    try {
      const init = { method, headers, signal: limit.signal };
      const askedAt = Date.now();
      const response = await (upload ? sendFile(url, init, upload) : fetch(url, { ...init, body }));
      if (!response.ok) throw await refusal(response);
      if (as === "response") return response;
      this.#checkClock(response, askedAt);
      const text = await response.text();
      if (as === "text") return text;
      const answer = text === "" ? undefined : JSON.parse(text);
      return as === "status and body" ? { status: response.status, body: answer } : answer;
    } catch (error) {
      throwIfAborted(signal);
      if (error instanceof TidingsError) throw error;
      const problem = limit.signal.aborted ? "did not answer in time" : "cannot be reached";
      throw failure("network", `${url.split("/", 3).join("/")} ${problem}`, error);
    } finally {
      clearTimeout(timer);
      unlisten();
    }
  }

  /**
   * Changes the correction only if the answer contradicts it, so that it does not jitter.
   * @param {Response} response
   * @param {number} askedAt
   */
  #checkClock(response, askedAt) {
    const date = Date.parse(response.headers.get("date") ?? "");
    if (Number.isNaN(date)) return;
    const [least, most] = [date - Date.now(), date + DATE_LAG_MS - askedAt];
    const fits = (/** @type {number} */ error) => least <= error && error <= most;
    if (fits(0)) this.clockErrorMs = 0;
    else if (!fits(this.clockErrorMs)) this.clockErrorMs = least + DATE_LAG_MS / 3;
  }
}

/** @param {string | URL} url The server's address. */
export function baseOf(url) {
  const text = String(url);
  if (!/^https?:\/\/./i.test(text)) throw new TypeError(`url must start with http:// or https://, and is "${text}"`);
  return new URL(text.replace(/\/*$/, "/"));
}

/**
 * Not `URLSearchParams`, most of which React Native's older versions lack.
 * @param {object} query
 */
function queryString(query) {
  // Half of a surrogate pair, as in text that was cut short, would make `encodeURIComponent` throw.
  const encode = (/** @type {unknown} */ text) =>
    encodeURIComponent(String(text).replace(/[\ud800-\udfff]/gu, "\ufffd"));
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value ?? []].flat().map((one) => `${encode(key)}=${encode(one)}`),
  );
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/**
 * A query leaves out null, which would ask for every tenant instead of none.
 * @param {{tenant?: string | null}} query
 */
export function withTenant(query) {
  return query.tenant === null ? { ...query, tenant: "" } : query;
}

/**
 * The server's, or a proxy's.
 * @param {unknown} error
 */
function isRateLimit(error) {
  return error instanceof TidingsError && (error.code === "rate_limited" || error.status === 429);
}

/** @param {Response} response */
async function refusal(response) {
  const { status, headers } = response;
  const retry_after = Number(headers.get("retry-after")) || 0;
  if (headers.get("content-type")?.startsWith("application/problem+json")) {
    return new TidingsError({ ...(await response.json()), retry_after });
  }
  // From a proxy, whose word on a message is not final unless it will never pass it on.
  await response.body?.cancel();
  const code = status === 413 ? "too_large" : "network";
  return new TidingsError({ code, status, retry_after, detail: `something in front of the server answered ${status}` });
}

/**
 * A route in which each value is exactly one segment.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export function path(parts, ...values) {
  // A URL resolves these away, which would turn removing a member into dissolving the conversation.
  const bad = values.findIndex((value) => value === undefined || value === null || /^\.{0,2}$/.test(String(value)));
  if (bad >= 0) throw failure("invalid_request", `"${values[bad]}" cannot be an id`);
  return String.raw(parts, ...values.map(encodeURIComponent));
}
