// One row of a log.

/** @import { Message, Outgoing } from "../../sdk/tidings.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { History } from "../model/history.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Refused, Store } from "../model/store.js" */
/** @import { Composer } from "./composer.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { describe } from "../../ui/widgets.js";
import { mayReact } from "../model/conversations.js";
import { linkTo, linkToMessage } from "../route.js";
import { openActions, toggleReaction, toolbar } from "./actions.js";
import { attachment } from "./attachment.js";
import { expiryLabel } from "./disappearing.js";
import { counted, dayOf, summaryOf, timeOf } from "./format.js";
import { attempt, avatar, line, tint } from "./parts.js";
import { richText } from "./rich-text.js";

/** @typedef {{store: Store, room: Room, history: History, composer: Composer}} Context */

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message} message
 * @param {boolean} startsRun
 */
export function messageRow(context, reuse, message, startsRun) {
  const { store, room, history } = context;
  const { people, me } = store;
  const { seq, sender, reply_to, recalled_at } = message;
  const [isOwn, name, kind] = [sender === me, people.name(sender), store.conversations.get(room.id)?.kind];
  const quoted = reply_to && !recalled_at ? history.find(reply_to) : undefined;
  const quotedName = quoted && people.name(quoted.sender);
  const mentioned = message.mentions?.map((user) => people.name(user)) ?? [];
  const isRead = isOwn && kind !== "channel" && room.roster.isRead(seq);
  const canReact = mayReact(store.conversations.get(room.id));
  const expiry = expiryLabel(store, message);
  const problem = room.refusedReaction?.seq === seq ? room.refusedReaction.problem : undefined;
  // Kept apart from the row, so that a reaction does not restart a video.
  const files =
    message.attachments?.map((file) => reuse.get(`file ${file.id}`, [], () => attachment(store.client, file))) ?? [];

  const facts = [message, startsRun, name, quoted, quotedName, isRead, canReact, expiry, problem, ...mentioned];
  return reuse.get(seq, facts, () => {
    const showsSender = startsRun && !isOwn && (kind !== "direct" || !sender);
    const bubble = h(
      "div",
      { class: "bubble" },
      tint(h("span", { class: showsSender ? "sender" : "for-readers" }, line("", name)), sender ?? ""),
      reply_to && !recalled_at ? quote(room, reply_to, quoted, quotedName) : null,
      files.length > 0 && h("div", { class: "files" }, files),
      h(
        "div",
        { class: "words" },
        message.text
          ? h("p", { class: "text", dir: "auto" }, richText(message.text, mentioned))
          : files.length === 0 && h("p", { class: "text absent" }, summaryOf(message)),
        h(
          "span",
          { class: "meta" },
          message.pinned && mark("pin", "Pinned"),
          expiry && mark("timer", expiry),
          message.edited_at && !recalled_at && "edited ",
          h("time", { datetime: message.created_at, title: dayOf(message.created_at) }, timeOf(message.created_at)),
          isOwn && (isRead ? mark("checks", "Read") : mark("check", "Sent")),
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
        footer(context, message, canReact),
        problem && reactionRefusal(context, problem),
        toolbar(context, message, canReact),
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
export function threadLine({ store }, reuse, message, count) {
  const name = store.people.name(message.sender);
  return reuse.get(message.seq, [message, name, count], () =>
    h(
      "a",
      { class: "message thread-line", href: linkToMessage(message), "data-key": message.seq },
      icon("thread"),
      h(
        "span",
        { class: "line" },
        count > 1 ? `${count} replies in a thread. ` : "In a thread. ",
        h("bdi", {}, name),
        ": ",
        h("bdi", {}, summaryOf(message)),
      ),
    ),
  );
}

/**
 * A message that is queued, or was refused.
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Outgoing | Refused} outgoing
 */
export function unsentRow(context, reuse, outgoing) {
  const { store } = context;
  const { text, attachments, client_id } = outgoing.draft;
  const isOffline = store.client.state !== "online";
  return reuse.get(outgoing, [isOffline], () => {
    const isRefused = "problem" in outgoing;
    const bubble = h(
      "div",
      { class: "bubble" },
      attachments && h("p", { class: "text absent" }, counted(attachments.length, "file")),
      h(
        "div",
        { class: "words" },
        text && h("p", { class: "text", dir: "auto" }, text),
        h(
          "span",
          { class: "meta" },
          isRefused ? mark("alert", "Not sent") : [isOffline && "queued ", mark("clock", "Sending")],
        ),
      ),
    );
    const classes = `message own first ${isRefused ? "refused" : "sending"}`;
    return h(
      "article",
      { class: classes, tabindex: -1, "data-key": `unsent ${client_id}` },
      h("div", { class: "body" }, bubble, isRefused && refusal(context, outgoing)),
    );
  });
}

/**
 * @param {Context} context
 * @param {string} problem
 */
function reactionRefusal({ store, room }, problem) {
  const onclick = () => {
    room.refusedReaction = undefined;
    store.changed();
  };
  return h(
    "p",
    { class: "refusal", role: "alert" },
    `Reaction not added. ${describe(problem)} `,
    h("button", { type: "button", class: "link", onclick }, "Dismiss"),
  );
}

/**
 * @param {Context} context
 * @param {Refused} refused
 */
function refusal({ store, composer }, refused) {
  const again = async () => {
    await store.send(refused.conversation_id, refused.draft);
    store.discard(refused);
  };
  return h(
    "p",
    { class: "refusal", role: "alert" },
    `Not sent. ${describe(refused.problem)} `,
    h("button", { type: "button", class: "link", onclick: () => attempt(again) }, "Try again"),
    h("button", { type: "button", class: "link", onclick: () => composer.rewrite(refused) }, "Edit"),
    h("button", { type: "button", class: "link", onclick: () => store.discard(refused) }, "Discard"),
  );
}

/**
 * @param {Room} room
 * @param {number} seq
 * @param {Message | undefined} quoted
 * @param {string | undefined} name
 */
function quote(room, seq, quoted, name) {
  const href = quoted ? linkToMessage(quoted) : linkTo({ conversation: room.id, at: seq });
  return tint(
    h("a", { class: "quote", href }, name && line("sender", name), line("", summaryOf(quoted))),
    quoted?.sender ?? "",
  );
}

/**
 * @param {Context} context
 * @param {Message} message
 * @param {boolean} canReact
 */
function footer({ store, history }, message, canReact) {
  const chips = Object.entries(message.reactions ?? {}).flatMap(([emoji, count]) => {
    const isOwn = message.my_reactions?.includes(emoji) ?? false;
    const attributes = { type: "button", class: "chip", "aria-pressed": isOwn, disabled: !isOwn && !canReact };
    const onclick = () => attempt(() => toggleReaction(store, message, emoji));
    return count > 0 ? h("button", { ...attributes, onclick }, line("", emoji), ` ${count}`) : [];
  });
  const href = linkTo({ conversation: message.conversation_id, thread: message.seq });
  const replies =
    message.reply_count && history.thread === undefined
      ? h("a", { class: "chip replies", href }, icon("thread"), counted(message.reply_count, "reply", "replies"))
      : null;
  return (chips.length > 0 || replies) && h("div", { class: "chips" }, chips, replies);
}

/**
 * @param {IconName} name
 * @param {string} label
 */
function mark(name, label) {
  return h("span", { class: `mark ${name}`, role: "img", "aria-label": label, title: label }, icon(name));
}
