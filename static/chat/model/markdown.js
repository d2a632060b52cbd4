// Markdown's blocks. Each level of nesting reads its lines once, and the levels are limited, so the work is linear.
//
// Unlike in CommonMark, a line break and a paragraph's indentation are kept, a list keeps its numbers as they were
// written, and a line that is not indented ends a list or a quote.

/** @import { Markup, Tagged } from "./markup.js" */
import { inlineParser } from "./markdown-inline.js";
import { element, plainText } from "./markup.js";

/** @typedef {{lines: string[], depth: number, inline: (text: string) => Markup[]}} Source */
/** @typedef {{node: Tagged, end: number}} Block `end` is the index of the line after it. */
/** @typedef {(source: Source, start: number) => Block} Reader */

/** Lists and quotes that are nested deeper stay text. */
const DEPTH_MAX = 8;
const TAB_COLUMNS = 4;
const [PREVIEW_LENGTH, PREVIEW_SOURCE_LENGTH] = [200, 600];

const FENCE = /^[ \t]*(?:(`{3,})([^`]*)|(~{3,})([^~]*))$/;
const HEADING = /^ {0,3}(#{1,6}) +(?=\S)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
/** It needs its space, or `>_<` and `>5` would be quotes. */
const QUOTE = /^ {0,3}>(?: |$|(?=>+ ))/;
/** Three digits at most, so that a sentence can start with a year. */
const ITEM = /^[ \t]*(?:[-*]|(0|[1-9]\d{0,2})[.)]) +(?=\S)/;
const COLUMN_RULE = /^:?-+:?$/;
const HEADINGS = /** @type {const} */ (["h3", "h4", "h5"]);

/** Parses a text that may grow. After an append, it reads only the last two blocks again. */
export class Markdown {
  #inline;
  #text = "";
  /** @type {Tagged[]} The blocks that no append can change. */
  #settled = [];
  #settledLength = 0;

  /** @param {[label: string, shown: string][]} [mentions] */
  constructor(mentions = []) {
    this.#inline = inlineParser(mentions);
  }

