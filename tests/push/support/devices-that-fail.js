// Cases for `runCases`, in which a provider works and one of its devices does not.

import assert from "node:assert/strict";
import { eventually } from "../../web/support/waiting.js";
import { alerts, PROVIDERS } from "./world.js";

const each = (outcomes, state) => Object.fromEntries(PROVIDERS.map((name, at) => [name, `${state}: ${outcomes[at]}`]));
const GONE = ["Unregistered", "UNREGISTERED", "DeviceNotRegistered", "it answered 410 Gone"];
const BUSY = ["TooManyRequests", "QUOTA_EXCEEDED", "MessageRateExceeded", "it answered 429 Too Many Requests"];

export const DEVICES_THAT_FAIL = {
  async "a device that is tried again repeats nothing for the others"(world) {
    const { bo, id, say } = await world.pair();
    const cy = await world.person("Cy", PROVIDERS);
    await world.server.system.addMembers(id, [cy.id]);
    bo.setFault("busy");
    const message = await say("hello");
    await world.traced(message, bo, each(BUSY, "pending"));
    await world.traced(message, cy, "accepted");
    bo.setFault(undefined);
    await world.told(message, bo);
    for (const { tries } of cy.devices) assert.equal(tries.length, 1);
  },

  async "a retry waits as long as Retry-After asks"(world) {
    const { bo, say } = await world.pair({ providers: ["web"] });
    const [device] = bo.devices;
    device.fault = () => device.tries.length === 0 && { status: 429, headers: { "retry-after": "3" } };
    await world.told(await say("hello"), bo);
    assert.ok(device.tries[1].at - device.tries[0].at > 2900);
  },

  async "a dead token is disabled with its reason, until it is registered again"(world) {
    const { bo, say } = await world.pair();
    bo.setFault("gone");
    await world.traced(await say("first"), bo, each(GONE, "failed"));
    const pushes = await bo.pushes();
    assert.deepEqual(
      PROVIDERS.map((name) => pushes[name].disabled_reason),
      GONE,
    );
    bo.setFault(undefined);
    await world.notTold(await say("second"), bo, "token_disabled");
    for (const { id, registration } of bo.devices) await bo.putPush(id, registration);
    await world.told(await say("third"), bo);
  },

  async "a token that its provider has never known is disabled"(world) {
    const { bo, say } = await world.pair();
    for (const { provider, target } of bo.devices) world[provider].devices.delete(target);
    const reasons = ["BadDeviceToken", "INVALID_ARGUMENT", "DeviceNotRegistered", "it answered 404 Not Found"];
    await world.traced(await say("hello"), bo, each(reasons, "failed"));
    for (const push of Object.values(await bo.pushes())) assert.ok(reasons.includes(push.disabled_reason));
  },

  async "a token is kept when the refusal does not show that it is dead"(world) {
    const { bo, say } = await world.pair({ providers: ["apns", "fcm", "web"] });
    // Until a provider has accepted something, the fault could be in the settings.
    await world.told(await say("before"), bo);
    bo.setFault("foreign");
    (await bo.addDevice("fcm", "payload")).fault = "payload";
    Object.assign(await bo.addDevice("apns", "reinstalled"), { fault: "gone", goneAt: Date.now() - 3_600_000 });
    await world.traced(await say("hello"), bo, {
      apns: "failed: DeviceTokenNotForTopic",
      fcm: "failed: SENDER_ID_MISMATCH",
      web: "failed: it answered 403 Forbidden",
      payload: "failed: INVALID_ARGUMENT",
      reinstalled: "failed: Unregistered",
    });
    bo.setFault(undefined);
    await world.told(await say("again"), bo);
  },

  async "Expo's receipt disables a token"(world) {
    const { bo, say } = await world.pair({ providers: ["expo"] });
    await bo.addDevice("expo", "sound");
    bo.devices[0].receiptError = "DeviceNotRegistered";
    await world.told(await say("hello"), bo);
    const expected = {
      expo: { provider: "expo", disabled_reason: "DeviceNotRegistered" },
      sound: { provider: "expo" },
    };
    await eventually(async () => assert.deepEqual(await bo.pushes(), expected));
  },

  async "a token of another Expo project holds back no other device"(world) {
    const { bo, say } = await world.pair({ providers: ["expo"] });
    await bo.addDevice("expo", "stranger", "@other/app");
    await bo.addDevice("expo", "tablet");
    await world.told(await say("hello"), bo);
  },

  async "a push service's redirect is not followed"(world) {
    const { bo, say } = await world.pair({ providers: ["web"] });
    const target = world.web.device(world.webPushKey);
    bo.setFault({ status: 307, headers: { location: target.registration.subscription.endpoint } });
    const message = await say("hello");
    await world.traced(message, bo, "failed: it answered 307 Temporary Redirect");
    assert.deepEqual(alerts(target, message), []);
  },
};
