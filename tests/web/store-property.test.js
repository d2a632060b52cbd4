// After any mix of writes and faults, the store equals a fresh fetch. SEED repeats a run's choices, and STEPS sets its length.

import assert from "node:assert/strict";
import { randomInt } from "node:crypto";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Store } from "../../static/sdk/store.js";
import { TidingsError } from "../../static/sdk/tidings.js";
import { range } from "./support/client.js";
import { Gate } from "./support/gate.js";
import { Server } from "./support/server.js";
import { assertFresh, freeze } from "./support/store.js";
import { eventually } from "./support/waiting.js";

const SEED = Number(process.env.SEED ?? randomInt(2 ** 31));
const STEPS = Number(process.env.STEPS ?? 300);
const STEPS_PER_CHECK = 50;
const EMOJI = ["👍", "❤", "❤️", "constructor"];

/** A linear congruential generator, of which only the high bits are used. */
function dice(seed) {
  let state = BigInt(seed);
  const below = (limit) => {
    state = BigInt.asUintN(64, state * 6364136223846793005n + 1442695040888963407n);
    return Number(state >> 33n) % limit;
  };
  return { below, oneIn: (count) => below(count) === 0, pick: (items) => items[below(items.length)] };
}

/** Holds back some of the requests to `url`, and some of their answers, so that events overtake them. */
function delayRequests(t, url, { below, oneIn }) {
  const original = globalThis.fetch;
  const lag = () => oneIn(3) && setTimeout(below(80));
  globalThis.fetch = async (address, options) => {
    if (!String(address).startsWith(url)) return original(address, options);
    await lag();
    return original(address, options).finally(lag);
  };
  t.after(() => {
    globalThis.fetch = original;
  });
}

