// An admin's list of a conversation's invites.

/** @import { Invite } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { meaning } from "../errors.js";
import { isolated } from "../locale.js";
import { inviteLink } from "../route.js";
import { durationSelect, endOf, select } from "./choices.js";
import { actionButton, listEnd, listView } from "./lists.js";
import { panel } from "./panel.js";

const WEEK_SECONDS = 7 * 86_400;
const OFFERED_SECONDS = [3600, 86_400, WEEK_SECONDS, 30 * 86_400];
const OFFERED_USES = [1, 5, 25, 100];

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function invitesView(chat, id) {
  const source = chat.store.invites(id);
  const create = actionButton(chat, "newInvite", () => createInvite(chat, id), "primary");
  return listView(panel(chat, id, "invites", "closeInvites", h("div", { class: "tools" }, create)), (reuse) => {
    const snapshot = chat.read(source);
    const rows = snapshot.invites
      .toSorted((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at))
      .map((invite) => row(chat, reuse, invite));
    return [...rows, ...listEnd(chat, reuse, snapshot, source, !rows[0] && ["link", "noInvites", "noInvitesHint"])];
  });
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Invite} invite
 */
function row(chat, reuse, { code, conversation_id, created_by, expires_at, max_uses, uses }) {
  const { locale, overlays, store, t } = chat;
  const facts = [
    max_uses ? t("usesOf", { uses, count: max_uses }) : t("uses", { count: uses }),
    expires_at ? t("inviteExpires", { time: locale.momentOf(expires_at) }) : t("inviteLasts"),
    t("madeBy", { name: isolated(chat.nameOf(created_by)) }),
  ];
  return reuse.get(`invite ${code}`, facts, () => {
    // A host page's users do not sign in at the server's own page, which may even be turned off.
    const value = chat.isEmbedded ? code : inviteLink(code);
    const label = t(chat.isEmbedded ? "inviteCode" : "inviteLink");
    const input = h("input", { class: "input", readonly: true, dir: "ltr", "aria-label": label, value });
    input.addEventListener("focus", () => input.select());
    const copy = () =>
      navigator.clipboard.writeText(value).then(
        () => overlays.toast(t("copied")),
        () => overlays.toast(t("errorCannotCopy")),
      );
    const withdraw = () =>
      overlays.confirm(t("withdrawQuestion"), t("withdrawOutcome"), t("withdraw"), () =>
        store.withdrawInvite(conversation_id, code),
      );
    return h(
      "div",
      { class: "record" },
      input,
      h("p", { class: "quiet" }, facts.join(" ")),
      h(
        "div",
        { class: "buttons" },
        navigator.clipboard && actionButton(chat, "copy", copy),
        actionButton(chat, "withdraw", withdraw),
      ),
    );
  });
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
function createInvite(chat, id) {
  const { locale, t } = chat;
  const lifetime = durationSelect(OFFERED_SECONDS, WEEK_SECONDS, t("never"), (seconds) =>
    t("afterDuration", { duration: locale.durationOf(seconds) }),
  );
  const uses = select(
    [0, ...OFFERED_USES].map((count) => [count, count ? locale.number(count) : t("noLimit")]),
    0,
  );
  const submit = () => {
    const [expires_at, max_uses] = [endOf(chat, lifetime), Number(uses.value)];
    return chat.store
      .createInvite(id, { ...(expires_at && { expires_at }), ...(max_uses > 0 && { max_uses }) })
      .catch(meaning({ limit_reached: "errorTooManyInvites" }));
  };
  chat.overlays.dialog(
    { title: t("newInvite"), action: t("create"), submit },
    h("div", { class: "pair" }, field(t("expires"), lifetime), field(t("maxUses"), uses)),
    h("p", { class: "quiet" }, t("inviteOutcome")),
  );
}
