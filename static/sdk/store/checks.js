// Checks of the store's arguments. Each returns the value, or throws a TypeError.

/** @import { Draft } from "../types.js" */
/** @import { MessageRef } from "./types.js" */

/** @param {string} id */
export function checkId(id) {
  if (typeof id !== "string" || id === "") throw new TypeError(`an id is a string, and this is ${JSON.stringify(id)}`);
  return id;
}

/**
 * @param {number} seq
 * @param {number} [least]
 */
export function checkSeq(seq, least = 1) {
  if (Number.isSafeInteger(seq) && seq >= least) return seq;
  throw new TypeError(
    `a seq is a whole number from ${least} up, and this is ${typeof seq === "string" ? `"${seq}"` : String(seq)}`,
  );
}

/** @param {MessageRef} message */
export function checkMessage(message) {
  if (typeof message?.conversation_id === "string" && Number.isSafeInteger(message.seq)) return message;
  throw new TypeError("this takes a message, or an object with its conversation_id and seq");
}

/**
 * A draft is shown, and may be stored, before the server has checked it.
 * @param {string | Draft} draft
 */
export function checkDraft(draft) {
  if (typeof draft === "string") return draft;
  if (typeof draft !== "object" || draft === null) throw new TypeError("a draft is a string or an object");
  if (typeof (draft.text ?? "") !== "string") throw new TypeError("a draft's text is a string");
  return draft;
}
