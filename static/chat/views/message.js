// The row of a stored message.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat, History } from "./chat.js" */
/** @import { Composer } from "./composer.js" */
/** @import { Reuse } from "./parts.js" */
import { isStreaming } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { mentionsOf } from "../model/mentions.js";
import { routeTo } from "../route.js";
import { openActions, toggleReaction, toolbar } from "./actions.js";
import { attachment, inMessage } from "./attachment.js";
import { expiryLabel } from "./disappearing.js";
import { originLine, originOf } from "./forward.js";
import { avatar, focusedNear, isSame, line, mark, textButton, tint } from "./parts.js";
import { RichText } from "./rich-text.js";
import { stopButton, streamState } from "./stream.js";

/** @typedef {{chat: Chat, id: string, thread: number | undefined, history: History}} Place A conversation or a thread. */
/** @typedef {Place & {composer: Composer, refusedReactions: Map<number, unknown>}} Context */

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message} message
 * @param {boolean} startsRun
 */
export function messageRow(context, reuse, message, startsRun) {
  return reuse.keep(`row ${message.seq}`, () => new MessageRow(context, message)).draw(reuse, message, startsRun);
}

/**
 * The text, the files and the Stop button stay in the page while the rest is rebuilt around them. So an append or a
 * reaction does not cost a selection, the focus or a video's position.
 */
class MessageRow {
  #context;
  #message;
  #text = new RichText();
  #words = h("div", { class: "words" });
  #bubble = h("div", { class: "bubble" });
  #body = h("div", { class: "body" });
  #row;
  /** @type {HTMLElement | undefined} */
  #files;
  /** @type {HTMLElement | undefined} */
  #stop;
  #wasOpen = false;
  /** @type {unknown[]} What the parts around the text were built from. */
  #facts = [];

  /**
   * @param {Context} context
   * @param {Message} message
   */
  constructor(context, message) {
    this.#context = context;
    this.#message = message;
    this.#row = h("article", { class: "message", tabindex: -1, "data-key": message.seq });
    this.#row.addEventListener("keydown", (event) => {
      if (event.target !== this.#row || event.key !== "Enter") return;
      event.preventDefault();
      openActions(this.#bubble.getBoundingClientRect(), context, this.#message);
    });
  }

