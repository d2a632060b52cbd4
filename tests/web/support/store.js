// Runs a store against the real server, and compares its snapshots with what the server says now.

import assert from "node:assert/strict";
import { Store } from "../../../static/sdk/store.js";
import { history } from "./client.js";
import { Gate } from "./gate.js";
import { Server } from "./server.js";
import { eventually } from "./waiting.js";

/** Freezes JSON to any depth. */
export function freeze(value) {
  if (typeof value !== "object" || value === null || value instanceof Error || Object.isFrozen(value)) return value;
  for (const part of Object.values(value)) freeze(part);
  return Object.freeze(value);
}

/**
 * `updated_seq` may lag, since it also moves for a reply that the user cannot see. A recall's event may be a millisecond
 * later than its `recalled_at`, and one's own reactions have no order.
 */
function content(message) {
  if (!message) return undefined;
  const { updated_seq: _, recalled_at, my_reactions, reply_count = 0, ...rest } = message;
  return { ...rest, reply_count, isRecalled: Boolean(recalled_at), my_reactions: my_reactions?.toSorted() };
}

const isSilenced = ({ silenced_until }) => Date.parse(silenced_until) > Date.now();

function assertConversation(item, fresh, why) {
  const { title: _, peer: __, refusedCount: ___, nextSendAt: ____, ...shown } = item;
  const expected = { ...fresh, isSilenced: isSilenced(fresh.me), last_message: content(fresh.last_message) };
  assert.deepEqual({ ...shown, last_message: content(shown.last_message) }, expected, why);
}

async function memberEvents(api, { id, me }) {
  const events = [];
  for (let page = { has_more: true }; page.has_more; events.push(...page.items)) {
    page = await api.listEvents(id, { after: events.at(-1)?.seq ?? me.first_seq - 1, limit: 200 });
  }
  return events
    .filter(({ type, seq }) => /^member\.(added|removed)/.test(type) && seq > me.cleared_seq)
    .map(({ seq, type, actor, at, data }) => ({
      seq,
      type,
      actor,
      at,
      users: data.members.map(({ user }) => user),
      ...(data.banned && { banned: true }),
    }));
}

/** Each gets a snapshot, the user's `Api`, the conversation and all its messages as they are now, and the source's `seq`. */
const CHECKS = {
  conversation: ({ conversation }, _, fresh) => assertConversation(conversation, fresh),
  async messages(snapshot, api, fresh, all, thread) {
    const { messages, hasOlder, hasNewer } = snapshot;
    assert(messages.length <= 300);
    if (messages.length === 0 && (hasOlder || hasNewer)) return;
    const within = ({ seq }) => (!hasOlder || seq >= messages[0].seq) && (!hasNewer || seq <= messages.at(-1).seq);
    const expected = all.filter((one) => within(one) && (thread === undefined || one.thread === thread));
    assert.deepEqual(messages.map(content), expected.map(content));
    const changes = thread || fresh.kind === "channel" ? [] : await memberEvents(api, fresh);
    assert.deepEqual(snapshot.memberEvents.filter(within), changes.filter(within));
  },
  // A purged message is in no page of the history.
  message: async ({ message }, api, { id }, _, seq) =>
    assert.deepEqual(content(message), content((await api.listMessages(id, { seqs: [seq] })).items[0])),
  pins: ({ messages }, _, __, all) =>
    assert.deepEqual(messages.map(content), all.filter((one) => one.pinned).map(content)),
  async members({ members }, api, { id, kind }) {
    // A channel does not tell of read marks.
    const comparable = (member) => ({ ...member, read_seq: kind === "channel" || member.read_seq });
    const expected = (await api.listMembers(id)).items.map((member) => ({ ...member, isSilenced: isSilenced(member) }));
    assert.deepEqual(members.map(comparable), expected.map(comparable));
  },
  async receipts(readers, api, { id, kind }, all, seq) {
    const message = all.find((one) => one.seq === seq);
    if (kind === "channel" || !message) return;
    const isOther = (user) => user !== api.id && user !== message.sender;
    const { items } = await api.listReceipts(id, seq);
    // The route also counts one who got the message, left, and joined again.
    const joined = new Map((await api.listMembers(id)).items.map(({ user, joined_seq }) => [user, joined_seq]));
    const expected = items.filter(({ user, read }) => read && joined.get(user) < seq).map(({ user }) => user);
    assert.deepEqual(readers.filter(isOther), expected.filter(isOther));
  },
};

/** Each gets the user's `Api` and the source's argument, and gives the snapshot's list as it is now. */
const LISTS = {
  bans: (api, id) => api.listBans(id),
  invites: (api, id) => api.listInvites(id),
  reports: (api) => api.listReports({ state: "open" }),
  directory: (api) => api.listDirectory(),
  async contacts(api) {
    const { items } = await api.listContacts();
    return { items: items.map(({ user, state }) => ({ user, state })).sort((a, b) => a.user.localeCompare(b.user)) };
  },
};

