// Where the user is, kept in the URL's fragment so that Back, reloads and links work.

/** @typedef {{conversation?: string, at?: number, thread?: number, panel?: string}} Route */

/** @returns {Route} */
export function currentRoute() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const seq = (/** @type {string} */ name) =>
    /^[1-9]\d{0,14}$/.test(fields.get(name) ?? "") ? Number(fields.get(name)) : undefined;
  return {
    conversation: fields.get("conversation") || undefined,
    at: seq("at"),
    thread: seq("thread"),
    panel: fields.get("panel") ?? undefined,
  };
}

/** @param {Route} route */
export function linkTo(route) {
  const given = Object.entries(route).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return `#${new URLSearchParams(given)}`;
}

/** @param {import("../sdk/tidings.js").Message} message */
export function linkToMessage({ conversation_id, seq, thread }) {
  return linkTo({ conversation: conversation_id, at: seq, thread });
}

/** @param {Route} route */
export function go(route) {
  location.hash = linkTo(route);
}

/** A jump is done once, so that the same link works again. */
export function forgetJump() {
  history.replaceState(null, "", linkTo({ ...currentRoute(), at: undefined }));
}
