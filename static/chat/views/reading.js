/** @import { Place } from "./message.js" */
import { h } from "../../ui/dom.js";

/** A message is on screen with this share of it, or this much of a tall one. */
const [SEEN_SHARE, SEEN_PX] = [0.6, 100];
const [PAUSE_MS, RETRY_MS] = [300, 3000];
/** The client knows the server's time only to about a second. */
const CLOCK_SLACK_MS = 2000;

/** Follows which messages have been on screen, and moves the read mark after them. */
export class Reading {
  #place;
  #frame;
  /** A point at the foot of the log, which a host page may have scrolled away. */
  #foot = h("div", { class: "foot" });
  #isFootInView = true;
  #observer = new IntersectionObserver((entries) => this.#note(entries), {
    threshold: [0, 0.02, 0.1, 0.3, SEEN_SHARE],
  });
  /** @type {Map<Element, boolean>} Each row, and whether it is on screen. */
  #rows = new Map();
  #seen = 0;
  /** @type {{after: number, until: number} | undefined} The last message seen before an absence, and when that ended. */
  #absence;
  #hasJumped = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #pause;
  #isClosed = false;

  /**
   * @param {Place} place
   * @param {HTMLElement} frame
   */
  constructor(place, frame) {
    this.#place = place;
    this.#frame = frame;
    const conversation = this.#conversation;
    if (!conversation?.me.unread_count) this.#seen = conversation?.last_message?.seq ?? 0;
    frame.append(this.#foot);
    this.#observer.observe(this.#foot);
    // No event tells that a host page has made the chat visible again.
    for (const type of ["pointerenter", "focusin"]) frame.addEventListener(type, place.chat.redraw);
  }

  /** The last message that has been on screen, here or on another device. Imported messages count as seen. */
  get seen() {
    return Math.max(this.#seen, this.#conversation?.me.read_seq ?? 0, this.#importedSeq);
  }

  get hasUnseen() {
    const conversation = this.#conversation;
    return Boolean(conversation?.me.unread_count) && this.seen < (conversation?.last_message?.seq ?? 0);
  }

  /** Whether a link has led past unread messages, which then stay unread. */
  get hasSkipped() {
    return this.#hasJumped && this.hasUnseen;
  }

  /** Whether a message at the foot of the log is seen as soon as it is sent. */
  get isLive() {
    return this.#isVisible && this.#isFootInView && this.#place.chat.isOnline && !this.hasSkipped;
  }

  get #conversation() {
    return this.#place.chat.store.conversation(this.#place.id).getSnapshot().conversation;
  }

  get #importedSeq() {
    return this.#conversation?.imported_seq ?? 0;
  }

  get #isVisible() {
    return !document.hidden && this.#frame.checkVisibility({ visibilityProperty: true, opacityProperty: true });
  }

  /**
   * The last message that was seen, if others have come while the reader was away or offline. Those arrive one by one
   * after a reconnection, so only their times tell them from live ones.
   */
  missedAfter() {
    const { chat, history } = this.#place;
    const last = history.getSnapshot().messages.findLast(({ sender }) => sender !== chat.me);
    if (this.hasSkipped) return undefined;
    if (!this.isLive) {
      const isOngoing = this.#absence?.until === Infinity;
      this.#absence = { after: isOngoing ? (this.#absence?.after ?? 0) : this.seen, until: Infinity };
    } else if (this.#absence?.until === Infinity) this.#absence.until = chat.client.serverNow() + CLOCK_SLACK_MS;
    if (this.#absence) this.#absence.after = Math.max(this.#absence.after, this.#importedSeq);
    if (!this.#absence || !last || last.seq <= this.#absence.after) return undefined;
    if (Date.parse(last.created_at) > this.#absence.until) this.#absence = undefined;
    return this.#absence?.after;
  }

  /** The log has stopped short of its end, so it follows no new messages. */
  noteHeld() {
    this.#absence = undefined;
  }

  noteJump() {
    this.#hasJumped = true;
    this.#forgetRows();
  }

  /** The reader has asked for the latest message. */
  skipToEnd() {
    this.#hasJumped = false;
    this.#absence = undefined;
    if (this.#isVisible) this.#seen = Math.max(this.#seen, this.#place.history.getSnapshot().messages.at(-1)?.seq ?? 0);
  }

  /** @param {Element[]} rows */
  watch(rows) {
    for (const row of this.#rows.keys()) {
      if (row.isConnected) continue;
      this.#observer.unobserve(row);
      this.#rows.delete(row);
    }
    for (const row of rows) {
      if (this.#rows.has(row)) continue;
      this.#observer.observe(row);
      this.#rows.set(row, false);
    }
  }

  update() {
    if (!this.#isVisible) return;
    const { chat, history } = this.#place;
    const { messages, hasOlder } = history.getSnapshot();
    const seqs = [...this.#rows].flatMap(([row, isShown]) => (isShown && Number(row.getAttribute("data-key"))) || []);
    if (this.#hasJumped && seqs.length > 0) {
      const [seen, top] = [this.seen, Math.min(...seqs)];
      const isUnknown = hasOlder && (messages[0]?.seq ?? 0) > seen;
      const hasGap = isUnknown || messages.some(({ seq, sender }) => seq > seen && seq < top && sender !== chat.me);
      if (hasGap && this.hasUnseen) return;
      this.#hasJumped = false;
    }
    let last = Math.max(0, ...seqs);
    // Replies right under their root have no line of their own.
    for (let [at, root] = [messages.findIndex(({ seq }) => seq === last), last]; messages[++at]?.thread === root; )
      last = messages[at]?.seq ?? last;
    this.#seen = Math.max(this.#seen, last);
    if (this.#pause === undefined) this.#mark();
  }

  close() {
    this.#isClosed = true;
    this.#observer.disconnect();
    clearTimeout(this.#pause);
    this.#mark();
  }

  /** Where the rows are is known again after the next frame. */
  #forgetRows() {
    for (const row of this.#rows.keys()) this.#observer.unobserve(row);
    this.#rows.clear();
  }

  /** @param {IntersectionObserverEntry[]} entries */
  #note(entries) {
    for (const { target, isIntersecting, intersectionRatio, intersectionRect } of entries) {
      const isShown = isIntersecting && (intersectionRatio >= SEEN_SHARE || intersectionRect.height >= SEEN_PX);
      if (this.#rows.has(target)) this.#rows.set(target, isShown);
      if (target !== this.#foot || this.#isFootInView === isIntersecting) continue;
      this.#isFootInView = isIntersecting;
      this.#place.chat.redraw();
    }
    this.update();
  }

  async #mark() {
    const { chat, id } = this.#place;
    const me = this.#conversation?.me;
    if (!me?.unread_count || this.#seen <= me.read_seq || chat.client.state !== "online") return;
    const pause = (/** @type {number} */ ms) => {
      clearTimeout(this.#pause);
      if (this.#isClosed) return;
      this.#pause = setTimeout(() => {
        this.#pause = undefined;
        this.#mark();
      }, ms);
    };
    pause(PAUSE_MS);
    await chat.store.markRead(id, this.#seen).catch(() => pause(RETRY_MS));
  }
}
