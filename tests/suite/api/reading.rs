//! Read marks, unread counts, receipts, and what a member changes for themselves alone.

use crate::support::*;

async fn unread(user: &Client, chat: &Conversation) -> Value {
    let me = user.get(chat).await.ok()["me"].take();
    json!([me["unread_count"], me["unread_mentions"]])
}

#[tokio::test]
async fn own_messages_are_never_unread_and_an_older_mark_brings_no_badge_back() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let mention = json!({"text": "x", "mentions": ["bo"], "client_id": "k"});
    for _ in 0..2 {
        ann.send(&chat, mention.clone()).await;
    }
    ann.say(&chat, "x").await;
    server.system().say(&chat, "x").await;
    assert_eq!((unread(&bo, &chat).await, unread(&ann, &chat).await), (json!([3, 1]), json!([1, 0])));

    let (mut laptop, mut other) = (bo.connect("laptop").await, ann.connect("phone").await);
    for (seq, left) in [(2, 2), (4, 0)] {
        bo.mark_read(&chat, seq).await.expect(204);
        let data = json!({"read_seq": seq, "unread_count": left, "unread_mentions": 0, "last_seq": 4});
        let event = laptop.event().await;
        assert_has(
            &event,
            json!({"type": "read.updated", "conversation_id": chat.id, "seq": null, "actor": "bo", "data": data}),
        );
        assert_eq!(bo.timeline().await.pop().unwrap(), event);
    }
    for text in ["mine", "too"] {
        bo.say(&chat, text).await;
        assert_eq!([laptop.text().await, other.text().await], [text, text], "nobody else is told");
    }
    bo.mark_read(&chat, 3).await.expect(204);
    bo.mark_read(&chat, 7).await.invalid("past 6");
    server.system().mark_read(&chat, 1).await.forbidden("role");
    server.crash_and_restart().await;
    assert_has(&bo.get(&chat).await.ok()["me"], json!({"read_seq": 4, "unread_count": 0}));
    assert_eq!(bo.timeline().await.len(), 8);
    server.store.assert_invariants().await;
}

async fn send_hundreds(user: &Client, chat: &Conversation, hundreds: usize, body: Value) {
    let mut socket = user.connect("sender").await;
    for _ in 0..hundreds {
        for _ in 0..100 {
            socket.post(chat, "r", body.clone()).await;
        }
        for _ in 0..100 {
            assert_eq!(socket.frame().await["type"], "sent");
        }
    }
}

#[tokio::test]
async fn unread_is_counted_up_to_a_thousand_in_each_conversation() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let other = ann.group(&[&bo]).await;
    let mention = json!({"text": "x", "mentions": ["bo"]});
    send_hundreds(&ann, &chat, 11, mention.clone()).await;
    ann.send(&other, mention).await.expect(201);
    assert_eq!(unread(&bo, &chat).await, json!([1000, 1000]));
    assert_has(&bo.get("/v1/me/unread").await.ok(), json!({"messages": 1001, "mentions": 1001}));
    bo.mark_read(&chat, 102).await.expect(204);
    assert_eq!(unread(&bo, &chat).await, json!([999, 999]));
}

#[tokio::test]
async fn unread_is_exact_far_behind_ones_own_messages_and_wherever_one_is_recalled_or_hidden() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    send_hundreds(&ann, &chat, 2, json!({"text": "x"})).await;
    send_hundreds(&bo, &chat, 10, json!({"text": "x", "mentions": ["bo"]})).await;
    assert_eq!(unread(&bo, &chat).await, json!([200, 0]));
    // Senders are kept in blocks of 64, and first counted for the last 1,100 events.
    for seq in [2, 64, 65, 128] {
        ann.delete(&format!("{chat}/messages/{seq}")).await.expect(204);
    }
    bo.hide(&chat, &[64, 66, 101, 102, 300]).await.expect(204);
    assert_eq!(unread(&bo, &chat).await, json!([193, 0]));
    for (mark, left) in [(63, 132), (64, 132), (128, 73), (200, 1)] {
        bo.mark_read(&chat, mark).await.expect(204);
        assert_eq!(unread(&bo, &chat).await, json!([left, 0]), "{mark}");
    }
}

#[tokio::test]
async fn unread_is_found_behind_thousands_of_ones_own_messages_and_in_many_conversations_at_once() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let mut chats = Vec::new();
    for _ in 0..66 {
        let chat = ann.group(&[&bo]).await;
        ann.say(&chat, "x").await;
        ann.send(&chat, json!({"text": "x", "mentions": ["bo"]})).await.expect(201);
        chats.push(chat);
    }
    send_hundreds(&bo, &chats[0], 41, json!({"text": "x"})).await;
    assert_has(&bo.get("/v1/me/unread").await.ok(), json!({"messages": 132, "mentions": 66}));
    let listed = bo.get("/v1/conversations?limit=200").await.items();
    assert_eq!(pluck(&listed, "/me/unread_count"), json!(vec![2; 66]));
}

