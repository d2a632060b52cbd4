//! The rule for who may see a message gives the same result on every read and delivery path.

use crate::support::*;

#[tokio::test]
async fn a_member_removed_under_traffic_gets_the_removal_and_nothing_after_it() {
    let server = Server::start().await;
    let [ann, cy] = server.users(["ann", "cy"]).await;
    let chat = ann.group(&[&cy]).await;
    let aside = ann.direct(&cy).await;
    let mut socket = cy.connect("phone").await;
    let traffic = async {
        let mut stored = Vec::new();
        loop {
            ann.say(&chat, "chatter").await;
            match cy.send(&chat, json!({"text": "mine"})).await {
                answer if answer.status == 201 => stored.push(answer.json["seq"].as_u64().unwrap()),
                answer => return (answer.no_conversation(), stored).1,
            }
        }
    };
    let removal = async {
        socket.events(10).await;
        ann.remove(&chat, &cy).await.expect(204);
    };
    let (stored, ()) = tokio::join!(traffic, removal);
    ann.say(&chat, "behind her back").await;
    ann.say(&aside, "marker").await;

    let mut event = socket.event().await;
    while event["type"] != "member.removed" {
        event = socket.event().await;
    }
    assert_eq!(event["data"]["members"][0]["user"], "cy");
    assert!(stored.iter().all(|seq| *seq < event["seq"].as_u64().unwrap()));
    assert_eq!(socket.event().await["data"]["message"]["text"], "marker");
    for path in ["", "/messages", "/messages/2", "/events", "/members"] {
        cy.get(&format!("{chat}{path}")).await.no_conversation();
    }
    for path in ["/messages/2/reactions/ok", "/pins/2"] {
        cy.put(&format!("{chat}{path}"), json!({})).await.no_conversation();
    }
    socket.post(&chat, "1", json!({"text": "x"})).await;
    assert_eq!(socket.frame().await["code"], "conversation_not_found");

    ann.add(&chat, &cy).await.expect(204);
    cy.say(&chat, "back").await;
    assert_eq!(pluck(&socket.events(2).await, "/type"), json!(["member.added", "message.created"]));
    assert_eq!(cy.history(&chat).await, ann.history(&chat).await);
}

#[tokio::test]
async fn what_a_removed_member_had_not_fetched_is_blank_on_sync_resume_and_resend() {
    let server = Server::with(&[("PUSH__RESEND_SECONDS", "0.2")]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.group(&[&bo, &cy]).await;
    let mut never_acks = cy.hello(json!({"device": "open", "after": 0})).await;
    ann.say(&chat, "secret").await;
    ann.remove(&chat, &bo).await.expect(204);
    ann.remove(&chat, &cy).await.expect(204);

    let expected = json!([
        {"type": "conversation.created", "seq": 1, "user_seq": 1, "data": {}},
        {"type": "message.created", "seq": 2, "user_seq": 2, "data": {}},
        {"type": "member.removed", "seq": 3, "user_seq": 3, "data": {}},
        {"type": "member.removed", "seq": 4, "user_seq": 4, "data": {"members": [{"user": "cy"}]}},
    ]);
    assert_has(&json!(cy.timeline().await), expected.clone());
    assert_has(&json!(cy.hello(json!({"device": "away", "after": 0})).await.events(4).await), expected);
    while never_acks.event().await["user_seq"] != 4 {}
    let mut resent = never_acks.event().await;
    while resent["user_seq"] != 2 {
        resent = never_acks.event().await;
    }
    assert_eq!(resent["data"], json!({}));
}

#[tokio::test]
async fn a_job_that_runs_late_shows_a_removed_member_nothing() {
    let server = Server::start().await;
    let [ann, cy] = server.users(["ann", "cy"]).await;
    let chat = ann.group(&[&cy]).await;
    ann.say(&chat, "secret").await;
    ann.remove(&chat, &cy).await.expect(204);
    server.await_drained().await;

    // A session that has not heard of these events, and their jobs still to run.
    server.store.execute("UPDATE timeline_heads SET head = 1").await;
    let mut socket = cy.hello(json!({"device": "phone", "after": 1})).await;
    server.store.execute("UPDATE outbox SET state = 1, due_at = 0").await;
    let expected = json!([{"user_seq": 2, "data": {}}, {"user_seq": 3, "data": {"member_count": 1}}]);
    assert_has(&json!(socket.events(2).await), expected);
}

#[tokio::test]
async fn since_joined_hides_the_past_on_every_path() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.group(&[&cy]).await;
    ann.say(&chat, "before").await;
    ann.add(&chat, &bo).await.expect(204);
    assert_has(
        &bo.get(&chat).await.ok(),
        json!({"last_message": {"seq": 2}, "me": {"first_seq": 1, "read_seq": 3}}),
    );

    ann.patch(&chat, json!({"history": "since_joined"})).await.ok();
    cy.remove(&chat, &cy).await.expect(204);
    ann.add(&chat, &cy).await.expect(204);
    assert_has(
        &cy.get(&chat).await.ok(),
        json!({"last_message": null, "me": {"first_seq": 6, "read_seq": 6}}),
    );
    ann.say(&chat, "after").await;

    assert_eq!(pluck(&cy.history(&chat).await, "/text"), json!(["after"]));
    assert_has(&cy.get(&format!("{chat}/messages?limit=1")).await.ok(), json!({"has_more": false}));
    cy.get(&format!("{chat}/messages/2")).await.refused(404, "message_not_found");
    assert_eq!(pluck(&cy.events(&chat).await, "/seq"), json!([6, 7]));
    let texts = pluck(&cy.timeline().await, "/data/message/text");
    assert_eq!(texts, json!([null, null, null, null, null, null, "after"]));
    assert_eq!(bo.history(&chat).await.len(), 2, "who joined earlier keeps their view");
}
