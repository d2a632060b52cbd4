// A conversation, and a thread in it: each a heading, a log and a composer.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Chat } from "./chat.js" */
/** @import { View } from "./parts.js" */
import { mayModerate } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { isolated } from "../locale.js";
import { Composer } from "./composer.js";
import { backButton, countButton } from "./lists.js";
import { Log } from "./log.js";
import { boxOf } from "./menu.js";
import { editLevel, hasNotifications } from "./notify-level.js";
import { panel } from "./panel.js";
import { avatarOf, line, MEMBERS_WATCHED_MAX, Reuse } from "./parts.js";

/**
 * @param {Chat} chat
 * @param {string} id
 * @returns {View}
 */
export function conversationView(chat, id) {
  const { router, t } = chat;
  const [reuse, who] = [new Reuse(), h("div", { class: "who" })];
  const toggle = (/** @type {string} */ panel) => () =>
    router.go({ conversation: id, panel: router.current().panel === panel ? undefined : panel });
  const reports = countButton(chat, "flag", "reports", toggle("reports"));
  const panels = {
    reports: reports.element,
    pins: iconButton("pin", t("pins"), toggle("pins")),
    details: iconButton("info", t("details"), toggle("details")),
  };
  const more = iconButton("more", t("conversationMenu"), (event) => openOwnSettings(boxOf(event), chat, id));
  const header = h("header", { class: "bar" }, !chat.isSingle && backButton(chat), who, Object.values(panels), more);
  const body = talk(chat, id, undefined, { element: chat.mainPane(header) });
  return {
    ...body,
    draw() {
      const conversation = chat.conversation(id);
      if (!conversation) return;
      const [title, status] = [chat.titleOf(conversation), statusOf(chat, conversation)];
      const isPresent = chat.isPresent(conversation.peer);
      const heading = () =>
        h(
          "div",
          { class: "lines" },
          h("h2", {}, line("", title)),
          h("span", { class: "quiet" }, h("span", { class: "line" }, status)),
        );
      arrange(who, [
        reuse.get("avatar", [title, isPresent], () => avatarOf(chat, conversation, isPresent)),
        reuse.get("heading", [title, status], heading),
      ]);
      reuse.finish();
      // A message's menu offers a ban only if this admin outranks the sender.
      if (conversation.me.role === "admin") chat.read(chat.store.members(id));
      const queue = mayModerate(conversation) ? chat.read(chat.store.reports({ conversation_id: id })) : undefined;
      reports.element.hidden = !queue?.reports.length;
      reports.show(queue?.reports.length ?? 0, queue?.hasMore);
      for (const [panel, button] of Object.entries(panels))
        button.ariaPressed = String(router.current().panel === panel);
      body.draw();
    },
  };
}

/**
 * @param {Chat} chat
 * @param {string} id
 * @param {number} root
 */
export function threadView(chat, id, root) {
  return talk(chat, id, root, panel(chat, id, "thread", "closeThread"));
}

/**
 * Adds the log and the composer to a pane, which takes dropped files.
 * @param {Chat} chat
 * @param {string} id
 * @param {number | undefined} thread
 * @param {Pick<View, "element" | "focus">} pane
 * @returns {View}
 */
function talk(chat, id, thread, { element, focus }) {
  const place = { chat, id, thread, history: chat.store.messages(id, thread) };
  /** @type {Composer} */
  const composer = new Composer(place, () => log.showOwn());
  const log = new Log({ ...place, composer, refusedReactions: new Map() });
  element.append(log.element, composer.element);
  element.addEventListener("dragover", (event) => {
    if (composer.takesFiles && event.dataTransfer?.types.includes("Files"))
      element.dataset.dropping = chat.t("dropToAttach");
  });
  element.addEventListener("dragleave", () => delete element.dataset.dropping);
  element.addEventListener("drop", (event) => {
    delete element.dataset.dropping;
    composer.attach(event.dataTransfer?.files ?? []);
  });
  return {
    element,
    focus() {
      focus?.();
      // On a phone it would raise the keyboard over what there is to read.
      if (matchMedia("(pointer: fine)").matches) composer.focus();
    },
    jumpTo: (seq, takesFocus) => log.jumpTo(seq, takesFocus),
    isBeingRead: () => log.isBeingRead,
    restore: () => log.restore(),
    close() {
      composer.close();
      log.close();
    },
    draw() {
      composer.draw();
      log.draw();
    },
  };
}

/**
 * @param {Chat} chat
 * @param {InboxItem} conversation
 */
function statusOf(chat, { id, kind, peer, member_count }) {
  const { store, t } = chat;
  const isCounted = kind === "group" && member_count <= MEMBERS_WATCHED_MAX;
  const others = isCounted ? chat.read(store.members(id)).members.filter(({ user }) => user !== chat.me) : [];
  const online = others.filter(({ user }) => chat.isPresent(user)).length;
  const typists = chat.read(store.typing(id));
  if (typists.length > 1) return t("areTyping", { count: typists.length });
  if (typists.length > 0) return t("isTyping", { name: isolated(chat.nameOf(typists[0])) });
  if (peer) {
    const seen = chat.read(store.presence(peer));
    if (chat.isPresent(peer)) return t("online");
    if (chat.isOnline && seen?.last_seen_at) return t("lastSeen", { time: chat.locale.briefly(seen.last_seen_at) });
  }
  if (kind === "direct") return t("direct");
  if (kind === "channel") return t("channelCount", { count: member_count });
  const members = t("memberCount", { count: member_count });
  return online > 0 ? t("onlineCount", { members, count: online + 1 }) : members;
}

/**
 * @param {DOMRect} anchor
 * @param {Chat} chat
 * @param {string} id
 */
function openOwnSettings(anchor, chat, id) {
  const { client, isSingle, overlays, store, t } = chat;
  const { muted, pinned, archived } = chat.conversation(id)?.me ?? {};
  const clear = () =>
    overlays.confirm(t("clearQuestion"), t("clearOutcome"), t("clear"), () => client.clearHistory(id));
  overlays.menu(anchor, t("conversation"), [
    { label: t(muted ? "unmute" : "mute"), run: () => store.updateSettings(id, { muted: !muted }) },
    hasNotifications(chat) && { label: t("notifications"), run: () => editLevel(chat, id) },
    // These two only move it in the list.
    !isSingle && {
      label: t(pinned ? "unpinFromTop" : "pinToTop"),
      run: () => store.updateSettings(id, { pinned: !pinned }),
    },
    !isSingle && {
      label: t(archived ? "unarchive" : "archive"),
      run: () => store.updateSettings(id, { archived: !archived }),
    },
    { label: t("clearHistory"), run: clear, danger: true },
  ]);
}
