// Keeps the identity of whatever has not changed from one snapshot to the next.

/**
 * Gives `old` if `next` equals it. Otherwise it gives `next`, with each field and list item that is unchanged taken from
 * `old`.
 * @template T
 * @param {unknown} old
 * @param {T} next
 * @returns {T}
 */
export function share(old, next) {
  if (isEqual(old, next)) return /** @type {T} */ (old);
  if (Array.isArray(old) && Array.isArray(next)) {
    const known = new Map(old.map((item) => [keyOf(item), item]));
    const reuse = (/** @type {unknown} */ item) => {
      const before = known.get(keyOf(item));
      return isEqual(before, item) ? before : item;
    };
    return /** @type {T} */ (next.map(reuse));
  }
  if (!isRecord(old) || !isRecord(next)) return next;
  const fields = Object.entries(next).map(([key, value]) => [key, share(old[key], value)]);
  return Object.fromEntries(fields);
}

/** @param {any} item An id, or an item of any of the snapshots' lists. */
function keyOf(item) {
  if (!isRecord(item)) return item;
  const { id, code, user, draft, conversation_id, seq } = /** @type {any} */ (item);
  return id ?? code ?? user ?? `${conversation_id} ${draft?.client_id ?? seq}`;
}

/**
 * JSON is compared by content, and anything else, such as an error or a file, by identity.
 * @param {any} a
 * @param {any} b
 * @returns {boolean}
 */
function isEqual(a, b) {
  if (a === b) return true;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, at) => isEqual(item, b[at]));
  if (!isRecord(a) || !isRecord(b)) return false;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => Object.hasOwn(b, key) && isEqual(a[key], b[key]));
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
function isRecord(value) {
  return typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}
