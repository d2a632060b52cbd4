// The frame: the sidebar, the open conversation, its side panel, and the banner above them.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Route } from "../route.js" */
/** @import { Chat } from "./chat.js" */
/** @import { View } from "./parts.js" */
import { mayInvite, mayModerate } from "../../sdk/store.js";
import { arrange, fill, h } from "../../ui/dom.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { banner } from "./banner.js";
import { bansView } from "./bans.js";
import { contactsView } from "./contacts.js";
import { conversationView, threadView } from "./conversation.js";
import { detailsView } from "./details.js";
import { directoryView } from "./directory.js";
import { invitationView } from "./invitation.js";
import { invitesView } from "./invites.js";
import { focusedNear, isComposing, Reuse } from "./parts.js";
import { pinsView } from "./pins.js";
import { reportsView } from "./reports.js";
import { sidebar } from "./sidebar.js";

/** "Today" and the time left for a recall change with no event. */
const CLOCK_MS = 60_000;

/** @type {Map<string | undefined, (chat: Chat) => View>} */
const PAGES = new Map([
  ["directory", directoryView],
  ["contacts", contactsView],
  ["reports", reportsView],
]);

/** Holds one view at a time, and keeps it for as long as it shows the same thing. */
class Slot {
  /** @type {unknown[]} */
  #key = [];
  /** @type {View | undefined} */
  view;

  /**
   * @param {unknown[]} key
   * @param {() => View | undefined} make
   * @returns {boolean} Whether the view is new.
   */
  show(key, make) {
    if (key.length === this.#key.length && key.every((part, at) => part === this.#key[at])) return false;
    this.view?.close?.();
    this.#key = key;
    this.view = make();
    return true;
  }
}

/**
 * Fills `chat.element`, and keeps it current until `chat.signal` aborts.
 * @param {Chat} chat
 * @param {{restart: () => void, onUnread: (total: number) => void}} handlers
 */
export function showApp(chat, { restart, onUnread }) {
  const { router, signal, store } = chat;
  const side = chat.isSingle ? undefined : sidebar(chat);
  const [notice, main, panel] = [banner(chat, restart), new Slot(), new Slot()];
  const columns = h("div", { class: "columns" });
  fill(chat.content, notice.element, columns);
  // On a host page, only a move of the user's may take the focus.
  let mayFocus = !chat.isEmbedded;

  chat.onDraw = () => {
    const route = router.current();
    const conversation = route.conversation ? chat.conversation(route.conversation) : undefined;
    const id = conversation?.id;
    const isNewMain = main.show([route.conversation, id, route.page, route.invite], () => mainFor(chat, id, route));
    // They were about another conversation, or one that the user has lost.
    if (isNewMain) chat.overlays.closeAll();
    const isAllowed = conversation && isPanelAllowed(chat, conversation, route);
    const isNewPanel = panel.show([id, route.thread ?? route.panel, isAllowed], () =>
      id && isAllowed ? panelFor(chat, id, route) : undefined,
    );
    const hasMain = route.conversation || route.invite || PAGES.has(route.page);
    columns.dataset.front = panel.view ? "panel" : hasMain ? "main" : "sidebar";
    arrange(
      columns,
      [side, main.view, panel.view].flatMap((view) => view?.element ?? []),
    );
    if (id && route.at) {
      (route.thread ? panel : main).view?.jumpTo?.(route.at, mayFocus);
      // A jump is done once, so that the same link works again.
      router.replace({ ...route, at: undefined });
    }
    for (const view of [notice, main.view, panel.view]) view?.draw();
    // Or its badge would flash for each message, until the read mark has moved.
    const unreadOf = (/** @type {InboxItem} */ one) =>
      one.id === id && main.view?.isBeingRead?.() ? 0 : one.me.unread_count;
    side?.draw(unreadOf);

    if (mayFocus && (isNewMain || isNewPanel)) takeFocus(chat, panel.view ?? main.view);
    if (chat.isEmbedded && (id || !route.conversation)) mayFocus = false;
    const own = conversation ? unreadOf(conversation) : 0;
    const beingRead = conversation && !conversation.me.muted ? conversation.me.unread_count - own : 0;
    onUnread(side ? Math.max(chat.read(store.inbox).unread.messages - beingRead, 0) : own);
  };
  router.listen(() => {
    mayFocus = true;
    chat.draw();
  }, signal);
  document.addEventListener("visibilitychange", chat.redraw, { signal });
  const clock = setInterval(chat.redraw, CLOCK_MS);
  signal.addEventListener("abort", () => {
    clearInterval(clock);
    for (const slot of [main, panel]) slot.view?.close?.();
  });
  listen(chat, side, () => panel.view !== undefined);
  chat.draw();
  return {
    /** For after the frame has been moved in the document, which loses each scroll position. */
    restore() {
      for (const slot of [main, panel]) slot.view?.restore?.();
    },
  };
}

/**
 * @param {Chat} chat
 * @param {View | undefined} view
 */
function takeFocus({ element, isEmbedded }, view) {
  const isInside = element.contains(focusedNear(element));
  if (!isInside && document.activeElement !== document.body) return;
  view?.focus?.();
  // What had the focus may have gone, and the keys must still arrive.
  if (isEmbedded && !focusedNear(element)?.checkVisibility()) element.focus({ preventScroll: true });
}

/**
 * Handles keys and stray drops: those of the whole window on the server's own page, and only its own on a host page.
 * @param {Chat} chat
 * @param {ReturnType<typeof sidebar> | undefined} side
 * @param {() => boolean} hasPanel
 */
function listen({ element, features, isEmbedded, overlays, router, signal }, side, hasPanel) {
  /** @type {GlobalEventHandlers} */
  const scope = isEmbedded ? element : window;
  // Or a file that misses the conversation would replace the page.
  for (const type of /** @type {const} */ (["dragover", "drop"])) {
    scope.addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(), {
      signal,
    });
  }
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    if (event.defaultPrevented || isComposing(event) || overlays.hasMenu) return;
    const step = event.altKey && { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (overlays.hasDialog && event.key === "Escape") overlays.closeDialog();
    else if (overlays.hasDialog) return;
    else if (step && side) side.openNeighbour(step);
    else if (event.key === "k" && (event.ctrlKey || event.metaKey) && side && features.search) side.focusSearch();
    else if (event.key === "Escape" && hasPanel()) router.go({ conversation: router.current().conversation });
    else return;
    event.preventDefault();
  };
  scope.addEventListener("keydown", onKey, { signal });
}

