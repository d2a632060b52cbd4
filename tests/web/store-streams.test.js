// Open messages grow in every snapshot, whatever happens to their signals.

import assert from "node:assert/strict";
import { test } from "node:test";
import { mayEdit, mayForward, mayStop } from "../../static/sdk/store.js";
import { range, tapSockets } from "./support/client.js";
import { watch, withStore } from "./support/store.js";
import { eventually } from "./support/waiting.js";

const lastOf = ({ messages }) => messages.at(-1);
const lastText = (snapshot) => lastOf(snapshot)?.text;
const isPiece = (frame) => frame.type === "signal" && frame.name === "stream";

/** Opens a message. `add` appends to it, and `text` is what the server has. */
async function open(api, id, fields) {
  const message = await api.sendMessage(id, { streaming: true, ...fields });
  const writer = { message, seq: message.seq, text: "" };
  writer.add = async (text, more) => {
    await api.appendMessage(id, message.seq, { offset: Buffer.byteLength(writer.text), text, ...more });
    writer.text += text;
  };
  return writer;
}

/** `hold` keeps back the frames that match, in `held`. `deliver` hands a frame to the last socket. */
function tapFrames(t) {
  const tap = tapSockets(t);
  const frames = { held: [], hold: () => false };
  let isDelivering = false;
  tap.inward = (text) => {
    const frame = JSON.parse(text);
    if (isDelivering || !frames.hold(frame)) return text;
    frames.held.push(frame);
    return JSON.stringify({ type: "pong" });
  };
  frames.deliver = (frame) => {
    isDelivering = true;
    tap.socket.emit("message", Buffer.from(JSON.stringify(frame)), false);
    isDelivering = false;
  };
  /** Appends one piece, and returns its signal. */
  frames.catch = async (writer, text) => {
    await writer.add(text);
    return eventually(() => frames.held.find((frame) => isPiece(frame) && frame.data.text === text) ?? false);
  };
  return frames;
}

test("an open message grows everywhere, on each device, until it is stopped", async (t) => {
  const { server, store, bo, open: openStore, requests } = await withStore(t);
  await server.system.createConversation({ kind: "channel", id: "news", owner: "bo", members: ["ann"] });
  await store.client.ready;
  for (const id of ["team", "news"]) {
    const root = await bo.sendMessage(id, { text: "?" });
    const writer = await open(server.system, id, { sender: "bot", thread: root.seq });
    await server.system.pinMessage(id, writer.seq);
    await writer.add("één ");
    // The second joins half way.
    const stores = [store, openStore()];
    const views = stores.flatMap((one) => [
      [watch(one.messages(id)), lastOf],
      [watch(one.messages(id, root.seq)), lastOf],
      [watch(one.pins(id)), lastOf],
      [watch(one.message(id, writer.seq)), ({ message }) => message],
      [watch(one.inbox), ({ conversations }) => conversations.find((item) => item.id === id)?.last_message],
    ]);
    const allShow = async (state) => {
      const expected = [writer.text, { state, length: Buffer.byteLength(writer.text) }];
      for (const [view, pick] of views) await view.until((now) => [pick(now).text, pick(now).stream], expected);
    };
    await allShow("open");
    const [before, question] = [requests.seen.length, views[0][0].told.messages[0]];
    for (const piece of ["😀", " 日本語", "!"]) await writer.add(piece).then(() => allShow("open"));
    assert(!requests.seen.slice(before).some((line) => /messages\/\d+$/.test(line)), "signals are enough");
    assert.equal(views[0][0].told.messages[0], question);

    const { conversation } = store.conversation(id).getSnapshot();
    const offers = (one) => [mayStop(one, conversation), mayEdit(one, "bot"), mayForward(one)];
    assert.deepEqual(offers(lastOf(views[0][0].told)), [true, false, false]);
    await store.stop(writer.message);
    await allShow("stopped");
    assert.deepEqual(offers(lastOf(views[0][0].told)), [false, true, true]);
    await stores[1].close();
  }
});

