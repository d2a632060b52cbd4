/** @import { Conversation, Presence, Tidings, User } from "../../sdk/tidings.js" */

/** Their ids travel in the URL. */
const USERS_PER_REQUEST = 50;
const WATCHED_MAX = 200;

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
  #watched = "";
  /** @type {Map<string, Omit<Presence, "user">>} */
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

  /** Each name is fetched again when it is next shown. */
  refresh() {
    this.#asked.clear();
  }

  /** @param {string[]} users The most wanted first. */
  watch(users) {
    const chosen = [...new Set(users)].slice(0, WATCHED_MAX).sort();
    if (JSON.stringify(chosen) === this.#watched) return;
    this.#watched = JSON.stringify(chosen);
    for (const user of this.presence.keys()) if (!chosen.includes(user)) this.presence.delete(user);
    // Without presence, nobody is shown as online.
    this.#client.watch(chosen).catch(() => this.presence.clear());
  }

  async #fetchWanted() {
    const wanted = this.#wanted.splice(0);
    while (wanted.length > 0) {
      const ids = wanted.splice(0, USERS_PER_REQUEST);
      const page = await this.#client.listUsers({ id: ids }).catch(() => undefined);
      // One who shares no conversation any more has only an id to go by.
      for (const id of ids) if (!this.#names.has(id)) this.#names.set(id, id);
      this.learn(page?.items ?? []);
    }
  }
}
