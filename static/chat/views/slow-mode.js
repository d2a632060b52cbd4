/** @import { Chat } from "./chat.js" */
import { isSlowed } from "../../sdk/store.js";
import { fill, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";

/** A longer wait is given as a time of day. */
const COUNTDOWN_SECONDS = 60;

/**
 * The line above the message box that tells a member about slow mode, and when they may send next.
 * @param {Chat} chat
 * @param {string} id
 */
export function slowModeLine(chat, id) {
  const { client, locale, t } = chat;
  const text = h("span");
  const element = h("p", { class: "pace quiet", role: "timer", hidden: true }, icon("clock"), text);
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;

  function draw() {
    clearTimeout(timer);
    const conversation = chat.store.conversation(id).getSnapshot().conversation;
    element.hidden = !conversation || !isSlowed(conversation) || Boolean(chat.whyCannotPost(conversation));
    if (!conversation || element.hidden) return;
    const { slow_mode_seconds } = conversation;
    // A held message has the server's own answer, where the conversation has an estimate.
    const held = chat.read(chat.store.unsent).find((one) => one.conversation_id === id && one.heldUntil);
    const nextSendAt = held?.heldUntil ?? conversation.nextSendAt;
    const ms = nextSendAt ? Date.parse(nextSendAt) - client.serverNow() : 0;
    const seconds = Math.min(Math.ceil(ms / 1000), slow_mode_seconds);
    if (!nextSendAt || seconds <= 0)
      return say(t("slowModeNotice", { duration: locale.durationOf(slow_mode_seconds) }));
    const isFar = seconds > COUNTDOWN_SECONDS;
    say(
      isFar
        ? t("slowModeUntil", { time: locale.exactMomentOf(nextSendAt) })
        : t("slowModeWait", { duration: t("seconds", { count: seconds }) }),
    );
    timer = setTimeout(draw, isFar ? ms - COUNTDOWN_SECONDS * 1000 : ms % 1000 || 1000);
  }

  /** @param {string} news */
  function say(news) {
    if (text.textContent !== news) fill(text, news);
  }

  return { element, draw, close: () => clearTimeout(timer) };
}
