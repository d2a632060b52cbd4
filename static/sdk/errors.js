/** @typedef {{code: string, detail: string, status?: number, reason?: string, trace_id?: string, retry_after?: number}} Problem */

const PASSING = ["network", "unavailable", "rate_limited"];
const BAD_TOKEN = ["unauthenticated", "token_expired", "token_revoked"];

/**
 * A refusal, with the server's `code`, or with one of the library's own: `network` (no answer of the server's came),
 * `closed`, `replaced` (the same device connected elsewhere), `storage`, `unsupported` and `withdrawn`.
 */
export class TidingsError extends Error {
  /**
   * @param {Problem} problem
   * @param {unknown} [cause]
   */
  constructor({ code, detail, status, reason, trace_id, retry_after }, cause) {
    super(detail, cause === undefined ? undefined : { cause });
    this.name = "TidingsError";
    this.code = code;
    this.status = status;
    this.reason = reason;
    /** The same as `message`. With the reason `refused`, it is the before-write hook's text for the user. */
    this.detail = detail;
    /** @type {string | undefined} With the code `unsupported`: what the platform lacks. */
    this.feature = undefined;
    this.traceId = trace_id;
    this.retryAfterMs = (retry_after ?? 0) * 1000;
  }

  /** Whether the same request may succeed later. A write may or may not have happened. */
  get isPassing() {
    return PASSING.includes(this.code);
  }

  /** Whether it takes another token. */
  get isBadToken() {
    return BAD_TOKEN.includes(this.code);
  }
}

/**
 * @param {string} code
 * @param {string} detail
 * @param {unknown} [cause]
 */
export function failure(code, detail, cause) {
  return new TidingsError({ code, detail }, cause);
}
