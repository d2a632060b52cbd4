// JSON in whatever stores text by key.

/** @import { KeyValues } from "./types.js" */
import { failure } from "./errors.js";

/** @returns {KeyValues} */
export function memoryStorage() {
  const items = new Map();
  return {
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, value) => void items.set(key, value),
    removeItem: (key) => void items.delete(key),
  };
}

/**
 * Nothing outside a page, or where the browser forbids it.
 * @param {"localStorage" | "sessionStorage"} kind
 * @returns {KeyValues | undefined}
 */
export function pageStorage(kind) {
  try {
    return globalThis.document && globalThis[kind];
  } catch {
    return undefined;
  }
}

/**
 * What is not JSON counts as absent.
 * @param {KeyValues} storage
 * @param {string} key
 * @returns {any}
 */
export function readJson(storage, key) {
  const text = storage.getItem(key);
  try {
    return JSON.parse(text ?? "");
  } catch {
    return undefined;
  }
}

/**
 * @param {KeyValues} storage
 * @param {string} key
 * @param {unknown} value Undefined removes it.
 */
export function writeJson(storage, key, value) {
  try {
    if (value === undefined) storage.removeItem(key);
    else storage.setItem(key, JSON.stringify(value));
  } catch (error) {
    throw failure("storage", `this device's storage is full or cannot be written: ${error}`, error);
  }
}
