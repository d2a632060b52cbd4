// The element's style sheets. They are constructed and not linked, so that a move in the document does not load them
// again, and a host page's `style-src` does not apply.

import { TidingsError } from "../sdk/tidings.js";

const FILES = ["layout", "lists", "messages", "markdown", "composer", "touch", "element"];
const PATHS = ["../ui/theme.css", ...FILES.map((name) => `styles/${name}.css`)];
const TIMEOUT_MS = 15_000;

/** Gives the element its size at once, and stops the host page's text styles at its edge. */
export const BASE = sheetOf(`
  :host { display: block; height: 600px; min-width: 300px; contain: layout; }
  :host([hidden]) { display: none; }
  .themed {
    all: initial;
    visibility: inherit;
    pointer-events: inherit;
    position: absolute;
    inset: 0;
    overflow: clip;
    border-radius: inherit;
  }
  .icon { width: 20px; }
`);

/** @type {Promise<CSSStyleSheet[]> | undefined} */
let loading;

/** Loads them once for all elements, and again after a failure. */
export function loadStyles() {
  loading ??= Promise.all(PATHS.map(fetchSheet)).catch((error) => {
    loading = undefined;
    throw new TidingsError({ code: "network", detail: "the chat's styles cannot be loaded" }, error);
  });
  return loading;
}

/** @param {string} path */
async function fetchSheet(path) {
  const answer = await fetch(new URL(path, import.meta.url), { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!answer.ok) throw new Error(`${answer.url} answered ${answer.status}`);
  return sheetOf(await answer.text());
}

/** @param {string} text */
function sheetOf(text) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(text);
  return sheet;
}
