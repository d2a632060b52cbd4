/** @import { Unsent } from "../../sdk/store.js" */
/** @import { Message } from "../../sdk/tidings.js" */
/** @import { About } from "../model/draft.js" */
/** @import { Place } from "./message.js" */
import { mayType } from "../../sdk/store.js";
import { arrange, h } from "../../ui/dom.js";
import { icon } from "../../ui/icons.js";
import { iconButton } from "../../ui/widgets.js";
import { isolated } from "../locale.js";
import { Draft } from "../model/draft.js";
import { lifetimeNotice } from "./disappearing.js";
import { isComposing, line, Reuse } from "./parts.js";
import { slowModeLine } from "./slow-mode.js";
import { lastSent, membersOf, refusedFor, submit } from "./submit.js";
import { Suggestions } from "./suggestions.js";
import { uploadChip } from "./upload-chip.js";

/** Where a message is written, or edited. */
export class Composer {
  #place;
  #chat;
  #onSend;
  #draft;
  #uploads;
  #suggestions;
  #reuse = new Reuse();
  #input = h("textarea", { rows: 1, dir: "auto", enterkeyhint: "send" });
  #tray = h("div", { class: "tray" });
  #closed = h("p", { class: "closed quiet" });
  #problem = h("p", { class: "problem", role: "alert" });
  #lifetime = h("div", { role: "status" });
  #slowMode;
  #attach;
  #box;
  #isSubmitting = false;

  /**
   * @param {Place} place
   * @param {() => void} onSend
   */
  constructor(place, onSend) {
    const { chat, id, thread } = place;
    const { t } = chat;
    this.#place = place;
    this.#chat = chat;
    this.#onSend = onSend;
    this.#draft = new Draft(chat.drafts, chat.me, id, thread);
    this.#uploads = chat.store.uploads(id, thread);
    this.#suggestions = new Suggestions(
      this.#input,
      t("mention"),
      () => membersOf(place).map(([name, id]) => ({ id, name })),
      ({ name, id }) => this.#draft.pick([name, id]),
    );

    const input = this.#input;
    input.placeholder = input.ariaLabel = t(thread === undefined ? "write" : "writeInThread");
    input.value = this.#draft.text;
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
    this.#attach = iconButton("clip", t("attach"), () => chooser.click());
    const send = iconButton("send", t("send"), () => {
      this.focus();
      this.#submit();
    });
    send.classList.add("send");
    const row = h("div", { class: "row" }, this.#attach, chooser, input, send);
    this.#box = h("div", { class: "box" }, this.#suggestions.element, this.#tray, row);
    this.#slowMode = slowModeLine(chat, id);
    this.element = h(
      "div",
      { class: "composer" },
      this.#lifetime,
      this.#slowMode.element,
      this.#problem,
      this.#box,
      this.#closed,
    );
  }

