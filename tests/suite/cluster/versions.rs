//! Replicas of different versions on one database, and the way back to an earlier release.

use nix::sys::signal::Signal;

use crate::support::*;

const FAR_FUTURE: i64 = 4_000_000_000_000;

async fn migrate_to(store: &Store, version: &str) -> Result<String, String> {
    finish(store.command().args(["migrate", "--to", version])).await
}

/// Every table's columns and indexes.
async fn schema(store: &Store) -> Vec<String> {
    let sqlite = "SELECT name || ' ' || COALESCE(sql, '') FROM sqlite_schema ORDER BY 1";
    let mysql = "SELECT CAST(CONCAT_WS(' ', table_name, column_name, column_type, column_key) AS CHAR) \
                 FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY 1";
    store.tuples(store.pick(sqlite, mysql)).await
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_feature_answers_503_until_the_last_replica_that_lacks_it_has_gone() {
    let store = Store::mysql().await;
    finish(store.command().arg("migrate")).await.unwrap();
    // No release is below level 1, which every present event type needs.
    store.execute(&format!("INSERT INTO replicas VALUES ('old', '0.0.9', 0, 0, 0, {FAR_FUTURE}, 0)")).await;
    let server = Server::on(store.clone(), &[("OUTBOX__LEASE_SECONDS", "1")]).await;
    let ann = server.user("ann").await;
    let create = async || ann.post("/v1/conversations", json!({"kind": "group"})).await;
    create()
        .await
        .refused(503, "unavailable")
        .naming("conversation.created cannot be used while a replica of an older");
    let levels = json!({"feature_level": 0, "replicas": [{"feature_level": 0}, {"feature_level": 9}]});
    assert_has(&server.status().await, levels);
    assert_eq!(store.number("SELECT COUNT(*) FROM conversations").await, 0);

    store.execute("UPDATE replicas SET expires_at = 1 WHERE replica_id = 'old'").await;
    eventually("the feature", async || create().await.status == 201).await;
    assert_eq!(server.status().await["feature_level"], 9);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn what_an_older_replica_would_not_enforce_waits_until_it_has_gone() {
    let store = Store::mysql().await;
    finish(store.command().arg("migrate")).await.unwrap();
    store.execute(&format!("INSERT INTO replicas VALUES ('old', '0.1.0', 0, 0, 0, {FAR_FUTURE}, 1)")).await;
    let settings = [
        ("OUTBOX__LEASE_SECONDS", "1"),
        ("RETENTION__MESSAGE_SECONDS", "60"),
        ("RETENTION__INTERVAL_SECONDS", "0.2"),
    ];
    let server = Server::on(store.clone(), &settings).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "old").await;
    store.age("seq <= 2", "1 = 0").await;
    let system = server.system();
    for answer in [
        system.put("/v1/users/cy", json!({"tenant": "acme"})).await,
        server.client_in("acme", "di").get("/v1/me").await,
        ann.patch(&chat, json!({"message_ttl_seconds": 5})).await,
        system.delete(&format!("{chat}?purge=true")).await,
        system.patch(&chat, json!({"slow_mode_seconds": 5})).await,
        system.put(&format!("{chat}/bans/bo"), json!({})).await,
        ann.put("/v1/contacts/bo", json!({})).await,
        ann.send(&chat, json!({"streaming": true})).await,
        ann.send(&chat, json!({"forward": {"conversation_id": chat.id, "seq": 2}})).await,
    ] {
        answer.refused(503, "unavailable").naming("older version");
    }
    assert_eq!((ann.history(&chat).await.len(), store.number("SELECT COUNT(*) FROM users").await), (1, 2));

    store.execute("UPDATE replicas SET expires_at = 1 WHERE replica_id = 'old'").await;
    eventually("the old message to expire", async || ann.history(&chat).await.is_empty()).await;
    system.put("/v1/users/cy", json!({"tenant": "acme"})).await.ok();
}

#[tokio::test]
async fn tenants_and_expiring_messages_stand_in_the_way_of_a_rollback() {
    for (body, obstacle) in
        [(json!({"tenant": "acme"}), "tenants"), (json!({"message_ttl_seconds": 60}), "messages that expire")]
    {
        let mut server = Server::start().await;
        let mut body = body;
        body["kind"] = json!("group");
        server.system().create(body).await;
        server.stop().await;
        let error = migrate_to(&server.store, "0.1.0").await.unwrap_err();
        assert!(error.contains(obstacle), "{error}");
    }
}

#[tokio::test]
async fn a_replica_that_the_others_have_left_behind_stops_and_does_not_start() {
    let mut server = Server::alone(&[("OUTBOX__LEASE_SECONDS", "1")]).await;
    server.store.execute("UPDATE server_state SET value = '99' WHERE name = 'feature_level'").await;
    assert_eq!(server.exited().await.code(), Some(1));
    assert!(server.log().contains("features that this version lacks"));
    assert!(finish(&mut server.command()).await.unwrap_err().contains("features that this version lacks"));
}

#[tokio::test]
async fn events_of_a_later_version_pass_through_blank_and_stand_in_the_way_of_a_rollback() {
    let hooks = Hooks::start().await;
    let mut server =
        Server::with(&[("WEBHOOKS", &json!([hooks.setting("app", &["message.pinned"])]).to_string())]).await;
    let (ann, bo, chat) = server.chatting().await;
    ann.patch(&chat, json!({"name": "only for later versions"})).await.ok();
    bo.patch(&format!("{chat}/settings"), json!({"muted": true})).await.ok();
    server.await_drained().await;
    server.store.execute("UPDATE events SET type = 900 WHERE seq = 2").await;
    server.store.execute("UPDATE private_events SET type = 901").await;
    // Their jobs run again, as if this version had claimed them.
    server.store.execute("UPDATE outbox SET state = 1, due_at = 0, lease_owner = NULL").await;
    server.await_drained().await;
    ann.say(&chat, "after").await;

    let unknown = json!({"type": "unknown", "data": {}});
    let expected = json!([{"type": "conversation.created"}, unknown, unknown, {"type": "message.created"}]);
    assert_has(&json!(bo.timeline().await), expected.clone());
    assert_has(&json!(bo.hello(json!({"device": "phone", "after": 0})).await.follow(4).await), expected);
    assert_has(&bo.events(&chat).await[1], unknown);
    server.await_drained().await;
    assert_eq!(json!(server.audit().await), json!([]));

    server.stop().await;
    let before = schema(&server.store).await;
    let error = migrate_to(&server.store, "0.1.0").await.unwrap_err();
    assert!(error.contains("event types that version 0.1.0 cannot read"), "{error}");
    assert_eq!(schema(&server.store).await, before);
}

#[tokio::test]
async fn going_down_gives_the_earlier_schema_and_coming_back_loses_nothing() {
    let hooks = Hooks::start().await;
    let store = Store::new().await;
    assert!(migrate_to(&store, "0.1.0").await.unwrap_err().contains("there is no data"));
    let mut server = Server::on(store.clone(), &Scene::settings(&Scene::webhooks(&hooks))).await;
    let (scene, held) = Scene::plant(&server, &hooks).await;
    let error = migrate_to(&store, "0.1.0").await.unwrap_err();
    assert!(error.contains(store.pick("another tidings process", "stop them first")), "{error}");
    server.kill().await;
    drop(held);
    assert!(migrate_to(&store, "0.0.1").await.unwrap_err().contains("expected a release (0.1.0"));

    eventually("the lease to run out", async || migrate_to(&store, "0.1.0").await.is_ok()).await;
    assert!(migrate_to(&store, "1").await.unwrap().contains("schema version 1"));
    let released = Store::new().await;
    std::fs::create_dir(released.data_dir()).unwrap();
    std::fs::write(released.data_dir().join("tidings.db"), "").unwrap();
    let initial = store.pick(
        include_str!("../../../migrations/sqlite/0001_initial.sql"),
        include_str!("../../../migrations/mysql/0001_initial.sql"),
    );
    released.execute(initial).await;
    let mut found = schema(&store).await;
    found.retain(|part| !part.starts_with("tidings_migrations"));
    assert_eq!(found, schema(&released).await);

    let hooks = Hooks::start().await;
    let server = Server::on(store, &Scene::settings(&Scene::webhooks(&hooks))).await;
    scene.assert_whole(&server, &hooks).await;
    scene.assert_resumes(&server).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_rollback_on_mysql_that_is_killed_half_way_can_be_finished_or_turned_round() {
    let mut server = Server::on(Store::mysql().await, &[]).await;
    server.stop().await;
    let store = server.store.clone();
    let latest = schema(&server.store).await;
    for (kills, then) in [(4, "5"), (19, "5"), (28, "5"), (37, "5"), (43, "5"), (6, "1")] {
        for _ in 0..kills {
            let _abort = server.arm("migrate.after_undoing_a_statement", Fault::Abort);
            finish(server.command().args(["migrate", "--to", "1"])).await.unwrap_err();
        }
        assert_ne!(schema(&store).await, latest);
        migrate_to(&store, then).await.unwrap();
        assert_eq!(store.number("SELECT MAX(version) FROM tidings_migrations").await.to_string(), then);
        finish(store.command().arg("migrate")).await.unwrap();
        assert_eq!(schema(&store).await, latest);
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_replica_that_was_frozen_through_a_rollback_exits_and_undoes_nothing() {
    let mut server = Server::on(Store::mysql().await, &[("OUTBOX__LEASE_SECONDS", "1")]).await;
    let store = server.store.clone();
    let epoch = server.status().await["epoch"].take();
    server.signal(Signal::SIGSTOP);
    eventually("its lease to run out", async || migrate_to(&store, "0.1.0").await.is_ok()).await;
    server.signal(Signal::SIGCONT);
    assert_eq!(server.exited().await.code(), Some(1));
    assert!(server.log().contains("run the older version") && !server.log().contains("lost commits"));
    assert_eq!(store.number("SELECT MAX(version) FROM tidings_migrations").await, 1);
    server.launch().await;
    assert_eq!(server.status().await["epoch"], epoch);
}
