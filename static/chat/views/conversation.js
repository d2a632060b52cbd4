// A conversation, and a thread in it: each a heading, a log and a composer.

/** @import { Joined } from "../model/conversations.js" */
/** @import { History } from "../model/history.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { currentRoute, go } from "../route.js";
import { Composer } from "./composer.js";
import { briefly, counted, isolated } from "./format.js";
import { Log } from "./log.js";
import { boxOf, openMenu } from "./menu.js";
import { panelHeading } from "./panel.js";
import { avatarOf, confirm, line, Reuse } from "./parts.js";

/**
 * @param {Store} store
 * @param {Room} room
 */
export function conversationView(store, room) {
  const [reuse, who] = [new Reuse(), h("div", { class: "who" })];
  const toggle = (/** @type {string} */ panel) => () =>
    go({ conversation: room.id, panel: currentRoute().panel === panel ? undefined : panel });
  const panels = {
    pins: iconButton("pin", "Pinned messages", toggle("pins")),
    details: iconButton("info", "Details", toggle("details")),
  };
  const back = iconButton("back", "All conversations", () => go({}));
  back.classList.add("back");
  const more = iconButton("more", "Conversation menu", (event) => openOwnSettings(boxOf(event), store, room));
  const body = talk(
    store,
    room,
    room.main,
    h("main", { class: "pane" }, h("header", { class: "bar" }, back, who, Object.values(panels), more)),
  );
  return {
    ...body,
    draw() {
      const conversation = store.conversations.get(room.id);
      if (!conversation) return;
      const [title, status] = [store.people.title(conversation), statusOf(store, room, conversation)];
      const heading = () =>
        h(
          "div",
          { class: "lines" },
          h("h2", {}, line("", title)),
          h("span", { class: "quiet" }, h("span", { class: "line" }, status)),
        );
      arrange(who, [
        reuse.get("avatar", [title, status], () => avatarOf(store.people, conversation)),
        reuse.get("heading", [title, status], heading),
      ]);
      reuse.finish();
      for (const [panel, button] of Object.entries(panels)) button.ariaPressed = String(currentRoute().panel === panel);
      body.draw();
    },
  };
}

/**
 * @param {Store} store
 * @param {Room} room
 * @param {number} root
 */
export function threadView(store, room, root) {
  return talk(
    store,
    room,
    room.thread(root),
    h("aside", { class: "pane panel", "aria-label": "Thread" }, panelHeading(room, "Thread")),
  );
}

/**
 * Adds the log and the composer to a pane, which takes dropped files.
 * @param {Store} store
 * @param {Room} room
 * @param {History} history
 * @param {HTMLElement} element
 */
function talk(store, room, history, element) {
  /** @type {Composer} */
  const composer = new Composer(store, room, history, () => log.showLatest());
  const log = new Log({ store, room, history, composer });
  element.append(log.element, composer.element);
  element.addEventListener("dragover", (event) =>
    element.classList.toggle("dropping", event.dataTransfer?.types.includes("Files")),
  );
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", (event) => {
    element.classList.remove("dropping");
    composer.attach(event.dataTransfer?.files ?? []);
  });
  // On a phone it would raise the keyboard over what there is to read.
  if (matchMedia("(pointer: fine)").matches) queueMicrotask(() => composer.focus());
  return {
    element,
    jumpTo: (/** @type {number} */ seq) => log.jumpTo(seq),
    isBeingRead: () => log.isBeingRead,
    close: () => log.close(),
    draw() {
      composer.draw();
      log.draw();
    },
  };
}

/**
 * @param {Store} store
 * @param {Room} room
 * @param {Joined} conversation
 */
function statusOf({ people, typing }, room, conversation) {
  const [typist, ...others] = typing.in(room.id);
  if (typist)
    return others.length > 0
      ? `${others.length + 1} people are typing…`
      : `${isolated(people.name(typist))} is typing…`;
  const peer = people.peer(conversation);
  if (peer) {
    const seen = people.presence.get(peer);
    if (people.isOnline(peer)) return "Online";
    return seen?.last_seen_at && !seen.online ? `Last seen ${briefly(seen.last_seen_at)}` : "Direct conversation";
  }
  const members = counted(conversation.member_count, "member");
  if (conversation.kind === "channel") return `Channel, ${members}`;
  const online = room.roster.others.filter((user) => people.isOnline(user)).length;
  return online > 0 ? `${members}, ${online + 1} online` : members;
}

/**
 * @param {DOMRect} anchor
 * @param {Store} store
 * @param {Room} room
 */
function openOwnSettings(anchor, { client, conversations }, { id }) {
  const { muted, pinned, archived } = conversations.get(id)?.me ?? {};
  const clear = () =>
    confirm("Clear", "the history", "Every message so far is hidden from you for good. The others keep theirs.", () =>
      client.clearHistory(id),
    );
  openMenu(anchor, "Conversation", [
    { label: muted ? "Unmute" : "Mute", run: () => client.updateSettings(id, { muted: !muted }) },
    {
      label: pinned ? "Unpin from the top" : "Pin to the top",
      run: () => client.updateSettings(id, { pinned: !pinned }),
    },
    { label: archived ? "Unarchive" : "Archive", run: () => client.updateSettings(id, { archived: !archived }) },
    { label: "Clear history", run: clear, danger: true },
  ]);
}
