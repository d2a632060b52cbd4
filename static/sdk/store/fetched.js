/** @import { Context } from "./context.js" */
import { Resource } from "./resource.js";

/**
 * The answer to one request.
 * @template Value
 */
export class Fetched extends Resource {
  #read;
  /** @type {Value | undefined} */
  value;

  /**
   * @param {Context} context
   * @param {() => Promise<Value>} read
   */
  constructor(context, read) {
    super(context);
    this.#read = read;
  }

  /** @override */
  clear() {
    this.value = undefined;
  }

  /** @override */
  async fetch() {
    const value = await this.#read();
    return () => {
      this.value = value;
    };
  }
}
