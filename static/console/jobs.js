// The outbox's jobs, a page at a time, and what can be done to them.

/** @import { Job, Page } from "../sdk/tidings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { fill, h } from "../ui/dom.js";
import { emptyState, openDialog, toast } from "../ui/widgets.js";
import { bounded, count, number, UNKNOWN } from "./format.js";
import { button, loader, options, patch, quiet, table, time } from "./parts.js";
import { openReplay } from "./replay.js";
import { openRangeReplay } from "./replay-range.js";
import { link } from "./routes.js";

const PAGE_SIZE = 50;
const STATES = /** @type {const} */ ([
  { name: "dead", label: "Dead", when: "Died", none: "A job that fails for good waits here, with its error." },
  { name: "pending", label: "Pending", when: "Next try", none: "The workers have caught up." },
  { name: "done", label: "Done", when: "Finished", none: "Jobs that are done are kept only for a while." },
]);

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function jobsScreen({ admin, monitor }) {
  /** @type {(typeof STATES)[number]} */
  let state = STATES[0];
  let destination = "";
  /** @type {string[]} The cursors that led to this page. */
  let trail = [];

  const tabs = h("nav", { class: "tabs", "aria-label": "State" });
  const filter = h("select", { class: "input", "aria-label": "Destination" });
  filter.addEventListener("change", () =>
    location.assign(link("jobs", { state: state.name, destination: filter.value })),
  );
  const replayAll = button("Replay all dead…", replayDead);
  const replayRange = button("Replay a range…", () => openRangeReplay(admin, monitor.destinations, reload));
  const list = h("div", { class: "card jobs" });
  const load = loader(list, "The jobs could not be read");

  function drawControls() {
    const links = STATES.map(({ name, label }) => {
      const total = name === "done" ? undefined : monitor.total(name, destination);
      const attributes = { href: link("jobs", { state: name, destination }), "aria-current": name === state.name };
      const figure = total !== undefined && h("span", {}, bounded(number(total), monitor.isCapped(destination)));
      return h("a", attributes, label, figure);
    });
    patch(tabs, links);
    const names = [...new Set(["", ...monitor.destinations, destination])];
    patch(filter, options(names.map((name) => [name, name || "All destinations"])));
    if (filter.value !== destination) filter.value = destination;
    const mayHaveDead = monitor.total("dead", destination) || monitor.isCapped(destination);
    replayAll.hidden = state.name !== "dead" || !mayHaveDead;
    replayRange.disabled = monitor.destinations.length === 0;
  }

  /** @param {string[]} cursors */
  function turnTo(cursors) {
    trail = cursors;
    const query = { state: state.name, destination: destination || undefined, cursor: trail.at(-1), limit: PAGE_SIZE };
    load(() => admin.listJobs(query), drawPage);
  }

  function reload() {
    monitor.refresh();
    turnTo(trail);
  }

  /** @param {Page<Job>} page */
  function drawPage({ items, next }) {
    const pager = h(
      "div",
      { class: "buttons" },
      trail.length > 0 && button("Previous", () => turnTo(trail.slice(0, -1))),
      next && button("Next", () => turnTo([...trail, next])),
    );
    if (items.length > 0) return [...jobTable(items), pager];
    const title = `No ${trail.length > 0 ? "more " : ""}${state.name} jobs`;
    return [emptyState("check", title, destination ? `This shows only ${destination}.` : state.none), pager];
  }

  /** @param {Job[]} jobs */
  function jobTable(jobs) {
    const boxes = jobs.map(({ id }) => h("input", { type: "checkbox", value: id, "aria-label": `Select job ${id}` }));
    const all = h("input", { type: "checkbox", "aria-label": "Select this page" });
    const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
    const summary = h("p", { class: "quiet", role: "status" });
    const actions = [button("Replay selected…", () => replay(chosen()))];
    if (state.name === "dead") actions.push(button("Discard selected…", () => discard(chosen())));

    const drawSelection = () => {
      const amount = chosen().length;
      all.checked = amount === boxes.length;
      all.indeterminate = amount > 0 && !all.checked;
      fill(summary, amount > 0 ? `${amount} selected` : `${count(jobs.length, "job")}, oldest first`);
      for (const action of actions) action.disabled = amount === 0;
    };
    all.addEventListener("change", () => {
      for (const box of boxes) box.checked = all.checked;
      drawSelection();
    });
    for (const box of boxes) box.addEventListener("change", drawSelection);
    drawSelection();

    const rows = jobs.map((job, index) => [
      boxes[index],
      h("div", {}, h("strong", {}, job.destination), h("code", { class: "quiet" }, job.id)),
      number(job.events.length),
      number(job.attempts),
      time(job.due_at),
      job.last_error ? h("span", { class: "last-error" }, job.last_error) : UNKNOWN,
      button("Replay…", () => replay([job.id]), { "aria-label": `Replay job ${job.id}` }),
    ]);
    const unseen = (/** @type {string} */ text) => h("span", { class: "for-readers" }, text);
    return [
      h("div", { class: "toolbar" }, h("div", { class: "selection" }, all, summary), actions),
      table([unseen("Selected"), "Job", "Events", "Attempts", state.when, "Last error", unseen("Action")], rows),
    ];
  }

  /** @param {string[]} ids */
  function replay(ids) {
    const title = ids.length === 1 ? `Replay job ${ids[0]}` : `Replay ${count(ids.length, "job")}`;
    openReplay(admin, { title, select: () => [{ ids }], onChange: reload });
  }

  function replayDead() {
    const names = destination ? [destination] : monitor.destinations;
    const select = () => names.map((name) => ({ destination: name, state: /** @type {const} */ ("dead") }));
    openReplay(admin, {
      title: `Replay the dead jobs of ${destination || "all destinations"}`,
      select,
      onChange: reload,
    });
  }

  /** @param {string[]} ids */
  function discard(ids) {
    const submit = async () => {
      const { jobs } = await admin.discardJobs(ids);
      toast(`Discarded ${count(jobs, "job")}.`);
      reload();
    };
    openDialog(
      { title: `Discard ${count(ids.length, "dead job")}?`, action: "Discard", danger: true, submit },
      quiet("This cannot be undone. The events stay in their logs, and only a replay of that range sends them again."),
    );
  }

  monitor.watch(drawControls);
  const toolbar = h("div", { class: "toolbar" }, tabs, filter, button("Refresh", reload), replayRange, replayAll);
  return {
    title: "Jobs",
    element: h("div", { class: "stack" }, toolbar, list),
    show(query) {
      state = STATES.find(({ name }) => name === query.get("state")) ?? STATES[0];
      destination = query.get("destination") ?? "";
      drawControls();
      turnTo([]);
    },
  };
}
