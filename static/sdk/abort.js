// Aborting with a reason. React Native's `AbortSignal` has only `aborted` and its event.

/** @type {WeakMap<AbortSignal, unknown>} */
const reasons = new WeakMap();
/** @type {WeakMap<AbortSignal, Set<() => void>>} Node warns of a leak when a signal has over ten listeners. */
const listeners = new WeakMap();

/**
 * @param {AbortController} controller
 * @param {unknown} reason
 */
export function abort(controller, reason) {
  if (controller.signal.aborted) return;
  reasons.set(controller.signal, reason);
  controller.abort(reason);
}

/**
 * @param {AbortSignal} signal One that has aborted.
 * @returns {any}
 */
export function reasonOf(signal) {
  return reasons.get(signal) ?? signal.reason ?? Object.assign(new Error("it was aborted"), { name: "AbortError" });
}

/** @param {AbortSignal | undefined} signal */
export function throwIfAborted(signal) {
  if (signal?.aborted) throw reasonOf(signal);
}

/**
 * Calls the listener when the signal aborts, or at once if it has.
 * @param {AbortSignal | undefined} signal
 * @param {() => void} listener
 * @returns {() => void} Removes the listener.
 */
export function onAbort(signal, listener) {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => {};
  const all = listeners.get(signal) ?? new Set();
  if (!listeners.has(signal)) {
    listeners.set(signal, all);
    signal.addEventListener("abort", () => {
      for (const one of all) one();
    });
  }
  all.add(listener);
  return () => void all.delete(listener);
}
