// Small pieces that several views use.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Child } from "../../ui/dom.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {() => void} draw
 * @property {() => void} [focus]
 * @property {(seq: number, takesFocus: boolean) => void} [jumpTo]
 * @property {() => boolean} [isBeingRead]
 * @property {() => void} [restore]
 * @property {() => void} [close]
 */

/** The store watches the presence of 200 users, which the open group and the sidebar share. */
export const MEMBERS_WATCHED_MAX = 100;
export const PEERS_WATCHED_MAX = 99;

const GRAPHEMES = new Intl.Segmenter();

/** Elements that are built again only when what they show has changed. */
export class Reuse {
  /** @type {Map<unknown, any>} */
  #last = new Map();
  /** @type {Map<unknown, any>} */
  #next = new Map();

  /**
   * @param {unknown} key
   * @param {unknown[]} facts All that `build` depends on, compared by identity.
   * @param {() => HTMLElement} build
   */
  get(key, facts, build) {
    /** @type {{facts: unknown[], element: HTMLElement} | undefined} */
    const known = this.#last.get(key);
    const entry = known && isSame(known.facts, facts) ? known : { facts, element: build() };
    // Once it is in the page, it takes over the focus of what it replaces.
    if (entry !== known && known?.element.contains(focusedNear(known.element)))
      queueMicrotask(() => refocus(entry.element));
    this.#next.set(key, entry);
    return entry.element;
  }

  /**
   * A value that lasts for as long as each drawing asks for it.
   * @template T
   * @param {unknown} key
   * @param {() => T} create
   * @returns {T}
   */
  keep(key, create) {
    const value = this.#last.get(key) ?? create();
    this.#next.set(key, value);
    return value;
  }

  /**
   * A user's text that changes in place. Rebuilding a link for each piece of a streamed message would swallow clicks.
   * @param {unknown} key
   * @param {string} text
   */
  text(key, text) {
    const node = this.keep(key, () => new Text());
    if (node.data !== text) node.data = text;
    return node;
  }

  /** Ends a drawing, and forgets what it did not ask for. */
  finish() {
    [this.#last, this.#next] = [this.#next, new Map()];
  }
}

/**
 * @param {unknown[]} facts
 * @param {unknown[]} others
 */
export function isSame(facts, others) {
  return facts.length === others.length && facts.every((fact, at) => fact === others[at]);
}

/** @param {HTMLElement} element */
function refocus(element) {
  if (document.activeElement !== document.body) return;
  const target = element.matches("a, button, [tabindex]") ? element : element.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * What has the focus in a node's document or shadow root.
 * @param {Node} node
 */
export function focusedNear(node) {
  return /** @type {Partial<DocumentOrShadowRoot>} */ (node.getRootNode()).activeElement ?? null;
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
 * @param {{online?: string | false, square?: boolean}} [options] `online` is the label of a dot.
 */
export function avatar(id, name, { online = false, square = false } = {}) {
  const initials = name.split(/[\s,]+/, 2).map((word) => GRAPHEMES.segment(word).containing(0)?.segment ?? "");
  const text = (
    /^[\p{sc=Latin}\p{sc=Cyrillic}]+$/u.test(initials.join("")) ? initials.join("") : initials[0]
  )?.toUpperCase();
  const dot = online && h("span", { class: "online", role: "img", "aria-label": online });
  return tint(
    h("span", { class: square ? "avatar square" : "avatar" }, h("span", { "aria-hidden": true }, text), dot),
    id,
  );
}

/**
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {boolean} isPresent
 */
export function avatarOf(chat, conversation, isPresent) {
  return avatar(conversation.peer ?? conversation.id, chat.titleOf(conversation), {
    online: isPresent && chat.t("online"),
    square: conversation.kind !== "direct",
  });
}

/**
 * The kind of a group or channel, and how many members it has.
 * @param {Chat} chat
 * @param {{kind: string, member_count: number}} conversation
 */
export function sizeOf({ t }, { kind, member_count }) {
  return t(kind === "channel" ? "channelCount" : "groupCount", { count: member_count });
}

/**
 * A small icon that says something.
 * @param {IconName} name
 * @param {string} label
 */
export function mark(name, label) {
  return h("span", { class: `mark ${name}`, role: "img", "aria-label": label, title: label }, icon(name));
}

/**
 * A button that looks like a link.
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function textButton(label, onclick) {
  return h("button", { type: "button", class: "link", onclick }, label);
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
