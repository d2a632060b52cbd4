/** @import { Message } from "../../sdk/tidings.js" */
/** @import { History } from "../model/history.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Refused, Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { describe, iconButton, toast } from "../../ui/widgets.js";
import { maySignal, whyMute } from "../model/conversations.js";
import { recall, remember } from "../model/memory.js";
import { mentionedIn } from "../model/mentions.js";
import { lifetimeNotice } from "./disappearing.js";
import { counted, sizeOf, summaryOf } from "./format.js";
import { isComposing, line, Reuse } from "./parts.js";
import { Suggestions } from "./suggestions.js";
import { uploadChip } from "./upload-chip.js";

/** @typedef {{action: "reply" | "edit", seq: number} | {action: "rewrite", refused: Refused}} About */

/** Where a message is written, or edited. */
export class Composer {
  #store;
  #room;
  #history;
  #onSend;
  #uploads;
  #suggestions;
  #draftKey;
  #reuse = new Reuse();
  #input = h("textarea", { rows: 1, dir: "auto", enterkeyhint: "send" });
  #tray = h("div", { class: "tray" });
  #closed = h("p", { class: "closed quiet" });
  #problem = h("p", { class: "problem", role: "alert" });
  #lifetime = h("div", { role: "status" });
  #box;
  /** @type {About | undefined} */
  #about;
  /** The text with which an edit began. */
  #unedited = "";
  #isSubmitting = false;

