// A `read` key opens the console, but may change nothing. This words the server's refusal for an operator.

import { Admin, TidingsError } from "../sdk/tidings.js";

/** @param {unknown} error */
export const isOutOfScope = (error) => error instanceof TidingsError && error.reason === "scope";

/**
 * @param {string} task
 * @returns {(error: unknown) => never}
 */
const explain = (task) => (error) => {
  if (!isOutOfScope(error)) throw error;
  throw new Error(`your key can only read. To ${task}, sign in with a key that has the scope “admin”`);
};

export class ConsoleAdmin extends Admin {
  /** @override @type {Admin["replayJobs"]} */
  replayJobs(replay) {
    return super.replayJobs(replay).catch(explain("replay jobs"));
  }

  /** @override @type {Admin["discardJobs"]} */
  discardJobs(ids) {
    return super.discardJobs(ids).catch(explain("discard jobs"));
  }

  /** @override @type {Admin["notifyUser"]} */
  notifyUser(user) {
    return super.notifyUser(user).catch(explain("send a test notification"));
  }

  /** @override */
  reindex() {
    return super.reindex().catch(explain("reindex"));
  }

  /** @override @type {Admin["audit"]} */
  audit(query) {
    return super.audit(query).catch(explain("run an audit"));
  }
}
