// What a chat screen shows, as immutable snapshots that follow the server. Start at `Store`.

/** @import { Edit } from "./store/changes.js" */
/** @import * as T from "./store/types.js" */
/** @import { Draft, Settings, User } from "./types.js" */
import * as changes from "./store/changes.js";
import { checkDraft, checkId, checkMessage, checkSeq } from "./store/checks.js";
import { CommunityStore } from "./store/community-store.js";
import { Model } from "./store/model.js";
import { mayType } from "./store/rules.js";
import * as snapshots from "./store/snapshots.js";

export {
  hasReacted,
  isAdmin,
  isSlowed,
  isStreaming,
  mayBan,
  mayEdit,
  mayForward,
  mayInvite,
  mayModerate,
  mayPurge,
  mayReact,
  mayReport,
  mayStop,
  mayType,
  nameOf,
  whyCannotPost,
} from "./store/rules.js";
export * from "./store/types.js";

/** One user's chat: sources to read and subscribe to, and writes that show at once. */
export class Store extends CommunityStore {
  #model;

  /**
   * Starts to connect at once.
   * @param {T.StoreOptions} options
   */
  constructor(options) {
    const model = new Model(options);
    super(model);
    const { sources, conversations, blocks, features, outbox } = model;
    this.#model = model;
    /** For the routes that the store does not wrap. */
    this.client = model.client;
    /** @type {T.Source<T.ConnectionSnapshot>} */
    this.connection = sources.get(["connection"], { read: () => snapshots.connection(model) });
    /** @type {T.Source<T.InboxSnapshot> & T.LoadMore} */
    this.inbox = sources.get(["inbox"], {
      read: () => snapshots.inbox(model),
      methods: { loadMore: () => conversations.loadMore() },
    });
    /** @type {T.Source<T.BlocksSnapshot> & T.Retry} */
    this.blocks = sources.get(["blocks"], {
      read: () => snapshots.blocks(model),
      open() {
        if (blocks.refCount === 0) blocks.invalidate();
        return [blocks];
      },
      methods: { retry: () => blocks.retry() },
    });
    /** @type {T.Source<T.FeaturesSnapshot> & T.Retry} */
    this.features = sources.get(["features"], {
      read: () => snapshots.features(model),
      open: () => [features],
      methods: { retry: () => features.retry() },
    });
    /** @type {T.Source<readonly T.Unsent[]>} */
    this.unsent = sources.get(["unsent"], { read: () => outbox.all });
  }

  /**
   * @param {string} id
   * @returns {T.Source<T.ConversationSnapshot> & T.Retry}
   */
  conversation(id) {
    return this.#model.sources.get(["conversation", checkId(id)], {
      read: () => snapshots.conversation(this.#model, id),
      open: () => this.#openCache(id, (cache) => [cache.lookup]),
      methods: { retry: () => this.#model.caches.get(id)?.lookup.retry() },
    });
  }

