// The user's notification settings: this browser's switch, and the preferences that hold for all their devices.

/** @import { NotificationPreferences, NotifyLevel } from "../../sdk/tidings.js" */
/** @import { Push } from "../model/push.js" */
/** @import { Chat } from "./chat.js" */
import { fill, h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { levelOptions } from "./notify-level.js";

const PAUSES_SECONDS = [3600, 8 * 3600, 86_400, 7 * 86_400];
const STATES = /** @type {const} */ ({
  on: "pushIsOn",
  off: "pushIsOff",
  denied: "pushDenied",
  insecure: "pushInsecure",
  unsupported: "pushUnsupported",
  unoffered: "pushUnoffered",
});

/**
 * @param {Chat} chat
 * @param {Push} push
 */
export async function editNotifications(chat, push) {
  const { client, t } = chat;
  const title = t("notifications");
  const heading = (/** @type {string} */ text) => h("h3", {}, text);
  const browser = [heading(t("thisBrowser")), browserSwitch(chat, push)];
  /** @type {NotificationPreferences} */
  let saved;
  try {
    saved = await client.getNotificationPreferences();
  } catch (error) {
    // Turning this browser off needs no server.
    const problem = h("p", { class: "problem" }, chat.locale.describe(error));
    chat.overlays.dialog({ title }, browser, heading(t("allDevices")), problem);
    return;
  }
  const level = h("select", { class: "input" }, levelOptions(chat, saved.level));
  const preview = h("input", { type: "checkbox", checked: saved.preview });
  const [pause, quiet] = [pauseField(chat, saved), quietFields(chat, saved)];
  const submit = async () => {
    // Only what was changed, or it would undo a change on another device.
    const changes = {
      ...(level.value !== saved.level && { level: /** @type {NotifyLevel} */ (level.value) }),
      ...(preview.checked !== saved.preview && { preview: preview.checked }),
      ...pause.changes(),
      ...quiet.changes(),
    };
    if (Object.keys(changes).length === 0) return;
    await client.updateNotificationPreferences(changes).catch(meaning({ invalid_request: "errorTimeZone" }));
  };
  chat.overlays.dialog(
    { title, action: t("save"), submit },
    browser,
    heading(t("allDevices")),
    field(t("level"), level),
    pause.element,
    h("label", { class: "check" }, preview, t("showPreview")),
    quiet.elements,
  );
}

/**
 * It acts at once, and not on saving, because a browser asks for permission only straight after a click.
 * @param {Chat} chat
 * @param {Push} push
 */
function browserSwitch({ locale, t }, push) {
  const status = h("p", { role: "status" });
  const problem = h("p", { class: "problem", role: "alert" });
  const button = h("button", { type: "button", class: "button", onclick: toggle });
  const element = h("div", { class: "stack" }, h("div", { class: "switch" }, status, button), problem);

  /** @param {unknown} error */
  function draw(error) {
    const { state } = push;
    fill(status, t(state === "on" && push.problem ? "pushIsBroken" : STATES[state]));
    fill(button, t(state === "on" ? "turnOff" : "turnOn"));
    fill(problem, Boolean(error) && locale.describe(error));
    button.hidden = state !== "on" && state !== "off";
  }

  async function toggle() {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    // By what the button says, since another tab may have changed the state.
    const change = button.textContent === t("turnOn") ? push.turnOn() : push.turnOff();
    draw(await change.catch((error) => error));
    element.ariaBusy = "false";
  }

  draw(push.problem);
  return element;
}

/**
 * @param {Chat} chat
 * @param {NotificationPreferences} saved
 */
function pauseField({ client, locale, t }, { paused_until }) {
  const until = paused_until && Date.parse(paused_until) > client.serverNow() ? paused_until : undefined;
  const select = h(
    "select",
    { class: "input" },
    until && h("option", { value: "kept" }, t("pausedUntil", { time: locale.momentOf(until) })),
    h("option", { value: 0 }, t("notPaused")),
    PAUSES_SECONDS.map((value) => h("option", { value }, t("pauseFor", { duration: locale.durationOf(value) }))),
  );
  return {
    element: field(t("pause"), select),
    changes() {
      if (select.selectedIndex === 0) return {};
      const seconds = Number(select.value);
      return { paused_until: seconds ? new Date(client.serverNow() + seconds * 1000).toISOString() : null };
    },
  };
}

/**
 * @param {Chat} chat
 * @param {NotificationPreferences} saved
 */
function quietFields({ t }, { quiet_hours: saved }) {
  const here = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  const time = (/** @type {string} */ value) => h("input", { class: "input", type: "time", required: true, value });
  const [from, to] = [time(saved?.from ?? "22:00"), time(saved?.to ?? "07:00")];
  // A traveller keeps the zone that they set, until they choose this one.
  const zones = [...new Set([saved?.time_zone ?? here, here])].map((name) => h("option", {}, name));
  const zone = h("select", { class: "input" }, zones);
  const times = h("div", { class: "pair" }, field(t("quietFrom"), from), field(t("quietTo"), to));
  const details = h("div", { class: "stack" }, times, field(t("timeZone"), zone));
  const isOn = h("input", { type: "checkbox", checked: saved !== null, onchange: draw });

  function draw() {
    details.hidden = from.disabled = to.disabled = !isOn.checked;
  }

  draw();
  return {
    elements: [h("label", { class: "check" }, isOn, t("quietHours")), details],
    changes() {
      if (!isOn.checked) return saved ? { quiet_hours: null } : {};
      if (from.value === to.value) throw new LocalizedError("errorQuietHours");
      const isSame = from.value === saved?.from && to.value === saved.to && zone.value === saved.time_zone;
      return isSame ? {} : { quiet_hours: { from: from.value, to: to.value, time_zone: zone.value } };
    },
  };
}