#[tokio::test]
async fn a_repeated_send_shows_the_senders_own_reactions() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let body = json!({"text": "x", "client_id": "k"});
    ann.send(&chat, body.clone()).await.expect(201);
    for (user, emoji) in [(&ann, "a"), (&bo, "b")] {
        user.put(&format!("{chat}/messages/2/reactions/{emoji}"), json!({})).await.expect(204);
    }
    assert_has(
        &ann.send(&chat, body).await.ok(),
        json!({"reactions": {"a": 1, "b": 1}, "my_reactions": ["a"]}),
    );
}

#[tokio::test]
async fn settings_are_each_members_own_and_shape_their_list_and_their_totals() {
    let server = Server::with(&[("LIMITS__TEXT_BYTES", "9")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let loud = ann.direct(&bo).await;
    let muted = ann.group(&[&bo]).await;
    let quiet = ann.group(&[&bo]).await;
    for chat in [&loud, &loud, &muted] {
        ann.send(chat, json!({"text": "x", "mentions": ["bo"]})).await.expect(201);
    }
    bo.say(&quiet, "own").await;
    assert_eq!(bo.get("/v1/me/unread").await.ok(), json!({"messages": 3, "mentions": 3, "conversations": 2}));

    let mut socket = bo.connect("laptop").await;
    let route = format!("{muted}/settings");
    let me = bo.patch(&route, json!({"muted": true, "archived": true, "draft": "so 🙂"})).await.ok();
    assert_has(
        &me,
        json!({"muted": true, "archived": true, "pinned": false, "draft": "so 🙂", "unread_count": 1}),
    );
    assert_has(&socket.event().await, json!({"type": "settings.updated", "data": {"me": me}}));
    assert_eq!(bo.patch(&route, json!({"muted": true})).await.ok(), me);
    assert_has(&ann.get(&muted).await.ok()["me"], json!({"muted": false, "draft": null}));
    assert_eq!(bo.get("/v1/me/unread").await.ok(), json!({"messages": 2, "mentions": 2, "conversations": 1}));
    for (filter, chats) in [
        ("archived=true", vec![&muted]),
        ("archived=false&order=last_message", vec![&quiet, &loud]),
        ("unread=true", vec![&muted, &loud]),
        ("unread=false", vec![&quiet]),
        ("unread=true&kind=direct&order=id", vec![&loud]),
    ] {
        let listed = bo.list(&format!("/v1/conversations?limit=1&{filter}")).await;
        assert_eq!(pluck(&listed, "/id"), Value::from_iter(chats.iter().map(|chat| &*chat.id)), "{filter}");
    }

    bo.patch(&route, json!({"draft": "ten bytes!"})).await.refused(413, "too_large");
    bo.patch(&route, json!({"muted": null, "draft": null})).await.ok();
    assert_has(&socket.event().await["data"]["me"], json!({"muted": false, "archived": true, "draft": null}));
    ann.remove(&muted, &bo).await.expect(204);
    bo.patch(&route, json!({"muted": true})).await.no_conversation();
    assert_eq!(pluck(&bo.timeline().await[7..9], "/data"), json!([{}, {}]));
}

#[tokio::test]
async fn hiding_and_clearing_take_messages_from_one_member_on_every_path() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    for text in ["two", "three", "four"] {
        ann.say(&chat, text).await;
    }
    let mut socket = bo.connect("laptop").await;
    for seqs in [&[4][..], &[4], &[], &[3, 4]] {
        bo.hide(&chat, seqs).await.expect(204);
    }
    for seqs in [[2, 1], [2, 5]] {
        bo.hide(&chat, &seqs).await.refused(404, "message_not_found");
    }
    bo.hide(&chat, &Vec::from_iter(1..=201)).await.invalid("200");
    assert_has(
        &json!(socket.events(2).await),
        json!([{"type": "messages.hidden", "data": {"seqs": [4]}}, {"data": {"seqs": [3]}}]),
    );
    assert_has(
        &bo.get(&chat).await.ok(),
        json!({"last_message": {"text": "two"}, "me": {"unread_count": 1}}),
    );
    bo.get(&format!("{chat}/messages/4")).await.refused(404, "message_not_found");
    ann.patch(&format!("{chat}/messages/4"), json!({"text": "edited"})).await.ok();
    assert_has(&socket.event().await, json!({"type": "message.edited", "seq": 5, "data": {}}));

    for _ in 0..2 {
        bo.post(&format!("{chat}/clear"), json!({})).await.expect(204);
    }
    assert_has(&socket.event().await, json!({"type": "history.cleared", "data": {"through_seq": 5}}));
    assert_has(&bo.get(&chat).await.ok(), json!({"last_message": null, "me": {"unread_count": 0}}));
    assert_eq!(pluck(&bo.timeline().await[1..4], "/data"), json!([{}, {}, {}]));
    ann.say(&chat, "after").await;
    assert_eq!(socket.text().await, "after");
    assert_eq!((bo.history(&chat).await.len(), ann.history(&chat).await.len()), (1, 4));
}

#[tokio::test]
async fn private_events_end_with_the_timeline_that_holds_them() {
    let server = Server::with(&[("RETENTION__INTERVAL_SECONDS", "0.05")]).await;
    let ann = server.user("ann").await;
    let route = format!("{}/settings", ann.group(&[]).await);
    for draft in ["old", "new"] {
        ann.patch(&route, json!({"draft": draft})).await.ok();
    }
    server.store.age("1 = 1", "user_seq < 3").await;
    eventually("retention", async || server.store.number("SELECT COUNT(*) FROM private_events").await == 1)
        .await;
    assert_eq!(pluck(&ann.get("/v1/sync?after=2").await.items(), "/data/me/draft"), json!(["new"]));
    server.store.execute("UPDATE outbox SET state = 1, due_at = 0, lease_owner = NULL").await;
    server.await_drained().await;
}

#[tokio::test]
async fn receipts_tell_who_has_a_message_and_who_has_read_it() {
    let server = Server::start().await;
    let [ann, acked, read, silent, late] = server.users(["ann", "acked", "read", "silent", "late"]).await;
    let chat = ann.group(&[&acked, &read, &silent]).await;
    let (mut socket, _unacked) = (acked.connect("phone").await, silent.connect("phone").await);
    ann.say(&chat, "x").await;
    socket.follow(1).await;
    read.mark_read(&chat, 2).await.expect(204);
    let _reset = silent.connect("new").await;
    ann.add(&chat, &late).await.expect(204);
    server.await_device("acked", "phone", "acked", json!(2)).await;
    let expected = json!([
        {"user": "acked", "delivered": true, "read": false},
        {"user": "read", "delivered": true, "read": true},
        {"user": "silent", "delivered": false, "read": false},
    ]);
    assert_eq!(json!(ann.list(&format!("{chat}/messages/2/receipts?limit=2")).await), expected);
    ann.get(&format!("{chat}/messages/3/receipts")).await.refused(404, "message_not_found");
    ann.remove(&chat, &read).await.expect(204);
    read.get(&format!("{chat}/messages/2/receipts")).await.no_conversation();
    assert_eq!(
        pluck(&ann.get(&format!("{chat}/messages/2/receipts")).await.items(), "/user"),
        json!(["acked", "silent"])
    );
}

#[tokio::test]
async fn each_listed_conversation_has_a_preview_of_up_to_five_members() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let system = server.system();
    ann.put("/v1/users/ann", json!({"name": "Ann"})).await.ok();
    system.put("/v1/users/u0", json!({"banned_until": "2999-01-01T00:00:00Z"})).await.ok();
    for others in [1, 7, 0] {
        let members = Vec::from_iter((0..others).map(|n| format!("u{n}")));
        system.create(json!({"kind": "group", "owner": "ann", "members": members})).await;
    }
    let previews = pluck(&ann.get("/v1/conversations").await.items(), "/members_preview");
    let ids = previews.as_array().unwrap().iter().map(|preview| pluck(preview.as_array().unwrap(), "/id"));
    assert_eq!(Value::from_iter(ids), json!([["ann"], ["ann", "u0", "u1", "u2", "u3"], ["ann", "u0"]]));
    assert_has(&previews[2], json!([{"name": "Ann"}, {"banned_until": null}]));
}

#[tokio::test]
async fn what_was_cleared_stays_cleared_for_a_member_who_joins_again() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    ann.say(&chat, "cleared").await;
    bo.post(&format!("{chat}/clear"), json!({})).await.expect(204);
    ann.remove(&chat, &bo).await.expect(204);
    ann.say(&chat, "while away").await;
    ann.add(&chat, &bo).await.expect(204);
    assert_eq!(pluck(&bo.history(&chat).await, "/text"), json!(["while away"]));
}
