// Cases for `runCases`. One that must act before a notification is sent has the providers put it off, and so needs no
// race with the delay.

import assert from "node:assert/strict";
import { once } from "node:events";
import { WebSocket } from "ws";
import { eventually } from "../../web/support/waiting.js";
import { alerts, isOf, PROVIDERS, tried } from "./world.js";

const FAR_OFF = "2099-01-01T00:00:00Z";
const withoutTab = ({ tab, ...others }) => others;

/** A connection, whose `ack` covers a message and waits until the server shows that. */
async function openTab(t, world, person) {
  const socket = new WebSocket(`${person.url.replace("http", "ws")}/v1/ws`).on("error", () => {});
  t.after(() => socket.terminate());
  const frames = [];
  socket.on("message", (data) => frames.push(JSON.parse(data)));
  const send = (frame) => socket.send(JSON.stringify(frame));
  await once(socket, "open");
  send({ type: "hello", token: person.token, device: "tab" });
  await eventually(() => frames.some(({ type }) => type === "ready"));
  async function ack({ seq }) {
    const find = () => frames.flatMap(({ items = [] }) => items).find((event) => event.seq === seq) ?? false;
    const { user_seq } = await eventually(find);
    send({ type: "ack", user_seq });
    await eventually(async () => {
      const { items } = await world.other.admin.listDevices(person.id);
      assert.equal(items.find(({ device }) => device === "tab").behind, 0);
    });
  }
  return { send, ack };
}

/** A case in which `change` comes between two tries, and no device is told. */
const stoppedBy = (reason, change) => async (world) => {
  const pair = await world.pair();
  pair.bo.setFault("busy");
  const message = await pair.say("too late");
  await tried(message, pair.bo.devices);
  await change({ ...pair, seq: message.seq, system: world.server.system });
  await world.notTold(message, pair.bo, reason);
};

/** The hours around now, in a zone that is a whole number of hours ahead of UTC. */
function hours(ahead, from, to) {
  const clock = (offset) => new Date(Date.now() + (ahead + offset) * 3_600_000).toISOString().slice(11, 16);
  return { from: clock(from), to: clock(to) };
}