test(`the store equals a fresh fetch after ${STEPS} random steps (SEED=${SEED})`, async (t) => {
  const { below, oneIn, pick } = dice(SEED);
  const server = await Server.start(t, { LIMITS__RATE: "false" });
  const { system } = server;
  const [ann, bo, cy] = [await server.user("ann"), await server.user("bo"), await server.user("cy")];
  const members = ["ann", "bo", "cy"];
  await system.createConversation({ kind: "group", id: "long", name: "Long", owner: "ann", join: "open", members });
  await system.createConversation({ kind: "group", id: "closed", history: "since_joined", owner: "bo", members });
  await system.createConversation({ kind: "channel", id: "news", name: "News", owner: "bo", join: "open", members });
  const ids = ["long", "closed", "news", (await ann.createConversation({ kind: "direct", members: ["bo"] })).id];
  // More than a window holds.
  for (const _ of range(1, 10)) await Promise.all(range(1, 32).map(() => bo.sendMessage("long", { text: "old" })));
  const putBack = await server.copyData(t);

  // The store has a gate of its own, so that the others go on while it is cut off.
  const gate = Object.assign(await Gate.open(t), { port: Number(new URL(server.url).port) });
  const open = gate.port;
  delayRequests(t, gate.url, dice(SEED + 1));
  const [faults, seen] = [[], { resets: 0, refusals: 0, rollbacks: 0, snapshots: 0 }];
  const store = new Store({
    url: gate.url,
    token: ann.token,
    onError: (error) => error.isPassing || faults.push(error),
    onReset: () => seen.resets++,
    onRefused: () => seen.refusals++,
  });
  t.after(() => store.close());

  /** Every snapshot is frozen, so the store throws if it changes one. */
  const views = new Map();
  const watch = (...name) => {
    const source = name.length > 1 ? store[name[0]](...name.slice(1)) : store[name[0]];
    const key = JSON.stringify(name);
    if (!views.has(key)) {
      const unsubscribe = source.subscribe(() => {
        view.told = freeze(source.getSnapshot());
        seen.snapshots++;
      });
      const view = { name, source, unsubscribe, told: freeze(source.getSnapshot()) };
      views.set(key, view);
    }
    return source;
  };
  const watchAll = () => {
    for (const name of [["inbox"], ["contacts"], ["directory", ""], ["reports", {}]]) watch(...name);
    for (const id of ids.slice(0, 3)) for (const kind of ["bans", "invites"]) watch(kind, id);
    for (const id of ids) for (const kind of ["conversation", "messages", "pins", "members"]) watch(kind, id);
  };

  /** The latest messages of each conversation, whether or not Ann sees them. */
  const recent = new Map(ids.map((id) => [id, []]));
  const note = (message) =>
    recent.set(message.conversation_id, [...recent.get(message.conversation_id), message].slice(-8));
  const any = (id) => pick(recent.get(id)) ?? { conversation_id: id, seq: 2 };
  const shown = (id) => pick(store.messages(id).getSnapshot().messages.slice(-8)) ?? any(id);
  const own = (id) =>
    store
      .messages(id)
      .getSnapshot()
      .messages.findLast(({ sender }) => sender === "ann") ?? any(id);
  const words = () => `${pick(["apple", "pear"])} ${below(1000)}`;
  const draft = (id) => {
    const { seq, thread = seq } = any(id);
    return { text: words(), mentions: oneIn(4) ? ["ann"] : [], ...pick([{}, {}, { thread }, { reply_to: seq }]) };
  };
  const settings = () => ({ [pick(["muted", "pinned", "archived"])]: oneIn(2), ...(oneIn(3) && { draft: words() }) });
  const optimistic = (write) => (id) =>
    write(id).catch((error) => {
      seen.rollbacks++;
      throw error;
    });
  const anyone = () => pick([ann, bo, bo, cy]);
  const forward = () => {
    const { conversation_id, seq } = shown(pick(ids));
    return { conversation_id, seq };
  };
  const byAuthor = (id, write) => {
    const { sender, seq } = any(id);
    return write({ ann, bo, cy }[sender] ?? system, seq);
  };

  /** Every stream ends, so that a check need not wait for a lost last signal to be noticed. */
  const stream = async (id) => {
    const { text: _, ...fields } = draft(id);
    const [author, pauses, fate] = [pick([bo, cy, system]), range(0, below(6)).map(() => below(70)), below(4)];
    let opened;
    async function* source() {
      for (const pause of pauses) yield await setTimeout(pause, `${words()} é😀`);
      if (fate === 0) await store.stop(opened);
    }
    const onOpen = (message) => {
      opened = message;
      note(message);
    };
    try {
      await author.streamMessage(id, source(), { ...fields, onOpen });
    } finally {
      // The author may have lost the right to end it.
      if (opened) await system.stopMessage(id, opened.seq);
    }
  };

  /** Each has a weight. `ann` is another device of the store's user. */
  const steps = [
    [8, (id) => store.send(id, draft(id))],
    [3, optimistic((id) => store.edit(oneIn(4) ? shown(id) : own(id), { text: words(), mentions: [] }))],
    [2, optimistic((id) => store.recall(shown(id)))],
    [6, optimistic((id) => store[pick(["react", "react", "unreact"])](shown(id), pick(EMOJI)))],
    [3, optimistic((id) => store[pick(["pin", "pin", "unpin"])](shown(id)))],
    [2, optimistic((id) => store.hide(shown(id)))],
    [3, optimistic((id) => store.markRead(id, shown(id).seq))],
    [2, optimistic((id) => store.updateSettings(id, settings()))],
    [2, (id) => store.forward(shown(pick(ids)), id)],
    [2, (id) => store.join(id)],
    [1, (id) => store.removeReaction(shown(id), pick(EMOJI), pick(members))],
    [1, () => store[pick(["addContact", "addContact", "removeContact"])](pick(["bo", "cy"]))],
    [1, () => store.unsent.getSnapshot().map((one) => (oneIn(2) ? store.resend(one) : store.discard(one)))],

    [22, (id) => anyone().sendMessage(id, draft(id)).then(note)],
    [6, stream],
    [4, (id) => byAuthor(id, (api, seq) => api.editMessage(id, seq, { text: words(), mentions: pick([[], ["ann"]]) }))],
    [2, (id) => byAuthor(id, (api, seq) => api.recallMessage(id, seq))],
    [7, (id) => anyone()[pick(["addReaction", "addReaction", "removeReaction"])](id, any(id).seq, pick(EMOJI))],
    [3, (id) => system[pick(["pinMessage", "pinMessage", "unpinMessage"])](id, any(id).seq)],
    [4, (id) => anyone().markRead(id, any(id).seq)],
    [3, (id) => ann.hideMessages(id, [any(id).seq])],
    [1, (id) => (id !== "long" && oneIn(2) ? ann.clearHistory(id) : ann.updateSettings(id, settings()))],
    [2, (id) => system.removeMember(id, pick(["ann", "cy"]))],
    [5, (id) => system.addMembers(id, pick([["ann"], ["ann", "cy"]]))],
    [1, (id) => system.updateMember(id, "ann", { role: pick(["admin", "member"]) })],
    [1, (id) => system.updateMember(id, pick(members), { silenced_until: new Date(Date.now() + 300).toISOString() })],
    [
      1,
      (id) =>
        system.updateConversation(id, { name: pick([null, words()]), posting: pick(["members", "members", "admins"]) }),
    ],
    [
      1,
      async (id) => {
        await system.updateConversation(id, { message_ttl_seconds: 1 });
        await bo.sendMessage(id, draft(id)).then(note, () => {});
        await system.updateConversation(id, { message_ttl_seconds: null });
      },
    ],
    [
      3,
      async (id) => {
        const copy = await anyone().sendMessage(id, { forward: forward() });
        note(copy);
        if (oneIn(2)) await system.recallMessage(id, copy.seq);
      },
    ],
    [2, (id) => pick([ann, cy]).joinConversation(id)],
    [1, async (id) => pick([ann, cy]).acceptInvite((await pick([ann, system]).createInvite(id, { max_uses: 2 })).code)],
    [
      3,
      async (id) => {
        const [{ seq }, emoji, user] = [shown(id), pick(EMOJI), pick([ann, ann, cy])];
        await user.addReaction(id, seq, emoji);
        await pick([system, bo]).removeReaction(id, seq, emoji, { user: user.id });
      },
    ],
    [
      4,
      async (id) => {
        const user = pick([ann, cy, cy, cy]);
        await user.sendMessage(id, draft(id)).then(note, () => {});
        await system.banMember(id, user.id, { purge: !oneIn(4) });
        if (oneIn(4)) return;
        await system.unbanMember(id, user.id);
        await system.addMembers(id, [user.id]);
      },
    ],
    [2, (id) => Promise.all(["ann", "cy"].map((user) => system.unbanMember(id, user)))],
    [2, (id) => anyone().reportMessage(id, any(id).seq, { reason: words() })],
    [
      1,
      async () => {
        const report = pick([...(await system.listReports()).items, undefined]);
        if (report) await system.updateReport(report.id, { state: pick(["open", "dismissed"]) });
      },
    ],
    [3, () => pick([bo, cy])[pick(["addContact", "addContact", "removeContact"])]("ann")],

    [3, (id) => watch("messages", id)[pick(["loadOlder", "loadOlder", "loadNewer"])]()],
    [3, (id) => watch("messages", id).jump(pick([undefined, undefined, any(id).seq, 1 + below(300)]))],
    [1, (id) => watch("messages", id).follow(oneIn(2))],
    [
      1,
      async () => {
        for (const _ of range(1, 6)) await watch("messages", "long").loadOlder();
      },
    ],
    [2, (id) => watch("messages", id, pick(recent.get(id).filter(({ thread }) => thread))?.thread ?? any(id).seq)],
    [3, (id) => watch(pick(["message", "message", "receipts"]), id, any(id).seq)],
    [1, () => watch("search", pick(["apple", "pear"]))],
    [
      5,
      () => {
        const [key, view] = pick([...views]);
        if (views.size > 1 && views.delete(key)) view.unsubscribe();
      },
    ],
    [1, () => gate.cut()],
    [
      1,
      () => {
        gate.port = gate.port && oneIn(2) ? undefined : open;
        if (!gate.port) gate.cut();
      },
    ],
  ].flatMap(([weight, step]) => Array(weight).fill(step));

  const running = new Set();
  async function check() {
    gate.port = open;
    await Promise.all(running);
    watchAll();
    await eventually(async () => {
      if (store.client.state !== "online") store.client.reconnect();
      assert.deepEqual(store.client.outgoing, []);
      // What failed while the store was cut off need not wait for its next try.
      for (const { source } of views.values()) if (source.getSnapshot().error?.isPassing) source.retry?.();
      if (faults.length === 0) await assertFresh(ann, [...views.values()]);
    });
    assert.deepEqual(faults, []);
  }

  watchAll();
  await store.client.ready;
  for (let step = 1; step <= STEPS; step++) {
    // A write may be refused, or lost with the server.
    const run = (async () => pick(steps)(pick(ids)))()
      .catch((error) => error instanceof TidingsError || faults.push(error))
      .finally(() => running.delete(run));
    running.add(run);
    if (oneIn(2)) await run;
    if (oneIn(4)) store.client.reconnect();
    if (step % 300 === 70) await server.restart();
    if (step % STEPS_PER_CHECK === 0 || step === STEPS) await check();
    if (step % 300 === 200) {
      // The client notices a loss by its timeline, so that must lose something.
      const resets = seen.resets;
      const { id } = await system.createConversation({ kind: "group", members: ["ann"] });
      await eventually(() => store.conversation(id).getSnapshot().isLoaded);
      await putBack();
      for (const id of ids) recent.set(id, []);
      await eventually(() => store.client.reconnect() ?? seen.resets > resets);
    }
  }
  t.diagnostic(JSON.stringify(seen));
});
