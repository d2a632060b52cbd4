//! Adding and removing members, and their roles.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn each_change_is_one_event_and_raises_the_member_version() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.group(&[&bo]).await;
    bo.post(&format!("{chat}/members"), json!({"users": ["cy", "ann"]})).await.expect(204);
    bo.add(&chat, &cy).await.expect(204);
    let promoted = ann.patch(&format!("{chat}/members/cy"), json!({"role": "admin"})).await.ok();
    assert_eq!(
        promoted,
        json!({"user": "cy", "role": "admin", "joined_seq": 2, "read_seq": 2, "silenced_until": null})
    );
    ann.patch(&format!("{chat}/members/cy"), json!({"role": "admin"})).await.ok();
    cy.remove(&chat, &bo).await.expect(204);
    ann.say(&chat, "a message is not a change").await;
    cy.remove(&chat, &cy).await.expect(204);

    let change = |kind, actor, user, role, count| {
        let members = json!([{"user": user, "role": role, "silenced_until": null}]);
        json!({"type": kind, "actor": actor, "data": {"members": members, "member_count": count}})
    };
    let expected = json!([
        {"type": "conversation.created"},
        change("member.added", "bo", "cy", "member", 3),
        change("member.updated", "ann", "cy", "admin", 3),
        change("member.removed", "cy", "bo", "member", 2),
        {"type": "message.created"},
        change("member.removed", "cy", "cy", "admin", 1),
    ]);
    assert_has(&json!(ann.events(&chat).await), expected);
    assert_eq!(ann.get(&chat).await.ok()["member_count"], 1);
    let last_change = server.store.number("SELECT MAX(created_at) FROM events").await;
    assert!(server.store.number("SELECT member_version FROM conversation_heads").await >= last_change);
    server.await_drained().await;
    assert_eq!(
        server.system().get("/admin/v1/outbox?state=done&destination=membership").await.items().len(),
        5
    );
}

#[tokio::test]
async fn roles_decide_who_may_remove_and_promote() {
    let server = Server::start().await;
    let [owner, admin, peer, member, stranger] =
        server.users(["owner", "admin", "peer", "member", "stranger"]).await;
    let chat = owner.group(&[&admin, &peer, &member]).await;
    let of = |user: &Client| format!("{chat}/members/{}", user.id);
    for user in [&admin, &peer] {
        owner.patch(&of(user), json!({"role": "admin"})).await.ok();
    }
    for (caller, target) in [(&member, &admin), (&admin, &peer), (&admin, &owner)] {
        caller.remove(&chat, target).await.forbidden("role");
        caller.patch(&of(target), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.forbidden("role");
    }
    admin.patch(&of(&member), json!({"role": "admin"})).await.forbidden("role");
    stranger.remove(&chat, &member).await.no_conversation();
    stranger.add(&chat, &stranger).await.no_conversation();
    stranger.get(&format!("{chat}/members")).await.no_conversation();
    owner.remove(&chat, &stranger).await.refused(404, "user_not_found");
    owner.post(&format!("{chat}/members"), json!({"users": ["nobody"]})).await.refused(404, "user_not_found");

    admin.patch(&chat, json!({"name": "ours"})).await.ok();
    admin.remove(&chat, &member).await.expect(204);
    owner.remove(&chat, &peer).await.expect(204);
}

#[tokio::test]
async fn the_owner_must_transfer_before_leaving() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    ann.remove(&chat, &ann).await.refused(409, "conflict");
    ann.patch(&format!("{chat}/members/ann"), json!({"role": "member"})).await.refused(409, "conflict");

    ann.patch(&format!("{chat}/members/bo"), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    ann.patch(&format!("{chat}/members/bo"), json!({"role": "owner"})).await.ok();
    bo.say(&chat, "a new owner is not silenced").await;
    let members = json!([{"user": "bo", "role": "owner"}, {"user": "ann", "role": "admin"}]);
    assert_has(&bo.events(&chat).await[2], json!({"type": "member.updated", "data": {"members": members}}));
    ann.delete(&chat).await.forbidden("role");
    ann.remove(&chat, &ann).await.expect(204);
}

#[tokio::test]
async fn the_members_of_a_direct_conversation_never_change() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.direct(&bo).await;
    for caller in [&ann, &server.system()] {
        caller.add(&chat, &cy).await.refused(409, "conflict");
        caller.remove(&chat, &ann).await.refused(409, "conflict");
    }
    server
        .system()
        .patch(&format!("{chat}/members/bo"), json!({"role": "owner"}))
        .await
        .refused(409, "conflict");
    assert_eq!(
        pluck(&ann.get(&format!("{chat}/members")).await.items(), "/role"),
        json!(["member", "member"])
    );
}