  /**
   * @param {Reuse} reuse
   * @param {Message} message
   * @param {boolean} startsRun
   */
  draw(reuse, message, startsRun) {
    const { chat } = this.#context;
    const isOpen = isStreaming(message);
    this.#message = message;
    this.#wasOpen ||= isOpen;
    // Not every screen reader waits for `aria-busy`, so the text also leaves the log's live region.
    const text = this.#text.element;
    if (isOpen !== (text.ariaBusy === "true")) [text.ariaBusy, text.ariaLive] = isOpen ? ["true", "off"] : [null, null];
    this.#text.show(message.text ?? "", shownMentions(chat, message));

    const shown = surroundings(this.#context, reuse, message, startsRun);
    const files =
      message.attachments?.map((file) =>
        reuse.get(`file ${file.id}`, [], () => attachment(chat, file, inMessage(chat, message, file))),
      ) ?? [];
    const version = isOpen ? JSON.stringify({ ...message, text: undefined, stream: undefined }) : message;
    const facts = [version, ...Object.values(shown)];
    if (isSame(facts, this.#facts)) return this.#row;
    this.#facts = facts;
    const hadFocus = this.#row.contains(focusedNear(this.#row));
    this.#drawBubble(shown, files);
    this.#drawRow(shown);
    if (hadFocus && !this.#row.contains(focusedNear(this.#row))) this.#row.focus({ preventScroll: true });
    return this.#row;
  }

  /**
   * @param {ReturnType<typeof surroundings>} shown
   * @param {HTMLElement[]} files
   */
  #drawBubble({ startsRun, name, isNamed, quoted, origin, isRead, day, expiry }, files) {
    const [{ chat }, message] = [this.#context, this.#message];
    const { locale, t } = chat;
    const { sender, text } = message;
    const meta = h(
      "span",
      { class: "meta" },
      streamState(chat, message, this.#wasOpen),
      message.pinned && mark("pin", t("pinned")),
      expiry && mark("timer", expiry),
      message.edited_at && !message.recalled_at && `${t("edited")} `,
      h("time", { datetime: message.created_at, title: day }, locale.timeOf(message.created_at)),
      sender === chat.me && (isRead ? mark("checks", t("read")) : mark("check", t("sent"))),
    );
    const hasText = Boolean(text) || isStreaming(message);
    const absent = !hasText && files.length === 0 && h("p", { class: "text absent" }, locale.summaryOf(message));
    arrange(this.#words, [hasText && this.#text.element, absent, meta]);
    this.#files = files.length > 0 ? (this.#files ?? h("div", { class: "files" })) : undefined;
    if (this.#files) arrange(this.#files, files);
    arrange(this.#bubble, [
      tint(h("span", { class: startsRun && isNamed ? "sender" : "for-readers" }, line("", name)), sender ?? ""),
      quoted,
      origin !== undefined && originLine(origin),
      this.#files,
      this.#words,
    ]);
  }

  /** @param {ReturnType<typeof surroundings>} shown */
  #drawRow({ startsRun, name, hasAvatar, canReact, canPost, refusal }) {
    const [context, message] = [this.#context, this.#message];
    const { chat } = context;
    const { sender } = message;
    this.#stop = canPost && isStreaming(message) ? (this.#stop ?? stopButton(chat, message)) : undefined;
    arrange(this.#body, [
      this.#bubble,
      footer(context, message, canReact && !message.recalled_at),
      this.#stop,
      refusal !== undefined && reactionRefusal(context, message.seq),
      toolbar(context, () => this.#message, { canReact, canPost }),
    ]);
    arrange(this.#row, [
      hasAvatar && (startsRun ? avatar(sender ?? "", name) : h("span", { class: "gap" })),
      this.#body,
    ]);
    const classes = { own: sender === chat.me, first: startsRun, "mentions-me": message.mentions?.includes(chat.me) };
    for (const [name, isOn] of Object.entries(classes)) this.#row.classList.toggle(name, isOn === true);
  }
}

/**
 * All that a row shows and that its message does not hold.
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message} message
 * @param {boolean} startsRun
 */
function surroundings({ chat, id, refusedReactions }, reuse, message, startsRun) {
  const { seq, sender, reply_to, recalled_at } = message;
  const conversation = chat.conversation(id);
  const [isOwn, kind] = [sender === chat.me, conversation?.kind];
  // In a direct conversation only the peer goes without a name, and not the system or a bot.
  const isNamed = !isOwn && (kind !== "direct" || sender !== conversation?.peer);
  return {
    startsRun,
    name: chat.nameOf(sender),
    isNamed,
    hasAvatar: isNamed && (kind !== "direct" || Boolean(sender)),
    quoted: reply_to && !recalled_at ? quote(chat, reuse, message, reply_to) : undefined,
    origin: originOf(chat, message),
    isRead: isOwn && kind !== "channel" && chat.read(chat.store.receipts(id, seq)).length > 0,
    canReact: conversation !== undefined && chat.mayReact(conversation),
    canPost: conversation !== undefined && !chat.whyCannotPost(conversation),
    day: chat.locale.dayOf(message.created_at),
    expiry: expiryLabel(chat, message),
    refusal: refusedReactions.get(seq),
  };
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
  const text = reuse.text(`thread text ${message.seq}`, chat.locale.summaryOf(message));
  return reuse.get(message.seq, [name, count], () => {
    const values = { count, name: h("bdi", {}, name), text: h("bdi", {}, text) };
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
  const name = message && chat.nameOf(message.sender);
  const text = reuse.text(`quote text ${reply.seq}`, chat.locale.quoteOf(snapshot));
  return reuse.get(`quote ${reply.seq}`, [name], () => {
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
