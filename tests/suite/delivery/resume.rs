//! Resuming, the send window, resends, acks and the ledger.

use std::time::Instant;

use futures_util::future::join_all;

use crate::support::*;

/// Bo has one event so far: the creation of the conversation.
async fn pair(settings: &[(&str, &str)]) -> (Server, Client, Client, Conversation) {
    let server = Server::with(settings).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    (server, ann, bo, chat)
}

async fn say_many(sender: &Client, chat: &Conversation, count: usize, text: &str) {
    for burst in Vec::from_iter(0..count).chunks(20) {
        join_all(burst.iter().map(|_| sender.say(chat, text))).await;
    }
}

#[tokio::test]
async fn an_event_is_in_the_ledger_from_before_it_is_sent_until_its_ack_is_stored() {
    let (server, ann, bo, chat) = pair(&[]).await;
    let mut socket = bo.hello(json!({"device": "phone", "after": 0})).await;
    socket.event().await;
    assert_has(&server.device("bo", "phone").await, json!({"online": true, "acked": 0, "unacked": 1}));
    ann.say(&chat, "live").await;
    socket.event().await;
    let device = server.device("bo", "phone").await;
    assert_eq!(device["unacked"], 2);
    assert!(device["oldest_unacked_seconds"].is_number() && device["replica"].is_string());

    let outage = server.store.hang().await;
    socket.ack(2).await;
    eventually("the cursor write to fail", async || server.log().contains(r#""task":"cursors""#)).await;
    if server.store.database_url().is_none() {
        // SQLite can still be read, so the ledger can be seen to wait for the cursor.
        assert_has(&server.device("bo", "phone").await, json!({"acked": 0, "unacked": 2}));
    }
    drop(outage);
    server.await_drained().await;
    server.await_device("bo", "phone", "unacked", json!(0)).await;
    assert_has(&server.device("bo", "phone").await, json!({"acked": 2, "oldest_unacked_seconds": null}));
}

#[tokio::test]
async fn a_device_resumes_past_its_last_ack_or_where_it_asks_and_its_cursor_never_falls() {
    let (server, ann, bo, chat) = pair(&[]).await;
    let mut socket = bo.connect("phone").await;
    assert_has(&socket.ready, json!({"reset": true, "after": 1, "head": 1}));
    say_many(&ann, &chat, 4, "x").await;
    socket.events(4).await;
    socket.ack(3).await;
    socket.ack(2).await;
    // The replica that took an ack knows it at once, and the others when it is stored.
    if Profile::current().replicas() > 1 {
        server.await_device("bo", "phone", "acked", json!(3)).await;
    }

    let mut socket = bo.connect("phone").await;
    assert_has(&socket.ready, json!({"reset": false, "after": 3, "head": 5}));
    assert_eq!(pluck(&socket.events(2).await, "/user_seq"), json!([4, 5]));

    let mut socket = bo.hello(json!({"device": "phone", "after": 0})).await;
    assert_eq!(pluck(&socket.events(5).await, "/user_seq"), json!([1, 2, 3, 4, 5]));
    socket.ack(1).await;
    assert_has(&server.device("bo", "phone").await, json!({"acked": 3, "unacked": 2}));

    bo.hello(json!({"device": "phone", "after": 5})).await;
    assert_has(&server.device("bo", "phone").await, json!({"acked": 5, "unacked": 0}));
    assert_has(
        &bo.hello(json!({"device": "phone", "after": 6})).await.ready,
        json!({"reset": true, "after": 5}),
    );
}

#[tokio::test]
async fn an_ack_counts_only_for_what_its_own_connection_was_sent() {
    let (server, ann, bo, chat) = pair(&[("LIMITS__UNACKED_EVENTS", "2")]).await;
    let (mut phone, mut laptop) = (bo.connect("phone").await, bo.connect("laptop").await);
    say_many(&ann, &chat, 3, "x").await;
    laptop.follow(3).await;
    laptop.ack(4).await;

    phone.events(2).await;
    phone.send(json!({"type": "ack", "user_seq": 4})).await;
    assert_has(&phone.frame().await, json!({"type": "error", "code": "invalid_request"}));
    server.await_device("bo", "laptop", "acked", json!(4)).await;
    assert_has(&server.device("bo", "phone").await, json!({"acked": 1, "unacked": 2}));
}

#[tokio::test]
async fn what_stays_unacknowledged_is_sent_again_and_nothing_past_the_window_is_sent_at_all() {
    let (server, ann, bo, chat) =
        pair(&[("LIMITS__UNACKED_EVENTS", "3"), ("PUSH__RESEND_SECONDS", "0.3")]).await;
    say_many(&ann, &chat, 6, "x").await;
    let mut socket = bo.hello(json!({"device": "phone", "after": 1})).await;
    let first = socket.events(3).await;
    assert_eq!(pluck(&first, "/user_seq"), json!([2, 3, 4]));
    assert_eq!(socket.events(3).await, first);
    assert_eq!(server.device("bo", "phone").await["unacked"], 3);

    socket.ack(3).await;
    while socket.event().await["user_seq"] != 6 {}
    let resent = socket.events(6).await;
    assert!(resent.iter().all(|event| (4..=6).contains(&event["user_seq"].as_u64().unwrap())), "{resent:?}");
}

#[tokio::test]
async fn a_backlog_of_many_windows_arrives_in_order_while_new_events_keep_coming() {
    let (server, ann, bo, chat) = pair(&[("LIMITS__UNACKED_EVENTS", "16")]).await;
    say_many(&ann, &chat, 300, "old").await;
    let mut socket = bo.hello(json!({"device": "phone", "after": 1})).await;
    let (events, ()) = tokio::join!(socket.follow(400), say_many(&ann, &chat, 100, "new"));
    assert_eq!(pluck(&events, "/seq"), Value::from_iter(2..=401));
    server.await_device("bo", "phone", "acked", json!(401)).await;
    server.await_device("bo", "phone", "unacked", json!(0)).await;
}

#[tokio::test]
async fn a_client_that_never_acks_is_closed_and_gets_everything_when_it_returns() {
    let (_server, ann, bo, chat) = pair(&[("PUSH__ACK_SECONDS", "0.5")]).await;
    let mut socket = bo.connect("phone").await;
    ann.say(&chat, "owed").await;
    assert_eq!(socket.closed().await.0, Some(4408));
    assert_eq!(bo.connect("phone").await.event().await["data"]["message"]["text"], "owed");
}

/// Sends more than the kernel's buffers hold, while `reading` keeps up.
async fn overfill(sender: &Client, chat: &Conversation, reading: &mut Socket) {
    let text = "x".repeat(200_000);
    let fill = async {
        for _ in 0..80 {
            sender.say(chat, &text).await;
        }
    };
    tokio::join!(reading.follow(80), fill);
}

#[tokio::test]
async fn a_client_that_never_reads_holds_up_neither_others_nor_a_shutdown() {
    let patient = [
        ("PUSH__WRITE_SECONDS", "600"),
        ("PUSH__HEARTBEAT_SECONDS", "300"),
        ("LIMITS__TEXT_BYTES", "200000"),
    ];
    let (mut server, ann, bo, chat) = pair(&patient).await;
    let mut stuck = bo.connect("stuck").await;
    overfill(&ann, &chat, &mut bo.connect("reading").await).await;
    stuck.send(json!({"type": "ping"})).await;
    assert_eq!(server.device("bo", "stuck").await["online"], true);
    server.stop().await;
}

#[tokio::test]
async fn a_client_that_never_reads_is_dropped_with_its_cursor_where_it_was() {
    let (server, ann, bo, chat) =
        pair(&[("PUSH__WRITE_SECONDS", "3"), ("LIMITS__TEXT_BYTES", "200000")]).await;
    let _stuck = bo.connect("stuck").await;
    overfill(&ann, &chat, &mut bo.connect("reading").await).await;
    server.await_device("bo", "stuck", "online", json!(false)).await;
    assert_eq!(server.device("bo", "stuck").await["acked"], 1);
}

#[tokio::test]
async fn each_event_is_resent_on_its_own_time_and_not_whenever_a_later_one_is() {
    let (_server, ann, bo, chat) = pair(&[("PUSH__RESEND_SECONDS", "1")]).await;
    let mut socket = bo.connect("phone").await;
    let started = Instant::now();
    let mut repeats = 0;
    // Each turn waits for a new event, so flights keep starting until the first has come round three times.
    while repeats < 3 {
        let newest = ann.say(&chat, "x").await["seq"].clone();
        loop {
            match socket.event().await {
                event if event["seq"] == newest => break,
                event => repeats += u64::from(event["seq"] == 2),
            }
        }
    }
    assert!(started.elapsed().as_secs() >= repeats);
}

#[tokio::test]
async fn a_client_that_acks_slowly_but_steadily_stays() {
    let (_server, ann, bo, chat) = pair(&[("PUSH__ACK_SECONDS", "2"), ("PUSH__RESEND_SECONDS", "0.3")]).await;
    say_many(&ann, &chat, 12, "x").await;
    let mut socket = bo.hello(json!({"device": "phone", "after": 1})).await;
    // One ack for each resend, which makes the whole take longer than an ack may.
    for user_seq in 2..=13 {
        while socket.event().await["user_seq"] != 13 {}
        socket.ack(user_seq).await;
    }
}

#[tokio::test]
async fn the_sweep_delivers_to_sockets_and_long_polls_what_no_job_announces() {
    let (server, ann, bo, chat) = pair(&[("PUSH__SWEEP", "true"), ("PUSH__SWEEP_SECONDS", "0.1")]).await;
    ann.say(&chat, "unannounced").await;
    server.await_drained().await;
    server.store.execute("UPDATE timeline_heads SET head = 1").await;
    let mut socket = bo.hello(json!({"device": "phone", "after": 1})).await;
    let reveal = async {
        assert!(bo.get("/v1/sync?after=1&wait=0.3").await.items().is_empty());
        let hidden_until = Instant::now();
        server.store.execute("UPDATE timeline_heads SET head = 2").await;
        hidden_until
    };
    let push = async { (socket.event().await, Instant::now()) };
    let (polled, (pushed, pushed_at), hidden_until) =
        tokio::join!(bo.get("/v1/sync?after=1&wait=60"), push, reveal);
    assert!((pushed_at - hidden_until).as_millis() >= 500, "a job must be given its chance first");
    assert_eq!(pushed["data"]["message"]["text"], "unannounced");
    assert_eq!(polled.items(), [pushed]);
}

#[tokio::test]
async fn no_event_falls_between_a_hello_and_its_route() {
    let (_server, ann, bo, chat) = pair(&[]).await;
    for after in 1..=40 {
        let hello = bo.hello(json!({"device": "phone", "after": after}));
        let (mut socket, _) = tokio::join!(hello, ann.say(&chat, "racing"));
        assert_eq!(socket.event().await["user_seq"], after + 1);
    }
}

#[tokio::test]
async fn a_crowd_that_returns_at_once_all_catch_up_while_a_sender_goes_on() {
    let server = Server::start().await;
    let system = server.system();
    let ids = Vec::from_iter((0..150).map(|n| format!("u{n}")));
    let chat = system.create(json!({"kind": "group", "members": ids})).await;
    let returning = ids.iter().map(async |id| {
        let client = server.client(&token_for(id, 600.0));
        loop {
            let mut socket = client.open().await;
            socket.send(json!({"type": "hello", "token": client.token, "device": "d", "after": 1})).await;
            socket.ready = socket.frame().await;
            if socket.ready["type"] == "ready" {
                return socket.follow(20).await;
            }
            assert_eq!((socket.closed().await.0, &socket.ready["code"]), (Some(1013), &json!("unavailable")));
        }
    });
    let (heard, ()) = tokio::join!(join_all(returning), say_many(&system, &chat, 20, "x"));
    assert!(heard.iter().all(|events| pluck(events, "/seq") == Value::from_iter(2..=21)));
}
