/** @import { ChatEvent, Message } from "../../sdk/tidings.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { conceals } from "../model/amend.js";
import { linkToMessage } from "../route.js";
import { briefly, summaryOf } from "./format.js";
import { panelHeading } from "./panel.js";
import { line, Reuse } from "./parts.js";

const CHANGES_PINS = /^(message\.(pinned|unpinned|edited|recalled)|messages\.hidden|history\.cleared)$/;

/**
 * @param {Store} store
 * @param {Room} room
 * @returns {import("./parts.js").View}
 */
export function pinsView(store, room) {
  const [reuse, list] = [new Reuse(), h("div", { class: "list" })];
  /** @type {{pins?: Message[], problem?: unknown}} */
  let state = {};
  let loads = 0;
  let isLoading = false;

  async function load() {
    const own = ++loads;
    isLoading = true;
    const answer = await store.client.listPins(room.id, { limit: 200 }).then(
      (page) => ({ pins: page.items }),
      (problem) => ({ problem }),
    );
    if (own === loads) [state, isLoading] = [answer, false];
    store.changed();
  }

  /** @param {Message} pin */
  function row(pin) {
    const name = store.people.name(pin.sender);
    return reuse.get(pin.seq, [pin, name], () => {
      const heading = h("span", {}, line("title", name), h("time", {}, briefly(pin.created_at)));
      return h(
        "a",
        { class: "item", href: linkToMessage(pin) },
        h("span", { class: "lines" }, heading, h("span", { class: "excerpt quiet", dir: "auto" }, summaryOf(pin))),
      );
    });
  }

  function standIn() {
    if (state.problem) return errorState("The pins cannot be loaded", state.problem, load);
    return state.pins
      ? emptyState(
          "pin",
          "Nothing is pinned",
          "Pin a message from its menu to keep it at hand. In a group, admins can.",
        )
      : spinner("Loading");
  }

  /** @param {ChatEvent} event */
  function listener(event) {
    if (event.conversation_id !== room.id) return;
    state.pins &&= state.pins.filter((pin) => !conceals(event, pin.seq));
    // An answer that is on its way may predate an expiry.
    if (CHANGES_PINS.test(event.type) || (isLoading && event.type === "history.expired")) load();
  }

  store.listeners.add(listener);
  load();
  return {
    element: h(
      "aside",
      { class: "pane panel", "aria-label": "Pinned messages" },
      panelHeading(room, "Pinned messages"),
      list,
    ),
    close: () => store.listeners.delete(listener),
    draw() {
      state.pins &&= state.pins.filter((pin) => !store.expiry.isOver(pin));
      arrange(list, state.pins?.length ? state.pins.map(row) : [reuse.get("stand-in", [state], standIn)]);
      reuse.finish();
    },
  };
}
