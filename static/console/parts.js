// What the console's screens are made of.

/** @import { Attributes, Child } from "../ui/dom.js" */
import { TidingsError } from "../sdk/tidings.js";
import { fill, h } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { errorState, spinner } from "../ui/widgets.js";
import { moment } from "./format.js";

/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

const SYMBOLS = /** @type {const} */ ({ good: "check", warn: "clock", bad: "alert", idle: "info" });

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h("span", { class: "badge", "data-tone": tone }, text);

/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: at }, moment(at));

/** @param {string} text */
export const quiet = (text) => h("p", { class: "quiet" }, text);

/**
 * A user or a conversation: its name above its id, or the id alone.
 * @param {string} id
 * @param {string | null | undefined} name
 */
export const named = (id, name) =>
  name?.trim() && name !== id
    ? h("div", { class: "named" }, h("bdi", {}, name), h("code", { class: "quiet" }, h("bdi", {}, id)))
    : h("bdi", {}, id);

/** @param {Attributes} [attributes] */
export const input = (attributes) =>
  h("input", { class: "input", autocapitalize: "off", autocomplete: "off", spellcheck: "false", ...attributes });

/** @param {[value: string, label: string][]} choices */
export const options = (choices) => choices.map(([value, label]) => h("option", { value }, label));

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Attributes} [attributes]
 */
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", class: "button", onclick, ...attributes }, label);

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {...Child} more
 */
export function notice(tone, title, ...more) {
  const lines = more.flatMap((line) => (line ? h("p", {}, line) : []));
  const text = h("div", {}, h("strong", {}, title), lines);
  return h("div", { class: "notice", "data-tone": tone }, icon(SYMBOLS[tone]), text);
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {...Child} children
 */
export function panel(title, aside, ...children) {
  const header = h("header", {}, h("h2", {}, title), aside);
  return h("section", { class: "card panel", "aria-label": title }, header, ...children);
}

/**
 * On a narrow screen each row becomes a list, whose labels are the headings that are text.
 * @param {Child[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const labels = headings.map((heading) => (typeof heading === "string" ? heading : null));
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, column) => h("td", { "data-label": labels[column] }, cell)),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * Gives a function that fills `target` with what a request makes, or with its failure. Only the latest one counts.
 * One that fails in an outage is repeated when the server is back.
 * @param {HTMLElement} target
 * @param {string} failure
 * @param {Pick<import("./monitor.js").Monitor, "afterOutage">} monitor
 */
export function loader(target, failure, monitor) {
  let latest = 0;
  /**
   * @template T
   * @param {() => Promise<T>} read
   * @param {(answer: T) => Child | Child[]} draw
   */
  return async function load(read, draw) {
    const turn = ++latest;
    const hadFocus = target.contains(document.activeElement);
    fill(target, spinner("Loading"));
    target.tabIndex = -1;
    if (hadFocus) target.focus({ preventScroll: true });
    try {
      const answer = await read();
      if (turn === latest) fill(target, draw(answer));
    } catch (error) {
      const retry = () => load(read, draw);
      if (turn !== latest) return;
      fill(target, errorState(failure, error, retry));
      if (error instanceof TidingsError && error.isPassing) {
        monitor.afterOutage(() => turn === latest && target.isConnected && retry());
      }
    }
  };
}

/**
 * Like `fill`, but changes only what differs, so that focus and selection outlast a refresh. Listeners are not copied.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function patch(parent, ...children) {
  matchChildren(parent, h("div", {}, ...children));
}

/**
 * @param {Node} parent
 * @param {Node} model
 */
function matchChildren(parent, model) {
  const wanted = [...model.childNodes];
  for (const extra of [...parent.childNodes].slice(wanted.length)) extra.remove();
  for (const [index, next] of wanted.entries()) {
    const node = parent.childNodes[index];
    if (!node) parent.appendChild(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node instanceof Element && next instanceof Element) {
      for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of next.attributes)
        if (node.getAttribute(name) !== value) node.setAttribute(name, value);
      matchChildren(node, next);
    } else if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
  }
}
