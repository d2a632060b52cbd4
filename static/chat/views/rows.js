// Decides what a log holds, from its top to its bottom.

/** @import { MemberEvent } from "../../sdk/store.js" */
/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Context } from "./message.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { isolated } from "../locale.js";
import { messageRow, threadLine } from "./message.js";
import { unsentRow } from "./unsent.js";

/** Messages of one sender that are closer than this share a heading. */
const RUN_MS = 300_000;
const NAMED_MAX = 3;

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {number | undefined} unreadAfter
 */
export function rowsOf(context, reuse, unreadAfter) {
  const { chat, id, thread, history } = context;
  const { t } = chat;
  const { messages, memberEvents, unsent, error, isLoaded, hasOlder, hasNewer } = chat.read(history);
  const unsentRows = unsent.map((one) => unsentRow(context, reuse, one));
  const edge = (/** @type {string} */ side) =>
    reuse.get(side, [error], () =>
      error
        ? errorState(t("messagesFailed"), error, () => history.retry(), chat.locale.wording)
        : spinner(t("loadingMessages")),
    );
  const root = thread === undefined ? undefined : chat.read(chat.store.message(id, thread));
  if (!isLoaded) return [edge("top"), ...unsentRows];

  const shown = root?.message && !hasOlder ? [root.message, ...messages] : messages;
  const top = () => {
    if (hasOlder) return [edge("top")];
    if (root && !root.isLoaded) return [reuse.get("root", [], () => spinner(t("loading")))];
    if (shown.length + unsent.length === 0 && !hasNewer) return [nothingYet(context, reuse)];
    return root && !root.message
      ? [reuse.get("no root", [], () => h("p", { class: "notice" }, t("rootUnavailable")))]
      : [];
  };
  const entries = [...shown, ...memberEvents].sort((a, b) => a.seq - b.seq);
  return [
    ...top(),
    ...storedRows(context, reuse, entries, unreadAfter),
    ...(hasNewer ? [edge("bottom")] : []),
    ...unsentRows,
  ];
}

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {(Message | MemberEvent)[]} entries
 * @param {number | undefined} unreadAfter
 */
function storedRows(context, reuse, entries, unreadAfter) {
  const { chat, id, thread } = context;
  const { t } = chat;
  const messageAt = (/** @type {number} */ at) => {
    const entry = entries[at];
    return entry && "created_at" in entry ? entry : undefined;
  };
  const newAfter = Math.max(unreadAfter ?? Infinity, chat.conversation(id)?.imported_seq ?? 0);
  const firstUnread = entries.find(
    (entry) => "created_at" in entry && entry.seq > newAfter && entry.sender !== chat.me,
  );
  const rows = [];
  /** @type {Message | undefined} The message whose heading the next may share. */
  let previous;
  let [day, folded] = ["", 0];
  for (const [at, entry] of entries.entries()) {
    const divider = (/** @type {string} */ kind, /** @type {string} */ text) =>
      reuse.get(`${kind} ${entry.seq}`, [text], () => h("div", { class: `divider ${kind}` }, h("span", {}, text)));
    const ownDay = chat.locale.dayOf("created_at" in entry ? entry.created_at : entry.at);
    const dividers = [
      ownDay !== day && entry !== firstUnread && divider("day", ownDay),
      entry === firstUnread && divider("unread", ownDay === day ? t("newMessages") : t("newOnDay", { day: ownDay })),
      thread !== undefined && entries[at - 1]?.seq === thread && divider("replies", t("replies")),
    ].flatMap((row) => row || []);
    rows.push(...dividers);
    day = ownDay;

    if (!("created_at" in entry)) {
      const text = memberNews(chat, entry);
      rows.push(reuse.get(entry.seq, [text], () => h("p", { class: "notice" }, text)));
      previous = undefined;
      continue;
    }
    // One read mark covers a conversation and its threads, so a run of replies gets a line here too.
    if (entry.thread !== thread && entry.thread !== undefined) {
      folded++;
      previous = undefined;
      if (messageAt(at + 1)?.thread === entry.thread) continue;
      // Right under their root, its own count says as much.
      if (entries[at - folded]?.seq !== entry.thread) rows.push(threadLine(context, reuse, entry, folded));
      folded = 0;
      continue;
    }
    const isClose = previous && Date.parse(entry.created_at) - Date.parse(previous.created_at) < RUN_MS;
    rows.push(messageRow(context, reuse, entry, !isClose || dividers.length > 0 || previous?.sender !== entry.sender));
    previous = entry;
  }
  return rows;
}

/**
 * Who joined or left, as a sentence.
 * @param {Chat} chat
 * @param {MemberEvent} event
 */
function memberNews(chat, { type, actor, users, banned }) {
  const { t } = chat;
  const nameOf = (/** @type {string} */ user) => isolated(chat.nameOf(user));
  const [first, rest] = [users.slice(0, NAMED_MAX).map(nameOf).join(", "), users.length - NAMED_MAX];
  const values = { count: users.length, names: rest > 0 ? t("andOthers", { names: first, count: rest }) : first };
  const isAdded = type === "member.added";
  if (banned) return actor ? t("banned", { ...values, name: nameOf(actor) }) : t("wereBanned", values);
  if (!actor) return t(isAdded ? "joined" : "wereRemoved", values);
  if (users.length === 1 && users[0] === actor) return t(isAdded ? "joined" : "left", values);
  return t(isAdded ? "added" : "removed", { ...values, name: nameOf(actor) });
}

/**
 * @param {Context} context
 * @param {Reuse} reuse
 */
function nothingYet({ chat, id, thread }, reuse) {
  const { t } = chat;
  const conversation = chat.conversation(id);
  const canPost = conversation !== undefined && !chat.whyCannotPost(conversation);
  return reuse.get("nothing", [canPost], () => {
    if (thread !== undefined) return emptyState("thread", t("threadUnavailable"));
    if (chat.features.demo && !chat.isEmbedded && id === "lobby") return emptyState("chat", t("lobby"), t("lobbyHint"));
    return emptyState("chat", t("noMessages"), canPost && t("noMessagesHint"));
  });
}
