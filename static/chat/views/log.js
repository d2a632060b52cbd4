/** @import { Context } from "./message.js" */
import { arrange, h } from "../../ui/dom.js";
import { iconButton, toast } from "../../ui/widgets.js";
import { currentRoute } from "../route.js";
import { Reuse } from "./parts.js";
import { rowsOf } from "./rows.js";

/** How near an end the next page is fetched, and how near the bottom counts as being there. */
const PREFETCH_PX = 600;
const BOTTOM_PX = 24;
const READ_PAUSE_MS = 300;

/** The scrolling list of messages. It keeps the reader's place while rows come and go, and marks what they have seen as read. */
export class Log {
  #context;
  #reuse = new Reuse();
  #scroller = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Messages" });
  #toLatest = iconButton("down", "Go to the latest message", () => this.showLatest());
  #resizes = new ResizeObserver(() => this.#atBottom && this.#scrollToBottom());
  #atBottom = true;
  /** @type {number | "unread" | undefined} What to scroll to once it is there. */
  #target;
  /** @type {number | undefined} The read mark as it was on opening, if anything was unread. */
  #unreadAfter;
  #isMarking = false;
  #marked = 0;
  element = h("div", { class: "log-frame" }, this.#scroller, this.#toLatest);

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
    const { store, room, history } = context;
    const me = store.conversations.get(room.id)?.me;
    if (history.thread === undefined && me?.unread_count) {
      this.#unreadAfter = me.read_seq;
      this.#target = "unread";
    }
    const reachesUnread = !history.hasOlder || (history.messages[0]?.seq ?? 0) <= (this.#unreadAfter ?? Infinity);
    const { at, thread } = currentRoute();
    const willJump = at !== undefined && thread === history.thread;
    if (!willJump && (!history.isLoaded || history.hasNewer || !reachesUnread)) history.jump(this.#unreadAfter);
    this.#scroller.addEventListener("scroll", () => this.#look());
    this.#scroller.addEventListener("keydown", (event) => this.#moveFocus(event));
    this.#toLatest.hidden = true;
    this.#resizes.observe(this.#scroller);
  }

  /** Whether a new message would be seen at once. */
  get isBeingRead() {
    const { store, history } = this.#context;
    const isInView = !document.hidden && this.#scroller.offsetParent !== null;
    return isInView && this.#atBottom && history.isLoaded && store.client.state === "online";
  }

  close() {
    this.#resizes.disconnect();
    this.#context.history.isFollowed = true;
  }

  /** @param {number} seq */
  jumpTo(seq) {
    this.#target = seq;
    if (!this.#context.history.has(seq)) this.#context.history.jump(seq);
  }

  showLatest() {
    this.#target = undefined;
    this.#unreadAfter = undefined;
    this.#atBottom = true;
    if (this.#context.history.hasNewer) this.#context.history.jump();
    this.#scrollToBottom();
  }

  draw() {
    const { history } = this.#context;
    const scroller = this.#scroller;
    const before = [...scroller.querySelectorAll(".message")]
      .filter((row) => this.#offsetOf(row, "bottom") > 0)
      .slice(0, 3);
    const places = before.map((row) => ({ key: row.getAttribute("data-key"), offset: this.#offsetOf(row, "top") }));
    // Or a screen reader would read out each page of old messages.
    scroller.ariaLive =
      this.#atBottom && history.isLoaded && !history.isLoading && before.length > 0 ? "polite" : "off";
    arrange(scroller, rowsOf(this.#context, this.#reuse, this.#unreadAfter));
    this.#reuse.finish();
    if (!scroller.offsetParent) return;

    if (this.#target !== undefined && history.isLoaded && !history.isLoading && !history.problem) this.#reachTarget();
    else if (this.#atBottom) this.#scrollToBottom();
    else this.#restore(places);
    this.#look();
  }

  #reachTarget() {
    const target = this.#target;
    this.#target = undefined;
    const row = this.#scroller.querySelector(target === "unread" ? ".divider.unread" : `[data-key="${target}"]`);
    if (!(row instanceof HTMLElement)) {
      if (target === "unread") this.#scrollToBottom();
      else toast("That message is not available.");
      return;
    }
    this.#scroller.scrollTop +=
      this.#offsetOf(row, "top") - (target === "unread" ? 48 : this.#scroller.clientHeight / 3);
    if (target === "unread") return;
    this.#scroller.querySelector(".found")?.classList.remove("found");
    row.classList.add("found");
    // After the composer of a conversation that has just opened.
    queueMicrotask(() => row.focus({ preventScroll: true }));
  }

  /** @param {{key: string | null, offset: number}[]} places */
  #restore(places) {
    for (const { key, offset } of places) {
      const row = [...this.#scroller.children].find((child) => child.getAttribute("data-key") === key);
      if (!row) continue;
      const drift = this.#offsetOf(row, "top") - offset;
      // Setting it for nothing would stop a flick on a phone.
      if (Math.abs(drift) >= 1) this.#scroller.scrollTop += drift;
      return;
    }
  }

  /** Acts on where the reader is. */
  #look() {
    const { history } = this.#context;
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (!history.isLoaded || history.isLoading || clientHeight === 0) return;
    const below = scrollHeight - scrollTop - clientHeight;
    this.#atBottom = history.isFollowed = below < BOTTOM_PX && !history.hasNewer;
    this.#toLatest.hidden = this.#atBottom;
    if (this.isBeingRead && history.thread === undefined) this.#markRead();
    if (history.problem) return;
    if (history.hasNewer && below < PREFETCH_PX) history.extend("newer");
    else if (history.hasOlder && scrollTop < PREFETCH_PX) history.extend("older");
  }

  async #markRead() {
    const { store, room, history } = this.#context;
    const seq = history.messages.at(-1)?.seq ?? 0;
    const isNews = seq > this.#marked && store.conversations.get(room.id)?.me.unread_count;
    if (!isNews || this.#isMarking) return;
    this.#isMarking = true;
    // One that fails is tried again after the pause.
    this.#marked = await store.client.markRead(room.id, seq).then(
      () => seq,
      () => 0,
    );
    setTimeout(
      () => {
        this.#isMarking = false;
        store.changed();
      },
      this.#marked ? READ_PAUSE_MS : 10 * READ_PAUSE_MS,
    );
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const rows = [...this.#scroller.querySelectorAll(".message")];
    const at = rows.indexOf(/** @type {Element} */ (event.target));
    if (!step || event.altKey || (at < 0 && event.target !== this.#scroller)) return;
    event.preventDefault();
    const next =
      at < 0 ? rows.findLast((row) => this.#offsetOf(row, "top") < this.#scroller.clientHeight) : rows[at + step];
    if (next instanceof HTMLElement) next.focus();
    else if (step > 0) this.#context.composer.focus();
  }

  #scrollToBottom() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /**
   * @param {Element} row
   * @param {"top" | "bottom"} edge
   */
  #offsetOf(row, edge) {
    return row.getBoundingClientRect()[edge] - this.#scroller.getBoundingClientRect().top;
  }
}
