// Tokens that expire or are refused, and built-in accounts.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { memoryStorage } from "../../static/sdk/storage.js";
import { Account, Api } from "../../static/sdk/tidings.js";
import { startClient } from "./support/client.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

test("a token is renewed on the open socket, and one that cannot be closes its client", async (t) => {
  const server = await Server.start(t);
  const fixed = startClient(t, server.url, server.token("bo", "--ttl=3"));
  const renewing = startClient(t, server.url, (stale) => server.token("ann", stale ? "--ttl=600" : "--ttl=4"));
  await renewing.ready;
  const witness = new Api({ url: server.url, token: server.token("ann", "--ttl=4") });
  await eventually(() => assert.rejects(witness.getMe(), { code: "token_expired" }));

  const { id } = await renewing.createConversation({ kind: "group" });
  await renewing.send(id, "still here");
  await renewing.hears(id, "still here");
  assert.deepEqual(renewing.seen.states, ["online"]);
  await eventually(() => fixed.seen.states.at(-1) === "closed: token_expired");
});

test("a revoked token is replaced even if that fails at first, and a ban is final", async (t) => {
  const server = await Server.start(t);
  let asked = 0;
  const ann = startClient(t, server.url, () => (++asked === 2 ? assert.fail("the app is away") : server.token("ann")));
  await ann.ready;
  await server.system.revokeTokens("ann");
  await eventually(() => asked >= 3 && ann.state === "online");
  await server.system.putUser("ann", { banned_until: "2100-01-01T00:00:00Z" });
  await eventually(() => ann.seen.states.at(-1) === "closed: forbidden");
});

test("a token that is no good, or another user's, is refused by name", async (t) => {
  const server = await Server.start(t);
  const forged = `${server.token("ann")}x`;
  for (const token of ["", "two\nlines", "nonsense", forged, () => forged, server.adminKey]) {
    await assert.rejects(startClient(t, server.url, token).ready, { code: /unauthenticated|forbidden/ });
  }
  const turncoat = new Api({ url: server.url, token: (stale) => (stale ? server.token("bo") : forged) });
  await assert.rejects(turncoat.getMe(), { message: "the new token is another user's" });
});

test("an account refreshes once for all who wait, and ends with its login", async (t) => {
  const server = await Server.start(t, {
    ACCOUNTS__ENABLED: "true",
    ACCOUNTS__TOKEN_SECONDS: "3",
    // So that a second refresh with the same token would end the login.
    ACCOUNTS__REFRESH_GRACE_SECONDS: "0",
  });
  const options = { url: server.url, storage: memoryStorage() };
  const credentials = { username: "ann", password: "long enough" };
  await new Account(options).register(credentials);
  const account = new Account(options);
  const old = new Api({ url: server.url, token: await account.token() });
  await eventually(() => assert.rejects(old.getMe(), { code: "token_expired" }));

  const apis = [1, 2, 3].map(() => new Api({ url: server.url, token: account.token }));
  const users = await Promise.all(apis.map((api) => api.getMe()));
  assert.deepEqual(
    users.map((user) => user.id),
    Array(3).fill(account.user),
  );

  const client = startClient(t, server.url, account.token);
  await client.ready;
  await server.system.revokeTokens(account.user);
  await eventually(() => client.state === "closed");
  assert.equal(account.user, undefined);
  await account.logIn(credentials);
  assert.equal(account.user, users[0].id);
  await account.logOut();
  await assert.rejects(account.token(), { message: "nobody is logged in" });
});

test("a refresh whose answer is lost is repeated, and the login goes on", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true" });
  const account = new Account({ url: server.url, storage: memoryStorage(), timeoutMs: 3000 });
  await account.register({ username: "ann", password: "long enough" });
  const losses = [
    () => Promise.reject(new TypeError("the connection broke")),
    () => new Response("", { status: 502 }),
    async (signal) => {
      if (!signal.aborted) await once(signal, "abort");
      throw signal.reason;
    },
  ];
  const successors = [];
  const realFetch = fetch;
  t.mock.method(globalThis, "fetch", async (url, request) => {
    const answer = await realFetch(url, request);
    if (!String(url).endsWith("/refresh")) return answer;
    successors.push((await answer.clone().json()).refresh_token);
    return losses.shift()?.(request.signal) ?? answer;
  });

  const token = await account.token(await account.token());
  assert.equal((await new Api({ url: server.url, token }).getMe()).id, account.user);
  assert.deepEqual(successors, Array(4).fill(successors[0]));
  await account.token(token);
  assert.equal(new Set(successors).size, 2);
});

test("a refresh stops being repeated when the user logs out", async (t) => {
  const server = await Server.start(t, { ACCOUNTS__ENABLED: "true" });
  const account = new Account({ url: server.url, storage: memoryStorage() });
  await account.register({ username: "ann", password: "long enough" });
  const { mock } = t.mock.method(globalThis, "fetch", () => Promise.reject(new TypeError("the network is away")));
  const refused = assert.rejects(account.token(await account.token()), { code: "network" });
  await eventually(() => mock.callCount() >= 2);
  const tries = mock.callCount();
  await assert.rejects(account.logOut(), { code: "network" });
  await refused;
  assert.equal(mock.callCount(), tries + 1);
});

test("a token that was replaced on the way to the socket is not tried there", async (t) => {
  const server = await Server.start(t);
  const good = server.token("ann");
  const ann = startClient(t, server.url, (stale) => (stale ? good : `${good}x`), { resume: false });
  await ann.ready;
  assert.deepEqual(ann.seen.states, ["online"]);
});
