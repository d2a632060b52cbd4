// Markdown within a block: code, emphasis, links and mentions, in one pass from left to right.
//
// It is stricter than CommonMark, because most chat text is not meant as Markdown. A marker inside a word is text, as
// in `2*3*4`, and so is a double underscore, as in `__init__`.

/** @import { Markup } from "./markup.js" */
import { allowedUrl, BARE_LINK, bareLink, labelledLink, trimAddress, UNSPACED } from "./links.js";
import { element } from "./markup.js";
import { mentionPattern } from "./mentions.js";

/** @typedef {{marker: string, at: number}} Opener What is left of a marker, and the index of its text in the output. */

/** Bounds both the nesting and the search for a marker's partner. Beyond it, the oldest marker stays text. */
const OPENERS_MAX = 8;
const TOKEN = new RegExp(
  [
    `(?<address>${BARE_LINK})`,
    // Backslashes that escape nothing: a Windows path, a doubled one, and the arm of a shrug.
    String.raw`\b[a-z]:\\[^\s*\x60\]]*|\\\\|\\_\(`,
    String.raw`\\(?<escaped>[*_~\x60])`,
    String.raw`(?<ticks>\x60+)`,
    String.raw`(?<run>\*+|_+|~+)`,
    String.raw`(?<bracket>!?\[)|\]|@`,
  ].join("|"),
  "giu",
);
/** An address may hold one level of brackets. A title after it is dropped. */
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\))+)(?: "[^"\n]*")?\)/y;
const WORD = new RegExp(String.raw`(?!${UNSPACED})[\p{L}\p{N}]`, "u");
const MARKERS = ["*", "**", "***", "_", "~~"];

/**
 * @param {[label: string, shown: string][]} mentions
 * @returns {(text: string) => Markup[]}
 */
export function inlineParser(mentions) {
  const pattern = new RegExp(mentionPattern(mentions.map(([label]) => label)), "uy");
  const names = new Map(mentions);
  return (text) => new InlineParser(text, pattern, names).parse();
}

class InlineParser {
  #text;
  #mention;
  #names;
  #at = 0;
  /** @type {Markup[]} */
  #output = [];
  /** @type {Opener[]} */
  #openers = [];
  /** @type {Map<number, number[]>} For each length, where the runs of backticks start. The nearest is last. */
  #tickRuns = new Map();

