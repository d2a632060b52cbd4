// The panel about a conversation: its members, and what the user's role lets them change.

/** @import { InboxItem, MemberItem } from "../../sdk/store.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
import { isAdmin, mayInvite, mayModerate } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { errorState, iconButton, spinner } from "../../ui/widgets.js";
import { editLifetime, lifetimeNotice, maySetLifetime } from "./disappearing.js";
import { addMembers, dissolve, leave, memberChoices } from "./manage.js";
import { boxOf } from "./menu.js";
import { panel } from "./panel.js";
import { avatar, avatarOf, line, MEMBERS_WATCHED_MAX, Reuse } from "./parts.js";
import { changeBlock } from "./person.js";
import { linkedText } from "./rich-text.js";
import { editSettings } from "./settings.js";

const ROLES = ["owner", "admin", "member"];

/**
 * @param {Chat} chat
 * @param {string} id
 * @returns {import("./parts.js").View}
 */
export function detailsView(chat, id) {
  const { t } = chat;
  const [reuse, list] = [new Reuse(), h("div", { class: "list" })];
  const source = chat.store.members(id);
  return {
    ...panel(chat, id, "details", "closeDetails", list),
    draw() {
      const conversation = chat.conversation(id);
      if (!conversation) return;
      const { members, error, isLoaded } = chat.read(source);
      const names = chat.distinctNames(members.map(({ user }) => user));
      const nameOf = (/** @type {MemberItem} */ { user }) => names.get(user) ?? "…";
      const rows = members
        .toSorted((a, b) => ROLES.indexOf(a.role) - ROLES.indexOf(b.role) || nameOf(a).localeCompare(nameOf(b)))
        .map((member) => memberRow(chat, reuse, conversation, member, nameOf(member)));
      const placeholder = () =>
        error
          ? errorState(t("membersFailed"), error, () => source.retry(), chat.locale.wording)
          : spinner(t("loading"));
      const count = conversation.member_count;
      const heading = t(members.length >= 1000 && count > members.length ? "firstMembers" : "memberCount", { count });
      arrange(list, [
        summary(chat, reuse, conversation),
        reuse.get("heading", [heading], () => h("h3", { class: "quiet" }, heading)),
        ...(isLoaded ? rows : [reuse.get("placeholder", [error], placeholder)]),
      ]);
      reuse.finish();
    },
  };
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {InboxItem} conversation
 */
function summary(chat, reuse, conversation) {
  const { locale, t } = chat;
  const { kind, me, id, peer, description, join, slow_mode_seconds } = conversation;
  const [title, isPresent, isBlocked] = [chat.titleOf(conversation), chat.isPresent(peer), chat.hasBlocked(peer)];
  const [notice, kept, isGroup] = [
    lifetimeNotice(chat, conversation),
    chat.features.message_seconds,
    kind !== "direct",
  ];
  const button = (/** @type {Word} */ label, /** @type {() => unknown} */ onclick) =>
    h("button", { type: "button", class: "button", onclick }, t(label));
  const panelButton = (/** @type {"invites" | "reports" | "bans"} */ panel) =>
    button(panel, () => chat.router.go({ conversation: id, panel }));
  const facts = [title, kind, me.role, peer, isPresent, isBlocked, notice, description, join, slow_mode_seconds];
  return reuse.get("summary", facts, () =>
    h(
      "div",
      { class: "summary" },
      avatarOf(chat, conversation, isPresent),
      h("h3", { dir: "auto" }, title),
      h("p", { class: "quiet" }, t(kind)),
      description && h("p", { class: "text", dir: "auto" }, linkedText(description)),
      join === "open" && h("p", { class: "quiet" }, t("openNotice")),
      slow_mode_seconds > 0 &&
        h("p", { class: "quiet" }, t("slowModeRule", { duration: locale.durationOf(slow_mode_seconds) })),
      notice && h("p", { class: "quiet" }, notice),
      kept > 0 && h("p", { class: "quiet" }, t("serverDeletes", { duration: locale.durationOf(kept) })),
      h(
        "div",
        { class: "buttons" },
        isGroup && chat.may("add_members") && button("addPeople", () => addMembers(chat, id)),
        isGroup && isAdmin(conversation) && button("settings", () => editSettings(chat, id)),
        mayInvite(conversation, chat.features) && panelButton("invites"),
        ...(mayModerate(conversation) ? [panelButton("reports"), panelButton("bans")] : []),
        maySetLifetime(chat, conversation) && button("disappearing", () => editLifetime(chat, id)),
        isGroup && me.role === "owner" && button("dissolve", () => dissolve(chat, id)),
        isGroup && me.role !== "owner" && chat.may("leave") && button("leave", () => leave(chat, id)),
        peer && button(isBlocked ? "unblock" : "block", () => changeBlock(chat, peer)),
      ),
    ),
  );
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {InboxItem} conversation
 * @param {MemberItem} member
 * @param {string} name
 */
function memberRow(chat, reuse, conversation, member, name) {
  const { t } = chat;
  const { user, role, isSilenced } = member;
  const isWatched = conversation.kind !== "channel" && conversation.member_count <= MEMBERS_WATCHED_MAX;
  const [isPresent, isBlocked] = [isWatched && chat.isPresent(user), chat.hasBlocked(user)];
  const choices = memberChoices(chat, conversation, member, name);
  const offered = choices.flatMap((choice) => (choice ? choice.label : []));
  const facts = [name, isPresent, isBlocked, role, isSilenced, conversation.join, ...offered];
  return reuse.get(`member ${user}`, facts, () => {
    const notes = [
      user === chat.me && t("you"),
      role !== "member" && t(role),
      isSilenced && t("silenced"),
      isBlocked && t("blocked"),
    ]
      .filter(Boolean)
      .join(", ");
    return h(
      "div",
      { class: "item member" },
      avatar(user, name, { online: isPresent && t("online") }),
      h("span", { class: "lines" }, line("title", name), notes && h("span", { class: "quiet" }, notes)),
      choices.some(Boolean) &&
        iconButton("more", t("optionsFor", { name }), (event) => chat.overlays.menu(boxOf(event), name, choices)),
    );
  });
}