  /**
   * @param {Store} store
   * @param {Room} room
   * @param {History} history
   * @param {() => void} onSend
   */
  constructor(store, room, history, onSend) {
    this.#store = store;
    this.#room = room;
    this.#history = history;
    this.#onSend = onSend;
    this.#uploads = room.uploads(history.thread);
    this.#suggestions = new Suggestions(this.#input, () => this.#members());
    this.#draftKey = `draft|${store.me}|${room.id}|${history.thread ?? ""}`;

    const input = this.#input;
    input.placeholder = input.ariaLabel = history.thread === undefined ? "Write a message" : "Reply in the thread";
    input.value = recall(this.#draftKey) ?? "";
    input.addEventListener("keydown", (event) => this.#onKey(event));
    input.addEventListener("input", () => this.#onInput());
    input.addEventListener("paste", (event) => {
      // Office programs put a picture of the text beside the text.
      if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/rtf")) return;
      event.preventDefault();
      this.attach(event.clipboardData.files);
    });
    const chooser = h("input", { type: "file", multiple: true, hidden: true });
    chooser.addEventListener("change", () => {
      this.attach(chooser.files ?? []);
      chooser.value = "";
    });
    const send = iconButton("send", "Send", () => this.#submit());
    send.classList.add("send");
    const row = h(
      "div",
      { class: "row" },
      iconButton("clip", "Attach files", () => chooser.click()),
      chooser,
      input,
      send,
    );
    this.#box = h("div", { class: "box" }, this.#suggestions.element, this.#tray, row);
    this.element = h("div", { class: "composer" }, this.#lifetime, this.#problem, this.#box, this.#closed);
  }

  focus() {
    this.#input.focus();
  }

  /** @param {Message} message */
  replyTo({ seq }) {
    this.#setAbout({ action: "reply", seq });
  }

  /** @param {Message} message */
  edit({ seq, text }) {
    this.#setAbout({ action: "edit", seq });
    this.#input.value = text ?? "";
    this.#unedited = this.#input.value.trim();
  }

  /** @param {Refused} refused It stays in the log until its new text is queued. */
  rewrite(refused) {
    this.#setAbout({ action: "rewrite", refused });
    this.#input.value = refused.draft.text ?? "";
  }

  /** @param {Iterable<File>} files */
  attach(files) {
    const { file_bytes, attachments } = this.#store.features;
    for (const file of this.#box.hidden ? [] : files) {
      if (file.size > file_bytes) toast(`${file.name} is over the limit of ${sizeOf(file_bytes)}.`);
      else if (this.#uploads.items.length >= attachments)
        toast(`A message takes at most ${counted(attachments, "file")}.`);
      else this.#uploads.add(file);
      this.focus();
    }
  }

  draw() {
    const conversation = this.#store.conversations.get(this.#room.id);
    const why = conversation && whyMute(conversation);
    this.#closed.textContent = why ?? "";
    this.#closed.hidden = !why;
    this.#box.hidden = Boolean(why);
    // The names that it offers may just have come.
    if (this.#input.value.includes("@")) this.#suggestions.update();

    const chips = this.#uploads.items.map((upload) =>
      this.#reuse.get(upload, [upload.done, upload.problem], () => uploadChip(this.#uploads, upload)),
    );
    arrange(this.#tray, this.#about ? [this.#aboutLine(this.#about), ...chips] : chips);
    const notice = lifetimeNotice(this.#store, conversation);
    const noticeLine = () => h("p", { class: "lifetime quiet" }, icon("timer"), notice);
    arrange(this.#lifetime, notice ? [this.#reuse.get("lifetime", [notice], noticeLine)] : []);
    this.#reuse.finish();
    this.#fitText();
  }

  /** @param {About} about */
  #aboutLine(about) {
    const message = about.action === "rewrite" ? undefined : this.#history.find(about.seq);
    const name = message && this.#store.people.name(message.sender);
    return this.#reuse.get("about", [about, message, name], () => {
      const replying = name ? ["Replying to ", h("bdi", {}, name)] : "Replying";
      const heading = h("span", { class: "line title" }, about.action === "reply" ? replying : "Editing");
      const summary = about.action === "rewrite" ? `Not sent. ${describe(about.refused.problem)}` : summaryOf(message);
      const lines = h("span", { class: "lines" }, heading, line("quiet", summary));
      return h(
        "div",
        { class: "about" },
        icon(about.action === "reply" ? "reply" : "edit"),
        lines,
        iconButton("close", "Cancel", () => this.#setAbout(undefined)),
      );
    });
  }

  /** @param {About | undefined} about */
  #setAbout(about) {
    // What was being written before an edit comes back after it.
    this.#input.value = recall(this.#draftKey) ?? "";
    this.#about = about;
    this.#problem.textContent = "";
    this.#store.changed();
    this.focus();
  }

  #members() {
    return this.#room.roster.others.map((id) => ({ id, name: this.#store.people.name(id) }));
  }

  #fitText() {
    const { style } = this.#input;
    // Held, or the log above would grow for an instant and lose its place.
    this.element.style.minHeight = `${this.element.offsetHeight}px`;
    style.height = "auto";
    if (this.#input.scrollHeight > 0) style.height = `${this.#input.scrollHeight}px`;
    this.element.style.minHeight = "";
  }

  #onInput() {
    this.#fitText();
    this.#suggestions.update();
    // The reason for a refusal stays in view while an edit is corrected.
    if (this.#about && this.#about.action !== "reply") return;
    this.#problem.textContent = "";
    remember(this.#draftKey, this.#input.value || undefined);
    const { conversations, typing } = this.#store;
    if (this.#input.value && maySignal(conversations.get(this.#room.id))) typing.tell(this.#room.id);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (isComposing(event) || this.#suggestions.takes(event)) return;
    const store = this.#store;
    const wantsLast = event.key === "ArrowUp" && !event.altKey && !this.#input.value && store.may("edit");
    const last =
      wantsLast &&
      this.#history.messages.findLast(
        (one) => one.sender === store.me && one.text && one.thread === this.#history.thread,
      );
    if (event.key === "Enter" && !event.shiftKey) this.#submit();
    else if (event.key === "Escape" && this.#about) this.#setAbout(undefined);
    else if (last) this.edit(last);
    else return;
    event.preventDefault();
  }

  /** What was written stays in the box unless it has been taken. */
  async #submit() {
    if (this.#isSubmitting) return;
    this.#isSubmitting = true;
    this.#problem.textContent = "";
    try {
      const text = this.#input.value.trim();
      const [bytes, limit] = [new Blob([text]).size, this.#store.features.text_bytes];
      if (bytes > limit) throw new Error(`this message has ${sizeOf(bytes)}, and the limit is ${sizeOf(limit)}`);
      const mentions = text.includes("@") ? mentionedIn(text, this.#members()) : [];
      if (this.#about?.action === "edit") {
        // Or it would undo an edit from another device.
        if (text !== this.#unedited)
          await this.#store.client.editMessage(this.#room.id, this.#about.seq, { text: text || null, mentions });
      } else if (this.#about?.action === "rewrite") {
        if (!(await this.#resend(this.#about.refused, text, mentions))) return;
      } else if (!(await this.#send(text, mentions))) return;
      this.#setAbout(undefined);
      this.#suggestions.update();
    } catch (error) {
      this.#problem.textContent = describe(error);
    } finally {
      this.#isSubmitting = false;
    }
  }

  /**
   * @param {Refused} refused
   * @param {string} text
   * @param {string[]} mentions
   */
  async #resend(refused, text, mentions) {
    const { attachments, reply_to, thread } = refused.draft;
    if (!text && !attachments) return false;
    const draft = { text: text || undefined, mentions, attachments, reply_to: this.#quotable(reply_to), thread };
    await this.#store.send(this.#room.id, draft);
    this.#store.discard(refused);
    this.#onSend();
    return true;
  }

  /**
   * The server refuses a reply to a message that has expired, so the text goes without the quote.
   * @param {number | undefined} seq
   */
  #quotable(seq) {
    return seq && this.#history.find(seq)?.seq;
  }

  /**
   * @param {string} text
   * @param {string[]} mentions
   */
  async #send(text, mentions) {
    const { items } = this.#uploads;
    const attachments = items.flatMap(({ done }) => (done ? { id: done.id } : []));
    if (items.some(({ problem }) => problem))
      throw new Error("a file could not be uploaded: try it again, or remove it");
    if (attachments.length < items.length) throw new Error("wait until the files are uploaded");
    if (!text && items.length === 0) return false;
    await this.#store.send(this.#room.id, {
      text: text || undefined,
      mentions,
      attachments: items.length > 0 ? attachments : undefined,
      reply_to: this.#about?.action === "reply" ? this.#quotable(this.#about.seq) : undefined,
      thread: this.#history.thread,
    });
    this.#uploads.items = [];
    remember(this.#draftKey, undefined);
    this.#onSend();
    return true;
  }
}
