// What differs between browsers, Node and React Native.

import { failure } from "./errors.js";

/**
 * Trying again cannot mend this, so it must never pass for a network failure.
 * @param {string} feature
 * @param {unknown} [cause]
 */
export function unsupported(feature, cause) {
  return Object.assign(failure("unsupported", `this platform has no ${feature}`, cause), { feature });
}

/** @param {...("AbortController" | "BroadcastChannel" | "fetch" | "URL" | "XMLHttpRequest")} features */
export function requireGlobals(...features) {
  for (const feature of features) if (typeof globalThis[feature] !== "function") throw unsupported(feature);
}

export function isReactNative() {
  return globalThis.navigator?.product === "ReactNative";
}

/** @returns {Promise<typeof WebSocket>} */
export async function webSocketClass() {
  if (globalThis.WebSocket) return globalThis.WebSocket;
  // For Node before version 22. The `browser` field of package.json makes bundlers put an empty module here.
  /** @type {any} */
  const ws = await import("ws").catch((error) => Promise.reject(unsupported("WebSocket", error)));
  if (!ws.WebSocket) throw unsupported("WebSocket");
  return ws.WebSocket;
}

/** 24 hex digits that are unique, but not secret. A page on plain HTTP has no `randomUUID`, and Hermes no `crypto`. */
export function randomId() {
  const bytes = new Uint8Array(12);
  if (typeof globalThis.crypto?.getRandomValues === "function") return hex(crypto.getRandomValues(bytes));
  // The time keeps runs apart even if `Math.random` has few seeds.
  return Date.now().toString(16).padStart(12, "0") + hex(bytes.slice(6).map(() => Math.random() * 256));
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
