// The chores that an operator starts: an audit, a test notification, a reindex and a snapshot for a bug report.

/** @import { Context, Screen } from "./shell.js" */
import { h } from "../ui/dom.js";
import { form } from "../ui/widgets.js";
import { auditPanel } from "./audit.js";
import { moment, number } from "./format.js";
import { notice, panel, patch, quiet } from "./parts.js";
import { testNotificationPanel } from "./test-notification.js";

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function maintenanceScreen(context) {
  const small = h("div", { class: "panels" }, reindexPanel(context), diagnosticsPanel(context));
  return {
    title: "Maintenance",
    element: h("div", { class: "stack" }, auditPanel(context), testNotificationPanel(context), small),
  };
}

/** @param {Context} context */
function reindexPanel({ admin, monitor }) {
  /** @type {{at: number, done: number, total: number} | undefined} */
  let started;
  let hasRun = false;
  /** @type {number | undefined} */
  let finishedBy;
  const state = h("div", { class: "stack", role: "status" });
  const start = h("button", { class: "button" }, "Reindex");

  function draw() {
    const { status, snapshot, askedAt, error } = monitor;
    // A status that was asked for before the start knows nothing of it.
    const progress = started && askedAt <= started.at ? started : status?.reindex;
    const isOff = snapshot?.settings.search.enabled === false;
    hasRun ||= progress !== undefined;
    if (progress) finishedBy = undefined;
    start.disabled = isOff;
    patch(start, progress ? "Start again" : "Reindex");
    if (isOff) patch(state, notice("idle", "Search is turned off.", "Turn search.enabled on, and then reindex."));
    else if (!hasRun) patch(state);
    else if (finishedBy) patch(state, finished(finishedBy));
    else if (error || status?.dependencies.database.state !== "up") {
      patch(state, notice("warn", "Its progress cannot be read for now.", "A reindex carries on by itself."));
    } else if (progress) {
      const bar = h("progress", { value: progress.done, max: progress.total || 1, "aria-label": "Reindexing" });
      patch(state, bar, h("p", {}, `${number(progress.done)} of ${number(progress.total)} events read`));
    } else {
      finishedBy = monitor.answeredAt;
      patch(state, finished(finishedBy));
    }
  }

  async function submit() {
    started = { ...(await admin.reindex()), at: Date.now() };
    draw();
  }

  monitor.watch(draw);
  const about = quiet("Writes every message to the index again, in place. Search and sending go on meanwhile.");
  return panel("Search index", null, form({ class: "stack chore" }, submit, about, state, start));
}

/** @param {number} time */
function finished(time) {
  const when = moment(new Date(time).toISOString());
  return notice("idle", `The last reindex had finished by ${when}.`, "An audit tells whether the index is whole now.");
}

/** @param {Context} context */
function diagnosticsPanel({ admin }) {
  let href = "";
  async function submit() {
    const text = JSON.stringify(await admin.getDiagnostics(), null, 2);
    URL.revokeObjectURL(href);
    href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    h("a", { href, download: "tidings-diagnostics.json" }).click();
  }
  const about = quiet(
    "What one replica knows, for a bug report. It holds no secret, message text or id of your app’s.",
  );
  const download = h("button", { class: "button" }, "Download");
  return panel("Diagnostics", null, form({ class: "stack chore" }, submit, about, download));
}
