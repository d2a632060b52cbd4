import assert from "node:assert/strict";
import { once } from "node:events";
import { WebSocket } from "ws";
import { Tidings } from "../../../static/sdk/tidings.js";
import { eventually } from "./waiting.js";

/** A client that notes all that its handlers get. It is closed when the test ends, which fails on a reported error. */
export function startClient(t, url, token, options = {}) {
  const seen = { events: [], states: [], signals: [], resets: 0, errors: [] };
  const client = new Tidings({
    url,
    token,
    onReset: () => seen.resets++,
    onState: (state, cause) => seen.states.push(cause ? `${state}: ${cause.code}` : state),
    onSignal: (signal) => seen.signals.push(signal),
    onError: (error) => seen.errors.push(error),
    ...options,
    async onEvent(event) {
      await options.onEvent?.(event);
      seen.events.push(event);
    },
  });
  t.after(async () => {
    await client.close();
    assert.deepEqual(seen.errors, []);
  });
  const within = (conversation) => seen.events.filter((event) => event.conversation_id === conversation);
  const texts = (conversation) => within(conversation).flatMap((event) => event.data.message?.text ?? []);
  return Object.assign(client, {
    seen,
    texts,
    seqs: (conversation) => within(conversation).map((event) => event.seq),
    hears: (conversation, text) => eventually(() => texts(conversation).includes(text)),
  });
}

/**
 * Notes the hellos of every client until the test ends. A test may set `outward` and `inward` to rewrite the text of
 * the frames that they send and get. `socket` is the last to have sent one.
 */
export function tapSockets(t) {
  const tap = { hellos: [], outward: (text) => text, inward: (text) => text };
  const original = globalThis.WebSocket;
  globalThis.WebSocket = class extends WebSocket {
    send(text) {
      const frame = JSON.parse(text);
      if (frame.type === "hello") tap.hellos.push(frame);
      tap.socket = this;
      super.send(tap.outward(text));
    }

    set onmessage(listener) {
      super.onmessage = ({ data }) => listener({ data: tap.inward(data) });
    }
  };
  t.after(() => {
    globalThis.WebSocket = original;
  });
  return tap;
}

export async function history(api, conversation) {
  const messages = [];
  for (let page = { has_more: true }; page.has_more; messages.push(...page.items)) {
    page = await api.listMessages(conversation, { after: messages.at(-1)?.seq ?? 0, limit: 200 });
  }
  return messages;
}

export const range = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);

/** A device on a bare socket, since the library would always acknowledge. */
export async function connect(t, server, user, device, { acks }) {
  const socket = new WebSocket(`${server.url.replace("http", "ws")}/v1/ws`);
  t.after(() => socket.terminate());
  socket.on("error", () => {});
  socket.on("message", (data) => {
    const { type, items } = JSON.parse(data);
    if (acks && type === "events") socket.send(JSON.stringify({ type: "ack", user_seq: items.at(-1).user_seq }));
  });
  await once(socket, "open");
  socket.send(JSON.stringify({ type: "hello", token: server.token(user), device }));
  await once(socket, "message");
  return socket;
}
