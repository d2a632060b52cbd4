// Where the user is. The page keeps that in its address, and the element keeps it to itself.

/** @import { Attributes } from "../ui/dom.js" */

/**
 * A `page` or an `invite` takes the place of a conversation.
 * @typedef {{conversation?: string, at?: number, thread?: number, panel?: string, page?: string, invite?: string}} Route
 */

/**
 * @typedef {object} Router
 * @property {() => Route} current
 * @property {(route: Route) => void} go
 * @property {(route: Route) => void} replace Changes the route without a step in the history, and tells nobody.
 * @property {(route: Route) => Attributes} link The attributes of an `a` that leads there.
 * @property {(listener: () => void, signal: AbortSignal) => void} listen For each move that the user makes.
 */

/** @type {Router} In the URL's fragment, so that Back, reloads and links work. */
export const pageRouter = {
  current() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const seq = (/** @type {string} */ name) =>
      /^[1-9]\d{0,14}$/.test(fields.get(name) ?? "") ? Number(fields.get(name)) : undefined;
    return {
      conversation: fields.get("conversation") || undefined,
      at: seq("at"),
      thread: seq("thread"),
      panel: fields.get("panel") ?? undefined,
      page: fields.get("page") ?? undefined,
      invite: fields.get("invite") || undefined,
    };
  },
  go(route) {
    location.hash = fragmentOf(route);
  },
  replace: (route) => history.replaceState(null, "", fragmentOf(route)),
  link: (route) => ({ href: fragmentOf(route) }),
  listen: (listener, signal) => addEventListener("hashchange", listener, { signal }),
};

/** @returns {Router} */
export function privateRouter() {
  const moves = new EventTarget();
  /** @type {Route} */
  let current = {};
  const go = (/** @type {Route} */ route) => {
    current = route;
    moves.dispatchEvent(new Event("move"));
  };
  return {
    current: () => current,
    go,
    replace(route) {
      current = route;
    },
    // With an `href`, it would lead somewhere on the host page.
    link: (route) => ({
      role: "link",
      tabindex: 0,
      onclick: () => go(route),
      onkeydown(event) {
        if (event.key !== "Enter") return;
        event.preventDefault();
        go(route);
      },
    }),
    listen: (listener, signal) => moves.addEventListener("move", listener, { signal }),
  };
}

/**
 * @param {import("../sdk/tidings.js").Message} message
 * @returns {Route}
 */
export function routeTo({ conversation_id, seq, thread }) {
  return { conversation: conversation_id, at: seq, thread };
}

/**
 * The code is in the fragment, which a browser sends to no server, and so into no log.
 * @param {string} invite
 */
export function inviteLink(invite) {
  return new URL(`.${fragmentOf({ invite })}`, location.href).href;
}

/**
 * The code in what a user has pasted.
 * @param {string} text A link, or the code itself.
 */
export function inviteIn(text) {
  return (URL.canParse(text) ? new URLSearchParams(new URL(text).hash.slice(1)).get("invite") : text) || undefined;
}

/** @param {Route} route */
function fragmentOf(route) {
  const given = Object.entries(route).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return `#${new URLSearchParams(given)}`;
}
