/** @import { Store } from "../model/store.js" */
import { fill, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { describe, field } from "../../ui/widgets.js";
import { fold } from "../model/folding.js";
import { avatar, isComposing, line } from "./parts.js";

const OFFERED_MAX = 20;
const TYPING_PAUSE_MS = 150;

/** @typedef {{id: string, name: string, note?: string}} Person */

/**
 * Throws why those who were chosen could not be put in a group.
 * @param {import("../../sdk/tidings.js").TidingsError} error
 * @returns {never}
 */
export function explainBlock(error) {
  throw error.reason === "blocked" ? new Error("you cannot add somebody who has blocked you") : error;
}

/**
 * Chooses users: the one with that username, those met before, those that a search finds where the server allows one,
 * and otherwise any by id.
 * @param {Store} store
 * @param {string[]} excluded
 */
export function peoplePicker(store, excluded) {
  const canSearch = store.may("search_users");
  /** @type {Map<string, Person>} */
  const chosen = new Map();
  const input = h("input", {
    class: "input",
    dir: "auto",
    autocomplete: "off",
    placeholder: canSearch
      ? "Search by name"
      : store.features.accounts
        ? "A username, a name or an id"
        : "A name, or a user's id",
  });
  const [chips, offers] = [h("div", { class: "chips" }), h("div", { class: "list offered" })];
  const met = store.conversations.all.flatMap((conversation) => conversation.members_preview);
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;

  /** @param {Person} person */
  function toggle(person) {
    if (!chosen.delete(person.id)) chosen.set(person.id, person);
    const chip = (/** @type {Person} */ one) =>
      h(
        "button",
        { type: "button", class: "chip", "aria-label": `Remove ${one.name}`, onclick: () => toggle(one) },
        line("", one.name),
        icon("close"),
      );
    fill(chips, [...chosen.values()].map(chip));
    input.value = "";
    input.focus();
    return offer();
  }

  async function offer() {
    clearTimeout(timer);
    const q = input.value.trim();
    try {
      const [exact, found] = await Promise.all([
        withUsername(store, q),
        q && canSearch ? store.client.listUsers({ q, limit: OFFERED_MAX }).then(({ items }) => items) : [],
      ]);
      if (q !== input.value.trim()) return;
      const matching = met.filter(({ id, name }) => fold(name ?? id).includes(fold(q)));
      /** @type {Map<string, Person>} */
      const people = new Map(exact ? [[exact.id, exact]] : []);
      for (const { id, name } of [...matching, ...found]) if (!people.has(id)) people.set(id, { id, name: name || id });
      if (q && !canSearch && !people.has(q)) people.set(q, { id: q, name: q, note: "Use as an id" });
      const free = [...people.values()].filter(({ id }) => !chosen.has(id) && !excluded.includes(id));
      const item = (/** @type {Person} */ one) =>
        h(
          "button",
          { type: "button", class: "item", onclick: () => toggle(one) },
          avatar(one.id, one.name),
          h("span", { class: "lines" }, line("title", one.name), one.note && line("quiet", one.note)),
        );
      fill(
        offers,
        free.length > 0
          ? free.slice(0, OFFERED_MAX).map(item)
          : h("p", { class: "quiet" }, q ? "Nobody was found." : "Type to find somebody."),
      );
    } catch (error) {
      fill(offers, h("p", { class: "problem", role: "alert" }, describe(error)));
    }
  }

  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(offer, TYPING_PAUSE_MS);
  });
  input.addEventListener("keydown", async (event) => {
    if (event.key !== "Enter" || isComposing(event) || input.value.trim() === "") return;
    event.preventDefault();
    await offer();
    offers.querySelector("button")?.click();
  });
  offer();
  return {
    element: h("div", { class: "picker" }, field("People", input), chips, offers),
    chosen: () => [...chosen.keys()],
  };
}

/**
 * @param {Store} store
 * @param {string} text
 * @returns {Promise<Person | undefined>}
 */
async function withUsername({ client, features }, text) {
  if (!text || !features.accounts) return undefined;
  const user = await client.findUser(text).catch((error) => {
    // What is too long for a username may still be a name or an id.
    if (error.code !== "invalid_request") throw error;
  });
  return user ? { id: user.id, name: user.name || user.id, note: `Username: ${user.username}` } : undefined;
}
