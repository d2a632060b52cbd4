import { h } from "../../ui/dom.js";
import { mentionPattern } from "../model/mentions.js";

/** Scripts whose sentences run on after an address with no space. */
const UNSPACED = String.raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]`;
/** Those scripts belong to an address where they begin a part of it, as in `/wiki/北京`, but not straight after ASCII. */
const IN_LINK = String.raw`(?!(?<=[a-z0-9),;!])${UNSPACED})[^\s<>"\p{Cf}、。，！？；：（）「」『』【】《》“”…]`;
/** Only the web's two schemes. It ends before what could disguise an address, and before the sentence's own punctuation. */
const LINK = new RegExp(String.raw`(https?://(?:${IN_LINK})+(?<![.,:;!?'\]}]))`, "giu");

/**
 * A message's text with its links and mentions. A link shows the very address that it leads to.
 * @param {string} text
 * @param {[label: string, shown: string][]} mentions
 * @returns {(Node | string)[]}
 */
export function richText(text, mentions) {
  const shown = new Map(mentions);
  const pattern = new RegExp(`(${mentionPattern([...shown.keys()]).source})`, "u");
  return text.split(LINK).flatMap((part, at) => {
    if (at % 2) return link(part);
    return part
      .split(pattern)
      .map((piece, at) => (at % 2 ? h("bdi", { class: "mention" }, `@${shown.get(piece.slice(1))}`) : piece));
  });
}

/** @param {string} text */
function link(text) {
  // Brackets at the end that the address did not open belong to the sentence.
  const earliestEnd = text.length - (text.split(")").length - text.split("(").length);
  let end = text.length;
  while (end > earliestEnd && text[end - 1] === ")") end--;
  const href = text.slice(0, end);
  if (!URL.canParse(href)) return [text];
  return [h("a", { href, dir: "ltr", target: "_blank", rel: "noopener noreferrer" }, href), text.slice(href.length)];
}
