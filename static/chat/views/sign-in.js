/** @import { Features } from "../../sdk/tidings.js" */
/** @import { Login } from "../model/login.js" */
import { h } from "../../ui/dom.js";
import { describe, field, form, gate } from "../../ui/widgets.js";

/** @typedef {"register" | "logIn" | "token"} Mode */

/** @type {Record<Mode, {title: string, action: string, offer: string}>} */
const MODES = {
  register: { title: "Join the conversation", action: "Create account", offer: "Create an account" },
  logIn: { title: "Welcome back", action: "Sign in", offer: "I have an account" },
  token: { title: "Sign in with a token", action: "Sign in", offer: "Use a token" },
};

/**
 * @param {Features} features
 * @param {Login} login
 * @param {Error | undefined} problem
 * @param {() => void} done
 * @param {Mode} [mode]
 * @returns {HTMLElement}
 */
export function signIn(features, login, problem, done, mode = firstMode(features, problem)) {
  const plain = { class: "input", required: true, autocapitalize: "none", spellcheck: "false" };
  const token = h("input", { ...plain, autocomplete: "off", placeholder: "eyJ…" });
  const username = h("input", { ...plain, autocomplete: "username", dir: "auto" });
  const isNew = mode === "register";
  const password = h("input", {
    ...plain,
    type: "password",
    autocomplete: isNew ? "new-password" : "current-password",
  });
  const submit = async () => {
    if (mode === "token") await login.useToken(token.value);
    else await login.useAccount(mode, { username: username.value.trim(), password: password.value });
    done();
  };
  const offer = (/** @type {Mode} */ other) => {
    const onclick = () => {
      page.replaceWith(signIn(features, login, undefined, done, other));
      document.querySelector("input")?.focus();
    };
    return other !== mode && h("button", { type: "button", class: "link", onclick }, MODES[other].offer);
  };
  const page = gate(
    MODES[mode].title,
    problem && h("p", { class: "problem", role: "alert" }, `You were signed out. ${describe(problem)}`),
    h("p", { class: "quiet" }, hint(features, mode)),
    form(
      { class: "stack" },
      submit,
      mode === "token"
        ? field("Token", token)
        : [field("Username", username), field(isNew ? "Password, 8 characters or more" : "Password", password)],
      h("button", { class: "button primary" }, MODES[mode].action),
    ),
    features.accounts &&
      h("p", { class: "offers" }, features.registration && offer("register"), offer("logIn"), offer("token")),
  );
  return page;
}

/**
 * @param {Features} features
 * @param {Error | undefined} problem
 * @returns {Mode}
 */
function firstMode({ accounts, registration, demo }, problem) {
  if (!accounts) return "token";
  return demo && registration && !problem ? "register" : "logIn";
}

/**
 * @param {Features} features
 * @param {Mode} mode
 */
function hint({ demo }, mode) {
  if (mode === "token")
    return [
      "Your app signs its users' tokens. To make one by hand, run ",
      h("code", {}, "tidings token ann"),
      " where the server runs.",
    ];
  if (mode === "logIn") return "Sign in to Tidings.";
  return demo ? "Pick any name, and you will meet the others in the lobby." : "Pick the name that others will see.";
}
