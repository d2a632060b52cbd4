// Disappearing messages: the setting, and what shows that it is on.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { isAdmin } from "../../sdk/store.js";
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { durationSelect } from "./choices.js";

const OFFERED_SECONDS = [30, 300, 3600, 86_400, 7 * 86_400, 30 * 86_400];

/**
 * Without `users_may.recall`, the server lets no user change the setting, not even to turn it off.
 * @param {Chat} chat
 * @param {InboxItem} conversation
 */
export function maySetLifetime(chat, conversation) {
  return (
    chat.may("recall") && (conversation.kind === "direct" ? !chat.hasBlocked(conversation.peer) : isAdmin(conversation))
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function editLifetime(chat, id) {
  const { locale, t } = chat;
  const current = chat.conversation(id)?.message_ttl_seconds ?? 0;
  const offered = OFFERED_SECONDS.filter((seconds) => seconds < (chat.features.message_seconds || Infinity));
  const select = durationSelect(offered, current, t("disappearNever"), (seconds) =>
    t("disappearAfter", { duration: locale.durationOf(seconds) }),
  );
  const submit = async () => {
    const chosen = Number(select.value);
    // Or it would undo somebody else's change.
    if (chosen !== current) await chat.client.updateConversation(id, { message_ttl_seconds: chosen || null });
  };
  chat.overlays.dialog(
    { title: t("disappearing"), action: t("save"), submit },
    field(t("disappearWhen"), select),
    h("p", { class: "quiet" }, t("disappearOutcome")),
  );
}

/**
 * What becomes of a new message, if the conversation makes it disappear.
 * @param {Chat} chat
 * @param {InboxItem | undefined} conversation
 */
export function lifetimeNotice({ features, locale, t }, conversation) {
  const seconds = conversation?.message_ttl_seconds;
  if (!seconds) return undefined;
  return t("disappearNotice", { duration: locale.durationOf(Math.min(seconds, features.message_seconds || Infinity)) });
}

/**
 * When a message disappears, unless that is only when the server deletes every message.
 * @param {Chat} chat
 * @param {Message} message
 */
export function expiryLabel({ features, locale, t }, { created_at, expires_at }) {
  if (!expires_at) return undefined;
  const isEarly = Date.parse(expires_at) - Date.parse(created_at) < (features.message_seconds || Infinity) * 1000;
  return isEarly ? t("disappearsAt", { day: locale.dayOf(expires_at), time: locale.timeOf(expires_at) }) : undefined;
}
