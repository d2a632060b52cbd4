//! What members see of a stream, and of its bot.

use super::*;

#[tokio::test]
async fn one_who_connects_half_way_gets_the_text_so_far_and_then_the_rest() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    // Each of these has its own way to the readers.
    let crowd = Vec::from_iter((0..40).map(|n| format!("u{n}")));
    for (kind, more) in [("group", &[][..]), ("group", &crowd), ("channel", &[])] {
        let members = [&["ann".to_owned(), "bo".to_owned()], more].concat();
        let chat = system.create(json!({"kind": kind, "members": members})).await;
        let mut early = ann.connect(&chat.id).await;
        let message = &open_as_bot(&server, &chat).await;
        assert_has(
            &early.event().await,
            json!({"data": {"message": {"sender": "bot", "stream": stream("open", 0)}}}),
        );
        append(&system, message, 0, "é ").await.ok();
        let data = json!({"seq": 2, "offset": 0, "text": "é "});
        assert_eq!(
            early.signal().await,
            json!({"type": "signal", "name": "stream", "conversation_id": chat.id, "user": "bot", "data": data})
        );

        let mut late = bo.connect(&chat.id).await;
        assert_eq!(bo.get(message).await.ok()["text"], "é ");
        append(&system, message, 0, "é ").await.ok();
        append(&system, message, 3, "").await.ok();
        finish_with(&system, message, 3, "two").await.ok();
        for socket in [&mut early, &mut late] {
            assert_eq!(
                socket.signal().await["data"],
                json!({"seq": 2, "offset": 3, "text": "two"}),
                "{kind}"
            );
            assert_eq!(socket.text().await, "é two");
        }
    }
}

#[tokio::test]
async fn nobody_is_signalled_text_that_they_may_not_see() {
    let server = Server::start().await;
    let system = server.system();
    for kind in ["group", "channel"] {
        let ids = ["stays", "removed", "hid", "late"].map(|name| format!("{kind}-{name}"));
        let users @ [_, removed, hid, late] = &server.users(ids.each_ref().map(String::as_str)).await;
        let chat = system.create(json!({"kind": kind, "members": ids[..3], "history": "since_joined"})).await;
        // Its stream comes after the secret one in every queue, so its signal shows that the other has been dealt with.
        let other = system.create(json!({"kind": kind, "members": ids})).await;
        let (secret, marker) = (&open_as_bot(&server, &chat).await, &open_as_bot(&server, &other).await);
        system.add(&chat, late).await.expect(204);
        let mut sockets =
            futures_util::future::join_all(users.iter().map(|user| user.connect("phone"))).await;
        system.remove(&chat, removed).await.expect(204);
        hid.hide(&chat, &[2]).await.expect(204);

        append(&system, secret, 0, "secret").await.ok();
        assert_eq!(sockets[0].signal().await["data"]["text"], "secret");
        append(&system, marker, 0, "marker").await.ok();
        for socket in &mut sockets {
            assert_eq!(socket.signal().await["data"]["text"], "marker", "{kind}");
        }
        stop(late, secret).await.refused(404, "message_not_found");
        append(late, secret, 0, "secret").await.refused(404, "message_not_found");
    }
}

#[tokio::test]
async fn text_that_is_recalled_before_its_signal_is_not_signalled() {
    let server = Server::alone(&[]).await;
    let (ann, bo, chat) = server.chatting().await;
    let mut phone = bo.connect("phone").await;
    let (recalled, marker) = (&open(&ann, &chat, json!({})).await, &open(&ann, &chat, json!({})).await);
    let held = server.arm("stream.before_signal", Fault::Pause);
    append(&ann, recalled, 0, "oops").await.ok();
    held.reached().await;
    ann.delete(recalled).await.expect(204);
    append(&ann, marker, 0, "mar").await.ok();
    append(&ann, marker, 3, "ker").await.ok();
    drop(held);
    assert_eq!(phone.signal().await["data"], json!({"seq": 3, "offset": 0, "text": "marker"}));
}

#[tokio::test]
async fn a_user_may_call_a_signal_stream_but_not_forge_an_append() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    let mut phone = bo.connect("phone").await;
    let route = &format!("{chat}/signals");
    ann.post_raw(route, r#"{"name":"stream","data":{"s\u0065q":2,"offset":0,"text":"x"}}"#)
        .await
        .invalid("server's own");
    ann.post(route, json!({"name": "stream", "data": {"text": "hers"}})).await.expect(204);
    assert_eq!(phone.signal().await["data"], json!({"text": "hers"}));
}

#[tokio::test]
async fn members_read_the_profile_of_a_bot_however_much_it_wrote_before_they_joined() {
    let server = Server::start().await;
    let system = server.system();
    let [ann, late, stranger] = server.users(["ann", "late", "stranger"]).await;
    let profile = json!({"name": "Helper", "avatar_url": "https://a.example/bot.png"});
    system.put("/v1/users/bot", profile.clone()).await.ok();
    let chat = system.create(json!({"kind": "group", "members": ["ann"], "history": "since_joined"})).await;
    let old = |n: usize| json!({"client_id": format!("a{n}"), "sender": "bot", "text": "hi", "created_at": "2021-01-01T00:00:00Z"});
    system
        .post(&format!("{chat}/import"), json!({"messages": Vec::from_iter((0..1000).map(old))}))
        .await
        .ok();
    system.add(&chat, &late).await.expect(204);
    late.get("/v1/users/bot").await.refused(404, "user_not_found");
    open(&system, &chat, json!({"sender": "bot", "client_id": "z"})).await;
    for member in [ann, late] {
        assert_has(&member.get("/v1/users/bot").await.ok(), profile.clone());
    }
    stranger.get("/v1/users/bot").await.refused(404, "user_not_found");
}