  /**
   * @param {string} text
   * @param {RegExp} mention
   * @param {Map<string, string>} names
   */
  constructor(text, mention, names) {
    this.#text = text;
    this.#mention = mention;
    this.#names = names;
    for (const { 0: run, index } of [...text.matchAll(/`+/g)].reverse()) {
      const starts = this.#tickRuns.get(run.length) ?? [];
      starts.push(index);
      this.#tickRuns.set(run.length, starts);
    }
  }

  parse() {
    for (let match = this.#match(TOKEN); match; match = this.#match(TOKEN)) {
      const { 0: token, index, groups = {} } = match;
      this.#output.push(this.#text.slice(this.#at, index));
      this.#at = index + token.length;
      if (groups.address) this.#address(token, index);
      else if (groups.ticks) this.#code(token, index);
      else if (groups.run) this.#emphasis(token, index);
      else if (groups.bracket) this.#open(token);
      else if (token === "]") this.#link();
      else if (token === "@") this.#name(index);
      else this.#output.push(groups.escaped ?? token);
    }
    this.#output.push(this.#text.slice(this.#at));
    return this.#output;
  }

  /** @param {RegExp} pattern */
  #match(pattern, from = this.#at) {
    pattern.lastIndex = from;
    return pattern.exec(this.#text);
  }

  /**
   * @param {string} token
   * @param {number} start
   */
  #address(token, start) {
    // An address may end in `_`, unless that closes an emphasis.
    const address = trimAddress(token, this.#openers.map(({ marker }) => marker).join(""));
    this.#output.push(bareLink(address));
    this.#at = start + address.length;
  }

  /** @param {number} start */
  #name(start) {
    const label = this.#match(this.#mention, start)?.[0].slice(1);
    this.#output.push(label === undefined ? "@" : element("bdi", [`@${this.#names.get(label)}`], { class: "mention" }));
    this.#at += label?.length ?? 0;
  }

  /**
   * @param {string} ticks
   * @param {number} start
   */
  #code(ticks, start) {
    const starts = this.#tickRuns.get(ticks.length) ?? [];
    while ((starts.at(-1) ?? Infinity) < this.#at) starts.pop();
    const end = starts.at(-1);
    // Some keyboards make people type a backtick for an apostrophe.
    if (end === undefined || WORD.test(this.#text.charAt(start - 1))) return void this.#output.push(ticks);
    const code = this.#text.slice(this.#at, end);
    this.#output.push(element("code", [ticks.length > 1 ? code.trim() : code]));
    this.#at = end + ticks.length;
  }

  /**
   * @param {string} run
   * @param {number} start
   */
  #emphasis(run, start) {
    const [before, after] = [this.#text[start - 1] ?? " ", this.#text[this.#at] ?? " "];
    // Between two of the same symbol, as in `^_^` or `"*"`, it is a character of its own. So is `_` in any word.
    const isLiteral =
      !MARKERS.includes(run) ||
      (before === after && /[!-/:-@[-`{-~]/.test(before)) ||
      (run === "_" && /\p{L}/u.test(before) && /\p{L}/u.test(after));
    if (isLiteral) return void this.#output.push(run);
    const rest = /\S/.test(before) && !WORD.test(after) ? this.#close(run) : run;
    const opens = rest === run && /[^\s)\],;]/.test(after) && !WORD.test(before) && !/[.)\]\\]/.test(before);
    const isGlob = run === "*" && /[./]/.test(after);
    if (opens && !isGlob) this.#open(run);
    else this.#output.push(rest);
  }

  /** @param {string} marker */
  #open(marker) {
    if (this.#openers.length === OPENERS_MAX) this.#openers.shift();
    this.#openers.push({ marker, at: this.#output.push(marker) - 1 });
  }

  /**
   * Wraps what follows the nearest openers of this kind, and returns what is left of the run.
   * @param {string} run
   */
  #close(run) {
    let rest = run;
    while (rest) {
      const depth = this.#openers.findLastIndex(({ marker }) => marker[0] === run[0]);
      const opener = this.#openers[depth];
      // As in `*_*`, where there is nothing to stress.
      const isEmpty = (/** @type {Markup} */ node) => node === "" || node === "_";
      if (!opener || (this.#output.length - opener.at < 5 && this.#output.slice(opener.at + 1).every(isEmpty))) break;
      const used = Math.min(opener.marker.length, rest.length, 2);
      const tag = run === "~~" ? "del" : used === 2 ? "strong" : "em";
      this.#output.push(element(tag, this.#output.splice(opener.at + 1)));
      this.#output[opener.at] = opener.marker = opener.marker.slice(used);
      this.#openers.length = opener.marker ? depth + 1 : depth;
      rest = rest.slice(used);
    }
    return rest;
  }

  /** A picture becomes a link too, so that no text makes the browser load anything. */
  #link() {
    const depth = this.#openers.findLastIndex(isBracket);
    const opener = this.#openers[depth];
    const destination = opener && this.#match(DESTINATION);
    const url = destination && allowedUrl(destination[1] ?? "");
    if (!opener || !destination || !url) {
      if (opener) this.#openers.splice(depth, 1);
      return void this.#output.push("]");
    }
    const label = element("span", this.#output.splice(opener.at).slice(1)).children;
    this.#output.push(...labelledLink(label, url));
    // Links do not nest.
    this.#openers = this.#openers.slice(0, depth).filter((one) => !isBracket(one));
    this.#at += destination[0].length;
  }
}

/** @param {Opener} opener */
function isBracket({ marker }) {
  return marker.endsWith("[");
}
