// Push notifications in an operator's words: what became of one, and the state of a device's token.

/** @import { NotificationOutcome, PushProvider, PushState } from "../sdk/tidings.js" */
import { h } from "../ui/dom.js";
import { badge, quiet } from "./parts.js";

/** @type {Record<PushProvider, string>} */
export const PROVIDERS = { apns: "APNs", fcm: "FCM", expo: "Expo", web: "Web Push" };

const STATES = /** @type {const} */ ({
  accepted: ["good", "accepted"],
  pending: ["warn", "pending"],
  suppressed: ["idle", "not sent"],
  failed: ["bad", "failed"],
});

/** Where the server has stored no outcome, it goes by the device's token as it is now, so those reasons claim less. */
const REASONS = new Map(
  Object.entries({
    own_message: "It is the user’s own message.",
    silent: "The message was sent as silent.",
    no_token: "The device has no push token.",
    provider_off: "The provider of its token is not set up.",
    registered_later: "The device had no token then, or its provider was not set up yet.",
    not_mentioned:
      "A channel notifies only those who are mentioned. The user was not, or the device had no token then.",
    expired: "The message had expired.",
    left: "The user was no longer a member, or the conversation or the message was gone.",
    recalled: "The message had been recalled.",
    hidden: "The user could not see the message, as after hiding or clearing it.",
    banned: "The user was banned.",
    blocked: "The user had blocked the sender.",
    read: "The user had already read it.",
    seen: "An app of the user’s had acknowledged it, and had not said that it was in the background.",
    muted: "The user had muted the conversation.",
    level: "The user’s notification level, or their level for this conversation, left it out.",
    paused: "The user had paused notifications.",
    quiet_hours: "It fell in the user’s quiet hours.",
    token_disabled: "The device’s token was disabled.",
    signed_out: "The login that registered the token had ended.",
    replaced: "The notification of a later message in this conversation took its place.",
  }),
);

/** @param {NotificationOutcome} outcome */
export function outcomeBadge({ state }) {
  const [tone, label] = STATES[state];
  return badge(tone, label);
}

/** @param {NotificationOutcome} outcome */
export function explainOutcome({ state, reason }) {
  // A provider's code is shown as it came, so that it can be looked up.
  const cause = h("code", {}, reason);
  switch (state) {
    case "accepted":
      return h("p", {}, "The provider accepted it. Whether the device showed it is not known.");
    case "suppressed":
      return h("p", {}, REASONS.get(reason ?? "") ?? cause);
    case "pending":
      return h("p", {}, reason ? ["It will be tried again. The last error: ", cause] : "It is not decided yet.");
    default:
      return h("p", {}, reason ? ["The provider’s answer, or the error: ", cause] : "The server gave up on it.");
  }
}

/**
 * The foot of a device in a message's path.
 * @param {NotificationOutcome | undefined} outcome
 * @param {PushState | undefined} token
 */
export function notificationPart(outcome, token) {
  if (!outcome && !token) return null;
  return h(
    "div",
    { class: "notification" },
    h("header", {}, h("strong", {}, "Notification"), outcome && outcomeBadge(outcome)),
    outcome ? explainOutcome(outcome) : h("p", {}, "There is no record: it is too old, or no provider is set up."),
    token && tokenLine(token),
  );
}

/** @param {PushState} token */
export function tokenLine({ provider, disabled_reason }) {
  if (!disabled_reason) return quiet(`It now has a token for ${PROVIDERS[provider]}.`);
  const text = `Its ${PROVIDERS[provider]} token is disabled until the app registers one again: `;
  return h("p", { class: "last-error" }, text, h("code", {}, disabled_reason));
}
