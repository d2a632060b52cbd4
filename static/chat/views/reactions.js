/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { arrange, h } from "../../ui/dom.js";
import { actionButton } from "./lists.js";
import { focusedNear, line, Reuse } from "./parts.js";

const PAGE = 100;

/**
 * Lists who has reacted to a message, so that a moderator can remove their reactions.
 * @param {Chat} chat
 * @param {Message} message
 */
export async function moderateReactions(chat, message) {
  const { client, overlays, store, t } = chat;
  const [reuse, list] = [new Reuse(), h("div", { class: "list offered", tabindex: -1 })];
  const read = (/** @type {string | undefined} */ cursor) =>
    client.listReactions(message.conversation_id, message.seq, { cursor, limit: PAGE });
  let { items, next } = await read(undefined);

  async function loadMore() {
    const page = await read(next ?? undefined);
    [items, next] = [[...items, ...page.items], page.next];
    chat.redraw();
  }

  function draw() {
    const rows = items.map((reaction) => {
      const { user, emoji } = reaction;
      const name = chat.exactNameOf(user);
      const remove = async () => {
        await store.removeReaction(message, emoji, user);
        items = items.filter((other) => other !== reaction);
        if (list.contains(focusedNear(list))) list.focus({ preventScroll: true });
        chat.redraw();
      };
      return reuse.get(reaction, [name], () =>
        h(
          "div",
          { class: "item entry", role: "group", "aria-label": `${name} ${emoji}` },
          line("emoji", emoji),
          line("title", name),
          actionButton(chat, "remove", remove),
        ),
      );
    });
    if (next) rows.push(reuse.get("more", [], () => actionButton(chat, "showMore", loadMore)));
    arrange(list, rows[0] ? rows : [reuse.get("none", [], () => h("p", { class: "quiet" }, t("noReactions")))]);
    reuse.finish();
  }

  overlays.dialog({ title: t("removeReactions"), draw }, list);
}
