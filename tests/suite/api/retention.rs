//! Messages that expire: by a conversation's time to live, and by `retention.message_seconds`.
//!
//! Most tests move a message's time into the past in SQL, so that they need not wait for it.

use crate::support::*;

const SECRET: &str = "zqsecret";
const SEARCH: (&str, &str) = ("SEARCH__ENABLED", "true");
const OFTEN: (&str, &str) = ("RETENTION__INTERVAL_SECONDS", "0.2");
const A_DAY: (&str, &str) = ("RETENTION__MESSAGE_SECONDS", "86400");

/// Writes the secret in every way that a message can hold it. Returns the file, and the `seq` of the last event.
pub(super) async fn write_secrets(ann: &Client, bo: &Client, chat: &Conversation) -> (Value, u64) {
    ann.patch(&format!("{chat}/settings"), json!({"draft": SECRET})).await.ok();
    let first = json!({"text": format!("{SECRET} first"), "client_id": SECRET, "metadata": {"a": SECRET}, "mentions": ["bo"]});
    let root = ann.send(chat, first).await.expect(201)["seq"].take();
    ann.patch(&format!("{chat}/settings"), json!({"draft": null})).await.ok();
    ann.patch(&format!("{chat}/messages/{root}"), json!({"text": format!("{SECRET} edited")})).await.ok();
    ann.put(&format!("{chat}/pins/{root}"), json!({})).await.expect(204);
    for emoji in ["kept", "removed"] {
        bo.put(&format!("{chat}/messages/{root}/reactions/{SECRET}{emoji}"), json!({})).await.expect(204);
    }
    bo.delete(&format!("{chat}/messages/{root}/reactions/{SECRET}removed")).await.expect(204);
    ann.send(chat, json!({"text": format!("{SECRET} reply"), "thread": root})).await.expect(201);
    let mut last = ann.share(chat, SECRET).await;
    (last["attachments"][0].take(), last["seq"].as_u64().unwrap())
}

/// Asserts that no answer to anyone has the secret.
async fn assert_in_no_answer(server: &Server, bo: &Client, chat: &Conversation, file: &Value) {
    let system = server.system();
    let seqs = "2,3,4,5,6,7,8,9,10,11";
    let own = [
        "",
        "/messages",
        "/messages?after=0",
        "/messages?roots=true",
        "/pins",
        "/events",
        &format!("/messages?seqs={seqs}"),
    ];
    let routes = own
        .map(|route| format!("{chat}{route}"))
        .into_iter()
        .chain(["/v1/conversations".into(), format!("/v1/search?q={SECRET}")]);
    for route in routes {
        for client in [bo, &system] {
            assert!(!client.get(&route).await.ok().to_string().contains(SECRET), "{route}");
        }
    }
    for route in ["/v1/users/ann/export", "/v1/users/bo/export", "/admin/v1/messages?sender=ann"] {
        let answer = system.get(route).await;
        assert!(answer.status == 200 && !answer.text.contains(SECRET), "{route}");
    }
    for user in [bo, &server.user("ann").await] {
        assert!(!json!(user.timeline().await).to_string().contains(SECRET));
    }
    bo.download(file).await.refused(404, "not_found");
    system.get(&format!("/v1/files/{}", file["id"].as_str().unwrap())).await.refused(404, "not_found");
}

/// Waits until the secret is in no table and no file, and checks that the log is whole.
pub(super) async fn await_deleted(server: &Server) {
    let pending = "SELECT (SELECT COUNT(*) FROM deletions) + (SELECT COUNT(*) FROM expiries WHERE expires_at < 1000) \
                   + (SELECT COUNT(*) FROM server_state WHERE name = 'deleted_content')";
    eventually("the content to go", async || {
        server.store.number(pending).await == 0 && server.store.places_with(SECRET).await.is_empty()
    })
    .await;
    assert!(server.store.uploads().is_empty());
    server.await_drained().await;
    assert_eq!(server.audit().await, [json!(null); 0]);
}

/// Ends the time to live of every message that has one.
async fn end_lives(store: &Store) {
    store.execute("UPDATE events SET expires_at = 1 WHERE expires_at > 0").await;
    store.execute("UPDATE expiries SET expires_at = 1").await;
}

async fn unread(user: &Client, chat: &Conversation) -> Value {
    let me = user.get(chat).await.ok()["me"].take();
    let totals = user.get("/v1/me/unread").await.ok();
    assert_eq!([&totals["messages"], &totals["mentions"]], [&me["unread_count"], &me["unread_mentions"]]);
    json!([me["unread_count"], me["unread_mentions"]])
}

/// Keeps retention from running, as a replica that has frozen with the lease would, until the next `release`.
async fn hold_leases(store: &Store) {
    for lease in ["retention", "message retention"] {
        store.execute(&format!("REPLACE INTO leases VALUES ('{lease}', 'frozen', 4000000000000)")).await;
    }
}

