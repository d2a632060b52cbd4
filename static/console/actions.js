// The action log: what the API keys were used for, a page at a time.

/** @import { Action, ActionKind, Page } from "../sdk/tidings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { h } from "../ui/dom.js";
import { emptyState, field, form } from "../ui/widgets.js";
import { count, UNKNOWN } from "./format.js";
import { button, input, loader, table, time } from "./parts.js";
import { currentRoute, link } from "./routes.js";

const PAGE_SIZE = 50;

/** @type {Record<ActionKind, string>} */
const LABELS = {
  "token.mint": "Minted a token",
  "user.act_as": "Acted as the user",
  "user.export": "Exported the user’s data",
  "user.erase": "Erased the user",
  "user.ban": "Banned the user",
  "user.unban": "Lifted the ban",
  "user.revoke": "Revoked the user’s tokens",
  "user.register": "Registered an account",
  "password.reset": "Reset the password",
  "member.ban": "Banned the user from the conversation",
  "member.unban": "Lifted the ban from the conversation",
  "conversation.purge": "Purged the conversation",
  "conversation.import": "Imported a batch of messages",
  "installation.export": "Began an export of everything",
  "outbox.replay": "Replayed jobs",
  "outbox.discard": "Discarded jobs",
  unknown: "An action of a later version",
};

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function actionsScreen({ admin, monitor }) {
  /** @type {{key?: string | undefined, user?: string | undefined}} */
  let filter = {};
  /** @type {string[]} The cursors that led to this page. */
  let trail = [];

  const key = input({ placeholder: "Any" });
  const user = input({ placeholder: "Any" });
  const list = h("div", { class: "card stack action-log" });
  const load = loader(list, "The actions could not be read", monitor);

  function submit() {
    const before = location.hash;
    location.hash = link("actions", { key: key.value.trim(), user: user.value.trim() });
    if (location.hash === before) show(currentRoute().query);
  }

  /** @param {URLSearchParams} query */
  function show(query) {
    key.value = query.get("key") ?? "";
    user.value = query.get("user") ?? "";
    filter = { key: key.value || undefined, user: user.value || undefined };
    turnTo([]);
  }

  /** @param {string[]} cursors */
  function turnTo(cursors) {
    trail = cursors;
    const query = { ...filter, cursor: trail.at(-1), limit: PAGE_SIZE };
    load(() => admin.listActions(query), drawPage);
  }

  /** @param {Page<Action>} page */
  function drawPage({ items, next }) {
    const pager = h(
      "div",
      { class: "buttons" },
      trail.length > 0 && button("Newer", () => turnTo(trail.slice(0, -1))),
      next && button("Older", () => turnTo([...trail, next])),
    );
    if (items.length === 0) return [nothingLogged(), pager];
    return [
      h("p", { class: "quiet", role: "status" }, `${count(items.length, "action")}, newest first.`),
      table(["When", "Key", "Action", "User", "Conversation", "Trace id"], items.map(row)),
      pager,
    ];
  }

  function nothingLogged() {
    if (trail.length > 0) return emptyState("clock", "No older actions");
    if (filter.key || filter.user) {
      const all = h("a", { class: "button", href: link("actions") }, "Show all");
      return emptyState("search", "No such actions", "A key’s name and a user’s id must match exactly.", all);
    }
    const text = "An entry appears when an API key mints a token, acts as a user, erases or purges, for example.";
    return emptyState("clock", "No actions yet", text);
  }

  /** @param {Action} entry */
  function row({ at, key, action, user, conversation_id, route, trace_id }) {
    return [
      time(at),
      h("a", { href: link("actions", { ...filter, key }) }, key),
      h("div", {}, LABELS[action] ?? action, route && h("p", { class: "quiet" }, route)),
      user ? h("a", { href: link("actions", { ...filter, user }) }, user) : UNKNOWN,
      conversation_id ?? UNKNOWN,
      h("span", { class: "quiet" }, trace_id),
    ];
  }

  const fields = h(
    "div",
    { class: "filters" },
    field("Key name", key),
    field("User id", user),
    h("button", { class: "button primary" }, "Show"),
  );
  const element = h("div", { class: "stack" }, form({ class: "card stack" }, submit, fields), list);
  return { title: "Actions", element, show };
}
