/** @import { Store, Upload } from "../../sdk/store.js" */
/** @import { Chat } from "./chat.js" */
/** @import { Reuse } from "./parts.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { iconButton } from "../../ui/widgets.js";
import { wordFor } from "../errors.js";
import { PICTURE } from "./attachment.js";
import { line, textButton } from "./parts.js";

/** @typedef {ReturnType<Store["uploads"]>} Uploads */

/**
 * A file in the composer.
 * @param {Chat} chat
 * @param {Reuse} reuse
 * @param {Uploads} uploads
 * @param {Upload} upload
 */
export function uploadChip({ locale, t }, reuse, uploads, { id, file, name, progress, attachment, error }) {
  const state = () => {
    if (attachment) return h("span", { class: "quiet" }, locale.sizeOf(attachment.size));
    if (!error) return h("progress", { "aria-label": t("uploading", { name }) });
    const word = wordFor(error, { limit_reached: "errorFileQuota" });
    const retry = textButton(t("tryAgain"), () => uploads.retry(id));
    return h("span", { class: "refusal", role: "alert" }, `${word ? t(word) : locale.describe(error)} `, retry);
  };
  const chip = reuse.get(`upload ${id}`, [attachment, error], () =>
    h(
      "div",
      { class: "file upload" },
      file instanceof Blob && PICTURE.test(file.type) ? thumbnail(file) : icon("file"),
      h("span", { class: "lines" }, line("title", name), state()),
      iconButton("close", t("removeNamed", { name }), () => uploads.remove(id)),
    ),
  );
  chip.querySelector("progress")?.setAttribute("value", String(progress));
  return chip;
}

/** @param {Blob} file */
function thumbnail(file) {
  const src = URL.createObjectURL(file);
  const release = () => URL.revokeObjectURL(src);
  return h("img", { src, alt: "", onload: release, onerror: release });
}
