// What a tab keeps through a reload: its token, drafts, and messages that were refused.

const PREFIX = "chat|";

/** @type {Map<string, any>} The truth, so that all but the reload works where storage is full or forbidden. */
const values = new Map();

/**
 * @param {string} key
 * @returns {any}
 */
export function recall(key) {
  try {
    if (!values.has(key)) values.set(key, JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "null") ?? undefined);
  } catch {}
  return values.get(key);
}

/**
 * @param {string} key
 * @param {unknown} value Undefined forgets it.
 */
export function remember(key, value) {
  values.set(key, value);
  try {
    if (value === undefined) sessionStorage.removeItem(PREFIX + key);
    else sessionStorage.setItem(PREFIX + key, JSON.stringify(value));
  } catch {}
}

export function forgetAll() {
  try {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  } catch {}
  values.clear();
}
