// The browser's side of Web Push: the service worker and its one subscription.

import { LocalizedError } from "../errors.js";

/** A browser that cannot reach its push service may never answer. */
const SUBSCRIBE_MS = 30_000;

/** @type {{createScriptURL: (url: string) => string} | undefined} A page may make it only once. */
let policy;

/** @returns {"insecure" | "unsupported" | "denied" | undefined} */
export function findObstacle() {
  if (!isSecureContext) return "insecure";
  if (!navigator.serviceWorker || !window.PushManager || !window.Notification) return "unsupported";
  return Notification.permission === "denied" ? "denied" : undefined;
}

/**
 * Nothing unless notifications were turned on in this browser.
 * @param {string} url
 */
export async function findWorker(url) {
  const registration = await navigator.serviceWorker?.getRegistration(url);
  // Another app may have one for the whole origin.
  return registration?.scope === url ? registration : undefined;
}

/**
 * Gives the subscription that there is, unless it is dead or for another key.
 * @param {string} url
 * @param {string} key
 * @param {boolean} isDead
 * @returns {Promise<PushSubscriptionJSON>}
 */
export function subscribe(url, key, isDead) {
  const run = async () => {
    const { pushManager } = await installWorker(url);
    const old = await pushManager.getSubscription();
    if (old && (isDead || keyOf(old) !== key)) await old.unsubscribe();
    return (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key })).toJSON();
  };
  return new Promise((resolve, reject) => {
    const fail = (/** @type {unknown} */ cause) =>
      reject(Object.assign(new LocalizedError("errorCannotSubscribe"), { cause }));
    const timer = setTimeout(fail, SUBSCRIBE_MS);
    run()
      .then(resolve, fail)
      .finally(() => clearTimeout(timer));
  });
}

/**
 * After this the browser shows no push, whatever the server still sends.
 * @param {string} url
 */
export async function unsubscribe(url) {
  const registration = await findWorker(url);
  if (!registration) return;
  try {
    for (const notification of await registration.getNotifications()) notification.close();
    await (await registration.pushManager.getSubscription())?.unsubscribe();
  } finally {
    await registration.unregister();
  }
}

/** @param {string} url */
async function installWorker(url) {
  const script = new URL("service-worker.js", url).href;
  policy ??= /** @type {any} */ (window).trustedTypes?.createPolicy("service-worker", {
    createScriptURL: () => script,
  });
  const registration = await navigator.serviceWorker.register(policy?.createScriptURL(script) ?? script);
  // `serviceWorker.ready` may still give a registration that has since been removed.
  while (!registration.active) {
    const worker = registration.installing ?? registration.waiting;
    if (!worker) throw new Error("the service worker could not be installed");
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return registration;
}

/** @param {PushSubscription} subscription */
function keyOf({ options }) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(options.applicationServerKey ?? new ArrayBuffer(0))));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
