/** @import { Context } from "./message.js" */
import { isStreaming } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { iconButton } from "../../ui/widgets.js";
import { Reuse } from "./parts.js";
import { Reading } from "./reading.js";
import { rowsOf } from "./rows.js";

/** How near an end the next page is fetched, and how near the bottom counts as being there. */
const PREFETCH_PX = 600;
const BOTTOM_PX = 24;
const ROUNDING_PX = 2;
/** How much stays in view above the first unread message. */
const LEAD_PX = 72;

/** The scrolling list of messages. It keeps the reader's place while rows come and go. */
export class Log {
  #context;
  #reuse = new Reuse();
  #scroller;
  #toLatest;
  /** @type {Reading | undefined} A thread has no read mark of its own. */
  #reading;
  #resizes;
  #atBottom = true;
  #scrollTop = 0;
  /** The last message when the reader scrolled to the end. They are not taken back to what they passed on the way. */
  #passed = 0;
  /** @type {number | "unread" | "latest" | undefined} What to scroll to once it is there. */
  #target;
  #targetTakesFocus = false;
  /** @type {number | undefined} The line that says "New" follows this message. */
  #unreadAfter;

  /** @param {Context} context */
  constructor(context) {
    const { chat, id, thread, history } = context;
    this.#context = context;
    this.#scroller = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": chat.t("messages") });
    this.#toLatest = iconButton("down", chat.t("goToLatest"), () => this.#showLatest());
    this.#toLatest.hidden = true;
    this.element = h("div", { class: "log-frame" }, this.#scroller, this.#toLatest);
    if (thread === undefined) this.#reading = new Reading(context, this.element);

    if (this.#reading && chat.conversation(id)?.me.unread_count) {
      this.#unreadAfter = this.#reading.seen;
      this.#target = "unread";
    }
    const { isLoaded, hasNewer } = history.getSnapshot();
    const route = chat.router.current();
    const willJump = route.at !== undefined && route.thread === thread;
    const mustJump =
      this.#unreadAfter === undefined ? hasNewer : !isLoaded || hasNewer || !this.#reaches(this.#unreadAfter);
    if (mustJump && !willJump) history.jump(this.#unreadAfter);
    chat.read(history);
    this.#scroller.addEventListener("scroll", () => this.#look());
    this.#scroller.addEventListener("keydown", (event) => this.#moveFocus(event));
    this.#resizes = new ResizeObserver(chat.redraw);
    this.#resizes.observe(this.#scroller);
  }

  /** Whether a new message would be seen at once. */
  get isBeingRead() {
    return this.#atBottom && this.#target === undefined && this.#window.isLoaded && this.#reading?.isLive === true;
  }

  get #window() {
    return this.#context.history.getSnapshot();
  }

  close() {
    this.#resizes.disconnect();
    this.#reading?.close();
    this.#context.history.follow(true);
  }

  restore() {
    this.#scroller.scrollTop = this.#scrollTop;
  }

  /**
   * @param {number} seq
   * @param {boolean} takesFocus
   */
  jumpTo(seq, takesFocus) {
    const { chat, history } = this.#context;
    this.#target = seq;
    this.#targetTakesFocus = takesFocus;
    this.#reading?.noteJump();
    history.jump(seq);
    chat.redraw();
  }

  /** Shows what the user has just sent, unless that would carry them past messages that they have not read. */
  showOwn() {
    const { chat } = this.#context;
    if (!this.#atBottom && this.#reading?.hasUnseen) chat.overlays.toast(chat.t("belowUnread"));
    else if (!this.#reading?.hasSkipped) this.#showLatest();
  }

  draw() {
    const { chat, history } = this.#context;
    const { isLoaded, isLoading, error } = chat.read(history);
    const scroller = this.#scroller;
    const missed = this.#reading?.missedAfter();
    const missedAfter = missed !== undefined && missed >= this.#passed ? missed : undefined;
    if (missedAfter !== undefined && this.#atBottom) this.#unreadAfter = missedAfter;
    const before = this.#rows()
      .filter((row) => this.#offsetOf(row, "bottom") > 0)
      .slice(0, 3);
    const places = before.map((row) => ({ key: row.dataset.key, offset: this.#offsetOf(row, "top") }));
    // Or a screen reader would read out each page of old messages.
    scroller.ariaLive = this.#atBottom && isLoaded && !isLoading && before.length > 0 ? "polite" : "off";
    arrange(scroller, rowsOf(this.#context, this.#reuse, this.#unreadAfter));
    this.#reuse.finish();
    this.#reading?.watch(this.#rows());
    // Out of sight, new messages must not push the first unread one out of the window.
    if (scroller.clientHeight === 0) return history.follow(false);

    if (this.#target !== undefined && isLoaded && !isLoading && !error) this.#reachTarget();
    else if (this.#atBottom && this.#target === undefined) this.#followNew(missedAfter);
    else this.#keepPlace(places);
    this.#look();
  }

  #showLatest() {
    const { chat, history } = this.#context;
    this.#target = "latest";
    this.#unreadAfter = undefined;
    history.jump();
    chat.redraw();
  }

  /**
   * Scrolls to the end, but not past a message that the reader has yet to see.
   * @param {number | undefined} missedAfter
   */
  #followNew(missedAfter) {
    const after = Math.max(missedAfter ?? this.#reading?.seen ?? Infinity, this.#passed);
    if (missedAfter !== undefined && !this.#reaches(missedAfter)) {
      // The store has loaded the latest page afresh, as after a long time away.
      this.#target = "unread";
      this.#context.history.jump(missedAfter);
      return;
    }
    const first = this.#rows().find((row) => Number(row.dataset.key) > after && !row.matches(".own"));
    if (first && !this.#reading?.hasSkipped) this.#scroller.scrollTop += this.#offsetOf(first, "top") - LEAD_PX;
    else this.#scrollToBottom();
  }

  #reachTarget() {
    const { chat } = this.#context;
    const target = this.#target;
    this.#target = undefined;
    if (target === "latest") this.#reading?.skipToEnd();
    const row = this.#scroller.querySelector(target === "unread" ? ".divider.unread" : `[data-key="${target}"]`);
    if (!(row instanceof HTMLElement)) {
      if (typeof target === "number") chat.overlays.toast(chat.t("errorNoMessage"));
      else this.#scrollToBottom();
      return;
    }
    this.#scroller.scrollTop +=
      this.#offsetOf(row, "top") - (target === "unread" ? 48 : this.#scroller.clientHeight / 3);
    if (target === "unread") return;
    this.#scroller.querySelector(".found")?.classList.remove("found");
    row.classList.add("found");
    // After the composer of a conversation that has just opened.
    if (this.#targetTakesFocus) queueMicrotask(() => row.focus({ preventScroll: true }));
  }

  /** @param {{key: string | undefined, offset: number}[]} places */
  #keepPlace(places) {
    for (const { key, offset } of places) {
      const row = this.#rows().find((row) => row.dataset.key === key);
      if (!row) continue;
      const drift = this.#offsetOf(row, "top") - offset;
      // Setting it for nothing would stop a flick on a phone.
      if (Math.abs(drift) >= 1) this.#scroller.scrollTop += drift;
      return;
    }
  }

  /** Acts on where the reader is. */
  #look() {
    const { chat, history } = this.#context;
    const { messages, isLoaded, isLoading, hasNewer, hasOlder, error } = this.#window;
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (!isLoaded || clientHeight === 0 || (this.#target !== undefined && !error)) return;
    const below = scrollHeight - scrollTop - clientHeight;
    const wasAtBottom = this.#atBottom;
    // Growing text is followed in every frame, which would undo a slow scroll upward before it got past the margin.
    const isLeaving = scrollTop <= this.#scrollTop && messages.some(isStreaming);
    this.#scrollTop = scrollTop;
    this.#atBottom = below < (isLeaving ? ROUNDING_PX : BOTTOM_PX) && !hasNewer;
    history.follow(this.#atBottom);
    this.#toLatest.hidden = this.#atBottom && !this.#reading?.hasSkipped;
    if (this.#atBottom && !wasAtBottom) this.#passed = messages.at(-1)?.seq ?? 0;
    if (wasAtBottom !== this.#atBottom) chat.redraw();
    if (!this.#atBottom) this.#reading?.noteHeld();
    this.#reading?.update();
    if (isLoading || error) return;
    if (hasNewer && below < PREFETCH_PX) history.loadNewer();
    else if (hasOlder && scrollTop < PREFETCH_PX) history.loadOlder();
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const rows = this.#rows();
    const at = rows.indexOf(/** @type {HTMLElement} */ (event.target));
    if (!step || event.altKey || (at < 0 && event.target !== this.#scroller)) return;
    event.preventDefault();
    const next =
      at < 0 ? rows.findLast((row) => this.#offsetOf(row, "top") < this.#scroller.clientHeight) : rows[at + step];
    if (next) next.focus();
    else if (step > 0) this.#context.composer.focus();
  }

  /**
   * Whether the window goes back as far as this message.
   * @param {number} seq
   */
  #reaches(seq) {
    const { hasOlder, messages } = this.#window;
    return !hasOlder || (messages[0]?.seq ?? 0) <= seq;
  }

  #rows() {
    return /** @type {HTMLElement[]} */ ([...this.#scroller.querySelectorAll(".message")]);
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
