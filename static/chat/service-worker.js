// Shows push notifications, and opens the chat on a click. It caches nothing and holds no token.
// It is a classic script without imports, because not every supported browser has modules in service workers.

/** TypeScript cannot have a worker's globals and a page's in one project. */
const worker = /** @type {any} */ (self);
/** @type {ServiceWorkerRegistration} */
const registration = worker.registration;

/** A browser lets a click focus a window only for a moment, and a suspended tab never answers. */
const ANSWER_MS = 400;

/** @typedef {{conversation_id?: string, seq?: number, thread?: number}} Subject */
/** @typedef {{title?: string | null, body?: string, tag?: string, badge?: number | null, data?: Subject}} Payload */
/** @typedef {{url: string, focus: () => Promise<unknown>, postMessage: MessagePort["postMessage"]}} Tab */

/** @type {Promise<unknown>} */
let lastTurn = Promise.resolve();

on("install", () => worker.skipWaiting());
on("push", ({ data }) => inTurn(() => show(payloadOf(data))));
on("message", async ({ data }) => data?.type === "read" && inTurn(() => closeRead(new Map(data.marks))));
on("notificationclick", ({ notification }) => {
  notification.close();
  return openChat(notification.data ?? {});
});
// Registering the new one takes a token, so it falls to an open tab, or to the next one.
on("pushsubscriptionchange", () => tellTabs({ type: "renew" }));

/**
 * @param {string} type
 * @param {(event: any) => Promise<unknown>} handle
 */
function on(type, handle) {
  worker.addEventListener(type, (/** @type {any} */ event) => event.waitUntil(handle(event)));
}

/**
 * Chromium loses a notification if the list is read while it is being shown. So only this worker reads it, in turns.
 * @param {() => Promise<unknown>} task
 */
function inTurn(task) {
  const turn = lastTurn.then(task);
  lastTurn = turn.catch(() => {});
  return turn;
}

/**
 * A browser ends the subscription of a worker that shows nothing for a push, so even an unreadable one is shown.
 * @param {{json: () => any} | null} data
 * @returns {Payload}
 */
function payloadOf(data) {
  try {
    return data?.json() ?? {};
  } catch {
    return {};
  }
}

/** @param {Payload} payload */
async function show({ title, body = "", tag = "", badge, data = {} }) {
  const shown = tag ? await registration.getNotifications({ tag }) : [];
  // A push may come twice, or after a later one. What is there is then shown again, without a sound.
  const kept = shown.find((one) => one.data?.seq >= (data.seq ?? Infinity));
  // Without a preview there is only a body.
  const content = kept ?? { title: title || body || location.host, body: title ? body : "", data };
  const options = {
    body: content.body,
    data: content.data,
    tag,
    renotify: tag !== "" && !kept,
    icon: "chat/icons/192.png",
    badge: "chat/icons/monochrome.png",
  };
  await registration.showNotification(content.title, options);
  if (!kept && typeof badge === "number") await navigator.setAppBadge?.(badge).catch(() => {});
  await tellTabs({ type: "shown" });
}

/** @param {Map<string, number>} marks For each conversation, the `seq` through which nothing is unread. */
async function closeRead(marks) {
  for (const notification of await registration.getNotifications()) {
    const { conversation_id, seq } = notification.data ?? {};
    if (seq <= (marks.get(conversation_id) ?? 0)) notification.close();
  }
}

/** @param {Subject} subject */
async function openChat({ conversation_id: conversation, thread }) {
  const route = conversation && new URLSearchParams({ conversation, ...(thread && { thread: String(thread) }) });
  const fragment = route ? `#${route}` : "";
  const tabs = await chatTabs();
  const answers = await Promise.all(tabs.map(isSubscriber));
  const tab = tabs[answers.indexOf(true)] ?? tabs[answers.indexOf(undefined)];
  if (!tab) return worker.clients.openWindow(registration.scope + fragment);
  // `navigate` works only on a tab that was loaded after this worker was installed.
  if (fragment) tab.postMessage({ type: "open", fragment });
  return tab.focus();
}

/**
 * With pasted tokens, each tab may be another user's.
 * @param {Tab} tab
 * @returns {Promise<boolean | undefined>} Nothing if it does not answer.
 */
function isSubscriber(tab) {
  const { port1, port2 } = new MessageChannel();
  tab.postMessage({ type: "whose" }, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data);
    setTimeout(resolve, ANSWER_MS);
  });
}

/** The most recently focused first. The console and files are in this worker's scope too. */
async function chatTabs() {
  /** @type {Tab[]} */
  const tabs = await worker.clients.matchAll({ includeUncontrolled: true });
  return tabs.filter(({ url }) => url.split(/[?#]/)[0] === registration.scope);
}

/** @param {{type: string}} message */
async function tellTabs(message) {
  for (const tab of await chatTabs()) tab.postMessage(message);
}