  get takesFiles() {
    return !this.#box.hidden && !this.#draft.isEdit;
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  close() {
    this.#slowMode.close();
  }

  /** @param {Message} message */
  replyTo({ seq }) {
    this.#begin({ action: "reply", seq });
  }

  /** @param {Message} message */
  edit(message) {
    // A box turns each line ending into "\n".
    const text = message.text?.replace(/\r\n?/g, "\n") ?? "";
    this.#begin({ action: "edit", seq: message.seq, text, unedited: text.trim() });
  }

  /** @param {Unsent} refused It stays in the log until its new text is queued. */
  rewrite({ draft }) {
    this.#begin({ action: "rewrite", clientId: draft.client_id, text: draft.text ?? "" });
  }

  /** @param {Iterable<File>} files */
  attach(files) {
    const { features, locale, overlays, t } = this.#chat;
    for (const file of this.#box.hidden ? [] : files) {
      if (this.#draft.isEdit) overlays.toast(t("errorAttachInEdit"));
      else if (file.size > features.file_bytes)
        overlays.toast(
          t("errorFileTooLarge", { name: isolated(file.name), limit: locale.sizeOf(features.file_bytes) }),
        );
      else if (this.#uploads.getSnapshot().length >= features.attachments)
        overlays.toast(t("errorTooManyFiles", { count: features.attachments }));
      else overlays.attempt(() => this.#uploads.add(file));
      this.focus();
    }
  }

  draw() {
    const chat = this.#chat;
    const conversation = chat.conversation(this.#place.id);
    const why = conversation && chat.whyCannotPost(conversation);
    this.#closed.textContent = why ?? "";
    this.#closed.hidden = !why;
    this.#box.hidden = Boolean(why) || this.#isThreadGone();
    this.#dropStaleEdit();
    const { about, isEdit } = this.#draft;
    this.#attach.hidden = isEdit;
    if (this.#input.value.includes("@")) {
      // This keeps the names loaded, and those that it offers may just have come.
      membersOf(this.#place);
      this.#suggestions.update();
    }

    // The files wait for the message that they were attached to.
    const uploads = chat.read(this.#uploads).filter(() => !isEdit);
    const chips = uploads.map((upload) => uploadChip(chat, this.#reuse, this.#uploads, upload));
    arrange(this.#tray, about ? [this.#aboutLine(about), ...chips] : chips);
    const notice = lifetimeNotice(chat, conversation);
    const noticeLine = () => h("p", { class: "lifetime quiet" }, icon("timer"), notice);
    arrange(this.#lifetime, notice ? [this.#reuse.get("lifetime", [notice], noticeLine)] : []);
    this.#slowMode.draw();
    this.#reuse.finish();
    this.#fitText();
  }

  /** The text of a message that has gone must not live on in the box, unless the user has changed it. */
  #dropStaleEdit() {
    const [{ chat, id }, { about }] = [this.#place, this.#draft];
    if (about?.action !== "edit" || about.text.trim() !== about.unedited) return;
    const { message, isLoaded } = chat.read(chat.store.message(id, about.seq));
    if (isLoaded && (!message || message.recalled_at)) this.#setAbout(undefined);
  }

  /** Whether neither the root of this thread nor any reply can be seen. */
  #isThreadGone() {
    const { chat, id, thread, history } = this.#place;
    if (thread === undefined) return false;
    const [root, replies] = [chat.read(chat.store.message(id, thread)), chat.read(history)];
    return root.isLoaded && !root.message && replies.isLoaded && replies.messages.length === 0;
  }

  /** @param {About} about */
  #aboutLine(about) {
    const { chat, id } = this.#place;
    const { locale, t } = chat;
    const target = about.action === "rewrite" ? undefined : chat.read(chat.store.message(id, about.seq));
    const name = target?.message && chat.nameOf(target.message.sender);
    const error = refusedFor(this.#place, about)?.error;
    const summary = target ? locale.quoteOf(target) : error && t("notSentBecause", { reason: locale.describe(error) });
    const isReply = about.action === "reply";
    const text = this.#reuse.text("summary", summary ?? "");
    return this.#reuse.get("about", [isReply, name], () => {
      const replying = name ? locale.parts("replyingTo", { name: h("bdi", {}, name) }) : t("replying");
      const heading = h("span", { class: "line title" }, isReply ? replying : t("editing"));
      return h(
        "div",
        { class: "about" },
        icon(isReply ? "reply" : "edit"),
        h("span", { class: "lines" }, heading, line("quiet", text)),
        iconButton("close", t("cancel"), () => this.#begin(undefined)),
      );
    });
  }

  /** @param {About | undefined} about */
  #begin(about) {
    this.#setAbout(about);
    this.focus();
  }

  /** @param {About | undefined} about */
  #setAbout(about) {
    this.#draft.about = about;
    this.#input.value = this.#draft.text;
    this.#problem.textContent = "";
    this.#chat.redraw();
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
    this.#draft.text = this.#input.value;
    this.#fitText();
    this.#suggestions.update();
    // The reason for a refusal stays in view while an edit is corrected.
    if (this.#draft.isEdit) return;
    this.#problem.textContent = "";
    const { chat, id } = this.#place;
    const conversation = chat.conversation(id);
    // The store would go by the default settings until it has loaded the server's.
    if (this.#input.value && conversation && mayType(conversation, chat.features)) chat.store.sendTyping(id);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (isComposing(event) || this.#suggestions.takes(event)) return;
    const isBlank = !this.#input.value && !this.#draft.about;
    if (event.key === "Enter" && !event.shiftKey) this.#submit();
    else if (event.key === "Escape" && this.#draft.about) this.#begin(undefined);
    else if (event.key === "ArrowUp" && !event.altKey && isBlank && this.#chat.may("edit")) this.#editLast();
    else return;
    event.preventDefault();
  }

  #editLast() {
    this.#chat.overlays.attempt(async () => {
      const last = await lastSent(this.#place);
      if (last && this.element.isConnected && !this.#input.value && !this.#draft.about) this.edit(last);
    });
  }

  /** What was written stays in the box unless it has been taken. */
  async #submit() {
    if (this.#isSubmitting) return;
    this.#isSubmitting = true;
    this.#problem.textContent = "";
    const { about, isEdit, text } = this.#draft;
    try {
      if (!(await submit(this.#place, this.#draft))) return;
      // The user may have typed on, or begun something else, while it was on its way.
      const now = this.#draft.text;
      if (!isEdit && !this.#draft.isEdit) this.#draft.text = now.startsWith(text) ? now.slice(text.length) : now;
      this.#setAbout(this.#draft.about === about ? undefined : this.#draft.about);
      this.#suggestions.update();
      if (about?.action !== "edit") this.#onSend();
    } catch (error) {
      this.#problem.textContent = this.#chat.locale.describe(error);
    } finally {
      this.#isSubmitting = false;
    }
  }
}
