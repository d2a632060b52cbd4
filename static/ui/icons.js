import { svg } from "./dom.js";

const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

/** Strokes on a grid of 24. */
const PATHS = {
  alert: "M12 4 2.8 20h18.4zM12 10v4.5M12 17.2v.1",
  archive: "M3 5h18v4H3zM5 9v10h14V9M10 13h4",
  back: "m14.5 5-7 7 7 7",
  block: `${RING}M5.7 5.7l12.6 12.6`,
  check: "m5 12.5 4.5 4.5L19 7.5",
  checks: "m2 12.5 4.5 4.5L16 7.5M11.5 16l1 1L22 7.5",
  chat: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-7l-5 4v-4a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3z",
  clip: "M16 7v9a4.5 4.5 0 0 1-9 0V6a3 3 0 0 1 6 0v9.5a1.5 1.5 0 0 1-3 0V8",
  clock: `${RING}M12 7.5V12l3 2`,
  close: "m6 6 12 12M18 6 6 18",
  compass: `${RING}M15.5 8.5l-2 5-5 2 2-5z`,
  down: "M12 5v14m-6-6 6 6 6-6",
  download: "M12 4v11m-5-5 5 5 5-5M5 20h14",
  edit: "m4 20 1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  file: "M6 3h8l5 5v13H6zM13.5 3v5.5H19",
  flag: "M5.5 21V4M5.5 4.5h13l-3 4.5 3 4.5h-13",
  forward: "M14.5 6 20 11.5 14.5 17M20 11.5H10a6 6 0 0 0-6 6V19",
  info: `${RING}M12 11v5.5M12 7.8v.1`,
  link: "M9.5 7.5H7a4.5 4.5 0 0 0 0 9h2.5M14.5 7.5H17a4.5 4.5 0 0 1 0 9h-2.5M8.5 12h7",
  more: "M5 12a.6.6 0 1 0 0 .01M12.6 12a.6.6 0 1 0 0 .01M20.2 12a.6.6 0 1 0 0 .01",
  muted: "M4 9.5h3.5L12 5.5v13l-4.5-4H4zM16 9.5l5 5M21 9.5l-5 5",
  people:
    "M5.5 8a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M2.5 20a6.5 5.5 0 0 1 13 0M16 4.7a3.5 3.5 0 0 1 0 6.6M18.5 15a5.5 5.5 0 0 1 3 5",
  pin: "M8 3.5h8M9.5 3.5v6L6.5 14h11l-3-4.5v-6M12 14v7",
  plus: "M12 5v14M5 12h14",
  reply: "M9.5 6 4 11.5 9.5 17M4 11.5h10a6 6 0 0 1 6 6V19",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.3 15.3l5.2 5.2",
  send: "M12 19V5m-6 6 6-6 6 6",
  smile: `${RING}M8.3 14.2a4.3 4.3 0 0 0 7.4 0M9 9.7v.2M15 9.7v.2`,
  stop: "M8 6h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V8a2 2 0 0 1 2-2z",
  thread: "M5 4v11a3 3 0 0 0 3 3h1M5 7a3 3 0 0 0 3 3h1M13 10h7M13 18h7",
  timer: "M6 3.5h12M6 20.5h12M7.5 3.5V7l9 10v3.5M16.5 3.5V7l-9 10v3.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/**
 * A decoration: what it means belongs in the text or the label beside it.
 * @param {IconName} name
 */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}
