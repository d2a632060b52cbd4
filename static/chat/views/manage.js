// The dialogs and choices that change a conversation or its members.

/** @import { Member } from "../../sdk/tidings.js" */
/** @import { Joined } from "../model/conversations.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
import { everyItem } from "../../sdk/tidings.js";
import { h } from "../../ui/dom.js";
import { field, openDialog } from "../../ui/widgets.js";
import { isSilenced } from "../model/conversations.js";
import { go } from "../route.js";
import { isolated } from "./format.js";
import { confirm } from "./parts.js";
import { explainBlock, peoplePicker } from "./people-picker.js";

const HOUR_MS = 3_600_000;

/**
 * @param {Store} store
 * @param {Room} room
 */
export function addMembers(store, room) {
  const picker = peoplePicker(store, [store.me, ...room.roster.others]);
  const submit = () => {
    if (picker.chosen().length === 0) throw new Error("choose somebody first");
    return store.client.addMembers(room.id, picker.chosen()).catch(explainBlock);
  };
  openDialog({ title: "Add people", action: "Add", submit }, picker.element);
}

/**
 * @param {Store} store
 * @param {string} id
 */
export function editSettings({ client, conversations }, id) {
  const now = conversations.get(id);
  const select = (/** @type {string | undefined} */ current, /** @type {Record<string, string>} */ options) =>
    h(
      "select",
      { class: "input" },
      Object.entries(options).map(([value, label]) => h("option", { value, selected: value === current }, label)),
    );
  const name = h("input", { class: "input", dir: "auto", value: now?.name });
  const posting = select(now?.posting, { members: "Every member", admins: "Only admins", nobody: "Nobody" });
  const history = select(now?.history, {
    all: "All earlier messages",
    since_joined: "Only messages since they joined",
  });
  const read = () =>
    Object.entries({ name: name.value.trim() || null, posting: posting.value, history: history.value });
  const shown = Object.fromEntries(read());
  const submit = async () => {
    // Another admin may have changed the rest meanwhile.
    const changes = read().filter(([key, value]) => value !== shown[key]);
    if (changes.length > 0) await client.updateConversation(id, Object.fromEntries(changes));
  };
  openDialog(
    { title: "Settings", action: "Save", submit },
    field("Name", name),
    field("Who can write", posting),
    field("New members see", history),
  );
}

/**
 * @param {Store} store
 * @param {string} id
 */
export function leave({ client, me }, id) {
  confirm("Leave", "this conversation", "You can come back only if a member adds you.", () =>
    client.removeMember(id, me).then(() => go({})),
  );
}

/**
 * @param {Store} store
 * @param {string} id
 */
export function dissolve({ client }, id) {
  const outcome =
    "It ends for every member, and cannot be brought back. To leave instead, first make somebody else the owner.";
  confirm("Dissolve", "this conversation", outcome, () => client.dissolveConversation(id).then(() => go({})));
}

/**
 * @param {Store} store
 * @param {string} user
 */
export async function changeBlock({ client, people }, user) {
  for await (const block of everyItem((paging) => client.listBlocks(paging))) {
    if (block.user === user)
      return confirm("Unblock", isolated(people.name(user)), "You can both write here again.", () =>
        client.unblockUser(user),
      );
  }
  confirm("Block", isolated(people.name(user)), "Neither of you can write here until you lift it.", () =>
    client.blockUser(user),
  );
}

/**
 * @param {Store} store
 * @param {Joined} conversation
 * @param {Member} member
 * @returns {(import("./menu.js").Choice | false)[]}
 */
export function memberChoices(store, { id, kind, me }, member) {
  const { client, conversations, people } = store;
  const { user, role } = member;
  if (user === store.me || kind === "direct") return [];
  const isOwner = me.role === "owner";
  const outranks = isOwner || (me.role === "admin" && role === "member");
  const write = async () => {
    const direct = await client.createConversation({ kind: "direct", members: [user] });
    conversations.adopt(direct);
    go({ conversation: direct.id });
  };
  const silence = () =>
    client.updateMember(id, user, {
      silenced_until: isSilenced(member) ? null : new Date(Date.now() + HOUR_MS).toISOString(),
    });
  const transfer = () =>
    confirm("Hand over", `to ${isolated(people.name(user))}`, "They become the owner, and you an admin.", () =>
      client.updateMember(id, user, { role: "owner" }),
    );
  const remove = () =>
    confirm("Remove", isolated(people.name(user)), "They lose this conversation and its history.", () =>
      client.removeMember(id, user),
    );
  return [
    store.may("create") && { label: "Send a direct message", run: write },
    isOwner && {
      label: role === "admin" ? "Make a plain member" : "Make admin",
      run: () => client.updateMember(id, user, { role: role === "admin" ? "member" : "admin" }),
    },
    isOwner && { label: "Make owner", run: transfer },
    outranks && { label: isSilenced(member) ? "Lift the silence" : "Silence for an hour", run: silence },
    outranks && { label: "Remove", run: remove, danger: true },
  ];
}
