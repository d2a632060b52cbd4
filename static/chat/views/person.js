// What the user can do about another person, wherever that person is shown.

/** @import { Chat } from "./chat.js" */
/** @import { Choice } from "./menu.js" */
import { meaning } from "../errors.js";
import { isolated } from "../locale.js";

/**
 * @param {Chat} chat
 * @param {string} user
 */
export function mayWriteTo(chat, user) {
  if (!chat.may("create") || chat.isSingle || chat.hasBlocked(user)) return false;
  return chat.may("message_strangers") || chat.contactState(user) === "accepted";
}

/**
 * Opens the direct conversation with them, and starts it if need be.
 * @param {Chat} chat
 * @param {string} user
 */
export async function writeTo(chat, user) {
  const direct = await chat.client.createConversation({ kind: "direct", members: [user] });
  if (!chat.signal.aborted) chat.router.go({ conversation: direct.id });
}

/**
 * Asks them, or accepts their request.
 * @param {Chat} chat
 * @param {string} user
 */
export function addContact({ store }, user) {
  return store.addContact(user).catch(meaning({ blocked: "errorUnblockFirst", limit_reached: "errorTooManyContacts" }));
}

/**
 * @param {Chat} chat
 * @param {string} user
 */
export function removeContact(chat, user) {
  const { overlays, store, t } = chat;
  const question = t("removeQuestion", { name: isolated(chat.nameOf(user)) });
  overlays.confirm(question, t("removeContactOutcome"), t("remove"), () => store.removeContact(user));
}

/**
 * The next step towards having them as a contact, if there is one.
 * @param {Chat} chat
 * @param {string} user
 * @returns {Choice | false}
 */
export function contactChoice(chat, user) {
  const { overlays, store, t } = chat;
  if (chat.isSingle || chat.hasBlocked(user) || !chat.read(store.contacts).isLoaded) return false;
  const state = chat.contactState(user);
  if (state === "accepted") return false;
  if (state === "outgoing") return { label: t("withdrawRequest"), run: () => store.removeContact(user) };
  const run = async () => {
    await addContact(chat, user);
    if (!state) overlays.toast(t("contactAsked", { name: isolated(chat.nameOf(user)) }));
  };
  return { label: t(state ? "acceptRequest" : "askAsContact"), run };
}

/**
 * @param {Chat} chat
 * @param {string} user
 */
export function changeBlock(chat, user) {
  const { overlays, store, t } = chat;
  const name = isolated(chat.nameOf(user));
  if (chat.hasBlocked(user))
    overlays.confirm(t("unblockQuestion", { name }), t("unblockOutcome"), t("unblock"), () => store.unblock(user));
  else overlays.confirm(t("blockQuestion", { name }), t("blockOutcome"), t("block"), () => store.block(user));
}
