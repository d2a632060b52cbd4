//! Signals and presence.

use crate::support::*;

async fn watch(socket: &mut Socket, users: &[&str]) {
    socket.send(json!({"type": "watch", "users": users})).await;
    socket.round_trip().await;
}

async fn next_presence(socket: &mut Socket) -> Value {
    let signal = socket.signal().await;
    assert!(signal["name"] == "presence" && signal["data"]["last_seen_at"].is_string(), "{signal}");
    json!([signal["user"], signal["data"]["online"]])
}

#[tokio::test]
async fn a_signal_goes_in_order_to_the_other_members_who_are_online_and_is_never_stored() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let system = server.system();
    let chat = ann.group(&[&bo, &cy]).await;
    let route = format!("{chat}/signals");
    let (mut anns, mut bos, mut cys) =
        (ann.connect("phone").await, bo.connect("phone").await, cy.connect("phone").await);
    ann.remove(&chat, &cy).await.expect(204);
    for word in 0..20 {
        anns.send(json!({"type": "signal", "conversation_id": chat.id, "name": "word", "data": {"n": word}}))
            .await;
    }
    for word in 0..20 {
        assert_eq!(
            bos.signal().await,
            json!({"type": "signal", "name": "word", "conversation_id": chat.id, "user": "ann", "data": {"n": word}})
        );
    }
    bo.mark_read(&chat, 2).await.expect(204);
    assert_has(&anns.signal().await, json!({"name": "read", "user": "bo", "data": {"read_seq": 2}}));
    system.post(&route, json!({"name": "typing", "sender": "bot"})).await.expect(204);
    assert_has(&bos.signal().await, json!({"name": "typing", "user": "bot", "data": {}}));

    cy.post(&route, json!({"name": "typing"})).await.no_conversation();
    bo.post(&route, json!({"name": "typing", "sender": "ann"})).await.forbidden("role");
    bo.post(&route, json!({"name": "x", "data": {"a": "x".repeat(9000)}})).await.refused(413, "too_large");
    for name in ["presence", "read", ""] {
        bos.send(json!({"type": "signal", "conversation_id": chat.id, "name": name})).await;
        assert_eq!(bos.frame().await["code"], "invalid_request");
    }
    ann.add(&chat, &cy).await.expect(204);
    bo.post(&route, json!({"name": "marker"})).await.expect(204);
    assert_eq!(cys.signal().await["name"], "marker");
    assert_eq!(ann.events(&chat).await.len(), 3);
}

#[tokio::test]
async fn in_a_channel_only_admins_signal_and_read_marks_do_not() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.create(json!({"kind": "channel", "members": ["bo"]})).await;
    let mut anns = ann.connect("phone").await;
    let mut bos = bo.connect("phone").await;
    let route = format!("{chat}/signals");
    bo.post(&route, json!({"name": "live"})).await.forbidden("role");
    ann.say(&chat, "x").await;
    bo.mark_read(&chat, 2).await.expect(204);
    ann.post(&route, json!({"name": "live"})).await.expect(204);
    assert_eq!(bos.signal().await["name"], "live");
    server.system().post(&route, json!({"name": "marker"})).await.expect(204);
    for socket in [&mut anns, &mut bos] {
        assert_has(&socket.signal().await, json!({"name": "marker", "user": null}));
    }
}

