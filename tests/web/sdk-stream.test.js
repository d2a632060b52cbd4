// `streamMessage`: what it stores, and what becomes of its source.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { openPage } from "./support/browser.js";
import { range } from "./support/client.js";
import { REFUSAL, startHook } from "./support/hook.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const NEVER = new Promise(() => {});
const ended = ({ text, stream }) => [text, stream?.state];

async function withTeam(t, settings) {
  const server = await Server.start(t, settings);
  const ann = await server.user("ann");
  await server.system.createConversation({ kind: "group", id: "team", members: ["ann"] });
  const last = async () => (await server.system.getConversation("team")).last_message;
  const stored = (text) => eventually(async () => ((one) => one.text === text && one)(await last()));
  return { server, system: server.system, ann, last, stored };
}

/** A source that the test feeds. */
function feed() {
  const fed = { isCancelled: false };
  fed.source = new ReadableStream({
    start: (controller) =>
      Object.assign(fed, { add: (text) => controller.enqueue(text), end: () => controller.close() }),
    cancel: () => Object.assign(fed, { isCancelled: true }),
  });
  return fed;
}

/** Passes each POST through `handle`, which gets its body and a function that sends it. */
function tapPosts(t, handle) {
  const original = globalThis.fetch;
  t.mock.method(globalThis, "fetch", (address, options) => {
    const send = () => original(address, options);
    return options.method === "POST" && options.body ? handle(JSON.parse(options.body), send) : send();
  });
}

test("streamMessage", async (t) => {
  const { server, system, ann, last, stored } = await withTeam(t);

  await t.test("takes each kind of source, and the fields of a send", async () => {
    const root = await ann.sendMessage("team", { text: "?" });
    const pieces = ["é", "", "\ud83d", "\ude00", "\ude00", "\ud83d"];
    const sources = [pieces, Readable.from(pieces), Readable.toWeb(Readable.from(pieces)), async () => pieces.values()];
    for (const source of sources) {
      const fields = { sender: "bot", thread: root.seq, metadata: { model: "m" } };
      const message = await system.streamMessage("team", source, { ...fields, text: "> " });
      assert.deepEqual(message, { ...message, ...fields, text: "> é😀\ufffd\ufffd" });
      assert.deepEqual(message.stream, { state: "complete", length: 14 });
    }
    assert.deepEqual(ended(await ann.streamMessage("team", [])), ["", "complete"]);
  });

  await t.test("names bad input", async () => {
    const before = await last();
    await assert.rejects(ann.streamMessage("team", Promise.resolve([])), /TypeError: a source is .* Promise/);
    await assert.rejects(ann.streamMessage("team", [], { retryMs: Infinity }), /TypeError: retryMs/);
    assert.deepEqual(await last(), before);
    await assert.rejects(ann.streamMessage("team", ["a", new Uint8Array(1)]), /TextDecoderStream/);
    assert.deepEqual(ended(await last()), ["a", "interrupted"]);
    const fed = feed();
    await assert.rejects(ann.streamMessage("nowhere", fed.source), { code: "conversation_not_found" });
    assert(fed.isCancelled);
  });

  await t.test("sends one paced batch at a time, and reads only so far ahead", async (t) => {
    const piece = `a${"😀".repeat(50)}`;
    const seen = { read: 0, stored: 0, ahead: 0, running: 0, overlaps: 0, times: [] };
    tapPosts(t, async ({ text, offset }, send) => {
      if (offset === undefined) return send();
      seen.overlaps += seen.running++;
      seen.times.push(Date.now());
      const answer = await send();
      seen.running--;
      seen.stored += text.length;
      return answer;
    });
    function* source() {
      for (const _ of range(1, 600)) {
        seen.ahead = Math.max(seen.ahead, seen.read - seen.stored);
        seen.read += piece.length;
        yield piece;
      }
    }
    assert.deepEqual(ended(await ann.streamMessage("team", source())), [piece.repeat(600), "complete"]);
    assert(seen.overlaps === 0 && seen.ahead < 16_384 && seen.times.length < 15, JSON.stringify(seen));
    assert(seen.times.at(-1) - seen.times[0] >= (seen.times.length - 1) * 40);
  });

  await t.test("a stop cancels a source that is blocked", async () => {
    const cancelled = [];
    const blocked = (text, onReturn) => {
      const results = [{ value: text }];
      return { [Symbol.asyncIterator]: () => ({ next: () => results.pop() ?? NEVER, return: onReturn }) };
    };
    const noting = (name) => () => cancelled.push(name) && NEVER;
    const sources = {
      iterator: () => blocked("iterator", noting("iterator")),
      web: () => new ReadableStream({ start: (controller) => controller.enqueue("web"), cancel: noting("web") }),
      node() {
        const stream = new Readable({ encoding: "utf8", read() {}, destroy: noting("node") });
        return stream.push("node") && stream;
      },
      signal: () => (signal) =>
        signal.addEventListener("abort", () => void cancelled.push("signal")) ?? blocked("signal"),
    };
    for (const [name, make] of Object.entries(sources)) {
      const reply = system.streamMessage("team", make(), { sender: "bot", keepAliveMs: 50 });
      await ann.stopMessage("team", (await stored(name)).seq);
      assert.deepEqual([ended(await reply), cancelled.splice(0)], [[name, "stopped"], [name]]);
    }
  });

  await t.test("a recall ends it too", async () => {
    const fed = feed();
    const reply = ann.streamMessage("team", fed.source);
    fed.add("oops");
    await system.recallMessage("team", (await stored("oops")).seq);
    fed.add(" more");
    assert((await reply).recalled_at && fed.isCancelled);
  });

  await t.test("a source that throws, and the caller's signal, interrupt it after what was read", async () => {
    const error = new Error("the model failed");
    async function* failing() {
      yield* ["one ", "two"];
      throw error;
    }
    await assert.rejects(ann.streamMessage("team", failing()), error);
    assert.deepEqual(ended(await last()), ["one two", "interrupted"]);

    const [fed, caller] = [feed(), new AbortController()];
    const reply = ann.streamMessage("team", fed.source, { signal: caller.signal });
    fed.add("so far");
    await stored("so far");
    caller.abort(error);
    await assert.rejects(reply, error);
    assert.deepEqual([ended(await last()), fed.isCancelled], [["so far", "interrupted"], true]);

    // This source has been read to its end, and takes two appends.
    const late = new AbortController();
    const long = ann.streamMessage("team", ["x".repeat(9000)], {
      signal: late.signal,
      onOpen: () => void setImmediate(() => late.abort(error)),
    });
    await assert.rejects(long, error);
    assert.equal(ended(await last())[1], "interrupted");
  });

  await t.test("a duplicate does not read its source, whether the first is open or has ended", async () => {
    const fed = feed();
    const { promise: opened, onOpen } = withOpen();
    const first = system.streamMessage("team", fed.source, { client_id: "hook-1", onOpen });
    const again = () => system.streamMessage("team", () => assert.fail("it was read"), { client_id: "hook-1" });
    await opened;
    assert.deepEqual(ended(await again()), ["", "open"]);
    fed.add("first");
    fed.end();
    assert.deepEqual(await first.then(again), await first);
    assert.deepEqual(ended(await first), ["first", "complete"]);
  });

  await t.test("after lost answers it goes on, and yields to another writer of the same message", async (t) => {
    const answered = new Set();
    tapPosts(t, async (body, send) => {
      const [answer, key] = [await send(), JSON.stringify(body)];
      if (answered.has(key)) return answer;
      answered.add(key);
      throw new TypeError("the answer was lost");
    });
    assert.deepEqual(ended(await system.streamMessage("team", ["a", "b"], { client_id: "hook-2" })), [
      "ab",
      "complete",
    ]);

    const [winner, loser] = [feed(), feed()];
    const start = async ({ source }) => {
      answered.clear();
      const { promise, onOpen } = withOpen();
      const reply = system.streamMessage("team", source, { client_id: "hook-3", onOpen });
      await promise;
      return { reply };
    };
    const [won, lost] = [await start(winner), await start(loser)];
    winner.add("The cat");
    await stored("The cat");
    loser.add("The dog ran");
    assert.deepEqual([ended(await lost.reply), loser.isCancelled], [["The cat", "open"], true]);
    winner.add(" sat");
    winner.end();
    assert.deepEqual(ended(await won.reply), ["The cat sat", "complete"]);
  });

  await t.test("works in a browser, with a user's token", async (t) => {
    const page = await openPage(t, `${server.url}/v1/features`);
    const message = await page.evaluate(
      async ([url, token]) => {
        const { Api } = await import(`${url}/sdk/tidings.js`);
        const source = new Blob(["from a page 😀"]).stream().pipeThrough(new TextDecoderStream());
        return new Api({ url, token }).streamMessage("team", source);
      },
      [server.url, ann.token],
    );
    assert.deepEqual([message.sender, ...ended(message)], ["ann", "from a page 😀", "complete"]);
  });

  await t.test("the whole text is stored once, through a kill of the server", async () => {
    const pieces = range(1, 200).map((number) => `${number} é😀 `);
    let restart;
    async function* source() {
      for (const [index, piece] of pieces.entries()) {
        if (index === 60) restart = server.restart();
        yield await setTimeout(3, piece);
      }
    }
    assert.deepEqual(ended(await ann.streamMessage("team", source)), [pieces.join(""), "complete"]);
    await restart;
  });

  await t.test("it gives up after retryMs", async () => {
    const fed = feed();
    const reply = ann.streamMessage("team", fed.source, { retryMs: 200 });
    fed.add("before");
    await stored("before");
    await server.kill();
    fed.add(" after");
    await assert.rejects(reply, { code: "network" });
    assert(fed.isCancelled);
  });
});

