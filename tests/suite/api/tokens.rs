//! Tokens that the server or the app's backend signs.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::support::*;

#[tokio::test]
async fn a_bad_token_is_refused_with_its_cause_over_http_and_on_the_socket() {
    let server = Server::start().await;
    let exp = unix_time() + 600.0;
    let claims = json!({"sub": "ann", "exp": exp});
    let part = |json: &Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
    let key = EncodingKey::from_secret(JWT_SECRET.as_bytes()).unwrap();
    let cases = [
        (token_for("ann", -0.001), "token_expired", "expired"),
        (format!("{}.{}.", part(&json!({"alg": "none"})), part(&claims)), "unauthenticated", "HS256"),
        (
            jsonwebtoken::encode(&Header::new(Algorithm::HS512), &claims, &key).unwrap(),
            "unauthenticated",
            "HS256",
        ),
        (sign(&claims, "another-secret-of-sufficient-length"), "unauthenticated", "signature"),
        (sign(&json!({"sub": "ann", "exp": 1}), ADMIN_KEY), "unauthenticated", "signature"),
        (sign(&json!({"sub": "ann"}), JWT_SECRET), "unauthenticated", "`exp`"),
        (sign(&json!({"exp": exp}), JWT_SECRET), "unauthenticated", "`sub`"),
        (sign(&json!({"sub": 7, "exp": exp}), JWT_SECRET), "unauthenticated", "`sub`"),
        (sign(&json!({"sub": "a\nb", "exp": exp}), JWT_SECRET), "unauthenticated", "control"),
        (sign(&json!({"sub": "ann", "exp": exp, "nbf": exp}), JWT_SECRET), "unauthenticated", "`nbf`"),
        (sign(&json!({"sub": "ann", "exp": exp, "iat": exp * 1e3}), JWT_SECRET), "unauthenticated", "`iat`"),
        ("x".repeat(20_000), "unauthenticated", "longer"),
        (format!("{ADMIN_KEY}x"), "unauthenticated", "JWT"),
    ];
    for (token, code, cause) in cases {
        let client = server.client(&token);
        client.get("/v1/me").await.refused(401, code).naming(cause);
        let mut socket = client.open().await;
        socket.send(json!({"type": "hello", "token": token, "device": "d"})).await;
        socket.refused(4401, code).await;
    }
    server.client("").get("/v1/me").await.refused(401, "unauthenticated").naming("Authorization");
    server.system().get("/v1/users/ann").await.refused(404, "user_not_found");
}

#[tokio::test]
async fn claims_that_are_not_ours_and_a_distant_expiry_are_accepted() {
    let server = Server::start().await;
    let claims = json!({"sub": "ann", "exp": 1e18, "role": "app", "iss": "app", "name": "é".repeat(2000)});
    let ann = server.client(&sign(&claims, JWT_SECRET));
    assert_eq!(ann.get("/v1/me").await.ok()["name"], "é".repeat(512));
    let mut socket = ann.connect("d").await;
    assert_eq!(socket.ready["expires_at"], "9999-12-31T23:59:59.999Z");
    socket.round_trip().await;
}

#[tokio::test]
async fn only_the_system_issues_tokens_and_uses_admin_routes_and_it_has_no_socket() {
    let server = Server::start().await;
    let system = server.system();
    let issued = system.post("/v1/users/ann/tokens", json!({"ttl_seconds": 60})).await.expect(201);
    system.get("/v1/users/ann").await.ok();
    let ann = server.client(issued["token"].as_str().unwrap());
    assert_eq!(ann.connect("d").await.ready["expires_at"], issued["expires_at"]);
    system.post_raw("/v1/users/ann/tokens", "").await.expect(201);
    system.post("/v1/users/ann/tokens", json!({"ttl_seconds": 0})).await.invalid("ttl_seconds");

    ann.post("/v1/users/ann/tokens", json!({})).await.forbidden("role");
    for route in ["/admin/v1/status", "/admin/v1/outbox", "/admin/v1/users/ann/devices", "/metrics"] {
        ann.get(route).await.forbidden("role");
        server.client("").get(route).await.refused(401, "unauthenticated");
    }
    let mut socket = system.open().await;
    socket.send(json!({"type": "hello", "token": ADMIN_KEY, "device": "d"})).await;
    socket.refused(4401, "unauthenticated").await;
}

#[tokio::test]
async fn rotating_the_secret_locks_nobody_out_until_the_old_one_is_dropped() {
    let mut server = Server::start().await;
    let old = server.user("ann").await;
    server.set("JWT_SECRET", "a-new-secret-that-is-long-enough-too");
    server.set("JWT_PREVIOUS_SECRETS", JWT_SECRET);
    server.crash_and_restart().await;
    old.get("/v1/me").await.ok();
    let issued = server.system().post("/v1/users/ann/tokens", json!({})).await.expect(201);

    server.set("JWT_PREVIOUS_SECRETS", "");
    server.crash_and_restart().await;
    old.get("/v1/me").await.refused(401, "unauthenticated");
    server.client(issued["token"].as_str().unwrap()).get("/v1/me").await.ok();
}

#[tokio::test]
async fn a_socket_lasts_as_long_as_its_token_and_can_renew_it() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let brief = server.client(&token_for("bo", 5.0));
    let (mut renews, mut lapses) = (brief.connect("renews").await, brief.connect("lapses").await);
    renews.send(json!({"type": "token", "token": bo.token})).await;
    assert_eq!(renews.frame().await["type"], "renewed");

    lapses.refused(4401, "token_expired").await;
    ann.say(&chat, "still there?").await;
    assert_eq!(renews.event().await["data"]["message"]["text"], "still there?");

    renews.send(json!({"type": "token", "token": ann.token})).await;
    renews.refused(4401, "unauthenticated").await;
}
