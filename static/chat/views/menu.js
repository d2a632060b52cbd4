import { h } from "../../ui/dom.js";
import { focusedNear } from "./parts.js";

/** @typedef {{label: string, run: () => unknown, danger?: boolean}} Choice */

const MARGIN = 8;

/**
 * @param {HTMLElement} frame
 * @param {DOMRect} anchor
 * @param {string} label
 * @param {Choice[]} choices
 * @param {"list" | "grid"} layout
 */
export function openMenu(frame, anchor, label, choices, layout) {
  const menu = h("div", { class: `menu ${layout}`, role: "menu", "aria-label": label, popover: "auto" });
  const items = choices.map((choice) => {
    const onclick = () => {
      menu.hidePopover();
      choice.run();
    };
    return h(
      "button",
      { type: "button", role: "menuitem", tabindex: -1, class: choice.danger ? "danger" : "", onclick },
      choice.label,
    );
  });
  const opener = focusedNear(frame);
  menu.append(...items);
  menu.addEventListener("toggle", () => menu.matches(":popover-open") || menu.remove());
  menu.addEventListener("beforetoggle", (event) => {
    // A click on a host page has moved the focus there.
    const isLeaving = event.newState === "closed" && frame.contains(focusedNear(frame));
    if (isLeaving && opener instanceof HTMLElement) opener.focus({ preventScroll: true });
  });
  menu.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (event.key === "Tab") menu.hidePopover();
    if (!step) return;
    event.preventDefault();
    const at = items.indexOf(/** @type {HTMLButtonElement} */ (event.target));
    items.at((at + step) % items.length)?.focus();
  });
  frame.append(menu);
  menu.showPopover();
  place(menu, anchor, frame.getBoundingClientRect());
  items[0]?.focus({ preventScroll: true });
}

/**
 * Where the button that was pressed is.
 * @param {{currentTarget: HTMLElement}} event
 */
export function boxOf({ currentTarget }) {
  return currentTarget.getBoundingClientRect();
}

/**
 * Below the anchor if it fits, and otherwise above, in the part of the frame that is on the screen.
 * @param {HTMLElement} menu
 * @param {DOMRect} anchor
 * @param {DOMRect} frame
 */
function place(menu, anchor, frame) {
  const { width, height } = menu.getBoundingClientRect();
  const [right, bottom] = [Math.min(frame.right, innerWidth) - MARGIN, Math.min(frame.bottom, innerHeight) - MARGIN];
  const top = anchor.bottom + height < bottom ? anchor.bottom + 4 : anchor.top - height - 4;
  menu.style.top = `${Math.max(top, frame.top + MARGIN, MARGIN)}px`;
  menu.style.left = `${Math.max(Math.min(anchor.left, right - width), frame.left + MARGIN, MARGIN)}px`;
}
