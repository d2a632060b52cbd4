/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
import { mayModerate } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { emptyState, errorState, iconButton, spinner } from "../../ui/widgets.js";
import { accountButton } from "./account.js";
import { countButton } from "./lists.js";
import { startConversation } from "./new-conversation.js";
import { avatarOf, line, mark, PEERS_WATCHED_MAX, Reuse } from "./parts.js";
import { searchView } from "./search.js";

/** @typedef {{name: Word, has: (conversation: InboxItem) => boolean, none: Word, hint: Word}} Filter */

/** @type {[Filter, ...Filter[]]} */
const FILTERS = [
  {
    name: "filterAll",
    // A message that was not sent must not go unnoticed in the archive.
    has: ({ me, refusedCount }) => !me.archived || refusedCount > 0,
    none: "noConversations",
    hint: "noConversationsHint",
  },
  { name: "filterUnread", has: ({ me }) => me.unread_count > 0, none: "noUnread", hint: "noUnreadHint" },
  { name: "filterArchived", has: ({ me }) => me.archived, none: "noArchived", hint: "noArchivedHint" },
];

/** @param {Chat} chat */
export function sidebar(chat) {
  const { account, router, t } = chat;
  const { inbox } = chat.store;
  const [reuse, search] = [new Reuse(), searchView(chat)];
  let [filter] = FILTERS;
  const tabs = FILTERS.map((one) => {
    const onclick = () => {
      filter = one;
      chat.redraw();
    };
    return h("button", { type: "button", class: "chip", onclick }, t(one.name));
  });
  const filters = h("div", { class: "filters", role: "group", "aria-label": t("filters") }, tabs);
  const [list, footer] = [h("nav", { class: "list", "aria-label": t("conversations") }), h("footer")];
  const heading = chat.isEmbedded
    ? h("h2", {}, t("inbox"))
    : [h("img", { src: "ui/logo.svg", alt: "", width: 26, height: 26 }), h("h1", {}, t("product"))];
  const create = chat.may("create") && iconButton("plus", t("newConversation"), () => startConversation(chat));
  const pages = pageButtons(chat);
  const element = h(
    "div",
    { class: "sidebar" },
    h("header", { class: "bar" }, heading, pages.elements, create),
    chat.features.search && search.box,
    filters,
    list,
    search.element,
    account && footer,
  );

  /** @param {(conversation: InboxItem) => number} unreadOf */
  function rows(unreadOf) {
    const { conversations, isLoaded, isLoading, hasMore, error } = chat.read(inbox);
    const problem = error ?? (isLoaded ? undefined : chat.read(chat.store.connection).error);
    const onclick = () => (isLoaded ? inbox.loadMore() : chat.client.reconnect());
    const listed = conversations.filter(filter.has);
    const peers = listed.flatMap(({ peer }) => peer ?? []);
    const [names, watched] = [chat.distinctNames(peers), new Set(peers.slice(0, PEERS_WATCHED_MAX))];
    const shown = listed.map((one) => {
      const [title, isPresent] = [names.get(one.peer ?? ""), watched.has(one.peer ?? "") && chat.isPresent(one.peer)];
      return row(chat, reuse, one, { title: title ?? chat.titleOf(one), isPresent, unread: unreadOf(one) });
    });
    const ending = () => {
      if (problem) return errorState(t("conversationsFailed"), problem, onclick, chat.locale.wording);
      if (!isLoaded || isLoading) return spinner(t("loading"));
      if (hasMore) return h("button", { type: "button", class: "link more", onclick }, t("olderConversations"));
      return emptyState("chat", t(filter.none), t(filter.hint));
    };
    if (shown.length > 0 && !hasMore) return shown;
    return [...shown, reuse.get("ending", [problem, isLoaded, isLoading, hasMore, filter], ending)];
  }

  return {
    element,
    /** @param {(conversation: InboxItem) => number} unreadOf */
    draw(unreadOf) {
      pages.draw();
      filters.hidden = list.hidden = search.isOpen;
      for (const [at, tab] of tabs.entries()) tab.ariaPressed = String(FILTERS[at] === filter);
      arrange(list, rows(unreadOf));
      if (account) {
        const name = chat.nameOf(chat.me);
        arrange(footer, [reuse.get("account", [name], () => accountButton(chat, account, name))]);
      }
      reuse.finish();
      search.draw();
    },
    focusSearch: () => search.focus(),
    /** @param {number} step */
    openNeighbour(step) {
      const ids = inbox
        .getSnapshot()
        .conversations.filter(filter.has)
        .map(({ id }) => id);
      const neighbour = ids[ids.indexOf(router.current().conversation ?? "") + step];
      if (neighbour) router.go({ conversation: neighbour });
    },
  };
}

