import { fill, h } from "../../ui/dom.js";
import { fold } from "../model/folding.js";
import { avatar, focusedNear, line } from "./parts.js";

const OFFERED_MAX = 6;

/** @typedef {{id: string, name: string}} Person */

let lists = 0;

/** Offers members' names while an `@` is being typed. */
export class Suggestions {
  #input;
  #members;
  #onPick;
  /** @type {Person[]} */
  #offered = [];
  #chosen = 0;
  /** Where the `@` is, and where the one was that Escape dismissed. */
  #start = -1;
  #dismissed = -1;
  element = h("div", {
    class: "suggestions",
    role: "listbox",
    id: `suggestions-${++lists}`,
    hidden: true,
  });

  /**
   * @param {HTMLTextAreaElement} input
   * @param {string} label
   * @param {() => Person[]} members
   * @param {(person: Person) => void} onPick
   */
  constructor(input, label, members, onPick) {
    this.element.ariaLabel = label;
    this.#onPick = onPick;
    this.#input = input;
    this.#members = members;
    input.setAttribute("aria-controls", this.element.id);
    input.ariaAutoComplete = "list";
    for (const type of ["blur", "click"]) input.addEventListener(type, () => this.update());
    // The box keeps the focus.
    this.element.addEventListener("mousedown", (event) => event.preventDefault());
  }

  update() {
    const input = this.#input;
    const typed =
      focusedNear(input) === input && /(?<![a-z0-9])@([^\s@]{0,40})$/i.exec(input.value.slice(0, input.selectionStart));
    this.#start = typed ? typed.index : -1;
    if (!typed) this.#dismissed = -1;
    const prefix = typed && this.#start !== this.#dismissed ? fold(typed[1] ?? "") : undefined;
    const matches = (/** @type {Person} */ { name }) =>
      fold(name)
        .split(" ")
        .some((word) => word.startsWith(prefix ?? ""));
    const offered = prefix === undefined ? [] : this.#members().filter(matches).slice(0, OFFERED_MAX);
    if (JSON.stringify(offered) === JSON.stringify(this.#offered)) return;
    this.#offered = offered;
    this.#show(0);
  }

  /**
   * Handles the key if it is meant for the list.
   * @param {KeyboardEvent} event
   */
  takes(event) {
    this.update();
    const [person, count] = [this.#offered[this.#chosen], this.#offered.length];
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!person) return false;
    if (step) this.#show((this.#chosen + step + count) % count);
    else if (event.key === "Enter" || event.key === "Tab") this.#pick(person);
    else if (event.key === "Escape") this.#dismissed = this.#start;
    else return false;
    event.preventDefault();
    this.update();
    return true;
  }

  /** @param {number} chosen */
  #show(chosen) {
    this.#chosen = chosen;
    const { element } = this;
    const option = (/** @type {Person} */ person, /** @type {number} */ at) => {
      const attributes = { class: "item", role: "option", id: `${element.id}-${at}`, "aria-selected": at === chosen };
      return h(
        "div",
        { ...attributes, onclick: () => this.#pick(person) },
        avatar(person.id, person.name),
        line("title", person.name),
      );
    };
    fill(element, this.#offered.map(option));
    element.hidden = this.#offered.length === 0;
    if (element.hidden) this.#input.removeAttribute("aria-activedescendant");
    else this.#input.setAttribute("aria-activedescendant", `${element.id}-${chosen}`);
  }

  /** @param {Person} person */
  #pick(person) {
    this.#onPick(person);
    this.#input.setRangeText(`@${person.name} `, this.#start, this.#input.selectionStart, "end");
    this.#input.dispatchEvent(new Event("input"));
  }
}
