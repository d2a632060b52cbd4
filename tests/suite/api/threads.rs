//! Quotes, threads and mentions, and the ways to pick messages out of a history.

use crate::support::*;

#[tokio::test]
async fn replies_are_counted_on_their_root_even_within_one_batch_and_listed_apart() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    ann.say(&chat, "root").await;
    let mut socket = bo.connect("phone").await;
    for thread in [2, 2, 9999, 2, 1, 2] {
        socket.post(&chat, "r", json!({"text": "reply", "thread": thread})).await;
    }
    for code in [None, None, Some("message_not_found"), None, Some("message_not_found"), None] {
        assert_eq!(socket.frame().await["code"], json!(code));
    }
    let live = socket.events(4).await;
    assert_eq!(pluck(&live, "/data/thread_reply_count"), json!([1, 2, 3, 4]));
    assert_eq!(pluck(&bo.events(&chat).await[2..], "/data"), pluck(&live, "/data"));
    assert_has(
        &bo.get(&format!("{chat}/messages/2")).await.ok(),
        json!({"reply_count": 4, "updated_seq": 6}),
    );

    let quote = json!({"text": "quote", "reply_to": 3, "client_id": "k"});
    assert_has(&ann.send(&chat, quote).await.expect(201), json!({"seq": 7, "reply_to": 3, "thread": null}));
    ann.send(&chat, json!({"text": "quote", "reply_to": 4, "client_id": "k"}))
        .await
        .refused(409, "idempotency_conflict");
    ann.send(&chat, json!({"text": "nested", "thread": 3})).await.invalid("thread");
    assert_eq!(bo.seqs(&chat, "roots=true").await, (json!([2, 7]), false));
    assert_eq!(bo.seqs(&chat, "thread=2&limit=3").await, (json!([4, 5, 6]), true));
    assert_eq!(bo.seqs(&chat, "thread=2&after=3&limit=2").await, (json!([4, 5]), true));
    assert_eq!(bo.seqs(&chat, "thread=7").await, (json!([]), false));

    bo.hide(&chat, &[2]).await.expect(204);
    bo.send(&chat, json!({"text": "x", "reply_to": 2})).await.refused(404, "message_not_found");
}

#[tokio::test]
async fn a_thread_is_open_to_whoever_sees_one_of_its_replies_though_not_its_root() {
    let server = Server::start().await;
    let [ann, hider, clearer, newcomer] = server.users(["ann", "hider", "clearer", "newcomer"]).await;
    let chat = ann
        .create(json!({"kind": "group", "members": ["hider", "clearer"], "history": "since_joined"}))
        .await;
    ann.say(&chat, "root").await;
    hider.hide(&chat, &[2]).await.expect(204);
    clearer.post(&format!("{chat}/clear"), json!({})).await.expect(204);
    ann.add(&chat, &newcomer).await.expect(204);
    let reply = json!({"text": "reply", "thread": 2});
    let readers = [&hider, &clearer, &newcomer];
    for reader in readers {
        reader.get(&format!("{chat}/messages?thread=2")).await.refused(404, "message_not_found");
        reader.send(&chat, reply.clone()).await.refused(404, "message_not_found");
    }

    ann.send(&chat, reply.clone()).await.expect(201);
    for reader in readers {
        reader.send(&chat, reply.clone()).await.expect(201);
    }
    for reader in readers {
        assert_eq!(reader.seqs(&chat, "thread=2").await.0, json!([4, 5, 6, 7]));
        reader.get(&format!("{chat}/messages/2")).await.refused(404, "message_not_found");
        reader
            .put(&format!("{chat}/messages/2/reactions/x"), json!({}))
            .await
            .refused(404, "message_not_found");
    }
    assert_eq!(ann.get(&format!("{chat}/messages/2")).await.ok()["reply_count"], 4);
}

