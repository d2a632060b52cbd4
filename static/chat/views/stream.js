// What a streamed message shows beside its text.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";

/**
 * The sign that a message is being written, or how it ended.
 * @param {Chat} chat
 * @param {Message} message
 * @param {boolean} wasOpen Whether this reader saw it open. A screen reader is then told of its end.
 */
export function streamState({ t }, { stream }, wasOpen) {
  switch (stream?.state) {
    case "open":
      return h("span", { class: "writing", role: "img", "aria-label": t("writing") }, h("i"), h("i"), h("i"));
    case "stopped":
    case "interrupted":
      return h("span", { class: "cut-short" }, t(stream.state));
    default:
      return wasOpen && stream && h("span", { class: "for-readers" }, t("finished"));
  }
}

/**
 * @param {Chat} chat
 * @param {Message} message
 */
export function stopButton({ overlays, store, t }, message) {
  const onclick = () => overlays.attempt(() => store.stop(message));
  return h("button", { type: "button", class: "chip stop", onclick }, icon("stop"), t("stop"));
}