  /**
   * @param {string} text
   * @returns {Tagged[]} Its blocks. A settled one is the same object each time.
   */
  parse(text) {
    if (!text.startsWith(this.#text)) [this.#settled, this.#settledLength] = [[], 0];
    this.#text = text;
    const raw = text.slice(this.#settledLength).split("\n");
    const lines = raw.map((line) => (line.endsWith("\r") ? line.slice(0, -1) : line));
    const blocks = readBlocks({ lines, depth: 0, inline: this.#inline });
    const nodes = this.#settled.concat(blocks.map(({ node }) => node));
    // The last block can still merge with the one before it, as when `2` becomes the next item of a list.
    const settling = blocks.slice(0, -2);
    this.#settled = nodes.slice(0, this.#settled.length + settling.length);
    for (const line of raw.slice(0, settling.at(-1)?.end ?? 0)) this.#settledLength += line.length + 1;
    return nodes;
  }
}

/**
 * The start of a text as one short line without formatting.
 * @param {string} text
 */
export function previewOf(text) {
  const start = text.trimStart().slice(0, PREVIEW_SOURCE_LENGTH);
  const plain = new Markdown().parse(start).map(plainText).join("").trim() || start.trim();
  return [...plain.replace(/\s+/g, " ")].slice(0, PREVIEW_LENGTH).join("");
}

/** @param {Source} source */
function readBlocks(source) {
  /** @type {Block[]} */
  const blocks = [];
  for (let at = 0; at < source.lines.length; ) {
    const block = isBlank(source.lines[at]) ? undefined : (readerAt(source, at) ?? paragraph)(source, at);
    if (block) blocks.push(block);
    at = block?.end ?? at + 1;
  }
  return blocks;
}

/**
 * What reads the block that starts at this line, unless the line is plain text.
 * @param {Source} source
 * @param {number} at
 * @returns {Reader | undefined}
 */
function readerAt({ lines, depth }, at) {
  const line = lines[at] ?? "";
  if (FENCE.test(line)) return codeBlock;
  if (HEADING.test(line)) return heading;
  // By itself, `***` divides nothing.
  if (RULE.test(line)) return lines.length > 1 ? rule : undefined;
  if (depth < DEPTH_MAX && QUOTE.test(line) && line.trim() !== ">") return quote;
  if (depth < DEPTH_MAX && ITEM.test(line)) return list;
  return startsTable(line, lines[at + 1] ?? "") ? table : undefined;
}

/** @type {Reader} */
function paragraph(source, start) {
  const { lines, inline } = source;
  const end = endOf(lines, start, (line, at) => !isBlank(line) && !readerAt(source, at));
  return { node: element("p", inline(lines.slice(start, end).join("\n"))), end };
}

/** @type {Reader} A fence that is not closed runs to the end, so code looks like code while it is being written. */
function codeBlock({ lines }, start) {
  const first = lines[start] ?? "";
  const [fence = "", language = ""] = (FENCE.exec(first) ?? []).slice(1).filter((part) => part !== undefined);
  const closes = (/** @type {string} */ line) => line.startsWith(fence) && /^(?:`+|~+)$/.test(line);
  const end = endOf(lines, start, (line) => !closes(line.trim()));
  const indent = indentOf(first);
  const code = lines.slice(start + 1, end).map((line) => outdent(line, indent));
  const caption = isBlank(language) ? "" : element("figcaption", [language.trim()]);
  // It scrolls sideways, which a keyboard can do only with the focus in it.
  const body = element("pre", [element("code", [code.join("\n").trimEnd()])], { tabindex: 0 });
  return { node: element("figure", [caption, body], { dir: "ltr" }), end: end + 1 };
}

/** @type {Reader} The page's own headings take the first two levels. */
function heading({ lines, inline }, start) {
  const line = lines[start] ?? "";
  const [marker = "", hashes = ""] = HEADING.exec(line) ?? [];
  const tag = HEADINGS[hashes.length - 1] ?? "h6";
  return { node: element(tag, inline(line.slice(marker.length))), end: start + 1 };
}

/** @type {Reader} */
function rule(_, start) {
  return { node: element("hr", []), end: start + 1 };
}

/** @type {Reader} */
function quote(source, start) {
  const end = endOf(source.lines, start, (line) => QUOTE.test(line));
  const lines = source.lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { node: element("blockquote", nested(source, lines)), end };
}

/** @type {Reader} */
function list(source, start) {
  const { lines } = source;
  const isOrdered = ITEM.exec(lines[start] ?? "")?.[1] !== undefined;
  const items = [];
  let at = start;
  for (;;) {
    const first = lines[at] ?? "";
    const [marker, number] = ITEM.exec(first) ?? [];
    if (marker === undefined || (number !== undefined) !== isOrdered || RULE.test(first)) break;
    // Two columns are enough to nest, since few writers line up with the text after `10.`.
    const indent = indentOf(first);
    const end = endOf(lines, at, (line) => isBlank(line) || indentOf(line) >= indent + 2);
    const width = indent + marker.trimStart().length;
    const rest = lines.slice(at + 1, end).map((line) => outdent(line, width));
    items.push(
      element("li", nested(source, [first.slice(marker.length)].concat(rest)), number ? { value: number } : {}),
    );
    at = end;
  }
  const isWide = items.some(({ attributes }) => Number(attributes.value) > 99);
  return { node: element(isOrdered ? "ol" : "ul", items, isWide ? { class: "wide" } : {}), end: at };
}

/**
 * @param {string} header
 * @param {string} next
 */
function startsTable(header, next) {
  if (!header.includes("|") || !next.includes("|")) return false;
  const rules = cellsOf(next);
  return rules.length > 0 && rules.every((cell) => COLUMN_RULE.test(cell)) && rules.length === cellsOf(header).length;
}

/** @type {Reader} Short rows are not padded, or a wide header over many of them would multiply the cells. */
function table({ lines, inline }, start) {
  const classes = cellsOf(lines[start + 1] ?? "").map((cell) =>
    cell.endsWith(":") ? { class: cell.startsWith(":") ? "to-center" : "to-end" } : undefined,
  );
  const row = (/** @type {string} */ line, /** @type {"th" | "td"} */ tag) =>
    element(
      "tr",
      cellsOf(line).map((cell, at) => element(tag, inline(cell), classes[at])),
    );
  const end = endOf(lines, start + 1, (line) => line.includes("|"));
  const body = lines.slice(start + 2, end).map((line) => row(line, "td"));
  const parts = [element("thead", [row(lines[start] ?? "", "th")]), element("tbody", body)];
  return { node: element("div", [element("table", parts)], { class: "table", tabindex: 0 }), end };
}

/** @param {string} line */
function cellsOf(line) {
  const cells = line.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * @param {Source} source
 * @param {string[]} lines
 */
function nested({ depth, inline }, lines) {
  return readBlocks({ lines, depth: depth + 1, inline }).map(({ node }) => node);
}

/**
 * The index of the first line after `start` that does not belong to its block.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, at: number) => boolean} belongs
 */
function endOf(lines, start, belongs) {
  let end = start + 1;
  while (end < lines.length && belongs(lines[end] ?? "", end)) end++;
  return end;
}

function isBlank(line = "") {
  return line.trim() === "";
}

/** @param {string} line */
function indentOf(line) {
  return (/^[ \t]*/.exec(line)?.[0] ?? "").replaceAll("\t", " ".repeat(TAB_COLUMNS)).length;
}

/**
 * @param {string} line
 * @param {number} columns The most indentation to remove.
 */
function outdent(line, columns) {
  let at = 0;
  for (let left = columns; left > 0 && (line[at] === " " || line[at] === "\t"); at++)
    left -= line[at] === "\t" ? TAB_COLUMNS : 1;
  return line.slice(at);
}
