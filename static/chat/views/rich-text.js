// Turns parsed text into DOM nodes. Strings only ever become text nodes or attribute values.

/** @import { Markup, Tagged } from "../model/markup.js" */
import { h } from "../../ui/dom.js";
import { withLinks } from "../model/links.js";
import { Markdown } from "../model/markdown.js";
import { isSame } from "./parts.js";

/** A message's text. An update changes only the nodes that differ, so a selection outlasts an append. */
export class RichText {
  element = h("div", { class: "text markdown", dir: "auto" });
  #markdown = new Markdown();
  #text = "";
  /** @type {string[]} */
  #names = [];
  /** @type {Markup[]} */
  #blocks = [];

  /**
   * @param {string} text
   * @param {[label: string, shown: string][]} [mentions]
   */
  show(text, mentions = []) {
    const names = mentions.flat();
    const hasSameNames = isSame(names, this.#names);
    if (hasSameNames && text === this.#text) return this.element;
    if (!hasSameNames) this.#markdown = new Markdown(mentions);
    const blocks = this.#markdown.parse(text);
    patch(this.element, this.#blocks, blocks);
    [this.#text, this.#names, this.#blocks] = [text, names, blocks];
    return this.element;
  }
}

/**
 * A text that is not Markdown, with its addresses as links.
 * @param {string} text
 */
export function linkedText(text) {
  return withLinks(text).map(build);
}

/**
 * @param {Markup} markup
 * @returns {Node}
 */
function build(markup) {
  if (typeof markup === "string") return new Text(markup);
  const node = h(markup.tag, markup.attributes);
  // One at a time, since there may be more of them than a call takes arguments.
  for (const child of markup.children) node.append(build(child));
  return node;
}

/**
 * @param {Node} parent
 * @param {Markup[]} before What its children show.
 * @param {Markup[]} after
 */
function patch(parent, before, after) {
  let node = parent.firstChild;
  for (const [at, markup] of after.entries()) {
    const next = node?.nextSibling ?? null;
    // A browser's translator or an extension may have replaced or removed nodes.
    if (!node) parent.appendChild(build(markup));
    else if (!update(node, before[at], markup)) node.replaceWith(build(markup));
    node = next;
  }
  while (node?.nextSibling) node.nextSibling.remove();
  node?.remove();
}

/**
 * @param {Node} node
 * @param {Markup | undefined} before
 * @param {Markup} after
 * @returns {boolean} False if the node cannot be kept.
 */
function update(node, before, after) {
  if (before === after) return true;
  if (typeof after === "string") {
    if (!(node instanceof Text)) return false;
    // Setting all of its data would collapse a selection in it.
    let same = after.startsWith(node.data) ? node.length : 0;
    for (const { data } = node; same < data.length && data[same] === after[same]; ) same++;
    node.replaceData(same, node.length - same, after.slice(same));
    return true;
  }
  if (typeof before !== "object" || !(node instanceof Element) || !isAlike(before, after)) return false;
  patch(node, before.children, after.children);
  return true;
}

/**
 * @param {Tagged} one
 * @param {Tagged} other
 */
function isAlike(one, other) {
  return one.tag === other.tag && JSON.stringify(one.attributes) === JSON.stringify(other.attributes);
}