#[tokio::test]
async fn a_thread_goes_on_after_its_root_has_expired() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.say(&chat, "root").await;
    ann.send(&chat, json!({"text": "first", "thread": 2})).await.expect(201);
    server.store.execute("UPDATE events SET expires_at = 1 WHERE seq = 2").await;
    bo.get(&format!("{chat}/messages/2")).await.refused(404, "message_not_found");
    bo.send(&chat, json!({"text": "second", "thread": 2})).await.expect(201);
    assert_eq!(
        pluck(&ann.get(&format!("{chat}/messages?thread=2")).await.items(), "/text"),
        json!(["first", "second"])
    );
}

#[tokio::test]
async fn a_user_mentions_those_who_exist_and_the_system_anyone() {
    let server = Server::with(&[("LIMITS__MENTIONS", "2")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let mention = async |sender: &Client, users: Value| {
        sender.send(&chat, json!({"text": "x", "mentions": users})).await
    };
    assert_eq!(mention(&ann, json!(["bo", "ann", "bo"])).await.expect(201)["mentions"], json!(["bo", "ann"]));
    mention(&ann, json!(["Bo"])).await.refused(404, "user_not_found").naming("Bo");
    mention(&ann, json!(["a", "b", "c"])).await.refused(413, "too_large").naming("mentions");
    ann.send(&chat, json!({"mentions": ["bo"]})).await.invalid("needs `text`");
    assert_has(
        &mention(&server.system(), json!(["Bo"])).await.expect(201),
        json!({"seq": 3, "kind": "system"}),
    );
    assert_eq!(pluck(&bo.history(&chat).await, "/mentions"), json!([["bo", "ann"], ["Bo"]]));
}

#[tokio::test]
async fn a_history_is_read_around_a_message_by_numbers_and_by_client_id() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    for seq in 2..=10 {
        ann.send(&chat, json!({"text": "x", "client_id": format!("k{seq}")})).await.expect(201);
    }
    ann.hide(&chat, &[4]).await.expect(204);
    for (query, seqs, has_more) in [
        ("around=6&limit=5", json!([3, 5, 6, 7, 8]), true),
        ("around=6&limit=1", json!([6]), true),
        ("around=0&limit=3", json!([2, 3, 5]), true),
        ("around=10&limit=4", json!([7, 8, 9, 10]), true),
        ("around=99&limit=2", json!([9, 10]), true),
        ("around=4&limit=8", json!([2, 3, 5, 6, 7, 8, 9, 10]), false),
        ("seqs=9,1,4,2,2,99", json!([2, 9]), false),
        ("client_id=k7", json!([7]), false),
        ("client_id=K7", json!([]), false),
        ("client_id=k4", json!([]), false),
    ] {
        assert_eq!(ann.seqs(&chat, query).await, (seqs, has_more), "{query}");
    }
    assert_eq!(bo.seqs(&chat, "client_id=k7").await.0, json!([]), "a key belongs to its sender");
    let many = format!("seqs={}", Vec::from_iter((1..=201).map(|seq| seq.to_string())).join(","));
    for (query, cause) in [
        ("seqs=", "seqs"),
        ("client_id=", "client_id"),
        ("seqs=1,-2", "seqs"),
        (&many, "200"),
        ("around=2&after=1", "only one"),
        ("thread=2&roots=true", "`roots`"),
        ("seqs=2&roots=true", "`roots`"),
    ] {
        ann.get(&format!("{chat}/messages?{query}")).await.invalid(cause);
    }
}

#[tokio::test]
async fn a_device_that_was_away_while_a_reply_was_sent_and_hidden_learns_the_threads_count() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.say(&chat, "root").await;
    ann.send(&chat, json!({"text": "reply", "thread": 2})).await.expect(201);
    bo.hide(&chat, &[3]).await.expect(204);
    let timeline = bo.timeline().await;
    let root = bo.get(&format!("{chat}/messages/2")).await.ok();
    assert_eq!((&timeline[2]["data"], &root["reply_count"]), (&json!({}), &json!(1)));
    let threads = json!([{"message_seq": 2, "reply_count": 1, "updated_seq": root["updated_seq"]}]);
    assert_eq!(timeline[3]["data"], json!({"seqs": [3], "threads": threads}));
}
