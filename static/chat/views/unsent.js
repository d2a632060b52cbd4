/** @import { Unsent } from "../../sdk/store.js" */
/** @import { Context } from "./message.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { mark, textButton } from "./parts.js";

/**
 * The row of a message that is queued, or was refused.
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Unsent} unsent
 */
export function unsentRow(context, reuse, unsent) {
  const { chat, id } = context;
  const { t, isOnline } = chat;
  const { text, attachments, client_id } = unsent.draft;
  const conversation = chat.conversation(id);
  const canPost = conversation !== undefined && !chat.whyCannotPost(conversation);
  return reuse.get(`unsent ${client_id}`, [unsent, isOnline, canPost], () => {
    const state = unsent.error
      ? mark("alert", t("notSent"))
      : [!isOnline && `${t("queued")} `, mark("clock", t("sending"))];
    const bubble = h(
      "div",
      { class: "bubble" },
      attachments && h("p", { class: "text absent" }, t("fileCount", { count: attachments.length })),
      h(
        "div",
        { class: "words" },
        text && h("p", { class: "text", dir: "auto" }, text),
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
      h("div", { class: "body" }, bubble, unsent.error && refusal(context, unsent, canPost)),
    );
  });
}

/**
 * @param {Context} context
 * @param {Unsent} refused
 * @param {boolean} canPost
 */
function refusal({ chat, composer }, refused, canPost) {
  const { overlays, store, t } = chat;
  return h(
    "p",
    { class: "refusal", role: "alert" },
    `${t("notSentBecause", { reason: chat.locale.describe(refused.error) })} `,
    canPost && textButton(t("tryAgain"), () => overlays.attempt(() => store.resend(refused))),
    canPost && textButton(t("edit"), () => composer.rewrite(refused)),
    textButton(t("discard"), () => store.discard(refused)),
  );
}
