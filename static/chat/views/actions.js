// What can be done with a message.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Store } from "../model/store.js" */
/** @import { Context } from "./message.js" */
import { TidingsError } from "../../sdk/tidings.js";
import { h } from "../../ui/dom.js";
import { iconButton, openDialog } from "../../ui/widgets.js";
import { isAdmin, mayReact, whyMute } from "../model/conversations.js";
import { go } from "../route.js";
import { boxOf, openMenu } from "./menu.js";
import { avatar, confirm, line } from "./parts.js";

const EMOJI = "👍 ❤️ 😂 🎉 👀 🙏 🔥 ✅ 😮 😢 🤔 👏 🚀 💯 😊 👎".split(" ");

/**
 * The buttons that show on hover. They are not tab stops, since Enter on the row offers the same.
 * @param {Context} context
 * @param {Message} message
 * @param {boolean} canReact
 */
export function toolbar(context, message, canReact) {
  const buttons = [
    !message.recalled_at &&
      canReact &&
      iconButton("smile", "React", (event) => openEmoji(boxOf(event), context.store, message)),
    !message.recalled_at && iconButton("reply", "Reply", () => context.composer.replyTo(message)),
    iconButton("more", "More", (event) => openActions(boxOf(event), context, message)),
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
  const { store, history, composer } = context;
  const { client } = store;
  const { conversation_id: id, seq, pinned } = message;
  const conversation = store.conversations.get(id);
  if (!conversation) return;
  const [stands, isOwn, canWrite] = [!message.recalled_at, message.sender === store.me, !whyMute(conversation)];
  const canPin = isAdmin(conversation) || conversation.kind === "direct";
  openMenu(anchor, "Message", [
    stands && mayReact(conversation) && { label: "React", run: () => openEmoji(anchor, store, message) },
    stands && canWrite && { label: "Reply", run: () => composer.replyTo(message) },
    history.thread === undefined && { label: "Reply in thread", run: () => go({ conversation: id, thread: seq }) },
    stands && isOwn && canWrite && store.may("edit") && { label: "Edit", run: () => composer.edit(message) },
    canPin &&
      (stands || pinned) && {
        label: pinned ? "Unpin" : "Pin",
        run: () => (pinned ? client.unpinMessage(id, seq) : client.pinMessage(id, seq)),
      },
    Boolean(message.text && navigator.clipboard) && {
      label: "Copy text",
      run: () => navigator.clipboard.writeText(message.text ?? ""),
    },
    isOwn && conversation.kind !== "channel" && { label: "Who has read it", run: () => showReaders(context, seq) },
    {
      label: "Hide for me",
      run: () =>
        confirm("Hide", "this message", "You will not see it again. The others keep it.", () =>
          client.hideMessages(id, [seq]),
        ),
    },
    stands &&
      (isOwn || isAdmin(conversation)) &&
      store.may("recall") && {
        label: "Recall",
        danger: true,
        run: () =>
          confirm("Recall", "this message", "Its text and files are removed for everyone.", () =>
            client.recallMessage(id, seq),
          ),
      },
  ]);
}

/**
 * @param {Store} store
 * @param {Message} message
 * @param {string} emoji
 */
export async function toggleReaction(store, { conversation_id: id, seq, my_reactions }, emoji) {
  const { client, conversations } = store;
  // The server keeps the spelling that the message had first, with or without a variation selector.
  const bare = (/** @type {string} */ text) => text.replace(/\ufe0e|\ufe0f/g, "");
  const own = my_reactions?.find((one) => one === emoji) ?? my_reactions?.find((one) => bare(one) === bare(emoji));
  if (own) return client.removeReaction(id, seq, own);
  // A menu may have been open since before it closed.
  if (!mayReact(conversations.get(id))) throw new Error("you cannot add reactions here now");
  const room = store.room(id);
  room.refusedReaction = undefined;
  try {
    await client.addReaction(id, seq, emoji);
  } catch (error) {
    if (!(error instanceof TidingsError && error.reason === "refused")) throw error;
    room.refusedReaction = { seq, problem: error.detail };
  } finally {
    store.changed();
  }
}

/**
 * @param {DOMRect} anchor
 * @param {Store} store
 * @param {Message} message
 */
function openEmoji(anchor, store, message) {
  openMenu(
    anchor,
    "React",
    EMOJI.map((label) => ({ label, run: () => toggleReaction(store, message, label) })),
    "grid",
  );
}

/**
 * @param {Context} context
 * @param {number} seq
 */
async function showReaders({ store: { client, people }, room }, seq) {
  const { items, next } = await client.listReceipts(room.id, seq, { limit: 50 });
  people.learn(items.length > 0 ? (await client.listUsers({ id: items.map(({ user }) => user) })).items : []);
  const rows = items.map(({ user, delivered, read }) => {
    const state = read ? "Read" : delivered ? "Delivered" : "Not delivered yet";
    return h(
      "li",
      { class: "item" },
      avatar(user, people.name(user)),
      line("title", people.name(user)),
      h("span", { class: "quiet" }, state),
    );
  });
  const note = items.length === 0 ? "It went to nobody else." : next && "These are the first 50.";
  openDialog(
    { title: "Who has read it" },
    h("ul", { class: "list offered" }, rows),
    note && h("p", { class: "quiet" }, note),
  );
}
