// The tree that the Markdown parser produces. Tags and attribute names come from the parser, never from the text.

/** @typedef {{tag: keyof HTMLElementTagNameMap, attributes: Record<string, string | number>, children: Markup[]}} Tagged */
/** @typedef {string | Tagged} Markup */

const INLINE_TAGS = new Set(["a", "bdi", "code", "del", "em", "span", "strong"]);

/**
 * @param {Tagged["tag"]} tag
 * @param {Markup[]} children Neighbouring strings are joined, so that plain text is one node.
 * @param {Tagged["attributes"]} [attributes]
 * @returns {Tagged}
 */
export function element(tag, children, attributes = {}) {
  /** @type {Markup[]} */
  const joined = [];
  for (const child of children) {
    const last = joined.at(-1);
    if (typeof child === "string" && typeof last === "string") joined[joined.length - 1] = last + child;
    else if (child !== "") joined.push(child);
  }
  return { tag, attributes, children: joined };
}

/**
 * The text without its formatting, with a space after each block.
 * @param {Markup} node
 * @returns {string}
 */
export function plainText(node) {
  if (typeof node === "string") return node;
  const number = node.attributes.value === undefined ? "" : `${node.attributes.value}. `;
  return number + node.children.map(plainText).join("") + (INLINE_TAGS.has(node.tag) ? "" : " ");
}
