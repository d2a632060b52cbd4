//! Webhooks, offline notices and the feed.

use std::collections::BTreeSet;

use amqprs::{
    channel::{BasicConsumeArguments, QueueBindArguments, QueueDeclareArguments},
    connection::{Connection, OpenConnectionArguments},
};
use futures_util::future::join_all;

use crate::support::*;

const CREATED: &[&str] = &["message.created"];
const EAGER: (&str, &str) = ("RETENTION__INTERVAL_SECONDS", "0.1");
const SOON: (&str, &str) = ("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "0.1");

async fn serve(webhooks: Value, settings: &[(&str, &str)]) -> Server {
    Server::with(&[&[("WEBHOOKS", &*webhooks.to_string())], settings].concat()).await
}

async fn jobs(server: &Server, query: &str) -> Vec<Value> {
    server.system().list(&format!("/admin/v1/outbox?{query}")).await
}

/// One job that holds every message so far, as a busy server's would.
async fn replay_as_one(server: &Server, chat: &Conversation) {
    server.store.execute("UPDATE events SET commit_id = 1").await;
    let replay = json!({"destination": "webhook:app", "conversation_id": chat.id});
    assert_eq!(server.system().post("/admin/v1/outbox/replay", replay).await.ok()["jobs"], 1);
}

#[tokio::test]
async fn each_endpoint_gets_its_types_signed_as_the_log_has_them_and_no_private_event() {
    let (all, some) = (Hooks::start().await, Hooks::start().await);
    let wanted = ["reaction.added", "member.removed"];
    let server = serve(json!([all.setting("all", &[]), some.setting("some", &wanted)]), &[SOON]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.create(json!({"kind": "channel", "members": ["bo"]})).await;
    ann.say(&chat, "é \"quoted\" 👍").await;
    all.await_taken(2).await;
    let before = ann.events(&chat).await;
    bo.mark_read(&chat, 2).await.expect(204);
    bo.put(&format!("{chat}/messages/2/reactions/x"), json!({})).await.expect(204);
    ann.remove(&chat, &bo).await.expect(204);
    server.await_drained().await;
    let log = ann.events(&chat).await;
    assert_eq!(all.await_taken(4).await, [&before[..], &log[2..]].concat());
    assert_eq!(some.await_taken(2).await, log[2..]);
    assert_has(
        &server.status().await["outbox"],
        json!({"webhook:all": {"dead": 0}, "webhook:some": {"dead": 0}}),
    );
}

#[tokio::test]
async fn one_refused_event_goes_dead_alone_across_an_outage_and_a_crash_and_arrives_on_replay() {
    let hooks = Hooks::start().await;
    let mut server = Server::with(&[EAGER]).await;
    let (ann, _, chat) = server.chatting().await;
    for text in ["a", "b", "c", "d", "poison", "e", "f", "g"] {
        ann.say(&chat, text).await;
    }
    server.stop().await;
    server.set("WEBHOOKS", &json!([hooks.setting("app", CREATED)]).to_string());
    server.set("OUTBOX__LEASE_SECONDS", "3");
    server.set("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "2");
    server.launch().await;
    hooks.answer(|_| 500);
    replay_as_one(&server, &chat).await;
    eventually("some tries", async || hooks.requests().len() >= 3).await;
    server.kill().await;
    hooks.answer(|body| if body.contains("poison") { 500 } else { 200 });
    server.launch().await;
    let mut log = ann.events(&chat).await.split_off(1);
    let poison = log.remove(4);
    assert_eq!(hooks.await_taken(7).await, log);
    eventually("it to be alone", async || {
        matches!(&jobs(&server, "state=pending").await[..], [job] if job["events"] == json!([poison["id"]]))
    })
    .await;

    server.stop().await;
    server.set("OUTBOX__TRIES", "2");
    server.set("OUTBOX__LEASE_SECONDS", "");
    server.set("WEBHOOK_DELIVERY__GIVE_UP_SECONDS", "0.01");
    server.launch().await;
    eventually("it to die", async || !jobs(&server, "state=dead").await.is_empty()).await;
    let expected = json!([{"destination": "webhook:app", "events": [poison["id"]], "last_error": "it answered 500 Internal Server Error"}]);
    assert_has(&json!(jobs(&server, "state=dead").await), expected);
    server.stop().await;
    server.set("WEBHOOK_DELIVERY__GIVE_UP_SECONDS", "");
    server.launch().await;
    hooks.answer(|_| 200);
    assert!(server.run("outbox replay --dead").await.unwrap().contains("1 event"));
    assert_eq!(hooks.await_taken(8).await[4], poison);
    server.await_drained().await;
    let alone = hooks.requests().into_iter().filter(|request| request.items == [poison.clone()]);
    assert_eq!(BTreeSet::from_iter(alone.map(|request| request.id)).len(), 1);
}

#[tokio::test]
async fn a_young_event_outlives_its_tries_no_redirect_is_followed_and_recalled_text_is_not_sent_again() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 307);
    let server = serve(json!([hooks.setting("app", CREATED)]), &[("OUTBOX__TRIES", "1"), EAGER]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "regretted").await;
    eventually("a retry", async || hooks.requests().len() >= 2).await;
    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    hooks.answer(|body| if body.contains("regretted") { 307 } else { 200 });
    assert!(hooks.await_taken(1).await[0]["data"]["message"]["recalled_at"].is_string());
    server.await_drained().await;
}

#[tokio::test]
async fn an_endpoint_that_hangs_or_is_down_delays_nothing_else_and_catches_up() {
    let [hung, down, well] = [Hooks::start().await, Hooks::start().await, Hooks::start().await];
    hung.backend.network.freeze();
    down.backend.network.cut();
    let webhooks =
        json!([hung.setting("hung", CREATED), down.setting("down", CREATED), well.setting("well", CREATED)]);
    let mut server =
        serve(webhooks, &[("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "590"), ("OUTBOX__LEASE_SECONDS", "600")])
            .await;
    let (ann, bo, chat) = server.chatting().await;
    let mut socket = bo.connect("phone").await;
    for number in 0..5 {
        ann.say(&chat, "x").await;
        assert_eq!(socket.text().await, "x");
        well.await_taken(number + 1).await;
    }
    let failed = async || {
        jobs(&server, "destination=webhook:down").await.into_iter().find(|job| job["last_error"].is_string())
    };
    eventually("a failure", async || failed().await.is_some()).await;
    assert!(
        !(failed().await.unwrap().to_string() + &server.log()).contains("planted"),
        "a URL may hold a secret"
    );
    assert_eq!(server.status().await["degraded"], false);
    server.stop().await;

    [&hung, &down].iter().for_each(|hooks| hooks.backend.network.restore());
    server.launch().await;
    assert_eq!(
        [hung.await_taken(5).await, down.await_taken(5).await],
        [well.await_taken(5).await, well.await_taken(5).await]
    );
}

#[tokio::test]
async fn a_timeout_and_a_closed_port_are_told_apart_and_tried_again() {
    let hooks = Hooks::start().await;
    hooks.backend.network.freeze();
    // Bound, so that nobody else gets the port, and not listening.
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut closed = hooks.setting("closed", CREATED);
    closed["url"] = json!(format!("http://{}", unheard.local_addr().unwrap()));
    let server =
        serve(json!([hooks.setting("slow", CREATED), closed]), &[("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "1")])
            .await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "x").await;
    for (name, cause, is_struck) in [("slow", "in time", 1), ("closed", "refused", 0)] {
        eventually(cause, async || {
            let job = jobs(&server, &format!("destination=webhook:{name}")).await.remove(0);
            job["attempts"].as_u64() > Some(1) && job["last_error"].to_string().contains(cause)
        })
        .await;
        let struck =
            format!("SELECT COUNT(*) FROM outbox WHERE destination = 'webhook:{name}' AND strikes > 0");
        assert_eq!(server.store.number(&struck).await, is_struck, "{name}");
    }
    hooks.backend.network.restore();
    hooks.await_taken(1).await;
}

#[tokio::test]
async fn events_that_are_refused_again_and_again_do_not_hold_back_a_new_one() {
    let hooks = Hooks::start().await;
    hooks.answer(|body| if body.contains("poison") { 500 } else { 200 });
    let server = Server::alone(&[("WEBHOOKS", &json!([hooks.setting("app", CREATED)]).to_string())]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "poison").await;
    eventually("a retry", async || hooks.requests().len() >= 2).await;
    let copies = Vec::from_iter((1..=100).map(|job| format!("SELECT {job} AS job"))).join(" UNION ALL ");
    let multiply = format!(
        "INSERT INTO outbox (job_id, commit_id, destination, state, events, attempts, strikes, due_at, created_at) \
         SELECT job, commit_id, destination, 1, events, 9, 9, 0, created_at FROM outbox, ({copies}) copies WHERE destination = 'webhook:app'"
    );
    server.store.execute(&multiply).await;
    eventually("many refusals", async || hooks.requests().len() >= 30).await;
    ann.say(&chat, "good").await;
    assert_eq!(hooks.await_taken(1).await[0]["seq"], 3);
}

#[tokio::test]
async fn a_backlog_of_small_jobs_goes_in_batches_and_one_that_is_never_tried_dies_of_age() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 503);
    let mut server =
        Server::alone(&[("WEBHOOKS", &json!([hooks.setting("app", CREATED)]).to_string()), EAGER]).await;
    let (ann, _, chat) = server.chatting().await;
    for _ in 0..60 {
        ann.say(&chat, "x").await;
    }
    server
        .store
        .execute(
            "UPDATE outbox SET job_id = job_id % 1000000, created_at = 1 WHERE destination = 'webhook:app'",
        )
        .await;
    eventually("them to die", async || server.status().await["outbox"]["webhook:app"]["dead"] == 60).await;
    server.crash_and_restart().await;
    hooks.answer(|_| 200);
    let before = hooks.requests().len();
    assert!(server.run("outbox replay --dead").await.unwrap().contains("60 events"));
    hooks.await_taken(60).await;
    assert!(hooks.requests().len() - before < 30);
}

#[tokio::test]
async fn a_large_job_goes_in_requests_that_a_web_framework_takes() {
    let hooks = Hooks::start().await;
    let mut server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let text = "x".repeat(16_000);
    join_all((0..50).map(|_| ann.say(&chat, &text))).await;
    server.stop().await;
    server.set("WEBHOOKS", &json!([hooks.setting("app", CREATED)]).to_string());
    server.launch().await;
    replay_as_one(&server, &chat).await;
    hooks.await_taken(50).await;
    server.await_drained().await;
    assert_eq!(hooks.requests().iter().map(|request| request.items.len()).sum::<usize>(), 50);
    assert!(hooks.requests().iter().all(|request| request.bytes < 66_000));
}

#[tokio::test]
async fn jobs_of_a_webhook_that_was_removed_stay_in_sight_and_go_dead() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 503);
    let mut server = serve(json!([hooks.setting("old", CREATED)]), &[EAGER]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "x").await;
    server.stop().await;
    server.set("WEBHOOKS", "");
    server.launch().await;
    assert_has(&server.status().await["outbox"], json!({"webhook:old": {"pending": 1, "dead": 0}}));
    let replay = json!({"destination": "webhook:old", "conversation_id": chat.id});
    server
        .system()
        .post("/admin/v1/outbox/replay", replay)
        .await
        .invalid("is not in this replica's settings");
    server
        .store
        .execute("UPDATE outbox SET job_id = 1, created_at = 1 WHERE destination = 'webhook:old'")
        .await;
    eventually("it to die", async || jobs(&server, "state=dead").await.len() == 1).await;
}

#[tokio::test]
async fn a_bad_webhook_stops_the_start_and_is_named_without_its_secret() {
    let store = Store::sqlite();
    let good = Hooks::start().await.setting("app", &[]);
    for (field, value, cause) in [
        ("secret", json!("whsec_planted"), "whsec_"),
        ("name", json!("a b"), "`name`"),
        ("name", json!("first"), "same `name`"),
        ("types", json!(["message.sent"]), "message.sent"),
        ("types", json!(["read.updated"]), "read.updated"),
        ("types", json!([]), "empty"),
    ] {
        let (mut first, mut second) = (good.clone(), good.clone());
        (first["name"], second[field]) = (json!("first"), value);
        let error = finish(store.command().env("TIDINGS_WEBHOOKS", json!([first, second]).to_string()))
            .await
            .unwrap_err();
        assert!(
            error.contains("`webhooks`") && error.contains(cause) && !error.contains("planted"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_notice_names_the_members_whom_no_device_acknowledged_and_survives_a_crash() {
    let hooks = Hooks::start().await;
    let mut server = serve(
        json!([hooks.setting("app", &["message.notify"])]),
        &[("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "600")],
    )
    .await;
    let [ann, acks, deaf, away, reset, left] =
        server.users(["ann", "acks", "deaf", "away", "reset", "left"]).await;
    let chat = ann.group(&[&acks, &deaf, &away, &reset, &left]).await;
    let pair = ann.direct(&acks).await;
    let (mut acking, _deaf) = (acks.connect("phone").await, deaf.connect("phone").await);
    away.patch(&format!("{chat}/settings"), json!({"muted": true})).await.ok();
    let message = ann.send(&chat, json!({"text": "hi", "mentions": ["deaf"]})).await.expect(201);
    ann.say(&chat, "recalled").await;
    ann.delete(&format!("{chat}/messages/3")).await.expect(204);
    ann.say(&pair, "acknowledged by all").await;
    let last = acking.follow(4).await[3]["user_seq"].clone();
    server.await_device("acks", "phone", "acked", last).await;
    reset.connect("new").await;
    ann.remove(&chat, &left).await.expect(204);

    server.crash_and_restart().await;
    assert!(hooks.requests().is_empty());
    server.store.execute("UPDATE outbox SET due_at = 0 WHERE state IN (1, 2)").await;
    server.await_drained().await;
    let mut notices = hooks.taken();
    notices[0]["data"]["recipients"]
        .as_array_mut()
        .unwrap()
        .sort_by_key(|recipient| recipient["user"].to_string());
    let recipients = [("away", false, true), ("deaf", true, false), ("reset", false, false)]
        .map(|(user, mentioned, muted)| json!({"user": user, "mentioned": mentioned, "muted": muted}));
    let data = json!({"message": message, "recipients": recipients});
    assert_has(
        &json!(notices),
        json!([{"type": "message.notify", "conversation_id": chat.id, "seq": 2, "actor": "ann", "data": data}]),
    );
    assert_ne!(notices[0]["id"], ann.events(&chat).await[1]["id"]);
}

#[tokio::test]
async fn a_crash_right_after_the_commit_or_the_request_loses_neither_event_nor_notice() {
    for point in ["send.after_commit", "webhook.after_post"] {
        let hooks = Hooks::start().await;
        let webhooks = json!([hooks.setting("app", &["message.created", "message.notify"])]).to_string();
        let brief = [("OUTBOX__LEASE_SECONDS", "3"), ("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "2")];
        let mut server = Server::alone(&[("WEBHOOKS", &webhooks), SOON, brief[0], brief[1]]).await;
        let (ann, _, chat) = server.chatting().await;
        let armed = server.arm(point, Fault::Abort);
        ann.try_send(&chat, &json!({"text": "hi"})).await;
        server.aborted().await;
        drop(armed);
        server.launch().await;
        server.await_drained().await;
        let kinds =
            BTreeSet::from_iter(hooks.taken().iter().map(|event| event["type"].as_str().unwrap().to_owned()));
        assert_eq!(
            (hooks.taken().len(), Vec::from_iter(kinds).join(" ")),
            (2, "message.created message.notify".to_owned())
        );
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_plain_consumer_reads_the_feed_by_type_and_an_outage_of_the_broker_loses_nothing() {
    let port = url::Url::parse(&service_url("AMQP_URL")).unwrap().port().unwrap();
    let network = Proxy::to(format!("127.0.0.1:{port}")).await;
    let hooks = Hooks::start().await;
    let url = format!("amqp://{}", network.address);
    let server = serve(
        json!([hooks.setting("app", &[])]),
        &[("AMQP_URL", &url), ("FEED", "true"), ("OUTBOX__TRIES", "1"), SOON],
    )
    .await;
    server.await_dependency("rabbitmq", "up").await;
    let connection =
        Connection::open(&OpenConnectionArguments::new("127.0.0.1", port, "guest", "guest")).await.unwrap();
    let channel = connection.open_channel(None).await.unwrap();
    let (queue, ..) =
        channel.queue_declare(QueueDeclareArguments::exclusive_server_named()).await.unwrap().unwrap();
    channel.queue_bind(QueueBindArguments::new(&queue, "tidings.events", "message.*")).await.unwrap();
    let (_, mut deliveries) = channel
        .basic_consume_rx(BasicConsumeArguments::new(&queue, "").manual_ack(false).finish())
        .await
        .unwrap();

    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "before").await;
    server.await_drained().await;
    network.cut();
    ann.say(&chat, "during").await;
    let mut expected = hooks.await_taken(5).await.split_off(1);
    network.restore();
    let all = expected.clone();
    while !expected.is_empty() {
        let delivery = within("the feed", deliveries.recv()).await.unwrap();
        let event: Value = serde_json::from_slice(&delivery.content.unwrap()).unwrap();
        assert_eq!(event["type"], **delivery.deliver.unwrap().routing_key());
        assert_eq!(event["id"], **delivery.basic_properties.unwrap().message_id().unwrap());
        assert!(all.contains(&event), "{event}");
        expected.retain(|other| *other != event);
    }
    server.await_drained().await;
    channel.close().await.unwrap();
    connection.close().await.unwrap();
}

#[tokio::test]
async fn an_endpoint_that_asks_for_a_pause_gets_one_for_new_events_too_and_a_504_splits_nothing() {
    let hooks = Hooks::start().await;
    let server = Server::alone(&[("WEBHOOKS", &json!([hooks.setting("app", CREATED)]).to_string())]).await;
    let (ann, _, chat) = server.chatting().await;
    for text in ["a", "b"] {
        ann.say(&chat, text).await;
    }
    server.await_drained().await;
    let before = hooks.requests().len();
    hooks.answer(|_| 504);
    replay_as_one(&server, &chat).await;
    eventually("the 504", async || hooks.requests().len() > before).await;
    hooks.set_retry_after("120");
    hooks.answer(|_| 429);
    let waiting = format!(
        "SELECT COUNT(*) FROM outbox WHERE due_at > {} AND state = 1",
        (unix_time() as u64 + 110) * 1000
    );
    eventually("the pause", async || server.store.number(&waiting).await == 1).await;
    let asked = hooks.requests();
    assert_eq!(asked.last().unwrap().items.len(), 2);

    ann.say(&chat, "c").await;
    eventually("the new job to be put back", async || {
        let pending = jobs(&server, "state=pending&destination=webhook:app").await;
        pluck(&pending, "/last_error") == json!(vec!["it answered 429 Too Many Requests"; 2])
    })
    .await;
    assert_eq!(hooks.requests().len(), asked.len());
}

#[tokio::test]
async fn during_a_rotation_the_endpoint_may_know_either_secret() {
    let (knows_old, knows_new) = (Hooks::start().await, Hooks::start().await);
    let other = json!("whsec_YW5vdGhlci1zZWNyZXQtb2YtdGhlLXRlc3Qtc3VpdGU=");
    let (mut old, mut new) = (knows_old.setting("old", CREATED), knows_new.setting("new", CREATED));
    old["previous_secret"] = std::mem::replace(&mut old["secret"], other.clone());
    new["previous_secret"] = other;
    let server = serve(json!([old, new]), &[]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "signed twice").await;
    assert_eq!(knows_old.await_taken(1).await, knows_new.await_taken(1).await);
}

#[tokio::test]
async fn a_retry_that_was_scheduled_by_a_fast_clock_is_made_once_the_clock_is_right() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 503);
    let mut server = serve(json!([hooks.setting("app", CREATED)]), &[]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "late").await;
    server.kill().await;
    let fast =
        "UPDATE outbox SET due_at = due_at + 3600000, created_at = created_at + 3600000, lease_owner = NULL";
    server.store.execute(fast).await;
    server.launch().await;
    eventually("the job to age", async || {
        server.status().await["outbox"]["webhook:app"]["oldest_seconds"].as_f64() > Some(0.0)
    })
    .await;
    hooks.answer(|_| 204);
    assert_eq!(hooks.await_taken(1).await[0]["seq"], 2);
}
