/** @import { Store } from "../../sdk/store.js" */
/** @import { Push } from "./push.js" */
import { findWorker } from "./subscription.js";

/**
 * Keeps the app's badge at the unread total, and has the service worker close the notifications of what has been read,
 * here or elsewhere. The server cannot do either, because a browser takes no push that it does not show.
 * @param {string} url
 * @param {Store} store
 * @param {Push} push
 * @param {AbortSignal} signal
 */
export function tendTray(url, store, push, signal) {
  /** @type {{badge?: number, marks?: string}} So that the browser is told only of changes. */
  let told = {};

  async function update() {
    const { isLoaded, unread, conversations } = store.inbox.getSnapshot();
    // Offline, the worker's pushes may be newer than the list.
    if (!isLoaded || store.client.state !== "online") return;
    if (told.badge !== unread.messages) setBadge(unread.messages);
    told.badge = unread.messages;
    if (!push.isSubscriber) return;
    // A message that was recalled, hidden or has expired is not unread either.
    const marks = conversations.map(({ id, me, last_seq }) => [id, me.unread_count === 0 ? last_seq : me.read_seq]);
    if (told.marks === String(marks)) return;
    told.marks = String(marks);
    (await findWorker(url))?.active?.postMessage({ type: "read", marks });
  }

  /** @param {MessageEvent} event */
  function onMessage({ data }) {
    if (data?.type !== "shown" || !push.isSubscriber) return;
    // Its message may have been read while the push was on its way.
    told = {};
    update();
  }

  for (const source of [store.inbox, store.connection]) signal.addEventListener("abort", source.subscribe(update));
  signal.addEventListener("abort", () => setBadge(0));
  navigator.serviceWorker?.addEventListener("message", onMessage, { signal });
}

/** @param {number} count */
function setBadge(count) {
  // It is refused where the app is not installed, or may not notify.
  navigator.setAppBadge?.(count).catch(() => {});
}
