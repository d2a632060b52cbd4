// The outbox's jobs, a page at a time, and what can be done to them.

/** @import { ListedJob, Page } from "../sdk/tidings.js" */
/** @import { Context, Screen } from "./shell.js" */
import { fill, h } from "../ui/dom.js";
import { emptyState, form } from "../ui/widgets.js";
import { openDiscard, openDiscardAll } from "./discard.js";
import { bounded, count, number } from "./format.js";
import { carried, lastError } from "./job-cells.js";
import { button, input, loader, options, patch, table, time } from "./parts.js";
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
  /** The one job that is asked for, if any. */
  let id = "";
  /** @type {string[]} The cursors that led to this page. */
  let trail = [];

  const tabs = h("nav", { class: "tabs", "aria-label": "State" });
  const filter = h("select", { class: "input", "aria-label": "Destination" });
  filter.addEventListener("change", () =>
    location.assign(link("jobs", { state: state.name, destination: filter.value })),
  );
  const replayAll = button("Replay all dead…", replayDead);
  const discardAll = button("Discard all dead…", () => openDiscardAll(admin, destination, reload));
  const idInput = input({ placeholder: "Job id", "aria-label": "Job id", inputmode: "numeric" });
  const byId = form(
    { class: "by-id" },
    () => location.assign(link("jobs", { id: idInput.value.trim() })),
    idInput,
    h("button", { class: "button" }, "Find"),
  );
  const replayRange = button("Replay a range…", () => openRangeReplay(admin, monitor.destinations, reload));
  const list = h("div", { class: "card jobs" });
  const load = loader(list, "The jobs could not be read", monitor);

  function drawControls() {
    const links = STATES.map(({ name, label }) => {
      const total = name === "done" ? undefined : monitor.total(name, destination);
      const attributes = {
        href: link("jobs", { state: name, destination }),
        "aria-current": !id && name === state.name,
      };
      const figure = total !== undefined && h("span", {}, bounded(number(total), monitor.isCapped(destination)));
      return h("a", attributes, label, figure);
    });
    patch(tabs, links);
    const names = [...new Set(["", ...monitor.destinations, destination])];
    patch(filter, options(names.map((name) => [name, name || "All destinations"])));
    if (filter.value !== destination) filter.value = destination;
    const mayHaveDead = monitor.total("dead", destination) || monitor.isCapped(destination);
    replayAll.hidden = discardAll.hidden = id !== "" || state.name !== "dead" || !mayHaveDead;
    replayRange.disabled = monitor.destinations.length === 0;
  }

  /** @param {string[]} cursors */
  function turnTo(cursors) {
    trail = cursors;
    const query = { state: state.name, destination: destination || undefined, cursor: trail.at(-1), limit: PAGE_SIZE };
    load(() => admin.listJobs(id ? { id } : query), drawPage);
  }

  function reload() {
    monitor.refresh();
    turnTo(trail);
  }

  /** @param {Page<ListedJob>} page */
  function drawPage({ items, next }) {
    const pager = h(
      "div",
      { class: "buttons" },
      trail.length > 0 && button("Previous", () => turnTo(trail.slice(0, -1))),
      next && button("Next", () => turnTo([...trail, next])),
    );
    if (items.length > 0) return [...jobTable(items), pager];
    if (id) return emptyState("search", "No such job", "A job that is done is kept only for a while.");
    const title = `No ${trail.length > 0 ? "more " : ""}${state.name} jobs`;
    return [emptyState("check", title, destination ? `This shows only ${destination}.` : state.none), pager];
  }

  /** @param {ListedJob[]} jobs */
  function jobTable(jobs) {
    const ownState = jobs[0]?.state === "published" ? "pending" : jobs[0]?.state;
    const { label, when } = STATES.find(({ name }) => name === ownState) ?? state;
    const boxes = jobs.map(({ id }) => h("input", { type: "checkbox", value: id, "aria-label": `Select job ${id}` }));
    const all = h("input", { type: "checkbox", "aria-label": "Select this page" });
    const chosen = () => boxes.filter((box) => box.checked).map((box) => box.value);
    const summary = h("p", { class: "quiet", role: "status" });
    const actions = [button("Replay selected…", () => replay(chosen()))];
    if (ownState === "dead") actions.push(button("Discard selected…", () => openDiscard(admin, chosen(), reload)));

    const drawSelection = () => {
      const amount = chosen().length;
      all.checked = amount === boxes.length;
      all.indeterminate = amount > 0 && !all.checked;
      const listed = id ? `This job is ${label.toLowerCase()}` : `${count(jobs.length, "job")}, oldest first`;
      fill(summary, amount > 0 ? `${amount} selected` : listed);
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
      carried(job),
      number(job.attempts),
      time(job.due_at),
      lastError(job),
      button("Replay…", () => replay([job.id]), { "aria-label": `Replay job ${job.id}` }),
    ]);
    const unseen = (/** @type {string} */ text) => h("span", { class: "for-readers" }, text);
    return [
      h("div", { class: "toolbar" }, h("div", { class: "selection" }, all, summary), actions),
      table([unseen("Selected"), "Job", "Carries", "Attempts", when, "Last error", unseen("Action")], rows),
    ];
  }

  /** @param {string[]} ids */
  function replay(ids) {
    const title = ids.length === 1 ? `Replay job ${ids[0]}` : `Replay ${count(ids.length, "job")}`;
    openReplay(admin, { title, select: () => [{ ids }], onChange: reload });
  }

  function replayDead() {
    const isConfigured = (/** @type {string} */ name) => !monitor.status?.outbox?.[name]?.unconfigured;
    const configured = monitor.destinations.filter(isConfigured);
    // If only the others have dead jobs, the server's refusal says why they cannot be replayed.
    const hasDead = configured.some((name) => monitor.total("dead", name));
    const names = destination ? [destination] : hasDead ? configured : monitor.destinations;
    const scope = destination || `all ${names.length < monitor.destinations.length ? "configured " : ""}destinations`;
    const select = () => names.map((name) => ({ destination: name, state: /** @type {const} */ ("dead") }));
    openReplay(admin, {
      title: `Replay the dead jobs of ${scope}`,
      select,
      onChange: reload,
    });
  }

  monitor.watch(drawControls);
  const choosing = h("div", { class: "toolbar" }, tabs, filter, button("Refresh", reload));
  const acting = h("div", { class: "toolbar" }, byId, replayRange, replayAll, discardAll);
  return {
    title: "Jobs",
    element: h("div", { class: "stack" }, choosing, acting, list),
    show(query) {
      state = STATES.find(({ name }) => name === query.get("state")) ?? STATES[0];
      destination = query.get("destination") ?? "";
      idInput.value = id = query.get("id")?.trim() ?? "";
      drawControls();
      turnTo([]);
    },
  };
}
