/** @import { Chat } from "./chat.js" */
import { fill, h } from "../../ui/dom.js";

/**
 * Says when the connection is down, and what becomes of messages meanwhile.
 * @param {Chat} chat
 * @param {() => void} restart
 * @returns {import("./parts.js").View}
 */
export function banner(chat, restart) {
  const { client, store, t } = chat;
  const text = h("span", { role: "status" });
  const onclick = () => (client.state === "closed" ? restart() : client.reconnect());
  const button = h("button", { type: "button", onclick });
  const element = h("div", { class: "banner" }, text, button);
  return {
    element,
    draw() {
      const { state, error } = chat.read(store.connection);
      const count = chat.read(store.unsent).filter((unsent) => !unsent.error).length;
      const isClosed = state === "closed";
      element.hidden = !isClosed && state !== "offline";
      if (element.hidden) return;
      const news = isClosed
        ? t("disconnected", { reason: chat.locale.describe(error) })
        : t(count > 0 ? "offlineWithQueue" : "offline", { count });
      if (text.textContent === news) return;
      fill(text, news);
      fill(button, t(isClosed ? "reconnect" : "tryNow"));
    },
  };
}
