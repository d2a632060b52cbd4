// A moderator's queue: the open reports of one conversation, or of all that they moderate.

/** @import { Attachment, Report } from "../../sdk/tidings.js" */
/** @import { Origin } from "./attachment.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Reuse } from "./parts.js" */
import { mayPurge } from "../../sdk/store.js";
import { everyItem, TidingsError } from "../../sdk/tidings.js";
import { h } from "../../ui/dom.js";
import { LocalizedError } from "../errors.js";
import { routeTo } from "../route.js";
import { attachment } from "./attachment.js";
import { ban, mayBanUser } from "./bans.js";
import { originLine, originOf } from "./forward.js";
import { actionButton, listEnd, listView, page } from "./lists.js";
import { panel } from "./panel.js";
import { avatar, line } from "./parts.js";

/** A signed URL with less time left than this is renewed before it is used. */
const URL_MARGIN_MS = 10_000;

/** @typedef {ReturnType<Chat["store"]["reports"]>} Queue */

/**
 * @param {Chat} chat
 * @param {string} [id] The conversation beside which it is a panel. Without one it is a page.
 */
export function reportsView(chat, id) {
  const source = chat.store.reports(id ? { conversation_id: id } : {});
  return listView(id ? panel(chat, id, "reports", "closeReports") : page(chat, "reports"), (reuse) => {
    const snapshot = chat.read(source);
    const rows = snapshot.reports.map((report) => row(chat, reuse, source, report, !id));
    return [...rows, ...listEnd(chat, reuse, snapshot, source, !rows[0] && ["flag", "noReports", "noReportsHint"])];
  });
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Queue} queue
 * @param {Report} report
 * @param {boolean} namesConversation
 */
function row(chat, reuse, queue, report, namesConversation) {
  const { features, locale, store, t } = chat;
  const { conversation_id: id, message, reporter } = report;
  const { sender, seq } = message;
  const conversation = chat.conversation(id);
  const { message: now, isLoaded } = chat.read(store.message(id, seq));
  const isRecalled = Boolean(now?.recalled_at);
  const change = isRecalled ? "sinceRecalled" : now && now.edited_at !== message.edited_at && "sinceEdited";
  const where = namesConversation && conversation ? chat.titleOf(conversation) : undefined;
  const [name, reporterName] = [chat.exactNameOf(sender), chat.exactNameOf(reporter)];
  const [origin, sentAt] = [originOf(chat, message), locale.momentOf(message.created_at)];
  const canBan = conversation !== undefined && mayBanUser(chat, conversation, sender);
  const canPurge = canBan && mayPurge(conversation, features);
  const isShown = now !== undefined && !now.purged;
  const files = message.attachments?.map((file) =>
    reuse.get(`file ${file.id}`, [], () => attachment(chat, file, evidence(chat, queue, report, file))),
  );

  const facts = [name, reporterName, report.reason, where, origin, sentAt, change, isLoaded, isShown, canBan, canPurge];
  return reuse.get(`report ${report.id}`, facts, () => {
    const close = () => store.updateReport(report, "actioned");
    const reason = { name: h("bdi", {}, reporterName), text: h("bdi", {}, report.reason) };
    return h(
      "article",
      { class: "record report" },
      h(
        "header",
        {},
        avatar(sender ?? "", chat.nameOf(sender)),
        h(
          "span",
          { class: "lines" },
          h("span", {}, line("title", name), h("time", {}, sentAt)),
          where && line("quiet", where),
        ),
      ),
      h(
        "div",
        { class: "evidence" },
        origin && originLine(origin),
        files && h("div", { class: "files" }, files),
        // Its links are left as text, since they may be what was reported.
        message.text
          ? h("p", { class: "text", dir: "auto" }, message.text)
          : !files && h("p", { class: "text absent" }, t("messageWithoutText")),
      ),
      change && h("p", { class: "quiet" }, t(change)),
      h("p", { class: "text" }, locale.parts("reportedBy", reason)),
      h(
        "div",
        { class: "buttons" },
        isShown && chat.link(routeTo(message), { class: "button" }, t("showMessage")),
        actionButton(chat, "dismiss", () => store.updateReport(report, "dismissed")),
        isRecalled && actionButton(chat, "resolve", close),
        isLoaded &&
          !isRecalled &&
          chat.may("recall") &&
          actionButton(chat, "recall", () => recall(chat, queue, report)),
        sender && canBan && actionButton(chat, "ban", () => ban(chat, id, sender, { report })),
        sender && canPurge && actionButton(chat, "banAndPurge", () => ban(chat, id, sender, { report, purge: true })),
      ),
    );
  });
}

/**
 * Recalls the message, which settles every report of it.
 * @param {Chat} chat
 * @param {Queue} queue
 * @param {Report} report
 */
function recall({ overlays, store, t }, queue, { conversation_id, message }) {
  overlays.confirm(t("recallQuestion"), t("recallOutcome"), t("recall"), async () => {
    const settled = queue
      .getSnapshot()
      .reports.filter((one) => one.conversation_id === conversation_id && one.message.seq === message.seq);
    await store.recall(message);
    for (const one of settled)
      await store.updateReport(one, "actioned").catch(() => Promise.reject(new LocalizedError("errorReportStaysOpen")));
  });
}

/**
 * A report's copy of a file is signed only when the report is read.
 * @param {Chat} chat
 * @param {Queue} queue
 * @param {Report} report
 * @param {Attachment} file
 * @returns {Origin}
 */
function evidence(chat, queue, { id, conversation_id }, file) {
  const { client, signal } = chat;
  const fileIn = (/** @type {Report | undefined} */ one) => one?.message.attachments?.find(({ id }) => id === file.id);
  const listed = () => fileIn(queue.getSnapshot().reports.find((one) => one.id === id));
  async function renew() {
    const known = listed();
    if (known && Date.parse(known.url_expires_at) > client.serverNow() + URL_MARGIN_MS) return known;
    for await (const one of everyItem((paging) => client.listReports({ conversation_id, state: "open", ...paging }))) {
      const fresh = fileIn(one);
      if (fresh) return fresh;
    }
    throw new LocalizedError("errorNotFound");
  }
  async function download() {
    const answer = await fetch(client.fileUrl(await renew()), { signal }).catch((cause) => {
      throw new TidingsError({ code: "network", detail: "the file cannot be loaded" }, cause);
    });
    if (!answer.ok) throw new LocalizedError(answer.status === 404 ? "errorNotFound" : "errorUnavailable");
    return answer;
  }
  return { renew, download, holds: () => listed() !== undefined };
}
