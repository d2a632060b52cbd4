/** @import { Features, TidingsError } from "../../sdk/tidings.js" */
/** @import { Locale } from "../locale.js" */
/** @import { Login } from "../model/login.js" */
/** @import { Word } from "../words.js" */
import { h } from "../../ui/dom.js";
import { field, gate, wordedForm } from "../../ui/widgets.js";
import { meaning } from "../errors.js";
import { pageRouter } from "../route.js";
import { textButton } from "./parts.js";

/** @typedef {"register" | "logIn" | "token"} Mode */

/** @type {Record<Mode, {title: Word, hint: Word, action: Word, offer: Word}>} */
const MODES = {
  register: { title: "registerTitle", hint: "registerHint", action: "register", offer: "registerOffer" },
  logIn: { title: "logInTitle", hint: "logInHint", action: "signIn", offer: "logInOffer" },
  token: { title: "tokenTitle", hint: "tokenHint", action: "signIn", offer: "tokenOffer" },
};

/**
 * @param {Locale} locale
 * @param {Features} features
 * @param {Login} login
 * @param {Error | undefined} problem
 * @param {() => void} done
 * @param {Mode} [mode]
 * @returns {HTMLElement}
 */
export function signIn(locale, features, login, problem, done, mode = firstMode(features, problem)) {
  const { t } = locale;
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
    else await login.useAccount(mode, { username: username.value.trim(), password: password.value }).catch(explain);
    done();
  };
  const offer = (/** @type {Mode} */ other) =>
    other !== mode &&
    textButton(t(MODES[other].offer), () => {
      page.replaceWith(signIn(locale, features, login, undefined, done, other));
      document.querySelector("input")?.focus();
    });
  const hint = isNew && features.demo ? "registerDemoHint" : MODES[mode].hint;
  const page = gate(
    t(MODES[mode].title),
    problem && h("p", { class: "problem", role: "alert" }, t("signedOut", { reason: whySignedOut(locale, problem) })),
    pageRouter.current().invite && h("p", {}, t("inviteAfterSignIn")),
    h("p", { class: "quiet" }, locale.parts(hint, { command: h("code", {}, "tidings token ann") })),
    wordedForm(
      locale.wording,
      { class: "stack" },
      submit,
      mode === "token"
        ? field(t("token"), token)
        : [field(t("username"), username), field(t(isNew ? "firstPassword" : "password"), password)],
      h("button", { class: "button primary" }, t(MODES[mode].action)),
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
 * @param {Locale} locale
 * @param {Error & {code?: string}} problem
 */
function whySignedOut(locale, problem) {
  return problem.code === "unauthenticated" ? locale.t("errorLoginEnded") : locale.describe(problem);
}

/** @param {TidingsError} error */
function explain(error) {
  // The detail of an invalid request begins with its field.
  const invalid_request = error.detail?.startsWith("password") ? "errorBadPassword" : "errorBadUsername";
  return meaning({ invalid_request, unauthenticated: "errorWrongLogin", conflict: "errorUsernameTaken" })(error);
}
