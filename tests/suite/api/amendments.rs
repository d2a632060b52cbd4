//! Edits, recalls, reactions and pins.

use futures_util::future::join_all;

use crate::support::*;

/// Ann owns a group, in which Bo has written message 2. Returns its route too.
async fn with_message(settings: &[(&str, &str)]) -> (Server, [Client; 3], Conversation, String) {
    let server = Server::with(settings).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = ann.group(&[&bo, &cy]).await;
    bo.send(&chat, json!({"text": "secret", "metadata": {"k": "secret"}, "client_id": "k"}))
        .await
        .expect(201);
    let route = format!("{chat}/messages/2");
    (server, [ann, bo, cy], chat, route)
}

#[tokio::test]
async fn only_the_author_or_the_system_edits_and_a_repeated_send_gives_the_message_as_it_stands() {
    let (server, [ann, bo, cy], chat, route) = with_message(&[("LIMITS__TEXT_BYTES", "10")]).await;
    let mut socket = cy.connect("phone").await;
    let edited = bo.patch(&route, json!({"text": "new", "mentions": ["cy", "cy"]})).await.ok();
    assert_has(
        &edited,
        json!({"seq": 2, "updated_seq": 3, "text": "new", "metadata": {"k": "secret"}, "mentions": ["cy"]}),
    );
    assert!(edited["edited_at"].is_string());
    assert_has(
        &socket.event().await,
        json!({"type": "message.edited", "seq": 3, "actor": "bo", "data": {"message": edited}}),
    );
    assert_eq!(bo.patch(&route, json!({"text": "new"})).await.ok(), edited, "no change is no event");
    assert_eq!(
        bo.send(&chat, json!({"text": "secret", "metadata": {"k": "secret"}, "client_id": "k"})).await.ok(),
        edited
    );

    ann.patch(&route, json!({"text": "x"})).await.forbidden("role");
    bo.patch(&route, json!({"text": null, "metadata": null})).await.invalid("needs `text`");
    bo.patch(&route, json!({"text": "far too long"})).await.refused(413, "too_large");
    bo.patch(&route, json!({"mentions": ["nobody"]})).await.refused(404, "user_not_found");
    bo.patch(&route, json!({"thread": 1})).await.invalid("thread");
    bo.patch(&format!("{chat}/messages/3"), json!({"text": "x"})).await.refused(404, "message_not_found");
    server.user("stranger").await.patch(&route, json!({"text": "x"})).await.no_conversation();
    ann.patch(&format!("{chat}/members/bo"), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    bo.patch(&route, json!({"text": "x"})).await.forbidden("silenced");
    let cleared = server.system().patch(&route, json!({"metadata": null, "mentions": null})).await.ok();
    assert_has(
        &cleared,
        json!({"sender": "bo", "text": "new", "metadata": null, "mentions": null, "updated_seq": 5}),
    );
}

#[tokio::test]
async fn a_device_that_was_away_ends_like_a_fresh_one_and_recalled_text_is_nowhere() {
    let (server, [ann, bo, cy], chat, route) = with_message(&[]).await;
    bo.patch(&route, json!({"text": "secret too", "mentions": ["cy"]})).await.ok();
    ann.put(&format!("{route}/reactions/ok"), json!({})).await.expect(204);
    ann.put(&format!("{chat}/pins/2"), json!({})).await.expect(204);
    cy.delete(&route).await.forbidden("role");
    for recaller in [&ann, &bo] {
        recaller.delete(&route).await.expect(204);
    }

    let fresh = cy.get(&route).await.ok();
    assert_has(
        &fresh,
        json!({"updated_seq": 6, "text": null, "metadata": null, "mentions": null, "reactions": {"ok": 1}}),
    );
    assert!(fresh["recalled_at"].is_string() && cy.history(&chat).await == [fresh.clone()]);
    let events = cy.hello(json!({"device": "phone", "after": 1})).await.events(5).await;
    let expected = json!([
        {"type": "message.created", "data": {"message": fresh}},
        {"type": "message.edited", "data": {"message": fresh}},
        {"type": "reaction.added", "actor": "ann", "data": {"message_seq": 2, "emoji": "ok", "count": 1}},
        {"type": "message.pinned", "data": {"message_seq": 2}},
        {"type": "message.recalled", "actor": "ann", "data": {"message_seq": 2}},
    ]);
    assert_has(&json!(events), expected);
    assert_has(
        &cy.get(&chat).await.ok(),
        json!({"last_seq": 6, "me": {"unread_count": 0, "unread_mentions": 0}}),
    );
    let left =
        "SELECT COUNT(*) FROM events WHERE text IS NOT NULL OR metadata IS NOT NULL OR data LIKE '%secret%'";
    assert_eq!(server.store.number(left).await, 0);

    bo.patch(&route, json!({"text": "back"})).await.refused(409, "conflict");
    bo.put(&format!("{route}/reactions/ok"), json!({})).await.refused(409, "conflict");
    ann.delete(&format!("{chat}/pins/2")).await.expect(204);
    ann.put(&format!("{chat}/pins/2"), json!({})).await.refused(409, "conflict");
    server.await_drained().await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM outbox WHERE destination = 'membership'").await, 1);
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn the_recall_window_binds_authors_and_the_settings_bind_every_user() {
    let (server, [ann, bo, _], chat, route) = with_message(&[("LIMITS__RECALL_SECONDS", "600")]).await;
    bo.say(&chat, "recent").await;
    server.store.execute("UPDATE events SET created_at = created_at - 601000 WHERE seq = 2").await;
    bo.delete(&route).await.forbidden("recall_window");
    bo.delete(&format!("{chat}/messages/3")).await.expect(204);
    ann.delete(&route).await.expect(204);

    let (server, [ann, bo, _], _, route) =
        with_message(&[("USERS_MAY__EDIT", "false"), ("USERS_MAY__RECALL", "false")]).await;
    bo.patch(&route, json!({"text": "x"})).await.forbidden("setting");
    ann.delete(&route).await.forbidden("setting");
    server.system().delete(&route).await.expect(204);
}

#[tokio::test]
async fn reactions_are_totals_that_no_collation_merges_and_no_race_miscounts() {
    let (server, users, chat, route) = with_message(&[("LIMITS__MESSAGE_EMOJI", "3")]).await;
    let [ann, bo, _] = &users;
    let react =
        async |user: &Client, emoji: &str| user.put(&format!("{route}/reactions/{emoji}"), json!({})).await;
    let racing =
        users.iter().chain(&users).flat_map(|user| ["👍", "🎉", "👍🏽"].map(|emoji| react(user, emoji)));
    assert!(join_all(racing).await.iter().all(|answer| answer.status == 204));
    assert_eq!(ann.get(&chat).await.ok()["last_seq"], 2 + 9, "a repeat makes no event");
    react(ann, "more").await.refused(409, "limit_reached");
    react(ann, "a%0Ab").await.invalid("emoji");
    react(&server.system(), "👍").await.forbidden("role");

    for user in users.iter().chain([ann]) {
        user.delete(&format!("{route}/reactions/🎉")).await.expect(204);
    }
    bo.delete(&format!("{route}/reactions/👍")).await.expect(204);
    let message = bo.history(&chat).await.remove(0);
    assert_eq!(
        (&message["reactions"], &message["my_reactions"]),
        (&json!({"👍": 2, "👍🏽": 3}), &json!(["👍🏽"]))
    );
    let events = bo.events(&chat).await;
    assert_eq!(pluck(&events[11..], "/data/count"), json!([2, 1, 0, 2]));
    assert_eq!(events[1]["data"]["message"]["my_reactions"], Value::Null);
    let listed = bo.list(&format!("{route}/reactions?limit=2")).await;
    assert_eq!(pluck(&listed, "/user"), json!(["ann", "ann", "bo", "cy", "cy"]));
    assert_eq!(listed[2], json!({"user": "bo", "emoji": "👍🏽"}));

    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    react(bo, "👍").await.expect(204);
    ann.patch(&format!("{chat}/members/bo"), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    react(bo, "🎉").await.forbidden("silenced");
}

#[tokio::test]
async fn admins_pin_up_to_the_limit_and_in_a_direct_conversation_both_may() {
    let (_server, [ann, bo, cy], chat, _) = with_message(&[("LIMITS__PINS", "2")]).await;
    let pin = async |user: &Client, chat: &Conversation, seq: u64| {
        user.put(&format!("{chat}/pins/{seq}"), json!({})).await
    };
    for _ in 0..2 {
        ann.say(&chat, "x").await;
    }
    pin(&bo, &chat, 2).await.forbidden("role");
    pin(&ann, &chat, 1).await.refused(404, "message_not_found");
    for seq in [4, 2, 2] {
        pin(&ann, &chat, seq).await.expect(204);
    }
    pin(&ann, &chat, 3).await.refused(409, "limit_reached");
    assert_has(
        &json!(bo.list(&format!("{chat}/pins?limit=1")).await),
        json!([{"seq": 2, "pinned": true}, {"seq": 4, "pinned": true}]),
    );
    cy.hide(&chat, &[2]).await.expect(204);
    assert_eq!(pluck(&cy.get(&format!("{chat}/pins")).await.items(), "/seq"), json!([4]));
    for _ in 0..2 {
        ann.delete(&format!("{chat}/pins/4")).await.expect(204);
    }
    assert_eq!(
        pluck(&bo.events(&chat).await[4..], "/type"),
        json!(["message.pinned", "message.pinned", "message.unpinned"])
    );
    assert_eq!(
        pluck(&cy.events(&chat).await[4..], "/data"),
        json!([{"message_seq": 4}, {}, {"message_seq": 4}])
    );

    let direct = bo.direct(&cy).await;
    bo.say(&direct, "x").await;
    pin(&cy, &direct, 2).await.expect(204);
    cy.delete(&format!("{direct}/messages/2")).await.forbidden("role");
}
