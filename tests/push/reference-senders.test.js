// Checks the stand-ins, with no Tidings: each accepts its provider's reference sender, and refuses what breaks a rule.

import assert from "node:assert/strict";
import { sign } from "node:crypto";
import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import https, { Agent, get } from "node:https";
import { Socket } from "node:net";
import { test } from "node:test";
import { connect as connectTls } from "node:tls";
import apn from "@parse/node-apn";
import { cert, deleteApp, initializeApp } from "firebase-admin/app";
import { getMessaging } from "firebase-admin/messaging";
import { Agent as Dispatcher } from "undici";
import webPush from "web-push";
import { Apns } from "./stand-ins/apns.js";
import { Expo } from "./stand-ins/expo.js";
import { Fcm } from "./stand-ins/fcm.js";
import { keyPair, nowSeconds } from "./stand-ins/stand-in.js";
import { WebPush } from "./stand-ins/web.js";
import { ca } from "./support/certificate.js";

// The senders know their providers' real hosts, and Google's knows a metadata address. So this process can connect to
// nothing but its stand-ins, and an attempt fails before any name is looked up.
const ownPorts = new Set();
const strays = [];
const { connect } = Socket.prototype;
Socket.prototype.connect = function (...given) {
  const { host, port } = given.flat()[0];
  if (["localhost", "127.0.0.1"].includes(host) && ownPorts.has(Number(port))) return connect.apply(this, given);
  strays.push(`${host}:${port}`);
  throw new Error(`${host}:${port} is not a stand-in`);
};
process.env.METADATA_SERVER_DETECTION = "none";
for (const name of Object.keys(process.env)) if (/_proxy$/i.test(name)) delete process.env[name];

async function start(t, Kind) {
  const standIn = await Kind.start(t);
  ownPorts.add(standIn.port);
  t.after(() => assert.deepEqual(strays.splice(0), []));
  return standIn;
}

const shown = ({ received }) =>
  received.map(({ title, body, badge, tag, data }) => ({ title, body, badge, tag, data }));
const HELLO = { title: "Ann", body: "Grüße 👋", badge: 3, tag: "team", data: { seq: "7" } };

