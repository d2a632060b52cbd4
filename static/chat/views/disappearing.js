// Disappearing messages: the setting, and what shows that it is on.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Joined } from "../model/conversations.js" */
/** @import { Store } from "../model/store.js" */
import { h } from "../../ui/dom.js";
import { field, openDialog } from "../../ui/widgets.js";
import { isAdmin } from "../model/conversations.js";
import { dayOf, durationOf, timeOf } from "./format.js";

const OFFERED_SECONDS = [30, 300, 3600, 86_400, 7 * 86_400, 30 * 86_400];

/**
 * Without `users_may.recall`, the server lets no user change the setting, not even to turn it off.
 * @param {Store} store
 * @param {Joined} conversation
 */
export function maySetLifetime(store, conversation) {
  return store.may("recall") && (conversation.kind === "direct" || isAdmin(conversation));
}

/**
 * @param {Store} store
 * @param {string} id
 */
export function editLifetime(store, id) {
  const current = store.conversations.get(id)?.message_ttl_seconds ?? 0;
  const kept = store.features.message_seconds || Infinity;
  const offered = OFFERED_SECONDS.filter((seconds) => seconds < kept);
  const options = [...new Set([0, current, ...offered])]
    .sort((a, b) => a - b)
    .map((value) => h("option", { value, selected: value === current }, value ? `After ${durationOf(value)}` : "Off"));
  const select = h("select", { class: "input" }, options);
  const submit = async () => {
    const chosen = Number(select.value);
    // Or it would undo somebody else's change.
    if (chosen !== current) await store.client.updateConversation(id, { message_ttl_seconds: chosen || null });
  };
  openDialog(
    { title: "Disappearing messages", action: "Save", submit },
    field("New messages disappear", select),
    h("p", { class: "quiet" }, "They are deleted for everyone, read or not. Earlier messages are not affected."),
  );
}

/**
 * What becomes of a new message, if the conversation makes it disappear.
 * @param {Store} store
 * @param {Joined | undefined} conversation
 */
export function lifetimeNotice({ features }, conversation) {
  const seconds = conversation?.message_ttl_seconds;
  if (!seconds) return undefined;
  return `New messages disappear after ${durationOf(Math.min(seconds, features.message_seconds || Infinity))}.`;
}

/**
 * When a message disappears, unless that is only when the server deletes every message.
 * @param {Store} store
 * @param {Message} message
 */
export function expiryLabel({ features }, { created_at, expires_at }) {
  if (!expires_at) return undefined;
  const isEarly = Date.parse(expires_at) - Date.parse(created_at) < (features.message_seconds || Infinity) * 1000;
  return isEarly ? `Disappears: ${dayOf(expires_at)}, ${timeOf(expires_at)}` : undefined;
}
