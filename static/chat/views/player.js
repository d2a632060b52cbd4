/** @import { Api, Attachment } from "../../sdk/tidings.js" */
import { h } from "../../ui/dom.js";

const STUCK_SECONDS = 1;

/**
 * The browser's player, which renews its signed URL and carries on where it was.
 * @param {Api} api
 * @param {Attachment} file
 * @param {() => Promise<Attachment>} getFresh
 * @param {"audio" | "video"} tag
 * @param {(mayPass: boolean) => void} onFailure
 */
export function player(api, file, getFresh, tag, onFailure) {
  // The player's own download would use a URL that may have expired.
  const attributes = { controls: true, controlslist: "nodownload", preload: "metadata", "aria-label": file.name };
  const media = h(tag, { ...attributes, src: api.fileUrl(file) });
  let [current, isRenewing, isPlaying] = [file, false, false];
  /** @type {number | undefined} Where it stood when it last got a fresh URL. */
  let renewedAt;
  const hasExpired = () => Date.parse(current.url_expires_at) <= api.serverNow();

  async function renew() {
    if (isRenewing) return;
    isRenewing = true;
    try {
      current = await getFresh();
      const { currentTime, playbackRate } = media;
      renewedAt = currentTime;
      media.src = api.fileUrl(current);
      // Before anything has loaded, this sets where playing starts.
      Object.assign(media, { currentTime, playbackRate });
      // If the browser wants another click first, the player shows that.
      if (isPlaying) media.play().catch(() => {});
    } catch (error) {
      // Without an error, it can still play what it has loaded.
      if (media.error) onFailure(/** @type {{isPassing: boolean}} */ (error).isPassing);
    }
    isRenewing = false;
  }

  media.addEventListener("play", () => {
    isPlaying = true;
  });
  // An error pauses it too.
  media.addEventListener("pause", () => {
    isPlaying &&= media.error !== null;
  });
  // A browser may repeat a refused request for a long time before it reports an error.
  for (const type of ["play", "seeking", "waiting"]) media.addEventListener(type, () => hasExpired() && renew());
  // An error does not say whether the URL was the cause, so it gives up only where a fresh URL has not helped.
  media.addEventListener("error", () => {
    const isStuck = renewedAt !== undefined && Math.abs(media.currentTime - renewedAt) < STUCK_SECONDS;
    if (isStuck && !isRenewing && !hasExpired()) onFailure(false);
    else renew();
  });
  return media;
}