  /**
   * @param {string} id
   * @param {number} [thread] The root's `seq`.
   * @returns {T.Source<T.MessagesSnapshot> & T.WindowMethods}
   */
  messages(id, thread) {
    const history = () => this.#model.caches.open(id).openHistory(thread);
    return this.#model.sources.get(["messages", checkId(id), thread === undefined ? null : checkSeq(thread)], {
      read: () => snapshots.messages(this.#model, id, thread),
      open: () => this.#openCache(id, () => [history()]),
      methods: {
        loadOlder: () => history().extend("older"),
        loadNewer: () => history().extend("newer"),
        jump: (/** @type {number | undefined} */ seq) => history().jump(seq === undefined ? seq : checkSeq(seq, 0)),
        follow(/** @type {boolean} */ isAtEnd) {
          history().isFollowed = isAtEnd;
        },
        retry: () => history().retry(),
      },
    });
  }

  /**
   * @param {string} id
   * @param {number} seq
   * @returns {T.Source<T.MessageSnapshot>}
   */
  message(id, seq) {
    return this.#model.sources.get(["message", checkId(id), checkSeq(seq)], {
      read: () => snapshots.message(this.#model, id, seq),
      open: () => this.#openCache(id, (cache) => [cache.singleMessages.wanted.open(seq)]),
    });
  }

  /**
   * @param {string} id
   * @returns {T.Source<T.PinsSnapshot> & T.Retry}
   */
  pins(id) {
    return this.#model.sources.get(["pins", checkId(id)], {
      read: () => snapshots.pins(this.#model, id),
      open: () => this.#openCache(id, (cache) => [cache.pins]),
      methods: { retry: () => this.#model.caches.get(id)?.pins.retry() },
    });
  }

  /**
   * @param {string} query A blank one finds nothing.
   * @returns {T.Source<T.SearchSnapshot> & T.LoadMore}
   */
  search(query) {
    const { sources, searches } = this.#model;
    const q = query.trim();
    return sources.get(["search", q], {
      read: () => snapshots.search(this.#model, q),
      open: () => [searches.open(q)],
      methods: { loadMore: async () => searches.get(q)?.loadMore() },
    });
  }

  /**
   * @param {string} id
   * @returns {T.Source<T.MembersSnapshot> & T.Retry}
   */
  members(id) {
    return this.#model.sources.get(["members", checkId(id)], {
      read: () => snapshots.members(this.#model, id),
      open: () => this.#openCache(id, (cache) => [cache.roster]),
      methods: { retry: () => this.#model.caches.get(id)?.roster.retry() },
    });
  }

  /**
   * The other members who have read a message. One who joined after it is never among them.
   * @param {string} id
   * @param {number} seq
   * @returns {T.Source<readonly string[]>}
   */
  receipts(id, seq) {
    return this.#model.sources.get(["receipts", checkId(id), checkSeq(seq)], {
      read: () => snapshots.receipts(this.#model, id, seq),
      open: () => this.#openCache(id, (cache) => [cache.lookup, cache.receipts]),
    });
  }

  /**
   * @param {string} id
   * @returns {T.Source<readonly string[]>}
   */
  typing(id) {
    return this.#model.sources.get(["typing", checkId(id)], { read: () => this.#model.typing.in(id) });
  }

  /**
   * @param {string} id
   * @returns {T.Source<User | undefined>}
   */
  user(id) {
    return this.#model.sources.get(["user", checkId(id)], {
      read: () => snapshots.user(this.#model, id),
      open: () => [this.#model.users.entries.open(id)],
    });
  }

  /**
   * @param {string} id The user's.
   * @returns {T.Source<T.PresenceSnapshot | undefined>}
   */
  presence(id) {
    return this.#model.sources.get(["presence", checkId(id)], {
      read: () => snapshots.presence(this.#model, id),
      open: () => [this.#model.presences.wanted.open(id)],
    });
  }

  /**
   * @param {string} id
   * @param {number} [thread]
   * @returns {T.Source<readonly T.Upload[]> & T.UploadMethods}
   */
  uploads(id, thread) {
    const { sources, uploads } = this.#model;
    const place = { conversation: id, thread };
    /** @type {T.UploadMethods} */
    const methods = {
      add: (file, options) => uploads.add(place, file, options),
      remove: (upload) => uploads.remove([upload]),
      retry: (upload) => uploads.retry(upload),
      clear: () => uploads.remove(uploads.at(place).map((upload) => upload.id)),
    };
    const name = thread === undefined ? null : checkSeq(thread);
    return sources.get(["uploads", checkId(id), name], { read: () => uploads.at(place), methods });
  }

  /**
   * Fulfilled once the message is queued. What becomes of it then shows in `unsent`.
   * @param {string} id
   * @param {string | Draft} draft
   */
  async send(id, draft) {
    return this.#model.outbox.send(checkId(id), checkDraft(draft));
  }

  /**
   * Queues a copy of the message, like `send`.
   * @param {T.MessageRef} message
   * @param {string} id Where to.
   * @param {Pick<Draft, "thread" | "reply_to" | "silent" | "client_id">} [options]
   */
  async forward(message, id, options = {}) {
    const { conversation_id, seq } = checkMessage(message);
    return this.send(id, { ...options, forward: { conversation_id, seq } });
  }

  /** @param {T.Unsent} refused */
  resend(refused) {
    return this.#model.outbox.resend(refused);
  }

  /** @param {T.Unsent} unsent One that was refused, or that slow mode holds back. */
  discard(unsent) {
    this.#model.outbox.discard(unsent);
  }

  /**
   * @param {T.MessageRef} message
   * @param {Edit} edit
   */
  async edit(message, edit) {
    await this.#model.pending.run(changes.editing(this.client, checkMessage(message), edit));
  }

  /** @param {T.MessageRef} message */
  async recall(message) {
    await this.#model.pending.run(changes.recalling(this.client, checkMessage(message)));
  }

  /**
   * Ends a streamed message where it is. It shows with the server's event, since only the server knows where that is.
   * @param {T.MessageRef} message
   */
  async stop(message) {
    const { conversation_id, seq } = checkMessage(message);
    await this.client.stopMessage(conversation_id, seq);
  }

  /** @param {T.MessageRef} message */
  async hide(message) {
    await this.#model.pending.run(changes.hiding(this.client, checkMessage(message)));
  }

  /**
   * @param {T.MessageRef} message
   * @param {string} emoji
   */
  async react(message, emoji) {
    await this.#model.pending.run(changes.reacting(this.client, checkMessage(message), emoji, true));
  }

  /**
   * @param {T.MessageRef} message
   * @param {string} emoji
   */
  async unreact(message, emoji) {
    await this.#model.pending.run(changes.reacting(this.client, checkMessage(message), emoji, false));
  }

  /** @param {T.MessageRef} message */
  async pin(message) {
    await this.#model.pending.run(changes.pinning(this.client, checkMessage(message), true));
  }

  /** @param {T.MessageRef} message */
  async unpin(message) {
    await this.#model.pending.run(changes.pinning(this.client, checkMessage(message), false));
  }

  /**
   * It does nothing if the mark is there already.
   * @param {string} id
   * @param {number} seq
   */
  async markRead(id, seq) {
    const { conversations, pending, caches } = this.#model;
    const known = conversations.get(checkId(id));
    if (checkSeq(seq, 0) <= (known ? pending.me(known).read_seq : 0)) return;
    await pending.run(changes.reading(this.client, id, seq, () => [...(caches.get(id)?.main.copies.values() ?? [])]));
  }

  /**
   * @param {string} id
   * @param {Partial<Settings>} settings
   */
  async updateSettings(id, settings) {
    await this.#model.pending.run(changes.setting(this.client, checkId(id), settings));
  }

  /** @param {string} user */
  block(user) {
    return this.#model.blocks.set(user, true);
  }

  /** @param {string} user */
  unblock(user) {
    return this.#model.blocks.set(user, false);
  }

  /**
   * For each keystroke. It is paced, and does nothing where the server would refuse it.
   * @param {string} id
   */
  sendTyping(id) {
    const { conversation } = snapshots.conversation(this.#model, checkId(id));
    const { features, typing } = this.#model;
    features.loadIfStale();
    if (conversation && mayType(conversation, features.value)) typing.tell(id);
  }

  /** @param {readonly User[]} profiles Fetched or changed by the app. */
  learnUsers(profiles) {
    this.#model.users.learn(profiles);
  }

  /** For good. It is fulfilled once nothing more will be stored, so do not await it in a handler. */
  async close() {
    await this.client.close();
    await this.#model.outbox.stored;
  }

  /**
   * @param {string} id
   * @param {(cache: import("./store/conversation-cache.js").ConversationCache) => {refCount: number}[]} resourcesOf
   */
  #openCache(id, resourcesOf) {
    const cache = this.#model.caches.open(id);
    return [cache, ...resourcesOf(cache)];
  }
}
