/** @import { ChatEvent, ContactEvent, ConversationEvent, Message, Signal, State } from "../types.js" */
/** @import { Context } from "./context.js" */
/** @import { PresenceSnapshot, StoreOptions } from "./types.js" */
import { Tidings } from "../client.js";
import { Blocks } from "./blocks.js";
import { Clock } from "./clock.js";
import { Community } from "./community.js";
import { Contacts } from "./contacts.js";
import { ConversationCache } from "./conversation-cache.js";
import { Conversations } from "./conversations.js";
import { Fetched } from "./fetched.js";
import { Imports } from "./imports.js";
import { LruCache } from "./lru-cache.js";
import { Outbox } from "./outbox.js";
import { Pending } from "./pending.js";
import { Presences } from "./presences.js";
import { isPassing } from "./resource.js";
import { Search } from "./search.js";
import { SlowMode } from "./slow-mode.js";
import { Sources } from "./sources.js";
import { Streams } from "./streams.js";
import { Typing } from "./typing.js";
import { Uploads } from "./uploads.js";
import { Users } from "./users.js";

/** These stay up to date with no subscriber, so that going back to one is instant and works offline. */
const CACHES_KEPT = 12;

/** All that a store knows, kept in step by its client's events. */
export class Model {
  #context;
  #isFlushDue = false;
  /** @type {Error | undefined} Why the client is offline or closed. */
  cause;

