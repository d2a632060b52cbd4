/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";

/**
 * A side panel with its heading, which takes the focus as it opens.
 * @param {Chat} chat
 * @param {string} id The conversation's.
 * @param {Word} title
 * @param {Word} closeLabel
 * @param {...HTMLElement} children
 */
export function panel({ t, router }, id, title, closeLabel, ...children) {
  const heading = h("h2", { tabindex: -1 }, t(title));
  const close = iconButton("close", t(closeLabel), () => router.go({ conversation: id }));
  const header = h("header", { class: "bar" }, heading, close);
  return {
    element: h("aside", { class: "pane panel", "aria-label": t(title) }, header, children),
    focus: () => heading.focus({ preventScroll: true }),
  };
}
