//! The process is killed, and what it acknowledged must be there afterwards.

use std::{cell::RefCell, time::Duration};

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn every_answered_send_survives_kills_and_an_outage_once_at_its_seq_and_reaches_each_device() {
    let mut server = Server::with(&[("OUTBOX__LEASE_SECONDS", "2"), ("SEARCH__ENABLED", "true")]).await;
    let system = server.system();
    let store = server.store.clone();
    let ids: Vec<_> = (0..20).map(|n| format!("u{n}")).collect();
    let chat = system.create(json!({"kind": "group", "owner": "reader", "members": ids})).await;
    let reader = server.user("reader").await;
    drop((reader.connect("phone").await, reader.connect("laptop").await));
    let senders = join_all(ids.iter().map(|id| server.user(id))).await;

    let answered = RefCell::new(Vec::new());
    let stopping = RefCell::new(false);
    let send = senders.iter().map(async |sender| {
        for n in (0..).take_while(|_| !*stopping.borrow()) {
            let body = json!({"text": format!("{} {n}", sender.id), "client_id": n.to_string()});
            let message = loop {
                match sender.try_send(&chat, &body).await {
                    Some(answer) if answer.status < 300 => break answer.json,
                    Some(answer) => drop(answer.refused(503, "unavailable")),
                    None => {}
                }
                // A client's pause before it repeats a send.
                tokio::time::sleep(Duration::from_millis(50)).await;
            };
            answered.borrow_mut().push(message);
        }
    });
    let progress = async || {
        let goal = answered.borrow().len() + 100;
        eventually("more sends", async || answered.borrow().len() >= goal).await;
    };
    let faults = async {
        for _ in 0..4 {
            progress().await;
            server.crash_and_restart().await;
        }
        progress().await;
        let outage = store.cut().await;
        let logged = server.log().len();
        eventually("a send to fail", async || server.log()[logged..].contains(r#""code":"unavailable""#))
            .await;
        server.kill().await;
        drop(outage);
        server.launch().await;
        progress().await;
        stopping.replace(true);
    };
    tokio::join!(join_all(send), faults);

    let mut answered = answered.into_inner();
    answered.sort_by_key(|message| message["seq"].as_u64());
    assert_eq!(pluck(&answered, "/seq"), Value::from_iter(2..answered.len() + 2));
    assert!(reader.history(&chat).await == answered);
    for device in ["phone", "laptop"] {
        let events = reader.connect(device).await.follow(answered.len()).await;
        assert!(pluck(&events, "/data/message") == json!(answered));
    }
    server.await_drained().await;
    store.assert_invariants().await;
    assert_eq!(store.number("SELECT COUNT(*) FROM search_documents").await as usize, answered.len());
    assert_eq!(store.entries().await.len(), (answered.len() + 1) * 21);
}

#[tokio::test]
async fn a_socket_that_died_silently_loses_nothing_and_its_sibling_gets_nothing_twice() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let network = Proxy::to(server.address()).await;
    let _phone = bo.at(network.address).connect("phone").await;
    let mut laptop = bo.connect("laptop").await;
    network.freeze();
    for n in 0..5 {
        ann.say(&chat, &n.to_string()).await;
    }
    laptop.follow(5).await;
    server.await_device("bo", "laptop", "acked", json!(6)).await;

    server.crash_and_restart().await;
    let (mut phone, mut laptop) = (bo.connect("phone").await, bo.connect("laptop").await);
    ann.say(&chat, "marker").await;
    assert_eq!(
        pluck(&phone.events(6).await, "/data/message/text"),
        json!(["0", "1", "2", "3", "4", "marker"])
    );
    assert_eq!(laptop.event().await["data"]["message"]["text"], "marker");
}

#[tokio::test]
async fn after_a_restore_a_client_that_was_ahead_is_reset_and_skips_nothing_silently() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;
    for _ in 0..4 {
        ann.say(&chat, "lost with the restore").await;
    }
    let lost = socket.events(4).await;
    server.stop().await;

    // What a backup taken after the creation holds.
    for statement in [
        "DELETE FROM events WHERE seq > 1",
        "UPDATE conversation_heads SET last_seq = 1, last_message_seq = 0, senders = x'010101'",
        "UPDATE timeline_heads SET head = 1, tail = x'01010202'",
    ] {
        server.store.execute(statement).await;
    }
    finish(server.command().arg("renew-epoch")).await.unwrap();
    server.launch().await;
    for _ in 0..6 {
        ann.say(&chat, "new").await;
    }
    let resumed = bo.hello(json!({"device": "phone", "after": 5, "epoch": socket.ready["epoch"]})).await;
    assert_has(&resumed.ready, json!({"reset": true, "after": 7, "head": 7}));
    assert_ne!(resumed.ready["epoch"], socket.ready["epoch"]);
    assert_ne!(bo.timeline().await[1]["id"], lost[0]["id"], "a reused number is still a new event");
}

#[tokio::test]
async fn a_cursor_that_outlived_the_commits_it_counted_is_reset_and_skips_nothing_new() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    drop(bo.connect("phone").await);
    server.stop().await;
    server.store.execute("UPDATE devices SET acked = 3").await;
    server.launch().await;

    assert_has(&bo.connect("phone").await.ready, json!({"reset": true, "after": 1}));
    for text in ["a", "b"] {
        ann.say(&chat, text).await;
    }
    assert_eq!(pluck(&bo.connect("phone").await.events(2).await, "/data/message/text"), json!(["a", "b"]));
}
