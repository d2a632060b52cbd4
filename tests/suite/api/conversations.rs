//! Creating, changing, listing and dissolving conversations.

use futures_util::future::join_all;

use crate::support::*;

const CREATE: &str = "/v1/conversations";

#[tokio::test]
async fn a_group_is_created_with_one_event_and_its_caller_owns_it() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let body =
        json!({"kind": "group", "members": ["bo", "bo", "ann"], "name": "Lunch", "metadata": {"a": 1}});
    let created = ann.post(CREATE, body).await.expect(201);
    let shared = json!({
        "id": created["id"], "kind": "group", "name": "Lunch", "metadata": {"a": 1}, "history": "all",
        "posting": "members", "message_ttl_seconds": null, "tenant": null,
        "description": null, "avatar_url": null, "join": "invite", "slow_mode_seconds": 0,
        "member_count": 2, "created_at": created["created_at"],
    });
    assert_has(&created, shared.clone());
    assert_has(
        &created,
        json!({"last_seq": 1, "me": {"role": "owner", "first_seq": 1, "read_seq": 1, "muted": false}}),
    );

    let chat = Conversation { id: created["id"].as_str().unwrap().to_owned() };
    assert_eq!(ann.get(&chat).await.ok(), created);
    assert_eq!(bo.get(&chat).await.ok()["me"]["role"], "member");
    assert!(server.system().get(&chat).await.ok().get("me").is_none());
    let [event] = &bo.timeline().await[..] else { panic!() };
    assert_has(event, json!({"type": "conversation.created", "seq": 1, "user_seq": 1, "actor": "ann"}));
    assert_eq!(event["data"], json!({"conversation": shared}));
}

#[tokio::test]
async fn the_same_pair_id_or_client_id_gives_the_same_conversation_even_in_a_race() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let direct = |other| json!({"kind": "direct", "members": [other]});
    let (by_key, by_id) =
        (json!({"kind": "group", "client_id": "k"}), json!({"kind": "group", "id": "order-17"}));
    for rivals in [
        [
            (&ann, direct("bo")),
            (&bo, direct("ann")),
            (&system, json!({"kind": "direct", "members": ["bo", "ann"]})),
        ],
        [(&ann, by_key.clone()), (&ann, by_key.clone()), (&ann, by_key.clone())],
        [(&system, by_id.clone()), (&system, by_id.clone()), (&system, by_id.clone())],
    ] {
        let mut answers = join_all(rivals.into_iter().map(|(caller, body)| caller.post(CREATE, body))).await;
        answers.sort_by_key(|answer| answer.status);
        assert_eq!(answers.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 200, 201]);
        assert!(
            answers
                .iter()
                .all(|answer| answer.json["id"] == answers[0].json["id"] && answer.json["last_seq"] == 1)
        );
    }
    bo.post(CREATE, by_key).await.expect(201);
    system.post(CREATE, json!({"kind": "group", "id": "ORDER-17"})).await.expect(201);
    let again =
        system.post(CREATE, json!({"kind": "group", "id": "order-17", "name": "x", "members": ["bo"]})).await;
    assert_has(&again.ok(), json!({"name": null, "member_count": 0}));
}

#[tokio::test]
async fn the_system_creates_the_users_it_names_and_a_user_does_not() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    ann.post(CREATE, json!({"kind": "group", "members": ["new"]}))
        .await
        .refused(404, "user_not_found")
        .naming("new");
    ann.post(CREATE, json!({"kind": "group", "id": "mine"})).await.forbidden("role");
    ann.post(CREATE, json!({"kind": "group", "owner": "ann"})).await.forbidden("role");
    ann.post(CREATE, json!({"kind": "direct", "members": ["ann"]})).await.invalid("two users");
    assert!(ann.timeline().await.is_empty());

    let system = server.system();
    for id in ["a b", "..", "c~1", &"x".repeat(65)] {
        system.post(CREATE, json!({"kind": "group", "id": id})).await.invalid("id");
    }
    let chat = system.create(json!({"kind": "group", "owner": "boss", "members": ["new"]})).await;
    let members = system.get(&format!("{chat}/members")).await.items();
    assert_has(
        &json!(members),
        json!([{"user": "boss", "role": "owner"}, {"user": "new", "role": "member"}]),
    );
    assert_has(
        &server.user("new").await.timeline().await[0],
        json!({"actor": null, "conversation_id": chat.id}),
    );
}

