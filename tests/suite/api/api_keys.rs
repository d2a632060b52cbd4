//! API keys: their scopes, acting as a user, and the action log.

use reqwest::Method;

use crate::support::*;

const READ: &str = "the-read-key-of-the-test-suite-01234";
const BACKEND: &str = "the-backend-key-of-the-test-suite-01";
const NEXT_BACKEND: &str = "the-next-backend-key-of-the-suite-01";

async fn with_keys(more: &[(&str, &str)]) -> Server {
    let keys = json!([
        {"name": "support", "key": READ, "scope": "read"},
        {"name": "shop", "key": BACKEND, "scope": "backend"},
        {"name": "shop", "key": NEXT_BACKEND, "scope": "backend"},
    ]);
    Server::with(&[&[("API_KEYS", &*keys.to_string()), ("ACCOUNTS__ENABLED", "true")], more].concat()).await
}

/// Calls the operation on things that do not exist.
async fn call(client: &Client, operation: &Operation) -> Answer {
    let path = operation.path.replace("{seq}", "1").replace(['{', '}'], "");
    Answer::of(client.request(operation.method.clone(), &path)).await
}

async fn actions(server: &Server, query: &str) -> Vec<Value> {
    server.system().list(&format!("/admin/v1/actions?limit=2&{query}")).await
}