  /** Many changes in a row are told of once. */
  changed = () => {
    this.sources.invalidate();
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    // A closed store has no timers.
    if (this.client.state === "closed") Promise.resolve().then(() => this.#flush());
    else this.clock.after(0, () => this.#flush());
  };

  /** @param {StoreOptions} options */
  constructor({ refused, ...options }) {
    // What may pass shows in the snapshots, and is tried again.
    const report = options.onError ?? ((/** @type {unknown} */ error) => isPassing(error) || console.error(error));
    /** @type {Sources} */
    this.sources = new Sources(this.changed, report);
    /** @type {Clock} */
    this.clock = new Clock(() => this.client.serverNow());
    /** @type {Tidings} */
    this.client = new Tidings({
      ...options,
      resume: false,
      onError: report,
      onReset: () => this.#reload().then(() => options.onReset?.()),
      onEvent: (event) => this.#apply(event).then(() => options.onEvent?.(event)),
      onSignal: (signal) => {
        this.#applySignal(signal);
        return options.onSignal?.(signal);
      },
      onSent: (outgoing, message) => {
        this.#noteSent(message);
        return options.onSent?.(outgoing, message);
      },
      onRefused: (outgoing, error) => {
        this.outbox.noteRefused(outgoing, error);
        return options.onRefused?.(outgoing, error);
      },
      onHeld: (id, until) => {
        if (until) this.slowMode.noteHeld(id, until, this.client.serverNow());
        this.changed();
        return options.onHeld?.(id, until);
      },
      onState: (state, cause) => {
        this.#noteState(state, cause);
        return options.onState?.(state, cause);
      },
    });
    /** @type {Context} */
    const context = { client: this.client, clock: this.clock, changed: this.changed, report, isLive: false };
    this.#context = context;
    this.users = new Users(context);
    /** @type {Conversations} */
    this.conversations = new Conversations(context, this.users);
    this.caches = new LruCache(
      CACHES_KEPT,
      (/** @type {string} */ id) => new ConversationCache(context, this.conversations, id),
    );
    this.searches = new LruCache(0, (/** @type {string} */ q) => new Search(context, q));
    this.presences = new Presences(context);
    this.typing = new Typing(context);
    this.streams = new Streams(context);
    this.blocks = new Blocks(context);
    this.contacts = new Contacts(context);
    this.features = new Fetched(context, () => context.client.getFeatures());
    this.community = new Community(context);
    /** @type {SlowMode} */
    this.slowMode = new SlowMode(this.conversations);
    this.uploads = new Uploads(context);
    /** @type {Outbox} */
    this.outbox = new Outbox(context, refused);
    this.pending = new Pending(context);
    this.imports = new Imports(context, (id) => this.#catchUp(id));
  }

  get #resources() {
    const { caches, streams } = this;
    return [...caches.values.flatMap((cache) => cache.resources), ...streams.resources, ...this.#sharedResources];
  }

  /** Every list of messages that it holds. */
  get #copies() {
    return [
      this.conversations.all.flatMap(({ last_message }) => last_message ?? []),
      ...this.caches.values.flatMap((cache) => cache.copies.map((copies) => copies.values())),
      ...this.searches.values.map(({ hits }) => hits),
    ];
  }

  /** Those that are in no conversation's cache. */
  get #sharedResources() {
    const { searches, community, users, blocks, contacts, features } = this;
    return [...searches.values, ...community.resources, users, blocks, contacts, features];
  }

  /** All the work that a change calls for happens here, so that reading a snapshot does none. */
  #flush() {
    for (const cache of this.caches.evict()) for (const resource of cache.resources) resource.cancel();
    for (const search of this.searches.evict()) search.reset();
    this.community.evict();
    if (this.#context.isLive) {
      for (const cache of this.caches.values) cache.reconcile(this.hasReceipts(cache.id));
      for (const resource of [...this.#sharedResources, this.presences]) resource.reconcile();
      this.streams.reconcile(this.#copies);
    }
    this.clock.sweep((isPast) => {
      const { conversations, slowMode, community, caches, searches } = this;
      for (const target of [conversations, slowMode, community, ...caches.values, ...searches.values])
        target.sweep(isPast);
    }, this.changed);
    this.#isFlushDue = false;
    this.sources.invalidate();
    this.sources.notify();
  }

  /** @param {string} id */
  hasReceipts(id) {
    return (this.conversations.get(id)?.kind ?? "channel") !== "channel";
  }

  async #reload() {
    this.pending.reset();
    await this.conversations.reload();
    // At the first start nothing is loaded, and a jump may be waiting.
    if (this.#context.isLive) {
      this.streams.reset();
      for (const resource of this.#resources) resource.reset();
    }
    this.#context.isLive = this.client.state !== "closed";
    this.changed();
  }

  /**
   * @param {State} state
   * @param {Error | undefined} cause
   */
  #noteState(state, cause) {
    this.cause = cause;
    if (state === "online") this.#onReconnect();
    if (state === "closed") {
      this.#context.isLive = this.#isFlushDue = false;
      this.clock.stop();
      this.uploads.close();
      for (const resource of this.#resources) if (resource.isLoading) resource.cancel();
    }
    this.changed();
  }

  /** Names, read marks, presence, streamed text and some lists change without events, so they must be asked for. */
  #onReconnect() {
    const untitled = this.conversations.all.filter(({ kind, name }) => kind === "direct" || !name);
    this.users.refresh(untitled.flatMap(({ members_preview }) => members_preview.map(({ id }) => id)));
    this.presences.known.clear();
    for (const resource of [this.blocks, this.contacts, this.features, ...this.community.resources])
      resource.invalidate();
    for (const cache of this.caches.values) cache.roster.invalidate();
    for (const stream of this.streams.resources) stream.invalidate();
    for (const resource of this.#resources) resource.retry();
    this.uploads.retryPassing();
    this.pending.onReconnect();
  }

  /** @param {ChatEvent} event */
  async #apply(event) {
    if (event.type === "contact.updated") this.#applyContact(event);
    else if (event.type === "moderation.updated") this.community.apply(event);
    // A type that a later server adds may belong to no conversation either.
    else if (event.conversation_id !== undefined) await this.#applyToConversation(event);
    this.changed();
  }

  /** @param {ContactEvent} event */
  #applyContact({ data: { user, state = null } }) {
    if (user === undefined) return;
    this.contacts.note(user, state);
    this.users.renew(user);
    if (state === "accepted") this.presences.noteActive(user);
  }

  /** @param {ConversationEvent} event */
  async #applyToConversation(event) {
    const id = event.conversation_id;
    const wasKnown = Boolean(this.conversations.get(id));
    await this.conversations.apply(event);
    const users = "members" in event.data ? (event.data.members ?? []).map(({ user }) => user) : [];
    const namesMe = users.includes(this.client.user ?? "");
    // The user may be back in it by now, but got no events of the time between.
    const hasLeft = event.type === "conversation.dissolved" || (event.type === "member.removed" && namesMe);
    const hasJoined = event.type === "conversation.created" || (event.type === "member.added" && namesMe);
    const cache = this.caches.get(id);
    if (hasLeft || (wasKnown && !this.conversations.get(id))) {
      for (const resource of cache?.resources ?? []) resource.reset();
      for (const search of this.searches.values) search.forget(id);
    } else {
      if (hasJoined) for (const resource of cache?.resources ?? []) resource.restart();
      for (const target of [cache, ...this.searches.values]) target?.apply(event);
    }
    this.pending.apply(event);
    this.community.apply(event);
    if (hasJoined || event.type === "member.added") this.users.renewNameless(hasJoined ? undefined : users);
    const created = event.type === "message.created" && event.data.message;
    if (created && created.sender === this.client.user) this.slowMode.noteSent(created);
    if (event.type === "history.imported") this.imports.note(id);
    if (event.type === "message.created" && event.actor) this.typing.stop(id, event.actor);
    if (event.actor) this.presences.noteActive(event.actor);
    if (event.type === "member.added") for (const user of users) this.presences.noteActive(user);
  }

  /**
   * Imported messages come as no events, so whatever they may have changed is read again.
   * @param {string} id
   */
  async #catchUp(id) {
    if (!(await this.conversations.refresh(id))) return false;
    this.caches.get(id)?.catchUp();
    this.changed();
    return true;
  }

  /** @param {Message} message */
  #noteSent(message) {
    for (const history of this.caches.get(message.conversation_id)?.histories ?? []) history.noteSent(message);
    this.slowMode.noteSent(message);
    this.changed();
  }

  /** @param {Signal} signal */
  #applySignal(signal) {
    const { name, conversation_id: id = "", user, data } = signal;
    if (name === "stream") return this.streams.applySignal(signal);
    if (!user) return;
    if (name === "typing") this.typing.start(id, user);
    else if (name === "presence") this.presences.note(user, /** @type {PresenceSnapshot} */ (data));
    else if (name === "read") {
      this.caches.get(id)?.roster.noteRead(user, Number(data.read_seq));
      this.presences.noteActive(user);
    } else return;
    this.changed();
  }
}
