//! The import route, and what imported messages are like afterwards.

use crate::support::*;

const SEARCH: (&str, &str) = ("SEARCH__ENABLED", "true");

/// A message of Ann's from this day of March 2021.
fn old(id: &str, day: u32, more: Value) -> Value {
    let mut message = json!({"client_id": id, "sender": "ann", "text": id, "created_at": format!("2021-03-{day:02}T05:06:07.000Z")});
    message.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    message
}

async fn import(server: &Server, chat: &Conversation, messages: impl Into<Value>) -> Answer {
    server.system().post(&format!("{chat}/import"), json!({"messages": messages.into()})).await
}

#[tokio::test]
async fn imported_history_is_whole_read_searchable_and_quiet() {
    let hooks = Hooks::start().await;
    let webhooks = json!([hooks.setting("app", &[])]).to_string();
    let server =
        Server::with(&[SEARCH, ("WEBHOOKS", &webhooks), ("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "0.01")]).await;
    let (ann, bo, recent) = server.chatting().await;
    let chat = ann.group(&[&bo]).await;
    let mut phone = bo.connect("phone").await;
    let file = server.system().upload(&chat, "plan.txt", "text/plain", "the plan").await.expect(201);
    let reactions = json!({"❤": ["bo"], "❤️": ["bo", "gone"]});
    let batch = [
        old(
            "zebra",
            1,
            json!({"reactions": reactions, "pinned": true, "mentions": ["bo"], "metadata": {"a": 1}}),
        ),
        old(
            "reply",
            2,
            json!({"sender": "gone", "thread": "zebra", "edited_at": "2021-04-01T00:00:00.000Z"}),
        ),
        old("quote", 2, json!({"sender": null, "reply_to": "reply", "attachments": [{"id": file["id"]}]})),
        old("deleted", 3, json!({"text": null, "recalled_at": "2021-04-02T00:00:00.000Z"})),
    ];
    let first = import(&server, &chat, &batch[..2]).await;
    assert_eq!(first.ok(), json!({"imported": 2, "skipped": 0}));
    assert_eq!(first.headers["tidings-in-use"], "false");
    assert_eq!(import(&server, &chat, batch.to_vec()).await.ok(), json!({"imported": 2, "skipped": 2}));
    import(&server, &chat, [old("later", 4, json!({"thread": "zebra"}))]).await.ok();

    let expected = json!([
        {"seq": 3, "sender": "ann", "client_id": "zebra", "created_at": "2021-03-01T05:06:07.000Z", "reply_count": 2,
         "reactions": {"❤": 2}, "my_reactions": ["❤"], "pinned": true, "mentions": ["bo"], "metadata": {"a": 1}},
        {"seq": 4, "sender": "gone", "thread": 3, "edited_at": "2021-04-01T00:00:00.000Z"},
        {"seq": 6, "kind": "system", "reply_to": 4, "attachments": [{"name": "plan.txt"}]},
        {"seq": 7, "text": null, "recalled_at": "2021-04-02T00:00:00.000Z"},
        {"seq": 9, "thread": 3},
    ]);
    let history = bo.history(&chat).await;
    assert_has(&json!(history), expected);
    assert_eq!(bo.download(&history[2]["attachments"][0]).await.text, "the plan");
    assert_eq!(bo.seqs(&chat, "thread=3").await.0, json!([4, 9]));
    assert_eq!(pluck(&bo.get(&format!("{chat}/pins")).await.items(), "/seq"), json!([3]));
    assert_has(
        &bo.get(&chat).await.ok()["me"],
        json!({"read_seq": 9, "unread_count": 0, "unread_mentions": 0}),
    );
    assert_eq!(pluck(&bo.get("/v1/conversations").await.items(), "/id"), json!([recent.id, chat.id]));

    let live = ann.say(&chat, "live").await;
    let events = phone.events(4).await;
    assert_eq!(pluck(&events, "/data/through_seq"), json!([4, 7, 9, null]));
    assert_eq!((&events[0]["type"], &events[3]["seq"]), (&json!("history.imported"), &live["seq"]));
    assert_eq!(bo.get(&chat).await.ok()["me"]["unread_count"], 1);
    let taken = hooks.await_taken(4).await;
    server.await_drained().await;
    assert_eq!(hooks.taken().len(), 4, "two creations, the live message and its notice: {taken:?}");
    let replay = json!({"destination": "webhook:app", "conversation_id": chat.id, "dry_run": true});
    assert_eq!(server.system().post("/admin/v1/outbox/replay", replay).await.ok()["events"], 2);
    assert_eq!(bo.get("/v1/search?q=zebra").await.items().len(), 1);
    assert_eq!(server.audit().await, Vec::<Value>::new());
    server.store.assert_invariants().await;
    assert_eq!(server.metric("tidings_messages_imported_total").await, 5);
    let system = server.system();
    assert_eq!(
        pluck(&system.get("/admin/v1/actions").await.items(), "/action"),
        json!(vec!["conversation.import"; 3])
    );
    let trace = server.run(&format!("trace {} 3", chat.id)).await.unwrap();
    assert!(trace.contains("It was imported"), "{trace}");

    eventually("the header", async || {
        // Each replica knows only of its own writes, and requests go to the replicas in turn.
        for _ in 0..2 {
            ann.say(&recent, "in use").await;
        }
        import(&server, &chat, batch.to_vec()).await.headers["tidings-in-use"] == "true"
    })
    .await;
    import(&server, &chat, [old("too late", 5, json!({"sender": "new"}))]).await.refused(409, "conflict");
    system.get("/v1/users/new").await.expect(404);
    assert_eq!(import(&server, &chat, batch.to_vec()).await.ok(), json!({"imported": 0, "skipped": 4}));
}

#[tokio::test]
async fn a_bad_batch_names_its_message_and_stores_nothing() {
    let server = Server::with(&[("LIMITS__PINS", "1"), ("LIMITS__TEXT_BYTES", "10")]).await;
    let (ann, _, chat) = server.chatting().await;
    server.system().put("/v1/users/eve", json!({"tenant": "evil"})).await.ok();
    ann.post(&format!("{chat}/import"), json!({"messages": []})).await.forbidden("role");
    import(&server, &chat, [old("first", 2, json!({"pinned": true}))]).await.ok();
    for (more, status, cause) in [
        (
            json!({"created_at": "2021-03-02T00:00:00Z"}),
            400,
            "messages[1]: created_at: messages must come oldest first",
        ),
        (json!({"created_at": "2999-01-01T00:00:00Z"}), 400, "messages[1]: created_at: it is in the future"),
        (json!({"created_at": "yesterday"}), 400, "messages[1].created_at: expected an RFC 3339 time"),
        (json!({"thread": "absent"}), 400, "messages[1]: thread: no earlier"),
        (json!({"thread": "bad"}), 400, "messages[1]: thread: no earlier"),
        (json!({"thread": "good"}), 400, "messages[1]: thread: that message is a reply"),
        (json!({"reply_to": "absent"}), 400, "messages[1]: reply_to"),
        (json!({"text": null}), 400, "messages[1]: a message needs"),
        (json!({"recalled_at": "2021-04-01T00:00:00Z"}), 400, "can have no content"),
        (json!({"text": "over ten bytes"}), 413, "messages[1]: text has 14 bytes"),
        (json!({"pinned": true}), 409, "messages[1]: a conversation can have 1 pinned"),
        (json!({"attachments": [{"id": "absent"}]}), 404, "messages[1]: attachments"),
        (json!({"reactions": {"x": ["eve"]}}), 409, "one tenant"),
    ] {
        let answer =
            import(&server, &chat, [old("good", 3, json!({"thread": "first"})), old("bad", 4, more)]).await;
        answer.expect(status);
        answer.naming(cause);
    }
    import(&server, &chat, [old("older", 1, json!({}))]).await.invalid("oldest first");
    import(&server, &chat, vec![old("many", 9, json!({})); 1001]).await.expect(413);
    assert_has(&json!(ann.history(&chat).await), json!([{"text": "first", "reply_count": null}]));

    let imported = json!({"kind": "group", "created_at": "2020-01-01T00:00:00.000Z"});
    ann.post("/v1/conversations", imported).await.forbidden("role");
    let group = ann.group(&[]).await;
    ann.post(&format!("{group}/members"), json!({"users": ["bo"], "first_seq": 1})).await.forbidden("role");
}

#[tokio::test]
async fn a_channels_followers_pass_over_a_batch() {
    let server = Server::with(&[("LIMITS__GROUP_MEMBERS", "2")]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let channel = ann.create(json!({"kind": "channel", "members": ["bo"]})).await;
    ann.add(&channel, &cy).await.expect(204);
    let mut phone = bo.connect("phone").await;
    for (name, count) in [("a", 450), ("b", 1), ("c", 199)] {
        import(
            &server,
            &channel,
            Vec::from_iter((0..count).map(|n| old(&format!("{name}{n}"), 1, json!({})))),
        )
        .await
        .ok();
    }
    assert_eq!(bo.get(&channel).await.ok()["me"]["unread_count"], 0);
    ann.say(&channel, "live").await;
    let events = phone.events(4).await;
    assert_eq!(pluck(&events, "/seq"), json!([3, 454, 456, 656]));
    assert_eq!(pluck(&events, "/data/through_seq"), json!([453, 455, 655, null]));
    assert_eq!(bo.events(&channel).await.len(), 656, "the log itself has no gap");
    assert_eq!(bo.get(&channel).await.ok()["me"]["unread_count"], 1);
}

#[tokio::test]
async fn erasure_and_retention_reach_imported_messages_and_a_repeat_does_not_bring_them_back() {
    let often = ("RETENTION__INTERVAL_SECONDS", "0.2");
    let mut server = Server::on(Store::new().await, &[SEARCH, often]).await;
    let (ann, _, chat) = server.chatting().await;
    let system = server.system();
    let now = system.get(&chat).await.ok()["created_at"].take();
    let batches = [
        old("a", 1, json!({"text": "zqaged", "reactions": {"zqaged": ["bo"]}, "pinned": true})),
        old("b", 2, json!({"text": "zqtimed", "expires_at": "2021-04-01T00:00:00Z"})),
        old("zqerased", 3, json!({"sender": "cy", "created_at": now})),
        old("kept", 3, json!({"created_at": now, "reactions": {"zqerased": ["cy"]}})),
    ];
    for message in &batches {
        import(&server, &chat, [message.clone()]).await.ok();
    }
    system.delete("/v1/users/cy").await.expect(202);
    eventually("the erasure", async || system.get("/v1/users/cy").await.status == 404).await;
    server.set("RETENTION__MESSAGE_SECONDS", "86400");
    server.crash_and_restart().await;
    assert_eq!(import(&server, &chat, batches.to_vec()).await.ok(), json!({"imported": 0, "skipped": 4}));
    system.get("/v1/users/cy").await.expect(404);
    let left = "SELECT (SELECT COUNT(*) FROM events WHERE text LIKE 'zq%' OR client_id LIKE 'zq%' OR reactions LIKE '%zq%') \
                + (SELECT COUNT(*) FROM reactions) + (SELECT COUNT(*) FROM pins)";
    eventually("the deletion", async || server.store.number(left).await == 0).await;
    assert_eq!(pluck(&ann.history(&chat).await, "/text"), json!([null, "kept"]));
    server.await_drained().await;
    assert_eq!(server.audit().await, Vec::<Value>::new());
}
