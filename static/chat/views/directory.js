// The open conversations, which anyone may join.

/** @import { DirectoryEntry } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { meaning } from "../errors.js";
import { enterInvite } from "./invitation.js";
import { actionButton, listEnd, listView, page } from "./lists.js";
import { avatar, line, sizeOf } from "./parts.js";

/** @param {Chat} chat */
export function directoryView(chat) {
  const { t } = chat;
  const input = h("input", { type: "search", placeholder: t("findOpen"), "aria-label": t("findOpen"), dir: "auto" });
  input.addEventListener("input", chat.redraw);
  const tools = h(
    "div",
    { class: "tools" },
    h("label", { class: "search" }, icon("search"), input),
    actionButton(chat, "useInvite", () => enterInvite(chat)),
  );
  return listView(page(chat, "directory", tools), (reuse) => {
    const q = input.value.trim();
    const source = chat.store.directory(q);
    const snapshot = chat.read(source);
    const rows = snapshot.conversations.map((entry) =>
      reuse.get(`entry ${entry.id}`, [entry, source], () => row(chat, entry, () => source.refresh())),
    );
    const none = rows.length === 0;
    return [
      ...rows,
      ...listEnd(
        chat,
        reuse,
        snapshot,
        source,
        none && (q ? ["search", "noOpenFound", "noOpenFoundHint"] : ["compass", "noOpen", "noOpenHint"]),
      ),
    ];
  });
}

/**
 * @param {Chat} chat
 * @param {DirectoryEntry} entry
 * @param {() => unknown} refresh
 */
function row(chat, entry, refresh) {
  const { router, store, t } = chat;
  const { id, description } = entry;
  const name = entry.name || t(entry.kind);
  const explain = meaning({
    banned: "errorBannedHere",
    conversation_not_found: "errorNotOpen",
    limit_reached: "errorCannotJoin",
  });
  const join = async () => {
    await store.join(id).catch((error) => {
      if (error.code === "conversation_not_found") refresh();
      explain(error);
    });
    if (!chat.signal.aborted && router.current().page === "directory") router.go({ conversation: id });
  };
  return h(
    "div",
    { class: "item entry", role: "group", "aria-label": name },
    avatar(id, name, { square: true }),
    h(
      "span",
      { class: "lines" },
      line("title", name),
      h("span", { class: "quiet" }, sizeOf(chat, entry)),
      description && h("span", { class: "excerpt", dir: "auto" }, description),
    ),
    entry.is_member
      ? chat.link({ conversation: id }, { class: "button" }, t("open"))
      : actionButton(chat, "join", join, "primary"),
  );
}
