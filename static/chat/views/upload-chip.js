/** @import { Upload, Uploads } from "../model/uploads.js" */
import { h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { describe, iconButton } from "../../ui/widgets.js";
import { PICTURE } from "./attachment.js";
import { sizeOf } from "./format.js";
import { line } from "./parts.js";

/**
 * A file in the composer.
 * @param {Uploads} uploads
 * @param {Upload} upload
 */
export function uploadChip(uploads, upload) {
  const { file, done, problem } = upload;
  const retry = h("button", { type: "button", class: "link", onclick: () => uploads.retry(upload) }, "Try again");
  const state = problem
    ? h("span", { class: "refusal", role: "alert" }, `${describe(problem)} `, retry)
    : h("span", { class: "quiet" }, done ? sizeOf(file.size) : "Uploading…");
  return h(
    "div",
    { class: "file upload" },
    PICTURE.test(file.type) ? thumbnail(file) : icon("file"),
    h("span", { class: "lines" }, line("title", file.name), state),
    iconButton("close", `Remove ${file.name}`, () => uploads.remove(upload)),
  );
}

/** @param {File} file */
function thumbnail(file) {
  const src = URL.createObjectURL(file);
  const release = () => URL.revokeObjectURL(src);
  return h("img", { src, alt: "", onload: release, onerror: release });
}
