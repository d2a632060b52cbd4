//! The system's list of conversations, and the filter on metadata.

use crate::support::*;

async fn ids(client: &Client, query: &str) -> Value {
    pluck(&client.list(&format!("/v1/conversations?limit=2&{query}")).await, "/id")
}

fn having(json: &str) -> String {
    format!("metadata={}", escaped(json))
}

#[tokio::test]
async fn the_system_finds_conversations_by_member_kind_tenant_and_metadata() {
    let server = Server::start().await;
    let system = server.system();
    for body in [
        r#"{"id":"d","kind":"group","members":["ann","bo"],"metadata":{"state":"open","n":1,"vip":true,"tags":["a"]}}"#,
        r#"{"id":"c","kind":"direct","members":["ann","cy"],"metadata":{"state":"open","n":1.0,"note":null}}"#,
        r#"{"id":"b","kind":"channel","members":["bo"],"metadata":{"state":"Open","n":"1","big":12345678901234567891}}"#,
        r#"{"id":"a","kind":"group","members":["eve"],"tenant":"acme","metadata":{"state":"open","é'%":"\"\u00e9"}}"#,
        r#"{"id":"gone","kind":"group","members":["ann"],"metadata":{"state":"open"}}"#,
    ] {
        system.post_raw("/v1/conversations", body).await.expect(201);
    }
    system.delete("/v1/conversations/gone").await.expect(204);
    system.say(&Conversation { id: "d".into() }, "the latest").await;
    let open = having(r#"{"state":"open"}"#);
    for (query, expected) in [
        (String::new(), "a b c d"),
        ("kind=group".into(), "a d"),
        ("tenant=acme".into(), "a"),
        ("tenant=&kind=group".into(), "d"),
        ("member=ann".into(), "d c"),
        ("member=ann&order=id".into(), "c d"),
        ("member=bo&kind=channel".into(), "b"),
        ("member=nobody".into(), ""),
        (open.clone(), "a c d"),
        (format!("{open}&order=id&kind=group"), "a d"),
        (format!("{open}&member=bo"), "d"),
        (having(r#"{"n":1e0, "state":"op\u0065n"}"#), "c d"),
        (having(r#"{"n":"1"}"#), "b"),
        (having(r#"{"vip":true}"#), "d"),
        (having(r#"{"note":null}"#), "c"),
        (having(r#"{"big":12345678901234567891}"#), "b"),
        (having(r#"{"big":12345678901234567890}"#), ""),
        (having(r#"{"é'%":"\"é"}"#), "a"),
        (having("{}"), "a b c d"),
    ] {
        assert_eq!(ids(&system, &query).await, json!(Vec::from_iter(expected.split_whitespace())), "{query}");
    }
    let listed = system.get("/v1/conversations?member=ann").await.items().remove(0);
    assert!(listed["last_message"]["text"] == "the latest" && listed.get("me").is_none());

    let ann = server.user("ann").await;
    system.patch("/v1/conversations/d", json!({"metadata": {"state": "closed"}})).await.ok();
    assert_eq!(
        (ids(&ann, &open).await, ids(&ann, &having(r#"{"state":"closed"}"#)).await),
        (json!(["c"]), json!(["d"]))
    );
    for query in ["member=bo", "tenant=acme"] {
        ann.get(&format!("/v1/conversations?{query}")).await.forbidden("role");
    }
    let too_many = Value::from_iter((0..17).map(|field| (field.to_string(), 1))).to_string();
    for (query, cause) in [
        (having(r#"{"tags":["a"]}"#), "\"tags\" must be a string"),
        (having("state=open"), "JSON object"),
        (having(""), "JSON object"),
        (having("[]"), "JSON object"),
        (having(&too_many), "at most 16"),
        ("member=".into(), "member"),
        ("unread=true".into(), "Tidings-User"),
        ("order=last_message".into(), "needs `member`"),
    ] {
        system.get(&format!("/v1/conversations?{query}")).await.invalid(cause);
    }
}

/// Stores conversations as version 0.1.0 would have, with no terms for their metadata.
async fn store_unindexed(store: &Store, count: usize) {
    let numbers = Store::numbers(count);
    let metadata =
        r#"CASE WHEN n % 2 = 0 OR n % 1000 = 999 THEN '{"side":"left"}' ELSE '{"side":"right"}' END"#;
    let id = store.pick("'c' || (90000 - n)", "CONCAT('c', 90000 - n)");
    store
        .execute(&format!(
            "INSERT INTO conversations (conversation_key, conversation_id, kind, history, posting, member_count, creator_key, created_at, metadata) \
             SELECT n + 1, {id}, 2 + n % 2, 1, 1, 0, 0, 0, {metadata} FROM {numbers}"
        ))
        .await;
    store
        .execute(&format!(
            "INSERT INTO conversation_heads (conversation_key, last_seq, last_message_seq, active_at, member_version, senders) \
             SELECT n + 1, 0, 0, 0, 0, x'0100' FROM {numbers}"
        ))
        .await;
    store.execute("INSERT INTO server_state VALUES ('stale_metadata', '0')").await;
}

#[tokio::test]
async fn older_conversations_are_indexed_through_a_crash_and_two_common_filters_miss_nothing() {
    let mut server = Server::alone(&[]).await;
    let system = server.system();
    let left = having(r#"{"side":"left"}"#);
    let paused = server.arm("stale_metadata.after_step", Fault::Pause);
    store_unindexed(&server.store, 5000).await;
    paused.reached().await;
    system.get(&format!("/v1/conversations?{left}")).await.refused(503, "unavailable").naming("indexed");
    server.kill().await;
    drop(paused);
    server.launch().await;
    server.await_upgraded().await;

    // Half are channels and half are on the left, but only five are both.
    let both = json!(["c85001", "c86001", "c87001", "c88001", "c89001"]);
    assert_eq!(ids(&system, &format!("{left}&kind=channel")).await, both);
    assert_eq!(ids(&system, &format!("{left}&kind=channel&order=id")).await, both);
    for order in ["", "&order=id"] {
        assert_eq!(system.list(&format!("/v1/conversations?limit=200&{left}{order}")).await.len(), 2505);
    }
}
