//! RL-STREAM-01: the server dies at each step of a stream.

use reqwest::Method;

use super::*;

const POINTS: [&str; 3] = ["send.before_timelines", "send.before_commit", "send.after_commit"];

/// Has the server abort at this point of the request, and starts it again.
async fn die_at(server: &mut Server, point: &str, route: &str, body: &Value) {
    println!("{route} with {body} at {point}");
    let _armed = server.arm(point, Fault::Abort);
    assert!(Answer::try_of(server.system().request(Method::POST, route).json(body)).await.is_err());
    server.aborted().await;
    server.launch().await;
}

#[tokio::test]
async fn rl_stream_01_each_step_that_dies_around_its_commit_takes_effect_once_when_it_is_repeated() {
    let hooks = Hooks::start().await;
    let webhooks = json!([hooks.setting("app", &["message.notify"])]).to_string();
    let mut server = Server::alone(&[
        ("OUTBOX__LEASE_SECONDS", "2"),
        ("SEARCH__ENABLED", "true"),
        ("WEBHOOKS", &webhooks),
        ("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "1"),
        ("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "0.05"),
    ])
    .await;
    let (_, bo, chat) = server.chatting().await;
    let system = server.system();
    let block = "word ".repeat(120);
    let mut seq = 2;
    for point in POINTS {
        let is_stored = point == "send.after_commit";
        let draft = json!({"streaming": true, "client_id": point});
        die_at(&mut server, point, &format!("{chat}/messages"), &draft).await;
        assert_eq!(rows(&server).await, i64::from(is_stored));
        assert_eq!(system.send(&chat, draft).await.expect(if is_stored { 200 } else { 201 })["seq"], seq);

        let message = &format!("{chat}/messages/{seq}");
        let mut text = String::new();
        for (piece, state) in [("one ", "open"), (&*block, "open"), ("end", "complete")] {
            let body = json!({"offset": text.len(), "text": piece, "final": state == "complete"});
            let (before, after) = (text.clone(), text + piece);
            die_at(&mut server, point, &format!("{message}/append"), &body).await;
            let (found, found_state) = if is_stored { (&after, state) } else { (&before, "open") };
            assert_has(
                &bo.get(message).await.ok(),
                json!({"text": found, "stream": stream(found_state, found.len())}),
            );
            assert_eq!(
                system.post(&format!("{message}/append"), body).await.ok(),
                stream(state, after.len())
            );
            text = after;
        }
        assert_eq!(bo.get(message).await.ok()["text"], text);

        let message = &open(&system, &chat, json!({"text": "word"})).await;
        die_at(&mut server, point, &format!("{message}/stop"), &json!({})).await;
        assert_eq!(
            append(&system, message, 4, "").await.ok(),
            stream(if is_stored { "stopped" } else { "open" }, 4)
        );
        assert_eq!(stop(&bo, message).await.ok(), stream("stopped", 4));
        seq += 4;
    }
    server.await_drained().await;
    assert_eq!(
        pluck(&bo.timeline().await[1..], "/type"),
        json!(["message.created", "message.edited"].repeat(6))
    );
    assert_eq!(pluck(&hooks.await_taken(6).await, "/seq"), json!([2, 4, 6, 8, 10, 12]));
    eventually("the index", async || bo.get("/v1/search?q=word").await.items().len() == 6).await;
    server.store.assert_invariants().await;
    assert_eq!((rows(&server).await, server.audit().await), (0, Vec::new()));
}

#[tokio::test]
async fn rl_stream_01_an_acknowledged_append_outlives_its_lost_signal_and_an_outage_is_no_idleness() {
    let mut server = Server::alone(&[]).await;
    let (_, bo, chat) = server.chatting().await;
    let system = server.system();
    let message = &open_as_bot(&server, &chat).await;
    let too_old = &open_as_bot(&server, &chat).await;
    let held = server.arm("stream.before_signal", Fault::Pause);
    append(&system, message, 0, "one ").await.ok();
    held.reached().await;
    server.kill().await;
    drop(held);

    // The server has been down for five minutes. The other stream's end shows that it has looked for overdue ones since.
    server.store.execute("UPDATE streams SET appended_at = appended_at - 300000").await;
    server.store.execute("UPDATE streams SET opened_at = 1 WHERE seq = 3").await;
    server.launch().await;
    eventually("a pass", async || bo.get(too_old).await.ok()["stream"]["state"] == "interrupted").await;
    let mut phone = bo.connect("phone").await;
    assert_eq!(append(&system, message, 4, "two").await.ok(), stream("open", 7));
    assert_has(&phone.signal().await, json!({"data": {"offset": 4, "text": "two"}}));
    assert_eq!(bo.get(message).await.ok()["text"], "one two");
}

#[tokio::test]
async fn rl_stream_01_a_stream_whose_bot_has_died_ends_once_even_if_the_server_dies_while_ending_it() {
    let mut server = Server::alone(&[("OUTBOX__LEASE_SECONDS", "2")]).await;
    let (_, bo, chat) = server.chatting().await;
    bo.connect("phone").await;
    open(&server.system(), &chat, json!({"text": "half"})).await;
    server.kill().await;
    server.set("LIMITS__STREAM_IDLE_SECONDS", "0.5");
    for (point, open) in [("stream.before_interrupt", 1), ("change.after_commit", 0)] {
        let _armed = server.arm(point, Fault::Abort);
        server.launch().await;
        server.aborted().await;
        assert_eq!(rows(&server).await, open);
    }
    server.launch().await;
    let ended = json!({"message": {"text": "half", "stream": stream("interrupted", 4)}});
    assert_has(
        &bo.connect("phone").await.events(2).await[1],
        json!({"type": "message.edited", "data": ended}),
    );
    server.await_drained().await;
    assert_eq!((bo.timeline().await.len(), server.audit().await), (3, Vec::new()));
}

#[tokio::test]
async fn an_append_that_comes_just_before_the_interruption_keeps_the_stream_open() {
    let server = Server::alone(&[("LIMITS__STREAM_IDLE_SECONDS", "0.2")]).await;
    let (ann, _, chat) = server.chatting().await;
    let held = server.arm("stream.before_interrupt", Fault::Pause);
    let message = &open(&ann, &chat, json!({})).await;
    held.reached().await;
    append(&ann, message, 0, "a").await.ok();
    drop(held);
    // The stream is idle again by the next pass, which finds it only if the first has left it open.
    server.arm("stream.before_interrupt", Fault::Pause).reached().await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_stream_01_a_bot_carries_on_at_another_replica_and_while_redis_is_down() {
    let url = url::Url::parse(&service_url("REDIS_URL")).unwrap();
    let redis = Proxy::to(url.socket_addrs(|| None).unwrap()[0]).await;
    let settings = [
        ("REDIS_URL", &*format!("redis://{}", redis.address)),
        ("PUSH__SWEEP", "true"),
        ("DATABASE__FORWARDING", "always"),
    ];
    let Pair { mut first, second, bo, chat, mut phone, .. } = Pair::with(&settings).await;
    let message = &open_as_bot(&first, &chat).await;
    append(&first.system(), message, 0, "one ").await.ok();
    assert_eq!(phone.signal().await["data"]["text"], "one ");
    first.kill().await;

    let system = second.system();
    append(&system, message, 0, "one ").await.ok();
    append(&system, message, 4, "two ").await.ok();
    assert_eq!(phone.signal().await["data"], json!({"seq": 2, "offset": 4, "text": "two "}));
    redis.cut();
    append(&system, message, 8, "three").await.ok();
    assert_eq!(bo.get(message).await.ok()["text"], "one two three");
    finish_with(&system, message, 13, ".").await.ok();
    assert_has(
        &phone.events(2).await[1],
        json!({"type": "message.edited", "data": {"message": {"text": "one two three."}}}),
    );
}
