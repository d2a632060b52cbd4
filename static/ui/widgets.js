// The parts that the chat and the console have in common.

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { TidingsError } from "../sdk/tidings.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

/** @typedef {{retry: string, cancel: string, close: string, describe: (error: unknown) => string}} Wording */
/** @typedef {{title: string, action?: string, danger?: boolean, submit?: () => unknown}} DialogOptions */

export const TOAST_MS = 6000;

/** @type {Wording} The console's. The chat brings its own, which can be translated. */
const ENGLISH = { retry: "Try again", cancel: "Cancel", close: "Close", describe };

/**
 * An error as a sentence.
 * @param {unknown} error
 */
export function describe(error) {
  if (error instanceof TidingsError && error.code === "network") return "The server cannot be reached.";
  const text = error instanceof Error ? error.message : String(error);
  const sentence = text.replace(/^./, (first) => first.toUpperCase());
  // The text of a refusal is the app's own, and may end in any way.
  return /\p{Sentence_Terminal}$/u.test(sentence) ? sentence : `${sentence}.`;
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {(event: MouseEvent & {currentTarget: HTMLElement}) => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  return h("button", { type: "button", class: "icon-button", "aria-label": label, title: label, onclick }, icon(name));
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * What stands in for content that is not there.
 * @param {IconName} name
 * @param {string} title
 * @param {...Child} more
 */
export function emptyState(name, title, ...more) {
  const parts = more.map((part) => (typeof part === "string" ? h("p", {}, part) : part));
  return h("div", { class: "empty" }, icon(name), h("strong", {}, title), parts);
}

/**
 * @param {string} title
 * @param {unknown} error
 * @param {() => unknown} retry
 * @param {Wording} [wording]
 */
export function errorState(title, error, retry, wording = ENGLISH) {
  const again = h("button", { type: "button", class: "button", onclick: retry }, wording.retry);
  return h("div", { role: "alert" }, emptyState("alert", title, wording.describe(error), again));
}

/** @param {string} label */
export function spinner(label) {
  return h("div", { class: "spinner", role: "status", "aria-label": label });
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = h("div", { class: "toast", role: "alert", popover: "manual" }, text);
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), TOAST_MS);
}

/**
 * A form that is submitted once at a time, and shows why `submit` failed above its last child.
 * @param {Attributes} attributes
 * @param {() => unknown} submit
 * @param {...(Child | Child[])} children
 */
export function form(attributes, submit, ...children) {
  return wordedForm(ENGLISH, attributes, submit, ...children);
}

/**
 * @param {Wording} wording
 * @param {Attributes} attributes
 * @param {() => unknown} submit
 * @param {...(Child | Child[])} children
 */
export function wordedForm(wording, attributes, submit, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h("form", attributes, ...children.slice(0, -1), problem, ...children.slice(-1));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, wording.describe(error));
    }
    element.ariaBusy = "false";
  });
  return element;
}

/**
 * What a dialog holds. It stays open if `submit` fails. Without an action it only shows its content.
 * @param {Wording} wording
 * @param {DialogOptions} options
 * @param {() => void} close
 * @param {...(Child | Child[])} children
 */
export function dialogForm(wording, { title, action, danger = false, submit }, close, ...children) {
  const buttons = h(
    "div",
    { class: "buttons" },
    h("button", { type: "button", class: "button", onclick: close }, action ? wording.cancel : wording.close),
    action && h("button", { class: `button ${danger ? "danger" : "primary"}` }, action),
  );
  const finish = async () => {
    await submit?.();
    close();
  };
  return wordedForm(wording, { class: "stack" }, finish, h("h2", {}, title), ...children, buttons);
}

/**
 * A modal form over the whole page.
 * @param {DialogOptions} options
 * @param {...(Child | Child[])} children
 */
export function openDialog(options, ...children) {
  const dialog = h("dialog", { class: "dialog", "aria-label": options.title });
  dialog.addEventListener("close", () => dialog.remove());
  dialog.append(dialogForm(ENGLISH, options, () => dialog.close(), ...children));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * The card in the middle of the screen that asks for a way in.
 * @param {string} title
 * @param {...(Child | Child[])} children
 */
export function gate(title, ...children) {
  const logo = h("img", { src: "ui/logo.svg", alt: "", width: 44, height: 44 });
  return h("main", { class: "gate" }, h("div", { class: "card stack" }, logo, h("h1", {}, title), ...children));
}
