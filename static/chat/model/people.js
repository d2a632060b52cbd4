/** @import { Conversation, Presence, Tidings, User } from "../../sdk/tidings.js" */

/** Their ids travel in the URL. */
const USERS_PER_REQUEST = 50;
const WATCHED_MAX = 200;
/** One who has blocked the user stays unknown however much they write. */
const ASK_AGAIN_PAUSE_MS = 3000;
/** Nothing tells that a presence has been withdrawn, as by a block. */
const ONLINE_HOLDS_MS = 60_000;

/** Users' names, which are fetched when they are first shown, and who is online. */
export class People {
  #client;
  #changed;
  /** @type {Map<string, string>} */
  #names = new Map();
  /** @type {Set<string>} */
  #asked = new Set();
  /** @type {string[]} */
  #wanted = [];
  /** @type {string[]} */
  #watched = [];
  #askedAt = 0;
  /** @type {{at: number, timer: ReturnType<typeof setTimeout>} | undefined} */
  #nextAsk;
  /** @type {Map<string, Omit<Presence, "user">>} Who is not in it is unknown, and not offline. */
  presence = new Map();

  /**
   * @param {Tidings} client
   * @param {() => void} changed
   */
  constructor(client, changed) {
    this.#client = client;
    this.#changed = changed;
  }

  /** @param {string | null | undefined} id Nobody is the system. */
  name(id) {
    if (!id) return "System";
    if (!this.#asked.has(id)) {
      this.#asked.add(id);
      if (this.#wanted.push(id) === 1) queueMicrotask(() => this.#fetchWanted());
    }
    return this.#names.get(id) ?? "…";
  }

  /** @param {string | undefined} id */
  isOnline(id) {
    return this.#client.state === "online" && this.presence.get(id ?? "")?.online === true;
  }

  /**
   * The other user, if it is a direct conversation.
   * @param {Conversation} conversation
   */
  peer({ kind, members_preview }) {
    return kind === "direct" ? members_preview.find((user) => user.id !== this.#client.user)?.id : undefined;
  }

  /** @param {Conversation} conversation */
  title({ kind, name, members_preview }) {
    const others = members_preview.filter((user) => user.id !== this.#client.user).map((user) => this.name(user.id));
    // In a direct conversation one member could use the name to pass for somebody else.
    return (kind !== "direct" && name?.trim()) || others.join(", ") || "Only you";
  }

  /** @param {User[]} users */
  learn(users) {
    for (const { id, name } of users) {
      this.#names.set(id, name?.trim() || id);
      this.#asked.add(id);
    }
    this.#changed();
  }

  /** For a new connection. Each name is fetched again when it is next shown, and presence by the client. */
  refresh() {
    this.#asked.clear();
    this.presence.clear();
  }

  /** @param {string[]} users The most wanted first. */
  watch(users) {
    const chosen = [...new Set(users)].slice(0, WATCHED_MAX).sort();
    if (JSON.stringify(chosen) === JSON.stringify(this.#watched)) return;
    this.#watched = chosen;
    for (const user of this.presence.keys()) if (!chosen.includes(user)) this.presence.delete(user);
    this.#askPresence();
  }

  /**
   * @param {string} user
   * @param {Omit<Presence, "user">} presence
   */
  notePresence(user, presence) {
    this.presence.set(user, presence);
    if (presence.online) this.#askBy(Date.now() + ONLINE_HOLDS_MS);
  }

  /** @param {string} user Has written, read or been added, which may have made their presence visible. */
  noteActive(user) {
    if (this.#watched.includes(user) && !this.presence.has(user)) this.#askBy(this.#askedAt + ASK_AGAIN_PAUSE_MS);
  }

  /** @param {number} at */
  #askBy(at) {
    if (this.#nextAsk && this.#nextAsk.at <= at) return;
    clearTimeout(this.#nextAsk?.timer);
    this.#nextAsk = { at, timer: setTimeout(() => this.#askPresence(), at - Date.now()) };
  }

  /** By watching again, since the server decides then whose changes it tells of. */
  async #askPresence() {
    clearTimeout(this.#nextAsk?.timer);
    this.#nextAsk = undefined;
    this.#askedAt = Date.now();
    const asked = this.#watched;
    // Without presence, nobody is shown as online.
    const visible = await this.#client.watch(asked).catch(() => []);
    if (!visible || asked !== this.#watched) return;
    for (const known of this.presence.keys())
      if (!visible.some(({ user }) => user === known)) this.presence.delete(known);
    this.#changed();
  }

  async #fetchWanted() {
    const wanted = this.#wanted.splice(0);
    while (wanted.length > 0) {
      const ids = wanted.splice(0, USERS_PER_REQUEST);
      const page = await this.#client.listUsers({ id: ids }).catch(({ code }) => {
        if (code === "rate_limited") for (const id of ids) this.#asked.delete(id);
      });
      // One who shares no conversation any more has only an id to go by.
      for (const id of ids) if (!this.#names.has(id)) this.#names.set(id, id);
      this.learn(page?.items ?? []);
    }
  }
}