test("the text has no gap and no repeat", async (t) => {
  const frames = tapFrames(t);
  const signals = [];
  const { store, bo, gate, server, requests } = await withStore(t, { onSignal: (signal) => signals.push(signal) });
  const view = watch(store.messages("team"));
  await view.until(({ isLoaded }) => isLoaded);
  const shown = new Map();
  store.messages("team").subscribe(() => {
    for (const { seq, text } of view.now().messages) shown.set(seq, [...(shown.get(seq) ?? []), text]);
  });
  const fetches = ({ seq }) => requests.seen.filter((line) => line.endsWith(`/messages/${seq}`)).length;
  const start = async () => {
    [frames.held, frames.hold] = [[], isPiece];
    const writer = await open(bo, "team");
    await view.until((now) => lastOf(now)?.seq, writer.seq);
    return writer;
  };
  const converges = async (writer) => {
    await view.until(lastText, writer.text);
    const texts = shown.get(writer.seq);
    for (const [index, text] of texts.entries()) assert((texts[index + 1] ?? writer.text).startsWith(text), texts);
  };

  await t.test("signals that are early, reordered, repeated or overlapping need no fetch", async () => {
    frames.hold = (frame) => isPiece(frame) || frame.type === "events";
    const writer = await open(bo, "team");
    const created = await eventually(() => frames.held[0] ?? false);
    const pieces = [];
    for (const text of ["é", "😀", "日本", "z"]) pieces.push(await frames.catch(writer, text));
    const merged = { ...pieces[1], data: { ...pieces[1].data, text: "😀日本" } };
    for (const frame of [pieces[1], pieces[0], created]) frames.deliver(frame);
    await view.until(lastText, "é😀");
    for (const frame of [pieces[3], pieces[0], merged, pieces[2]]) frames.deliver(frame);
    await converges(writer);
    assert.equal(fetches(writer), 0);
  });

  await t.test("a gap is fetched once, and an old answer does not shorten the text", async () => {
    const writer = await start();
    const answer = requests.hold("answer", new RegExp(`/messages/${writer.seq}$`));
    const lost = await frames.catch(writer, "lost ");
    frames.hold = () => false;
    await writer.add("é ");
    await answer.reached();
    await writer.add("😀");
    frames.deliver(lost);
    await view.until(lastText, "lost é 😀");
    await answer.release();
    await writer.add("!");
    await converges(writer);
    assert.equal(fetches(writer), 1);
  });

  await t.test("more pieces than it keeps, after a gap, and a fetch that fails", async (t) => {
    const writer = await start();
    await frames.catch(writer, "lost");
    const original = globalThis.fetch;
    const outage = { isOver: false, failures: 0 };
    t.mock.method(globalThis, "fetch", async (address, options) => {
      if (outage.isOver || !address.endsWith(`/messages/${writer.seq}`)) return original(address, options);
      outage.failures++;
      throw new TypeError("the request was lost");
    });
    frames.hold = () => false;
    for (const number of range(1, 9)) await writer.add(`${number}`.repeat(10_000));
    await eventually(() => outage.failures > 0);
    outage.isOver = true;
    await converges(writer);
  });

  await t.test(
    "an answer from before the end does not reopen the message, nor does a late signal add to it",
    async () => {
      const writer = await start();
      const answer = requests.hold("answer", new RegExp(`/messages/${writer.seq}$`));
      const late = await frames.catch(writer, "one ");
      frames.deliver(await frames.catch(writer, "two"));
      await answer.reached();
      await writer.add(".", { final: true });
      await converges(writer);
      await answer.release();
      frames.deliver({ ...late, data: { ...late.data, offset: 8 } });
      await bo.addReaction("team", writer.seq, "👍");
      const { text, stream } = lastOf(await view.until((now) => lastOf(now).reactions, { "👍": 1 }));
      assert.deepEqual([text, stream.state], ["one two.", "complete"]);
    },
  );

  await t.test("what was appended while it was offline is fetched", async () => {
    const writer = await start();
    gate.port = undefined;
    gate.cut();
    await eventually(() => store.client.state === "offline");
    await writer.add("while away 😀");
    gate.port = server.port;
    store.client.reconnect();
    await eventually(() => store.client.state === "online");
    const onlineAt = Date.now();
    await converges(writer);
    assert(Date.now() - onlineAt < 4000, "it did not wait for the check of a quiet stream");
  });

  await t.test("the loss of the last signal before a pause is noticed", async () => {
    const writer = await start();
    await frames.catch(writer, "Let me look that up.");
    await converges(writer);
  });

  await t.test("an app's own signal of that name, and a recall", async () => {
    const writer = await start();
    frames.hold = () => false;
    await writer.add("secret");
    await bo.sendSignal("team", { name: "stream", data: { seq: writer.seq, text: "own" } });
    await eventually(() => signals.some(({ data }) => data.text === "own"));
    await converges(writer);
    await bo.recallMessage("team", writer.seq);
    const { text, stream } = lastOf(await view.until((now) => Boolean(lastOf(now).recalled_at)));
    assert.deepEqual([text, stream], [undefined, undefined]);
  });
});
