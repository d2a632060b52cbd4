//! The database is unreachable, hung, or locked by another process.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::support::*;

/// Promised by the API, so this is a bound and not a measurement.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

async fn sends_fail_in_time_and_then_recover(hang: bool) {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;
    let body = |n: usize| json!({"text": n.to_string(), "client_id": n.to_string()});

    let outage = if hang { server.store.hang().await } else { server.store.cut().await };
    let started = Instant::now();
    socket.post(&chat, "r", body(9)).await;
    let newcomer = server.client(&token_for("new", 60.0));
    let (answers, frame, first_seen, created) = tokio::join!(
        join_all((0..5).map(|n| ann.send(&chat, body(n)))),
        socket.frame(),
        newcomer.send(&chat, body(0)),
        ann.post("/v1/conversations", json!({"kind": "group"})),
    );
    assert!(started.elapsed() < ANSWER_WITHIN);
    for answer in answers.iter().chain([&first_seen, &created]) {
        answer.refused(503, "unavailable");
    }
    assert_has(&frame, json!({"type": "error", "ref": "r", "code": "unavailable", "retry_after": 1}));
    server.client("").get("/healthz").await.ok();

    drop(outage);
    for n in 0..5 {
        eventually("a send to succeed", async || ann.send(&chat, body(n)).await.status < 300).await;
    }
    let history = bo.history(&chat).await;
    // A send that was answered `unavailable` may still have committed, so the order is open. The count is not.
    for n in 0..5 {
        assert_eq!(history.iter().filter(|message| message["text"] == body(n)["text"]).count(), 1);
    }
    assert_eq!(pluck(&socket.follow(history.len()).await, "/data/message"), json!(history));
    server.await_drained().await;
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn with_the_database_hung_sends_answer_unavailable_in_time_and_recover_with_no_restart() {
    sends_fail_in_time_and_then_recover(true).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn with_the_database_away_sends_answer_unavailable_in_time_and_recover_with_no_restart() {
    Store::mysql().await;
    sends_fail_in_time_and_then_recover(false).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn with_the_database_away_readiness_fails_reads_fail_closed_and_status_says_why() {
    let server = Server::on(Store::mysql().await, &[]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    ann.say(&chat, "this warms the cache").await;

    let outage = server.store.cut().await;
    let anyone = server.client("");
    let system = server.system();
    let messages = format!("{chat}/messages");
    let (ready, history, status) =
        tokio::join!(anyone.get("/readyz"), ann.get(&messages), system.get("/admin/v1/status"));
    ready.refused(503, "unavailable");
    history.refused(503, "unavailable");
    assert_has(
        &status.ok(),
        json!({"dependencies": {"database": {"kind": "mysql", "state": "down"}}, "outbox": null}),
    );
    let mut socket = ann.open().await;
    socket.send(json!({"type": "hello", "token": ann.token, "device": "d"})).await;
    socket.refused(1013, "unavailable").await;

    drop(outage);
    eventually("readiness", async || anyone.get("/readyz").await.status == 200).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_row_that_somebody_holds_fails_only_the_sends_that_need_it() {
    let server = Server::on(Store::mysql().await, &[]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let held = ann.group(&[&bo]).await;
    let free = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    for lock in [
        "UPDATE conversation_heads SET last_seq = last_seq WHERE conversation_key = 1",
        "UPDATE timeline_heads SET head = head WHERE user_key = 2",
    ] {
        let lock = server.store.hold(lock).await;
        for chat in [&held, &free, &held, &free] {
            socket.post(chat, "r", json!({"text": "x"})).await;
        }
        for expected in [json!("unavailable"), Value::Null, json!("unavailable"), Value::Null] {
            assert_eq!(socket.frame().await["code"], expected);
        }
        lock.rollback().await.unwrap();
        ann.say(&held, "free again").await;
    }
    // A send that was answered `unavailable` may have been in its last try as the lock went, so `held` is open.
    assert_eq!(ann.history(&free).await.len(), 4);
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_what_it_took_is_stored() {
    let server = Server::alone(&[("DATABASE__SEND_QUEUE", "4"), ("DATABASE__BATCH_ROWS", "1")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    let lock = server.store.hold("UPDATE conversation_heads SET last_seq = last_seq").await;
    for _ in 0..30 {
        socket.post(&chat, "r", json!({"text": "x"})).await;
    }
    assert_has(
        &socket.frame().await,
        json!({"code": "unavailable", "detail": "too many writes are waiting"}),
    );
    lock.rollback().await.unwrap();

    let mut stored = 0;
    for _ in 1..30 {
        stored += usize::from(socket.frame().await["type"] == "sent");
    }
    assert!(stored >= 4);
    assert_eq!(
        server.metric(r#"tidings_messages_failed_total{reason="overloaded"}"#).await,
        30 - stored as u64
    );
    assert_eq!(ann.history(&chat).await.len(), stored);
}