#[tokio::test]
async fn posting_and_silence_stop_new_messages_but_not_the_answer_to_a_repeat() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let stored = json!({"text": "a", "client_id": "k"});
    let new = json!({"text": "b"});
    bo.send(&chat, stored.clone()).await.expect(201);

    let of_bo = format!("{chat}/members/bo");
    let silenced = ann.patch(&of_bo, json!({"silenced_until": "2999-01-01T01:00:00+01:00"})).await.ok();
    assert_eq!(silenced["silenced_until"], "2999-01-01T00:00:00.000Z");
    bo.send(&chat, new.clone()).await.forbidden("silenced");
    bo.send(&chat, stored).await.ok();
    for lifted in [json!("2001-01-01T00:00:00Z"), Value::Null] {
        ann.patch(&of_bo, json!({"silenced_until": lifted})).await.ok();
        bo.say(&chat, "back").await;
    }

    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    bo.send(&chat, new.clone()).await.forbidden("role");
    ann.say(&chat, "notice").await;
    ann.patch(&chat, json!({"posting": "nobody"})).await.ok();
    ann.send(&chat, new).await.forbidden("role");
    server.system().say(&chat, "closed").await;
}

#[tokio::test]
async fn limits_on_members_and_conversations_hold_in_a_race() {
    let server = Server::with(&[("LIMITS__GROUP_MEMBERS", "3"), ("LIMITS__USER_CONVERSATIONS", "2")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let too_many = json!({"kind": "group", "members": ["a", "b", "c", "d"]});
    system.post("/v1/conversations", too_many).await.refused(409, "limit_reached").naming("3 members");
    system.get("/v1/users/a").await.refused(404, "user_not_found");

    let count = |answers: Vec<Answer>| answers.iter().filter(|answer| answer.status != 409).count();
    let members = format!("{}/members", ann.group(&[]).await);
    let adds = (0..6).map(|n| system.post(&members, json!({"users": [format!("u{n}")]})));
    assert_eq!(count(join_all(adds).await), 2);
    let creations = (0..6).map(|_| bo.post("/v1/conversations", json!({"kind": "group"})));
    assert_eq!(count(join_all(creations).await), 2);
    ann.post("/v1/conversations", json!({"kind": "direct", "members": ["bo"]}))
        .await
        .refused(409, "limit_reached")
        .naming("bo");
}

#[tokio::test]
async fn a_group_of_a_thousand_gets_every_message_though_a_batch_holds_only_a_few() {
    let server = Server::with(&[("DATABASE__BATCH_ROWS", "1024")]).await;
    let system = server.system();
    let members: Vec<_> = (0..1000).map(|n| format!("u{n}")).collect();
    let chat = system.create(json!({"kind": "group", "members": members})).await;
    system
        .post(&format!("{chat}/members"), json!({"users": ["one more"]}))
        .await
        .refused(409, "limit_reached");

    let mut socket = server.user("u999").await.connect("phone").await;
    for n in 0..12 {
        socket.post(&chat, "r", json!({"text": n.to_string()})).await;
    }
    let texts: Vec<_> = (0..12).map(|n| n.to_string()).collect();
    assert_eq!(pluck(&socket.events(12).await, "/data/message/text"), json!(texts));
    assert!(server.metric("tidings_writer_batch_size_count").await >= 3);
    assert_eq!(server.store.entries().await.len(), 13_000);
}
