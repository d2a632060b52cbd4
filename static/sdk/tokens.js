/** @import { TokenSource } from "./types.js" */
import { failure, TidingsError } from "./errors.js";
import { within } from "./waiting.js";

const BASE64URL = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/** The current token. Those who find it stale at the same time share one renewal. */
export class Tokens {
  #source;
  #timeoutMs;
  /** @type {string | undefined} */
  #current;
  /** @type {Promise<string> | undefined} */
  #asking;

  /**
   * @param {TokenSource} source
   * @param {number} timeoutMs
   */
  constructor(source, timeoutMs) {
    this.#source = source;
    this.#timeoutMs = timeoutMs;
  }

  get canRenew() {
    return typeof this.#source === "function";
  }

  /** @param {string} [stale] Asks the source again if this is still the current one. */
  async get(stale) {
    if (this.#current !== undefined && this.#current !== stale) return this.#current;
    this.#asking ??= this.#ask().finally(() => {
      this.#asking = undefined;
    });
    return this.#asking;
  }

  async #ask() {
    const source = this.#source;
    let given;
    try {
      given =
        typeof source === "function" ? await within(this.#timeoutMs, "getting a token", source(this.#current)) : source;
    } catch (error) {
      throw error instanceof TidingsError ? error : failure("network", "the function for tokens failed", error);
    }
    const token = typeof given === "string" ? given.trim() : "";
    if (!/^[ -~]+$/.test(token)) throw failure("unauthenticated", "a token is one line of ASCII text");
    // Or one user's queue would be sent in another's name.
    if (this.#current !== undefined && subjectOf(token) !== subjectOf(this.#current)) {
      throw failure("unauthenticated", "the new token is another user's");
    }
    this.#current = token;
    return token;
  }
}

/**
 * Unverified, so only good for telling users apart while the server is away.
 * @param {string} token
 * @returns {string | undefined}
 */
export function subjectOf(token) {
  try {
    return JSON.parse(fromBase64Url(token.split(".")[1] ?? "")).sub;
  } catch {
    return undefined;
  }
}

/**
 * Hermes has no `TextDecoder`, and its older versions no `atob`.
 * @param {string} encoded UTF-8 text.
 */
function fromBase64Url(encoded) {
  const bits = Array.from(encoded.replace(/=+$/, ""), (digit) => BASE64URL.indexOf(digit).toString(2).padStart(6, "0"));
  const bytes = bits.join("").match(/.{8}/g) ?? [];
  return decodeURIComponent(bytes.map((byte) => `%${Number(`0b${byte}`).toString(16).padStart(2, "0")}`).join(""));
}
