// The dialog of every replay. It offers to replay only what a dry run has just counted.

/** @import { Admin, ReplaySelection, Tally } from "../sdk/tidings.js" */
import { fill, h } from "../ui/dom.js";
import { describe, openDialog, spinner, toast } from "../ui/widgets.js";
import { count } from "./format.js";
import { notice } from "./parts.js";

/** @param {Tally} tally */
const inWords = ({ events, jobs }) => `${count(events, "event")} in ${count(jobs, "job")}`;

/**
 * @param {Admin} admin
 * @param {object} replay
 * @param {string} replay.title
 * @param {() => ReplaySelection[]} replay.select
 * @param {() => void} replay.onChange Called if jobs may have changed, even by a replay that failed half way.
 * @param {HTMLElement} [replay.fields] What `select` reads. Without them the dry run starts at once.
 */
export function openReplay(admin, { title, select, onChange, fields }) {
  /** @type {ReplaySelection[]} */
  let counted = [];
  let attempt = new AbortController();
  const outcome = h("div", { class: "outcome", role: "status" });
  const dryRunButton = h("button", { class: "button", hidden: !fields }, "Dry run");
  const dialog = openDialog({ title, action: "Replay", submit: replay }, fields, dryRunButton, outcome);
  const confirm = /** @type {HTMLButtonElement} */ (dialog.querySelector(".buttons .primary"));
  confirm.hidden = true;

  function withdraw() {
    attempt.abort();
    attempt = new AbortController();
    confirm.hidden = true;
    fill(outcome);
  }

  /** @param {string} doing */
  const progress = (doing) => (/** @type {Tally} */ tally) =>
    fill(outcome, spinner(doing), h("p", { class: "quiet" }, `${doing}: ${inWords(tally)} so far`));

  async function dryRun() {
    withdraw();
    const { signal } = attempt;
    try {
      // `run` gives each its end, so that the replay takes in nothing that has come since.
      const selections = select();
      const tally = await run(admin, selections, true, signal, progress("Counting"));
      if (signal.aborted) return;
      counted = selections;
      confirm.hidden = tally.jobs === 0;
      fill(outcome, preview(tally));
    } catch (error) {
      if (signal.aborted) return;
      dryRunButton.hidden = false;
      fill(outcome, notice("bad", "The dry run failed.", describe(error)));
    }
  }

  async function replay() {
    const { signal } = attempt;
    if (fields) fields.inert = true;
    try {
      const tally = await run(admin, counted, false, signal, progress("Replaying"));
      toast(`${signal.aborted ? "Stopped after queuing" : "Queued"} ${inWords(tally)} to be tried again.`);
    } catch (error) {
      if (signal.aborted) toast(`The replay failed. ${describe(error)}`);
      fill(outcome, notice("warn", "Some of it may have been replayed.", "It is safe to repeat."));
      throw error;
    } finally {
      if (fields) fields.inert = false;
      onChange();
    }
  }

  /** Enter in a field submits the form too, and that must never confirm. */
  const divert = (/** @type {SubmitEvent} */ event) => {
    if (event.submitter === confirm) return;
    event.preventDefault();
    event.stopPropagation();
    if (!fields?.inert) dryRun();
  };
  dialog.addEventListener("submit", divert, { capture: true });
  dialog.addEventListener("close", () => attempt.abort());
  if (fields) fields.addEventListener("input", withdraw);
  else dryRun();
}

/** @param {Tally} tally */
function preview(tally) {
  if (tally.jobs > 0) {
    const safety = "Devices are not sent what they already have, but a webhook or the feed gets each event again.";
    return notice("idle", `Dry run: this would replay ${inWords(tally)}.`, "Nothing has changed yet.", safety);
  }
  const reason = tally.events > 0 ? `Unfinished jobs already hold its ${count(tally.events, "event")}.` : null;
  return notice("idle", "Dry run: there is nothing to replay.", reason);
}

/**
 * Follows `next` to the end of each selection, or until `signal` stops it between two requests. It fixes each
 * selection's open end to what the server first answers.
 * @param {Admin} admin
 * @param {ReplaySelection[]} selections
 * @param {boolean} dry_run
 * @param {AbortSignal} signal
 * @param {(tally: Tally) => void} onProgress
 */
async function run(admin, selections, dry_run, signal, onProgress) {
  const tally = { events: 0, jobs: 0 };
  for (const selection of selections) {
    /** @type {string | undefined} */
    let cursor;
    do {
      if (signal.aborted) return tally;
      onProgress(tally);
      const part = await admin.replayJobs({ ...selection, dry_run, cursor });
      Object.assign(selection, { until: part.until, to_seq: part.to_seq });
      tally.events += part.events;
      tally.jobs += part.jobs;
      cursor = part.next ?? undefined;
    } while (cursor);
  }
  return tally;
}
