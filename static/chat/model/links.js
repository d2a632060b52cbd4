// Finds the addresses in a text, and decides which may become links.

/** @import { Markup } from "./markup.js" */
import { element } from "./markup.js";

/** Scripts whose sentences have no spaces between words. */
export const UNSPACED = String.raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]`;
/** Those scripts belong to an address where they begin a part of it, as in `/wiki/北京`, but not straight after ASCII. */
const IN_LINK = String.raw`(?!(?<=[a-z0-9),;!])${UNSPACED}|\]\(|\*\*)[^\s<>"\p{Cf}、。，！？；：（）「」『』【】《》“”…]`;
/** Only the web's two schemes. It ends before what could disguise an address. */
export const BARE_LINK = `https?://(?:${IN_LINK})+`;
const SENTENCE_PUNCTUATION = ".,:;!?']}";
const SCHEMES = ["http:", "https:", "mailto:"];
/** Converting a host to Punycode can take quadratic time. */
const ADDRESS_LENGTH_MAX = 8192;
const DIRECTION_MARKS = /\p{Bidi_Control}/gu;

/**
 * A text with only its bare addresses as links.
 * @param {string} text
 * @returns {Markup[]}
 */
export function withLinks(text) {
  return text.split(new RegExp(`(${BARE_LINK})`, "iu")).flatMap((part, at) => {
    if (at % 2 === 0) return part;
    const address = trimAddress(part);
    return [bareLink(address), part.slice(address.length)];
  });
}

/**
 * Drops the sentence's own punctuation from the end of a match, and brackets that the address did not open.
 * @param {string} match
 * @param {string} [markers] More characters to drop.
 */
export function trimAddress(match, markers = "") {
  let unopened = match.split(")").length - match.split("(").length;
  let end = match.length;
  for (; ; end--) {
    const last = match.charAt(end - 1);
    if (last === ")" ? unopened-- <= 0 : !(SENTENCE_PUNCTUATION + markers).includes(last)) return match.slice(0, end);
  }
}

/**
 * A link that shows the very address that it leads to.
 * @param {string} address
 * @returns {Markup}
 */
export function bareLink(address) {
  return allowedUrl(address) ? element("a", [address], { ...opening(address), dir: "ltr" }) : address;
}

/**
 * The parsed address, if a link may lead to it.
 * @param {string} address
 */
export function allowedUrl(address) {
  const url = address.length <= ADDRESS_LENGTH_MAX && URL.canParse(address) ? new URL(address) : undefined;
  return url && SCHEMES.includes(url.protocol) ? url : undefined;
}

/**
 * A link with a label. Its host follows it in plain sight, since a touch screen has no tooltip.
 * @param {Markup[]} label
 * @param {URL} url
 * @returns {Markup[]}
 */
export function labelledLink(label, url) {
  const [first] = label;
  const shown = label.length === 1 && typeof first === "object" ? first.attributes.href : undefined;
  if (first === undefined || (shown && allowedUrl(String(shown))?.href === url.href))
    return [first ?? bareLink(url.href)];
  return [
    element("a", label.map(inert), { ...opening(url.href), dir: "auto", title: url.href }),
    " ",
    element("bdi", [`(${url.host || url.pathname || url.href})`], { class: "target", dir: "ltr" }),
  ];
}

/** @param {string} href */
function opening(href) {
  return { href, target: "_blank", rel: "noopener noreferrer" };
}

/**
 * A part of a label, without links of its own or marks that could reorder the host after it.
 * @param {Markup} node
 * @returns {Markup}
 */
function inert(node) {
  if (typeof node === "string") return node.replace(DIRECTION_MARKS, "");
  const children = node.children.map(inert);
  return node.tag === "a" ? element("span", children) : { ...node, children };
}
