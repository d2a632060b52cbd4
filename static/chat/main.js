// Shows the way in, and then the chat. `model/` holds the state and knows no DOM; `views/` draws it.

/** @import { Features } from "../sdk/tidings.js" */
/** @import { Session } from "./model/login.js" */
import { Api, TidingsError } from "../sdk/tidings.js";
import { fill } from "../ui/dom.js";
import { errorState, gate } from "../ui/widgets.js";
import { Login } from "./model/login.js";
import { Store } from "./model/store.js";
import { applyTheme } from "./views/account.js";
import { showApp } from "./views/app.js";
import { signIn } from "./views/sign-in.js";

const url = new URL(".", location.href).href;
// The address names the conversation that was open.
const login = new Login(url, () => history.replaceState(null, "", url));
let shown = new AbortController();

login.tidy();
applyTheme();
start();

async function start() {
  try {
    const features = await new Api({ url }).getFeatures();
    enter(features);
  } catch (error) {
    fill(document.body, gate("Tidings", errorState("The chat cannot start", error, start)));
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
  document.title = "Tidings";
  fill(
    document.body,
    signIn(features, login, problem, () => enter(features)),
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
  const store = new Store({ url, session, features }, (cause) => {
    if (signal.aborted) return;
    const isRefused = cause instanceof TidingsError && (cause.isBadToken || cause.reason);
    if (!session.holds()) return enter(features);
    if (!isRefused) return;
    login.forgetToken();
    enter(features, cause);
  });
  // A client may store something until it has closed.
  signal.addEventListener("abort", () => store.client.close().then(() => login.sweep(session.user)));
  const signOut = () => {
    login.end(session.user);
    enter(features);
  };
  showApp(store, signOut, signal);
  onOtherTabs(signal, () => session.holds() || enter(features));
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
