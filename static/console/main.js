// Asks for an API key, and keeps it for as long as this tab is open.

import { Admin } from "../sdk/tidings.js";
import { fill, h } from "../ui/dom.js";
import { field, form, gate } from "../ui/widgets.js";
import { isRefusal, Monitor } from "./monitor.js";
import { ConsoleAdmin, isOutOfScope } from "./scope.js";
import { shell } from "./shell.js";

const SERVER = new URL(".", location.href);
const STORED_KEY = "tidings.admin_key";
/** Longer than the server takes to give up on a hung database. */
const POLL_TIMEOUT_MS = 6000;

/** @param {string} [notice] */
function askForKey(notice = "Enter the admin key, or a read key to only look. It is kept until you close the tab.") {
  const input = h("input", { class: "input", type: "password", required: true, autocomplete: "off" });
  const submit = async () => {
    try {
      await new Admin({ url: SERVER, token: input.value }).getStatus();
    } catch (error) {
      input.select();
      if (isOutOfScope(error)) throw new Error("that key is for a backend. Use one with the scope “admin” or “read”");
      throw isRefusal(error) ? new Error("that is not one of this server’s API keys") : error;
    }
    sessionStorage.setItem(STORED_KEY, input.value);
    enter(input.value);
  };
  const button = h("button", { class: "button primary" }, "Sign in");
  const fields = form({ class: "stack" }, submit, field("API key", input), button);
  document.title = "Tidings console";
  fill(document.body, gate("Tidings console", h("p", { class: "quiet" }, notice), fields));
  input.focus();
}

/** @param {string} token */
function enter(token) {
  const session = new AbortController();
  const leave = (/** @type {string | undefined} */ notice) => {
    session.abort();
    sessionStorage.removeItem(STORED_KEY);
    askForKey(notice);
  };
  const { signal } = session;
  const monitor = new Monitor(new Admin({ url: SERVER, token, timeoutMs: POLL_TIMEOUT_MS }), signal);
  monitor.watch(() => {
    if (isRefusal(monitor.error)) leave("The server no longer takes your key. Enter a current one.");
  });
  const context = { admin: new ConsoleAdmin({ url: SERVER, token }), monitor, signal };
  fill(
    document.body,
    shell(context, () => leave(undefined)),
  );
}

const stored = sessionStorage.getItem(STORED_KEY);
if (stored) enter(stored);
else askForKey();
