/** @import { Unsent } from "../../sdk/store.js" */
/** @import { Context } from "./message.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { originLine } from "./forward.js";
import { mark, textButton } from "./parts.js";
import { RichText } from "./rich-text.js";

/**
 * The row of a message that is queued, or was refused.
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Unsent} unsent
 */
export function unsentRow(context, reuse, unsent) {
  const { chat, id } = context;
  const { t, isOnline } = chat;
  const { attachments, client_id, forward } = unsent.draft;
  const original = forward && chat.read(chat.store.message(forward.conversation_id, forward.seq));
  const text = original ? chat.locale.quoteOf(original) : unsent.draft.text;
  const heldUntil = unsent.heldUntil && chat.locale.exactMomentOf(unsent.heldUntil);
  const conversation = chat.conversation(id);
  const canPost = conversation !== undefined && !chat.whyCannotPost(conversation);
  return reuse.get(`unsent ${client_id}`, [unsent, text, heldUntil, isOnline, canPost], () => {
    const state = unsent.error
      ? mark("alert", t("notSent"))
      : [!isOnline && `${t("queued")} `, mark("clock", t(heldUntil ? "queued" : "sending"))];
    const bubble = h(
      "div",
      { class: "bubble" },
      forward && originLine(t("toForward")),
      attachments && h("p", { class: "text absent" }, t("fileCount", { count: attachments.length })),
      h(
        "div",
        { class: "words" },
        text && (original ? h("p", { class: "text", dir: "auto" }, text) : new RichText().show(text)),
        h("span", { class: "meta" }, state),
      ),
    );
    return h(
      "article",
      {
        class: `message own first ${unsent.error ? "refused" : "sending"}`,
        tabindex: -1,
        "data-key": `unsent ${client_id}`,
      },
      h(
        "div",
        { class: "body" },
        bubble,
        unsent.error ? refusal(context, unsent, canPost) : heldUntil && wait(chat, unsent, heldUntil),
      ),
    );
  });
}

/**
 * @param {Context["chat"]} chat
 * @param {Unsent} held
 * @param {string} time
 */
function wait({ store, t }, held, time) {
  return h(
    "p",
    { class: "held quiet" },
    `${t("heldUntil", { time })} `,
    textButton(t("discard"), () => store.discard(held)),
  );
}

/**
 * @param {Context} context
 * @param {Unsent} refused
 * @param {boolean} canPost
 */
function refusal({ chat, composer }, refused, canPost) {
  const { overlays, store, t } = chat;
  const { draft, error } = refused;
  const isOriginalGone = draft.forward && (error?.code === "conflict" || error?.code.endsWith("not_found"));
  const reason = isOriginalGone ? t("errorCannotForward") : chat.locale.describe(error);
  return h(
    "p",
    { class: "refusal", role: "alert" },
    `${t("notSentBecause", { reason })} `,
    canPost && textButton(t("tryAgain"), () => overlays.attempt(() => store.resend(refused))),
    canPost && !draft.forward && textButton(t("edit"), () => composer.rewrite(refused)),
    textButton(t("discard"), () => store.discard(refused)),
  );
}
