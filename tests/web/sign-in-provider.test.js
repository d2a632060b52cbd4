// Signing in with the tokens of a real OpenID provider.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Api } from "../../static/sdk/tidings.js";
import { startClient } from "./support/client.js";
import { ALGORITHMS, newKey, Provider, RESOURCES } from "./support/provider.js";
import { Server } from "./support/server.js";
import { eventually } from "./support/waiting.js";

const REFUSED = { code: "unauthenticated", status: 401 };

async function start(t, key) {
  const provider = await Provider.start(t, [key]);
  const server = await Server.start(t, {
    JWKS__URL: provider.metadata.jwks_uri,
    JWKS__ISSUER: provider.metadata.issuer,
    // An ID token is addressed to the client, and an access token to the API.
    JWKS__AUDIENCE: `chat,${RESOURCES.chat}`,
  });
  return { provider, server };
}

const headerOf = (token) => JSON.parse(Buffer.from(token.split(".")[0], "base64url"));
const userOf = async (server, token) => (await new Api({ url: server.url, token }).getMe()).id;
const jwksState = async (server) => (await server.admin.getStatus()).dependencies.jwks.state;

/** Over HTTP, and on a socket, where the user must get their own message. */
async function assertSignsIn(t, server, token, user) {
  assert.equal(await userOf(server, token), user);
  const client = startClient(t, server.url, token);
  await client.ready;
  const { id } = await client.createConversation({ kind: "group" });
  await client.send(id, "signed in");
  await client.hears(id, "signed in");
  assert.equal(client.seen.events.at(-1).actor, user);
  await client.close();
}

for (const alg of ALGORITHMS) {
  test(`an ID token and an access token signed with ${alg} both sign in`, async (t) => {
    const { provider, server } = await start(t, newKey(alg));
    const { id_token, access_token } = await provider.signIn("ann");
    assert.equal(headerOf(access_token).typ, "at+jwt");
    for (const token of [id_token, access_token]) {
      assert.equal(headerOf(token).alg, alg);
      await assertSignsIn(t, server, token, "ann");
    }
    await eventually(async () => assert.equal(await jwksState(server), "up"));
  });
}

test("the tokens of another client of the same provider are refused", async (t) => {
  const { provider, server } = await start(t, newKey("RS256"));
  assert.equal(await userOf(server, (await provider.signIn("ann")).id_token), "ann");
  const { id_token, access_token } = await provider.signIn("ann", "shop");
  for (const token of [id_token, access_token]) {
    await assert.rejects(userOf(server, token), REFUSED);
    await assert.rejects(startClient(t, server.url, token).ready, { code: REFUSED.code });
  }
});

test("a new key is accepted beside the old one, until the provider withdraws that", async (t) => {
  const [first, second, third] = [1, 2, 3].map(() => newKey("ES256"));
  const { provider, server } = await start(t, first);
  const rotate = async (keys) => {
    provider.publish(keys);
    const { id_token } = await provider.signIn("ann");
    assert.equal(headerOf(id_token).kid, keys[0].kid);
    // An unknown key makes the server fetch the keys, but at most once in 2 s.
    assert.equal(await eventually(() => userOf(server, id_token)), "ann");
    return id_token;
  };
  const oldest = await rotate([first]);
  const older = await rotate([second, first]);
  assert.equal(await userOf(server, oldest), "ann");

  await rotate([third, second]);
  assert.equal(await userOf(server, older), "ann");
  await eventually(() => assert.rejects(userOf(server, oldest), REFUSED));
});

test("a server that restarts while the provider is down still accepts its tokens", async (t) => {
  const { provider, server } = await start(t, newKey("RS256"));
  const [ann, bo] = [await provider.signIn("ann"), await provider.signIn("bo")];
  assert.equal(await userOf(server, ann.id_token), "ann");

  provider.isDown = true;
  await server.restart("SIGTERM");
  await assertSignsIn(t, server, ann.id_token, "ann");
  await assertSignsIn(t, server, bo.access_token, "bo");
  await eventually(async () => assert.equal(await jwksState(server), "down"));

  provider.isDown = false;
  provider.publish([newKey("RS256")]);
  const { id_token } = await provider.signIn("cy");
  assert.equal(await eventually(() => userOf(server, id_token)), "cy");
  await eventually(async () => assert.equal(await jwksState(server), "up"));
});
