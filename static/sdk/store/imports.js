/** @import { Context } from "./context.js" */
import { isGone, isPassing } from "./resource.js";

const PAUSE_MS = 1000;

/** Gathers the conversations that history was imported into, so that each is read once for a whole run of batches. */
export class Imports {
  #context;
  #catchUp;
  /** @type {Set<string>} */
  #due = new Set();
  #isRunning = false;

  /**
   * @param {Context} context
   * @param {(conversation: string) => Promise<boolean>} catchUp Gives false if it must be called again.
   */
  constructor(context, catchUp) {
    this.#context = context;
    this.#catchUp = catchUp;
  }

  /** @param {string} conversation */
  note(conversation) {
    this.#due.add(conversation);
    if (!this.#isRunning) this.#run();
  }

  async #run() {
    const { client, clock, report } = this.#context;
    this.#isRunning = true;
    while (this.#due.size > 0 && this.#context.isLive) {
      await clock.pause(PAUSE_MS);
      for (const id of [...this.#due]) {
        if (client.state !== "online") break;
        this.#due.delete(id);
        try {
          if (!(await this.#catchUp(id))) this.#due.add(id);
        } catch (error) {
          if (isPassing(error)) this.#due.add(id);
          else if (!isGone(error) && this.#context.isLive) report(error);
        }
      }
    }
    this.#isRunning = false;
  }
}
