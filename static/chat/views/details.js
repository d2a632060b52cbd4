// The panel about a conversation: its members, and what the user's role lets them change.

/** @import { Member } from "../../sdk/tidings.js" */
/** @import { Joined } from "../model/conversations.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { errorState, iconButton, spinner } from "../../ui/widgets.js";
import { isAdmin, isSilenced } from "../model/conversations.js";
import { editLifetime, lifetimeNotice, maySetLifetime } from "./disappearing.js";
import { counted, durationOf } from "./format.js";
import { addMembers, changeBlock, dissolve, editSettings, leave, memberChoices } from "./manage.js";
import { boxOf, openMenu } from "./menu.js";
import { panelHeading } from "./panel.js";
import { attempt, avatar, avatarOf, line, Reuse } from "./parts.js";

const ROLES = ["owner", "admin", "member"];

/**
 * @param {Store} store
 * @param {Room} room
 * @returns {import("./parts.js").View}
 */
export function detailsView(store, room) {
  const [reuse, list] = [new Reuse(), h("div", { class: "list" })];
  const { people } = store;
  const { roster } = room;
  return {
    element: h("aside", { class: "pane panel", "aria-label": "Details" }, panelHeading(room, "Details"), list),
    draw() {
      const conversation = store.conversations.get(room.id);
      if (!conversation) return;
      const { kind, member_count, me } = conversation;
      const members = roster.members.toSorted(
        (a, b) =>
          ROLES.indexOf(a.role) - ROLES.indexOf(b.role) || people.name(a.user).localeCompare(people.name(b.user)),
      );
      const standIn = () =>
        roster.problem
          ? errorState("The members cannot be loaded", roster.problem, () => roster.invalidate())
          : spinner("Loading");
      const heading = `${counted(member_count, "member")}${members.length >= 1000 && member_count > members.length ? ", of whom the first are shown" : ""}`;
      const facts = [
        people.title(conversation),
        kind,
        me.role,
        people.isOnline(people.peer(conversation)),
        conversation.message_ttl_seconds,
      ];
      arrange(list, [
        reuse.get("summary", facts, () => summary(store, room, conversation)),
        reuse.get("heading", [heading], () => h("h3", { class: "quiet" }, heading)),
        ...(members.length > 0
          ? members.map((member) => memberRow(store, reuse, conversation, member))
          : [reuse.get("stand-in", [roster.problem], standIn)]),
      ]);
      reuse.finish();
    },
  };
}

/**
 * @param {Store} store
 * @param {Room} room
 * @param {Joined} conversation
 */
function summary(store, room, conversation) {
  const { kind, me, id } = conversation;
  const [peer, isGroup] = [store.people.peer(conversation), kind !== "direct"];
  const [notice, kept] = [lifetimeNotice(store, conversation), store.features.message_seconds];
  const button = (/** @type {string} */ label, /** @type {() => unknown} */ run) =>
    h("button", { type: "button", class: "button", onclick: () => attempt(run) }, label);
  return h(
    "div",
    { class: "summary" },
    avatarOf(store.people, conversation),
    h("h3", { dir: "auto" }, store.people.title(conversation)),
    h("p", { class: "quiet" }, { direct: "Direct conversation", group: "Group", channel: "Channel" }[kind]),
    notice && h("p", { class: "quiet" }, notice),
    kept > 0 && h("p", { class: "quiet" }, `This server deletes every message after ${durationOf(kept)}.`),
    h(
      "div",
      { class: "buttons" },
      isGroup && store.may("add_members") && button("Add people", () => addMembers(store, room)),
      isGroup && isAdmin(conversation) && button("Settings", () => editSettings(store, id)),
      maySetLifetime(store, conversation) && button("Disappearing messages", () => editLifetime(store, id)),
      isGroup &&
        (me.role === "owner"
          ? button("Dissolve", () => dissolve(store, id))
          : store.may("leave") && button("Leave", () => leave(store, id))),
      peer && button("Block or unblock", () => changeBlock(store, peer)),
    ),
  );
}

/**
 * @param {Store} store
 * @param {Reuse} reuse
 * @param {Joined} conversation
 * @param {Member} member
 */
function memberRow(store, reuse, conversation, member) {
  const { user, role } = member;
  const [name, online, silenced] = [
    store.people.name(user),
    user === store.me || store.people.isOnline(user),
    isSilenced(member),
  ];
  return reuse.get(`member ${user}`, [name, online, role, silenced, conversation.me.role], () => {
    const notes = [user === store.me && "you", role !== "member" && role, silenced && "silenced"]
      .filter(Boolean)
      .join(", ");
    const choices = memberChoices(store, conversation, member);
    return h(
      "div",
      { class: "item member" },
      avatar(user, name, { online }),
      h("span", { class: "lines" }, line("title", name), notes && h("span", { class: "quiet" }, notes)),
      choices.some(Boolean) &&
        iconButton("more", `Options for ${name}`, (event) => openMenu(boxOf(event), name, choices)),
    );
  });
}
