/** @import { Attachment, Message } from "../../sdk/tidings.js" */
/** @import { Chat } from "./chat.js" */
import { fill, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { line, textButton } from "./parts.js";
import { picture } from "./picture.js";
import { player } from "./player.js";

/** What the server serves to be shown. An SVG is not among them, since it could run. */
export const PICTURE = /^image\/(apng|avif|bmp|gif|jpeg|png|webp)$/;
const PLAYABLE = /^(audio|video)\//i;
/** These name other addresses for a player to fetch. */
const PLAYLIST = /mpegurl|scpls|x-ms-(asx|wax|wmx|wvx)/i;
/** Long enough for the browser to have begun saving a blob. */
const BLOB_KEPT_MS = 60_000;

/**
 * What a file belongs to.
 * @typedef {object} Origin
 * @property {() => Promise<Attachment>} renew Gets the file with a fresh URL.
 * @property {() => Promise<Response>} download
 * @property {() => boolean} holds Whether it still has the file.
 */

/**
 * @param {Chat} chat
 * @param {Message} message
 * @param {Attachment} file
 * @returns {Origin}
 */
export function inMessage(chat, { conversation_id, seq }, file) {
  return {
    renew: () => chat.client.getFile(file.id),
    download: () => chat.client.downloadFile(file),
    holds() {
      const { message, isLoaded } = chat.read(chat.store.message(conversation_id, seq));
      return !isLoaded || message?.attachments?.some(({ id }) => id === file.id) === true;
    },
  };
}

/**
 * A file as a picture, as a player with a download, or as a download alone.
 * @param {Chat} chat
 * @param {Attachment} stored
 * @param {Origin} origin
 */
export function attachment(chat, stored, origin) {
  const { client, overlays, t } = chat;
  // Marks of direction can disguise an extension.
  const file = { ...stored, name: stored.name.replace(/[\u202a-\u202e\u2066-\u2069]/g, "_") };
  const card = h(
    "button",
    { type: "button", class: "file", "aria-label": t("downloadFile", { name: file.name }) },
    icon("download"),
    h(
      "span",
      { class: "lines" },
      line("title", file.name),
      h("span", { class: "quiet" }, chat.locale.sizeOf(file.size)),
    ),
  );
  card.addEventListener("click", async () => {
    if (card.ariaBusy === "true") return;
    card.ariaBusy = "true";
    await overlays.attempt(() => save(chat, file, origin));
    card.ariaBusy = "false";
  });
  const isPicture = file.thumbnail_url !== undefined || PICTURE.test(file.content_type);
  const kind = PLAYLIST.test(file.content_type) ? undefined : PLAYABLE.exec(file.content_type)?.[1]?.toLowerCase();
  if (!isPicture && !kind) return card;

  const frame = h("div", { class: "media" });
  const giveUp = (/** @type {boolean} */ mayPass) => fill(frame, card, mayPass && textButton(t("tryAgain"), show));
  const open = () => overlays.attempt(() => enlarge(chat, file, origin));
  const show = () =>
    isPicture
      ? fill(frame, picture(client, file, origin.renew, open, giveUp))
      : fill(frame, player(client, file, origin.renew, kind === "audio" ? "audio" : "video", giveUp), card);
  show();
  return frame;
}

/**
 * @param {Chat} chat
 * @param {Attachment} file
 * @param {Origin} origin
 */
async function save({ client }, file, origin) {
  const follow = (/** @type {string} */ href) => h("a", { href, download: file.name }).click();
  // A signed URL lasts only minutes.
  if (new URL(client.fileUrl(file)).origin === location.origin) return follow(client.fileUrl(await origin.renew()));
  // Browsers ignore `download` on a link to another origin, and would replace the host page with a picture.
  const bytes = await (await origin.download()).blob();
  const url = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  follow(url);
  setTimeout(() => URL.revokeObjectURL(url), BLOB_KEPT_MS);
}

/**
 * Shows the full picture for as long as its origin has it.
 * @param {Chat} chat
 * @param {Attachment} file
 * @param {Origin} origin
 */
async function enlarge(chat, file, origin) {
  const src = chat.client.fileUrl(await origin.renew());
  const options = {
    title: file.name,
    action: chat.t("download"),
    submit: () => save(chat, file, origin),
    holds: origin.holds,
  };
  const size = h("p", { class: "quiet" }, chat.locale.sizeOf(file.size));
  chat.overlays.dialog(options, h("img", { src, alt: file.name }), size).classList.add("viewer");
  chat.redraw();
}
