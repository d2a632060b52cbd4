// Sends a user a test notification, and shows each provider's answer.

/** @import { Admin, Candidate } from "../sdk/tidings.js" */
/** @import { Context } from "./shell.js" */
import { fill, h } from "../ui/dom.js";
import { field, form } from "../ui/widgets.js";
import { devicesOf } from "./devices.js";
import { clock } from "./format.js";
import { explainOutcome, outcomeBadge, PROVIDERS, tokenLine } from "./notifications.js";
import { button, input, named, notice, panel, quiet, table } from "./parts.js";

/** @param {Context} context */
export function testNotificationPanel({ admin, monitor }) {
  const user = input({ placeholder: "Name, username or id", required: true, pattern: ".*\\S.*" });
  const result = h("div", { class: "stack", role: "status" });

  async function submit() {
    fill(result);
    const dependencies = monitor.status?.dependencies;
    if (dependencies && !Object.keys(PROVIDERS).some((provider) => provider in dependencies)) {
      return fill(result, notice("idle", "No push provider is set up.", "Set one up under [notifications]."));
    }
    const { items } = await admin.findUsers(user.value);
    const [first] = items;
    if (!first) throw new Error("no user has that name, username or id");
    // A real person's phone rings, so a guess is not enough.
    const isCertain = first.is_exact && (items.length === 1 || first.id === user.value);
    fill(result, isCertain ? await sendTest(admin, first) : choices(items));
  }

  /** @param {Candidate[]} candidates */
  function choices(candidates) {
    const rows = candidates.map(({ id, name, username }) => {
      const choose = () => {
        user.value = id;
        element.requestSubmit();
      };
      return [named(id, name), username, button("Send", choose, { "aria-label": `Send a test to ${id}` })];
    });
    return [h("p", {}, "Nothing was sent. Who is meant?"), table(["User", "Username", "Test"], rows)];
  }

  const about = quiet("Goes to each of the user’s devices that has a push token, whatever their preferences are.");
  const send = h("button", { class: "button" }, "Send a test");
  const element = form(
    { class: "stack" },
    submit,
    about,
    h("div", { class: "filters" }, field("User", user), send),
    result,
  );
  return panel("Test notification", null, element);
}

/**
 * @param {Admin} admin
 * @param {Candidate} user
 */
async function sendTest(admin, { id, name }) {
  const { items } = await admin.notifyUser(id);
  const who = h("bdi", {}, name || id);
  if (items.length === 0) return [h("p", {}, "Nothing was sent: no device of ", who, " has a push token.")];
  const reports = await devicesOf(admin, id);
  const rows = items.map((test) => {
    const token = reports.get(test.device)?.push;
    const details = h("div", {}, explainOutcome(test), token?.disabled_reason && tokenLine(token));
    return [h("bdi", {}, test.device), PROVIDERS[test.provider], h("div", {}, outcomeBadge(test)), details];
  });
  return [
    h("p", {}, "The test for ", who, `, at ${clock(Date.now())}:`),
    table(["Device", "Provider", "Result", "Details"], rows),
  ];
}
