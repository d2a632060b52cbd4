/** @import { TidingsError, User } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { nameOf } from "../../sdk/store.js";
import { fill, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { isolated } from "../locale.js";
import { fold } from "../model/folding.js";
import { avatar, isComposing, line } from "./parts.js";

const OFFERED_MAX = 20;
const TYPING_PAUSE_MS = 150;

/**
 * `label` tells namesakes apart. A guess is what was typed, taken as an id.
 * @typedef {{id: string, name: string, label: string, note?: string, isExact: boolean, isGuess?: boolean}} Person
 */

/**
 * Chooses users: the one with that username, contacts, those met before, those that a search finds where the server
 * allows one, and otherwise any by id. Its dialog must call `draw`.
 * @param {Chat} chat
 * @param {string[]} excluded
 * @param {"anyone" | "contacts"} [among] By default, those whom the user may put in a conversation.
 */
export function peoplePicker(chat, excluded, among = chat.may("message_strangers") ? "anyone" : "contacts") {
  const { t } = chat;
  /** @type {Map<string, Person>} */
  const chosen = new Map();
  const isClosed = among === "contacts";
  const hint =
    isClosed || chat.may("search_users") ? "findByName" : chat.features.accounts ? "findByUsername" : "findById";
  const input = h("input", { class: "input", dir: "auto", autocomplete: "off", placeholder: t(hint) });
  const [chips, offers] = [h("div", { class: "chips" }), h("div", { class: "list offered" })];
  const met = chat.store.inbox.getSnapshot().conversations.flatMap((conversation) => conversation.members_preview);
  /** @type {User[]} */
  let contacts = [];
  const look = async (/** @type {string} */ q) => {
    const people = await find(chat, [...contacts, ...met], q);
    return isClosed ? people.filter(({ id }) => chat.contactState(id) === "accepted") : people;
  };
  const isFree = (/** @type {Person} */ { id }) => !chosen.has(id) && !excluded.includes(id);
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;

  /** @param {Person} person */
  function toggle(person) {
    if (!chosen.delete(person.id)) chosen.set(person.id, person);
    const chip = (/** @type {Person} */ one) =>
      h(
        "button",
        {
          type: "button",
          class: "chip",
          "aria-label": t("removeNamed", { name: one.label }),
          onclick: () => toggle(one),
        },
        line("", one.label),
        icon("close"),
      );
    fill(chips, [...chosen.values()].map(chip));
    input.value = "";
    input.focus({ preventScroll: true });
    offer();
  }

  async function offer() {
    clearTimeout(timer);
    const q = input.value.trim();
    try {
      const people = await look(q);
      if (q !== input.value.trim()) return;
      const item = (/** @type {Person} */ one) =>
        h(
          "button",
          { type: "button", class: "item", onclick: () => toggle(one) },
          avatar(one.id, one.name),
          h("span", { class: "lines" }, line("title", one.name), one.note && line("quiet", one.note)),
        );
      const free = people.filter(isFree).slice(0, OFFERED_MAX);
      const nobody = !q ? "typeToFind" : people.length > 0 ? "alreadyIncluded" : "nobodyFound";
      const note = t(isClosed && people.length === 0 ? "onlyContacts" : nobody);
      fill(offers, free.length > 0 ? free.map(item) : h("p", { class: "quiet" }, note));
    } catch (error) {
      fill(offers, h("p", { class: "problem", role: "alert" }, chat.locale.describe(error)));
    }
  }

  /** Takes who was typed and not picked, if it is certain who that is. */
  async function takeTyped() {
    const q = input.value.trim();
    if (!q) return;
    const people = await look(q);
    const exact = people.filter(({ isExact }) => isExact);
    const [person, other] = exact.length > 0 || !people[0]?.isGuess ? exact : people;
    if (!person || other) throw new LocalizedError("errorNotChosen", { text: isolated(q) });
    if (isFree(person)) toggle(person);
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
    element: h("div", { class: "picker" }, field(t("people"), input), chips, offers),
    draw() {
      const accepted = chat.read(chat.store.contacts).contacts.filter(({ state }) => state === "accepted");
      const known = accepted.flatMap(({ user }) => chat.read(chat.store.user(user)) ?? []);
      if (known.length === contacts.length && known.every((user, at) => user === contacts[at])) return;
      contacts = known;
      offer();
    },
    async chosen() {
      await takeTyped();
      return [...chosen.keys()];
    },
    /**
     * Throws why those who were chosen could not be put in a conversation.
     * @param {TidingsError} error
     * @returns {never}
     */
    explain(error) {
      const guesses = [...chosen.values()].flatMap(({ id, isGuess }) => (isGuess ? id : []));
      const named = guesses.filter((id) => error.detail?.includes(id));
      const ids = (named.length > 0 ? named : guesses).map(isolated).join(", ");
      if (ids && error.code === "user_not_found") throw new LocalizedError("errorNoUsers", { ids });
      return meaning({
        blocked: "errorBlockedBy",
        banned: "errorAddBanned",
        limit_reached: "errorTooManyMembers",
        ...(isClosed && { setting: "onlyContacts" }),
      })(error);
    },
  };
}

/**
 * @param {Chat} chat
 * @param {User[]} met
 * @param {string} q
 * @returns {Promise<Person[]>}
 */
async function find(chat, met, q) {
  const { client, t } = chat;
  const canSearch = chat.may("search_users");
  // What is too long for a username or a search may still be a name or an id.
  const unlessInvalid = (/** @type {TidingsError} */ error) => {
    if (error.code !== "invalid_request") throw error;
    return undefined;
  };
  const [account, found] = await Promise.all([
    q && chat.features.accounts ? client.findUser(q).catch(unlessInvalid) : undefined,
    q && canSearch ? client.listUsers({ q, limit: OFFERED_MAX }).catch(unlessInvalid) : undefined,
  ]);
  const matching = met.filter((user) => user.id === q || fold(nameOf(user)).includes(fold(q)));
  const all = [...(account ? [account] : []), ...matching, ...(found?.items ?? [])];
  const users = [...new Map(all.map((user) => [user.id, user])).values()];
  const names = users.map((user) => fold(nameOf(user)));
  /** @type {Person[]} */
  const people = users.map((user, at) => {
    const { id, username } = user;
    const [name, folded = ""] = [nameOf(user), names[at]];
    const hasNamesake = names.indexOf(folded) !== names.lastIndexOf(folded);
    const handle = username ? t("usernameIs", { username }) : t("idIs", { id });
    return {
      id,
      name,
      label: hasNamesake ? chat.fullNameOf(user) : name,
      note: hasNamesake || id === account?.id ? handle : undefined,
      isExact: id === q || id === account?.id || folded === fold(q),
    };
  });
  const guess = { id: q, name: q, label: q, note: t("useAsId"), isExact: false, isGuess: true };
  return q && !canSearch && !users.some(({ id }) => id === q) ? [...people, guess] : people;
}
