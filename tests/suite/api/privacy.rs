//! What the default settings withhold from a blocked user, a stranger, and a member who may not post.

use crate::support::*;

const FOR_EVER: &str = "2999-01-01T00:00:00.000Z";

async fn sees(watcher: &Client, watched: &Client) -> bool {
    !watcher.get(&format!("/v1/presence?user={}", watched.id)).await.items().is_empty()
}

#[tokio::test]
async fn a_blocked_user_learns_nothing_of_what_the_blocker_does_even_in_a_group() {
    for search_users in ["false", "true"] {
        let server = Server::with(&[("USERS_MAY__SEARCH_USERS", search_users)]).await;
        let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
        let chat = server.system().create(json!({"kind": "group", "members": ["ann", "bo", "cy"]})).await;
        let mut bos = bo.connect("phone").await;
        bos.send(json!({"type": "watch", "users": ["ann", "cy"]})).await;
        bos.round_trip().await;
        assert!(sees(&bo, &ann).await);
        ann.put("/v1/blocks/bo", json!({})).await.expect(204);
        assert!(!sees(&bo, &ann).await && sees(&ann, &bo).await && sees(&cy, &ann).await);

        let mut anns = ann.connect("phone").await;
        bo.say(&chat, "seen?").await;
        anns.ack(anns.ready["head"].as_u64().unwrap()).await;
        let event = anns.event().await;
        anns.ack(event["user_seq"].clone()).await;
        server.await_device("ann", "phone", "acked", event["user_seq"].clone()).await;
        ann.mark_read(&chat, 2).await.expect(204);
        let _marker = cy.connect("phone").await;
        assert_has(&bos.signal().await, json!({"name": "presence", "user": "cy"}));

        let anns_item =
            async |viewer: &Client, route| viewer.get(&format!("{chat}/{route}")).await.items().remove(0);
        assert_eq!(
            anns_item(&bo, "messages/2/receipts").await,
            json!({"user": "ann", "delivered": false, "read": false})
        );
        assert_eq!(
            anns_item(&cy, "messages/2/receipts").await,
            json!({"user": "ann", "delivered": true, "read": true})
        );
        assert_has(&anns_item(&bo, "members").await, json!({"user": "ann", "read_seq": 1}));
        assert_has(&anns_item(&cy, "members").await, json!({"user": "ann", "read_seq": 2}));

        ann.delete("/v1/blocks/bo").await.expect(204);
        assert!(sees(&bo, &ann).await);
    }
}

#[tokio::test]
async fn a_blocked_user_cannot_put_the_blocker_in_any_conversation() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    for kind in ["group", "channel"] {
        bo.post("/v1/conversations", json!({"kind": kind, "members": ["cy", "ann"]}))
            .await
            .forbidden("blocked");
        let chat = bo.create(json!({"kind": kind, "members": ["cy"]})).await;
        bo.add(&chat, &ann).await.forbidden("blocked");
        assert!(ann.get("/v1/conversations").await.items().iter().all(|item| item["id"] != chat.id));
        cy.add(&chat, &ann).await.expect(204);
    }
    ann.group(&[&bo]).await;
}

#[tokio::test]
async fn opening_a_conversation_with_a_stranger_shows_their_presence_only_once_they_take_part() {
    let server = Server::start().await;
    let [ann, reader, writer, joiner] = server.users(["ann", "reader", "writer", "joiner"]).await;
    let direct = ann.direct(&reader).await;
    let group = ann.group(&[&writer]).await;
    let backends = server.system().create(json!({"kind": "group", "owner": "ann"})).await;
    ann.add(&backends, &joiner).await.expect(204);
    ann.say(&direct, "hello").await;
    for stranger in [&reader, &writer, &joiner] {
        assert!(!sees(&ann, stranger).await, "{}", stranger.id);
    }
    let mut watcher = ann.connect("phone").await;
    watcher.send(json!({"type": "watch", "users": ["reader", "writer", "joiner"]})).await;
    watcher.round_trip().await;
    let _unseen = joiner.connect("phone").await;

    writer.say(&group, "hi").await;
    let _seen = writer.connect("phone").await;
    assert_has(&watcher.signal().await, json!({"name": "presence", "user": "writer"}));
    reader.mark_read(&direct, 2).await.expect(204);
    server.system().add(&group, &joiner).await.expect(204);
    for known in [&reader, &writer, &joiner] {
        assert!(sees(&ann, known).await, "{}", known.id);
    }
}

#[tokio::test]
async fn a_silence_outlasts_leaving_until_it_is_lifted_or_its_user_is_erased() {
    let mut server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let system = server.system();
    for kind in ["group", "channel"] {
        let chat = ann.create(json!({"kind": kind, "members": ["bo", "cy"]})).await;
        let silence = async |until: Value| {
            ann.patch(&format!("{chat}/members/bo"), json!({"silenced_until": until})).await.ok()
        };
        silence(json!(FOR_EVER)).await;
        bo.remove(&chat, &bo).await.expect(204);
        server.crash_and_restart().await;
        cy.add(&chat, &bo).await.expect(204);
        bo.send(&chat, json!({"text": "back"})).await.forbidden("silenced");
        assert_has(
            &ann.events(&chat).await[3]["data"],
            json!({"members": [{"user": "bo", "silenced_until": FOR_EVER}]}),
        );

        silence(Value::Null).await;
        bo.remove(&chat, &bo).await.expect(204);
        cy.add(&chat, &bo).await.expect(204);
        bo.say(&chat, "back").await;
        silence(json!(FOR_EVER)).await;
        bo.remove(&chat, &bo).await.expect(204);
    }
    assert_eq!(system.get("/v1/users/bo/export").await.text.matches(r#"{"type":"silence""#).count(), 2);
    system.delete("/v1/users/bo").await.expect(202);
    eventually("the erasure", async || server.store.number("SELECT COUNT(*) FROM kept_silences").await == 0)
        .await;
}

#[tokio::test]
async fn where_nobody_may_post_nobody_may_react_or_signal() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.say(&chat, "closing").await;
    let reaction = |text| format!("{chat}/messages/2/reactions/{text}");
    bo.put(&reaction("earlier"), json!({})).await.expect(204);
    ann.patch(&chat, json!({"posting": "nobody"})).await.ok();
    for user in [&ann, &bo] {
        user.put(&reaction("call-me"), json!({})).await.forbidden("role");
        user.post(&format!("{chat}/signals"), json!({"name": "x", "data": {"text": "call me"}}))
            .await
            .forbidden("role");
    }
    bo.delete(&reaction("earlier")).await.expect(204);
    server.system().post(&format!("{chat}/signals"), json!({"name": "x"})).await.expect(204);
    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    bo.put(&reaction("fine"), json!({})).await.expect(204);
}

#[tokio::test]
async fn a_token_that_was_signed_for_another_audience_is_refused() {
    let mut server = Server::alone(&[]).await;
    let status = async |server: &Server, audience: Value| {
        let token = sign(&json!({"sub": "ann", "exp": unix_time() + 600.0, "aud": audience}), JWT_SECRET);
        server.client(&token).get("/v1/me").await
    };
    status(&server, json!("password-reset")).await.refused(401, "unauthenticated").naming("jwt_audience");
    status(&server, Value::Null).await.ok();
    server.set("JWT_AUDIENCE", "chat");
    server.crash_and_restart().await;
    for (audience, expected) in [
        (json!("chat"), 200),
        (json!(["api", "chat"]), 200),
        (json!("password-reset"), 401),
        (json!([]), 401),
        (json!(1), 401),
    ] {
        status(&server, audience).await.expect(expected);
    }
    server.user("ann").await;
}