export const WHO_IS_TOLD = {
  async "each device of each recipient is told once, and the sender's are not"(world) {
    const [ann, bo, cy] = await Promise.all(["Ann", "Bo", "Cy"].map((name) => world.person(name, PROVIDERS)));
    await bo.addDevice("sandbox");
    await bo.addDevice("fcm", "by-fid", "fid");
    const id = await world.conversation([ann, bo, cy], { name: "Team" });
    const message = await ann.sendMessage(id, { text: "Lunch? <b>🍜</b>" });
    for (const { title, body, badge } of [...(await world.told(message, bo)), ...(await world.told(message, cy))]) {
      assert.deepEqual({ title, body, badge }, { title: "Team", body: "Ann: Lunch? <b>🍜</b>", badge: 1 });
    }
    await world.notTold(message, ann, "own_message");
    const reply = await ann.sendMessage(id, { text: "Noon", thread: message.seq });
    for (const { data } of await world.told(reply, cy)) assert.equal(Number(data.thread), message.seq);
  },

  async "a direct message has its sender as the title"(world) {
    const { bo, say } = await world.pair({ kind: "direct" });
    for (const { title, body } of await world.told(await say("Hi"), bo)) assert.deepEqual([title, body], ["Ann", "Hi"]);
  },

  async "an ack from the background silences nothing, and one from an active connection does"(world, t) {
    const { bo, say } = await world.pair();
    const tab = await openTab(t, world, bo);
    const shows = (message, outcome) =>
      eventually(async () => {
        assert.deepEqual(Object.values(withoutTab(await world.outcomes(message, bo))), Array(4).fill(outcome));
      });
    const acknowledged = async (text) => {
      bo.setFault("busy");
      const message = await say(text);
      await tab.ack(message);
      return message;
    };
    const first = await acknowledged("a connection starts active");
    await shows(first, "suppressed: seen");
    await world.neverSent(first, bo.devices);

    tab.send({ type: "state", active: false });
    const second = await acknowledged("in the background");
    // A try that was planned before the ack would prove nothing, so it is the one after the next that is taken.
    for (const device of bo.devices) {
      const before = device.tries.length;
      device.fault = () => device.tries.length === before && "busy";
    }
    await shows(second, "accepted");
    assert.equal((await world.outcomes(second, bo)).tab, "suppressed: no_token");

    tab.send({ type: "state", active: true });
    await shows(await acknowledged("in front again"), "suppressed: seen");
  },

  "a message that has been read": stoppedBy("read", ({ bo, id, seq }) => bo.markRead(id, seq)),
  "a message that has been recalled": stoppedBy("recalled", ({ ann, id, seq }) => ann.recallMessage(id, seq)),
  "a message that the user has hidden": stoppedBy("hidden", ({ bo, id, seq }) => bo.hideMessages(id, [seq])),
  "a conversation that the user has left": stoppedBy("left", ({ bo, id }) => bo.removeMember(id, bo.id)),
  "a sender whom the user has blocked": stoppedBy("blocked", ({ ann, bo }) => bo.blockUser(ann.id)),

  async "a banned user is not told"(world) {
    const { bo, say } = await world.pair();
    await world.server.system.putUser(bo.id, { banned_until: FAR_OFF });
    await world.neverSent(await say("unseen"), bo.devices);
  },

  async "a message that expires is not sent afterwards, and no provider keeps it longer"(world) {
    const [brief, longer] = await Promise.all([2, 600].map((ttl) => world.pair({ message_ttl_seconds: ttl })));
    brief.bo.setFault("busy");
    const gone = await brief.say("gone soon");
    for (const { lifetime } of await world.told(await longer.say("ten minutes"), longer.bo)) {
      assert.ok(lifetime > 500 && lifetime <= 600, `${lifetime}`);
    }
    await world.notTold(gone, brief.bo, "expired");
  },

  async "a retry has the text as it has been edited"(world) {
    const { ann, bo, id, say } = await world.pair();
    bo.setFault(({ body }) => body === "a slip" && "busy");
    const message = await say("a slip");
    await tried(message, bo.devices);
    await ann.editMessage(id, message.seq, { text: "put right" });
    for (const { body } of await world.told(message, bo)) assert.equal(body, "put right");
  },

  async "levels: a conversation's overrides the user's, and mute overrides a mention"(world) {
    const { bo, id, say } = await world.pair();
    const mention = () => say("@Bo", { mentions: [bo.id] });
    await bo.prefer({ level: "mentions" });
    await world.notTold(await say("plain"), bo, "level");
    await world.told(await mention(), bo);
    await bo.prefer({ level: "none" });
    await world.notTold(await mention(), bo, "level");
    assert.equal((await bo.updateSettings(id, { notify: "all" })).notify, "all");
    await world.told(await say("plain"), bo);
    await bo.updateSettings(id, { muted: true });
    await world.notTold(await mention(), bo, "muted");
    await bo.updateSettings(id, { muted: false, notify: null });
    await world.notTold(await say("plain"), bo, "level");
    await bo.prefer({ level: "all" });
    await bo.updateSettings(id, { notify: "none" });
    await world.notTold(await mention(), bo, "level");
  },

  async "a pause holds until its time, and `silent` always"(world) {
    const { bo, say } = await world.pair();
    await bo.prefer({ paused_until: FAR_OFF });
    await world.notTold(await say("paused"), bo, "paused");
    await bo.prefer({ paused_until: "2020-01-01T00:00:00Z" });
    await world.notTold(await say("hush", { silent: true, mentions: [bo.id] }), bo, "silent");
    await world.told(await say("over"), bo);
  },

  async "quiet hours are in the user's time zone, and may span midnight"(world) {
    const { bo, say } = await world.pair();
    const quiet = (time_zone, span) => bo.prefer({ quiet_hours: { ...span, time_zone } });
    // Of each pair of spans that make up a day, one has midnight in it.
    await quiet("Asia/Tokyo", hours(9, -1, 1));
    await world.notTold(await say("in the short span"), bo, "quiet_hours");
    await quiet("Asia/Tokyo", hours(9, 1, -1));
    await world.told(await say("outside the long span"), bo);
    await quiet("Asia/Tokyo", hours(9, 2, 1));
    await world.notTold(await say("in a long span"), bo, "quiet_hours");
    await quiet("UTC", hours(9, -1, 1));
    await world.told(await say("the same hours elsewhere"), bo);
  },

  async "in a channel, only members who are mentioned are told"(world) {
    const { bo, id, say } = await world.pair({ kind: "channel" });
    const [cy, outsider] = await Promise.all(["Cy", "Di"].map((name) => world.person(name, PROVIDERS)));
    await world.server.system.addMembers(id, [cy.id]);
    const plain = await say("to all");
    await world.notTold(plain, bo, "not_mentioned");
    const { jobs } = await world.server.admin.traceMessage(id, plain.seq);
    assert.deepEqual(
      jobs.filter(({ destination }) => destination.startsWith("notify:")),
      [],
    );
    const message = await say("@Bo @Di", { mentions: [bo.id, outsider.id] });
    await world.told(message, bo);
    await world.notTold(message, cy, "not_mentioned");
    await world.neverSent(message, outsider.devices);
  },

  async "with preview off, no text and no name leaves the server"(world) {
    const { bo, say } = await world.pair({ name: "Secret club" });
    await bo.prefer({ preview: false });
    for (const { title, body, raw } of await world.told(await say("Secret plan", { metadata: { a: "Secret" } }), bo)) {
      assert.deepEqual([title, body], [undefined, "New message"]);
      assert.doesNotMatch(raw, /Secret|\bann\b/i);
    }
  },

  async "the badge is the unread total, and falls when the user reads elsewhere"(world) {
    const { ann, bo, id, say } = await world.pair();
    const second = await world.conversation([ann, bo]);
    await world.told(await say("one"), bo);
    const two = await say("two");
    await world.told(two, bo);
    const three = await ann.sendMessage(second, { text: "three" });
    for (const { badge } of await world.told(three, bo)) assert.equal(badge, 3);
    const [phones, browser] = [bo.devices.slice(0, 3), bo.devices[3]];
    for (const [conversation, seq, total] of [
      [id, two.seq, 1],
      [second, three.seq, 0],
    ]) {
      await bo.markRead(conversation, seq);
      await eventually(() => phones.every(({ received }) => received.at(-1).badge === total));
      for (const { received } of phones) assert.equal(received.at(-1).body, undefined);
    }
    assert.equal(browser.tries.length, 3);
  },

  async "a burst's notifications replace each other, and its last message is sent"(world) {
    const { ann, bo, say } = await world.pair();
    let last;
    for (let number = 1; number <= 8; number++) last = await say(`number ${number}`);
    // Requests that are under way together may arrive in any order.
    for (const { body, badge } of await world.told(last, bo)) assert.deepEqual([body, badge], ["number 8", 8]);
    for (const { received } of bo.devices) {
      assert.deepEqual([...new Set(received.map(({ tag }) => tag))], [received[0].tag ?? "a tag"]);
    }
    const elsewhere = await ann.sendMessage(await world.conversation([ann, bo]), { text: "elsewhere" });
    await world.told(elsewhere, bo);
    for (const device of bo.devices) assert.notEqual(alerts(device, elsewhere)[0].tag, alerts(device, last)[0].tag);
    for (const { topic, tag } of bo.devices[3].received) assert.equal(topic, tag);
  },

  async "a retry never replaces a newer notification"(world) {
    const { bo, say } = await world.pair();
    bo.setFault(({ body }) => body === "older" && "busy");
    const older = await say("older");
    await tried(older, bo.devices);
    await world.told(await say("newer"), bo);
    await world.notTold(older, bo, "replaced");
  },

  async "a long text is cut between characters, and fills most of what a provider takes"(world) {
    const { ann, bo, say } = await world.pair();
    await world.server.system.putUser(ann.id, { name: "名".repeat(340) });
    for (const character of ["👨‍👩‍👧", "e\u0301", '"', "\u0001"]) {
      const text = character.repeat(16_000 / Buffer.byteLength(character));
      for (const { body } of await world.told(await say(text), bo)) {
        assert.equal(body.replaceAll(character, ""), "…");
        assert.ok(Buffer.byteLength(JSON.stringify(body)) > 2000);
      }
    }
  },

  async "a token belongs to the user and the device that registered it last"(world) {
    const { ann, bo, say } = await world.pair();
    const cy = await world.person("Cy");
    for (const device of bo.devices) {
      await cy.putPush(`old-${device.id}`, device.registration);
      await cy.putPush(device.id, device.registration);
    }
    cy.devices = bo.devices;
    assert.deepEqual(await bo.pushes(), {});
    assert.deepEqual(Object.keys(await cy.pushes()).sort(), PROVIDERS.toSorted());
    await world.notTold(await say("for Bo"), bo, "no_token");
    const message = await ann.sendMessage(await world.conversation([ann, cy]), { text: "for Cy" });
    await world.finished(message);
    for (const device of cy.devices) assert.equal(alerts(device, message).length, 1);
  },

  async "a notification that waits does not follow its token to another user"(world) {
    const { bo, say } = await world.pair();
    bo.setFault("busy");
    const message = await say("for Bo");
    await tried(message, bo.devices);
    const cy = await world.person("Cy");
    for (const device of bo.devices) await cy.putPush(device.id, device.registration);
    await world.notTold(message, bo, "no_token");
  },

  async "a token goes when it is deleted, with its device, with a revocation and with an erasure"(world) {
    const { system } = world.server;
    const eachDevice = (remove) => (bo) => Promise.all(bo.devices.map(({ id }) => remove(bo, id)));
    const endings = [
      eachDevice((bo, id) => bo.http.request("DELETE", `v1/devices/${id}/push`)),
      eachDevice((bo, id) => bo.removeDevice(id)),
      (bo) => system.revokeTokens(bo.id),
      (bo) => system.eraseUser(bo.id),
    ];
    for (const end of endings) {
      const { bo, say } = await world.pair();
      assert.equal((await (await system.exportUser(bo.id)).text()).match(/"push_token"/g).length, 4);
      await end(bo);
      await world.neverSent(await say("after"), bo.devices);
      await eventually(async () => {
        const { items } = await world.server.admin.listDevices(bo.id).catch((error) => {
          assert.equal(error.status, 404);
          return { items: [] };
        });
        return items.every(({ push }) => !push);
      });
    }
  },

  async "a token goes with its login: at sign-out, and when another login changes the password"(world) {
    const { system } = world.server;
    const credentials = { username: world.newId("dee"), password: "correct horse" };
    const { user: id } = await system.register(credentials);
    const logIn = async (device) => {
      const { token, refresh_token } = await system.logIn(credentials);
      const person = world.signedIn(id, token);
      return { person, refresh_token, device: await person.addDevice("apns", device) };
    };
    const [kept, leaving, stolen] = [await logIn("kept"), await logIn("leaving"), await logIn("stolen")];
    await system.logOut(leaving.refresh_token);
    assert.deepEqual(Object.keys(await kept.person.pushes()).sort(), ["kept", "stolen"]);
    await assert.rejects(leaving.person.putPush("leaving", leaving.device.registration), { status: 401 });
    await kept.person.changePassword(id, { current_password: credentials.password, password: "battery staple" });
    const ann = await world.person("Ann");
    const message = await ann.sendMessage(await world.conversation([ann, { id }]), { text: "hello" });
    await world.neverSent(message, [leaving.device, stolen.device]);
    assert.equal(kept.device.received.filter((notification) => isOf(notification, message)).length, 1);
  },
};
