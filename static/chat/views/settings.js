// The dialog in which an admin changes a group or a channel.

/** @import { TidingsError } from "../../sdk/tidings.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
import { mayInvite } from "../../sdk/store.js";
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { checkSize, meaning } from "../errors.js";
import { durationSelect, select } from "./choices.js";

const SLOW_MODE_SECONDS = [5, 10, 30, 60, 300, 900, 3600, 21_600];

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function editSettings(chat, id) {
  const { features, locale, t } = chat;
  const now = chat.conversation(id);
  if (!now) return;
  const choice = (/** @type {string} */ current, /** @type {Record<string, Word>} */ options) =>
    select(
      Object.entries(options).map(([value, label]) => [value, t(label)]),
      current,
    );
  const name = h("input", { class: "input", dir: "auto", value: now.name });
  const description = h("textarea", { class: "input", dir: "auto", rows: 2 }, now.description);
  const picture = h("input", { class: "input", dir: "ltr", inputmode: "url", value: now.avatar_url });
  const join = choice(now.join, { invite: "joinByInvite", open: "joinOpen" });
  const posting = choice(now.posting, { members: "everyMember", admins: "onlyAdmins", nobody: "nobody" });
  const history = choice(now.history, { all: "allHistory", since_joined: "historySinceJoined" });
  const slowMode = durationSelect(SLOW_MODE_SECONDS, now.slow_mode_seconds, t("slowModeOff"), (seconds) =>
    locale.durationOf(seconds),
  );
  const read = () =>
    Object.entries({
      name: name.value.trim() || null,
      description: description.value.trim() || null,
      avatar_url: picture.value.trim() || null,
      join: join.value,
      posting: posting.value,
      history: history.value,
      slow_mode_seconds: Number(slowMode.value),
    });
  const shown = Object.fromEntries(read());
  const submit = async () => {
    // Another admin may have changed the rest meanwhile.
    const changes = Object.fromEntries(read().filter(([key, value]) => value !== shown[key]));
    if (Object.keys(changes).length === 0) return;
    const limit = features.description_bytes ?? Infinity;
    checkSize(locale, "errorDescriptionTooLong", String(changes.description ?? ""), limit);
    await chat.client.updateConversation(id, changes).catch(explain);
  };
  chat.overlays.dialog(
    { title: t("settings"), action: t("save"), submit },
    field(t("name"), name),
    field(t("description"), description),
    field(t("pictureUrl"), picture),
    (now.join === "open" || mayInvite(now, features)) && field(t("whoJoins"), join),
    field(t("whoWrites"), posting),
    field(t("slowMode"), slowMode),
    field(t("newMembersSee"), history),
  );
}

/** @param {TidingsError} error The detail of an invalid request names its field. */
function explain(error) {
  const isAbout = (/** @type {string} */ name) => error.detail?.includes(name);
  const word = isAbout("avatar_url")
    ? "errorBadPicture"
    : isAbout("description")
      ? "errorBadDescription"
      : "errorBadName";
  return meaning({ invalid_request: word, too_large: word })(error);
}
