/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { checkSize, LocalizedError, meaning } from "../errors.js";

/**
 * Asks why, and reports the message.
 * @param {Chat} chat
 * @param {Message} message
 */
export function reportMessage(chat, message) {
  const { features, locale, overlays, store, t } = chat;
  const input = h("textarea", { class: "input", rows: 3, dir: "auto", required: true });
  const submit = async () => {
    const reason = input.value.trim();
    if (!reason) throw new LocalizedError("errorNoReason");
    checkSize(locale, "errorReasonTooLong", reason, features.reason_bytes ?? Infinity);
    await store.report(message, reason).catch(meaning({ conflict: "errorWasRecalled" }));
    overlays.toast(t("reported"));
  };
  const isDirect = chat.conversation(message.conversation_id)?.kind === "direct";
  overlays.dialog(
    { title: t("reportQuestion"), action: t("report"), submit },
    field(t("reportReason"), input),
    h("p", { class: "quiet" }, t(isDirect ? "reportOutcomeDirect" : "reportOutcome")),
  );
}
