/** @import { Api } from "./api.js" */
/** @import { Device } from "./device.js" */
/** @import { Socket } from "./socket.js" */
/** @import { ChatEvent, ConversationEvent, Options, Ready } from "./types.js" */
import { throwIfAborted } from "./abort.js";
import { failure, TidingsError } from "./errors.js";
import { namesMember } from "./events.js";
import { Backoff } from "./waiting.js";

/** A dissolution's copies come close together, so the latest are enough to know them by. */
const DISSOLVED_KEPT = 100;
const PAGE = 200;

/**
 * A point in the timeline. `last` is the event there, if that is known. It has a number of its own because version
 * 0.1.0 of the library moves `after` and stores the rest as it found it.
 * @typedef {{epoch: string, after: number, last?: {userSeq: number, id: string} | undefined}} Point
 */

/**
 * What the app has handled: its timeline through `after`, and each of its channels through a `seq`.
 * It is void from when a reset is called for until the app has reloaded.
 * `dissolved` names conversations whose end it has had, since a channel's can come by its feed, by the timeline, and
 * by its absence from `ready`.
 * @typedef {Point & {channels: Map<string, number>, dissolved?: string[], isVoid?: boolean}} Place
 */

/** @typedef {{socket: Socket, ready: Ready, place: Place}} Session */

/** Hands each event to the app once and in order, whatever the connections do, and then stores and acknowledges it. */
export class Inbox {
  #api;
  #device;
  #options;
  #report;
  #guard;
  #stop;
  /** @type {Place | undefined} */
  #place;
  /** @type {Point | undefined} Where a client that does not resume begins. */
  #present;

  /**
   * @param {Api} api
   * @param {Device} device
   * @param {Pick<Options, "resume" | "onEvent" | "onReset">} options
   * @param {(error: unknown) => void} report
   * @param {() => void} guard Comes before each call of a handler, and throws to prevent it.
   * @param {AbortSignal} stop
   */
  constructor(api, device, options, report, guard, stop) {
    this.#api = api;
    this.#device = device;
    this.#options = options;
    this.#report = report;
    this.#guard = guard;
    this.#stop = stop;
    const stored = options.resume === false ? undefined : device.saved.place;
    if (Array.isArray(stored?.channels)) this.#place = { ...stored, channels: new Map(stored.channels) };
  }

