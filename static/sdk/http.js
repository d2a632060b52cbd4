/** @import { ApiOptions } from "./types.js" */
import { failure, TidingsError } from "./errors.js";
import { Tokens } from "./tokens.js";

/**
 * @typedef {object} Request
 * @property {object} [query] A list repeats its key.
 * @property {unknown} [json]
 * @property {Blob} [blob]
 * @property {boolean} [open] Needs no token.
 * @property {"text" | "response"} [as] Otherwise the answer is JSON.
 * @property {number} [extraMs] Beyond the usual time limit.
 * @property {AbortSignal | undefined} [signal]
 */

/** Requests with a token and a time limit, whose every failure is a `TidingsError`. */
export class Http {
  /** @param {ApiOptions} options */
  constructor({ url, token, timeoutMs = 15_000 }) {
    const text = String(url);
    if (!/^https?:\/\/./i.test(text)) throw new TypeError(`url must start with http:// or https://, and is "${text}"`);
    this.base = new URL(text.replace(/\/*$/, "/"));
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
    if (request.open) return this.#once(method, route, request);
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
  async #once(method, route, { query = {}, json, blob, as, extraMs = 0, signal }, token) {
    const url = new URL(route, this.base);
    for (const [key, value] of Object.entries(query)) {
      for (const one of [value ?? []].flat()) url.searchParams.append(key, one);
    }
    const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
    if (json !== undefined) headers.set("content-type", "application/json");
    if (blob) headers.set("content-type", blob.type || "application/octet-stream");
    const body = blob ?? JSON.stringify(json) ?? null;

    // Not `AbortSignal.timeout`, which Node may collect before it fires once it is only part of another signal.
    const limit = new AbortController();
    const timer = setTimeout(() => limit.abort(), this.timeoutMs + extraMs);
    try {
      const either = AbortSignal.any(signal ? [limit.signal, signal] : [limit.signal]);
      const response = await fetch(url, { method, headers, body, signal: either });
      if (!response.ok) throw await refusal(response);
      if (as === "response") return response;
      const text = await response.text();
      if (as === "text") return text;
      return text === "" ? undefined : JSON.parse(text);
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof TidingsError) throw error;
      throw failure(
        "network",
        `${url.origin} ${limit.signal.aborted ? "did not answer in time" : "cannot be reached"}`,
        error,
      );
    } finally {
      clearTimeout(timer);
    }
  }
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
