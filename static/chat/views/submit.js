// Turns what is in the composer into a write.

/** @import { Message } from "../../sdk/tidings.js" */
/** @import { About, Draft } from "../model/draft.js" */
/** @import { Mention } from "../model/mentions.js" */
/** @import { Place } from "./message.js" */
import { mayEdit } from "../../sdk/store.js";
import { checkSize, LocalizedError } from "../errors.js";
import { mentionFields, mentionsOf } from "../model/mentions.js";

/** How far back the user's last message is looked for. */
const [LOOK_BACK_PAGES, PAGE] = [5, 200];

/**
 * Sends the draft, or saves it as an edit.
 * @param {Place} place
 * @param {Draft} draft
 * @returns {Promise<boolean>} False if there is nothing to send.
 */
export async function submit(place, draft) {
  const { chat, id, thread } = place;
  const { features, locale, store } = chat;
  const [text, about] = [draft.text.trim(), draft.about];
  const mentioning = (/** @type {Pick<Message, "text" | "mentions" | "metadata">} */ before = {}) => {
    const members = text.includes("@") ? membersOf(place) : [];
    return mentionFields(
      text,
      [...members, ...mentionsOf(before, (user) => chat.nameOf(user)), ...draft.picked],
      before,
    );
  };

  if (about?.action === "edit") {
    // Or it would undo an edit from another device.
    if (text === about.unedited) return true;
    const message = chat.read(store.message(id, about.seq)).message ?? (await chat.client.getMessage(id, about.seq));
    checkSize(locale, "errorTextTooLong", text, (message.stream && features.stream_bytes) || features.text_bytes);
    if (!text && !message.attachments) throw new LocalizedError("errorEmptyEdit");
    await store.edit(message, { text: text || null, ...mentioning(message) });
    return true;
  }

  checkSize(locale, "errorTextTooLong", text, features.text_bytes);
  const refused = refusedFor(place, about);
  const attachments = about?.action === "rewrite" ? refused?.draft.attachments : uploaded(place);
  if (!text && !attachments) return false;
  const quoted = about?.action === "reply" ? about.seq : refused?.draft.reply_to;
  const reply_to = quoted && isGone(place, quoted) ? undefined : quoted;
  await store.send(id, { text: text || undefined, ...mentioning(refused?.draft), attachments, reply_to, thread });
  if (refused) store.discard(refused);
  if (about?.action !== "rewrite") store.uploads(id, thread).clear();
  return true;
}

/**
 * The other members, each under a name that no other member has.
 * @param {Place} place
 * @returns {Mention[]}
 */
export function membersOf({ chat, id }) {
  const names = chat.distinctNames(chat.read(chat.store.members(id)).members.map(({ user }) => user));
  return [...names].flatMap(([user, name]) => (user === chat.me ? [] : [[name, user]]));
}

/**
 * The refused message that is being rewritten, unless it has been discarded.
 * @param {Place} place
 * @param {About | undefined} about
 */
export function refusedFor({ chat, history }, about) {
  if (about?.action !== "rewrite") return undefined;
  return chat.read(history).unsent.find(({ draft, error }) => error && draft.client_id === about.clientId);
}

/**
 * The last message that the user sent here, wherever the log is scrolled to, if it can be edited.
 * @param {Place} place
 */
export async function lastSent({ chat, id, thread, history }) {
  const { messages, unsent, hasNewer, hasOlder, isLoaded } = history.getSnapshot();
  // It has no `seq` yet, and the one before it is not the last.
  if (unsent.some(({ error }) => !error)) return undefined;
  const isOwn = (/** @type {Message} */ one) => one.sender === chat.me && !one.recalled_at && one.thread === thread;
  const isAtEnd = isLoaded && !hasNewer;
  let page = isAtEnd ? { items: messages, has_more: hasOlder } : { items: [], has_more: true };
  for (let pages = 0; pages < LOOK_BACK_PAGES && page.has_more && !page.items.some(isOwn); pages++)
    page = await chat.client.listMessages(id, { thread, before: page.items[0]?.seq, limit: PAGE });
  const last = page.items.findLast(isOwn);
  return last && mayEdit(last, chat.me) ? last : undefined;
}

/** @param {Place} place */
function uploaded({ chat, id, thread }) {
  const uploads = chat.store.uploads(id, thread).getSnapshot();
  const attachments = uploads.flatMap(({ attachment }) => (attachment ? { id: attachment.id } : []));
  if (uploads.some(({ error }) => error)) throw new LocalizedError("errorUploadFailed");
  if (attachments.length < uploads.length) throw new LocalizedError("errorStillUploading");
  return attachments.length > 0 ? attachments : undefined;
}

/**
 * The server refuses a reply to a message that has expired, so the text then goes without the quote.
 * @param {Place} place
 * @param {number} seq
 */
function isGone({ chat, id }, seq) {
  const { message, isLoaded } = chat.read(chat.store.message(id, seq));
  return isLoaded && !message;
}