  /** The fields of `hello` that say where to start. */
  async hello() {
    if (!this.#place && this.#options.resume === false) {
      const { epoch, head, head_id } = await this.#api.sync();
      this.#present = point(epoch, head, head_id);
    }
    const start = this.#place ?? this.#present;
    return { device: this.#device.id, epoch: start?.epoch, after: start?.after, after_id: idAt(start, start?.after) };
  }

  /**
   * Throws when the socket has ended, but never while a handler is running.
   * @param {Socket} socket
   * @param {Ready} ready
   * @returns {Promise<never>}
   */
  async follow(socket, ready) {
    const heads = new Map(Object.entries(ready.channels));
    const session = { socket, ready, place: await this.#settle(socket, ready, heads) };

    // The timeline first: it says which channels the user joined and left meanwhile, and where.
    while (session.place.after < ready.head) {
      const event = await socket.nextEvent();
      if (event.user_seq !== undefined) await this.#takeFromTimeline(session, event, event.user_seq);
      else if (event.type === "conversation.dissolved") heads.delete(event.conversation_id);
      else if (event.seq && event.conversation_id) heads.set(event.conversation_id, event.seq);
    }
    for (const channel of [...session.place.channels.keys()]) {
      if (!heads.has(channel)) await this.#deliver(session, dissolution(channel));
    }
    for (const [channel, head] of heads) {
      if (!session.place.channels.has(channel)) session.place.channels.set(channel, head);
      await this.#readLog(session, channel, head);
    }
    for (;;) {
      const event = await socket.nextEvent();
      if (event.user_seq !== undefined) await this.#takeFromTimeline(session, event, event.user_seq);
      else if (event.conversation_id !== undefined) await this.#takeFromChannel(session, event);
    }
  }

  /**
   * Gives the place to go on from. If the old one does not hold, the app reloads first.
   * @param {Socket} socket
   * @param {Ready} ready
   * @param {Map<string, number>} heads
   */
  async #settle(socket, ready, heads) {
    const old = this.#place;
    const ownId = ready.reset ? undefined : idAt(old ?? this.#present, ready.after);
    const start = point(ready.epoch, ready.after, ownId ?? ready.after_id);
    if (old && !old.isVoid && !ready.reset && !isAhead(old, heads)) {
      if (!ownId && start.last) await this.#store(Object.assign(old, { last: start.last }));
      return old;
    }
    // If the reload is cut short, the logs may grow past the old place, and the next `ready` show nothing wrong.
    const voiding = old && this.#store(Object.assign(old, { isVoid: true }));
    // With synchronous storage, `onReset` is called before an app that awaits `ready` goes on.
    if (voiding) await voiding;
    await this.#insist(socket, () => this.#options.onReset?.());
    this.#place = { ...start, channels: new Map(heads) };
    await this.#store(this.#place);
    return this.#place;
  }

  /**
   * @param {Session} session
   * @param {ChatEvent} event
   * @param {number} userSeq
   */
  async #takeFromTimeline(session, event, userSeq) {
    const { socket, place } = session;
    if (userSeq > place.after + 1) throw failure("network", `event ${place.after + 1} was left out`);
    if (event.conversation_id === undefined) {
      if (userSeq > place.after) await this.#deliver(session, event);
    } else if (userSeq > place.after) {
      await this.#readLog(session, event.conversation_id, (event.seq ?? 0) - 1);
      await this.#deliver(session, event, await this.#opensChannel(session, event, userSeq));
    }
    socket.acknowledge(userSeq);
  }

  /**
   * @param {Session} session
   * @param {ConversationEvent} event
   */
  async #takeFromChannel(session, event) {
    const { conversation_id: channel, seq = 0 } = event;
    if (session.place.dissolved?.includes(channel)) return;
    await this.#readLog(session, channel, seq - 1);
    if (seq > (session.place.channels.get(channel) ?? 0)) await this.#deliver(session, event, true);
  }

  /**
   * Whether the conversation's log is to be followed from this event of the timeline on.
   * @param {Session} session
   * @param {ConversationEvent} event
   * @param {number} userSeq
   */
  async #opensChannel({ ready }, event, userSeq) {
    const id = event.conversation_id;
    if (event.type === "conversation.created" || event.type === "conversation.updated") {
      return event.data.conversation?.kind === "channel";
    }
    if (event.type !== "member.added" || !namesMember(event, ready.user)) return false;
    if (userSeq <= ready.head) return Object.hasOwn(ready.channels, id);
    return (await unlessGone(this.#api.getConversation(id)))?.kind === "channel";
  }

  /**
   * Delivers what a followed channel has, up to `through`, that the app has not had. It passes over imported messages.
   * @param {Session} session
   * @param {string} channel
   * @param {number} through
   */
  async #readLog(session, channel, through) {
    const reached = () => session.place.channels.get(channel) ?? through;
    let limit = PAGE;
    while (reached() < through) {
      const page = await unlessGone(this.#api.listEvents(channel, { after: reached(), limit }));
      const events = page?.items.filter(({ seq = 0 }) => seq <= through) ?? [];
      if (events.length === 0) return;
      const pageEnd = events[events.length - 1]?.seq ?? 0;
      for (const event of events) {
        if ((event.seq ?? 0) > (session.place.channels.get(channel) ?? 0)) await this.#deliver(session, event);
      }
      // A long batch is mostly followed by another, of which only the first event is wanted.
      limit = reached() - pageEnd >= PAGE ? 1 : PAGE;
    }
  }

  /**
   * @param {Session} session
   * @param {ChatEvent} event
   * @param {boolean} [inChannel]
   */
  async #deliver({ socket, ready, place }, event, inChannel = false) {
    // Read first, since the app may change what it is given.
    const { id: eventId, conversation_id: id, user_seq: userSeq } = event;
    const seq = lastSeqOf(event);
    const isEnd = id !== undefined && event.type === "conversation.dissolved";
    const isLast = isEnd || (event.type === "member.removed" && namesMember(event, ready.user));
    if (!(isEnd && place.dissolved?.includes(id))) {
      await this.#insist(socket, () => this.#options.onEvent?.(event));
      if (isEnd) place.dissolved = [...(place.dissolved ?? []), id].slice(-DISSOLVED_KEPT);
    }
    if (userSeq !== undefined) Object.assign(place, point(place.epoch, userSeq, eventId));
    if (id !== undefined) {
      if (isLast) place.channels.delete(id);
      else if (inChannel || place.channels.has(id)) place.channels.set(id, Math.max(seq, place.channels.get(id) ?? 0));
    }
    await this.#store(place);
  }