#[tokio::test]
async fn patch_leaves_absent_fields_clears_null_ones_and_makes_no_event_for_no_change() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat =
        ann.create(json!({"kind": "group", "members": ["bo"], "name": "A", "metadata": {"a": 1}})).await;
    bo.patch(&chat, json!({"name": "B"})).await.forbidden("role");
    ann.patch(&chat, json!({"kind": "direct"})).await.refused(409, "conflict");
    for (patch, expected) in [
        (json!({"name": "B"}), json!({"name": "B", "metadata": {"a": 1}, "last_seq": 2})),
        (json!({"name": "B", "kind": "group"}), json!({"last_seq": 2})),
        (json!({"metadata": {"b": 2}}), json!({"name": "B", "metadata": {"a": null, "b": 2}, "last_seq": 3})),
        (json!({"name": null, "metadata": null}), json!({"name": null, "metadata": {}, "last_seq": 4})),
    ] {
        assert_has(&ann.patch(&chat, patch).await.ok(), expected);
    }
    let event = json!({"type": "conversation.updated", "data": {"conversation": {"name": "B"}}});
    assert_has(&bo.timeline().await[1], event);
}

#[tokio::test]
async fn the_list_has_the_latest_message_first_and_pages_without_loss() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let mut chats = Vec::new();
    for id in ["b", "a", "C", "d"] {
        chats.push(system.create(json!({"kind": "group", "id": id, "members": ["ann"]})).await);
    }
    system.create(json!({"kind": "direct", "id": "e", "members": ["ann", "bo"]})).await;
    ann.say(&chats[1], "first").await;
    let last = ann.say(&chats[0], "second").await;
    system.patch(&chats[2], json!({"name": "a change is not a message"})).await.ok();

    let listed = ann.list("/v1/conversations?limit=2").await;
    assert_eq!(pluck(&listed, "/id"), json!(["b", "a", "e", "d", "C"]));
    assert_eq!((&listed[0]["last_message"], &listed[2]["last_message"]), (&last, &Value::Null));
    let by_id = ann.list("/v1/conversations?limit=1&order=id&kind=group").await;
    assert_eq!(pluck(&by_id, "/id"), json!(["C", "a", "b", "d"]));
    assert_eq!(bo.get(CREATE).await.items().len(), 1);
    ann.get("/v1/conversations?cursor=nonsense").await.invalid("cursor");
}

#[tokio::test]
async fn dissolving_ends_a_conversation_for_everyone_and_its_id_is_never_reused() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let body = json!({"kind": "group", "id": "g", "owner": "ann", "members": ["bo"]});
    let chat = system.create(body.clone()).await;
    bo.say(&chat, "hello").await;
    let mut socket = bo.connect("phone").await;

    bo.delete(&chat).await.forbidden("role");
    ann.delete(&chat).await.expect(204);
    let dissolved =
        json!({"type": "conversation.dissolved", "seq": 3, "data": {"conversation": {"id": "g"}}});
    assert_has(&socket.event().await, dissolved.clone());
    assert_has(&json!(bo.timeline().await), json!([{"data": {}}, {"data": {}}, dissolved]));
    for caller in [&ann, &bo, &system] {
        caller.get(&chat).await.no_conversation();
        caller.send(&chat, json!({"text": "anyone?"})).await.no_conversation();
        caller.delete(&chat).await.no_conversation();
    }
    assert!(bo.get(CREATE).await.items().is_empty());
    system.post(CREATE, body).await.refused(409, "conflict");

    let direct = ann.direct(&bo).await;
    ann.delete(&direct).await.forbidden("role");
    system.delete(&direct).await.expect(204);
    assert_ne!(ann.direct(&bo).await.id, direct.id);
}
