// The user's own corner of the sidebar.

/** @import { AccountActions, Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { boxOf } from "./menu.js";
import { editNotifications } from "./notifications.js";
import { hasNotifications } from "./notify-level.js";
import { avatar, line } from "./parts.js";

const THEME = "chat|theme";

/** @param {string} [theme] A new choice: `light`, `dark` or `system`. */
export function applyTheme(theme) {
  const { dataset } = document.documentElement;
  dataset.theme = theme ?? "system";
  try {
    if (theme) localStorage.setItem(THEME, theme);
    else dataset.theme = localStorage.getItem(THEME) ?? "system";
  } catch {
    // Without storage, a choice lasts as long as the page.
  }
}

/**
 * @param {Chat} chat
 * @param {AccountActions} account
 * @param {string} name
 */
export function accountButton(chat, account, name) {
  const label = chat.t("accountOf", { name });
  return h(
    "button",
    { type: "button", class: "item", "aria-label": label, onclick: (event) => openMenu(boxOf(event), chat, account) },
    avatar(chat.me, name),
    line("title", name),
    icon("more"),
  );
}

/**
 * @param {DOMRect} anchor
 * @param {Chat} chat
 * @param {AccountActions} account
 */
function openMenu(anchor, chat, account) {
  const { t } = chat;
  const { changePassword } = account;
  const themes = Object.entries({ light: t("lightTheme"), dark: t("darkTheme"), system: t("systemTheme") });
  const others = themes.filter(([theme]) => theme !== document.documentElement.dataset.theme);
  chat.overlays.menu(anchor, t("account"), [
    chat.may("edit_profile") && { label: t("profile"), run: () => editProfile(chat) },
    hasNotifications(chat) && { label: t("notifications"), run: () => editNotifications(chat, account.push) },
    changePassword && { label: t("changePassword"), run: () => editPassword(chat, changePassword) },
    ...others.map(([theme, label]) => ({ label, run: () => applyTheme(theme) })),
    { label: t("signOut"), run: () => confirmSignOut(chat, account) },
  ]);
}

/** @param {Chat} chat */
function editProfile(chat) {
  const { client, me, t } = chat;
  const name = h("input", { class: "input", dir: "auto", required: true, value: chat.nameOf(me) });
  const shown = name.value;
  const submit = async () => {
    if (name.value === shown) return;
    // A profile is replaced whole, and its other fields are the app's.
    const { avatar_url, metadata } = await client.getMe();
    const saved = client.putUser(me, { name: name.value.trim(), avatar_url, metadata });
    chat.store.learnUsers([await saved.catch(meaning({ invalid_request: "errorBadName", too_large: "errorBadName" }))]);
  };
  const id = h("p", { class: "quiet" }, chat.locale.parts("yourId", { id: h("code", {}, h("bdi", {}, me)) }));
  chat.overlays.dialog({ title: t("profile"), action: t("save"), submit }, field(t("name"), name), id);
}

/**
 * @param {Chat} chat
 * @param {NonNullable<AccountActions["changePassword"]>} changePassword
 */
function editPassword({ overlays, t }, changePassword) {
  const secret = (/** @type {string} */ autocomplete) =>
    h("input", { class: "input", type: "password", required: true, autocomplete });
  const [current, next, repeated] = [secret("current-password"), secret("new-password"), secret("new-password")];
  const submit = async () => {
    if (next.value !== repeated.value) throw new LocalizedError("errorPasswordsDiffer");
    await changePassword({ password: next.value, current_password: current.value }).catch(
      meaning({ invalid_request: "errorBadPassword" }),
    );
    overlays.toast(t("passwordChanged"));
  };
  overlays.dialog(
    { title: t("changePassword"), action: t("change"), submit },
    field(t("currentPassword"), current),
    field(t("newPassword"), next),
    field(t("repeatPassword"), repeated),
    h("p", { class: "quiet" }, t("changePasswordOutcome")),
  );
}

/**
 * @param {Chat} chat
 * @param {AccountActions} account
 */
function confirmSignOut({ overlays, t }, { countUnsent, signOut }) {
  const count = countUnsent();
  if (count === 0) return signOut();
  overlays.confirm(t("signOutQuestion"), t("signOutOutcome", { count }), t("signOut"), signOut);
}
