// The dialogs and choices that change a conversation or its members.

/** @import { InboxItem, MemberItem } from "../../sdk/store.js" */
/** @import { Chat } from "./chat.js" */
import { LocalizedError } from "../errors.js";
import { isolated } from "../locale.js";
import { ban } from "./bans.js";
import { peoplePicker } from "./people-picker.js";
import { changeBlock, contactChoice, mayWriteTo, writeTo } from "./person.js";

const HOUR_MS = 3_600_000;

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function addMembers(chat, id) {
  const { t } = chat;
  const picker = peoplePicker(chat, [chat.me, ...chat.read(chat.store.members(id)).members.map(({ user }) => user)]);
  const submit = async () => {
    const users = await picker.chosen();
    if (users.length === 0) throw new LocalizedError("errorNobodyChosen");
    await chat.client.addMembers(id, users).catch(picker.explain);
  };
  chat.overlays.dialog({ title: t("addPeople"), action: t("add"), submit, draw: picker.draw }, picker.element);
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function leave(chat, id) {
  const { client, overlays, t } = chat;
  const outcome = chat.conversation(id)?.join === "open" ? "leaveOpenOutcome" : "leaveOutcome";
  overlays.confirm(t("leaveQuestion"), t(outcome), t("leave"), () =>
    client.removeMember(id, chat.me).then(() => backToList(chat, id)),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function dissolve(chat, id) {
  const { client, overlays, t } = chat;
  overlays.confirm(t("dissolveQuestion"), t("dissolveOutcome"), t("dissolve"), () =>
    client.dissolveConversation(id).then(() => backToList(chat, id)),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
function backToList({ isSingle, router }, id) {
  if (!isSingle && router.current().conversation === id) router.go({});
}

/**
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {MemberItem} member
 * @param {string} name
 * @returns {(import("./menu.js").Choice | false)[]}
 */
export function memberChoices(chat, { id, join, kind, me }, { user, role, isSilenced }, name) {
  const { client, overlays, t } = chat;
  if (user === chat.me) return [];
  if (kind === "direct") return [contactChoice(chat, user)];
  const [isOwner, isBlocked] = [me.role === "owner", chat.hasBlocked(user)];
  const outranks = isOwner || (me.role === "admin" && role === "member");
  const silence = () =>
    client.updateMember(id, user, {
      silenced_until: isSilenced ? null : new Date(client.serverNow() + HOUR_MS).toISOString(),
    });
  const transfer = () =>
    overlays.confirm(t("handOverQuestion", { name: isolated(name) }), t("handOverOutcome"), t("handOver"), () =>
      client.updateMember(id, user, { role: "owner" }),
    );
  const remove = () =>
    overlays.confirm(
      t("removeQuestion", { name: isolated(name) }),
      t(join === "open" ? "removeOpenOutcome" : "removeOutcome"),
      t("remove"),
      () => client.removeMember(id, user),
    );
  return [
    mayWriteTo(chat, user) && { label: t("writeDirectly"), run: () => writeTo(chat, user) },
    contactChoice(chat, user),
    isOwner && {
      label: t(role === "admin" ? "makeMember" : "makeAdmin"),
      run: () => client.updateMember(id, user, { role: role === "admin" ? "member" : "admin" }),
    },
    isOwner && { label: t("makeOwner"), run: transfer },
    outranks && { label: t(isSilenced ? "liftSilence" : "silence"), run: silence },
    isBlocked && { label: t("unblock"), run: () => changeBlock(chat, user) },
    outranks && { label: t("remove"), run: remove, danger: true },
    outranks && { label: t("ban"), run: () => ban(chat, id, user), danger: true },
  ];
}
