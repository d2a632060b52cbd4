// Small pieces that several views use.

/** @import { Child } from "../../ui/dom.js" */
/** @import { Joined } from "../model/conversations.js" */
/** @import { People } from "../model/people.js" */
import { h } from "../../ui/dom.js";
import { describe, openDialog, toast } from "../../ui/widgets.js";

/** @typedef {{element: HTMLElement, draw: () => void, close?: () => void}} View */

const GRAPHEMES = new Intl.Segmenter();

/** Elements that are built again only when what they show has changed. */
export class Reuse {
  /** @type {Map<unknown, {facts: unknown[], element: HTMLElement}>} */
  #last = new Map();
  /** @type {Map<unknown, {facts: unknown[], element: HTMLElement}>} */
  #next = new Map();

  /**
   * @param {unknown} key
   * @param {unknown[]} facts All that `build` depends on, compared by identity.
   * @param {() => HTMLElement} build
   */
  get(key, facts, build) {
    const known = this.#last.get(key);
    const isSame = known?.facts.length === facts.length && known.facts.every((fact, at) => fact === facts[at]);
    const entry = isSame ? known : { facts, element: build() };
    // Once it is in the page, it takes over the focus of what it replaces.
    if (!isSame && known?.element.contains(document.activeElement)) queueMicrotask(() => refocus(entry.element));
    this.#next.set(key, entry);
    return entry.element;
  }

  /** Ends a drawing, and forgets what it did not ask for. */
  finish() {
    [this.#last, this.#next] = [this.#next, new Map()];
  }
}

/** @param {HTMLElement} element */
function refocus(element) {
  if (document.activeElement !== document.body) return;
  const target = element.matches("a, button, [tabindex]") ? element : element.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * Runs what the user asked for, and tells them if it fails.
 * @param {() => unknown} action
 */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(describe(error));
  }
}

/**
 * Whether a key belongs to an input method, as Enter does when it picks a Chinese or Japanese word.
 * Safari has already ended the composition by then, and tells only by the code.
 * @param {KeyboardEvent} event
 */
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}

/**
 * Initials, since a picture would come from another origin.
 * @param {string} id
 * @param {string} name
 * @param {{online?: boolean, square?: boolean}} [options]
 */
export function avatar(id, name, { online = false, square = false } = {}) {
  const initials = name.split(/[\s,]+/, 2).map((word) => GRAPHEMES.segment(word).containing(0)?.segment ?? "");
  const text = (
    /^[\p{sc=Latin}\p{sc=Cyrillic}]+$/u.test(initials.join("")) ? initials.join("") : initials[0]
  )?.toUpperCase();
  const dot = online && h("span", { class: "online", role: "img", "aria-label": "online" });
  return tint(
    h("span", { class: square ? "avatar square" : "avatar" }, h("span", { "aria-hidden": true }, text), dot),
    id,
  );
}

/**
 * @param {People} people
 * @param {Joined} conversation
 */
export function avatarOf(people, conversation) {
  const peer = people.peer(conversation);
  return avatar(peer ?? conversation.id, people.title(conversation), {
    online: people.isOnline(peer),
    square: conversation.kind !== "direct",
  });
}

/**
 * Gives an element the colour that goes with an id.
 * @param {HTMLElement} element
 * @param {string} id
 */
export function tint(element, id) {
  const hash = [...id].reduce((sum, letter) => (sum * 31 + (letter.codePointAt(0) ?? 0)) % 65_521, 7);
  element.style.setProperty("--hue", String((hash * 137) % 360));
  return element;
}

/**
 * One line of a user's own text. It is isolated, so that right-to-left text or marks cannot reorder what is around it.
 * @param {string} className
 * @param {...(Child | Child[])} children
 */
export function line(className, ...children) {
  return h("span", { class: `line ${className}` }, h("bdi", {}, ...children));
}

/**
 * Asks before what cannot be undone.
 * @param {string} action
 * @param {string} object
 * @param {string} outcome
 * @param {() => unknown} submit
 */
export function confirm(action, object, outcome, submit) {
  openDialog({ title: `${action} ${object}?`, action, danger: true, submit }, h("p", {}, outcome));
}
