//! Sending messages, and reading history.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_sent_message_is_the_same_in_history_the_log_every_timeline_and_on_the_socket() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;

    let sent =
        ann.send(&chat, json!({"text": "hi", "client_id": "k1", "metadata": {"a": [1]}})).await.expect(201);
    let at = sent["created_at"].as_str().unwrap();
    assert!(at.len() == 24 && at.ends_with('Z'), "{at}");
    let message = json!({
        "conversation_id": chat.id, "seq": 2, "updated_seq": 2, "kind": "user", "sender": "ann", "client_id": "k1",
        "text": "hi", "metadata": {"a": [1]}, "created_at": at,
    });
    assert_eq!(sent, message);
    assert_eq!(bo.history(&chat).await, std::slice::from_ref(&message));
    assert_eq!(bo.get(&format!("{chat}/messages/2")).await.ok(), message);

    let pushed = socket.event().await;
    let mut event = json!({
        "id": pushed["id"].as_str().unwrap(), "type": "message.created", "conversation_id": chat.id, "seq": 2,
        "actor": "ann", "at": at, "data": {"message": message},
    });
    assert_eq!(bo.events(&chat).await[1], event);
    event["user_seq"] = json!(2);
    assert_eq!(
        [pushed, bo.timeline().await.remove(1), ann.timeline().await.remove(1)],
        [(); 3].map(|()| event.clone())
    );
}

#[tokio::test]
async fn text_and_numbers_come_back_exactly() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let texts =
        ["👩‍👩‍👧‍👦 𝒳", "שלום \u{202e}abc", " e\u{301} é  ", "a\0b\r\n\u{feff}", "'); --\\ \"? (..) {x} %_", "123"];
    for text in texts {
        let chat = ann.create(json!({"kind": "group", "name": text, "metadata": {text: text}})).await;
        ann.send(&chat, json!({"text": text, "metadata": {text: text}})).await.expect(201);
        let fields = json!({"name": text, "metadata": {text: text}, "last_message": {"text": text, "metadata": {text: text}}});
        assert_has(&ann.get(&chat).await.ok(), fields);
    }

    let chat = ann.group(&[]).await;
    let metadata = r#"{"z":1.10,"big":123456789012345678901234567890,"e":1E+400,"n":-0.0}"#;
    let sent = ann.post_raw(&format!("{chat}/messages"), format!(r#"{{"metadata": {metadata}}}"#)).await;
    for answer in [sent, ann.get(&format!("{chat}/messages")).await, ann.get("/v1/sync?after=12").await] {
        assert!(answer.text.contains(metadata), "{}", answer.text);
    }
}

#[tokio::test]
async fn a_repeat_gives_the_first_message_in_parallel_after_a_crash_and_with_a_new_token() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let body = json!({"text": "once", "client_id": "k", "metadata": {"a": 1, "b": 2}});

    let answers = join_all((0..10).map(|_| ann.send(&chat, body.clone()))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 201).count(), 1);
    let first = &answers[0].json;
    assert!(answers.iter().all(|answer| answer.json == *first));

    server.crash_and_restart().await;
    let ann = server.client(&token_for("ann", 60.0));
    let reordered = r#"{"metadata": {"b": 2, "a": 1}, "client_id": "k", "text": "once"}"#;
    assert_eq!(ann.post_raw(&format!("{chat}/messages"), reordered).await.ok(), *first);
    let mut socket = ann.connect("phone").await;
    socket.post(&chat, "1", body).await;
    assert_eq!(
        socket.frame().await,
        json!({"type": "sent", "ref": "1", "message": first, "duplicate": true})
    );
    assert_eq!(bo.timeline().await.len(), 2);
}

#[tokio::test]
async fn a_client_id_belongs_to_one_sender_in_one_conversation_and_never_swallows_a_message() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let chat = ann.direct(&bo).await;
    let other = ann.group(&[]).await;
    let with = |text, key| json!({"text": text, "client_id": key});

    ann.send(&chat, with("a", "k")).await.expect(201);
    ann.send(&chat, with("b", "k")).await.refused(409, "idempotency_conflict");
    ann.send(&chat, json!({"text": "a", "client_id": "k", "metadata": {"x": 1}}))
        .await
        .refused(409, "idempotency_conflict");
    ann.send(&other, with("a", "k")).await.expect(201);
    bo.send(&chat, with("c", "k")).await.expect(201);
    system.send(&chat, with("d", "k")).await.expect(201);
    system.send(&chat, with("d", "k")).await.ok();
    for key in ["K", "k ", "ḱ"] {
        ann.send(&chat, with("e", key)).await.expect(201);
    }
    let history = bo.history(&chat).await;
    assert_eq!(pluck(&history, "/text"), json!(["a", "c", "d", "e", "e", "e"]));
    assert_eq!(pluck(&history, "/seq"), json!([2, 3, 4, 5, 6, 7]), "a refused send uses no number");
}

#[tokio::test]
async fn the_system_speaks_for_itself_or_for_a_user_and_users_only_for_themselves() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let chat = ann.group(&[]).await;
    assert_has(&system.say(&chat, "notice").await, json!({"kind": "system", "sender": null}));
    let as_bot = system.send(&chat, json!({"text": "beep", "sender": "bot"})).await.expect(201);
    assert_has(&as_bot, json!({"kind": "user", "sender": "bot"}));
    assert_eq!(ann.history(&chat).await[1], as_bot);
    assert!(server.user("bot").await.timeline().await.is_empty());

    ann.send(&chat, json!({"text": "x", "sender": "bo"})).await.forbidden("role");
    bo.send(&chat, json!({"text": "x"})).await.no_conversation();
    ann.send(&Conversation { id: "nowhere".into() }, json!({"text": "x"})).await.no_conversation();
}

