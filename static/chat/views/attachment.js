/** @import { Api, Attachment } from "../../sdk/tidings.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { openDialog } from "../../ui/widgets.js";
import { sizeOf } from "./format.js";
import { attempt, line } from "./parts.js";

/** What the server serves to be shown. An SVG is not among them, since it could run. */
export const PICTURE = /^image\/(apng|avif|bmp|gif|jpeg|png|webp)$/;
const PLAYABLE = /^(audio\/(aac|flac|mp4|mpeg|ogg|wav|webm)|video\/(mp4|ogg|quicktime|webm))$/;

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
  const isPicture = PICTURE.test(file.content_type);
  if (!isPicture && !PLAYABLE.test(file.content_type)) return card;

  const media = isPicture
    ? h("img", { alt: name, loading: "lazy" })
    : h(file.content_type.startsWith("audio") ? "audio" : "video", {
        controls: true,
        preload: "metadata",
        "aria-label": name,
      });
  const enlarge = async () => {
    const picture = h("img", { src: await freshUrl(), alt: name });
    openDialog({ title: name, action: "Download", submit: save }, picture).classList.add("viewer");
  };
  const frame = h(
    "div",
    { class: "media" },
    isPicture ? h("button", { type: "button", onclick: () => attempt(enlarge) }, media) : media,
  );
  let isRenewed = false;
  media.addEventListener("error", async () => {
    const url = !isRenewed && (await freshUrl().catch(() => undefined));
    isRenewed = true;
    if (url) media.src = url;
    else frame.replaceChildren(card);
  });
  media.src = api.fileUrl(file);
  return frame;
}