test("streamMessage within the server's limits", async (t) => {
  const hook = await startHook(t);
  const limits = { LIMITS__STREAM_BYTES: "20001", LIMITS__STREAM_IDLE_SECONDS: "2" };
  const { system, ann, last, stored } = await withTeam(t, { ...hook.settings, ...limits });

  await t.test("a silent source outlasts the idle limit", async () => {
    const fed = feed();
    const reply = ann.streamMessage("team", fed.source, { keepAliveMs: 200 });
    fed.add("thinking");
    await stored("thinking");
    const { seq } = await system.sendMessage("team", { streaming: true });
    await eventually(async () => (await system.getMessage("team", seq)).stream.state === "interrupted");
    fed.end();
    assert.deepEqual(ended(await reply), ["thinking", "complete"]);
  });

  await t.test("of too long a text, the part that fits is stored", async () => {
    const fed = feed();
    fed.add("😀".repeat(6000));
    await assert.rejects(ann.streamMessage("team", fed.source), { code: "too_large" });
    assert.deepEqual([ended(await last()), fed.isCancelled], [["😀".repeat(5000), "interrupted"], true]);
  });

  await t.test("a refused append interrupts the stream", async () => {
    const fed = feed();
    const reply = ann.streamMessage("team", fed.source);
    fed.add("Call ");
    await stored("Call ");
    fed.add("5551234");
    await assert.rejects(reply, { code: "forbidden", detail: REFUSAL });
    assert.deepEqual([ended(await last()), fed.isCancelled], [["Call ", "interrupted"], true]);
  });
});

function withOpen() {
  const pair = {};
  pair.promise = new Promise((onOpen) => Object.assign(pair, { onOpen }));
  return pair;
}
