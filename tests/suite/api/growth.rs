//! Conversations and histories too large for one statement, and records that must not grow for ever.
//!
//! The bulk of each is written with SQL, since sending it would take minutes.

use crate::support::*;

const OFTEN: (&str, &str) = ("RETENTION__INTERVAL_SECONDS", "0.1");

/// Appends events of this type by the user with this key, to the first conversation. They go into no timeline.
async fn append(store: &Store, count: usize, kind: i64, actor: i64) {
    let last = store.number("SELECT last_seq FROM conversation_heads WHERE conversation_key = 1").await;
    let numbers = Store::numbers(count);
    let seq = format!("{last} + 1 + n");
    let end = last + count as i64;
    let (about, data, last_message) = if kind == 1 {
        (&*seq, "NULL", end.to_string())
    } else {
        ("NULL", "'{}'", "last_message_seq".into())
    };
    store
        .execute(&format!(
            "INSERT INTO events (conversation_key, seq, type, actor_key, commit_id, created_at, message_seq, recipients, data, text) \
             SELECT 1, {seq}, {kind}, {actor}, 1, 1, {about}, x'0100', {data}, 'bulk' FROM {numbers}; \
             UPDATE conversation_heads SET last_seq = {end}, last_message_seq = {last_message} WHERE conversation_key = 1"
        ))
        .await;
}

