// The parts that the chat and the console have in common.

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { TidingsError } from "../sdk/tidings.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;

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
 */
export function errorState(title, error, retry) {
  const again = h("button", { type: "button", class: "button", onclick: retry }, "Try again");
  return h("div", { role: "alert" }, emptyState("alert", title, describe(error), again));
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
      fill(problem, describe(error));
    }
    element.ariaBusy = "false";
  });
  return element;
}

/**
 * A modal form, which stays open if `submit` fails. Without an action it only shows its content.
 * @param {{title: string, action?: string, danger?: boolean, submit?: () => unknown}} options
 * @param {...(Child | Child[])} children
 */
export function openDialog({ title, action, danger = false, submit }, ...children) {
  const dialog = h("dialog", { class: "dialog", "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  const buttons = h(
    "div",
    { class: "buttons" },
    h("button", { type: "button", class: "button", onclick: () => dialog.close() }, action ? "Cancel" : "Close"),
    action && h("button", { class: `button ${danger ? "danger" : "primary"}` }, action),
  );
  const finish = async () => {
    await submit?.();
    dialog.close();
  };
  dialog.append(form({ class: "stack" }, finish, h("h2", {}, title), ...children, buttons));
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
