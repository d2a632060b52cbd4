// Which words an error gets. The server's own `detail` is written for programmers, and only in English.

/** @import { Locale } from "./locale.js" */
/** @import { Word } from "./words.js" */

/** @typedef {Partial<Error> & {code?: string, reason?: string, detail?: string}} Failure */
/** @typedef {Record<string, Word>} Meanings By an error's `reason` or `code`. */

/** @type {Meanings} */
const MEANINGS = {
  network: "errorNetwork",
  unavailable: "errorUnavailable",
  rate_limited: "errorRateLimited",
  invalid_request: "errorInvalid",
  too_large: "errorTooLarge",
  limit_reached: "errorLimit",
  conflict: "errorConflict",
  idempotency_conflict: "errorConflict",
  not_found: "errorNotFound",
  conversation_not_found: "errorNoConversation",
  message_not_found: "errorNoMessage",
  user_not_found: "errorNoUser",
  forbidden: "errorForbidden",
  setting: "errorTurnedOff",
  silenced: "youAreSilenced",
  blocked: "errorBlocked",
  banned: "errorBanned",
  recall_window: "errorTooLate",
  password: "errorWrongPassword",
  storage: "errorStorage",
  unsupported: "errorUnsupported",
  replaced: "errorReplaced",
  closed: "errorClosed",
  unauthenticated: "errorBadToken",
  token_expired: "errorTokenExpired",
  token_revoked: "errorTokenRevoked",
  token_callback: "errorTokenFailed",
};

/** An error that has its words already. */
export class LocalizedError extends Error {
  /**
   * @param {Word} word
   * @param {Record<string, string | number>} [values]
   */
  constructor(word, values = {}) {
    super(word);
    this.word = word;
    this.values = values;
  }
}

/**
 * @param {Failure} error
 * @param {Meanings} [meanings]
 */
export function wordFor({ code = "", reason = "" }, meanings = MEANINGS) {
  return meanings[reason] ?? meanings[code];
}

/**
 * Throws if the text is over a limit of the server's.
 * @param {Locale} locale
 * @param {Word} word
 * @param {string} text
 * @param {number} limit In bytes.
 */
export function checkSize(locale, word, text, limit) {
  const { size } = new Blob([text]);
  if (size > limit) throw new LocalizedError(word, { size: locale.sizeOf(size), limit: locale.sizeOf(limit) });
}

/**
 * For `catch`, where the request tells more about what a code means than the code does.
 * @param {Meanings} meanings
 * @returns {(error: Failure) => never}
 */
export function meaning(meanings) {
  return (error) => {
    const word = wordFor(error, meanings);
    throw word ? new LocalizedError(word) : error;
  };
}
