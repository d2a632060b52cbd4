import { h } from "../../ui/dom.js";
import { mentionPattern } from "../model/mentions.js";

/** Only the web's two schemes. It ends before what could disguise an address, and before the sentence's own punctuation. */
const LINK = /(https?:\/\/[^\s<>"\p{Cf}、。，！？）]*[^\s<>"\p{Cf}、。，！？）.,:;!?'\]}])/giu;

/**
 * A message's text with its links and mentions. A link shows the very address that it leads to.
 * @param {string} text
 * @param {string[]} mentioned Names.
 * @returns {(Node | string)[]}
 */
export function richText(text, mentioned) {
  const mentions = new RegExp(`(${mentionPattern(mentioned).source})`, "u");
  return text.split(LINK).flatMap((part, at) => {
    if (at % 2) return link(part);
    return part.split(mentions).map((piece, at) => (at % 2 ? h("bdi", { class: "mention" }, piece) : piece));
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
