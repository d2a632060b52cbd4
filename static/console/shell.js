// The frame around the screens: navigation by the hash, and word of a server that is away.

/** @import { Admin } from "../sdk/tidings.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Monitor } from "./monitor.js" */
import { arrange, fill, h } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { describe } from "../ui/widgets.js";
import { actionsScreen } from "./actions.js";
import { findScreen } from "./find.js";
import { bounded, clock, number } from "./format.js";
import { jobsScreen } from "./jobs.js";
import { maintenanceScreen } from "./maintenance.js";
import { overviewScreen } from "./overview.js";
import { badge, notice, patch } from "./parts.js";
import { currentRoute, link } from "./routes.js";
import { traceScreen } from "./trace.js";

/** @typedef {{admin: Admin, monitor: Monitor, signal: AbortSignal}} Context The signal ends with the session. */
/** @typedef {{title: string, element: HTMLElement, show?: (query: URLSearchParams) => void}} Screen */

/** @type {{name: string, label: string, symbol: IconName, also?: string}[]} */
const TABS = [
  { name: "overview", label: "Overview", symbol: "info" },
  { name: "jobs", label: "Jobs", symbol: "archive" },
  { name: "find", label: "Find a message", symbol: "search", also: "trace" },
  { name: "actions", label: "Actions", symbol: "clock" },
  { name: "maintenance", label: "Maintenance", symbol: "checks" },
];

/**
 * @param {Context} context
 * @param {() => void} signOut
 */
export function shell(context, signOut) {
  const { monitor, signal } = context;
  // Each is made once, so that an audit or a half-filled form outlasts a look at another.
  const overview = overviewScreen(context);
  const screens = new Map([
    ["overview", overview],
    ["jobs", jobsScreen(context)],
    ["find", findScreen(context)],
    ["trace", traceScreen(context)],
    ["actions", actionsScreen(context)],
    ["maintenance", maintenanceScreen(context)],
  ]);
  const nav = h("nav", { "aria-label": "Console" });
  const connection = h("div", { class: "connection" });
  const banner = h("div", { class: "banner", role: "alert" });
  const heading = h("h1", { tabindex: -1 });
  const header = h("header", {}, heading, connection);
  const main = h("main");

  function drawFrame() {
    const { status, error, answeredAt } = monitor;
    const { name } = currentRoute();
    const shown = screens.has(name) ? name : "overview";
    const dead = monitor.total("dead");
    const tabs = TABS.map(({ name, label, symbol, also }) =>
      h(
        "a",
        { href: link(name), "aria-current": shown === name || shown === also ? "page" : null },
        icon(symbol),
        h("span", {}, label),
        name === "jobs" && dead ? badge("bad", `${bounded(number(dead), monitor.isCapped())} dead`) : null,
      ),
    );
    patch(nav, tabs);
    patch(connection, error ? badge("bad", "No answer") : status ? badge("good", "Live") : badge("idle", "Connecting"));
    const advice = `What you see is from ${clock(answeredAt)}. The console keeps trying.`;
    patch(banner, Boolean(error && status) && notice("bad", describe(error), advice));
  }

  /** A form's error is about its last try, and misleads once the server is back or the operator has moved on. */
  function clearProblems() {
    for (const { element } of screens.values())
      for (const problem of element.querySelectorAll("form > .problem")) fill(problem);
  }

  let wasAway = false;
  monitor.watch(() => {
    const isAway = Boolean(monitor.error) || monitor.status?.dependencies.database.state === "down";
    if (wasAway && !isAway) clearProblems();
    wasAway = isAway;
  });

  function navigate() {
    clearProblems();
    const { name, query } = currentRoute();
    const screen = screens.get(name) ?? overview;
    const isNew = screen.element.parentElement !== main;
    heading.textContent = screen.title;
    document.title = `${screen.title} · Tidings console`;
    arrange(main, [header, banner, screen.element]);
    drawFrame();
    screen.show?.(query);
    if (!isNew) return;
    scrollTo(0, 0);
    heading.focus();
  }

  addEventListener("hashchange", navigate, { signal });
  monitor.watch(drawFrame);
  navigate();
  const brand = h(
    "div",
    { class: "brand" },
    h("img", { src: "ui/logo.svg", alt: "", width: 28, height: 28 }),
    "Tidings",
  );
  const leave = h("button", { type: "button", class: "sign-out", onclick: signOut }, "Sign out");
  return h("div", { class: "shell" }, h("header", { class: "side" }, brand, nav, leave), main);
}