async fn release_leases(store: &Store) {
    store.execute("DELETE FROM leases").await;
}

#[tokio::test]
async fn a_message_is_in_no_answer_once_its_time_to_live_ends_and_is_then_deleted() {
    let server = Server::with(&[SEARCH]).await;
    hold_leases(&server.store).await;
    let (ann, bo, chat) = server.chatting().await;
    assert!(ann.say(&chat, "from before").await.get("expires_at").is_none());
    assert_eq!(
        ann.patch(&chat, json!({"message_ttl_seconds": 3600})).await.ok()["message_ttl_seconds"],
        3600
    );
    let (file, last) = write_secrets(&ann, &bo, &chat).await;
    ann.send(&chat, json!({"text": SECRET, "thread": 2})).await.expect(201);
    ann.patch(&chat, json!({"message_ttl_seconds": null})).await.ok();
    server.await_drained().await;
    assert_eq!(unread(&bo, &chat).await, json!([5, 1]));
    assert_eq!(bo.get(&format!("/v1/search?q={SECRET}")).await.items().len(), 3);
    let mut socket = bo.connect("phone").await;

    end_lives(&server.store).await;
    for is_deleted in [false, true] {
        if is_deleted {
            release_leases(&server.store).await;
            let threads = json!([{"message_seq": 2, "reply_count": 0, "updated_seq": last + 3}, {"message_seq": 4, "reply_count": 0}]);
            let data = json!({"through_seq": 0, "seqs": [4, last - 1, last, last + 1], "threads": threads});
            assert_has(
                &socket.event().await,
                json!({"type": "history.expired", "seq": last + 3, "actor": null, "data": data}),
            );
            await_deleted(&server).await;
        }
        assert_in_no_answer(&server, &bo, &chat, &file).await;
        assert_eq!(unread(&bo, &chat).await, json!([1, 0]));
        assert_eq!(bo.get(&chat).await.ok()["last_message"]["text"], "from before");
        let events = bo.events(&chat).await;
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
        assert!(events[3..=last as usize].iter().all(|event| event["data"] == json!({})));
        assert_has(&events[3], json!({"type": "message.created", "actor": "ann"}));
        for answer in [
            bo.get(&format!("{chat}/messages/4")).await,
            bo.get(&format!("{chat}/messages/4/reactions")).await,
            bo.put(&format!("{chat}/messages/4/reactions/x"), json!({})).await,
            ann.patch(&format!("{chat}/messages/4"), json!({"text": "back"})).await,
            ann.send(&chat, json!({"text": "quote", "reply_to": 4})).await,
        ] {
            answer.refused(404, "message_not_found");
        }
        // A late retry does not bring the message back.
        ann.send(&chat, json!({"text": "again", "client_id": SECRET}))
            .await
            .refused(409, "conflict")
            .naming("expired");
    }
    assert_has(&json!(bo.history(&chat).await), json!([{"seq": 2, "reply_count": 0}]));
    assert_eq!(server.metric(r#"tidings_retention_deleted_total{cause="ttl"}"#).await, 4);
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn a_time_to_live_ends_by_the_clock_in_every_kind_of_conversation() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let mut socket = bo.connect("phone").await;
    for kind in ["direct", "group", "channel"] {
        let chat = ann.create(json!({"kind": kind, "members": ["bo"], "message_ttl_seconds": 1})).await;
        assert_eq!(socket.event().await["data"]["conversation"]["message_ttl_seconds"], 1);
        let message = ann.say(&chat, "brief").await;
        let [created_at, expires_at] = ["created_at", "expires_at"]
            .map(|field| chrono::DateTime::parse_from_rfc3339(message[field].as_str().unwrap()).unwrap());
        assert_eq!((expires_at - created_at).num_milliseconds(), 1000);
        assert_has(
            &json!(socket.events(2).await),
            json!([{"type": "message.created"}, {"type": "history.expired", "data": {"seqs": [2]}}]),
        );
        assert!(unix_time() * 1000.0 >= expires_at.timestamp_millis() as f64);
        assert_has(&bo.get(&chat).await.ok(), json!({"last_message": null, "me": {"unread_count": 0}}));
    }
}

#[tokio::test]
async fn only_admins_and_the_two_of_a_direct_conversation_set_a_time_to_live() {
    let mut server = Server::start().await;
    let (ann, bo, group) = server.chatting().await;
    let direct = ann.direct(&bo).await;
    let hour = json!({"message_ttl_seconds": 3600});
    bo.patch(&group, hour.clone()).await.forbidden("role");
    bo.patch(&direct, json!({"message_ttl_seconds": 3600, "name": "ours"})).await.forbidden("role");
    for bad in [json!(0), json!(-1), json!(1.5), json!("60"), json!(i64::MAX)] {
        ann.patch(&group, json!({"message_ttl_seconds": bad})).await.invalid("message_ttl_seconds");
    }
    assert_eq!(bo.patch(&direct, hour.clone()).await.ok()["last_seq"], 2);
    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    bo.patch(&direct, json!({"message_ttl_seconds": null})).await.forbidden("blocked");

    server.set("USERS_MAY__RECALL", "false");
    server.crash_and_restart().await;
    ann.patch(&group, hour.clone()).await.forbidden("setting");
    ann.post("/v1/conversations", json!({"kind": "group", "message_ttl_seconds": 1}))
        .await
        .forbidden("setting");
    assert_eq!(server.system().patch(&group, hour).await.ok()["last_seq"], 2);
    ann.patch(&group, json!({"message_ttl_seconds": null})).await.forbidden("setting");
}

#[tokio::test]
async fn a_damaged_conversation_holds_up_no_other() {
    let server = Server::start().await;
    hold_leases(&server.store).await;
    let ann = server.user("ann").await;
    let passing = json!({"kind": "group", "message_ttl_seconds": 3600});
    let damaged = ann.create(passing.clone()).await;
    ann.say(&damaged, "stays").await;
    server.await_drained().await;
    server.store.execute("UPDATE conversation_heads SET senders = x'ff'").await;
    ann.say(&ann.create(passing).await, SECRET).await;
    end_lives(&server.store).await;
    release_leases(&server.store).await;
    let left = "SELECT COUNT(*) FROM events WHERE text IS NOT NULL";
    eventually("the other's deletion", async || server.store.number(left).await == 1).await;
    assert!(server.log().contains(&damaged.id) && ann.history(&damaged).await.is_empty());
}

#[tokio::test]
async fn late_reactions_go_with_their_messages_in_every_batch() {
    let server = Server::with(&[OFTEN, A_DAY]).await;
    hold_leases(&server.store).await;
    let (ann, bo, chat) = server.chatting().await;
    for _ in 0..70 {
        ann.say(&chat, "old").await;
    }
    let young = ann.say(&chat, "young").await["seq"].take();
    for (seq, emoji) in
        [(json!(71), SECRET), (young.clone(), "kept"), (json!(2), SECRET), (json!(40), SECRET)]
    {
        bo.put(&format!("{chat}/messages/{seq}/reactions/{emoji}"), json!({})).await.expect(204);
    }
    server.store.execute(&format!("UPDATE events SET created_at = 0 WHERE seq < {young}")).await;
    release_leases(&server.store).await;
    await_deleted(&server).await;
    assert!(bo.get(&format!("{chat}/events?after={young}")).await.ok().to_string().contains("kept"));
}

#[tokio::test]
async fn old_messages_stay_until_an_operator_sets_a_limit_and_then_go_at_once() {
    let mut server = Server::with(&[SEARCH, OFTEN]).await;
    let (ann, bo, chat) = server.chatting().await;
    let (file, last) = write_secrets(&ann, &bo, &chat).await;
    let dissolved = ann.group(&[]).await;
    ann.say(&dissolved, SECRET).await;
    ann.delete(&dissolved).await.expect(204);
    server.await_drained().await;
    // Only the messages are old. The edit, the reactions and this reply are not.
    server.store.age("type IN (1, 2)", "1 = 0").await;
    ann.send(&chat, json!({"text": "recent", "thread": 2})).await.expect(201);
    server.set("RETENTION__TIMELINE_SECONDS", "3155760000");
    server.crash_and_restart().await;
    assert_eq!((bo.history(&chat).await.len(), unread(&bo, &chat).await), (4, json!([4, 1])));

    server.set(A_DAY.0, A_DAY.1);
    server.stop().await;
    let paused = server.arm("retention.before_announce", Fault::Pause);
    server.launch().await;
    paused.reached().await;
    let check = async || {
        assert_in_no_answer(&server, &bo, &chat, &file).await;
        assert_eq!(unread(&bo, &chat).await, json!([1, 0]));
        let replies = bo.get(&format!("{chat}/messages?thread=2")).await.items();
        assert!(replies.len() == 1 && replies[0]["expires_at"].is_string());
        assert!(server.system().history(&dissolved).await.is_empty());
    };
    check().await;
    server.store.age(&format!("seq <= {last}"), "1 = 0").await;
    drop(paused);
    await_deleted(&server).await;
    check().await;
    let announced = bo.events(&chat).await.pop().unwrap();
    assert_has(&announced, json!({"type": "history.expired", "data": {"through_seq": last, "seqs": []}}));
    assert_eq!(server.system().events(&dissolved).await.pop().unwrap()["type"], "conversation.dissolved");

    // Lifting the limit keeps what is left, and brings nothing back.
    server.set(A_DAY.0, "0");
    server.crash_and_restart().await;
    server.store.age("1 = 1", "1 = 0").await;
    assert_has(&json!(bo.history(&chat).await), json!([{"text": "recent", "expires_at": null}]));
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_nothing_behind_and_announces_nothing_twice() {
    let crash_at = async |point: &str, is_ttl: bool| {
        let mut server = Server::alone(&[SEARCH, OFTEN, A_DAY, ("OUTBOX__LEASE_SECONDS", "1")]).await;
        let [ann, bo] = server.users(["ann", "bo"]).await;
        let chat = ann
            .create(
                json!({"kind": "group", "members": ["bo"], "message_ttl_seconds": is_ttl.then_some(3600)}),
            )
            .await;
        write_secrets(&ann, &bo, &chat).await;
        // More than one batch, and more than one block of the sender index.
        for _ in 0..70 {
            ann.say(&chat, SECRET).await;
        }
        server.await_drained().await;
        hold_leases(&server.store).await;
        if is_ttl {
            end_lives(&server.store).await
        } else {
            server.store.execute("UPDATE events SET created_at = 0").await
        }
        let _abort = server.arm(point, Fault::Abort);
        release_leases(&server.store).await;
        server.aborted().await;
        release_leases(&server.store).await;
        server.launch().await;
        await_deleted(&server).await;
        let timeline = bo.timeline().await;
        assert_eq!(timeline.iter().filter(|event| event["type"] == "history.expired").count(), 1, "{point}");
        assert_eq!((bo.history(&chat).await.len(), unread(&bo, &chat).await), (0, json!([0, 0])));
        server.store.assert_invariants().await;
    };
    for point in ["retention.after_announce", "retention.before_delete", "retention.after_delete"] {
        tokio::join!(crash_at(point, true), crash_at(point, false));
    }
}

#[tokio::test]
async fn an_erasure_takes_the_last_traces_of_expired_messages_and_puts_none_back() {
    let server = Server::with(&[SEARCH]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.create(json!({"kind": "group", "members": ["bo"], "message_ttl_seconds": 3600})).await;
    write_secrets(&ann, &bo, &chat).await;
    hold_leases(&server.store).await;
    end_lives(&server.store).await;
    let erase = async |user: &str| {
        let route = format!("/v1/users/{user}");
        server.system().delete(&route).await.expect(202);
        eventually("the erasure", async || server.system().get(&route).await.status == 404).await;
    };
    erase("bo").await;
    release_leases(&server.store).await;
    await_deleted(&server).await;
    let digests = "SELECT COUNT(*) FROM events WHERE client_id IS NOT NULL";
    assert_eq!(server.store.number(digests).await, 1);
    erase("ann").await;
    assert_eq!(server.store.number(digests).await, 0);
    await_deleted(&server).await;
}

#[tokio::test]
async fn a_webhook_that_was_down_gets_no_expired_text() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 503);
    let server = Server::with(&[(
        "WEBHOOKS",
        &json!([hooks.setting("app", &["message.created", "history.expired"])]).to_string(),
    )])
    .await;
    let ann = server.user("ann").await;
    let chat = ann.create(json!({"kind": "group", "message_ttl_seconds": 3600})).await;
    ann.say(&chat, SECRET).await;
    end_lives(&server.store).await;
    eventually("the announcement", async || ann.events(&chat).await.len() == 3).await;
    hooks.answer(|_| 204);
    assert_has(&json!(hooks.await_taken(2).await), json!([{"seq": 2, "data": {}}, {"data": {"seqs": [2]}}]));
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn opensearch_drops_expired_messages_once_it_is_back() {
    let address = service_url("OPENSEARCH_URL").trim_start_matches("http://").to_owned();
    let network = Proxy::to(&*address).await;
    let server = Server::with(&[SEARCH, ("OPENSEARCH_URL", &format!("http://{}", network.address))]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.create(json!({"kind": "group", "members": ["bo"], "message_ttl_seconds": 3600})).await;
    write_secrets(&ann, &bo, &chat).await;
    let index = format!("/tidings-{}", server.status().await["epoch"].as_str().unwrap().to_lowercase());
    let opensearch = server.client("").at(address.parse().unwrap());
    let with_terms =
        async || opensearch.get(&format!("{index}/_count?q=terms:zw{SECRET}")).await.json["count"].take();
    eventually("the index", async || with_terms().await == 2).await;

    network.cut();
    end_lives(&server.store).await;
    let texts = "SELECT COUNT(*) FROM events WHERE text IS NOT NULL";
    eventually("the text to go", async || server.store.number(texts).await == 0).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM expiries").await, 3);
    network.restore();
    await_deleted(&server).await;
    eventually("the terms to go", async || with_terms().await == 0).await;
}