async function assertList(kind, id, snapshot, api) {
  const nothingIfRefused = (error) => ([403, 404].includes(error.status) ? { items: [] } : Promise.reject(error));
  const { items } = await LISTS[kind](api, id).catch(nothingIfRefused);
  // The directory does not follow what others do.
  const memberships = (entries) => Object.fromEntries(entries.map(({ id, is_member }) => [id, is_member]));
  if (kind === "directory") assert.deepEqual(memberships(snapshot.conversations), memberships(items));
  else assert.deepEqual(snapshot[kind], items);
}

/** A view has the `name` and arguments of its `source`, and the snapshot that its listener was last `told` of. */
export async function assertFresh(api, views) {
  const conversations = new Map((await api.listConversations()).items.map((one) => [one.id, one]));
  const histories = new Map();
  for (const id of conversations.keys()) histories.set(id, await history(api, id));

  async function check([kind, id, seq], snapshot) {
    const fresh = conversations.get(id);
    if (kind === "inbox") {
      assert.deepEqual(snapshot.conversations.map((one) => one.id).sort(), [...conversations.keys()].sort());
      for (const item of snapshot.conversations) assertConversation(item, conversations.get(item.id));
      const rank = ({ me, last_message, created_at }) =>
        `${Number(me.pinned)} ${last_message?.created_at ?? created_at}`;
      assert.deepEqual(snapshot.conversations.map(rank), [...conversations.values()].map(rank).sort().reverse());
      assert.deepEqual(snapshot.unread, await api.getUnread());
    } else if (kind === "search") {
      const now = (hit) => histories.get(hit.conversation_id)?.find((one) => one.seq === hit.seq && !one.recalled_at);
      assert.deepEqual(snapshot.messages.map(content), snapshot.messages.map(now).map(content));
    } else if (kind in LISTS) {
      await assertList(kind, id, snapshot, api);
    } else if (!fresh) {
      const { conversation, message, messages = [], members = [], length = 0 } = snapshot;
      assert.deepEqual([conversation, message, messages, members, length], [undefined, undefined, [], [], 0]);
    } else {
      assert(kind === "receipts" || (snapshot.isLoaded && !snapshot.isLoading && !snapshot.error), snapshot.error);
      await CHECKS[kind](snapshot, api, fresh, histories.get(id), seq);
    }
  }

  for (const view of views) {
    try {
      assert.equal(view.source.getSnapshot(), view.told, "the listener has not been told of the latest snapshot");
      await check(view.name, view.told);
    } catch (error) {
      throw new Error(`${view.name.join(" ")}: ${error.message}`, { cause: error });
    }
  }
}

/** Ann's store, with a gate of its own, and the group `team` that she owns and Bo is in. A reported error fails the test. */
export async function withStore(t, { settings, ...options } = {}) {
  const server = await Server.start(t, { LIMITS__RATE: "false", ...settings });
  const [ann, bo] = [await server.user("ann", "Ann"), await server.user("bo", "Bo")];
  await server.system.createConversation({ kind: "group", id: "team", name: "Team", owner: "ann", members: ["bo"] });
  const gate = Object.assign(await Gate.open(t), { port: server.port });
  const errors = [];
  t.after(() => assert.deepEqual(errors, []));
  const open = (more) => {
    const onError = (error) => error.isPassing || errors.push(error);
    const store = new Store({ url: gate.url, token: ann.token, onError, ...options, ...more });
    t.after(() => store.close());
    return store;
  };
  return { server, ann, bo, gate, open, store: open(), requests: tapRequests(t, gate.url) };
}

/** Subscribes. `until` waits for the listener to be told of a snapshot of which `pick` gives what is expected. */
export function watch(source) {
  const view = { ...source, now: source.getSnapshot, told: freeze(source.getSnapshot()) };
  view.unsubscribe = source.subscribe(() => {
    view.told = freeze(source.getSnapshot());
  });
  view.until = (pick, expected = true) =>
    eventually(() => assert.deepEqual(pick(view.told), expected)).then(() => view.told);
  return view;
}

/** Notes the requests to `url`. `hold` keeps back the next that matches, or only its answer, until `release`. */
function tapRequests(t, url) {
  const original = globalThis.fetch;
  const [seen, holds] = [[], []];
  t.mock.method(globalThis, "fetch", async (address, options) => {
    if (!String(address).startsWith(url)) return original(address, options);
    const line = `${options.method} ${String(address).slice(url.length)}`;
    const hold = holds.find(({ pattern, isUsed }) => !isUsed && pattern.test(line));
    seen.push(line);
    if (!hold) return original(address, options);
    hold.isUsed = true;
    const answer = hold.what === "answer" && (await original(address, options));
    await new Promise((resolve) => Object.assign(hold, { resolve }));
    return answer || original(address, options);
  });
  const hold = (what, pattern) => {
    const one = { what, pattern };
    holds.push(one);
    const reached = () => eventually(() => one.resolve !== undefined);
    return { reached, release: () => reached().then(() => one.resolve()) };
  };
  return { seen, hold };
}
