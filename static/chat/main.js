// Shows the way in, and then the chat. `model/` holds the state and knows no DOM; `views/` draws it.

/** @import { Features } from "../sdk/tidings.js" */
import { Api, TidingsError } from "../sdk/tidings.js";
import { fill } from "../ui/dom.js";
import { errorState, gate } from "../ui/widgets.js";
import { Login } from "./model/login.js";
import { Store } from "./model/store.js";
import { applyTheme } from "./views/account.js";
import { showApp } from "./views/app.js";
import { signIn } from "./views/sign-in.js";

const url = new URL(".", location.href).href;
const login = new Login(url);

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
 * @param {Features} features
 * @param {Error} [problem] Why the last login ended.
 */
function enter(features, problem) {
  const token = problem ? undefined : login.token;
  if (!token) {
    document.title = "Tidings";
    fill(
      document.body,
      signIn(features, login, problem, () => enter(features)),
    );
    document.querySelector("input")?.focus();
    return;
  }
  const shown = new AbortController();
  const leave = (/** @type {Error | undefined} */ why) => {
    shown.abort();
    enter(features, why);
  };
  const store = new Store({ url, token, features }, (cause) => {
    if (!(cause instanceof TidingsError && (cause.isBadToken || cause.reason))) return;
    login.forgetToken();
    leave(cause);
  });
  const signOut = () => {
    store.client.close();
    login.end();
    history.replaceState(null, "", url);
    leave(undefined);
  };
  showApp(store, signOut, shown.signal);
  login.onEndedElsewhere(signOut, shown.signal);
}
