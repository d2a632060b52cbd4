/** @import { Child } from "../../ui/dom.js" */
/** @import { DialogOptions } from "../../ui/widgets.js" */
/** @import { Locale } from "../locale.js" */
/** @import { Choice } from "./menu.js" */
import { h } from "../../ui/dom.js";
import { dialogForm, TOAST_MS } from "../../ui/widgets.js";
import { openMenu } from "./menu.js";
import { focusedNear } from "./parts.js";

/** Dialogs, menus and toasts. They stay within the chat's frame, where `showModal` would block a whole host page. */
export class Overlays {
  #frame;
  #content;
  #locale;
  /** @type {{scrim: HTMLElement, opener: Element | null, holds?: () => boolean, draw?: () => void} | undefined} */
  #dialog;

  /**
   * @param {HTMLElement} frame
   * @param {HTMLElement} content
   * @param {Locale} locale
   */
  constructor(frame, content, locale) {
    this.#frame = frame;
    this.#content = content;
    this.#locale = locale;
  }

  get hasDialog() {
    return this.#dialog !== undefined;
  }

  get hasMenu() {
    return this.#frame.querySelector(".menu:popover-open") !== null;
  }

  /** @param {string} text */
  toast(text) {
    this.#frame.querySelector(".toast")?.remove();
    const element = h("div", { class: "toast", role: "alert" }, text);
    this.#frame.append(element);
    setTimeout(() => element.remove(), TOAST_MS);
  }

  /**
   * Runs what the user asked for, and tells them if it fails.
   * @param {() => unknown} action
   */
  async attempt(action) {
    try {
      await action();
    } catch (error) {
      this.toast(this.#locale.describe(error));
    }
  }

  /**
   * @param {DialogOptions & {holds?: () => boolean, draw?: () => void}} options It closes at the first drawing where
   *   `holds` is false. `draw` is called now and at each drawing.
   * @param {...(Child | Child[])} children
   */
  dialog(options, ...children) {
    this.closeDialog();
    // It would cover the dialog's buttons.
    this.#frame.querySelector(".toast")?.remove();
    const dialog = h("dialog", { class: "dialog", "aria-label": options.title, open: true });
    const scrim = h("div", { class: "scrim", tabindex: -1 }, dialog);
    // A slow request must not close a dialog that was opened after its own.
    const close = () => this.#dialog?.scrim === scrim && this.closeDialog();
    dialog.append(dialogForm(this.#locale.wording, options, close, ...children));
    this.#dialog = { scrim, opener: focusedNear(this.#frame), holds: options.holds, draw: options.draw };
    options.draw?.();
    this.#content.inert = true;
    this.#frame.append(scrim);
    /** @type {HTMLElement | null} */ (dialog.querySelector("input, textarea, select, button"))?.focus({
      preventScroll: true,
    });
    return dialog;
  }

  /**
   * Asks before what cannot be undone.
   * @param {string} title
   * @param {string} outcome
   * @param {string} action
   * @param {() => unknown} submit
   */
  confirm(title, outcome, action, submit) {
    this.dialog({ title, action, danger: true, submit }, h("p", {}, outcome));
  }

  closeDialog() {
    if (!this.#dialog) return;
    const { scrim, opener } = this.#dialog;
    const hadFocus = scrim.contains(focusedNear(scrim));
    this.#dialog = undefined;
    scrim.remove();
    this.#content.inert = false;
    const next = opener instanceof HTMLElement && this.#frame.contains(opener) ? opener : this.#frame;
    if (hadFocus) next.focus({ preventScroll: true });
  }

  /**
   * @param {DOMRect} anchor
   * @param {string} label
   * @param {(Choice | false | undefined)[]} choices
   * @param {"list" | "grid"} [layout]
   */
  menu(anchor, label, choices, layout = "list") {
    const offered = choices.flatMap((choice) => (choice ? { ...choice, run: () => this.attempt(choice.run) } : []));
    openMenu(this.#frame, anchor, label, offered, layout);
  }

  closeAll() {
    this.closeDialog();
    this.#frame.querySelector(".menu")?.remove();
  }

  draw() {
    if (this.#dialog?.holds?.() === false) this.closeDialog();
    this.#dialog?.draw?.();
  }
}
