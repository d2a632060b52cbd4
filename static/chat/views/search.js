/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { matchesIn } from "../model/folding.js";
import { routeTo } from "../route.js";
import { isComposing, line, Reuse } from "./parts.js";

const EXCERPT_LENGTH = 300;

/** @param {Chat} chat */
export function searchView(chat) {
  const { router, t } = chat;
  const reuse = new Reuse();
  const input = h("input", { type: "search", placeholder: t("search"), "aria-label": t("search"), dir: "auto" });
  const element = h("section", { class: "list", "aria-label": t("searchResults") });
  const query = () => input.value.trim();
  let wantsFocus = false;

  input.addEventListener("input", chat.redraw);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || isComposing(event)) return;
    event.preventDefault();
    element.querySelector("a")?.click();
  });

  /** @param {string} q */
  function rows(q) {
    const source = chat.store.search(q);
    const { messages, hasMore, isLoading, isLoaded, error } = chat.read(source);
    const onclick = () => source.loadMore();
    const ending = () => {
      if (error && !isLoading) return errorState(t("searchFailed"), error, onclick, chat.locale.wording);
      if (isLoading || !isLoaded) return spinner(t("searching"));
      if (hasMore) return h("button", { type: "button", class: "link more", onclick }, t("searchFurther"));
      return messages.length > 0 ? h("span") : emptyState("search", t("noHits"), t("noHitsHint"));
    };
    const facts = [source, isLoading, isLoaded, error, hasMore, messages.length];
    return [...messages.map((hit) => row(chat, reuse, hit, q)), reuse.get("ending", facts, ending)];
  }

  return {
    element,
    box: h("label", { class: "search" }, icon("search"), input),
    get isOpen() {
      return query() !== "";
    },
    focus() {
      // In a narrow frame the sidebar must come to the front first.
      wantsFocus = !input.offsetParent;
      if (wantsFocus) router.go({});
      input.focus({ preventScroll: true });
      input.select();
    },
    draw() {
      element.hidden = !this.isOpen;
      arrange(element, this.isOpen ? rows(query()) : []);
      reuse.finish();
      if (wantsFocus && input.offsetParent) this.focus();
    },
  };
}

/**
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Message} hit
 * @param {string} q
 */
function row(chat, reuse, hit, q) {
  const conversation = chat.conversation(hit.conversation_id);
  const title = conversation ? chat.titleOf(conversation) : chat.t("conversation");
  const [sender, time] = [chat.nameOf(hit.sender), chat.locale.briefly(hit.created_at)];
  return reuse.get(`${hit.seq} ${hit.conversation_id}`, [hit, q, title, sender, time], () => {
    const values = { name: h("bdi", {}, sender), text: h("bdi", {}, excerpt(hit.text ?? "", q)) };
    return chat.link(
      routeTo(hit),
      { class: "item" },
      h(
        "span",
        { class: "lines" },
        h("span", {}, line("title", title), h("time", {}, time)),
        h("span", { class: "excerpt quiet" }, chat.locale.parts("preview", values)),
      ),
    );
  });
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
