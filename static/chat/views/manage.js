// The dialogs and choices that change a conversation or its members.

/** @import { InboxItem, MemberItem } from "../../sdk/store.js" */
/** @import { Word } from "../words.js" */
/** @import { Chat } from "./chat.js" */
import { h } from "../../ui/dom.js";
import { field } from "../../ui/widgets.js";
import { LocalizedError, meaning } from "../errors.js";
import { isolated } from "../locale.js";
import { peoplePicker } from "./people-picker.js";

const HOUR_MS = 3_600_000;

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function addMembers(chat, id) {
  const { t } = chat;
  const picker = peoplePicker(chat, [chat.me, ...chat.read(chat.store.members(id)).members.map(({ user }) => user)]);
  const submit = async () => {
    const users = await picker.chosen();
    if (users.length === 0) throw new LocalizedError("errorNobodyChosen");
    await chat.client.addMembers(id, users).catch(picker.explain);
  };
  chat.overlays.dialog({ title: t("addPeople"), action: t("add"), submit }, picker.element);
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function editSettings(chat, id) {
  const { t } = chat;
  const now = chat.conversation(id);
  const select = (/** @type {string | undefined} */ current, /** @type {Record<string, Word>} */ options) =>
    h(
      "select",
      { class: "input" },
      Object.entries(options).map(([value, label]) => h("option", { value, selected: value === current }, t(label))),
    );
  const name = h("input", { class: "input", dir: "auto", value: now?.name });
  const posting = select(now?.posting, { members: "everyMember", admins: "onlyAdmins", nobody: "nobody" });
  const history = select(now?.history, { all: "allHistory", since_joined: "historySinceJoined" });
  const read = () =>
    Object.entries({ name: name.value.trim() || null, posting: posting.value, history: history.value });
  const shown = Object.fromEntries(read());
  const submit = async () => {
    // Another admin may have changed the rest meanwhile.
    const changes = read().filter(([key, value]) => value !== shown[key]);
    if (changes.length === 0) return;
    await chat.client
      .updateConversation(id, Object.fromEntries(changes))
      .catch(meaning({ invalid_request: "errorBadName", too_large: "errorBadName" }));
  };
  chat.overlays.dialog(
    { title: t("settings"), action: t("save"), submit },
    field(t("name"), name),
    field(t("whoWrites"), posting),
    field(t("newMembersSee"), history),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function leave(chat, id) {
  const { client, overlays, t } = chat;
  overlays.confirm(t("leaveQuestion"), t("leaveOutcome"), t("leave"), () =>
    client.removeMember(id, chat.me).then(() => backToList(chat, id)),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
export function dissolve(chat, id) {
  const { client, overlays, t } = chat;
  overlays.confirm(t("dissolveQuestion"), t("dissolveOutcome"), t("dissolve"), () =>
    client.dissolveConversation(id).then(() => backToList(chat, id)),
  );
}

/**
 * @param {Chat} chat
 * @param {string} id
 */
function backToList({ isSingle, router }, id) {
  if (!isSingle && router.current().conversation === id) router.go({});
}

/**
 * @param {Chat} chat
 * @param {string} user
 */
export function changeBlock(chat, user) {
  const { overlays, store, t } = chat;
  const name = isolated(chat.nameOf(user));
  if (chat.hasBlocked(user))
    overlays.confirm(t("unblockQuestion", { name }), t("unblockOutcome"), t("unblock"), () => store.unblock(user));
  else overlays.confirm(t("blockQuestion", { name }), t("blockOutcome"), t("block"), () => store.block(user));
}

/**
 * @param {Chat} chat
 * @param {InboxItem} conversation
 * @param {MemberItem} member
 * @param {string} name
 * @returns {(import("./menu.js").Choice | false)[]}
 */
export function memberChoices(chat, { id, kind, me }, { user, role, isSilenced }, name) {
  const { client, overlays, t } = chat;
  if (user === chat.me || kind === "direct") return [];
  const [isOwner, isBlocked] = [me.role === "owner", chat.hasBlocked(user)];
  const outranks = isOwner || (me.role === "admin" && role === "member");
  const write = async () => {
    const direct = await client.createConversation({ kind: "direct", members: [user] });
    if (!chat.signal.aborted) chat.router.go({ conversation: direct.id });
  };
  const silence = () =>
    client.updateMember(id, user, {
      silenced_until: isSilenced ? null : new Date(client.serverNow() + HOUR_MS).toISOString(),
    });
  const transfer = () =>
    overlays.confirm(t("handOverQuestion", { name: isolated(name) }), t("handOverOutcome"), t("handOver"), () =>
      client.updateMember(id, user, { role: "owner" }),
    );
  const remove = () =>
    overlays.confirm(t("removeQuestion", { name: isolated(name) }), t("removeOutcome"), t("remove"), () =>
      client.removeMember(id, user),
    );
  return [
    chat.may("create") && !chat.isSingle && !isBlocked && { label: t("writeDirectly"), run: write },
    isOwner && {
      label: t(role === "admin" ? "makeMember" : "makeAdmin"),
      run: () => client.updateMember(id, user, { role: role === "admin" ? "member" : "admin" }),
    },
    isOwner && { label: t("makeOwner"), run: transfer },
    outranks && { label: t(isSilenced ? "liftSilence" : "silence"), run: silence },
    isBlocked && { label: t("unblock"), run: () => changeBlock(chat, user) },
    outranks && { label: t("remove"), run: remove, danger: true },
  ];
}
