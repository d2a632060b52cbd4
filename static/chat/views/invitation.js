// What somebody sees who has been given an invite.

/** @import { InvitePreview } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { TidingsError } from "../../sdk/tidings.js";
import { h } from "../../ui/dom.js";
import { emptyState, field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { inviteIn } from "../route.js";
import { actionButton, listEnd, listView, page } from "./lists.js";
import { avatar, sizeOf } from "./parts.js";

/**
 * Nothing is joined until the user asks.
 * @param {Chat} chat
 * @param {string} code
 */
export function invitationView(chat, code) {
  const { t } = chat;
  const source = chat.store.invite(code);
  /** A code can be withdrawn or used up while its preview is shown, and no event says so. */
  let isDead = false;
  const accept = async () => {
    try {
      const { id } = await chat.store.acceptInvite(code);
      if (!chat.signal.aborted && chat.router.current().invite === code) chat.router.go({ conversation: id });
    } catch (error) {
      const failure = /** @type {import("../errors.js").Failure} */ (error);
      if (failure.code !== "not_found")
        meaning({ banned: "errorBannedHere", limit_reached: "errorCannotJoin" })(failure);
      isDead = true;
      chat.redraw();
    }
  };
  const dead = () => {
    const back = chat.link({}, { class: "button" }, t("allConversations"));
    return h("div", { role: "alert" }, emptyState("alert", t("inviteDead"), t("inviteDeadHint"), back));
  };
  return listView(page(chat, "invite"), (reuse) => {
    const snapshot = chat.read(source);
    const { invite, isLoaded } = snapshot;
    const isMalformed = snapshot.error instanceof TidingsError && snapshot.error.code === "invalid_request";
    if (isDead || isMalformed || (isLoaded && !invite)) return [reuse.get("dead", [], dead)];
    if (!invite) return listEnd(chat, reuse, snapshot, source, false);
    return [reuse.get("preview", [invite], () => preview(chat, invite, accept))];
  });
}

/**
 * @param {Chat} chat
 * @param {InvitePreview} invite
 * @param {() => unknown} accept
 */
function preview(chat, { conversation, expires_at }, accept) {
  const { locale, t } = chat;
  const { id, description, is_member } = conversation;
  const name = conversation.name || t(conversation.kind);
  return h(
    "div",
    { class: "summary invitation" },
    avatar(id, name, { square: true }),
    h("h3", { dir: "auto" }, name),
    h("p", { class: "quiet" }, sizeOf(chat, conversation)),
    description && h("p", { class: "text", dir: "auto" }, description),
    is_member
      ? h("p", { class: "quiet" }, t("alreadyMember"))
      : expires_at && h("p", { class: "quiet" }, t("invitationExpires", { time: locale.momentOf(expires_at) })),
    h(
      "div",
      { class: "buttons" },
      is_member
        ? chat.link({ conversation: id }, { class: "button primary" }, t("open"))
        : actionButton(chat, "join", accept, "primary"),
    ),
  );
}

/**
 * For where a link cannot be opened, as in the element or an installed app.
 * @param {Chat} chat
 */
export function enterInvite({ overlays, router, t }) {
  const input = h("input", { class: "input", required: true, autocomplete: "off", autocapitalize: "none", dir: "ltr" });
  const submit = () => {
    const invite = inviteIn(input.value.trim());
    if (!invite) throw new LocalizedError("errorNotAnInvite");
    router.go({ invite });
  };
  overlays.dialog({ title: t("useInvite"), action: t("open"), submit }, field(t("linkOrCode"), input));
}
