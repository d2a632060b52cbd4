//! Sends, read marks and changes to messages that share one transaction behave as if each had its own.

use futures_util::future::join_all;

use crate::support::*;

/// Runs `queue` while the writer is paused at a send to `chat`, so that the writes that it queues make the next batch.
async fn in_one_batch(server: &Server, chat: &Conversation, queue: impl Future) {
    let paused = server.arm("send.before_write", Fault::Pause);
    let system = server.system();
    let rest = async {
        paused.reached().await;
        queue.await;
        drop(paused);
    };
    tokio::join!(system.say(chat, "the batch before"), rest);
}

fn mark(chat: &Conversation, seq: u64) -> Value {
    json!({"type": "read", "conversation_id": chat.id, "seq": seq})
}

#[tokio::test]
async fn of_a_member_s_marks_only_the_last_is_an_event_and_it_counts_what_is_before_it_in_the_timeline() {
    let server = Server::alone(&[]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.group(&[&bo, &cy]).await;
    for _ in 2..=70 {
        ann.send(&chat, json!({"text": "hi", "mentions": ["cy"]})).await.expect(201);
    }
    bo.hide(&chat, &[69]).await.expect(204);
    let (mut phone, mut laptop) = (bo.connect("phone").await, cy.connect("laptop").await);
    let queue = async {
        phone.post(&chat, "own", json!({"text": "mine"})).await;
        for seq in [3, 60, 5] {
            phone.send(mark(&chat, seq)).await;
        }
        laptop.send(mark(&chat, 66)).await;
        tokio::join!(phone.round_trip(), laptop.round_trip());
    };
    in_one_batch(&server, &chat, queue).await;

    // Bo has not read 61 to 71, one of which he has hidden.
    for (socket, [read_seq, unread, mentions]) in [(&mut phone, [60, 10, 0]), (&mut laptop, [66, 5, 4])] {
        let data = json!({"read_seq": read_seq, "unread_count": unread, "unread_mentions": mentions, "last_seq": 71});
        let expected = json!([{"seq": 71}, {"type": "read.updated", "data": data}, {"seq": 72}]);
        assert_has(&json!(socket.events(3).await), expected);
    }
    assert_has(&laptop.signal().await, json!({"name": "read", "user": "bo", "data": {"read_seq": 60}}));
    assert_has(&cy.get(&chat).await.ok(), json!({"me": {"read_seq": 66, "unread_count": 6}}));
    assert_eq!(server.metric(r#"tidings_writer_changes_total{kind="read_mark"}"#).await, 2);
    assert_eq!(server.metric("tidings_push_timeline_reads_total").await, 0, "an event was read back");
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn a_mark_on_the_socket_is_answered_if_it_has_a_ref_or_fails() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.direct(&bo).await;
    for text in ["a", "b"] {
        ann.say(&chat, text).await;
    }
    let mut phone = bo.connect("phone").await;
    phone.send(mark(&chat, 2)).await;
    assert_has(&phone.event().await, json!({"type": "read.updated", "data": {"unread_count": 1}}));
    phone.send(json!({"type": "read", "ref": 7, "conversation_id": chat.id, "seq": 3})).await;
    assert_eq!(phone.frame().await, json!({"type": "marked", "ref": 7}));
    assert_eq!(bo.get("/v1/me/unread").await.ok()["messages"], 0);

    phone.send(mark(&chat, 4)).await;
    assert_has(
        &phone.frame().await,
        json!({"code": "invalid_request", "detail": "seq: 4 is past 3, the last that there is"}),
    );
    let mut stranger = cy.connect("phone").await;
    stranger.send(mark(&chat, 4)).await;
    assert_eq!(stranger.frame().await["code"], "conversation_not_found");
}

#[tokio::test]
async fn concurrent_changes_to_one_message_see_each_other_and_keep_its_limits() {
    let server = Server::with(&[("LIMITS__MESSAGE_EMOJI", "3"), ("LIMITS__PINS", "2")]).await;
    let users = join_all((0..24).map(async |n| server.user(&format!("u{n}")).await)).await;
    let ann = &users[0];
    let chat = ann.group(&Vec::from_iter(&users[1..])).await;
    for _ in 2..=7 {
        ann.say(&chat, "hi").await;
    }
    let react = async |n: usize| {
        let route = format!("{chat}/messages/2/reactions/e{}", n % 4);
        users[n % 24].put(&route, json!({})).await.status
    };
    let pin = async |seq: u64| ann.put(&format!("{chat}/pins/{seq}"), json!({})).await.status;
    let reply = async |user: &Client| user.send(&chat, json!({"text": "re", "thread": 2})).await.expect(201);
    // Each reaction is asked for twice.
    let (reactions, pins, _) = tokio::join!(
        join_all((0..48).map(react)),
        join_all((2..=7).map(pin)),
        join_all(users.iter().map(reply))
    );
    let count = |statuses: &[u16], status| statuses.iter().filter(|one| **one == status).count();
    assert_eq!([count(&reactions, 204), count(&reactions, 409)], [36, 12]);
    assert_eq!([count(&pins, 204), count(&pins, 409)], [2, 4]);

    let events = ann.events(&chat).await;
    let added = Vec::from_iter(events.iter().filter(|event| event["type"] == "reaction.added"));
    let mut counts = Vec::from_iter(added.iter().map(|event| event["data"]["count"].as_u64().unwrap()));
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter((1..=6).flat_map(|count| [count; 3])));
    let is_about_it =
        |event: &&Value| event["data"]["message_seq"] == 2 || event["data"]["message"]["thread"] == 2;
    let last = &events.iter().rfind(is_about_it).unwrap()["seq"];
    let message = ann.get(&format!("{chat}/messages/2")).await.ok();
    assert_has(&message, json!({"reply_count": 24, "updated_seq": last}));
    assert_eq!(Vec::from_iter(message["reactions"].as_object().unwrap().values()), [6, 6, 6]);
    assert_eq!(json!(server.audit().await), json!([]));
}

#[tokio::test]
async fn a_refused_send_in_a_batch_does_not_count_as_a_reply() {
    let server = Server::alone(&[]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    ann.say(&chat, "root").await;
    let mut phone = bo.connect("phone").await;
    let queue = async {
        phone.post(&chat, "1", json!({"text": "a", "thread": 2})).await;
        phone.post(&chat, "2", json!({"text": "b", "thread": 2, "attachments": [{"id": "none"}]})).await;
        phone.post(&chat, "3", json!({"text": "c", "thread": 2})).await;
        phone.round_trip().await;
    };
    in_one_batch(&server, &chat, queue).await;
    for expected in ["sent", "error", "sent"] {
        assert_eq!(phone.frame().await["type"], expected);
    }
    assert_has(
        &ann.get(&format!("{chat}/messages/2")).await.ok(),
        json!({"reply_count": 2, "updated_seq": 5}),
    );
}
