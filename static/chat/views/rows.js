// Decides what a log holds, from its top to its bottom.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { Context } from "./message.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { emptyState, errorState, spinner } from "../../ui/widgets.js";
import { dayOf } from "./format.js";
import { messageRow, threadLine, unsentRow } from "./message.js";

/** Messages of one sender that are closer than this share a heading. */
const RUN_MS = 300_000;

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {number | undefined} unreadAfter
 */
export function rowsOf(context, reuse, unreadAfter) {
  const { store, room, history } = context;
  const { messages, problem, thread } = history;
  const root = thread !== undefined && history.isLoaded && !history.hasOlder && history.find(thread);
  const stored = storedRows(context, reuse, root ? [root, ...messages] : messages, unreadAfter);

  // Its event may come before its answer.
  const arrived = new Set(messages.map((message) => message.sender === store.me && message.client_id));
  const unsent = [...store.refused, ...store.client.outgoing]
    .filter(
      ({ conversation_id, draft }) =>
        conversation_id === room.id && draft.thread === thread && !arrived.has(draft.client_id),
    )
    .map((outgoing) => unsentRow(context, reuse, outgoing));

  const edge = (/** @type {string} */ side) =>
    reuse.get(side, [problem], () =>
      problem ? errorState("Messages cannot be loaded", problem, () => history.retry()) : spinner("Loading messages"),
    );
  if (!history.isLoaded) return [edge("top"), ...unsent];
  if (stored.length + unsent.length === 0) return [reuse.get("nothing", [], () => nothingYet(context))];
  return [
    ...(history.hasOlder ? [edge("top")] : []),
    ...stored,
    ...(history.hasNewer ? [edge("bottom")] : []),
    ...unsent,
  ];
}

/**
 * @param {Context} context
 * @param {Reuse} reuse
 * @param {Message[]} messages
 * @param {number | undefined} unreadAfter
 */
function storedRows(context, reuse, messages, unreadAfter) {
  const { store, history } = context;
  const firstUnread = messages.find(({ seq, sender }) => seq > (unreadAfter ?? Infinity) && sender !== store.me);
  const rows = [];
  /** @type {Message | undefined} The message whose heading the next may share. */
  let previous;
  let [day, folded] = ["", 0];
  for (const [at, message] of messages.entries()) {
    const divider = (/** @type {string} */ kind, /** @type {string} */ text) =>
      reuse.get(`${kind} ${message.seq}`, [text], () => h("div", { class: `divider ${kind}` }, h("span", {}, text)));
    const ownDay = dayOf(message.created_at);
    const dividers = [
      ownDay !== day && message !== firstUnread && divider("day", ownDay),
      message === firstUnread && divider("unread", ownDay === day ? "New" : `${ownDay}, new`),
      history.thread !== undefined && messages[at - 1]?.seq === history.thread && divider("replies", "Replies"),
    ].flatMap((row) => row || []);
    rows.push(...dividers);
    day = ownDay;

    // One read mark covers a conversation and its threads, so a run of replies gets a line here too.
    if (message.thread !== history.thread && message.thread !== undefined) {
      folded++;
      previous = undefined;
      if (messages[at + 1]?.thread === message.thread) continue;
      // Right under their root, its own count says as much.
      if (messages[at - folded]?.seq !== message.thread) rows.push(threadLine(context, reuse, message, folded));
      folded = 0;
      continue;
    }
    const isClose = previous && Date.parse(message.created_at) - Date.parse(previous.created_at) < RUN_MS;
    rows.push(
      messageRow(context, reuse, message, !isClose || dividers.length > 0 || previous?.sender !== message.sender),
    );
    previous = message;
  }
  return rows;
}

/** @param {Context} context */
function nothingYet({ store, room, history }) {
  if (history.thread !== undefined) return emptyState("thread", "This thread is not available");
  const isLobby = store.features.demo && room.id === "lobby";
  const hint = isLobby
    ? "Say hello. To see both ends, sign up as somebody else in a private window."
    : "Write the first one below.";
  return emptyState("chat", isLobby ? "Welcome to the lobby" : "No messages yet", hint);
}
