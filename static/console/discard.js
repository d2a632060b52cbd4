// The dialogs that delete dead jobs.

/** @import { Admin } from "../sdk/tidings.js" */
import { everyItem } from "../sdk/tidings.js";
import { describe, openDialog, toast } from "../ui/widgets.js";
import { count } from "./format.js";
import { quiet } from "./parts.js";

const IDS_PER_REQUEST = 1000;
const DISCARDED_MAX = 20_000;

/**
 * @param {Admin} admin
 * @param {string[]} ids
 * @param {() => void} onChange
 * @param {string} [note]
 */
export function openDiscard(admin, ids, onChange, note) {
  const submit = async () => {
    let jobs = 0;
    try {
      for (let start = 0; start < ids.length; start += IDS_PER_REQUEST) {
        jobs += (await admin.discardJobs(ids.slice(start, start + IDS_PER_REQUEST))).jobs;
      }
      toast(`Discarded ${count(jobs, "job")}.`);
    } finally {
      onChange();
    }
  };
  openDialog(
    { title: `Discard ${count(ids.length, "dead job")}?`, action: "Discard", danger: true, submit },
    note && quiet(note),
    quiet("This cannot be undone. The events stay in their logs, and only a replay of that range sends them again."),
  );
}

/**
 * Lists the jobs first, so that none is discarded that died after the operator saw the count.
 * @param {Admin} admin
 * @param {string} destination Empty for all.
 * @param {() => void} onChange
 */
export async function openDiscardAll(admin, destination, onChange) {
  const ids = [];
  try {
    const query = { state: /** @type {const} */ ("dead"), destination: destination || undefined };
    for await (const { id } of everyItem((paging) => admin.listJobs({ ...query, ...paging }))) {
      if (ids.push(id) === DISCARDED_MAX) break;
    }
  } catch (error) {
    return toast(`The dead jobs could not be listed. ${describe(error)}`);
  }
  const share = ids.length === DISCARDED_MAX ? "the oldest" : "all the";
  openDiscard(admin, ids, onChange, `These are ${share} dead jobs of ${destination || "all destinations"}.`);
}
