// Forwarding a message, and the line that marks the copy.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError } from "../errors.js";
import { isolated } from "../locale.js";
import { fold } from "../model/folding.js";
import { listEnd } from "./lists.js";
import { avatarOf, line, Reuse } from "./parts.js";

/**
 * Asks where to, and then goes there, where the copy shows whether it was sent.
 * @param {Chat} chat
 * @param {Message} message
 */
export function forward(chat, message) {
  const { store, t } = chat;
  const [reuse, list] = [new Reuse(), h("div", { class: "list offered" })];
  const input = h("input", { class: "input", dir: "auto", autocomplete: "off", placeholder: t("findByName") });
  input.addEventListener("input", chat.redraw);
  /** @type {string | undefined} */
  let chosen;

  /**
   * @param {InboxItem} conversation
   * @param {string} title
   */
  function row(conversation, title) {
    const { id } = conversation;
    const onclick = () => {
      chosen = id;
      list.closest("form")?.querySelector(".problem")?.replaceChildren();
      chat.draw();
    };
    const element = reuse.get(`to ${id}`, [title], () =>
      h(
        "button",
        { type: "button", class: "item", onclick },
        avatarOf(chat, conversation, false),
        line("title", title),
      ),
    );
    element.ariaPressed = String(id === chosen);
    return element;
  }

  function draw() {
    const inbox = chat.read(store.inbox);
    const writable = inbox.conversations.filter((one) => !chat.whyCannotPost(one));
    const names = chat.distinctNames(writable.flatMap(({ peer }) => peer ?? []));
    const q = fold(input.value.trim());
    // The chosen one stays in the list, so that the message never goes where the user cannot see.
    const rows = writable.flatMap((one) => {
      const title = names.get(one.peer ?? "") ?? chat.titleOf(one);
      return one.id === chosen || fold(title).includes(q) ? row(one, title) : [];
    });
    if (!writable.some(({ id }) => id === chosen)) chosen = undefined;
    const end = listEnd(chat, reuse, inbox, store.inbox, !rows[0] && ["search", "noOpenFound", "forwardHint"]);
    arrange(list, [...rows, ...end]);
    reuse.finish();
  }

  const submit = async () => {
    const conversation = chosen;
    if (!conversation) throw new LocalizedError("errorNoTarget");
    await store.forward(message, conversation);
    if (!chat.signal.aborted) chat.router.go({ conversation });
  };
  chat.overlays.dialog(
    { title: t("forward"), action: t("forward"), submit, draw },
    h("div", { class: "picker" }, field(t("forwardTo"), input), list),
  );
}

/**
 * The reader may not be allowed to see the first author's profile, and an id would tell them nothing.
 * @param {Chat} chat
 * @param {Message} message
 */
export function originOf(chat, { forwarded_from }) {
  if (!forwarded_from) return undefined;
  const { sender } = forwarded_from;
  const isKnown = !sender || chat.read(chat.store.user(sender))?.name;
  return isKnown ? chat.t("forwardedFrom", { name: isolated(chat.nameOf(sender)) }) : chat.t("forwarded");
}

/** @param {string} text */
export function originLine(text) {
  return h("p", { class: "origin" }, icon("forward"), h("span", { class: "line" }, text));
}
