// The page at `/`: the way in, and then the chat. The library's store holds the state, and `views/` draws it.

/** @import { Features } from "../sdk/tidings.js" */
/** @import { Session } from "./model/login.js" */
import { Store } from "../sdk/store.js";
import { Api, TidingsError } from "../sdk/tidings.js";
import { fill } from "../ui/dom.js";
import { errorState, gate } from "../ui/widgets.js";
import { Locale } from "./locale.js";
import { Login } from "./model/login.js";
import { recall, remember } from "./model/memory.js";
import { Push } from "./model/push.js";
import { tendTray } from "./model/tray.js";
import { inviteLink, pageRouter } from "./route.js";
import { applyTheme } from "./views/account.js";
import { showApp } from "./views/app.js";
import { Chat } from "./views/chat.js";
import { signIn } from "./views/sign-in.js";

const locale = new Locale();
const { t } = locale;
const url = new URL(".", location.href).href;
// The address names the conversation that was open. An invite is for whoever signs in next.
const login = new Login(url, () => {
  const { invite } = pageRouter.current();
  history.replaceState(null, "", invite ? inviteLink(invite) : url);
});
let shown = new AbortController();
/** @type {Push | undefined} While somebody is signed in. */
let push;

navigator.serviceWorker?.addEventListener("message", ({ data, ports }) => {
  // A click on a notification looks for a tab of its user's, or else takes one where nobody is signed in.
  if (data?.type === "whose") ports[0]?.postMessage(push?.isSubscriber);
  if (data?.type === "open") location.hash = data.fragment;
});
login.tidy();
applyTheme();
start();

async function start() {
  try {
    const features = await new Api({ url }).getFeatures();
    enter(features);
  } catch (error) {
    fill(document.body, gate(t("product"), errorState(t("cannotStart"), error, start, locale.wording)));
  }
}

/**
 * Shows what the login calls for, in place of what was shown.
 * @param {Features} features
 * @param {Error} [problem] Why the server ended the last login.
 */
function enter(features, problem) {
  shown.abort();
  shown = new AbortController();
  push = undefined;
  login.tidy();
  const session = problem ? undefined : login.begin();
  if (session) showChat(features, session, shown.signal);
  else showSignIn(features, problem ?? login.lapse, shown.signal);
}

/**
 * @param {Features} features
 * @param {Error | undefined} problem
 * @param {AbortSignal} signal
 */
function showSignIn(features, problem, signal) {
  document.title = t("product");
  fill(
    document.body,
    signIn(locale, features, login, problem, () => enter(features)),
  );
  document.querySelector("input")?.focus();
  // One that is here already was refused, as for a ban.
  let last = login.sharedUser;
  onOtherTabs(signal, () => {
    login.tidy();
    const user = login.sharedUser;
    if (user !== undefined && user !== last) enter(features);
    last = user;
  });
}

/**
 * @param {Features} features
 * @param {Session} session
 * @param {AbortSignal} signal
 */
function showChat(features, session, signal) {
  const { user, unsent } = session;
  const store = openStore(session, (cause) => {
    if (signal.aborted) return;
    const isRefused = cause instanceof TidingsError && (cause.isBadToken || cause.reason);
    if (!session.holds()) return enter(features);
    if (!isRefused) return;
    stopPush();
    login.forgetToken();
    enter(features, cause);
  });
  // A client may store something until it has closed.
  signal.addEventListener("abort", () => store.close().then(() => login.sweep(user)));
  push = new Push(url, features.web_push_key, session, store, signal);
  tendTray(url, store, push, signal);
  const account = {
    push,
    changePassword: session.changePassword,
    countUnsent: () => unsent.countWith(store.unsent.getSnapshot()),
    signOut() {
      stopPush();
      login.end(user);
      enter(features);
    },
  };
  const drafts = { get: recall, set: remember };
  const chat = new Chat({ store, user, features, locale, router: pageRouter, drafts, account, signal });
  fill(document.body, chat.element);
  showApp(chat, {
    restart: () => location.reload(),
    onUnread(count) {
      document.title = count > 0 ? t("titleWithUnread", { count }) : t("product");
    },
  });
  onOtherTabs(signal, () => session.holds() || enter(features));
}

function stopPush() {
  push?.turnOff().catch(console.error);
}

/**
 * @param {Session} session
 * @param {(cause: Error | undefined) => void} onClosed
 */
function openStore({ user, token, holds, unsent }, onClosed) {
  const key = `refused|${user}`;
  const store = new Store({
    url,
    token,
    isSignedIn: holds,
    refused: {
      // Version 0.1.0 stored only the text of the reason.
      load: () =>
        (recall(key) ?? []).map((/** @type {any} */ { problem, ...message }) => ({
          error: { code: "forbidden", reason: "refused", detail: problem },
          ...message,
        })),
      save: (messages) => holds() && remember(key, messages.length > 0 ? messages : undefined),
    },
    onSent: (outgoing) => unsent.noteSent(outgoing),
    onState: (state, cause) => state === "closed" && onClosed(cause),
  });
  store.unsent.subscribe(() => holds() && unsent.follow(store.unsent.getSnapshot()));
  return store;
}

/**
 * Whenever another tab may have signed in or out. A tab that was suspended gets no `storage` event of that.
 * @param {AbortSignal} signal
 * @param {() => unknown} listener
 */
function onOtherTabs(signal, listener) {
  for (const type of ["storage", "pageshow", "focus"]) addEventListener(type, listener, { signal });
  for (const type of ["resume", "visibilitychange"]) document.addEventListener(type, listener, { signal });
}
