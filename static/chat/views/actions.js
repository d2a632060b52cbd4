// What can be done with a message. Only what the server would allow is offered.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Context } from "./message.js" */
import { hasReacted, isAdmin, mayEdit, mayForward, mayModerate, mayReport } from "../../sdk/store.js";
import { TidingsError } from "../../sdk/tidings.js";
import { h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { ban, mayBanUser } from "./bans.js";
import { forward } from "./forward.js";
import { boxOf } from "./menu.js";
import { avatar, line } from "./parts.js";
import { moderateReactions } from "./reactions.js";
import { reportMessage } from "./report.js";

const EMOJI = "👍 ❤️ 😂 🎉 👀 🙏 🔥 ✅ 😮 😢 🤔 👏 🚀 💯 😊 👎".split(" ");
const READERS_MAX = 50;

/**
 * The buttons that show on hover. They are not tab stops, since Enter on the row offers the same.
 * @param {Context} context
 * @param {() => Message} current A streamed message grows while its toolbar stays.
 * @param {{canReact: boolean, canPost: boolean}} rights
 */
export function toolbar(context, current, { canReact, canPost }) {
  const { t } = context.chat;
  const stands = !current().recalled_at;
  const buttons = [
    stands && canReact && iconButton("smile", t("react"), (event) => openEmoji(boxOf(event), context, current())),
    stands && canPost && iconButton("reply", t("reply"), () => context.composer.replyTo(current())),
    iconButton("more", t("more"), (event) => openActions(boxOf(event), context, current())),
  ].flatMap((button) => button || []);
  for (const button of buttons) button.tabIndex = -1;
  return h("div", { class: "toolbar" }, buttons);
}

/**
 * @param {DOMRect} anchor
 * @param {Context} context
 * @param {Message} message
 */
export function openActions(anchor, context, message) {
  const { chat, id, thread, composer } = context;
  const { overlays, store, t } = chat;
  const { seq, pinned, sender, text } = message;
  const conversation = chat.conversation(id);
  if (!conversation) return;
  const [stands, isOwn, canPost] = [!message.recalled_at, sender === chat.me, !chat.whyCannotPost(conversation)];
  const canPin = conversation.kind === "direct" ? !chat.hasBlocked(conversation.peer) : isAdmin(conversation);
  const hasReceipts = conversation.kind !== "channel" && seq > (conversation.imported_seq ?? 0);
  const moderates = mayModerate(conversation);
  const hasReactions = Object.values(message.reactions ?? {}).some((count) => count > 0);
  const pin = () => store.pin(message).catch(meaning({ limit_reached: "errorTooManyPins" }));
  const copy = () => navigator.clipboard.writeText(text ?? "").catch(() => overlays.toast(t("errorCannotCopy")));
  const hide = () => overlays.confirm(t("hideQuestion"), t("hideOutcome"), t("hide"), () => store.hide(message));
  const recall = () =>
    overlays.confirm(t("recallQuestion"), t("recallOutcome"), t("recall"), () => store.recall(message));
  overlays.menu(anchor, t("message"), [
    stands && chat.mayReact(conversation) && { label: t("react"), run: () => openEmoji(anchor, context, message) },
    stands && canPost && { label: t("reply"), run: () => composer.replyTo(message) },
    thread === undefined &&
      canPost && { label: t("replyInThread"), run: () => chat.router.go({ conversation: id, thread: seq }) },
    !chat.isSingle && mayForward(message) && { label: t("forward"), run: () => forward(chat, message) },
    mayEdit(message, chat.me) && canPost && chat.may("edit") && { label: t("edit"), run: () => composer.edit(message) },
    canPin && pinned && { label: t("unpin"), run: () => store.unpin(message) },
    canPin && !pinned && stands && { label: t("pin"), run: pin },
    Boolean(text && navigator.clipboard) && { label: t("copyText"), run: copy },
    isOwn && hasReceipts && { label: t("readers"), run: () => showReaders(chat, message) },
    { label: t("hideForMe"), run: hide },
    mayReport(message, chat.me) && { label: t("report"), run: () => reportMessage(chat, message) },
    moderates && hasReactions && { label: t("removeReactions"), run: () => moderateReactions(chat, message) },
    stands && mayRecall(chat, conversation, message) && { label: t("recall"), danger: true, run: recall },
    moderates &&
      !!sender &&
      mayBanUser(chat, conversation, sender) && {
        label: t("banSender"),
        danger: true,
        run: () => ban(chat, id, sender),
      },
  ]);
}

/**
 * @param {Context} context
 * @param {Message} message
 * @param {string} emoji
 */
export async function toggleReaction({ chat, id, refusedReactions }, message, emoji) {
  if (hasReacted(message, emoji)) return chat.store.unreact(message, emoji);
  const conversation = chat.conversation(id);
  // A menu may have been open since before it closed.
  if (!conversation || !chat.mayReact(conversation)) throw new LocalizedError("errorCannotReact");
  refusedReactions.delete(message.seq);
  try {
    await chat.store.react(message, emoji).catch(meaning({ limit_reached: "errorTooManyReactions" }));
  } catch (error) {
    if (!(error instanceof TidingsError && error.reason === "refused")) throw error;
    refusedReactions.set(message.seq, error);
  } finally {
    chat.redraw();
  }
}

/**
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {Message} message
 */
function mayRecall(chat, conversation, { sender, created_at }) {
  const isInTime = chat.client.serverNow() - Date.parse(created_at) < (chat.features.recall_seconds || Infinity) * 1000;
  return chat.may("recall") && (isAdmin(conversation) || (sender === chat.me && isInTime));
}

/**
 * @param {DOMRect} anchor
 * @param {Context} context
 * @param {Message} message
 */
function openEmoji(anchor, context, message) {
  const choices = EMOJI.map((label) => ({ label, run: () => toggleReaction(context, message, label) }));
  context.chat.overlays.menu(anchor, context.chat.t("react"), choices, "grid");
}

/**
 * @param {Chat} chat
 * @param {Message} message
 */
async function showReaders(chat, { conversation_id, seq }) {
  const { client, t } = chat;
  const { items, next } = await client.listReceipts(conversation_id, seq, { limit: READERS_MAX });
  const ids = items.map(({ user }) => user);
  chat.store.learnUsers((await client.listUsers({ id: ids })).items);
  const names = chat.distinctNames(ids);
  const rows = items.map(({ user, delivered, read }) => {
    const name = names.get(user) ?? user;
    const state = t(read ? "read" : delivered ? "delivered" : "notDelivered");
    return h("li", { class: "item" }, avatar(user, name), line("title", name), h("span", { class: "quiet" }, state));
  });
  const note = items.length === 0 ? t("noReaders") : next && t("firstReaders", { count: items.length });
  chat.overlays.dialog(
    { title: t("readers") },
    h("ul", { class: "list offered", tabindex: 0 }, rows),
    note && h("p", { class: "quiet" }, note),
  );
}
