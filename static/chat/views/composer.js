/** @import { Message } from "../../sdk/tidings.js" */
/** @import { History } from "../model/history.js" */
/** @import { Room } from "../model/room.js" */
/** @import { Store } from "../model/store.js" */
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { iconButton, toast } from "../../ui/widgets.js";
import { maySignal, whyMute } from "../model/conversations.js";
import { recall, remember } from "../model/memory.js";
import { mentionedIn } from "../model/mentions.js";
import { counted, sizeOf, summaryOf } from "./format.js";
import { attempt, isComposing, line, Reuse } from "./parts.js";
import { Suggestions } from "./suggestions.js";
import { uploadChip } from "./upload-chip.js";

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
  #box;
  /** @type {{action: "reply" | "edit", seq: number} | undefined} */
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
    this.element = h("div", { class: "composer" }, this.#box, this.#closed);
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
    this.#reuse.finish();
    this.#fitText();
  }

  /** @param {{action: "reply" | "edit", seq: number}} about */
  #aboutLine({ action, seq }) {
    const message = this.#history.find(seq);
    const name = this.#store.people.name(message?.sender);
    return this.#reuse.get("about", [action, message, name], () => {
      const heading = h(
        "span",
        { class: "line title" },
        action === "edit" ? "Editing" : ["Replying to ", h("bdi", {}, name)],
      );
      const lines = h("span", { class: "lines" }, heading, line("quiet", summaryOf(message)));
      return h(
        "div",
        { class: "about" },
        icon(action),
        lines,
        iconButton("close", "Cancel", () => this.#setAbout(undefined)),
      );
    });
  }

  /** @param {{action: "reply" | "edit", seq: number} | undefined} about */
  #setAbout(about) {
    // What was being written before an edit comes back after it.
    this.#input.value = recall(this.#draftKey) ?? "";
    this.#about = about;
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
    if (this.#about?.action === "edit") return;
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
    await attempt(async () => {
      const text = this.#input.value.trim();
      const [bytes, limit] = [new Blob([text]).size, this.#store.features.text_bytes];
      if (bytes > limit) throw new Error(`this message has ${sizeOf(bytes)}, and the limit is ${sizeOf(limit)}`);
      const mentions = text.includes("@") ? mentionedIn(text, this.#members()) : [];
      if (this.#about?.action === "edit") {
        // Or it would undo an edit from another device.
        if (text !== this.#unedited)
          await this.#store.client.editMessage(this.#room.id, this.#about.seq, { text: text || null, mentions });
      } else if (!(await this.#send(text, mentions))) return;
      this.#setAbout(undefined);
      this.#suggestions.update();
    });
    this.#isSubmitting = false;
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
      reply_to: this.#about?.seq,
      thread: this.#history.thread,
    });
    this.#uploads.items = [];
    remember(this.#draftKey, undefined);
    this.#onSend();
    return true;
  }
}
