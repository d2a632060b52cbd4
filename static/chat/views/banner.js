/** @import { Store } from "../model/store.js" */
import { fill, h } from "../../ui/dom.js";
import { describe } from "../../ui/widgets.js";
import { counted } from "./format.js";

/**
 * Says when the connection is down, and what becomes of messages meanwhile.
 * @param {Store} store
 * @returns {import("./parts.js").View}
 */
export function banner(store) {
  const { client } = store;
  const text = h("span", { role: "status" });
  const onclick = () => (client.state === "closed" ? location.reload() : client.reconnect());
  const button = h("button", { type: "button", onclick });
  const element = h("div", { class: "banner" }, text, button);
  return {
    element,
    draw() {
      const [queued, isClosed] = [client.outgoing.length, client.state === "closed"];
      const fate =
        queued > 0
          ? `${counted(queued, "message")} queued, to be sent when you are back.`
          : "What you write is sent when you are back.";
      const news = isClosed ? `Disconnected. ${describe(store.problem)}` : `Offline, reconnecting. ${fate}`;
      element.hidden = !isClosed && client.state !== "offline";
      if (element.hidden || text.textContent === news) return;
      fill(text, news);
      fill(button, isClosed ? "Reload" : "Try now");
    },
  };
}
