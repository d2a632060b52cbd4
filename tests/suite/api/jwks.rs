//! Tokens that the app's own identity provider signs.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa,
    signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, KeyPair, RsaEncoding},
};
use axum::Router;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

type Sign = dyn Fn(&[u8]) -> Vec<u8>;

struct Key {
    public: Value,
    sign: Box<Sign>,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Key {
    fn rsa(algorithm: &str, padding: &'static dyn RsaEncoding) -> Self {
        let pair = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap();
        // In DER, the modulus of a key of this size comes after nine bytes.
        let public = json!({"kid": algorithm, "alg": algorithm, "kty": "RSA", "n": encode(&pair.public_key().as_ref()[9..265]), "e": "AQAB"});
        let sign = move |text: &[u8]| {
            let mut signature = vec![0; 256];
            pair.sign(padding, &SystemRandom::new(), text, &mut signature).unwrap();
            signature
        };
        Self { public, sign: Box::new(sign) }
    }

    fn ec(id: &str) -> Self {
        Self::on_curve(id, 256, &signature::ECDSA_P256_SHA256_FIXED_SIGNING)
    }

    fn on_curve(id: &str, bits: usize, algorithm: &'static EcdsaSigningAlgorithm) -> Self {
        let pair = EcdsaKeyPair::generate(algorithm).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(bits / 8);
        let public = json!({"kid": id, "alg": format!("ES{bits}"), "kty": "EC", "crv": format!("P-{bits}"), "x": encode(x), "y": encode(y)});
        Self {
            public,
            sign: Box::new(move |text| pair.sign(&SystemRandom::new(), text).unwrap().as_ref().to_vec()),
        }
    }

    fn ed(id: &str) -> Self {
        let pair = Ed25519KeyPair::generate().unwrap();
        let public = json!({"kid": id, "alg": "EdDSA", "kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key())});
        Self { public, sign: Box::new(move |text| pair.sign(text).as_ref().to_vec()) }
    }

    /// Ann's, but for `changes`.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({"iss": "idp", "aud": "chat", "sub": "ann", "exp": unix_time() + 600.0});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.signed(json!({"alg": self.public["alg"], "kid": self.public["kid"]}), claims)
    }

    fn signed(&self, header: Value, claims: Value) -> String {
        let text = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        format!("{text}.{}", encode((self.sign)(text.as_bytes())))
    }

    async fn me(&self, server: &Server, changes: Value) -> Answer {
        server.client(&self.token(changes)).get("/v1/me").await
    }
}

struct Provider {
    backend: Backend,
    state: Arc<(Mutex<String>, AtomicUsize)>,
}

impl Provider {
    async fn with(keys: &[&Key]) -> Self {
        let state = Arc::<(Mutex<String>, AtomicUsize)>::default();
        let shared = state.clone();
        let serve = async move || {
            shared.1.fetch_add(1, Relaxed);
            shared.0.lock().clone()
        };
        let provider = Self { backend: Backend::serving(Router::new().fallback(serve)).await, state };
        provider.publish(keys);
        provider
    }

    fn publish(&self, keys: &[&Key]) {
        let strange = [json!({"kty": "oct", "k": "AAAA"}), json!({"kty": "RSA"}), json!(7)];
        let keys = Vec::from_iter(strange.into_iter().chain(keys.iter().map(|key| key.public.clone())));
        *self.state.0.lock() = json!({"keys": keys}).to_string();
    }

    fn fetches(&self) -> usize {
        self.state.1.load(Relaxed)
    }

    async fn server(&self, settings: &[(&str, &str)]) -> Server {
        let url = self.backend.url();
        Server::alone(
            &[&[("JWKS__URL", &*url), ("JWKS__ISSUER", "idp"), ("JWKS__AUDIENCE", "chat")], settings]
                .concat(),
        )
        .await
    }
}

#[tokio::test]
async fn each_algorithm_signs_in_and_only_for_this_issuer_and_audience() {
    let keys = [
        Key::ed("o"),
        Key::ec("e"),
        Key::on_curve("f", 384, &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        Key::rsa("RS256", &signature::RSA_PKCS1_SHA256),
        Key::rsa("RS384", &signature::RSA_PKCS1_SHA384),
        Key::rsa("RS512", &signature::RSA_PKCS1_SHA512),
        Key::rsa("PS256", &signature::RSA_PSS_SHA256),
        Key::rsa("PS384", &signature::RSA_PSS_SHA384),
        Key::rsa("PS512", &signature::RSA_PSS_SHA512),
    ];
    let provider = Provider::with(&keys.each_ref()).await;
    let server = provider.server(&[("JWKS__USER_CLAIM", "https://app.example/uid")]).await;
    for key in &keys {
        let with = async |mut changes: Value| {
            changes["https://app.example/uid"] = json!("auth0|42");
            key.me(&server, changes).await
        };
        assert_eq!(with(json!({})).await.ok()["id"], "auth0|42");
        with(json!({"aud": ["billing", "chat"]})).await.ok();
        for (claim, value) in [
            ("aud", json!("billing")),
            ("aud", json!([])),
            ("aud", json!(null)),
            ("iss", json!("idp/")),
            ("iss", json!(null)),
        ] {
            with(json!({claim: value})).await.refused(401, "unauthenticated").naming(claim);
        }
        with(json!({"exp": unix_time() - 0.001})).await.refused(401, "token_expired");
        key.me(&server, json!({})).await.refused(401, "unauthenticated").naming("app.example/uid");
    }
    Key::ec("e").me(&server, json!({})).await.refused(401, "unauthenticated").naming("signature");
    let public_as_secret = sign(&json!({"sub": "ann", "exp": 1e12}), &keys[0].public["x"].to_string());
    server.client(&public_as_secret).get("/v1/me").await.refused(401, "unauthenticated");
    server.user("bo").await.connect("phone").await;
}

#[tokio::test]
async fn keys_rotate_with_no_restart_and_outlast_an_outage() {
    let old = Key::ed("old");
    let new = Key::ec("new");
    let next = Key::ed("next");
    let provider = Provider::with(&[&old]).await;
    let server = provider.server(&[("JWKS__REFETCH_SECONDS", "0.01")]).await;
    let mut socket = server.client(&old.token(json!({}))).connect("phone").await;
    provider.publish(&[&new]);
    eventually("the new key", async || new.me(&server, json!({})).await.status == 200).await;
    old.me(&server, json!({})).await.refused(401, "unauthenticated");
    socket.send(json!({"type": "token", "token": new.token(json!({}))})).await;
    assert_eq!(socket.frame().await["type"], "renewed");

    *provider.state.0.lock() = r#"{"keys":[]}"#.to_owned();
    eventually("a bad set to be seen", async || next.me(&server, json!({})).await.status == 503).await;
    for fail in [Proxy::cut, Proxy::freeze] {
        fail(&provider.backend.network);
        next.me(&server, json!({})).await.refused(503, "unavailable").naming("identity provider");
        new.me(&server, json!({})).await.ok();
        new.me(&server, json!({"aud": "other"})).await.refused(401, "unauthenticated");
    }
    provider.publish(&[&next]);
    provider.backend.network.restore();
    eventually("the provider's return", async || next.me(&server, json!({})).await.status == 200).await;
    assert!(server.metric(r#"tidings_dependency_failures_total{dependency="jwks"}"#).await > 0);
}

#[tokio::test]
async fn a_flood_of_unknown_keys_is_one_fetch() {
    let provider = Provider::with(&[&Key::ed("known")]).await;
    let server = provider.server(&[("JWKS__REFETCH_SECONDS", "600")]).await;
    eventually("the first fetch", async || provider.fetches() == 1).await;
    let strangers = Vec::from_iter((0..30).map(|number| Key::ed(&number.to_string())));
    for answer in join_all(strangers.iter().map(|key| key.me(&server, json!({})))).await {
        answer.refused(401, "unauthenticated");
    }
    assert_eq!(provider.fetches(), 2);
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_with_the_next_refresh() {
    let (old, new) = (Key::ed("old"), Key::ed("new"));
    let provider = Provider::with(&[&old, &new]).await;
    let server = provider.server(&[("JWKS__REFRESH_SECONDS", "0.1")]).await;
    old.me(&server, json!({})).await.ok();
    provider.publish(&[&new]);
    eventually("the old key to go", async || old.me(&server, json!({})).await.status == 401).await;
}

#[tokio::test]
async fn the_last_good_keys_serve_a_replica_that_starts_during_an_outage_and_withdrawn_ones_do_not() {
    let (old, new) = (Key::ed("old"), Key::ed("new"));
    let provider = Provider::with(&[&old]).await;
    let mut server = provider.server(&[("JWKS__REFETCH_SECONDS", "0.01")]).await;
    old.me(&server, json!({})).await.ok();
    provider.publish(&[&new]);
    eventually("the new key", async || new.me(&server, json!({})).await.status == 200).await;
    provider.backend.network.cut();
    server.crash_and_restart().await;
    new.me(&server, json!({})).await.ok();
    old.me(&server, json!({})).await.refused(503, "unavailable");
    server.await_dependency("jwks", "down").await;
    provider.backend.network.restore();
    server.await_dependency("jwks", "up").await;
}

/// The shapes follow each provider's documented claims, and the settings are those of `docs/sign-in.md`.
#[tokio::test]
async fn tokens_shaped_like_each_providers_sign_in() {
    let mut key = Key::rsa("RS256", &signature::RSA_PKCS1_SHA256);
    // Entra's keys name no algorithm, and have further fields.
    key.public["alg"] = Value::Null;
    key.public["x5c"] = json!(["AAAA"]);
    let provider = Provider::with(&[&key]).await;
    let uuid = "7b1e5c52-0c0a-4d5b-9d53-3f1f6f6e2a10";
    let other = "https://other.example";
    for (audience, user_claim, header, claims) in [
        (
            "https://chat.example",
            "sub",
            json!({"typ": "at+jwt"}),
            json!({"iss": "https://t.auth0.example/", "sub": "google-oauth2|1042", "aud": ["https://chat.example", "https://t.auth0.example/userinfo"], "azp": "spa", "permissions": []}),
        ),
        (
            "web,ios,android",
            "sub",
            json!({}),
            json!({"iss": "https://cognito.example/pool", "sub": uuid, "client_id": "ios", "token_use": "access", "cognito:groups": ["a"]}),
        ),
        (
            "https://app.example",
            "sub",
            json!({"typ": "JWT", "cat": "cl_1", "oiat": 1}),
            json!({"iss": "https://clerk.app.example", "sub": "user_2ab", "azp": "https://app.example", "nbf": unix_time() - 10.0, "fva": [0, -1]}),
        ),
        (
            "my-project",
            "sub",
            json!({"typ": "JWT"}),
            json!({"iss": "https://securetoken.example/my-project", "sub": "Xk2fA", "aud": "my-project", "auth_time": 1, "firebase": {"identities": {}}}),
        ),
        (
            "authenticated",
            "sub",
            json!({"typ": "JWT"}),
            json!({"iss": "https://p.supabase.example/auth/v1", "sub": uuid, "aud": "authenticated", "role": "authenticated", "user_metadata": {}}),
        ),
        (
            "chat",
            "sub",
            json!({"typ": "JWT"}),
            json!({"iss": "https://id.example/realms/r", "sub": uuid, "aud": "account", "azp": "chat", "typ": "Bearer", "realm_access": {"roles": []}}),
        ),
        (
            "api-client-id",
            "oid",
            json!({"typ": "JWT", "x5t": "abc"}),
            json!({"iss": "https://login.example/tenant/v2.0", "sub": "pairwise", "oid": uuid, "aud": "api-client-id", "azp": "spa", "ver": "2.0"}),
        ),
    ] {
        let issuer = claims["iss"].as_str().unwrap();
        let settings =
            [("JWKS__ISSUER", issuer), ("JWKS__AUDIENCE", audience), ("JWKS__USER_CLAIM", user_claim)];
        let server = provider.server(&settings).await;
        let me = async |changes: Value| {
            let (mut header, mut claims) = (header.clone(), claims.clone());
            (header["alg"], header["kid"]) = (json!("RS256"), json!("RS256"));
            (claims["iat"], claims["exp"]) = (json!(unix_time() as u64), json!(unix_time() as u64 + 600));
            claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            server.client(&key.signed(header, claims)).get("/v1/me").await
        };
        assert_eq!(me(json!({})).await.ok()["id"], claims[user_claim], "{issuer}");
        // A token for another API is refused whichever client asked for it, and so is another client's.
        for changes in [json!({"aud": other}), json!({"aud": "account", "azp": other, "client_id": other})] {
            me(changes).await.refused(401, "unauthenticated").naming("aud");
        }
    }
}

#[tokio::test]
async fn a_providers_token_gives_its_tenant_and_the_hook_sees_its_name() {
    let key = Key::ed("o");
    let provider = Provider::with(&[&key]).await;
    let hook = CheckHook::start().await;
    hook.answer(|request| json!({"allow": request["data"]["name"] == "Ann"}));
    let own = hook.settings();
    let settings =
        own.iter().map(|(name, value)| (*name, &**value)).chain([("JWKS__TENANT_CLAIM", "org.id")]);
    let server = provider.server(&Vec::from_iter(settings)).await;
    for (claims, expected) in [
        (json!({"sub": "a", "name": "Ann", "org": {"id": "acme"}}), json!({"name": "Ann", "tenant": "acme"})),
        (json!({"sub": "b", "name": "5550100", "org.id": 42}), json!({"name": null, "tenant": "42"})),
        (json!({"sub": "c", "tenant": "ignored"}), json!({"tenant": null})),
    ] {
        for _ in 0..2 {
            assert_has(&key.me(&server, claims.clone()).await.ok(), expected.clone());
        }
    }
    assert_eq!(hook.take().len(), 2);
}
