// The user's contacts, and the requests in both directions.

/** @import { Contact } from "../../sdk/tidings.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { LocalizedError } from "../errors.js";
import { actionButton, listEnd, listView, page } from "./lists.js";
import { boxOf } from "./menu.js";
import { avatar, line, MEMBERS_WATCHED_MAX } from "./parts.js";
import { peoplePicker } from "./people-picker.js";
import { addContact, changeBlock, mayWriteTo, removeContact, writeTo } from "./person.js";

/** @type {[Contact["state"], Word][]} */
const SECTIONS = [
  ["incoming", "contactsIncoming"],
  ["outgoing", "contactsOutgoing"],
  ["accepted", "contactsAccepted"],
];

/** @param {Chat} chat */
export function contactsView(chat) {
  const source = chat.store.contacts;
  const add = actionButton(chat, "addContact", () => askSomebody(chat), "primary");
  return listView(page(chat, "contacts", h("div", { class: "tools" }, add)), (reuse) => {
    const snapshot = chat.read(source);
    const names = chat.distinctNames(snapshot.contacts.map(({ user }) => user));
    const rows = SECTIONS.flatMap(([state, title]) => {
      const people = snapshot.contacts
        .filter((contact) => contact.state === state)
        .map(({ user }) => ({ user, state, name: names.get(user) ?? "…" }))
        .sort((a, b) => a.name.localeCompare(b.name));
      if (people.length === 0) return [];
      return [
        reuse.get(state, [], () => h("h3", { class: "quiet" }, chat.t(title))),
        ...people.map((person, at) => row(chat, reuse, person, state === "accepted" && at < MEMBERS_WATCHED_MAX)),
      ];
    });
    return [...rows, ...listEnd(chat, reuse, snapshot, source, !rows[0] && ["people", "noContacts", "noContactsHint"])];
  });
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Pick<Contact, "user" | "state"> & {name: string}} person
 * @param {boolean} isWatched
 */
function row(chat, reuse, { user, state, name }, isWatched) {
  const { overlays, store, t } = chat;
  const [isPresent, canWrite] = [isWatched && chat.isPresent(user), mayWriteTo(chat, user)];
  return reuse.get(`contact ${user}`, [state, name, isPresent, canWrite], () => {
    const end = () => store.removeContact(user);
    const choices = [
      state === "incoming" && { label: t("decline"), run: end },
      state === "accepted" && { label: t("removeContact"), run: () => removeContact(chat, user) },
      { label: t("block"), run: () => changeBlock(chat, user), danger: true },
    ];
    return h(
      "div",
      { class: "item entry", role: "group", "aria-label": name },
      avatar(user, name, { online: isPresent && t("online") }),
      line("title", name),
      state === "incoming" && actionButton(chat, "accept", () => addContact(chat, user), "primary"),
      state === "accepted" && canWrite && actionButton(chat, "writeTo", () => writeTo(chat, user)),
      state === "outgoing"
        ? actionButton(chat, "withdraw", end)
        : iconButton("more", t("optionsFor", { name }), (event) => overlays.menu(boxOf(event), name, choices)),
    );
  });
}

/** @param {Chat} chat */
function askSomebody(chat) {
  const { t } = chat;
  const known = chat.store.contacts.getSnapshot().contacts.filter(({ state }) => state !== "incoming");
  const picker = peoplePicker(chat, [chat.me, ...known.map(({ user }) => user)], "anyone");
  const submit = async () => {
    const users = await picker.chosen();
    if (users.length === 0) throw new LocalizedError("errorNobodyChosen");
    for (const user of users) await addContact(chat, user).catch(picker.explain);
  };
  chat.overlays.dialog({ title: t("addContact"), action: t("ask"), submit, draw: picker.draw }, picker.element);
}
