// What the pages and panels that hold one list have in common.

/** @import { IconName } from "../../ui/icons.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
/** @import { View } from "./parts.js" */
import { arrange, h } from "../../ui/dom.js";
import { emptyState, errorState, iconButton, spinner } from "../../ui/widgets.js";
import { focusedNear, Reuse } from "./parts.js";

/** @typedef {{element: HTMLElement, focus: () => void}} Frame A page or a panel. */
/** @typedef {{isLoaded: boolean, error?: unknown, hasMore?: boolean}} Progress */

/**
 * The main pane with a heading, in place of a conversation.
 * @param {Chat} chat
 * @param {Word} title
 * @param {...HTMLElement} children
 * @returns {Frame}
 */
export function page(chat, title, ...children) {
  const heading = h("h2", { tabindex: -1 }, chat.t(title));
  const element = chat.mainPane(h("header", { class: "bar" }, backButton(chat), heading), children);
  element.classList.add("page");
  return { element, focus: () => heading.focus({ preventScroll: true }) };
}

/**
 * Shown only where the frame is too narrow for the sidebar.
 * @param {Chat} chat
 */
export function backButton({ router, t }) {
  const back = iconButton("back", t("allConversations"), () => router.go({}));
  back.classList.add("back");
  return back;
}

/**
 * Adds a list to the frame.
 * @param {Frame} frame
 * @param {(reuse: Reuse) => HTMLElement[]} rows
 * @returns {View}
 */
export function listView(frame, rows) {
  const [reuse, list] = [new Reuse(), h("div", { class: "list" })];
  frame.element.append(list);
  return {
    ...frame,
    draw() {
      const hadFocus = list.contains(focusedNear(list));
      arrange(list, rows(reuse));
      reuse.finish();
      // A row that has been dealt with takes the focus away with it.
      if (hadFocus) queueMicrotask(() => document.activeElement === document.body && frame.focus());
    },
  };
}

/**
 * What follows the rows: an error, a spinner, a button for more, or a note that there are none.
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Progress} progress
 * @param {{retry?: () => unknown, loadMore?: () => unknown}} source Where it has `loadMore`, that also retries.
 * @param {[IconName, Word, Word] | false} ifEmpty False if there are rows.
 */
export function listEnd({ locale, t }, reuse, { isLoaded, hasMore, error }, source, ifEmpty) {
  const end = (/** @type {unknown} */ fact, /** @type {() => HTMLElement} */ build) => [
    reuse.get("end", [source, fact], build),
  ];
  const onclick = () => (source.loadMore ?? source.retry)?.();
  if (error) return end(error, () => errorState(t("listFailed"), error, onclick, locale.wording));
  if (!isLoaded) return end("loading", () => spinner(t("loading")));
  if (hasMore) return end("more", () => h("button", { type: "button", class: "link more", onclick }, t("showMore")));
  return ifEmpty ? end(ifEmpty[1], () => emptyState(ifEmpty[0], t(ifEmpty[1]), t(ifEmpty[2]))) : [];
}

/**
 * A button that makes one request at a time, and says why it failed.
 * @param {Chat} chat
 * @param {Word} label
 * @param {() => unknown} run
 * @param {"primary" | ""} [look]
 */
export function actionButton({ overlays, t }, label, run, look = "") {
  const button = h("button", { type: "button", class: `button ${look}` }, t(label));
  button.addEventListener("click", async ({ detail: clicks }) => {
    // The second click of a double click may land on the row that has moved up.
    if (clicks > 1 || button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    await overlays.attempt(run);
    button.ariaBusy = "false";
  });
  return button;
}

/**
 * An icon button that can carry a count.
 * @param {Chat} chat
 * @param {IconName} name
 * @param {Word} label
 * @param {() => unknown} onclick
 */
export function countButton({ locale, t }, name, label, onclick) {
  const [element, badge] = [iconButton(name, t(label), onclick), h("span", { class: "badge", hidden: true })];
  element.append(badge);
  return {
    element,
    /**
     * @param {number} count
     * @param {boolean} [hasMore] Whether there are more than have been counted.
     */
    show(count, hasMore = false) {
      const text = hasMore || count > 99 ? `${locale.number(Math.min(count, 99))}+` : locale.number(count);
      if (badge.textContent !== text) badge.textContent = text;
      badge.hidden = count === 0;
      element.ariaLabel = count === 0 ? t(label) : t("withCount", { name: t(label), number: text });
    },
  };
}
