// Polls the server while the tab is visible, and keeps the last few minutes.

/** @import { Admin, Backlog, Status } from "../sdk/tidings.js" */
import { TidingsError } from "../sdk/tidings.js";
import { Funnel, HISTORY_MS } from "./funnel.js";

const POLL_MS = 2000;

/**
 * The parts of the diagnostics that are read here. Unlike `/metrics`, they tell whose counters they hold, and of when.
 * @typedef {object} Snapshot
 * @property {string} taken_at
 * @property {{replica: string}} process
 * @property {Record<string, number>} metrics
 * @property {{search: {enabled: boolean}}} settings
 */

/**
 * Whether the key is wrong. A user's token is a good token, and forbidden.
 * @param {unknown} error
 */
export function isRefusal(error) {
  return error instanceof TidingsError && (error.isBadToken || error.code === "forbidden");
}

export class Monitor {
  /** @type {Status | undefined} The latest that was read. */
  status;
  /** @type {Snapshot | undefined} */
  snapshot;
  /** @type {unknown} Why the latest poll failed, if it did. */
  error;
  /** When `status` was asked for, and when it came. */
  askedAt = 0;
  answeredAt = 0;
  funnel = new Funnel();
  /** @type {{at: number, outbox: Record<string, Backlog>}[]} */
  backlogs = [];

  #admin;
  #signal;
  /** @type {(() => void)[]} */
  #watchers = [];
  /** @type {(() => unknown)[]} */
  #waiting = [];
  #wake = () => {};

  /**
   * @param {Admin} admin
   * @param {AbortSignal} signal
   */
  constructor(admin, signal) {
    this.#admin = admin;
    this.#signal = signal;
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    this.#run();
  }

  /** @param {() => void} watcher Called after each poll. */
  watch(watcher) {
    this.#watchers.push(watcher);
  }

  /** @param {() => unknown} action Runs once, when a later poll has found the server and its database up. */
  afterOutage(action) {
    this.#waiting.push(action);
  }

  /** Polls now, unless a poll is under way. */
  refresh() {
    this.#wake();
  }

  get destinations() {
    return Object.keys(this.status?.outbox ?? {});
  }

  /**
   * Undefined if the outbox could not be read.
   * @param {"pending" | "dead"} state
   * @param {string} [destination] Otherwise all.
   */
  total(state, destination) {
    const outbox = this.status?.outbox;
    if (!outbox) return undefined;
    const counted = Object.entries(outbox).filter(([name]) => !destination || name === destination);
    return counted.reduce((sum, [, backlog]) => sum + backlog[state], 0);
  }

  /**
   * Whether `total` is only a lower bound.
   * @param {string} [destination]
   */
  isCapped(destination) {
    const backlogs = Object.entries(this.status?.outbox ?? {});
    return backlogs.some(([name, { at_least }]) => at_least && (!destination || name === destination));
  }

  async #run() {
    while (!this.#signal.aborted) {
      const isPaused = document.hidden;
      if (isPaused) this.#leaveGap();
      else await this.#poll();
      if (isPaused !== document.hidden) continue;
      await new Promise((resolve) => {
        this.#wake = () => resolve(undefined);
        if (!isPaused) setTimeout(resolve, POLL_MS);
      });
    }
  }

  async #poll() {
    const askedAt = Date.now();
    const waiting = this.#waiting.length;
    const [status, diagnostics] = await Promise.allSettled([this.#admin.getStatus(), this.#admin.getDiagnostics()]);
    const at = Date.now();
    if (status.status === "rejected") {
      this.error = status.reason;
      this.#leaveGap();
    } else {
      this.error = undefined;
      this.status = status.value;
      this.askedAt = askedAt;
      this.answeredAt = at;
      this.#keepBacklogs(at, status.value.outbox ?? {});
      if (diagnostics.status === "rejected") this.funnel.interrupt(at);
      else this.#keepCounters(at, /** @type {Snapshot} */ (diagnostics.value));
      if (status.value.dependencies.database.state === "up") {
        for (const action of this.#waiting.splice(0, waiting)) action();
      }
    }
    for (const watcher of this.#watchers) if (!this.#signal.aborted) watcher();
  }

  /**
   * @param {number} at
   * @param {Snapshot} snapshot
   */
  #keepCounters(at, snapshot) {
    this.snapshot = snapshot;
    const { process, taken_at, metrics } = snapshot;
    const live = this.status?.replicas?.map(({ id }) => id);
    this.funnel.add(at, { replica: process.replica, takenAt: Date.parse(taken_at), counters: metrics }, live);
  }

  /**
   * @param {number} at
   * @param {Record<string, Backlog>} outbox
   */
  #keepBacklogs(at, outbox) {
    this.backlogs = [...this.backlogs.filter((kept) => at - kept.at <= HISTORY_MS), { at, outbox }];
  }

  #leaveGap() {
    this.funnel.interrupt(Date.now());
    this.#keepBacklogs(Date.now(), {});
  }
}
