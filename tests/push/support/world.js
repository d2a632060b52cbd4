// A server or two, with a stand-in for each provider, and users whose devices the stand-ins know.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { Api } from "../../../static/sdk/tidings.js";
import { Server } from "../../web/support/server.js";
import { eventually } from "../../web/support/waiting.js";
import { Apns } from "../stand-ins/apns.js";
import { Expo } from "../stand-ins/expo.js";
import { Fcm } from "../stand-ins/fcm.js";
import { WebPush } from "../stand-ins/web.js";
import { CA_FILE } from "./certificate.js";

export const PROVIDERS = ["apns", "fcm", "expo", "web"];
/** The shortest times with which a busy machine still answers before the limit. */
export const SHORT_LEASE = { OUTBOX__LEASE_SECONDS: "5", NOTIFICATIONS__TIMEOUT_SECONDS: "2.5" };

/** For `eventually`, around a request. Many cases wait on one server at once, and must leave it time to work. */
const slowly = (check) => () => setTimeout(150).then(check);

export class World {
  #ids = 0;

  /** `settings` may be a function of the world. Every provider's address is a stand-in's, even if it is turned off. */
  static async start(t, settings = {}) {
    const world = new World();
    const kinds = [[Apns], [Apns, { sandbox: true }], [Fcm], [Expo], [WebPush]];
    const [apns, sandbox, fcm, expo, web] = await Promise.all(kinds.map(([Kind, ...rest]) => Kind.start(t, ...rest)));
    Object.assign(world, { apns, sandbox, fcm, expo, web });
    const all = {
      CA_FILE,
      LIMITS__RATE: "false",
      METRICS__REFRESH_SECONDS: "1",
      WEBHOOK_DELIVERY__NOTIFY_SECONDS: "0.2",
      NOTIFICATIONS__APNS__KEY: apns.team.pem,
      NOTIFICATIONS__APNS__KEY_ID: apns.team.keyId,
      NOTIFICATIONS__APNS__TEAM_ID: apns.team.teamId,
      NOTIFICATIONS__APNS__TOPIC: apns.team.topic,
      NOTIFICATIONS__APNS__URL: apns.url,
      NOTIFICATIONS__APNS__SANDBOX_URL: sandbox.url,
      NOTIFICATIONS__FCM__SERVICE_ACCOUNT: JSON.stringify(fcm.serviceAccount),
      NOTIFICATIONS__FCM__URL: fcm.url,
      NOTIFICATIONS__EXPO__ENABLED: "true",
      NOTIFICATIONS__EXPO__ACCESS_TOKEN: expo.accessToken,
      NOTIFICATIONS__EXPO__URL: expo.url,
      NOTIFICATIONS__EXPO__RECEIPT_SECONDS: "1",
      NOTIFICATIONS__WEB__SUBJECT: "mailto:ops@example.com",
      NOTIFICATIONS__WEB__ALLOWED_HOSTS: JSON.stringify([`localhost:${web.port}`]),
      NOTIFICATIONS__WEB__ALLOWED_NETWORKS: '["127.0.0.1/32"]',
      ...(typeof settings === "function" ? settings(world) : settings),
    };
    world.server = await Server.start(t, all);
    /** The server that people with devices use. A test with replicas sets it to the second. */
    world.other = world.server;
    world.webPushKey = (await world.server.system.getFeatures()).web_push_key;
    return world;
  }

  /** Fails if the server has ever broken a provider's rule. */
  assertNoViolations() {
    const broken = [...PROVIDERS, "sandbox"].flatMap((name) => this[name].violations.map((rule) => `${name}: ${rule}`));
    assert.deepEqual(broken, []);
  }

  /** Restarts the server with these settings changed. One that is undefined is removed. */
  async restartWith(changes) {
    Object.assign(this.server.settings, changes);
    await this.server.restart();
  }

  newId(stem) {
    return `${stem.toLowerCase()}-${++this.#ids}`;
  }

  /** A new user, with a device at each of these providers, which has the provider's name. */
  async person(name, providers = []) {
    const id = this.newId(name);
    await this.server.system.putUser(id, { name });
    const person = this.signedIn(id, (await this.server.system.issueToken(id)).token, providers.length > 0);
    for (const provider of providers) await person.addDevice(provider);
    return person;
  }

  signedIn(id, token, usesOther = true) {
    return new Person(this, { id, token, url: (usesOther ? this.other : this.server).url });
  }

  /** Ann, who has no device, and Bo, in a new conversation. */
  async pair({ providers = PROVIDERS, ...fields } = {}) {
    const [ann, bo] = await Promise.all([this.person("Ann"), this.person("Bo", providers)]);
    const id = await this.conversation([ann, bo], fields);
    const say = (text, more) => ann.sendMessage(id, { text, ...more });
    return { ann, bo, id, say };
  }

