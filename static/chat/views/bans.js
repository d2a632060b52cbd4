// Banning somebody from a conversation, and the list of those who are banned.

/** @import { InboxItem } from "../../sdk/store.js" */
/** @import { Ban, Report } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Reuse } from "./parts.js" */
import { mayBan, mayPurge } from "../../sdk/store.js";
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { isolated } from "../locale.js";
import { durationSelect, endOf } from "./choices.js";
import { actionButton, listEnd, listView } from "./lists.js";
import { panel } from "./panel.js";
import { avatar, line } from "./parts.js";

const OFFERED_SECONDS = [3600, 86_400, 7 * 86_400, 30 * 86_400];

/**
 * One who is not among the listed members is taken for a plain member, and the server has the last word.
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {string | null | undefined} user
 */
export function mayBanUser(chat, conversation, user) {
  if (!user) return false;
  const member = chat.read(chat.store.members(conversation.id)).members.find((one) => one.user === user);
  return mayBan(conversation, member ?? { user }, chat.me);
}

/**
 * @param {Chat} chat
 * @param {string} id
 * @param {string} user
 * @param {{report?: Report, purge?: boolean}} [options] The report that the ban settles, and whether to propose a purge.
 */
export function ban(chat, id, user, { report, purge = false } = {}) {
  const { locale, overlays, store, t } = chat;
  const conversation = chat.conversation(id);
  const length = durationSelect(OFFERED_SECONDS, 0, t("untilLifted"), (seconds) =>
    t("forDuration", { duration: locale.durationOf(seconds) }),
  );
  const purges = h("input", { type: "checkbox", checked: purge });
  const submit = async () => {
    const [until, purge] = [endOf(chat, length), purges.checked];
    await store.ban(id, user, { ...(until && { until }), purge }).catch(meaning({ role: "errorOutranked" }));
    const closing = purge ? store.resolveReportsAbout(id, user) : report && store.updateReport(report, "actioned");
    await closing?.catch(() => Promise.reject(new LocalizedError("errorReportStaysOpen")));
  };
  overlays.dialog(
    { title: t("banQuestion", { name: isolated(chat.exactNameOf(user)) }), action: t("ban"), danger: true, submit },
    h("p", {}, t("banOutcome")),
    field(t("banLength"), length),
    conversation && mayPurge(conversation, chat.features) && h("label", { class: "check" }, purges, t("purgeToo")),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function bansView(chat, id) {
  const source = chat.store.bans(id);
  return listView(panel(chat, id, "bans", "closeBans"), (reuse) => {
    const snapshot = chat.read(source);
    const rows = snapshot.bans.map((one) => row(chat, reuse, id, one));
    return [...rows, ...listEnd(chat, reuse, snapshot, source, !rows[0] && ["block", "noBans", "noBansHint"])];
  });
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {string} id
 * @param {Ban} ban
 */
function row(chat, reuse, id, { user, until, banned_by, purging }) {
  const { locale, store, t } = chat;
  const [name, admin] = [chat.exactNameOf(user), isolated(chat.nameOf(banned_by))];
  const note = until ? t("bannedUntil", { name: admin, time: locale.momentOf(until) }) : t("bannedBy", { name: admin });
  return reuse.get(`ban ${user}`, [name, note, purging], () =>
    h(
      "div",
      { class: "item entry member", role: "group", "aria-label": name },
      avatar(user, chat.nameOf(user)),
      h(
        "span",
        { class: "lines" },
        line("title", name),
        h("span", { class: "quiet" }, note),
        purging && h("span", { class: "quiet" }, t("purging")),
      ),
      actionButton(chat, "unban", () => store.unban(id, user)),
    ),
  );
}