function jwt(header, claims, key) {
  const text = [header, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${text}.${sign("sha256", Buffer.from(text), { key, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
}

/** Sends what no reference sender would, all on one connection. It gives the rule that was broken, if any. */
function rawSender(t, standIn) {
  const session = connectHttp2(standIn.url, { ca }).on("error", () => {});
  t.after(() => session.destroy());
  return async (path, headers, body) => {
    standIn.violations.length = 0;
    const stream = session.request({ ":method": "POST", ":path": path, ...headers }).end(body);
    const [answer] = await once(stream.resume(), "response");
    assert.equal(answer[":status"] >= 400, standIn.violations.length > 0);
    return standIn.violations[0];
  };
}

test("a connection to anything but a stand-in is stopped", async (t) => {
  const unlisted = await Apns.start(t);
  assert.throws(() => connectTls({ host: "localhost", port: unlisted.port }), /is not a stand-in/);
  assert.deepEqual(strays.splice(0), [`localhost:${unlisted.port}`]);
});

test("APNs, with @parse/node-apn", async (t) => {
  const apns = await start(t, Apns);
  const { pem, keyId, teamId, topic } = apns.team;
  const device = apns.device();
  const send = async (fields = {}, key = pem) => {
    const address = `localhost:${apns.port}`;
    const options = { address, port: apns.port, manageChannelsAddress: address, ca: [ca], connectionRetryLimit: 0 };
    const provider = new apn.Provider({ ...options, token: { key, keyId, teamId } });
    const { title, body, badge, tag: collapseId, data: payload } = HELLO;
    const all = { topic, pushType: "alert", title, body, badge, collapseId, payload, ...fields };
    const { failed } = await provider.send(new apn.Notification(all), device.target);
    await provider.shutdown();
    return failed[0] && (failed[0].response?.reason ?? failed[0].error);
  };
  assert.equal(await send(), undefined);
  assert.deepEqual(shown(device), [HELLO]);
  assert.equal(await send({}, keyPair().pem), "InvalidProviderToken");
  assert.equal(await send({ topic: undefined }), "MissingTopic");
  assert.equal(await send({ collapseId: "x".repeat(65) }), "BadCollapseId");
  assert.equal(await send({ body: "é".repeat(2048) }), "PayloadTooLarge");
  assert.equal(await send({ priority: 7 }), "BadPriority");
  assert.equal(await send({ expiry: Date.now() }), "BadExpirationDate");
  assert.equal(await send({ pushType: "background", priority: 5 }), "InvalidPushType");
  device.fault = "gone";
  assert.equal(await send(), "Unregistered");
  device.fault = undefined;

  const post = rawSender(t, apns);
  const withAge = (minutes) => {
    const token = jwt({ alg: "ES256", kid: keyId }, { iss: teamId, iat: Math.floor(nowSeconds()) - minutes * 60 }, pem);
    const headers = { authorization: `bearer ${token}`, "apns-topic": topic, "apns-push-type": "alert" };
    return post(`/3/device/${device.target}`, headers, '{"aps":{"badge":1}}');
  };
  assert.equal(await withAge(61), "ExpiredProviderToken");
  assert.equal(await withAge(59), undefined);
  assert.equal(await withAge(40), "TooManyProviderTokenUpdates");
  assert.equal(await withAge(38), undefined);

  const { requests } = apns;
  const overHttp1 = await once(get(apns.url, { ca, agent: false }), "response").catch(() => []);
  assert.notEqual(overHttp1[0]?.statusCode, 200);
  assert.equal(apns.requests, requests);
});

test("FCM, with firebase-admin", async (t) => {
  const fcm = await start(t, Fcm);
  // It has no setting for its hosts, so an agent leads every request here. Its OAuth exchange uses only the default one.
  const httpAgent = new Agent();
  httpAgent.createConnection = () => connectTls({ host: "localhost", port: fcm.port, ca });
  https.globalAgent = httpAgent;
  const sender = (name, account) => {
    const app = initializeApp({ credential: cert(account), projectId: account.project_id, httpAgent }, name);
    t.after(() => deleteApp(app));
    return getMessaging(app);
  };
  const messaging = sender("right", fcm.serviceAccount);
  const device = fcm.device();
  const { title, body, badge, tag, data } = HELLO;
  const message = {
    token: device.target,
    notification: { title, body },
    data,
    android: { ttl: 60_000, priority: "high", notification: { tag, defaultSound: true } },
    apns: { headers: { "apns-collapse-id": tag }, payload: { aps: { badge, threadId: tag } } },
  };
  assert.match(await messaging.send(message), /^projects\/example-chat\/messages\//);
  assert.deepEqual(shown(device), [HELLO]);
  assert.equal(fcm.exchanges, 1);
  for (const wrong of [{ data: { from: "x" } }, { data: { text: "x".repeat(4096) } }, { token: "unknown" }]) {
    await assert.rejects(messaging.send({ ...message, ...wrong }), { code: "messaging/invalid-argument" });
  }
  for (const [fault, code] of [
    ["gone", "registration-token-not-registered"],
    ["foreign", "mismatched-credential"],
    ["busy", "message-rate-exceeded"],
    ["appleKey", "third-party-auth-error"],
  ]) {
    device.fault = fault;
    await assert.rejects(messaging.send(message), { code: `messaging/${code}` });
  }
  const stranger = sender("wrong", { ...fcm.serviceAccount, private_key: keyPair("rsa").pem });
  await assert.rejects(stranger.send(message), /invalid_grant/);

  const post = rawSender(t, fcm);
  const { access_token } = await messaging.app.options.credential.getAccessToken();
  const send = (fields, token = access_token) =>
    post(
      "/v1/projects/example-chat/messages:send",
      { authorization: `Bearer ${token}`, "content-type": "application/json" },
      JSON.stringify({ message: { token: device.target, ...fields } }),
    );
  assert.equal(await send({}, "made-up"), "access token");
  assert.equal(await send({ data: { seq: 7 } }), "message.data");
  assert.equal(await send({ android: { ttl: 60 } }), "message.android.ttl");
  assert.equal(await send({ notification: { badge: 1 } }), "message.notification.badge");
  assert.equal(await send({ fid: "second" }), "message");
  const exchange = (changes) => {
    const { client_email: iss, token_uri: aud, private_key } = fcm.serviceAccount;
    const [iat, scope] = [Math.floor(nowSeconds()), "https://www.googleapis.com/auth/firebase.messaging"];
    const assertion = jwt({ alg: "RS256" }, { iss, aud, scope, iat, exp: iat + 3600, ...changes }, private_key);
    const form = new URLSearchParams({ grant_type: "urn:ietf:params:oauth:grant-type:jwt-bearer", assertion });
    return post("/token", { "content-type": "application/x-www-form-urlencoded" }, form.toString());
  };
  assert.equal(await exchange({}), undefined);
  assert.equal(await exchange({ aud: fcm.url }), "invalid_grant");
  assert.equal(await exchange({ exp: nowSeconds() + 7200 }), "invalid_grant");
  assert.equal(await exchange({ scope: "email" }), "invalid_scope");
});

test("Expo, with expo-server-sdk", async (t) => {
  const expo = await start(t, Expo);
  // It reads this as it loads.
  process.env.EXPO_BASE_URL = expo.url;
  const sdk = await import("expo-server-sdk");
  const httpAgent = new Dispatcher({ connect: { ca } });
  t.after(() => httpAgent.destroy());
  const sender = new sdk.Expo({ accessToken: expo.accessToken, httpAgent });
  const [device, uninstalled, gone] = [expo.device(), expo.device(), expo.device()];
  uninstalled.receiptError = "DeviceNotRegistered";
  gone.fault = "gone";
  assert.ok(sdk.Expo.isExpoPushToken(device.target));
  const to = ({ target }, fields) => ({ to: target, ...HELLO, collapseId: HELLO.tag, ...fields });
  const send = (...messages) => sender.sendPushNotificationsAsync(messages);
  const outcome = ({ status, details }) => details?.error ?? status;

  const tickets = await send(to(device), to(uninstalled), to(gone), to(device, { body: "x".repeat(4096) }));
  assert.deepEqual(tickets.map(outcome), ["ok", "ok", "DeviceNotRegistered", "MessageTooBig"]);
  assert.deepEqual(shown(device), [HELLO]);
  const receipts = await sender.getPushNotificationReceiptsAsync([tickets[0].id, tickets[1].id, "unknown"]);
  assert.deepEqual(Object.values(receipts).map(outcome), ["ok", "DeviceNotRegistered"]);
  await assert.rejects(send(to(device), to(expo.device("@other/app"))), { code: "PUSH_TOO_MANY_EXPERIENCE_IDS" });
  await assert.rejects(send(...Array(101).fill(to(device))), { code: "PUSH_TOO_MANY_NOTIFICATIONS" });
  await assert.rejects(send(to(device, { badge: "3" })), { code: "VALIDATION_ERROR" });
  await assert.rejects(new sdk.Expo({ httpAgent }).sendPushNotificationsAsync([to(device)]), { code: "UNAUTHORIZED" });
});

test("Web Push, with web-push", async (t) => {
  const web = await start(t, WebPush);
  const identity = () => ({ subject: "mailto:ops@example.com", ...webPush.generateVAPIDKeys() });
  const vapidDetails = identity();
  const device = web.device(vapidDetails.publicKey);
  const { subscription } = device.registration;
  const send = (payload, options) =>
    webPush.sendNotification(subscription, payload, { vapidDetails, agent: new Agent({ ca }), ...options });
  assert.equal((await send(JSON.stringify(HELLO), { TTL: 60, urgency: "high", topic: "team" })).statusCode, 201);
  assert.deepEqual(shown(device), [HELLO]);
  await send("{}".padEnd(3993));
  await assert.rejects(send("{}".padEnd(3994)), { statusCode: 413 });
  await assert.rejects(send("{}", { vapidDetails: identity() }), { statusCode: 403 });
  await assert.rejects(send("{}", { vapidDetails: null }), { statusCode: 401 });

  const post = rawSender(t, web);
  const { headers, body } = webPush.generateRequestDetails(subscription, "{}", { vapidDetails });
  const changed = (changes) => post(device.target, { ...headers, ...changes }, body);
  const { subject, publicKey, privateKey } = vapidDetails;
  const signed = (audience, exp) => webPush.getVapidHeaders(audience, subject, publicKey, privateKey, "aes128gcm", exp);
  assert.equal(await changed({ TTL: undefined }), "TTL");
  assert.equal(await changed({ topic: "x".repeat(33) }), "Topic");
  assert.equal(await changed({ "Content-Encoding": "aesgcm" }), "Content-Encoding");
  assert.equal(await changed(signed("https://localhost")), "aud");
  assert.equal(await changed(signed(web.url, 1)), "exp");
  assert.equal(await changed({}), undefined);
  assert.equal(await changed({}), "a fresh salt and key");
  device.fault = "gone";
  await assert.rejects(send("{}"), { statusCode: 410 });
});
