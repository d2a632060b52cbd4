/** @import { Tidings } from "../client.js" */
/** @import { Clock } from "./clock.js" */

/**
 * What every part of the store is given.
 * @typedef {object} Context
 * @property {Tidings} client
 * @property {Clock} clock
 * @property {() => void} changed
 * @property {(error: unknown) => void} report
 * @property {boolean} isLive Whether every change from now on will come as an event. What is fetched earlier goes stale.
 */

export {};