/**
 * The buttons that lead to the reports, the contacts and the directory.
 * @param {Chat} chat
 */
function pageButtons(chat) {
  const { router, store } = chat;
  const buttons = {
    reports: countButton(chat, "flag", "allReports", () => router.go({ page: "reports" })),
    contacts: countButton(chat, "people", "contacts", () => router.go({ page: "contacts" })),
    directory: countButton(chat, "compass", "directory", () => router.go({ page: "directory" })),
  };
  return {
    elements: Object.values(buttons).map(({ element }) => element),
    draw() {
      const { conversations, hasMore } = chat.read(store.inbox);
      const moderates = conversations.some(mayModerate);
      // The user may be an admin of a conversation that is not listed yet.
      const queue = moderates || hasMore ? chat.read(store.reports()) : undefined;
      buttons.reports.element.hidden = !moderates && !queue?.reports.length;
      buttons.reports.show(queue?.reports.length ?? 0, queue?.hasMore);
      buttons.contacts.show(chat.read(store.contacts).contacts.filter(({ state }) => state === "incoming").length);
      for (const [page, { element }] of Object.entries(buttons))
        element.ariaPressed = String(router.current().page === page);
    },
  };
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {InboxItem} conversation
 * @param {{title: string, isPresent: boolean, unread: number}} shown
 */
function row(chat, reuse, conversation, { title, isPresent, unread }) {
  const { locale, t } = chat;
  const { id, kind, last_message: last, me, refusedCount } = conversation;
  const isOpen = chat.router.current().conversation === id;
  const [isTyping, isBlocked] = [chat.read(chat.store.typing(id)).length > 0, chat.hasBlocked(conversation.peer)];
  const author = kind !== "direct" && last?.sender && chat.nameOf(last.sender);
  const time = locale.briefly(last?.created_at ?? conversation.created_at);
  const summary = reuse.text(`summary ${id}`, last ? locale.summaryOf(last) : t("noMessages"));
  const isOwn = last?.sender === chat.me;
  const preview = () => {
    if (isTyping) return h("span", { class: "line typing" }, t("typing"));
    const text = h("bdi", {}, summary);
    if (isOwn) return h("span", { class: "line" }, locale.parts("ownPreview", { text }));
    return h("span", { class: "line" }, author ? locale.parts("preview", { name: h("bdi", {}, author), text }) : text);
  };
  const badge = (/** @type {string} */ label, /** @type {string} */ text, isMuted = false) =>
    h("span", { class: isMuted ? "badge muted" : "badge", role: "img", "aria-label": label }, text);
  const marks = [refusedCount, me.muted, me.pinned, me.unread_mentions];
  const facts = [title, isOpen, isTyping, isBlocked, isPresent, isOwn, author, time, unread, ...marks];
  return reuse.get(`conversation ${id}`, facts, () =>
    chat.link(
      { conversation: id },
      { class: "item", "aria-current": isOpen },
      avatarOf(chat, conversation, isPresent),
      h(
        "span",
        { class: "lines" },
        h("span", {}, line("title", title), h("time", {}, time)),
        h(
          "span",
          { class: "quiet" },
          preview(),
          refusedCount > 0 && mark("alert", t("refusedCount", { count: refusedCount })),
          isBlocked && mark("block", t("blocked")),
          me.muted && mark("muted", t("muted")),
          me.pinned && mark("pin", t("pinnedToTop")),
          unread > 0 && me.unread_mentions > 0 && badge(t("mentionsYou"), "@"),
          unread > 0 &&
            badge(
              t("unreadCount", { count: unread }),
              unread > 99 ? `${locale.number(99)}+` : locale.number(unread),
              me.muted,
            ),
        ),
      ),
    ),
  );
}
