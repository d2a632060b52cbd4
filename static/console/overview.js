// The first screen: is everything up, and is everything keeping up?

/** @import { Monitor } from "./monitor.js" */
/** @import { Context, Screen } from "./shell.js" */
import { arrange, fill, h } from "../ui/dom.js";
import { errorState, spinner } from "../ui/widgets.js";
import { clock, compact, count, duration, number } from "./format.js";
import { DELIVERY_STAGES, MESSAGE_STAGES } from "./funnel.js";
import { backlogTable, dependencyTiles, replicaTable, warnings } from "./health.js";
import { panel, patch } from "./parts.js";
import { Plot } from "./plot.js";

const AMOUNT = { value: number, tick: compact };
const AGE = {
  value: duration,
  tick: duration,
  steps: [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400],
};

/**
 * @param {Context} context
 * @returns {Screen}
 */
export function overviewScreen({ monitor }) {
  const messages = new Plot("Messages a second", AMOUNT);
  const deliveries = new Plot("Deliveries a second", AMOUNT);
  const pending = new Plot("Pending jobs", AMOUNT);
  const oldest = new Plot("Oldest pending job", AGE);
  const coverages = [h("span"), h("span")];
  const scopes = [h("span"), h("span")];
  const alerts = h("div", { class: "stack" });
  const tiles = h("ul", { class: "tiles", "aria-label": "Dependencies" });
  const backlogs = h("div");
  const replicas = h("div");
  const panels = h(
    "div",
    { class: "panels" },
    panel("Messages a second", coverages[0], messages.element),
    panel("Deliveries a second", coverages[1], deliveries.element),
    panel("Pending jobs", scopes[0], pending.element),
    panel("Oldest pending job", scopes[1], oldest.element),
    panel("Backlogs", null, backlogs),
    panel("Replicas", null, replicas),
  );
  const element = h("div", { class: "stack" }, spinner("Loading"));

  function draw() {
    const { status, error } = monitor;
    if (!status) {
      if (!error || element.querySelector(".empty")) return;
      fill(
        element,
        errorState("The server does not answer", error, () => monitor.refresh()),
      );
      return;
    }
    arrange(element, [alerts, tiles, panels]);
    patch(alerts, warnings(status));
    patch(tiles, dependencyTiles(status, Boolean(error)));
    patch(backlogs, backlogTable(status));
    patch(replicas, replicaTable(status));
    for (const coverage of coverages) patch(coverage, describeCoverage(monitor));
    for (const scope of scopes) patch(scope, monitor.isCapped() ? "lower bounds, by destination" : "by destination");

    const rates = monitor.funnel.points;
    messages.update(MESSAGE_STAGES, rates);
    deliveries.update(DELIVERY_STAGES, rates);
    // From the history, so that the lines stay while the database is away.
    const names = new Set(monitor.backlogs.flatMap(({ outbox }) => Object.keys(outbox)));
    const destinations = [...names].map((name) => ({ key: name, label: name }));
    pending.update(destinations, backlogPoints(monitor, "pending"));
    oldest.update(destinations, backlogPoints(monitor, "oldest_seconds"));
  }

  monitor.watch(draw);
  return { title: "Overview", element, show: draw };
}

/**
 * @param {Monitor} monitor
 * @param {"pending" | "oldest_seconds"} figure
 */
function backlogPoints({ backlogs }, figure) {
  return backlogs.map(({ at, outbox }) => ({
    at,
    values: Object.fromEntries(Object.entries(outbox).map(([name, backlog]) => [name, backlog[figure]])),
  }));
}

/** @param {Monitor} monitor */
function describeCoverage({ answeredAt, error, funnel, snapshot, status }) {
  if (error) return "no answer";
  if (snapshot && Object.keys(snapshot.metrics).length === 0) return "metrics are turned off";
  const latest = funnel.points.at(-1);
  if (!latest?.covered) return "measuring…";
  const { at, covered } = latest;
  const live = status?.replicas?.length ?? 0;
  const share = covered > live ? count(covered, "replica") : `${covered} of ${count(live, "replica")}`;
  return at < answeredAt ? `from ${share}, at ${clock(at)}` : `from ${share}`;
}
