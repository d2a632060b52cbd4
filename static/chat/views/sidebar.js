/** @import { Joined } from "../model/conversations.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { describe, emptyState, iconButton, spinner } from "../../ui/widgets.js";
import { currentRoute, go, linkTo } from "../route.js";
import { openAccountMenu } from "./account.js";
import { briefly, summaryOf } from "./format.js";
import { startConversation } from "./new-conversation.js";
import { attempt, avatar, avatarOf, line, Reuse } from "./parts.js";
import { searchView } from "./search.js";

/** @typedef {{name: string, has: (conversation: Joined) => boolean, none: [string, string]}} Filter */

/** @type {[Filter, ...Filter[]]} */
const FILTERS = [
  {
    name: "All",
    has: ({ me }) => !me.archived,
    none: ["No conversations yet", "Those that you start or are added to appear here."],
  },
  { name: "Unread", has: ({ me }) => me.unread_count > 0, none: ["All caught up", "Nothing is waiting for you."] },
  {
    name: "Archived",
    has: ({ me }) => me.archived,
    none: ["Nothing archived", "Archive a conversation from its menu."],
  },
];

/**
 * @param {Store} store
 * @param {() => void} signOut
 */
export function sidebar(store, signOut) {
  const { conversations, people } = store;
  const [reuse, search] = [new Reuse(), searchView(store)];
  let [filter] = FILTERS;
  const tabs = FILTERS.map((one) => {
    const onclick = () => {
      filter = one;
      store.changed();
    };
    return h("button", { type: "button", class: "chip", onclick }, one.name);
  });
  const filters = h("div", { class: "filters", role: "group", "aria-label": "Show" }, tabs);
  const [list, footer] = [h("nav", { class: "list", "aria-label": "Conversations" }), h("footer")];
  const create = store.may("create") && iconButton("plus", "New conversation", () => startConversation(store));
  const header = h(
    "header",
    { class: "bar" },
    h("img", { src: "ui/logo.svg", alt: "", width: 26, height: 26 }),
    h("h1", {}, "Tidings"),
    create,
  );
  const element = h(
    "div",
    { class: "sidebar" },
    header,
    store.features.search && search.box,
    filters,
    list,
    search.element,
    footer,
  );

  /** @param {(conversation: Joined) => number} unreadOf */
  function rows(unreadOf) {
    if (!conversations.isLoaded) {
      const { problem } = store;
      const waiting = () =>
        problem ? emptyState("alert", "Your conversations cannot be loaded", describe(problem)) : spinner("Loading");
      return [reuse.get("waiting", [problem], waiting)];
    }
    const shown = conversations.all
      .filter(filter.has)
      .map((conversation) => row(store, reuse, conversation, unreadOf(conversation)));
    const more = () =>
      h(
        "button",
        { type: "button", class: "link more", onclick: () => attempt(() => conversations.loadMore()) },
        "Show older conversations",
      );
    if (conversations.hasMore) return [...shown, reuse.get("more", [], more)];
    return shown.length > 0 ? shown : [reuse.get("none", [filter], () => emptyState("chat", ...filter.none))];
  }

  /** @param {string} name */
  function account(name) {
    const button = h(
      "button",
      { type: "button", class: "item", "aria-label": `Account: ${name}` },
      avatar(store.me, name),
      line("title", name),
      icon("more"),
    );
    button.addEventListener("click", () => openAccountMenu(button.getBoundingClientRect(), store, signOut));
    return button;
  }

  return {
    element,
    /** @param {(conversation: Joined) => number} unreadOf */
    draw(unreadOf) {
      filters.hidden = list.hidden = search.isOpen;
      for (const [at, tab] of tabs.entries()) tab.ariaPressed = String(FILTERS[at] === filter);
      const name = store.me ? people.name(store.me) : "…";
      arrange(list, rows(unreadOf));
      arrange(footer, [reuse.get("account", [name], () => account(name))]);
      reuse.finish();
      search.draw();
    },
    focusSearch: search.focus,
    /** @param {number} step */
    openNeighbour(step) {
      const ids = conversations.all.filter(filter.has).map(({ id }) => id);
      const neighbour = ids[ids.indexOf(currentRoute().conversation ?? "") + step];
      if (neighbour) go({ conversation: neighbour });
    },
  };
}

/**
 * @param {Store} store
 * @param {Reuse} reuse
 * @param {Joined} conversation
 * @param {number} unread
 */
function row({ people, typing, me: user }, reuse, conversation, unread) {
  const { id, kind, last_message: last, me } = conversation;
  const [title, isOpen, isTyping] = [
    people.title(conversation),
    currentRoute().conversation === id,
    typing.in(id).length > 0,
  ];
  const author = last?.sender === user ? "You" : kind !== "direct" && last?.sender && people.name(last.sender);
  const time = briefly(last?.created_at ?? conversation.created_at);
  const facts = [
    title,
    isOpen,
    isTyping,
    author,
    time,
    last,
    people.isOnline(people.peer(conversation)),
    JSON.stringify(me),
    unread,
  ];
  const mark = (/** @type {"muted" | "pin"} */ name, /** @type {string} */ label) =>
    h("span", { class: "mark", role: "img", "aria-label": label }, icon(name));
  const preview = () => {
    if (isTyping) return h("span", { class: "line typing" }, "typing…");
    return h(
      "span",
      { class: "line" },
      author && [h("bdi", {}, author), ": "],
      h("bdi", {}, last ? summaryOf(last) : "No messages yet"),
    );
  };
  return reuse.get(`conversation ${id}`, facts, () =>
    h(
      "a",
      { class: "item", href: linkTo({ conversation: id }), "aria-current": isOpen },
      avatarOf(people, conversation),
      h(
        "span",
        { class: "lines" },
        h("span", {}, line("title", title), h("time", {}, time)),
        h(
          "span",
          { class: "quiet" },
          preview(),
          me.muted && mark("muted", "muted"),
          me.pinned && mark("pin", "pinned"),
          unread > 0 &&
            me.unread_mentions > 0 &&
            h("span", { class: "badge", role: "img", "aria-label": "mentions you" }, "@"),
          unread > 0 &&
            h(
              "span",
              { class: me.muted ? "badge muted" : "badge", role: "img", "aria-label": `${unread} unread` },
              unread > 99 ? "99+" : unread,
            ),
        ),
      ),
    ),
  );
}
