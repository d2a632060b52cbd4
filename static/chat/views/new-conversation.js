/** @import { Store } from "../model/store.js" */
import { h } from "../../ui/dom.js";
import { field, openDialog } from "../../ui/widgets.js";
import { go } from "../route.js";
import { explainBlock, peoplePicker } from "./people-picker.js";

/** @param {Store} store */
export function startConversation(store) {
  const picker = peoplePicker(store, [store.me]);
  const name = h("input", { class: "input", dir: "auto", placeholder: "Leave it empty to talk to one person" });
  const channel = h("input", { type: "checkbox" });
  /** @type {Map<string, string>} A key for each request, so that a second try makes no second group. */
  const keys = new Map();
  const submit = async () => {
    const [members, title] = [picker.chosen(), name.value.trim() || null];
    if (members.length === 0 && !title) throw new Error("choose somebody, or give the group a name");
    const kind = channel.checked ? "channel" : members.length === 1 && !title ? "direct" : "group";
    const request = JSON.stringify([kind, members, title]);
    keys.set(request, keys.get(request) ?? crypto.getRandomValues(new Uint32Array(3)).join("-"));
    const created = store.client.createConversation({
      kind,
      members,
      name: title,
      client_id: keys.get(request),
    });
    // A block of either bars a direct conversation, and the server says so.
    const conversation = await (kind === "direct" ? created : created.catch(explainBlock));
    store.conversations.adopt(conversation);
    go({ conversation: conversation.id });
  };
  openDialog(
    { title: "New conversation", action: "Start", submit },
    picker.element,
    field("Group name", name),
    h("label", { class: "check" }, channel, "A channel: any size, without read marks"),
  );
}
