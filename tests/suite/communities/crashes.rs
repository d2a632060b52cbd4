//! A purge, a report, a forward, an invite and a contact, each through a crash.

use reqwest::Method;

use super::*;

#[tokio::test]
async fn a_purge_carries_on_after_each_crash_with_one_event_for_each_thousand_messages() {
    let mut server = Server::alone(&[("OUTBOX__LEASE_SECONDS", "1")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let old = |n: usize| json!({"client_id": n.to_string(), "sender": if n == 0 { "ann" } else { "spam" }, "text": "buy", "created_at": "2021-01-01T00:00:00Z"});
    for batch in Vec::from_iter((0..=2500).map(old)).chunks(1000) {
        server.system().post(&format!("{chat}/import"), json!({"messages": batch})).await.ok();
    }
    // Ann's message is further back than the first scan of the log reaches.
    assert_eq!(bo.seqs(&chat, "sender=ann").await, (json!([3]), false));
    let before = bo.timeline().await.len();

    let held = server.arm("purge.before_commit", Fault::Pause);
    ann.put(&format!("{chat}/bans/spam"), json!({"purge": true})).await.expect(204);
    held.reached().await;
    server.kill().await;
    drop(held);
    server.store.execute("DELETE FROM leases").await;
    let held = server.arm("purge.after_step", Fault::Pause);
    server.launch().await;
    held.reached().await;
    assert_eq!(ann.get(&format!("{chat}/bans")).await.items()[0]["purging"], true);
    assert_eq!(server.store.number("SELECT COUNT(*) FROM events WHERE type < 0").await, 1000);
    server.kill().await;
    drop(held);
    server.store.execute("DELETE FROM leases").await;
    server.launch().await;

    await_purged(&server).await;
    assert_eq!(pluck(&bo.timeline().await[before..], "/type"), json!(vec!["messages.purged"; 3]));
    assert_eq!(
        (bo.seqs(&chat, "").await, &bo.get(&chat).await.ok()["last_message"]["seq"]),
        ((json!([3]), false), &json!(3))
    );
    server.await_drained().await;
    assert_eq!(server.audit().await, [""; 0]);
}

#[tokio::test]
async fn a_request_that_is_repeated_after_a_crash_takes_effect_once_and_is_delivered() {
    let hooks = Hooks::start().await;
    let webhooks = json!([hooks.setting("app", &["report.created"])]).to_string();
    let mut server = Server::alone(&[
        ("OUTBOX__LEASE_SECONDS", "2"),
        ("SEARCH__ENABLED", "true"),
        ("RETENTION__INTERVAL_SECONDS", "0.2"),
        ("WEBHOOKS", &webhooks),
        ("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "1"),
    ])
    .await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let cy = server.user("cy").await;
    let message = spam.share(&chat, "a file").await;
    let code = invite(&ann, &chat, json!({"max_uses": 1})).await;
    let mut forward = forward_of(&message);
    forward["client_id"] = json!("f");
    for (point, user, method, route, body, status) in [
        ("change.after_commit", &cy, Method::POST, format!("{code}/accept"), json!({}), 200),
        ("contact.after_commit", &cy, Method::PUT, "/v1/contacts/bo".to_owned(), json!({}), 204),
        (
            "change.after_commit",
            &bo,
            Method::POST,
            format!("{chat}/messages/2/reports"),
            json!({"reason": "spam"}),
            200,
        ),
        ("file.after_copy", &bo, Method::POST, format!("{chat}/messages"), forward, 201),
    ] {
        let request = || user.request(method.clone(), &route).json(&body);
        let armed = server.arm(point, Fault::Abort);
        assert!(Answer::try_of(request()).await.is_err());
        server.aborted().await;
        drop(armed);
        server.launch().await;
        Answer::of(request()).await.expect(status);
    }
    assert_has(&hooks.await_taken(1).await[0], json!({"type": "report.created", "actor": "bo"}));
    assert_eq!(told(&bo, "contact.updated").await, json!([{"user": "cy", "state": "incoming"}]));
    assert_has(&ann.get(&chat).await.ok(), json!({"member_count": 4, "last_seq": 4}));
    // The copy that the crash left behind has a row, and so is collected.
    assert_eq!(server.store.uploads().len(), 4);
    server.store.execute("UPDATE files SET collect_at = 1 WHERE collect_at IS NOT NULL").await;
    eventually("the stray copy to go", async || server.store.uploads().len() == 3).await;
    server.await_drained().await;
    assert_eq!((hooks.taken().len(), server.audit().await), (1, Vec::new()));
}
