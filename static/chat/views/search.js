/** @import { ChatEvent, Message } from "../../sdk/tidings.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { conceals } from "../model/amend.js";
import { matchesIn } from "../model/folding.js";
import { go, linkToMessage } from "../route.js";
import { briefly } from "./format.js";
import { isComposing, line, Reuse } from "./parts.js";

const TYPING_PAUSE_MS = 200;
/** A page may be empty and not the last. */
const EMPTY_PAGES_MAX = 5;
const EXCERPT_LENGTH = 300;

/** @typedef {{q: string, hits: Message[], next?: string | null, isLoading: boolean, problem?: unknown}} Search */

/** @param {Store} store */
export function searchView(store) {
  const reuse = new Reuse();
  const input = h("input", {
    type: "search",
    placeholder: "Search messages",
    "aria-label": "Search messages",
    dir: "auto",
  });
  const element = h("section", { class: "list", "aria-label": "Search results" });
  /** @type {Search | undefined} */
  let search;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;

  /** @param {Search} own */
  async function load(own) {
    Object.assign(own, { isLoading: true, problem: undefined });
    store.changed();
    try {
      for (let pages = 0; pages < EMPTY_PAGES_MAX && own.next !== null; pages++) {
        const page = await store.client.search({ q: own.q, cursor: own.next, limit: 30 });
        own.hits.push(...page.items);
        own.next = page.next;
        if (page.items.length > 0) break;
      }
    } catch (error) {
      own.problem = error;
    }
    own.isLoading = false;
    store.changed();
  }

  function restart() {
    clearTimeout(timer);
    const q = input.value.trim();
    search = q ? { q, hits: [], isLoading: true } : undefined;
    timer = setTimeout(() => search && load(search), TYPING_PAUSE_MS);
    store.changed();
  }

  input.addEventListener("input", restart);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || isComposing(event)) return;
    const first = element.querySelector("a");
    if (first) first.click();
    else restart();
  });
  store.listeners.add((event) => {
    if (search) search.hits = search.hits.filter((hit) => !outdates(event, hit));
  });

  /** @param {Search} own */
  function ending(own) {
    if (own.isLoading) return spinner("Searching");
    if (own.problem) return errorState("The search failed", own.problem, () => load(own));
    if (own.next)
      return h("button", { type: "button", class: "link more", onclick: () => load(own) }, "Search further back");
    return own.hits.length > 0
      ? h("span")
      : emptyState(
          "search",
          "No messages found",
          "Each word must start a word of the message. Quotes find an exact phrase.",
        );
  }

  return {
    element,
    box: h("label", { class: "search" }, icon("search"), input),
    get isOpen() {
      return search !== undefined;
    },
    focus() {
      // On a phone the sidebar must come to the front first.
      if (!input.offsetParent) {
        addEventListener("hashchange", () => input.focus(), { once: true });
        go({});
      }
      input.focus();
      input.select();
    },
    draw() {
      const own = search;
      element.hidden = !own;
      if (own) own.hits = own.hits.filter((hit) => !store.expiry.isOver(hit));
      const hits = own?.hits.map((hit) => row(store, reuse, hit, own.q)) ?? [];
      const last = own && reuse.get("ending", [own, own.isLoading, hits.length], () => ending(own));
      arrange(element, last ? [...hits, last] : []);
      reuse.finish();
    },
  };
}

/**
 * @param {ChatEvent} event
 * @param {Message} hit
 */
function outdates(event, { conversation_id, seq }) {
  if (event.conversation_id !== conversation_id) return false;
  if (event.type === "message.edited") return event.data.message?.seq === seq;
  return event.type === "message.recalled" ? event.data.message_seq === seq : conceals(event, seq);
}

/**
 * @param {Store} store
 * @param {Reuse} reuse
 * @param {Message} hit
 * @param {string} q
 */
function row({ people, conversations }, reuse, hit, q) {
  const conversation = conversations.get(hit.conversation_id);
  const [title, sender] = [conversation ? people.title(conversation) : "Conversation", people.name(hit.sender)];
  return reuse.get(hit, [title, sender], () =>
    h(
      "a",
      { class: "item", href: linkToMessage(hit) },
      h(
        "span",
        { class: "lines" },
        h("span", {}, line("title", title), h("time", {}, briefly(hit.created_at))),
        h("span", { class: "excerpt quiet" }, h("bdi", {}, sender), ": ", h("bdi", {}, excerpt(hit.text ?? "", q))),
      ),
    ),
  );
}

/**
 * The text from just before its first match, with the matches marked.
 * @param {string} text
 * @param {string} q
 */
function excerpt(text, q) {
  const matches = matchesIn(text, q);
  const before = [...text.slice(0, matches[0]?.[0] ?? 0)];
  let at = before.length > 40 ? before.slice(0, -24).join("").length : 0;
  const limit = at + EXCERPT_LENGTH;
  /** @type {(string | HTMLElement)[]} */
  const parts = at > 0 ? ["…"] : [];
  for (const [start, end] of matches.filter(([start]) => start < limit)) {
    parts.push(text.slice(at, start), h("mark", {}, text.slice(start, end)));
    at = end;
  }
  return [...parts, text.slice(at, limit)];
}
