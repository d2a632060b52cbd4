// The frame: the sidebar, the open conversation, its side panel, and the banner above them.

/** @import { Joined } from "../model/conversations.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
/** @import { View } from "./parts.js" */
import { arrange, fill, h } from "../../ui/dom.js";
import { describe, emptyState, spinner } from "../../ui/widgets.js";
import { currentRoute, forgetJump, go } from "../route.js";
import { banner } from "./banner.js";
import { conversationView, threadView } from "./conversation.js";
import { detailsView } from "./details.js";
import { isComposing } from "./parts.js";
import { pinsView } from "./pins.js";
import { sidebar } from "./sidebar.js";

/** Holds one view at a time, and keeps it for as long as it shows the same thing. */
class Slot {
  /** @type {unknown[]} */
  #key = [];
  /** @type {(View & {jumpTo?: (seq: number) => void, isBeingRead?: () => boolean}) | undefined} */
  view;

  /**
   * @param {unknown[]} key
   * @param {() => View | undefined} make
   */
  show(key, make) {
    if (key.length === this.#key.length && key.every((part, at) => part === this.#key[at])) return;
    this.view?.close?.();
    this.#key = key;
    this.view = make();
  }
}

/**
 * @param {Store} store
 * @param {() => void} signOut
 * @param {AbortSignal} signal Ends it.
 */
export function showApp(store, signOut, signal) {
  const [side, notice, main, panel] = [sidebar(store, signOut), banner(store), new Slot(), new Slot()];
  const columns = h("div", { class: "columns" });
  fill(document.body, h("div", { class: "app" }, notice.element, columns));

  const draw = () => {
    if (signal.aborted) return;
    store.dropExpired();
    const route = currentRoute();
    const conversation = store.conversations.get(route.conversation ?? "");
    const room = conversation && store.room(conversation.id);
    const { isLoaded } = store.conversations;
    main.show([room ?? route.conversation, isLoaded], () =>
      room ? conversationView(store, room) : vacancy(store, route.conversation),
    );
    panel.show([room, route.thread ?? route.panel], () => room && panelFor(store, room, route));
    columns.dataset.front = panel.view ? "panel" : route.conversation ? "main" : "sidebar";
    const views = [side, main.view, panel.view].flatMap((view) => view ?? []);
    arrange(
      columns,
      views.map((view) => view.element),
    );
    if (room && route.at) {
      (route.thread ? panel : main).view?.jumpTo?.(route.at);
      forgetJump();
    }
    for (const view of [notice, main.view, panel.view]) view?.draw();
    // Or its badge would flash for each message, until the read mark has been to the server and back.
    const unreadOf = (/** @type {Joined} */ one) =>
      one === conversation && main.view?.isBeingRead?.() ? 0 : one.me.unread_count;
    side.draw(unreadOf);

    const { all } = store.conversations;
    const members = conversation?.kind === "channel" ? [] : (room?.roster.others.slice(0, 100) ?? []);
    store.people.watch([...members, ...all.flatMap((one) => store.people.peer(one) ?? [])]);
    const unread = all.reduce((sum, one) => sum + (one.me.muted ? 0 : unreadOf(one)), 0);
    document.title = unread > 0 ? `(${unread}) Tidings` : "Tidings";
  };
  store.onChange = draw;
  addEventListener("hashchange", draw, { signal });
  for (const type of ["focus", "resize"]) addEventListener(type, store.changed, { signal });
  document.addEventListener("visibilitychange", store.changed, { signal });
  // Or a file that misses the conversation would replace the page.
  for (const type of /** @type {const} */ (["dragover", "drop"])) {
    addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(), {
      signal,
    });
  }
  addEventListener(
    "keydown",
    (event) => {
      if (event.defaultPrevented || isComposing(event) || document.querySelector("dialog, .menu")) return;
      const step = event.altKey && { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (step) side.openNeighbour(step);
      else if (event.key === "k" && (event.ctrlKey || event.metaKey)) side.focusSearch();
      else if (event.key === "Escape" && panel.view) go({ conversation: currentRoute().conversation });
      else return;
      event.preventDefault();
    },
    { signal },
  );
  draw();
}

/**
 * @param {Store} store
 * @param {Room} room
 * @param {import("../route.js").Route} route
 */
function panelFor(store, room, { thread, panel }) {
  if (thread) return threadView(store, room, thread);
  if (panel === "details") return detailsView(store, room);
  return panel === "pins" ? pinsView(store, room) : undefined;
}

/**
 * What stands where no conversation is open. One that is named may only be beyond the pages that are loaded.
 * @param {Store} store
 * @param {string | undefined} id
 * @returns {View}
 */
function vacancy({ client, conversations, features }, id) {
  const element = h("main", { class: "pane vacant" });
  const view = { element, draw() {} };
  if (!conversations.isLoaded) return view;
  if (id === undefined) {
    fill(
      element,
      emptyState("chat", "Your conversations live here", "Choose one, or start a new one with the + button."),
    );
    const [only, second] = conversations.all;
    if (features.demo && only && !second && location.href.endsWith("/")) go({ conversation: only.id });
    return view;
  }
  fill(element, spinner("Opening the conversation"));
  const back = h("a", { class: "button", href: "#" }, "All conversations");
  client.getConversation(id).then(
    (conversation) => conversations.adopt(conversation),
    (error) => {
      const why = error.isPassing ? describe(error) : "You are not a member, or it has been dissolved.";
      fill(element, emptyState("alert", "This conversation is not available", why, back));
    },
  );
  return view;
}
