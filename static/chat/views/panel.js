import { h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { go } from "../route.js";

/**
 * The top of a side panel, which takes the focus as it opens.
 * @param {import("../model/room.js").Room} room
 * @param {string} title
 */
export function panelHeading(room, title) {
  const heading = h("h2", { tabindex: -1 }, title);
  queueMicrotask(() => heading.focus());
  return h(
    "header",
    { class: "bar" },
    heading,
    iconButton("close", `Close ${title.toLowerCase()}`, () => go({ conversation: room.id })),
  );
}
