// The row of a stored message.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat, History } from "./chat.js" */
/** @import { Composer } from "./composer.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { mentionsOf } from "../model/mentions.js";
import { routeTo } from "../route.js";
import { openActions, toggleReaction, toolbar } from "./actions.js";
import { attachment, inMessage } from "./attachment.js";
import { expiryLabel } from "./disappearing.js";
import { originLine, originOf } from "./forward.js";
import { avatar, line, mark, textButton, tint } from "./parts.js";
import { richText } from "./rich-text.js";

/** @typedef {{chat: Chat, id: string, thread: number | undefined, history: History}} Place A conversation or a thread. */
/** @typedef {Place & {composer: Composer, refusedReactions: Map<number, unknown>}} Context */

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message} message
 * @param {boolean} startsRun
 */
export function messageRow(context, reuse, message, startsRun) {
  const { chat, id } = context;
  const { locale, me, store, t } = chat;
  const { seq, sender, reply_to, recalled_at } = message;
  const conversation = chat.conversation(id);
  const [isOwn, name, kind] = [sender === me, chat.nameOf(sender), conversation?.kind];
  const quoted = reply_to && !recalled_at ? quote(chat, reuse, message, reply_to) : undefined;
  const origin = originOf(chat, message);
  const mentions = shownMentions(chat, message);
  const isRead = isOwn && kind !== "channel" && chat.read(store.receipts(id, seq)).length > 0;
  const canReact = conversation !== undefined && chat.mayReact(conversation);
  const canPost = conversation !== undefined && !chat.whyCannotPost(conversation);
  const [day, expiry] = [locale.dayOf(message.created_at), expiryLabel(chat, message)];
  const refusal = context.refusedReactions.get(seq);
  // Kept apart from the row, so that a reaction does not restart a video.
  const files =
    message.attachments?.map((file) =>
      reuse.get(`file ${file.id}`, [], () => attachment(chat, file, inMessage(chat, message, file))),
    ) ?? [];

  const facts = [
    message,
    startsRun,
    name,
    kind,
    quoted,
    origin,
    isRead,
    canReact,
    canPost,
    day,
    expiry,
    refusal,
    ...mentions.flat(),
  ];
  return reuse.get(seq, facts, () => {
    const showsSender = startsRun && !isOwn && (kind !== "direct" || !sender);
    const bubble = h(
      "div",
      { class: "bubble" },
      tint(h("span", { class: showsSender ? "sender" : "for-readers" }, line("", name)), sender ?? ""),
      quoted,
      origin && originLine(origin),
      files.length > 0 && h("div", { class: "files" }, files),
      h(
        "div",
        { class: "words" },
        message.text
          ? h("p", { class: "text", dir: "auto" }, richText(message.text, mentions))
          : files.length === 0 && h("p", { class: "text absent" }, locale.summaryOf(message)),
        h(
          "span",
          { class: "meta" },
          message.pinned && mark("pin", t("pinned")),
          expiry && mark("timer", expiry),
          message.edited_at && !recalled_at && `${t("edited")} `,
          h("time", { datetime: message.created_at, title: day }, locale.timeOf(message.created_at)),
          isOwn && (isRead ? mark("checks", t("read")) : mark("check", t("sent"))),
        ),
      ),
    );
    const classes = ["message", isOwn && "own", startsRun && "first", message.mentions?.includes(me) && "mentions-me"];
    const row = h(
      "article",
      { class: classes.filter(Boolean).join(" "), tabindex: -1, "data-key": seq },
      !isOwn && kind !== "direct" && (startsRun ? avatar(sender ?? "", name) : h("span", { class: "gap" })),
      h(
        "div",
        { class: "body" },
        bubble,
        footer(context, message, canReact && !recalled_at),
        refusal !== undefined && reactionRefusal(context, seq),
        toolbar(context, message, { canReact, canPost }),
      ),
    );
    row.addEventListener("keydown", (event) => {
      if (event.target !== row || event.key !== "Enter") return;
      event.preventDefault();
      openActions(bubble.getBoundingClientRect(), context, message);
    });
    return row;
  });
}

/**
 * Stands for a run of replies in a thread, by the last of them.
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message} message
 * @param {number} count
 */
export function threadLine({ chat }, reuse, message, count) {
  const name = chat.nameOf(message.sender);
  return reuse.get(message.seq, [message, name, count], () => {
    const values = { count, name: h("bdi", {}, name), text: h("bdi", {}, chat.locale.summaryOf(message)) };
    return chat.link(
      routeTo(message),
      { class: `message thread-line${message.sender === chat.me ? " own" : ""}`, "data-key": message.seq },
      icon("thread"),
      h("span", { class: "line" }, chat.locale.parts("threadLine", values)),
    );
  });
}

/**
 * Each label in the text, with the name that its user has now.
 * @param {Chat} chat
 * @param {Message} message
 * @returns {[string, string][]}
 */
function shownMentions(chat, message) {
  return mentionsOf(message, (id) => chat.nameOf(id)).map(([label, id]) => {
    const user = chat.read(chat.store.user(id));
    const isCurrent = !user?.name || label === chat.fullNameOf(user);
    return [label, isCurrent ? label : chat.nameOf(id)];
  });
}

/**
 * @param {Context} context
 * @param {number} seq
 */
function reactionRefusal({ chat, refusedReactions }, seq) {
  const dismiss = () => {
    refusedReactions.delete(seq);
    chat.redraw();
  };
  return h(
    "p",
    { class: "refusal", role: "alert" },
    `${chat.t("reactionRefused", { reason: chat.locale.describe(refusedReactions.get(seq)) })} `,
    textButton(chat.t("dismiss"), dismiss),
  );
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Message} reply
 * @param {number} seq
 */
function quote(chat, reuse, reply, seq) {
  const snapshot = chat.read(chat.store.message(reply.conversation_id, seq));
  const { message } = snapshot;
  const [name, text] = [message && chat.nameOf(message.sender), chat.locale.quoteOf(snapshot)];
  return reuse.get(`quote ${reply.seq}`, [name, text], () => {
    const lines = [name && line("sender", name), line("", text)];
    const element = message
      ? chat.link(routeTo(message), { class: "quote" }, lines)
      : h("div", { class: "quote" }, lines);
    return tint(element, message?.sender ?? "");
  });
}

/**
 * @param {Context} context
 * @param {Message} message
 * @param {boolean} canReact
 */
function footer(context, message, canReact) {
  const { chat, id, thread } = context;
  const chips = Object.entries(message.reactions ?? {}).flatMap(([emoji, count]) => {
    const isOwn = message.my_reactions?.includes(emoji) ?? false;
    const attributes = { type: "button", class: "chip", "aria-pressed": isOwn, disabled: !isOwn && !canReact };
    const onclick = () => chat.overlays.attempt(() => toggleReaction(context, message, emoji));
    return count > 0 ? h("button", { ...attributes, onclick }, line("", emoji), ` ${chat.locale.number(count)}`) : [];
  });
  const count = thread === undefined ? (message.reply_count ?? 0) : 0;
  const route = { conversation: id, thread: message.seq };
  const replies =
    count > 0 && chat.link(route, { class: "chip replies" }, icon("thread"), chat.t("replyCount", { count }));
  return (chips.length > 0 || replies) && h("div", { class: "chips" }, chips, replies);
}
