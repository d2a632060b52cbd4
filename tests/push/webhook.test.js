import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { eventually } from "../web/support/waiting.js";
import { World } from "./support/world.js";

test("message.notify has the names and the unread total, and leaves out a silent message", async (t) => {
  const notices = [];
  const endpoint = createServer(async (request, response) => {
    notices.push(...(await json(request)).items);
    response.end();
  }).listen(0, "127.0.0.1");
  t.after(() => endpoint.close().closeAllConnections());
  await once(endpoint, "listening");
  const [url, secret] = [`http://127.0.0.1:${endpoint.address().port}/`, `whsec_${randomBytes(32).toString("base64")}`];
  const world = await World.start(t, { WEBHOOKS: JSON.stringify([{ url, secret, types: ["message.notify"] }]) });
  const { bo, say } = await world.pair({ name: "Team", providers: [] });
  await say("hush", { silent: true });
  const { seq } = await say("hello");
  await eventually(() => notices.length > 0);
  await eventually(async () =>
    Object.values((await world.server.admin.getStatus()).outbox).every((one) => !one.pending),
  );
  assert.deepEqual(
    notices.map((notice) => notice.seq),
    [seq],
  );
  const { message, ...rest } = notices[0].data;
  const recipients = [{ user: bo.id, mentioned: false, muted: false, unread_total: 2 }];
  assert.deepEqual(rest, { sender_name: "Ann", conversation_name: "Team", recipients });
});
