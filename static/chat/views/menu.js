import { h } from "../../ui/dom.js";
import { attempt } from "./parts.js";

/** @typedef {{label: string, run: () => unknown, danger?: boolean}} Choice */

const MARGIN = 8;

/**
 * @param {DOMRect} anchor
 * @param {string} label
 * @param {(Choice | false | undefined)[]} choices
 * @param {"list" | "grid"} [layout]
 */
export function openMenu(anchor, label, choices, layout = "list") {
  const menu = h("div", { class: `menu ${layout}`, role: "menu", "aria-label": label, popover: "auto" });
  const items = choices.flatMap((choice) => {
    if (!choice) return [];
    const onclick = () => {
      menu.hidePopover();
      attempt(choice.run);
    };
    return h(
      "button",
      { type: "button", role: "menuitem", tabindex: -1, class: choice.danger ? "danger" : "", onclick },
      choice.label,
    );
  });
  const opener = document.activeElement;
  menu.append(...items);
  menu.addEventListener("toggle", () => menu.matches(":popover-open") || menu.remove());
  menu.addEventListener(
    "beforetoggle",
    (event) => event.newState === "closed" && opener instanceof HTMLElement && opener.focus(),
  );
  menu.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (event.key === "Tab") menu.hidePopover();
    if (!step) return;
    event.preventDefault();
    const at = items.indexOf(/** @type {HTMLButtonElement} */ (event.target));
    items.at((at + step) % items.length)?.focus();
  });
  document.body.append(menu);
  menu.showPopover();
  place(menu, anchor);
  items[0]?.focus();
}

/**
 * Where the button that was pressed is.
 * @param {{currentTarget: HTMLElement}} event
 */
export function boxOf({ currentTarget }) {
  return currentTarget.getBoundingClientRect();
}

/**
 * Below the anchor if it fits, and otherwise above.
 * @param {HTMLElement} menu
 * @param {DOMRect} anchor
 */
function place(menu, anchor) {
  const { width, height } = menu.getBoundingClientRect();
  const top = anchor.bottom + height + MARGIN < innerHeight ? anchor.bottom + 4 : anchor.top - height - 4;
  menu.style.top = `${Math.max(top, MARGIN)}px`;
  menu.style.left = `${Math.max(Math.min(anchor.left, innerWidth - width - MARGIN), MARGIN)}px`;
}
