// Runs an audit part by part. One that was stopped or that failed can go on from where it was.

/** @import { Violation } from "../sdk/tidings.js" */
/** @import { Context } from "./shell.js" */
import { h } from "../ui/dom.js";
import { describe } from "../ui/widgets.js";
import { count, number } from "./format.js";
import { button, notice, panel, patch, quiet, table } from "./parts.js";

/** Small enough that the count moves, and that stopping is prompt. */
const ITEMS_PER_REQUEST = 5000;
const VIOLATIONS_SHOWN = 100;

/** @type {[kinds: RegExp, remedy: string][]} The first that matches. */
const REMEDIES = [
  [/^(not_indexed|index_stale)$/, "Replay the dead search jobs if there are any, or reindex."],
  [/^index_wrong$/, "Reindex. If it stays, first delete the index in OpenSearch, or the rows of search_documents."],
  [/^ledger_(ghost|orphan)$/, "The device’s next hello or heartbeat mends it. Check that Redis does not evict keys."],
  [/^(ledger|cursor)_past_/, "SQL has gone back in time. Clients must reload: see Auditing in the operations guide."],
  [/./, "Rows were lost or changed. Restore them from a backup, and report it if nobody edited the database."],
];

class Run {
  /** @type {"running" | "stopping" | "stopped" | "complete"} */
  phase = "running";
  checked = 0;
  /** @type {Violation[]} */
  shown = [];
  /** @type {Map<string, number>} */
  kinds = new Map();
  /** @type {Record<string, string>} */
  skipped = {};
  /** @type {string | undefined} */
  cursor;
  /** @type {unknown} */
  error;

  get isBusy() {
    return this.phase === "running" || this.phase === "stopping";
  }
}

/** @param {Context} context */
export function auditPanel({ admin, signal }) {
  /** @type {Run | undefined} */
  let current;
  const summary = h("div", { class: "stack", role: "status" });
  const findings = h("div", { class: "stack" });
  // One button that starts and stops, so that it keeps the focus.
  const toggle = button("Run audit", startOrStop, { class: "button primary" });
  const resume = button("Continue", () => current && advance(current), { hidden: true });

  function startOrStop() {
    if (!current?.isBusy) return advance(new Run());
    current.phase = "stopping";
    draw(current);
  }

  /** @param {Run} run */
  async function advance(run) {
    current = Object.assign(run, { phase: "running", error: undefined });
    toggle.focus();
    try {
      while (run.phase === "running" && !signal.aborted) {
        draw(run);
        const part = await admin.audit({ cursor: run.cursor, limit: ITEMS_PER_REQUEST });
        run.checked += part.checked;
        run.shown.push(...part.violations.slice(0, VIOLATIONS_SHOWN - run.shown.length));
        for (const { kind } of part.violations) run.kinds.set(kind, (run.kinds.get(kind) ?? 0) + 1);
        Object.assign(run.skipped, part.skipped);
        if (part.next === null) run.phase = "complete";
        else run.cursor = part.next;
      }
    } catch (error) {
      run.error = error;
    }
    if (run.isBusy) run.phase = "stopped";
    draw(run);
  }

  /** @param {Run} run */
  function draw(run) {
    patch(toggle, { running: "Stop", stopping: "Stopping…", stopped: "Start again", complete: "Run audit" }[run.phase]);
    resume.hidden = run.phase !== "stopped";
    const found = [...run.kinds.values()].reduce((sum, amount) => sum + amount, 0);
    const skipped = Object.entries(run.skipped).map(([part, why]) =>
      notice("warn", `Skipped: ${part}.`, describe(why)),
    );
    patch(summary, summarise(run, found), skipped);
    const cut =
      found > run.shown.length && quiet(`The first ${run.shown.length} are listed. tidings audit prints all.`);
    patch(findings, found > 0 && violationTable(run.shown), cut);
  }

  const about = quiet(
    "Checks logs, timelines, cursors, ledgers and the search index, a batch at a time and with no lock.",
  );
  return panel("Audit", h("div", { class: "buttons" }, resume, toggle), about, summary, findings);
}

/**
 * @param {Run} run
 * @param {number} found
 */
function summarise(run, found) {
  const tally = `${count(run.checked, "item")}: ${found > 0 ? count(found, "violation") : "no violations"}`;
  if (run.isBusy) return [h("progress", { "aria-label": "Auditing" }), h("p", {}, `Checked ${tally} so far.`)];
  const remedies = [...run.kinds].map(
    ([kind, amount]) => `${number(amount)} ${kind}: ${REMEDIES.find(([kinds]) => kinds.test(kind))?.[1]}`,
  );
  if (run.error) return notice("bad", `The audit failed after ${tally} so far.`, describe(run.error), ...remedies);
  if (run.phase === "stopped") return notice("warn", `Stopped after ${tally} so far.`, ...remedies);
  const tone = found > 0 ? "bad" : Object.keys(run.skipped).length > 0 ? "warn" : "good";
  return notice(tone, `Checked ${tally}.`, ...remedies);
}

/** @param {Violation[]} violations */
function violationTable(violations) {
  const rows = violations.map(({ kind, detail, conversation_id, seq, user, user_seq, device }) => {
    const known = Object.entries({ conversation: conversation_id, seq, user, entry: user_seq, device });
    const place = known.filter(([, value]) => value !== null).map((part) => part.join(" "));
    return [h("code", {}, kind), place.join(", "), describe(detail)];
  });
  return table(["Kind", "Where", "Detail"], rows);
}