#[tokio::test]
async fn a_user_is_online_while_any_socket_is_open_to_those_who_may_see_them() {
    let server = Server::with(&[("LIMITS__WATCHED_USERS", "4")]).await;
    let [ann, bo, cy, stranger] = server.users(["ann", "bo", "cy", "stranger"]).await;
    let (chat, _) = (
        ann.group(&[&bo]).await,
        server.system().create(json!({"kind": "direct", "members": ["ann", "cy"]})).await,
    );
    bo.say(&chat, "hi").await;
    let presence = async || ann.get("/v1/presence?user=bo&user=stranger&user=nobody").await.items();
    assert_eq!(presence().await, [json!({"user": "bo", "online": false, "last_seen_at": null})]);
    let mut watcher = ann.connect("phone").await;
    watcher.send(json!({"type": "watch", "users": ["a", "b", "c", "d", "e"]})).await;
    assert_eq!(watcher.frame().await["code"], "limit_reached");
    watch(&mut watcher, &["bo", "cy", "stranger", "nobody"]).await;

    let (_unseen, mut old) = (stranger.connect("phone").await, bo.connect("phone").await);
    assert_eq!(next_presence(&mut watcher).await, json!(["bo", true]));
    let (new, laptop) = (bo.connect("phone").await, bo.connect("laptop").await);
    assert_eq!(old.closed().await.0, Some(4409));
    drop(laptop);
    server.await_device("bo", "laptop", "online", json!(false)).await;
    let marker = cy.connect("phone").await;
    assert_eq!(
        next_presence(&mut watcher).await,
        json!(["cy", true]),
        "the end of two of Bo's sockets was no change"
    );
    let online = presence().await.remove(0);
    assert_eq!(online["online"], true);

    drop(new);
    assert_eq!(next_presence(&mut watcher).await, json!(["bo", false]));
    eventually("the close to be stored", async || {
        presence().await[0]["last_seen_at"].as_str() >= online["last_seen_at"].as_str()
    })
    .await;

    ann.remove(&chat, &bo).await.expect(204);
    let _unseen = bo.connect("phone").await;
    drop(marker);
    assert_eq!(next_presence(&mut watcher).await, json!(["cy", false]), "Bo can no more be seen");
    assert!(presence().await.is_empty());
}

#[tokio::test]
async fn a_user_whose_network_falls_silent_goes_offline() {
    let server = Server::with(&[("PUSH__HEARTBEAT_SECONDS", "2")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    bo.say(&ann.direct(&bo).await, "hi").await;
    let network = Proxy::to(server.address()).await;
    let mut watcher = ann.connect("phone").await;
    watch(&mut watcher, &["bo"]).await;
    let _silent = bo.at(network.address).connect("phone").await;
    assert_eq!(next_presence(&mut watcher).await, json!(["bo", true]));
    network.freeze();
    assert_eq!(next_presence(&mut watcher).await, json!(["bo", false]));
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn the_users_of_a_killed_replica_go_offline() {
    let mut pair = Pair::with(&[("REDIS_URL", &service_url("REDIS_URL"))]).await;
    let mut watcher = pair.ann.connect("phone").await;
    pair.bo.say(&pair.chat, "hi").await;
    watch(&mut watcher, &["bo"]).await;
    pair.second.kill().await;
    let killed = std::time::Instant::now();
    assert_eq!(next_presence(&mut watcher).await, json!(["bo", false]));
    // Promised by the API, so this is a bound and not a measurement.
    assert!(killed.elapsed().as_secs() < 30);
    assert_eq!(pair.ann.get("/v1/presence?user=bo").await.items()[0]["online"], false);
}

#[tokio::test]
async fn a_removed_member_gets_no_signal_of_a_channel_even_while_the_removal_waits_behind_their_window() {
    let server = Server::with(&[("LIMITS__UNACKED_EVENTS", "2")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let new = json!({"kind": "channel", "members": ["bo"]});
    let mut socket = bo.connect("phone").await;
    let left = ann.create(new.clone()).await;
    let kept = ann.create(new).await;
    socket.events(2).await;
    ann.remove(&left, &bo).await.expect(204);
    server.await_drained().await;
    // The second is read in a later round of the feeds than the removal.
    for text in ["one", "two"] {
        ann.say(&kept, text).await;
        while socket.event().await["data"]["message"]["text"] != text {}
    }
    for (chat, name) in [(&left, "secret"), (&kept, "marker")] {
        ann.post(&format!("{chat}/signals"), json!({"name": name})).await.expect(204);
    }
    assert_eq!(socket.signal().await["name"], "marker");
}