#[tokio::test]
async fn every_operation_is_open_to_exactly_the_scopes_that_cover_it() {
    let server = with_keys(&[]).await;
    server.user("ann").await;
    let operations = server.operations().await;
    assert!(operations.len() > 60);
    for operation in operations.iter().filter(|operation| !operation.ignores_tokens) {
        let (is_get, is_api) = (operation.method == Method::GET, operation.path.starts_with("/v1/"));
        for (key, is_covered) in
            [(READ, is_get), (BACKEND, is_api), (NEXT_BACKEND, is_api), (ADMIN_KEY, true)]
        {
            for client in [server.client(key), server.client(key).acting_as("ann")] {
                let answer = call(&client, operation).await;
                assert_eq!(answer.json["reason"] != "scope", is_covered, "{answer:?}");
                assert!(
                    answer.status != 401 && answer.status < 500 && (is_covered || answer.status == 403),
                    "{answer:?}"
                );
            }
        }
        // An admin key can do anything, by itself or as a user.
        if call(&server.system(), operation).await.json["reason"] == "role" {
            let as_user = call(&server.system().acting_as("ann"), operation).await;
            assert_ne!(as_user.status, 403, "{as_user:?}");
        }
    }
    for wrong in [&READ[1..], &format!("{READ}5"), &READ.to_uppercase()] {
        server.client(wrong).get("/v1/users").await.refused(401, "unauthenticated");
    }
    assert!(server.metric(r#"tidings_api_keys_requests_total{key="support"}"#).await > 100);
}

#[tokio::test]
async fn a_key_that_acts_as_a_user_has_their_rights_and_no_rate_limit() {
    let limits = ["WRITES_BURST", "READS_BURST", "CONVERSATION_ROWS_BURST", "CHANGE_ROWS_BURST"]
        .map(|name| format!("LIMITS__{name}"));
    let rates = limits.each_ref().map(|name| name.replace("BURST", "PER_SECOND"));
    let tight = limits.iter().map(|name| (&**name, "3")).chain(rates.iter().map(|name| (&**name, "1")));
    let server = with_keys(&Vec::from_iter(tight.chain([("LIMITS__RATE", "true")]))).await;
    let system = server.client(BACKEND);
    let chat = system.create(json!({"kind": "group", "owner": "bo", "members": ["añn 1%"]})).await;
    let other = system.create(json!({"kind": "group", "owner": "bo"})).await;
    let ann = system.acting_as("añn 1%");
    for seq in (2..42).step_by(2) {
        assert_has(&ann.say(&chat, "hello").await, json!({"sender": "añn 1%", "seq": seq}));
        ann.put(&format!("{chat}/messages/{seq}/reactions/x"), json!({})).await.expect(204);
        assert_eq!(ann.get(&chat).await.ok()["me"]["role"], "member");
    }
    assert_eq!(ann.timeline().await.len(), 41);
    ann.get(&other).await.no_conversation();
    ann.patch(&chat, json!({"name": "mine"})).await.forbidden("role");
    ann.send(&chat, json!({"text": "hi", "sender": "bo"})).await.forbidden("role");
    ann.post("/v1/users/bo/tokens", json!({})).await.forbidden("role");
    server.system().acting_as("bo").get("/admin/v1/status").await.forbidden("role");

    server.client_for("bo", 60.0).acting_as("añn 1%").get("/v1/me").await.forbidden("role");
    system.acting_as("nobody").send(&chat, json!({"text": "hi"})).await.refused(404, "user_not_found");
    system.acting_as("").send(&chat, json!({"text": "hi"})).await.invalid("Tidings-User");
    let twice = system.acting_as("bo").request(Method::GET, "/v1/me").header("tidings-user", "bo");
    Answer::of(twice).await.invalid("only once");
    Answer::of(system.request(Method::GET, "/v1/me").header("tidings-user", "%ff")).await.invalid("UTF-8");
    system.put("/v1/users/bo", json!({"banned_until": "2999-01-01T00:00:00Z"})).await.ok();
    eventually("the ban", async || system.acting_as("bo").get("/v1/me").await.json["reason"] == "banned")
        .await;
    assert_eq!(system.list("/v1/users?limit=1").await.len(), 2);
}

#[tokio::test]
async fn the_action_log_says_which_key_did_what_and_holds_no_content() {
    let server = with_keys(&[]).await;
    let (shop, admin) = (server.client(BACKEND), server.system());
    let chat = shop.create(json!({"kind": "group", "id": "order", "members": ["ann"]})).await;
    shop.post("/v1/users/ann/tokens", json!({})).await.expect(201);
    let trace_id = "4bf92f3577b34da6a3ce929d0e0e4736";
    let send = shop
        .acting_as("ann")
        .request(Method::POST, &format!("{chat}/messages"))
        .json(&json!({"text": "private"}));
    Answer::of(send.header("traceparent", format!("00-{trace_id}-00f067aa0ba902b7-00"))).await.expect(201);
    server.client(READ).get("/v1/users/ann/export").await.ok();
    shop.put("/v1/users/ann", json!({"banned_until": "2999-01-01T00:00:00Z"})).await.ok();
    shop.put("/v1/users/ann", json!({"banned_until": null})).await.ok();
    shop.post("/v1/users/ann/revoke", json!({})).await.expect(204);
    let cy = shop
        .post("/v1/auth/register", json!({"username": "cy", "password": "private words"}))
        .await
        .ok()["user"]
        .take();
    shop.put(&format!("/v1/users/{}/password", cy.as_str().unwrap()), json!({"password": "private again"}))
        .await
        .expect(204);
    let replay = |dry_run| json!({"destination": "push", "conversation_id": "order", "dry_run": dry_run});
    for dry_run in [true, false] {
        admin.post("/admin/v1/outbox/replay", replay(dry_run)).await.ok();
    }
    admin.post("/admin/v1/outbox/discard", json!({"ids": ["1"]})).await.ok();
    shop.delete(&format!("{chat}?purge=true")).await.expect(204);
    shop.delete("/v1/users/ann").await.expect(202);
    // What is refused is not logged, and neither is what users do by themselves.
    shop.delete("/v1/users/nobody").await.refused(404, "user_not_found");
    shop.post("/v1/users/bo/tokens", json!({"ttl_seconds": 0})).await.invalid("ttl_seconds");
    server.user("bo").await.post("/v1/users/bo/revoke", json!({})).await.expect(204);

    let mut log = actions(&server, "").await;
    log.reverse();
    let route = "POST /v1/conversations/{c}/messages";
    let expected = json!([
        {"key": "shop", "action": "token.mint", "user": "ann"},
        {"action": "user.act_as", "user": "ann", "conversation_id": "order", "route": route, "trace_id": trace_id},
        {"key": "support", "action": "user.export", "user": "ann"},
        {"action": "user.ban", "user": "ann"},
        {"action": "user.unban", "user": "ann"},
        {"action": "user.revoke", "user": "ann"},
        {"action": "user.register", "user": cy},
        {"action": "password.reset", "user": cy},
        {"key": "admin", "action": "outbox.replay", "conversation_id": "order", "user": null},
        {"key": "admin", "action": "outbox.discard"},
        {"action": "conversation.purge", "conversation_id": "order"},
        {"action": "user.erase", "user": "ann"},
    ]);
    assert_has(&json!(log), expected);
    assert!(log.iter().all(|entry| entry["at"].is_string() && !entry.to_string().contains("private")));
    for (query, count) in [("key=admin", 2), ("user=ann", 7), ("key=shop&user=ann", 6), ("key=", 0)] {
        assert_eq!(actions(&server, query).await.len(), count, "{query}");
    }
}

#[tokio::test]
async fn nothing_happens_without_its_entry_and_old_entries_are_deleted() {
    let mut server = with_keys(&[("RETENTION__INTERVAL_SECONDS", "0.1")]).await;
    let (ann, _, chat) = server.chatting().await;
    let system = server.system();
    server.store.execute("ALTER TABLE actions RENAME TO elsewhere").await;
    for answer in [
        system.post("/v1/users/ann/tokens", json!({})).await,
        system.acting_as("ann").send(&chat, json!({"text": "hi"})).await,
        system.get("/v1/users/ann/export").await,
        system.put("/v1/users/ann", json!({"banned_until": "2999-01-01T00:00:00Z"})).await,
        system.delete("/v1/users/ann").await,
        system.delete(&format!("{chat}?purge=true")).await,
    ] {
        answer.refused(500, "internal");
    }
    server.store.execute("ALTER TABLE elsewhere RENAME TO actions").await;
    assert_eq!(ann.say(&chat, "still here").await["seq"], 2);

    let as_ann = system.acting_as("ann");
    futures_util::future::join_all((0..300).map(async |_| as_ann.get("/v1/me").await.ok())).await;
    system.post("/v1/users/bo/tokens", json!({})).await.expect(201);
    server.crash_and_restart().await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM actions").await, 301);
    server.store.execute("UPDATE actions SET created_at = 0 WHERE user_id = 'ann'").await;
    server.store.execute("DELETE FROM leases").await;
    eventually("the old entries to go", async || actions(&server, "").await.len() == 1).await;
}

#[tokio::test]
async fn a_bad_key_is_refused_at_the_start_without_being_quoted() {
    let store = Store::sqlite();
    let key = "a-planted-key-that-is-long-enough-01";
    for (keys, cause) in [
        (json!([{"name": "a", "key": "planted", "scope": "read"}]), "at least 32 bytes"),
        (json!([{"name": "a", "key": key, "scope": key}]), "must be read, backend or admin"),
        (json!([{"name": "a", "key": key}]), "missing field `scope`"),
        (json!([{"name": "a b", "key": key, "scope": "read"}]), "each `name`"),
        (json!([{"name": "a", "key": ADMIN_KEY, "scope": "read"}]), "must differ"),
        (json!([key]), "wrong type"),
        (json!(key), "quotes"),
    ] {
        let error = finish(store.command().env("TIDINGS_API_KEYS", keys.to_string())).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("planted"), "{error}");
    }
}