#[tokio::test]
async fn a_large_channel_is_dissolved_at_once_and_cleared_away_through_a_crash() {
    let mut server =
        Server::alone(&[OFTEN, ("SEARCH__ENABLED", "true"), ("LIMITS__USER_CHANNELS", "1")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let store = server.store.clone();
    let chat = ann.create(json!({"kind": "channel", "members": ["bo"]})).await;
    ann.say(&chat, "secret").await;
    let file = ann.share(&chat, "a file").await["attachments"][0].take();
    bo.patch(&format!("{chat}/settings"), json!({"draft": "half a"})).await.ok();
    // Their keys and ids come first, so the real members and the real file are the last to go.
    store
        .execute(&format!(
            "INSERT INTO members (conversation_key, user_key, role, in_channel, joined_seq, first_seq, read_seq) \
             SELECT 1, -1 - n, 1, 1, 1, 1, 1 FROM {}; \
             INSERT INTO files (file_id, conversation_key, uploader_key, state, message_seq, name, content_type, size, created_at) \
             SELECT CONCAT('f', n), 1, 0, 2, 1, 'f', 'a/b', 0, 0 FROM {}",
            Store::numbers(7000),
            Store::numbers(4100)
        ))
        .await;
    let mut socket = bo.connect("phone").await;
    let pause = server.arm("dissolution.after_step", Fault::Pause);
    ann.delete(&chat).await.expect(204);
    assert_eq!(socket.event().await["type"], "conversation.dissolved");
    pause.reached().await;

    assert_eq!(store.number("SELECT COUNT(*) FROM members WHERE user_key > 0").await, 2);
    bo.get(&format!("{chat}/messages")).await.no_conversation();
    bo.send(&chat, json!({"text": "x"})).await.no_conversation();
    for list in ["conversations", "search?q=secret", "presence?user=ann"] {
        assert_eq!(bo.get(&format!("/v1/{list}")).await.items(), [Value::Null; 0], "{list}");
    }
    assert_eq!(bo.get("/v1/me/unread").await.ok()["messages"], 0);
    assert_eq!(bo.get("/v1/sync").await.ok()["channels"], json!({}));
    assert_eq!(pluck(&bo.timeline().await, "/data"), json!([{}, {}]));
    bo.get("/v1/users/ann").await.refused(404, "user_not_found");
    bo.download(&file).await.refused(404, "not_found");
    bo.create(json!({"kind": "channel"})).await;

    server.kill().await;
    drop(pause);
    store.execute("DELETE FROM leases").await;
    server.launch().await;
    let left = "SELECT (SELECT COUNT(*) FROM members WHERE conversation_key = 1) + (SELECT COUNT(*) FROM dissolutions) \
                + (SELECT COUNT(*) FROM files WHERE state <> 3)";
    eventually("the rest to go", async || store.number(left).await == 0).await;
}

#[tokio::test]
async fn history_pages_across_any_number_of_other_events() {
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let mut expected = Vec::new();
    for _ in 0..3 {
        let root = ann.say(&chat, "root").await["seq"].take();
        let reply = ann.send(&chat, json!({"text": "reply", "thread": root})).await.expect(201)["seq"].take();
        expected.extend([root, reply]);
        // Whole blocks of 64, so that the head's outline still fits.
        append(&server.store, 2048, 3, 0).await;
    }
    assert_eq!(ann.seqs(&chat, "").await, (json!(expected), false));
    assert_eq!(ann.seqs(&chat, "after=0").await, (json!(expected), false));
    assert_eq!(ann.seqs(&chat, "limit=3").await, (json!(expected[3..]), true));
    assert_eq!(ann.seqs(&chat, "limit=3&after=2").await, (json!(expected[1..4]), true));
    assert_eq!(ann.seqs(&chat, "limit=4&around=3000").await, (json!(expected[2..]), true));
    assert_eq!(ann.seqs(&chat, "roots=true").await, (json!([expected[0], expected[2], expected[4]]), false));
}

#[tokio::test]
async fn an_export_has_each_message_once_and_in_order_however_many_lack_a_client_id() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.send(&chat, json!({"text": "named", "client_id": "a"})).await.expect(201);
    for (count, kind, actor) in [(10_048, 1, 1), (5056, 1, 2), (64, 3, 1), (10_048, 1, 1)] {
        append(&server.store, count, kind, actor).await;
    }
    ann.say(&ann.direct(&bo).await, "elsewhere").await;
    let exported = async |user| {
        let text = server.system().get(&format!("/v1/users/{user}/export")).await.text;
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        Vec::from_iter(
            lines.filter(|line| line["type"] == "message").map(|line| line["data"]["seq"].as_i64().unwrap()),
        )
    };
    assert!(exported("ann").await.into_iter().eq((2..=10_050).chain(15_171..=25_218).chain([2])));
    assert!(exported("bo").await.into_iter().eq(10_051..=15_106));
}

#[tokio::test]
async fn recipients_and_skips_go_with_the_timelines_through_a_crash_and_receipts_stay() {
    let mut server = Server::alone(&[OFTEN]).await;
    let [ann, bo, cy, di, late] = server.users(["ann", "bo", "cy", "di", "late"]).await;
    let store = server.store.clone();
    let mut bos = bo.connect("phone").await;
    let chat = ann.group(&[&bo, &cy, &di]).await;
    for _ in 0..130 {
        ann.say(&chat, "old").await;
    }
    bos.events(3).await;
    bos.ack(3).await;
    server.await_device("bo", "phone", "acked", json!(3)).await;
    cy.mark_read(&chat, 2).await.expect(204);
    // A new device skips all that came before it.
    di.connect("phone").await;
    ann.add(&chat, &late).await.expect(204);
    let receipts = async || {
        let of = async |seq| ann.list(&format!("{chat}/messages/{seq}/receipts?limit=2")).await;
        [of(2).await, of(3).await, of(4).await, of(131).await]
    };
    let before = receipts().await;
    assert_eq!(pluck(&before[0], "/delivered"), json!([true, true, false]));
    server.await_drained().await;
    server.stop().await;

    store.age("1 = 1", "1 = 1").await;
    store.execute("DELETE FROM leases; UPDATE timeline_heads SET expired = head").await;
    let pause = server.arm("pruning.after_step", Fault::Pause);
    server.launch().await;
    pause.reached().await;
    assert_eq!(receipts().await, before);
    ann.say(&chat, "recent").await;
    server.kill().await;
    drop(pause);
    store.execute("DELETE FROM leases").await;
    server.launch().await;

    eventually("the skip to go", async || store.number("SELECT COUNT(*) FROM device_skips").await == 0).await;
    assert_eq!(store.tuples::<i64>("SELECT seq FROM events WHERE LENGTH(recipients) > 2").await, [133]);
    assert_eq!(receipts().await, before);
    assert_eq!(server.audit().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_device_that_is_reset_again_and_again_keeps_few_skips_and_claims_no_delivery() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    for _ in 0..70 {
        ann.say(&chat, "skipped").await;
        assert_eq!(bo.hello(json!({"device": "phone", "after": 1_000_000})).await.ready["reset"], true);
    }
    assert_eq!(server.store.number("SELECT COUNT(*) FROM device_skips").await, 64);
    for seq in [2, 5, 71] {
        assert_eq!(ann.get(&format!("{chat}/messages/{seq}/receipts")).await.items()[0]["delivered"], false);
    }
}

#[tokio::test]
async fn a_search_pages_through_long_histories_in_order_whatever_the_clocks_did() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let [ann, bo, outsider] = server.users(["ann", "bo", "outsider"]).await;
    let store = &server.store;
    let chat = ann.group(&[&bo]).await;
    append(store, 30_016, 1, 1).await;
    let small = ann.direct(&bo).await;
    ann.say(&small, "needle").await;
    server.await_drained().await;
    // Three messages share each time, and the clock goes back after the first 10,000.
    let time = "1000000 + seq - seq % 3 + CASE WHEN seq <= 10000 THEN 15000 ELSE 0 END";
    store
        .execute(&format!(
            "UPDATE events SET created_at = {time}, text = CASE WHEN seq % 1000 IN (2, 3, 4) THEN 'bulk needle' ELSE text END \
             WHERE conversation_key = 1; \
             INSERT INTO search_documents (conversation_key, seq, version, sender_key, created_at, terms) \
             SELECT 1, seq, seq, 1, created_at, CASE WHEN text = 'bulk' THEN 'zwbulk' ELSE 'zwbulk zwneedle' END \
             FROM events WHERE conversation_key = 1 AND type = 1; \
             UPDATE members SET first_seq = 9000 WHERE conversation_key = 1 AND user_key = 2"
        ))
        .await;
    for (user, first_seq) in [(&ann, 1), (&server.system(), 1), (&bo, 9000)] {
        let needles = format!(
            "SELECT seq FROM events WHERE text LIKE '%needle' AND type = 1 AND (seq >= {first_seq} OR conversation_key = 2) \
             ORDER BY created_at DESC, seq DESC"
        );
        let expected = store.tuples::<i64>(&needles).await;
        assert!(expected.len() > 60);
        assert_eq!(pluck(&user.list("/v1/search?q=nee&limit=7").await, "/seq"), json!(expected));
        let within =
            user.list(&format!("/v1/search?q=needle+b&conversation_id={}&sender=ann", chat.id)).await;
        assert_eq!(pluck(&within, "/seq"), json!(expected[1..]));
    }
    assert_eq!(outsider.get("/v1/search?q=b").await.ok(), json!({"items": [], "next": null}));
}
