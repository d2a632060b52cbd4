/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { arrange, h } from "../../ui/dom.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { routeTo } from "../route.js";
import { panel } from "./panel.js";
import { line, Reuse } from "./parts.js";

/**
 * @param {Chat} chat
 * @param {string} id
 * @returns {import("./parts.js").View}
 */
export function pinsView(chat, id) {
  const { locale, t } = chat;
  const [reuse, list] = [new Reuse(), h("div", { class: "list" })];
  const source = chat.store.pins(id);

  /** @param {Message} pin */
  function row(pin) {
    const [name, time] = [chat.nameOf(pin.sender), locale.briefly(pin.created_at)];
    const text = reuse.text(`text ${pin.seq}`, locale.summaryOf(pin));
    return reuse.get(pin.seq, [name, time], () => {
      const heading = h("span", {}, line("title", name), h("time", {}, time));
      const excerpt = h("span", { class: "excerpt quiet" }, line("", text));
      return chat.link(routeTo(pin), { class: "item" }, h("span", { class: "lines" }, heading, excerpt));
    });
  }

  return {
    ...panel(chat, id, "pins", "closePins", list),
    draw() {
      const { messages, isLoaded, error } = chat.read(source);
      const placeholder = () => {
        if (error) return errorState(t("pinsFailed"), error, () => source.retry(), locale.wording);
        return isLoaded ? emptyState("pin", t("noPins"), t("noPinsHint")) : spinner(t("loading"));
      };
      arrange(
        list,
        messages.length > 0 ? messages.map(row) : [reuse.get("placeholder", [isLoaded, error], placeholder)],
      );
      reuse.finish();
    },
  };
}
