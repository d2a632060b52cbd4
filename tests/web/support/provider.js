// A real OpenID provider on loopback, and the app's side of its authorization-code flow.

import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import OidcProvider from "oidc-provider";

const KEY_TYPES = {
  RS256: ["rsa", { modulusLength: 2048 }],
  PS256: ["rsa", { modulusLength: 2048 }],
  ES256: ["ec", { namedCurve: "P-256" }],
  ES384: ["ec", { namedCurve: "P-384" }],
  EdDSA: ["ed25519"],
};
export const ALGORITHMS = Object.keys(KEY_TYPES);

/** Each client, and the API that its access tokens are for. These addresses are never fetched. */
export const RESOURCES = { chat: "https://chat.example.com", shop: "https://shop.example.com" };
const REDIRECT_URI = "https://app.example.com/signed-in";

export function newKey(alg) {
  const { privateKey } = generateKeyPairSync(...KEY_TYPES[alg]);
  return { ...privateKey.export({ format: "jwk" }), alg, use: "sig", kid: randomUUID() };
}

export class Provider {
  /** While it is set, connections are dropped. The port stays taken, so that nobody else answers there. */
  isDown = false;
  #oidc;

  static async start(t, keys) {
    const provider = new Provider();
    const listener = createServer((request, response) => provider.#serve(request, response)).listen(0, "127.0.0.1");
    t.after(() => listener.close().closeAllConnections());
    await once(listener, "listening");
    provider.issuer = `http://127.0.0.1:${listener.address().port}`;
    provider.publish(keys);
    provider.metadata = await (await fetch(`${provider.issuer}/.well-known/openid-configuration`)).json();
    return provider;
  }

  /** From now on it lists these keys, and signs with the first. */
  publish(keys) {
    this.#oidc = new OidcProvider(this.issuer, configuration(keys));
  }

  /** Resolves with the answer of the token endpoint. */
  async signIn(user, client_id = "chat") {
    const [code_verifier, state] = [randomUUID() + randomUUID(), randomUUID()];
    const common = { client_id, redirect_uri: REDIRECT_URI, resource: RESOURCES[client_id] };
    const query = new URLSearchParams({
      ...common,
      response_type: "code",
      scope: "openid api",
      login_hint: user,
      state,
      code_challenge: createHash("sha256").update(code_verifier).digest("base64url"),
      code_challenge_method: "S256",
    });
    const { searchParams } = await this.#browse(new URL(`${this.metadata.authorization_endpoint}?${query}`));
    assert.equal(searchParams.get("error_description"), null);
    assert.equal(searchParams.get("state"), state);

    const grant = { ...common, grant_type: "authorization_code", code: searchParams.get("code"), code_verifier };
    const answer = await fetch(this.metadata.token_endpoint, { method: "POST", body: new URLSearchParams(grant) });
    const tokens = await answer.json();
    assert.equal(answer.status, 200, tokens.error_description);
    return tokens;
  }

  /** Follows redirects with cookies, as a browser does, and gives the first address outside the provider. */
  async #browse(start) {
    const cookies = new Map();
    let url = start;
    for (let hops = 0; url.origin === this.issuer; hops++) {
      assert(hops < 10, "the provider redirects in a circle");
      const answer = await fetch(url, { redirect: "manual", headers: { cookie: [...cookies.values()].join("; ") } });
      assert.equal(answer.status, 303, await answer.text());
      for (const line of answer.headers.getSetCookie()) cookies.set(line.split("=")[0], line.split(";")[0]);
      url = new URL(answer.headers.get("location"), url);
    }
    return url;
  }

  #serve(request, response) {
    if (this.isDown) request.socket.destroy();
    else if (request.url.startsWith("/interaction/")) this.#approve(request, response);
    else this.#oidc.callback()(request, response);
  }

  /** Stands for the pages on which a user logs in and consents. */
  async #approve(request, response) {
    const { params } = await this.#oidc.interactionDetails(request, response);
    const accountId = params.login_hint;
    const grant = new this.#oidc.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope("openid");
    grant.addResourceScope(params.resource, "api");
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    await this.#oidc.interactionFinished(request, response, result);
  }
}

function configuration(keys) {
  const [{ alg }] = keys;
  return {
    // Among keys of one algorithm, the provider signs with the first.
    jwks: { keys },
    enabledJWA: { idTokenSigningAlgValues: ALGORITHMS },
    clients: Object.keys(RESOURCES).map((client_id) => ({
      client_id,
      redirect_uris: [REDIRECT_URI],
      token_endpoint_auth_method: "none",
      id_token_signed_response_alg: alg,
    })),
    pkce: { required: () => true },
    cookies: { keys: [randomUUID()] },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    ttl: { AccessToken: 3600, Grant: 3600, IdToken: 3600, Interaction: 3600, Session: 3600 },
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: {
        getResourceServerInfo: () => ({ scope: "api", accessTokenFormat: "jwt", jwt: { sign: { alg } } }),
      },
    },
  };
}
