/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError } from "../errors.js";
import { peoplePicker } from "./people-picker.js";

/** @param {Chat} chat */
export function startConversation(chat) {
  const { t } = chat;
  const picker = peoplePicker(chat, [chat.me]);
  const name = h("input", { class: "input", dir: "auto", placeholder: t("groupNameHint") });
  const channel = h("input", { type: "checkbox" });
  const open = h("input", { type: "checkbox" });
  /** @type {Map<string, string>} A key for each request, so that a second try makes no second group. */
  const keys = new Map();
  const submit = async () => {
    const [members, title] = [await picker.chosen(), name.value.trim() || null];
    if (open.checked && !title) throw new LocalizedError("errorOpenNeedsName");
    if (members.length === 0 && !title) throw new LocalizedError("errorNobodyNorName");
    const kind = channel.checked ? "channel" : members.length === 1 && !title ? "direct" : "group";
    const request = JSON.stringify([kind, members, title, open.checked]);
    keys.set(request, keys.get(request) ?? crypto.getRandomValues(new Uint32Array(3)).join("-"));
    const { id } = await chat.client
      .createConversation({
        kind,
        members,
        name: title,
        ...(open.checked && { join: "open" }),
        client_id: keys.get(request),
      })
      .catch(picker.explain);
    if (!chat.signal.aborted) chat.router.go({ conversation: id });
  };
  chat.overlays.dialog(
    { title: t("newConversation"), action: t("start"), submit, draw: picker.draw },
    picker.element,
    field(t("groupName"), name),
    h("label", { class: "check" }, channel, t("asChannel")),
    chat.may("add_members") && h("label", { class: "check" }, open, t("asOpen")),
  );
}
