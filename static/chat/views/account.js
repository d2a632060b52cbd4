// The user's own corner of the sidebar.

/** @import { Store } from "../model/store.js" */
import { h } from "../../ui/dom.js";
import { field, openDialog, toast } from "../../ui/widgets.js";
import { counted } from "./format.js";
import { openMenu } from "./menu.js";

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
 * @param {DOMRect} anchor
 * @param {Store} store
 * @param {() => void} signOut
 */
export function openAccountMenu(anchor, store, signOut) {
  const { changePassword } = store;
  const themes = Object.entries({ light: "Light theme", dark: "Dark theme", system: "Theme of this device" });
  const others = themes.filter(([theme]) => theme !== document.documentElement.dataset.theme);
  openMenu(anchor, "Account", [
    store.may("edit_profile") && { label: "Profile", run: () => editProfile(store) },
    changePassword && { label: "Change password", run: () => editPassword(changePassword) },
    ...others.map(([theme, label]) => ({ label, run: () => applyTheme(theme) })),
    { label: "Sign out", run: () => confirmSignOut(store, signOut) },
  ]);
}

/** @param {Store} store */
function editProfile({ client, people, me }) {
  const name = h("input", { class: "input", dir: "auto", required: true, value: people.name(me) });
  const shown = name.value;
  const submit = async () => {
    if (name.value === shown) return;
    // A profile is replaced whole, and its other fields are the app's.
    const { avatar_url, metadata } = await client.getMe();
    people.learn([await client.putUser(me, { name: name.value.trim(), avatar_url, metadata })]);
  };
  const id = h("p", { class: "quiet" }, "Your id is ", h("code", {}, h("bdi", {}, me)), ".");
  openDialog({ title: "Profile", action: "Save", submit }, field("Name", name), id);
}

/** @param {NonNullable<Store["changePassword"]>} changePassword */
function editPassword(changePassword) {
  const secret = (/** @type {string} */ autocomplete) =>
    h("input", { class: "input", type: "password", required: true, autocomplete });
  const [current, next, repeated] = [secret("current-password"), secret("new-password"), secret("new-password")];
  const submit = async () => {
    if (next.value !== repeated.value) throw new Error("the two new passwords differ");
    await changePassword({ password: next.value, current_password: current.value });
    toast("Your password has been changed.");
  };
  openDialog(
    { title: "Change password", action: "Change", submit },
    field("Current password", current),
    field("New password, 8 characters or more", next),
    field("Repeat the new password", repeated),
    h("p", { class: "quiet" }, "You stay signed in here, and are signed out everywhere else."),
  );
}

/**
 * @param {Store} store
 * @param {() => void} signOut
 */
function confirmSignOut({ unsentCount }, signOut) {
  if (unsentCount === 0) return signOut();
  const warning = `Signing out deletes ${counted(unsentCount, "message")} that this browser has not sent.`;
  openDialog({ title: "Sign out?", action: "Sign out", danger: true, submit: signOut }, h("p", {}, warning));
}
