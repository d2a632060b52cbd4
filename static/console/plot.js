// A line plot over time, whose legend has the latest values or those under the pointer.

import { h, svg } from "../ui/dom.js";
import { clock, UNKNOWN } from "./format.js";
import { patch } from "./parts.js";

/** @typedef {{key: string, label: string}} Series */
/** @typedef {{at: number, values: Record<string, number>, isPartial?: boolean}} Point What it lacks is a gap. */
/** @typedef {{value: (value: number) => string, tick: (value: number) => string, steps?: number[]}} Unit */

const HEIGHT = 194;
const MARGIN = { left: 48, right: 8, top: 8, bottom: 22 };
const MIN_SPAN_MS = 60_000;
/** Points further apart are not joined, as when the computer has slept. */
const MAX_JOIN_MS = 15_000;
const TICK_SECONDS = [15, 30, 60, 120, 300];
const TICK_PIXELS = 72;
const COLOURS = 8;

export class Plot {
  #legend = h("dl", { class: "legend" });
  #canvas;
  #unit;
  /** @type {Series[]} */
  #series = [];
  /** @type {Point[]} */
  #points = [];
  #now = 0;
  /** @type {number | undefined} */
  #pointerX;

  /**
   * @param {string} label
   * @param {Unit} unit
   */
  constructor(label, unit) {
    this.#unit = unit;
    this.#canvas = svg("svg", { role: "img", "aria-label": `${label}, over time`, height: HEIGHT });
    const frame = h("div", {}, this.#canvas);
    const pointAt = (/** @type {number | undefined} */ x) => {
      this.#pointerX = x;
      this.#draw();
    };
    frame.addEventListener("pointermove", (event) => pointAt(event.clientX - frame.getBoundingClientRect().left));
    frame.addEventListener("pointerleave", () => pointAt(undefined));
    new ResizeObserver(() => this.#draw()).observe(frame);
    this.element = h("figure", { class: "plot" }, this.#legend, frame);
  }

  /**
   * @param {Series[]} series
   * @param {Point[]} points Oldest first.
   */
  update(series, points) {
    this.#series = series;
    this.#points = points;
    this.#now = Date.now();
    this.#draw();
  }

  #draw() {
    const width = this.#canvas.clientWidth;
    if (width === 0) return;
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const points = this.#points;
    const span = Math.max(MIN_SPAN_MS, this.#now - (points[0]?.at ?? this.#now));
    const plotted = points.flatMap(({ values }) => this.#series.map(({ key }) => values[key] ?? 0));
    const levels = levelsUpTo(Math.max(0, ...plotted), this.#unit.steps);
    const x = (/** @type {number} */ at) => right - ((this.#now - at) / span) * (right - left);
    const y = (/** @type {number} */ value) => bottom - (value / Math.max(...levels)) * (bottom - MARGIN.top);

    const grid = levels.flatMap((level) => [
      svg("line", { x1: left, x2: right, y1: y(level), y2: y(level) }),
      svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, this.#unit.tick(level)),
    ]);
    const times = ticksWithin(this.#now, span, right - left)
      .filter((at) => x(at) < right - 20)
      .map((at) => svg("text", { x: x(at), y: HEIGHT - 4, "text-anchor": "middle" }, clock(at)));
    const outlines = this.#series.map(({ key }) => outline(points, key, x, y));
    const layers = /** @type {const} */ (["area", "partial", "whole"]).map((layer) => {
      const paths = outlines.map((paths, index) => svg("path", { d: paths[layer], "data-colour": index % COLOURS }));
      return svg("g", { class: layer }, paths);
    });
    const pointed = this.#pointerX === undefined ? undefined : nearest(points, x, this.#pointerX);
    const rule = pointed && svg("line", { class: "rule", x1: x(pointed.at), x2: x(pointed.at), y1: 0, y2: bottom });
    patch(this.#canvas, svg("g", {}, grid), svg("g", {}, times), layers, rule);
    this.#drawLegend(pointed ?? points.at(-1));
  }

  /** @param {Point | undefined} point */
  #drawLegend(point) {
    const entries = this.#series.map(({ key, label }, index) => {
      const value = point?.values[key];
      const text = value === undefined ? UNKNOWN : this.#unit.value(value);
      return h("div", { "data-colour": index % COLOURS }, h("dt", {}, label), h("dd", {}, text));
    });
    patch(this.#legend, entries);
  }
}

/**
 * Round values from zero, of which the last is at least `highest`.
 * @param {number} highest
 * @param {number[]} [steps] Tried before the decimal ones.
 */
function levelsUpTo(highest, steps = []) {
  const least = Math.max(1, highest / 4);
  const decimal = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least)));
  const step = [...steps, ...decimal].find((step) => step >= least) ?? least;
  return Array.from({ length: Math.max(2, Math.ceil(highest / step)) + 1 }, (_, index) => index * step);
}

/**
 * @param {number} end
 * @param {number} span
 * @param {number} width
 */
function ticksWithin(end, span, width) {
  const step =
    TICK_SECONDS.map((seconds) => seconds * 1000).find((step) => (step / span) * width >= TICK_PIXELS) ?? span;
  const ticks = [];
  for (let at = Math.ceil((end - span) / step) * step; at <= end; at += step) ticks.push(at);
  return ticks;
}

/**
 * @param {Point[]} points
 * @param {(at: number) => number} x
 * @param {number} target
 */
function nearest(points, x, target) {
  return points.toSorted((a, b) => Math.abs(x(a.at) - target) - Math.abs(x(b.at) - target))[0];
}

/**
 * One series as path data: its line where all replicas count, where only some do, and the area beneath.
 * @param {Point[]} points
 * @param {string} key
 * @param {(at: number) => number} x
 * @param {(value: number) => number} y
 */
function outline(points, key, x, y) {
  const paths = { whole: "", partial: "", area: "" };
  /** @type {{point: Point, spot: string} | undefined} */
  let last;
  for (const point of points) {
    const value = point.values[key];
    if (last && (value === undefined || point.at - last.point.at > MAX_JOIN_MS)) last = undefined;
    if (value === undefined) continue;
    const here = { point, spot: `${x(point.at).toFixed(1)} ${y(value).toFixed(1)}` };
    // A point with no neighbour is a line to itself, which its round cap makes a dot.
    const from = last ?? here;
    const segment = `M${from.spot}L${here.spot}`;
    paths[point.isPartial || from.point.isPartial ? "partial" : "whole"] += segment;
    paths.area += `${segment}V${y(0)}H${x(from.point.at).toFixed(1)}z`;
    last = here;
  }
  return paths;
}