  /**
   * Calls a handler until it succeeds or the socket ends.
   * @param {Socket} socket
   * @param {() => unknown} handler
   */
  async #insist(socket, handler) {
    const backoff = new Backoff(socket.ended);
    for (;;) {
      throwIfAborted(socket.ended);
      this.#guard();
      try {
        return await handler();
      } catch (error) {
        this.#report(error);
        await backoff.pause(error);
      }
    }
  }

  /**
   * @param {Place} place
   * @returns {Promise<void> | undefined} A promise if the storage is asynchronous.
   */
  #store(place) {
    if (this.#options.resume === false) return undefined;
    const write = () => this.#device.write("place", { ...place, channels: [...place.channels] });
    try {
      return write()?.catch((error) => this.#repeat(write, error));
    } catch (error) {
      // A page whose storage is full stays usable. The cost is that a later run repeats some events.
      this.#report(error);
      return undefined;
    }
  }

  /**
   * Repeats a write until it succeeds, even past the socket's end, since the next `hello` acknowledges the place too.
   * @param {() => unknown} write
   * @param {unknown} error Why it failed.
   */
  async #repeat(write, error) {
    const backoff = new Backoff(this.#stop);
    for (let cause = error; ; ) {
      this.#report(cause);
      await backoff.pause(cause);
      try {
        await write();
        return;
      } catch (again) {
        cause = again;
      }
    }
  }
}

/**
 * @param {string} epoch
 * @param {number} after
 * @param {string | null | undefined} id
 * @returns {Point}
 */
function point(epoch, after, id) {
  return { epoch, after, last: id ? { userSeq: after, id } : undefined };
}

/**
 * The id of the timeline's event with that number, if it is the one that `known` has.
 * @param {Point | undefined} known
 * @param {number | undefined} userSeq
 */
function idAt(known, userSeq) {
  return known?.last?.userSeq === userSeq ? known?.last?.id : undefined;
}

/**
 * Whether the app has handled more of a channel than its log holds, so that the database has lost commits.
 * @param {Place} place
 * @param {Map<string, number>} heads
 */
function isAhead(place, heads) {
  return [...place.channels].some(([channel, seq]) => seq > (heads.get(channel) ?? seq));
}

/**
 * How far an event takes its conversation's log. `history.imported` stands for the whole batch that follows it.
 * @param {ChatEvent} event
 */
function lastSeqOf(event) {
  return (event.type === "history.imported" && event.data.through_seq) || (event.seq ?? 0);
}

/**
 * @template T
 * @param {Promise<T>} request
 */
async function unlessGone(request) {
  try {
    return await request;
  } catch (error) {
    if (error instanceof TidingsError && error.code === "conversation_not_found") return undefined;
    throw error;
  }
}

/**
 * Stands for the one that went with the channel's log while this device was away.
 * @param {string} channel
 * @returns {ChatEvent}
 */
function dissolution(channel) {
  const at = new Date().toISOString();
  return {
    id: `dissolved:${channel}`,
    type: "conversation.dissolved",
    conversation_id: channel,
    actor: null,
    at,
    data: {},
  };
}
