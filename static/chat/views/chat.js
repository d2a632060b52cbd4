/** @import { InboxItem, Source, Store } from "../../sdk/store.js" */
/** @import { Account, Contact, Features, User } from "../../sdk/tidings.js" */
/** @import { Attributes, Child } from "../../ui/dom.js" */
/** @import { Locale } from "../locale.js" */
/** @import { Route, Router } from "../route.js" */
import { mayReact, nameOf, whyCannotPost } from "../../sdk/store.js";
import { h } from "../../ui/dom.js";
import { fold } from "../model/folding.js";
import { Overlays } from "./overlays.js";

/** @typedef {ReturnType<Store["messages"]>} History */

/**
 * @typedef {object} AccountActions
 * @property {() => void} signOut
 * @property {import("../model/push.js").Push} push
 * @property {() => number} countUnsent In all of the user's tabs.
 * @property {Account["changePassword"]} [changePassword]
 */

/**
 * @typedef {object} ChatOptions
 * @property {Store} store
 * @property {string} user
 * @property {Features} features
 * @property {Locale} locale
 * @property {Router} router
 * @property {{get: (key: string) => any, set: (key: string, value: unknown) => unknown}} drafts
 * @property {AbortSignal} signal Ends the views, but not the store.
 * @property {AccountActions} [account] Only the server's own page has one. Without it, the chat is part of a host page.
 * @property {boolean} [isSingle] Whether it shows one conversation, and no list.
 */

/** A hidden tab has no frames, but its title must still be drawn. */
const FRAME_WAIT_MS = 200;

const CANNOT_POST = /** @type {const} */ ({
  silenced: "youAreSilenced",
  closed: "closedToAll",
  admins_only: "adminsOnly",
});

/** What every view is given: the store, the words, the route and the frame. */
export class Chat {
  /** @type {Map<object, () => void>} How to unsubscribe from each source. */
  #subscriptions = new Map();
  /** @type {Set<object>} The sources that have been read since the last drawing began. */
  #used = new Set();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  #frame = 0;
  /** @type {WeakMap<object, Map<string, Contact["state"]>>} */
  #contactStates = new WeakMap();
  /** Draws every view. */
  onDraw = () => {};
  /** All but the dialogs, menus and toasts. */
  content = h("div", { class: "content" });
  /** It can hold the focus, so that keys still reach it after a click on its background. */
  element = h("div", { class: "app", tabindex: -1 }, this.content);

  /** @param {ChatOptions} options */
  constructor({ store, user, features, locale, router, drafts, signal, account, isSingle = false }) {
    this.store = store;
    this.client = store.client;
    this.me = user;
    this.features = features;
    this.locale = locale;
    this.t = locale.t;
    this.router = router;
    this.drafts = drafts;
    this.signal = signal;
    this.account = account;
    this.isEmbedded = !account;
    this.isSingle = isSingle;
    this.overlays = new Overlays(this.element, this.content, locale);
    signal.addEventListener("abort", () => {
      for (const unsubscribe of this.#subscriptions.values()) unsubscribe();
    });
  }

  /**
   * A source's snapshot. A change of it causes a drawing, for as long as each drawing reads it.
   * @template T
   * @param {Source<T>} source
   */
  read(source) {
    this.#used.add(source);
    if (!this.#subscriptions.has(source) && !this.signal.aborted)
      this.#subscriptions.set(source, source.subscribe(this.redraw));
    return source.getSnapshot();
  }

  /** Draws at the next frame, however many changes come before it. */
  redraw = () => {
    if (this.#timer !== undefined) return;
    this.#frame = requestAnimationFrame(this.draw);
    this.#timer = setTimeout(this.draw, FRAME_WAIT_MS);
  };

  draw = () => {
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.signal.aborted) return;
    this.#used.clear();
    this.onDraw();
    this.overlays.draw();
    for (const [source, unsubscribe] of this.#subscriptions) {
      if (this.#used.has(source)) continue;
      this.#subscriptions.delete(source);
      unsubscribe();
    }
  };

  get isOnline() {
    return this.read(this.store.connection).state === "online";
  }

  /** @param {string} setting One of `users_may`. */
  may(setting) {
    return this.features.users_may.includes(setting);
  }

  /** @param {string} id */
  conversation(id) {
    return this.read(this.store.conversation(id)).conversation;
  }

  /** @param {InboxItem} conversation */
  titleOf({ title }) {
    return title || this.t("onlyYou");
  }

  /** @param {string | null | undefined} id Nobody is the system. */
  nameOf(id) {
    if (!id) return this.t("system");
    const user = this.read(this.store.user(id));
    return user ? nameOf(user) : "…";
  }

  /**
   * A name with what tells its user from others of that name.
   * @param {User} user
   */
  fullNameOf(user) {
    return this.t("namesake", { name: nameOf(user), id: user.username ?? user.id });
  }

  /**
   * For a moderator, who must not take an impostor for the member whose name they use.
   * @param {string | null | undefined} id
   */
  exactNameOf(id) {
    const user = id ? this.read(this.store.user(id)) : undefined;
    const isExact = !user || nameOf(user).toLowerCase() === (user.username ?? user.id).toLowerCase();
    return isExact ? this.nameOf(id) : this.fullNameOf(user);
  }

  /**
   * A name for each of these users that none of the others has, leaving out those who are not loaded yet.
   * @param {string[]} ids
   */
  distinctNames(ids) {
    const users = ids.flatMap((id) => this.read(this.store.user(id)) ?? []);
    const names = users.map((user) => fold(nameOf(user)));
    /** @type {Map<string | undefined, number>} */
    const counts = new Map();
    for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
    return new Map(
      users.map((user, at) => [user.id, counts.get(names[at]) === 1 ? nameOf(user) : this.fullNameOf(user)]),
    );
  }

  /** @param {string | undefined} id */
  isPresent(id) {
    if (!id) return false;
    const presence = id === this.me ? { online: true } : this.read(this.store.presence(id));
    return this.isOnline && presence?.online === true;
  }

  /** @param {string | undefined} id */
  hasBlocked(id) {
    return id !== undefined && this.read(this.store.blocks).users.includes(id);
  }

  /** @param {string} id */
  contactState(id) {
    const { contacts } = this.read(this.store.contacts);
    const states = this.#contactStates.get(contacts) ?? new Map(contacts.map(({ user, state }) => [user, state]));
    this.#contactStates.set(contacts, states);
    return states.get(id);
  }

  /**
   * Why the user cannot write here, if they cannot.
   * @param {InboxItem} conversation
   */
  whyCannotPost(conversation) {
    const why = whyCannotPost(conversation);
    if (why) return this.t(CANNOT_POST[why]);
    return this.hasBlocked(conversation.peer) ? this.t("youBlocked") : undefined;
  }

  /** @param {InboxItem} conversation */
  mayReact(conversation) {
    return mayReact(conversation, this.features) && !this.hasBlocked(conversation.peer);
  }

  /**
   * @param {Route} route
   * @param {Attributes} attributes
   * @param {...(Child | Child[])} children
   */
  link(route, attributes, ...children) {
    return h("a", { ...attributes, ...this.router.link(route) }, ...children);
  }

  /**
   * The column in the middle. A host page has a `main` of its own.
   * @param {...(Child | Child[])} children
   */
  mainPane(...children) {
    return h(this.isEmbedded ? "div" : "main", { class: "pane main" }, ...children);
  }
}
