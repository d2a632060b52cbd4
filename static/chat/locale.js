/** @import { Message } from "../sdk/tidings.js" */
/** @import { Failure } from "./errors.js" */
/** @import { Text, Translation, Word } from "./words.js" */
import { describe } from "../ui/widgets.js";
import { LocalizedError, wordFor } from "./errors.js";
import { previewOf } from "./model/markdown.js";
import { WORDS } from "./words.js";

const DAY_MS = 86_400_000;
const ENGLISH_PLURALS = new Intl.PluralRules("en");
/** @type {[Word, number][]} */
const TIME_UNITS = [
  ["years", 31_536_000],
  ["days", 86_400],
  ["hours", 3600],
  ["minutes", 60],
];
/** @type {Word[]} */
const SIZE_UNITS = ["bytes", "kibibytes", "mebibytes", "gibibytes"];
/** @type {WeakMap<Message, string>} Each drawing asks for every conversation's. */
const PREVIEWS = new WeakMap();

/** Words, times, sizes and errors in the reader's language. */
export class Locale {
  #translation;
  #plurals;
  #numbers;
  #time;
  #exactTime;
  #shortDate;
  #shortDateWithYear;
  #date;

  /**
   * @param {string} [language] The browser's without it.
   * @param {Translation} [translation]
   */
  constructor(language, translation = {}) {
    this.#translation = translation;
    this.#plurals = new Intl.PluralRules(language);
    this.#numbers = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });
    this.#time = new Intl.DateTimeFormat(language, { timeStyle: "short" });
    this.#exactTime = new Intl.DateTimeFormat(language, { timeStyle: "medium" });
    this.#shortDate = new Intl.DateTimeFormat(language, { day: "numeric", month: "short" });
    this.#shortDateWithYear = new Intl.DateTimeFormat(language, { dateStyle: "medium" });
    this.#date = new Intl.DateTimeFormat(language, { dateStyle: "long" });
    /** For the widgets that the console shares. */
    this.wording = {
      retry: this.t("tryAgain"),
      cancel: this.t("cancel"),
      close: this.t("close"),
      describe: (/** @type {unknown} */ error) => this.describe(error),
    };
  }

  /**
   * @param {Word} word
   * @param {Record<string, string | number>} [values]
   */
  t = (word, values) => this.parts(word, values).join("");

  /**
   * Like `t`, but a value may be an element.
   * @param {Word} word
   * @param {Record<string, string | number | Node>} [values]
   */
  parts(word, values = {}) {
    const own = this.#translation[word];
    /** @type {Text} */
    const text = own ?? WORDS[word];
    const plurals = own === undefined ? ENGLISH_PLURALS : this.#plurals;
    const chosen = typeof text === "string" ? text : (text[plurals.select(Number(values.count))] ?? text.other);
    return chosen.split(/\{(\w+)\}/).map((part, at) => {
      if (at % 2 === 0) return part;
      const value = values[part] ?? `{${part}}`;
      return typeof value === "number" ? this.number(value) : value;
    });
  }

  /** @param {number} value */
  number(value) {
    return this.#numbers.format(value);
  }

  /**
   * An error as a sentence.
   * @param {unknown} error
   */
  describe(error) {
    if (error instanceof LocalizedError) return this.t(error.word, error.values);
    /** @type {Failure} */
    const failure = error ?? {};
    // The before-write hook writes its reasons for the user.
    if (failure.reason === "refused" && failure.detail) return describe(failure.detail);
    const word = wordFor(failure);
    if (!word) console.error(error);
    return this.t(word ?? "errorUnexpected");
  }

  /** @param {string} at */
  timeOf(at) {
    return this.#time.format(new Date(at));
  }

  /** @param {string} at */
  dayOf(at) {
    const word = /** @type {const} */ (["today", "yesterday"])[daysAgo(at)];
    return word ? this.t(word) : this.#date.format(new Date(at));
  }

  /** @param {string} at */
  briefly(at) {
    if (daysAgo(at) === 0) return this.timeOf(at);
    const date = new Date(at);
    return (date.getFullYear() === new Date().getFullYear() ? this.#shortDate : this.#shortDateWithYear).format(date);
  }

  /**
   * Like `briefly`, but always with the time.
   * @param {string} at
   */
  momentOf(at) {
    return daysAgo(at) === 0 ? this.timeOf(at) : `${this.briefly(at)}, ${this.timeOf(at)}`;
  }

  /**
   * Like `momentOf`, but to the second.
   * @param {string} at
   */
  exactMomentOf(at) {
    const time = this.#exactTime.format(new Date(at));
    return daysAgo(at) === 0 ? time : `${this.briefly(at)}, ${time}`;
  }

  /** @param {number} bytes */
  sizeOf(bytes) {
    const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), SIZE_UNITS.length - 1);
    return this.t(SIZE_UNITS[power] ?? "bytes", { count: bytes / 1024 ** power });
  }

  /**
   * In the largest unit that gives it exactly.
   * @param {number} seconds
   */
  durationOf(seconds) {
    const [unit, size] = TIME_UNITS.find(([, size]) => seconds % size === 0) ?? ["seconds", 1];
    return this.t(unit, { count: seconds / size });
  }

  /**
   * One line that stands for a message.
   * @param {Message} message
   */
  summaryOf(message) {
    if (message.recalled_at) return this.t("messageRecalled");
    const preview = PREVIEWS.get(message) ?? previewOf(message.text ?? "");
    PREVIEWS.set(message, preview);
    return (
      preview ||
      message.attachments?.map((file) => file.name).join(", ") ||
      this.t(message.stream?.state === "open" ? "writing" : "messageWithoutText")
    );
  }

  /**
   * The same for a message that is fetched by itself, such as a quoted one.
   * @param {{message?: Message, isLoaded: boolean}} snapshot
   */
  quoteOf({ message, isLoaded }) {
    return message ? this.summaryOf(message) : this.t(isLoaded ? "messageUnavailable" : "messageNotLoaded");
  }
}

/**
 * Throws if a text has the wrong shape. An unknown key only gets a warning, since it may be for another version.
 * @param {Translation} translation
 */
export function checkTranslation(translation) {
  if (typeof translation !== "object") throw new TypeError("words must be an object");
  for (const [word, text] of Object.entries(translation)) {
    const forms = typeof text === "string" ? [] : [text?.other, ...Object.values(text ?? {})];
    if (forms.some((form) => typeof form !== "string"))
      throw new TypeError(`words.${word} must be a string, or an object of strings that has "other"`);
    if (!Object.hasOwn(WORDS, word)) console.warn(`<tidings-chat> has no word "${word}"`);
  }
}

/**
 * A user's text for the middle of a sentence, which its direction and its marks then cannot reorder.
 * @param {string} text
 */
export function isolated(text) {
  return `\u2068${text.replace(/[\u2066-\u2069]/g, "")}\u2069`;
}

/** @param {string} at */
function daysAgo(at) {
  return Math.round((new Date().setHours(0, 0, 0, 0) - new Date(at).setHours(0, 0, 0, 0)) / DAY_MS);
}
