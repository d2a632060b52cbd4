// How a picture is shown in a message.

/** @import { Api, Attachment } from "../../sdk/tidings.js" */
import { h } from "../../ui/dom.js";

/** In CSS pixels. The shortest side is enough for a finger. */
const [WIDEST, TALLEST, SHORTEST] = [272, 320, 48];

/**
 * @param {Api} api
 * @param {Attachment} file
 * @param {() => Promise<Attachment>} getFresh
 * @param {() => unknown} onclick
 * @param {(mayPass: boolean) => void} onFailure
 */
export function picture(api, file, getFresh, onclick, onFailure) {
  const image = h("img", { alt: file.name, loading: "lazy" });
  let untried = pictureUrls(api, file);
  let isRenewed = false;
  const tryNext = () => {
    const url = untried.shift();
    if (url) image.src = url;
    else onFailure(false);
  };
  // An error does not say whether the URL had expired, so the first one starts over with fresh URLs.
  image.addEventListener("error", () => {
    if (isRenewed) return tryNext();
    isRenewed = true;
    getFresh().then(
      (fresh) => {
        untried = pictureUrls(api, fresh);
        tryNext();
      },
      (error) => onFailure(error.isPassing),
    );
  });
  tryNext();
  return pictureBox(file, image, onclick);
}

/**
 * The addresses to try, the best first.
 * @param {Api} api
 * @param {Attachment} file
 */
function pictureUrls(api, file) {
  const [full, thumbnail] = [api.fileUrl(file), api.thumbnailUrl(file)];
  if (!thumbnail) return [full];
  // A thumbnail does not move.
  const mayMove = /^image\/(apng|gif)/i.test(file.content_type) || /\.gif$/i.test(file.name);
  return mayMove ? [full, thumbnail] : [thumbnail, full];
}

/**
 * A button that has its final size before the picture in it loads. A very long picture is cropped to fit.
 * @param {Attachment} file
 * @param {HTMLElement} image
 * @param {() => unknown} onclick
 */
function pictureBox({ width, height }, image, onclick) {
  const box = h("button", { type: "button", class: "picture", onclick }, image);
  if (!width || !height) return box;
  const scale = Math.min(1, WIDEST / width, TALLEST / height);
  const fit = (/** @type {number} */ side) => Math.max(Math.round(side * scale), SHORTEST);
  // A ratio and not a height, so that the box keeps its shape in a narrow column.
  box.style.width = `${fit(width)}px`;
  box.style.aspectRatio = `${fit(width)} / ${fit(height)}`;
  box.classList.toggle("small", scale === 1);
  return box;
}
