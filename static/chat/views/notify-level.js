// Which messages cause a notification: the choice, and a conversation's own.

/** @import { NotifyLevel } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";

const LEVELS = /** @type {const} */ ([
  ["all", "levelAll"],
  ["mentions", "levelMentions"],
  ["none", "levelNone"],
]);

/** @param {Chat} chat */
export function hasNotifications({ features }) {
  return Boolean(features.push_providers?.length);
}

/**
 * @param {Chat} chat
 * @param {string} current
 */
export function levelOptions({ t }, current) {
  return LEVELS.map(([value, word]) => h("option", { value, selected: value === current }, t(word)));
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function editLevel(chat, id) {
  const { t } = chat;
  const { kind, me } = chat.conversation(id) ?? {};
  const current = me?.notify ?? "";
  const usual = h("option", { value: "" }, t("levelUsual"));
  const select = h("select", { class: "input" }, usual, levelOptions(chat, current));
  const submit = async () => {
    const notify = /** @type {NotifyLevel | ""} */ (select.value);
    if (notify !== current) await chat.store.updateSettings(id, { notify: notify || null });
  };
  chat.overlays.dialog(
    { title: t("notifications"), action: t("save"), submit },
    field(t("levelHere"), select),
    kind === "channel" && h("p", { class: "quiet" }, t("levelInChannel")),
    me?.muted && h("p", { class: "quiet" }, t("levelWhileMuted")),
  );
}
