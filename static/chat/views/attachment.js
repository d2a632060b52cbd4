/** @import { Api, Attachment } from "../../sdk/tidings.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { openDialog } from "../../ui/widgets.js";
import { sizeOf } from "./format.js";
import { attempt, line } from "./parts.js";
import { pictureBox, pictureUrls } from "./picture.js";

/** What the server serves to be shown. An SVG is not among them, since it could run. */
export const PICTURE = /^image\/(apng|avif|bmp|gif|jpeg|png|webp)$/;
const PLAYABLE = /^(audio|video)\//i;
/** These name other addresses for a player to fetch. */
const PLAYLIST = /mpegurl|scpls|x-ms-(asx|wax|wmx|wvx)/i;

/**
 * @param {Api} api
 * @param {Attachment} file
 */
export function attachment(api, file) {
  // Marks of direction can disguise an extension.
  const name = file.name.replace(/[\u202a-\u202e\u2066-\u2069]/g, "_");
  // A signed URL lasts only minutes.
  const freshUrl = async () => api.fileUrl(await api.getFile(file.id));
  const save = async () => h("a", { href: await freshUrl(), download: name }).click();
  const card = h(
    "button",
    { type: "button", class: "file", "aria-label": `Download ${name}`, onclick: () => attempt(save) },
    icon("file"),
    h("span", { class: "lines" }, line("title", name), h("span", { class: "quiet" }, sizeOf(file.size))),
  );
  const isPicture = file.thumbnail_url !== undefined || PICTURE.test(file.content_type);
  const player = PLAYLIST.test(file.content_type) ? undefined : PLAYABLE.exec(file.content_type)?.[1];
  if (!isPicture && !player) return card;

  const media = isPicture
    ? h("img", { alt: name, loading: "lazy" })
    : h(player?.toLowerCase() === "audio" ? "audio" : "video", {
        controls: true,
        preload: "metadata",
        "aria-label": name,
      });
  const enlarge = async () => {
    const picture = h("img", { src: await freshUrl(), alt: name });
    openDialog({ title: name, action: "Download", submit: save }, picture).classList.add("viewer");
  };
  const frame = h("div", { class: "media" }, isPicture ? pictureBox(file, media, () => attempt(enlarge)) : media);

  const urlsOf = (/** @type {Attachment} */ one) => (isPicture ? pictureUrls(api, one) : [api.fileUrl(one)]);
  let untried = urlsOf(file);
  let isRenewed = false;
  const tryNext = () => {
    const url = untried.shift();
    if (url) media.src = url;
    else frame.replaceChildren(card);
  };
  // An error does not say whether the URL had expired, so the first one starts over with fresh URLs.
  media.addEventListener("error", async () => {
    if (!isRenewed) {
      isRenewed = true;
      untried = await api.getFile(file.id).then(urlsOf, () => untried);
    }
    tryNext();
  });
  tryNext();
  return frame;
}