  async conversation(people, fields) {
    const members = people.map(({ id }) => id);
    return (await this.server.system.createConversation({ kind: "group", members, ...fields })).id;
  }

  /** What the trace says of each of the person's devices, such as `{apns: "suppressed: muted"}`. */
  async outcomes({ conversation_id, seq }, person) {
    const { recipients, absent } = await this.other.admin.traceMessage(conversation_id, seq, { user: person.id });
    const words = ({ state, reason }) => (reason ? `${state}: ${reason}` : state);
    const { devices = [] } = recipients[0] ?? absent;
    return Object.fromEntries(devices.map(({ device, notification }) => [device, words(notification)]));
  }

  /** Waits until the trace shows these outcomes. A string stands for each of the person's devices. */
  traced(message, person, expected) {
    const all = isText(expected) ? Object.fromEntries(person.devices.map(({ id }) => [id, expected])) : expected;
    assert.notDeepEqual(all, {});
    return eventually(slowly(async () => assert.deepEqual(await this.outcomes(message, person), all)));
  }

  /** Waits until the message's notification jobs are done, after which nothing more can be sent for it. */
  finished({ conversation_id, seq }) {
    const check = async () => {
      const { jobs } = await this.other.admin.traceMessage(conversation_id, seq);
      const open = jobs.filter(({ destination, state }) => destination.startsWith("notify:") && state !== "done");
      assert.deepEqual(open, []);
    };
    return eventually(slowly(check));
  }

  /** Each device gets the message's notification exactly once. Gives the notifications. */
  async told(message, person) {
    await eventually(() => person.devices.every((device) => alerts(device, message).length > 0));
    await this.finished(message);
    const accepted = Object.fromEntries(person.devices.map(({ id }) => [id, "accepted"]));
    assert.deepEqual(await this.outcomes(message, person), accepted);
    for (const device of person.devices) assert.equal(alerts(device, message).length, 1, device.id);
    return person.devices.map((device) => alerts(device, message)[0]);
  }

  /** No device gets it, and the trace gives this reason. */
  async notTold(message, person, reason) {
    await this.traced(message, person, `suppressed: ${reason}`);
    await this.neverSent(message, person.devices);
  }

  async neverSent(message, devices) {
    await this.finished(message);
    for (const device of devices) assert.deepEqual(alerts(device, message), [], device.id);
  }

  /** The sum of a metric's series that have all these labels. */
  async metric(name, labels) {
    const lines = (await this.server.admin.getMetrics()).split("\n").filter((line) => line.startsWith(`${name}{`));
    const matches = (line) => Object.entries(labels).every(([label, value]) => line.includes(`${label}="${value}"`));
    const values = lines.filter(matches).map((line) => Number(line.split(" ").at(-1)));
    assert.ok(values.length > 0, `there is no ${name} with ${JSON.stringify(labels)}`);
    return values.reduce((sum, value) => sum + value);
  }
}

const isText = (value) => typeof value === "string";

class Person extends Api {
  devices = [];

  constructor(world, { id, token, url }) {
    super({ url, token });
    Object.assign(this, { world, id, token, url });
  }

  async addDevice(provider, id = provider, option = undefined) {
    const device = this.world[provider].device(provider === "web" ? this.world.webPushKey : option);
    await this.putPush(id, device.registration);
    this.devices.push(Object.assign(device, { id }));
    return device;
  }

  putPush(device, json) {
    return this.http.request("PUT", `v1/devices/${device}/push`, { json });
  }

  prefer(json) {
    return this.http.request("PATCH", "v1/me/notifications", { json });
  }

  /** The `push` of each device that has one. */
  async pushes() {
    const { items } = await this.listOwnDevices();
    return Object.fromEntries(items.filter(({ push }) => push).map(({ device, push }) => [device, push]));
  }

  setFault(fault) {
    for (const device of this.devices) device.fault = fault;
  }
}

export const isOf = (notification, { conversation_id, seq }) =>
  notification.data.conversation_id === conversation_id && Number(notification.data.seq) === seq;

/** The message's notifications that the device has got. */
export const alerts = (device, message) => device.received.filter((notification) => isOf(notification, message));

/** Waits until each device's provider has been asked to take the message's notification. */
export const tried = (message, devices) =>
  eventually(() => devices.every(({ tries }) => tries.some((notification) => isOf(notification, message))));

/** Runs the cases side by side, on one world, since they spend most of their time waiting. */
export async function runCases(t, world, cases) {
  await Promise.all(Object.entries(cases).map(([name, run]) => t.test(name, (t) => run(world, t))));
  world.assertNoViolations();
}