/**
 * @param {Chat} chat
 * @param {string | undefined} id The route's conversation, if the user is in it.
 * @param {Route} route
 */
function mainFor(chat, id, { conversation, invite, page }) {
  if (conversation) return id ? conversationView(chat, id) : emptyPane(chat, conversation);
  if (invite) return invitationView(chat, invite);
  return PAGES.get(page)?.(chat) ?? emptyPane(chat, undefined);
}

/**
 * An admin's panel closes when they lose the role.
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {Route} route
 */
function isPanelAllowed({ features }, conversation, { panel }) {
  if (panel === "invites") return mayInvite(conversation, features);
  return (panel !== "reports" && panel !== "bans") || mayModerate(conversation);
}

/**
 * @param {Chat} chat
 * @param {string} id
 * @param {Route} route
 */
function panelFor(chat, id, { thread, panel }) {
  if (thread) return threadView(chat, id, thread);
  if (panel === "details") return detailsView(chat, id);
  if (panel === "invites") return invitesView(chat, id);
  if (panel === "reports") return reportsView(chat, id);
  if (panel === "bans") return bansView(chat, id);
  return panel === "pins" ? pinsView(chat, id) : undefined;
}

/**
 * The main pane while no conversation is open.
 * @param {Chat} chat
 * @param {string | undefined} id
 * @returns {View}
 */
function emptyPane(chat, id) {
  const { store, t } = chat;
  const [element, reuse] = [chat.mainPane(), new Reuse()];
  const back = !chat.isSingle && chat.link({}, { class: "button" }, t("allConversations"));

  /** @param {string} id */
  function missing(id) {
    const source = store.conversation(id);
    const { isLoaded, error } = chat.read(source);
    return reuse.get("missing", [isLoaded, error], () => {
      const title = t("conversationUnavailable");
      if (!error && !isLoaded) return spinner(t("loading"));
      if (!error) return h("div", { role: "alert" }, emptyState("alert", title, t("errorNoConversation"), back));
      const state = errorState(title, error, () => source.retry(), chat.locale.wording);
      state.firstElementChild?.append(back || "");
      return state;
    });
  }

  function welcome() {
    const { isLoaded, conversations } = chat.read(store.inbox);
    const [only, second] = conversations;
    const isFirstVisit = chat.features.demo && !chat.isEmbedded && location.href.endsWith("/");
    if (isFirstVisit && only && !second) chat.router.go({ conversation: only.id });
    const hint = only ? t("nothingOpenHint") : undefined;
    return isLoaded ? [reuse.get("welcome", [hint], () => emptyState("chat", t("nothingOpen"), hint))] : [];
  }

  return {
    element,
    draw() {
      arrange(element, id ? [missing(id)] : welcome());
      reuse.finish();
    },
  };
}