#[tokio::test]
async fn history_pages_both_ways_and_always_ascends() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    for _ in 0..210 {
        socket.post(&chat, "r", json!({"text": "x"})).await;
    }
    socket.events(210).await;

    for (query, first, last, has_more) in [
        ("", 162, 211, true),
        ("limit=99999999999999999999", 12, 211, true),
        ("before=10&limit=3", 7, 9, true),
        ("before=5&limit=3", 2, 4, false),
        ("after=0&limit=3", 2, 4, true),
        ("after=208&limit=3", 209, 211, false),
        ("after=5&before=9", 6, 8, false),
        ("after=211", 1, 0, false),
        ("before=0", 1, 0, false),
    ] {
        let page = ann.get(&format!("{chat}/messages?{query}")).await;
        assert_eq!(pluck(&page.items(), "/seq"), Value::from_iter(first..=last), "{query}");
        assert_eq!(page.json["has_more"], has_more, "{query}");
    }
    for seq in [0, 1, 212] {
        ann.get(&format!("{chat}/messages/{seq}")).await.refused(404, "message_not_found");
    }
    assert_eq!(pluck(&ann.events(&chat).await, "/seq"), Value::from_iter(1..=211));
}

#[tokio::test]
async fn concurrent_senders_give_one_order_to_the_listener_the_poller_and_history() {
    let server = Server::start().await;
    race_senders(&[&server], 100).await;
}

/// Sixteen senders, spread over `servers`, write to one group while one member listens and one polls.
pub async fn race_senders(servers: &[&Server], each: usize) {
    let ids: Vec<_> = (0..16).map(|n| format!("u{n}")).collect();
    let chat = &servers[0].system().create(json!({"kind": "group", "members": ids})).await;
    let total = ids.len() * each;
    let [listener, poller] = servers[0].users(["u0", "u1"]).await;
    let mut socket = listener.connect("listener").await;

    let senders = ids.iter().zip(servers.iter().cycle()).map(async |(id, server)| {
        let mut socket = server.user(id).await.connect("sender").await;
        for burst in Vec::from_iter(0..each).chunks(10) {
            for n in burst {
                socket.post(chat, "r", json!({"text": n.to_string(), "client_id": n.to_string()})).await;
            }
            for _ in burst {
                assert_has(&socket.frame().await, json!({"type": "sent", "duplicate": false}));
            }
        }
    });
    let poll = async {
        let mut events = Vec::new();
        while events.len() < total {
            events.extend(
                poller.get(&format!("/v1/sync?limit=200&wait=30&after={}", events.len() + 1)).await.items(),
            );
        }
        events
    };
    let (_, heard, polled) = tokio::join!(join_all(senders), socket.follow(total), poll);

    let history = poller.history(chat).await;
    assert_eq!(pluck(&history, "/seq"), Value::from_iter(2..total + 2));
    assert!(
        pluck(&heard, "/data/message") == json!(history) && pluck(&polled, "/data/message") == json!(history)
    );
    for id in &ids {
        let theirs = history.iter().filter(|message| message["sender"] == **id);
        assert_eq!(pluck(theirs, "/text"), Value::from_iter((0..each).map(|n| n.to_string())));
    }
    servers[0].store.assert_invariants().await;
}

#[tokio::test]
async fn rate_limits_refuse_a_user_and_a_busy_conversation_but_never_the_system() {
    let server = Server::alone(&[
        ("LIMITS__RATE", "true"),
        ("LIMITS__WRITES_PER_SECOND", "1"),
        ("LIMITS__WRITES_BURST", "5"),
        ("LIMITS__CONVERSATION_ROWS_PER_SECOND", "1"),
        ("LIMITS__CONVERSATION_ROWS_BURST", "60"),
    ])
    .await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let chat = system.create(json!({"kind": "group", "members": ["ann", "bo"]})).await;
    let mut socket = ann.connect("phone").await;

    let answers = join_all((0..50).map(|_| ann.send(&chat, json!({"text": "x"})))).await;
    let (stored, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 201);
    assert!(stored.len() >= 4);
    refused[0].refused(429, "rate_limited").naming("writes");
    assert_eq!(ann.history(&chat).await.len(), stored.len());
    for _ in 0..20 {
        socket.post(&chat, "r", json!({"text": "x"})).await;
    }
    assert_has(&socket.frame().await, json!({"ref": "r", "code": "rate_limited", "retry_after": 1}));

    let members: Vec<_> = (0..59).map(|n| format!("u{n}")).collect();
    let crowd = system.create(json!({"kind": "group", "owner": "bo", "members": members})).await;
    bo.say(&crowd, "sixty rows").await;
    bo.send(&crowd, json!({"text": "x"})).await.refused(429, "rate_limited").naming("conversation");
    let message = format!("{crowd}/messages/2");
    bo.patch(&message, json!({"text": "x"})).await.refused(429, "rate_limited").naming("conversation");
    bo.delete(&message).await.expect(204);
    for _ in 0..10 {
        system.say(&crowd, "unlimited").await;
    }
}
