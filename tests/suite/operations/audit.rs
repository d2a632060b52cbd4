//! The audit reports each kind of damage, and reports nothing on a healthy system.

use std::cell::Cell;

use futures_util::future::join_all;

use crate::support::*;

const SEARCH: (&str, &str) = ("SEARCH__ENABLED", "true");

/// The log is the creation, three messages and an edit of the last. Bo's sixth entry is a private event.
async fn populate(server: &Server) -> Socket {
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = server
        .system()
        .create(json!({"id": "order-17", "kind": "group", "owner": "ann", "members": ["bo"]}))
        .await;
    let mut phone = bo.connect("phone").await;
    for text in ["one", "two", "three"] {
        ann.say(&chat, text).await;
    }
    ann.patch(&format!("{chat}/messages/4"), json!({"text": "four"})).await.ok();
    bo.mark_read(&chat, 4).await.expect(204);
    phone.events(5).await;
    phone.ack(4).await;
    server.await_device("bo", "phone", "unacked", json!(2)).await;
    server.await_drained().await;
    assert_eq!(json!(server.audit().await), json!([]));
    phone
}

#[tokio::test]
async fn each_kind_of_damage_in_sql_is_named_with_its_place() {
    let server = Server::with(&[SEARCH]).await;
    let _phone = populate(&server).await;
    let event = |kind, seq| json!({"kind": kind, "conversation_id": "order-17", "seq": seq});
    let entry = |kind, user, user_seq| json!({"kind": kind, "user": user, "user_seq": user_seq});
    let missing = |n| json!({"kind": "not_in_timeline", "conversation_id": "order-17", "seq": n, "user": "bo", "user_seq": n});
    let sound = [(1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (1, 0)];
    for (index, damaged, expected) in [
        (2, (0, 0), json!([missing(3), entry("timeline_gap", "bo", 3)])),
        (0, (0, 0), json!([missing(1), entry("timeline_gap", "bo", 1)])),
        (1, (1, 3), json!([missing(2)])),
    ] {
        let mut tail = sound;
        tail[index] = damaged;
        server.store.set_tail(2, &tail).await;
        assert_has(&json!(server.audit().await), expected);
    }
    server.store.set_tail(2, &sound).await;
    // Rows are damaged by moving them aside, so that each can be put back.
    for (table, column, rows, by, expected) in [
        (
            "events",
            "seq",
            "seq % 100 = 3",
            100,
            json!([
                event("log_gap", 3),
                event("log_past_head", 103),
                entry("timeline_dangling", "ann", 3),
                entry("timeline_dangling", "bo", 3)
            ]),
        ),
        ("events", "type", "seq = 2", 98, json!([event("event_unreadable", 2)])),
        ("conversation_heads", "conversation_key", "1 = 1", 100, json!([event("log_past_head", 5)])),
        (
            "timeline_heads",
            "user_key",
            "user_key % 100 = 1",
            100,
            (1..=5)
                .map(|n| json!({"kind": "not_in_timeline", "seq": n, "user": "ann", "user_seq": n}))
                .collect(),
        ),
        ("private_events", "user_seq", "1 = 1", 100, json!([entry("timeline_dangling", "bo", 6)])),
        ("conversation_heads", "last_seq", "1 = 1", 1, json!([event("log_gap", 6)])),
        ("conversation_heads", "last_seq", "1 = 1", -1, json!([event("log_past_head", 5)])),
        ("timeline_heads", "head", "user_key = 1", -1, json!([entry("timeline_past_head", "ann", 5)])),
        (
            "devices",
            "acked",
            "1 = 1",
            3,
            json!([{"kind": "cursor_past_head", "user": "bo", "device": "phone"}]),
        ),
        ("search_documents", "seq", "seq % 100 = 2", 100, json!([event("not_indexed", 2)])),
        ("search_documents", "version", "seq = 4", -1, json!([event("index_stale", 4)])),
        ("search_documents", "version", "seq = 3", 9, json!([event("index_wrong", 3)])),
    ] {
        let shift = async |by: i64| {
            server.store.execute(&format!("UPDATE {table} SET {column} = {column} + {by} WHERE {rows}")).await
        };
        shift(by).await;
        assert_has(&json!(server.audit().await), expected);
        shift(-by).await;
    }
    assert!(server.run("audit").await.unwrap().ends_with(": 0 violations.\n"));

    server.store.execute("UPDATE search_documents SET terms = 'other' WHERE seq = 2").await;
    server.store.execute("UPDATE events SET recipients = x'ff' WHERE seq = 5").await;
    server.store.execute("UPDATE events SET data = 'no JSON' WHERE seq = 1").await;
    let expected =
        json!([event("event_unreadable", 5), event("event_unreadable", 1), event("index_wrong", 2)]);
    let audit = server.system().post("/admin/v1/audit", json!({})).await.ok();
    assert_has(&audit, json!({"ok": false, "violations": expected, "next": null}));
    assert!(server.run("audit").await.unwrap_err().contains("the audit found damage"));
    server.run("reindex").await.unwrap();
    assert_eq!(pluck(&server.audit().await, "/seq"), json!([5, 1]));
}

#[tokio::test]
async fn a_ledger_that_is_ahead_of_its_cursor_or_its_timeline_is_named() {
    let server = Server::start().await;
    let _phone = populate(&server).await;
    server.store.execute("UPDATE devices SET acked = 3").await;
    server.store.execute("UPDATE timeline_heads SET head = 5 WHERE user_key = 2").await;
    let of_phone =
        |kind, user_seq| json!({"kind": kind, "user": "bo", "device": "phone", "user_seq": user_seq});
    let expected = json!([{"kind": "timeline_past_head"}, of_phone("ledger_past_cursor", 4), of_phone("ledger_past_head", 6)]);
    assert_has(&json!(server.audit().await), expected);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn ghosts_and_orphans_in_redis_are_named_and_a_redis_that_is_away_is_skipped_in_view() {
    let mut redis = Service::redis().await;
    let server = Server::on(Store::mysql().await, &[("REDIS_URL", &redis.url())]).await;
    let _phone = populate(&server).await;
    let mut keys = redis.ask::<Vec<String>>(&["KEYS", "*:ledger:*"]).await;
    keys.sort();
    let [due, events] = &keys[..] else { panic!("{keys:?}") };
    redis.ask::<()>(&["ZADD", due, "1", "3"]).await;
    redis.ask::<()>(&["HSET", events, "3", "x"]).await;
    redis.ask::<()>(&["ZREM", due, "5"]).await;
    redis.ask::<()>(&["HDEL", events, "6"]).await;
    let found = |kind, user_seq| json!({"kind": kind, "device": "phone", "user_seq": user_seq});
    let expected = json!([found("ledger_ghost", 3), found("ledger_orphan", 5), found("ledger_orphan", 6)]);
    assert_has(&json!(server.audit().await), expected);

    redis.kill().await;
    let audit = server.system().post("/admin/v1/audit", json!({})).await.ok();
    assert_has(&audit, json!({"ok": false, "violations": [], "next": null}));
    assert!(audit["skipped"]["ledgers"].as_str().unwrap().contains("Redis"));
    assert!(server.run("audit").await.unwrap_err().contains("incomplete"));
}

#[tokio::test]
async fn a_job_that_is_still_to_run_is_no_damage() {
    let server = Server::with(&[SEARCH, ("OUTBOX__LEASE_SECONDS", "600")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let indexing = server.arm("job.before_work.search", Fault::Pause);
    ann.say(&chat, "late").await;
    indexing.reached().await;
    assert_eq!(json!(server.audit().await), json!([]));
    server.store.execute("UPDATE outbox SET state = 4 WHERE destination = 'search'").await;
    assert_eq!(pluck(&server.audit().await, "/kind"), json!(["not_indexed"]));
}

#[tokio::test]
async fn traffic_and_retention_raise_no_alarm() {
    let retention = [("RETENTION__TIMELINE_SECONDS", "0.3"), ("RETENTION__INTERVAL_SECONDS", "0.05"), SEARCH];
    let server = Server::with(&retention).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let done = Cell::new(false);
    let traffic = async {
        for _ in 0..60 {
            let mut phone = bo.connect("phone").await;
            let route = format!("{chat}/messages/{}", ann.say(&chat, "one").await["seq"]);
            ann.patch(&route, json!({"text": "two"})).await.ok();
            bo.put(&format!("{route}/reactions/ok"), json!({})).await.expect(204);
            phone.send(json!({"type": "ack", "user_seq": phone.ready["after"]})).await;
        }
        done.set(true);
    };
    let audits = async {
        while !done.get() {
            assert_eq!(json!(server.audit().await), json!([]));
        }
    };
    tokio::join!(traffic, audits);
    eventually("retention", async || {
        server.store.number("SELECT MAX(head - expired) FROM timeline_heads").await == 0
    })
    .await;
    assert_eq!(json!(server.audit().await), json!([]));
}

#[tokio::test]
async fn an_audit_in_parts_checks_what_a_whole_one_does() {
    let server = Server::start().await;
    let system = server.system();
    let members = Vec::from_iter((0..99).map(|n| format!("u{n}")));
    let chat = system.create(json!({"kind": "group", "owner": "ann", "members": members})).await;
    for _ in 0..5 {
        join_all((0..20).map(|_| system.say(&chat, "x"))).await;
    }
    server.store.set_tail(100, &[(1, 97), (1, 98), (1, 99), (1, 100)]).await;
    let whole = system.post("/admin/v1/audit", json!({})).await.ok();
    assert_eq!(server.metric("tidings_audit_losses_total").await, 2);
    assert_eq!(
        (&whole["checked"], pluck(whole["violations"].as_array().unwrap(), "/user_seq")),
        (&json!(101 + 10_100), json!([101, 101]))
    );

    let mut parts = Vec::new();
    let mut query = "limit=1".to_owned();
    loop {
        parts.push(system.post(&format!("/admin/v1/audit?{query}"), json!({})).await.ok());
        let Some(cursor) = parts.last().unwrap()["next"].as_str() else { break };
        query = format!("limit=1&cursor={cursor}");
    }
    let checked = parts.iter().map(|part| part["checked"].as_u64().unwrap());
    assert!(checked.clone().all(|count| count <= 4096) && whole["checked"] == checked.sum::<u64>());
    let violations: Value =
        parts.iter().flat_map(|part| part["violations"].as_array().unwrap().clone()).collect();
    assert_eq!(violations, whole["violations"]);

    server
        .store
        .execute("UPDATE timeline_blocks SET through_seq = 128 WHERE user_key = 7 AND through_seq = 32")
        .await;
    let kinds = pluck(&server.audit().await, "/kind");
    let count = |kind: &str| kinds.as_array().unwrap().iter().filter(|found| *found == kind).count();
    assert_eq!(["not_in_timeline", "timeline_gap", "timeline_past_head"].map(count), [33, 33, 1]);

    system.post("/admin/v1/audit?cursor=x", json!({})).await.invalid("cursor");
    system.post("/admin/v1/audit?limit=0", json!({})).await.invalid("limit");
    server.store.execute("UPDATE conversation_heads SET last_seq = 9000000000000000000").await;
    assert!(server.run("audit").await.unwrap_err().contains("stopped early: there are too many violations"));
}
