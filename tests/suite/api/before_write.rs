//! The before-write hook: what it sees, what its answers do, and what happens when it is slow or down.

use reqwest::Method;

use crate::support::*;

const NUMBER: &str = "5550100";

fn refuse_numbers(request: &Value) -> Value {
    if request["data"].to_string().contains(NUMBER) {
        json!({"allow": false, "detail": "No phone numbers."})
    } else {
        json!({"allow": true})
    }
}

#[tokio::test]
async fn no_field_that_another_user_can_see_is_a_way_around_the_hook() {
    let hook = CheckHook::start().await;
    hook.answer(refuse_numbers);
    let server = hook.server(&[("ACCOUNTS__ENABLED", "true")]).await;
    let (ann, bo, chat) = server.chatting().await;
    ann.say(&chat, "hello").await;
    server.user(NUMBER).await;
    let named = ann.upload(&chat, NUMBER, "text/plain", "x").await.expect(201);
    let typed = ann.upload(&chat, "a", &format!("text/{NUMBER}"), "x").await.expect(201);
    let mut socket = ann.connect("phone").await;
    let mut watcher = bo.connect("phone").await;
    let (nested, as_key) = (json!({"a": [{"b": NUMBER}]}), json!({NUMBER: 1}));
    for (method, route, body) in [
        ("POST", "{c}/messages", json!({"text": NUMBER})),
        ("POST", "{c}/messages", json!({"metadata": nested})),
        ("POST", "{c}/messages", json!({"text": "hi", "client_id": NUMBER})),
        ("POST", "{c}/messages", json!({"text": "hi", "mentions": [NUMBER]})),
        ("POST", "{c}/messages", json!({"attachments": [{"id": named["id"]}]})),
        ("POST", "{c}/messages", json!({"attachments": [{"id": typed["id"]}]})),
        ("PATCH", "{c}/messages/2", json!({"text": NUMBER})),
        ("PATCH", "{c}/messages/2", json!({"metadata": as_key})),
        ("PATCH", "{c}/messages/2", json!({"mentions": [NUMBER]})),
        ("PUT", "{c}/messages/2/reactions/5550100", json!({})),
        ("POST", "{c}/signals", json!({"name": NUMBER})),
        ("POST", "{c}/signals", json!({"name": "typing", "data": as_key})),
        ("PATCH", "{c}", json!({"name": NUMBER})),
        ("PATCH", "{c}", json!({"metadata": nested})),
        ("POST", "/v1/conversations", json!({"kind": "direct", "members": ["bo"], "name": NUMBER})),
        ("POST", "/v1/conversations", json!({"kind": "group", "members": ["bo"], "metadata": as_key})),
        ("PUT", "/v1/users/ann", json!({"name": NUMBER})),
        ("PUT", "/v1/users/ann", json!({"avatar_url": format!("tel:{NUMBER}")})),
        ("PUT", "/v1/users/ann", json!({"metadata": nested})),
        ("POST", "/v1/auth/register", json!({"username": NUMBER, "password": "a long password"})),
    ] {
        let (method, route): (Method, _) = (method.parse().unwrap(), route.replace("{c}", &chat.to_string()));
        for client in [&ann, &server.system().acting_as("ann")] {
            let answer = Answer::of(client.request(method.clone(), &route).json(&body)).await;
            answer.forbidden("refused");
            assert_eq!(answer.json["detail"], "No phone numbers.");
        }
    }
    socket.post(&chat, "1", json!({"text": NUMBER})).await;
    socket.send(json!({"type": "signal", "ref": "2", "conversation_id": chat.id, "name": NUMBER})).await;
    for _ in 0..2 {
        assert_has(
            &socket.frame().await,
            json!({"type": "error", "reason": "refused", "detail": "No phone numbers."}),
        );
    }
    assert_eq!(server.metric(r#"tidings_before_write_checks_total{outcome="refused"}"#).await, 42);

    // Nothing has changed, and neither the system's writes nor a bare `typing` are checked.
    hook.take();
    ann.post(&format!("{chat}/signals"), json!({"name": "typing"})).await.expect(204);
    assert_eq!(watcher.signal().await["name"], "typing");
    assert_eq!(
        server.system().send(&chat, json!({"text": NUMBER, "sender": "ann"})).await.expect(201)["seq"],
        3
    );
    assert_eq!(bo.timeline().await.len(), 3);
    assert_eq!(
        bo.get("/v1/users/ann").await.ok(),
        json!({"id": "ann", "name": null, "avatar_url": null, "metadata": {}})
    );
    server.user("outsider").await.send(&chat, json!({"text": "hi"})).await.no_conversation();
    assert_eq!(hook.take(), [json!(null); 0]);
}

#[tokio::test]
async fn the_hook_is_told_who_writes_what_and_where_and_may_replace_it() {
    let hook = CheckHook::start().await;
    let server = hook.server(&[]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let order = json!({"kind": "group", "id": "order-17", "owner": "ann", "members": ["bo"], "metadata": {"item": "lamp"}});
    let chat = server.system().create(order).await;
    let mut watcher = bo.connect("phone").await;
    let replace = |fields: Value| hook.answer(move |_| json!({"allow": true, "replace": fields}));
    let conversation = json!({"id": "order-17", "kind": "group", "metadata": {"item": "lamp"}});
    let asked = |action: &str, data: Value| {
        vec![json!({"action": action, "user": "ann", "conversation": conversation, "data": data})]
    };

    replace(json!({"text": "call me on ***", "metadata": {"redacted": true}}));
    let send = json!({"text": "call me on 5550100", "client_id": "k"});
    let stored = ann.send(&chat, send.clone()).await.expect(201);
    assert_has(&stored, json!({"text": "call me on ***", "metadata": {"redacted": true}}));
    assert_eq!(watcher.text().await, "call me on ***");
    assert_eq!(hook.take(), asked("message.create", send.clone()));
    // A repeat is answered from the database, even while the hook would refuse it.
    hook.answer_raw(500, "");
    assert_eq!(ann.send(&chat, send).await.ok(), stored);
    ann.send(&chat, json!({"text": "another", "client_id": "k"})).await.refused(409, "idempotency_conflict");
    assert!(hook.take().is_empty());

    replace(json!({"metadata": null}));
    let edited = ann.patch(&format!("{chat}/messages/2"), json!({"text": "edited"})).await.ok();
    assert_has(&edited, json!({"text": "edited", "metadata": null}));
    assert_eq!(hook.take(), asked("message.edit", json!({"message_seq": 2, "text": "edited"})));
    replace(json!({}));
    ann.put(&format!("{chat}/messages/2/reactions/x"), json!({})).await.expect(204);
    ann.delete(&format!("{chat}/messages/2/reactions/x")).await.expect(204);
    assert_eq!(hook.take(), asked("reaction.add", json!({"message_seq": 2, "emoji": "x"})));
    replace(json!({"data": {"n": 2}}));
    ann.post(&format!("{chat}/signals"), json!({"name": "wave", "data": {"n": 1}})).await.expect(204);
    assert_eq!(watcher.signal().await["data"], json!({"n": 2}));
    assert_eq!(hook.take(), asked("signal.send", json!({"name": "wave", "data": {"n": 1}})));
    replace(json!({"name": "***"}));
    assert_has(
        &ann.patch(&chat, json!({"name": NUMBER})).await.ok(),
        json!({"name": "***", "metadata": {"item": "lamp"}}),
    );
    assert_eq!(hook.take(), asked("conversation.write", json!({"name": NUMBER})));
    assert_eq!(ann.put("/v1/users/ann", json!({"name": NUMBER})).await.ok()["name"], "***");
    assert_eq!(hook.take(), [json!({"action": "profile.update", "user": "ann", "data": {"name": NUMBER}})]);
    let group = json!({"kind": "group", "name": NUMBER, "client_id": "g"});
    for status in [201, 200] {
        assert_eq!(ann.post("/v1/conversations", group.clone()).await.expect(status)["name"], "***");
    }
    assert_eq!(hook.take().len(), 1);
    assert_eq!(server.store.places_with(NUMBER).await, [""; 0]);
}

#[tokio::test]
async fn a_slow_answer_delays_only_its_own_write_and_a_sockets_sends_keep_their_order() {
    let hook = CheckHook::start().await;
    hook.answer(refuse_numbers);
    let server = hook.server(&[]).await;
    let (ann, bo, chat) = server.chatting().await;
    let other = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    let mut watcher = bo.connect("phone").await;
    hook.hold(Some("slow"));
    for name in ["slow", "typing"] {
        socket.send(json!({"type": "signal", "conversation_id": chat.id, "name": name})).await;
    }
    for text in ["slow", NUMBER, "second", "third"] {
        socket.post(&chat, text, json!({"text": text})).await;
    }
    socket.post(&other, "elsewhere", json!({"text": "elsewhere"})).await;
    hook.await_requests(6).await;

    socket.round_trip().await;
    assert_eq!(socket.text().await, "elsewhere");
    bo.say(&chat, "bo").await;
    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    hook.hold(None);
    let mut answers = Vec::new();
    for _ in 0..5 {
        answers.push(socket.frame().await);
    }
    assert_eq!(pluck(&answers, "/type"), json!(["sent", "error", "sent", "sent", "sent"]));
    assert_eq!(pluck(&ann.history(&chat).await, "/text"), json!(["bo", "slow", "second", "third"]));
    assert_eq!(
        [watcher.signal().await["name"].take(), watcher.signal().await["name"].take()],
        ["slow", "typing"]
    );
}

#[tokio::test]
async fn rights_are_checked_after_the_answer_and_a_crash_meanwhile_stores_nothing() {
    let hook = CheckHook::start().await;
    let mut server = hook.server(&[]).await;
    let (ann, bo, chat) = server.chatting().await;
    hook.hold(Some("slow"));
    let remove = async {
        hook.await_requests(1).await;
        ann.remove(&chat, &bo).await.expect(204);
        hook.hold(None);
    };
    tokio::join!(bo.send(&chat, json!({"text": "slow"})), remove).0.no_conversation();

    hook.hold(Some("slow"));
    let send = json!({"text": "slow", "client_id": "k"});
    let crash = async {
        hook.await_requests(2).await;
        server.kill().await;
    };
    assert!(tokio::join!(ann.try_send(&chat, &send), crash).0.is_none());
    hook.hold(None);
    server.launch().await;
    assert_eq!(ann.send(&chat, send).await.expect(201)["seq"], 3);
}

#[tokio::test]
async fn a_hook_that_fails_refuses_writes_and_a_later_send_does_not_overtake() {
    let hook = CheckHook::start().await;
    let own = hook.settings();
    let settings = own.iter().map(|(name, value)| (*name, &**value));
    let quick = [("BEFORE_WRITE__TIMEOUT_SECONDS", "1"), ("METRICS__REFRESH_SECONDS", "0.05")];
    let server = Server::alone(&Vec::from_iter(settings.chain(quick))).await;
    let (ann, bo, chat) = server.chatting().await;
    let mut socket = ann.connect("phone").await;
    hook.hold(Some("slow"));
    for text in ["slow", "second"] {
        socket.post(&chat, text, json!({"text": text})).await;
    }
    for _ in 0..2 {
        assert_has(&socket.frame().await, json!({"type": "error", "code": "unavailable"}));
    }
    for (status, body) in
        [(500, r#"{"allow":true}"#), (200, "ok"), (200, r#"{"allow":"true"}"#), (204, ""), (302, "")]
    {
        eventually("the hook to work", async || bo.put("/v1/users/bo", json!({})).await.status == 200).await;
        hook.answer_raw(status, body);
        ann.send(&chat, json!({"text": "hi"})).await.refused(503, "unavailable").naming("before-write hook");
        hook.answer(refuse_numbers);
    }

    // Once it has failed for two users, most writes are refused without a call.
    hook.answer_raw(503, "");
    hook.take();
    for user in [&ann, &bo].repeat(20) {
        user.send(&chat, json!({"text": "hi"})).await.refused(503, "unavailable");
    }
    assert!(hook.take().len() < 30);
    eventually("the gauge", async || server.metric("tidings_before_write_breaker_open").await == 1).await;
    assert!(ann.history(&chat).await.is_empty() && !server.log().contains("planted"));
    server.system().say(&chat, "the system is not held up").await;

    hook.answer(refuse_numbers);
    eventually("the breaker to close", async || ann.send(&chat, json!({"text": "hi"})).await.status == 201)
        .await;
    assert!(server.metric("tidings_before_write_duration_seconds_count").await > 10);
}

#[tokio::test]
async fn with_on_failure_allow_a_write_goes_through_unless_the_hook_objected() {
    let hook = CheckHook::start().await;
    let server = hook.server(&[("BEFORE_WRITE__ON_FAILURE", "allow")]).await;
    let (ann, _, chat) = server.chatting().await;
    for replace in [
        json!({"txt": "***"}),
        json!({"name": "***"}),
        json!({"text": 1}),
        json!({"text": ""}),
        json!({"text": "*".repeat(20_000)}),
    ] {
        hook.answer(move |_| json!({"allow": true, "replace": replace}));
        ann.send(&chat, json!({"text": NUMBER})).await.forbidden("refused");
    }
    hook.answer(|_| json!({"allow": false, "detail": {"not": "text"}}));
    ann.send(&chat, json!({"text": NUMBER})).await.forbidden("refused");
    hook.backend.network.cut();
    assert_eq!(ann.say(&chat, "unchecked").await["seq"], 2);
    assert_eq!(server.metric(r#"tidings_before_write_checks_total{outcome="failed"}"#).await, 6);
}

#[tokio::test]
async fn a_retry_that_the_hook_refuses_gets_the_message_that_was_stored_meanwhile() {
    let hook = CheckHook::start().await;
    let server = hook.server(&[]).await;
    let (ann, _, chat) = server.chatting().await;
    let send = json!({"text": "hi", "client_id": "k"});
    // The conversation's metadata tells the two requests apart.
    let mark = async |metadata| server.system().patch(&chat, json!({"metadata": metadata})).await.ok();
    mark(json!({"speed": "slow"})).await;
    hook.hold(Some("slow"));
    let overtake = async {
        hook.await_requests(1).await;
        mark(json!({})).await;
        let stored = ann.send(&chat, send.clone()).await.expect(201);
        hook.answer(|_| json!({"allow": false}));
        hook.hold(None);
        stored
    };
    let (retry, stored) = tokio::join!(ann.send(&chat, send.clone()), overtake);
    assert_eq!(retry.ok(), stored);
}
