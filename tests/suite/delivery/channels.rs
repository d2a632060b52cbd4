//! Channels write no timeline entries, but every connected member must still get every event in order.

use futures_util::future::join_all;

use crate::support::*;

async fn channel(owner: &Client, members: &[&str]) -> Conversation {
    owner.create(json!({"kind": "channel", "members": members})).await
}

/// Reads up to and including the first event that `is_last`, and asserts that `seq` has no gap or repeat.
async fn read_until(socket: &mut Socket, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut events = vec![socket.event().await];
    while !is_last(events.last().unwrap()) {
        events.push(socket.event().await);
    }
    let first = events[0]["seq"].as_u64().unwrap() as usize;
    assert_eq!(pluck(&events, "/seq"), Value::from_iter(first..first + events.len()));
    events
}

fn says(text: &str) -> impl Fn(&Value) -> bool {
    move |event| event["data"]["message"]["text"] == text
}

/// Runs `meanwhile` while four senders write, and then sends "end".
async fn under_traffic(sender: &Client, chat: &Conversation, meanwhile: impl Future<Output = ()>) {
    let send = async || drop(join_all((0..4).map(|_| sender.say(chat, "x"))).await);
    let done = std::cell::Cell::new(false);
    send().await;
    let traffic = async {
        while !done.get() {
            send().await;
        }
    };
    tokio::join!(traffic, async {
        meanwhile.await;
        done.set(true);
    });
    send().await;
    sender.say(chat, "end").await;
}

#[tokio::test]
async fn only_joining_and_leaving_touch_a_timeline_and_a_client_that_is_behind_reads_the_log() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let mut early = bo.connect("early").await;
    let chat = channel(&ann, &["bo"]).await;
    ann.send(&chat, json!({"text": "one", "mentions": ["bo"]})).await.expect(201);
    ann.add(&chat, &cy).await.expect(204);
    let mut late = bo.hello(json!({"device": "late", "after": 0})).await;
    assert_has(&late.ready, json!({"head": 1, "channels": {&chat.id: 3}}));
    assert_eq!(bo.get("/v1/sync").await.ok()["channels"], json!({&chat.id: 3}));
    cy.say(&chat, "two").await;
    ann.patch(&format!("{chat}/members/bo"), json!({"role": "owner"})).await.ok();
    assert_has(
        &bo.get(&chat).await.ok(),
        json!({"kind": "channel", "member_count": 3, "me": {"role": "owner", "unread_count": 2, "unread_mentions": 1}}),
    );
    assert_eq!(ann.get(&chat).await.ok()["me"]["role"], "admin");
    ann.get(&format!("{chat}/messages/2/receipts")).await.invalid("channel");
    server.user("stranger").await.send(&chat, json!({"text": "x"})).await.no_conversation();

    let log = bo.events(&chat).await;
    let live = early.events(5).await;
    assert_eq!((pluck(&live, "/user_seq"), &live[1..]), (json!([1, null, null, null, null]), &log[1..]));
    assert_eq!(pluck(&late.events(3).await, "/seq"), json!([1, 4, 5]));
    assert_eq!(server.store.entries().await.len(), 3);
    assert_eq!(server.device("bo", "early").await["unacked"], 1);

    bo.delete(&chat).await.expect(204);
    assert_has(
        &early.event().await,
        json!({"type": "conversation.dissolved", "seq": 6, "data": {"conversation": {"id": chat.id}}}),
    );
    assert_eq!(bo.connect("early").await.ready["channels"], json!({}));
    server.await_drained().await;
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn many_senders_give_every_connection_one_gapless_order_even_one_that_is_slow_to_read() {
    let server = Server::start().await;
    let ids = ["u0", "u1", "u2", "u3"];
    let users = server.users(ids).await;
    let chat = &channel(&users[0], &ids).await;
    let mut slow = users[0].connect("slow").await;
    let body = json!({"text": "x".repeat(16_000)});
    let sockets = join_all(users.iter().map(|user| user.connect("phone"))).await;
    let heard = join_all(sockets.into_iter().map(async |mut socket| {
        for _ in 0..15 {
            for _ in 0..10 {
                socket.post(chat, "r", body.clone()).await;
            }
            for _ in 0..10 {
                assert_eq!(socket.frame().await["type"], "sent");
            }
        }
        pluck(&socket.events(600).await, "/seq")
    }));
    assert!(heard.await.iter().all(|seqs| *seqs == Value::from_iter(2..602)));
    assert_eq!(pluck(&slow.events(600).await, "/seq"), Value::from_iter(2..602));
}

#[tokio::test]
async fn under_traffic_a_join_comes_first_and_once_and_a_removal_comes_last() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = channel(&ann, &[]).await;
    let marker = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;
    for _ in 0..3 {
        under_traffic(&ann, &chat, async { drop(ann.add(&chat, &bo).await.expect(204)) }).await;
        let events = read_until(&mut socket, says("end")).await;
        assert!(events[0]["type"] == "member.added" && events[0]["user_seq"].is_number());
        assert!(events[1..].iter().all(|event| event["user_seq"].is_null()));

        under_traffic(&ann, &chat, async { drop(ann.remove(&chat, &bo).await.expect(204)) }).await;
        let more = read_until(&mut socket, |event| event["type"] == "member.removed").await;
        assert_eq!(more[0]["seq"], events.last().unwrap()["seq"].as_u64().unwrap() + 1);
        bo.send(&chat, json!({"text": "x"})).await.no_conversation();
        ann.say(&marker, "marker").await;
        let last = socket.event().await;
        assert!(says("marker")(&last), "{last}");
        socket.ack(last["user_seq"].clone()).await;
    }
}

#[tokio::test]
async fn a_group_becomes_a_channel_under_traffic_and_no_event_is_missed() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let direct = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;
    bo.patch(&chat, json!({"kind": "channel"})).await.forbidden("role");
    under_traffic(&ann, &chat, async { drop(ann.patch(&chat, json!({"kind": "channel"})).await.ok()) }).await;

    let events = read_until(&mut socket, says("end")).await;
    let turn = events.iter().position(|event| event["data"]["conversation"]["kind"] == "channel").unwrap();
    assert_eq!(events[0]["seq"], 2);
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(at, event)| event["user_seq"].is_number() == (at <= turn) && event["data"] != json!({}))
    );
    for (chat, kind) in [(&chat, "group"), (&direct, "channel")] {
        server.system().patch(chat, json!({"kind": kind})).await.refused(409, "conflict");
    }
}

#[tokio::test]
async fn an_event_about_a_message_that_a_member_may_not_see_reaches_them_blank() {
    let server = Server::start().await;
    let [ann, hider, newcomer] = server.users(["ann", "hider", "newcomer"]).await;
    let chat = ann.create(json!({"kind": "channel", "members": ["hider"], "history": "since_joined"})).await;
    ann.say(&chat, "old").await;
    ann.add(&chat, &newcomer).await.expect(204);
    hider.hide(&chat, &[2]).await.expect(204);
    let mut sockets = join_all([&ann, &hider, &newcomer].map(|user| user.connect("phone"))).await;
    ann.patch(&format!("{chat}/messages/2"), json!({"text": "edited"})).await.ok();
    ann.say(&chat, "new").await;
    for (socket, text) in sockets.iter_mut().zip([json!("edited"), Value::Null, Value::Null]) {
        assert_eq!(pluck(&socket.events(2).await, "/data/message/text"), json!([text, "new"]));
    }
}

#[tokio::test]
async fn a_channel_outgrows_a_group_and_a_user_is_in_only_so_many() {
    let server = Server::with(&[("LIMITS__GROUP_MEMBERS", "2"), ("LIMITS__USER_CHANNELS", "1")]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let chat = channel(&ann, &["bo"]).await;
    for _ in 0..2 {
        ann.add(&chat, &cy).await.expect(204);
    }
    ann.patch(&format!("{chat}/members/cy"), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    cy.send(&chat, json!({"text": "x"})).await.forbidden("silenced");
    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    bo.send(&chat, json!({"text": "x"})).await.forbidden("role");
    assert_eq!(ann.get("/v1/conversations?kind=channel").await.items()[0]["member_count"], 3);

    cy.post("/v1/conversations", json!({"kind": "channel"}))
        .await
        .refused(409, "limit_reached")
        .naming("\"cy\" is already in 1 channels");
    let group = cy.group(&[]).await;
    cy.patch(&group, json!({"kind": "channel"})).await.refused(409, "limit_reached");
    cy.remove(&chat, &cy).await.expect(204);
    cy.patch(&group, json!({"kind": "channel"})).await.ok();
}

#[tokio::test]
async fn a_row_that_is_missing_from_the_log_does_not_silence_the_channel() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = channel(&ann, &["bo"]).await;
    let mut socket = bo.hello(json!({"device": "phone"})).await;
    ann.say(&chat, "before").await;
    assert_eq!(socket.text().await, "before");
    server.store.execute("UPDATE conversation_heads SET last_seq = last_seq + 1").await;
    for text in ["after", "and on"] {
        ann.say(&chat, text).await;
        assert_eq!(socket.text().await, text);
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn the_sweep_carries_a_channel_between_replicas_that_have_no_redis() {
    let Pair { ann, mut phone, first: _first, second: _second, .. } =
        Pair::without_waiting(&[("PUSH__SWEEP", "true")]).await;
    let chat = channel(&ann, &["bo"]).await;
    assert_eq!(phone.event().await["type"], "conversation.created");
    ann.say(&chat, "swept").await;
    assert_eq!(phone.text().await, "swept");
}

#[tokio::test]
async fn a_group_that_became_a_channel_is_dissolved_once_for_devices_that_were_there_and_that_were_away() {
    let server = Server::start().await;
    let [ann, bo, cy, late] = server.users(["ann", "bo", "cy", "late"]).await;
    let chat = ann.group(&[&bo, &cy]).await;
    drop(bo.connect("away").await);
    let mut online = bo.connect("online").await;
    ann.patch(&chat, json!({"kind": "channel"})).await.ok();
    ann.remove(&chat, &cy).await.expect(204);
    ann.add(&chat, &late).await.expect(204);
    ann.delete(&chat).await.expect(204);
    ann.direct(&bo).await;

    let events = online.events(5).await;
    assert_eq!(pluck(&events, "/seq"), json!([2, 3, 4, 5, 1]));
    assert_has(&events[3], json!({"type": "conversation.dissolved", "user_seq": 3}));
    let missed = bo.connect("away").await.events(2).await;
    assert_has(
        &missed[1],
        json!({"type": "conversation.dissolved", "data": {"conversation": {"id": chat.id}}}),
    );
    assert_eq!(cy.timeline().await.pop().unwrap()["type"], "member.removed");
    assert_eq!(server.audit().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_damaged_event_is_withheld_and_counted_and_holds_up_nothing_after_it() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.create(json!({"kind": "channel", "members": ["bo"]})).await;
    let mut socket = bo.connect("phone").await;
    let pause = server.arm("job.before_work.push", Fault::Pause);
    ann.patch(&chat, json!({"name": "damaged"})).await.ok();
    pause.reached().await;
    server.store.execute("UPDATE events SET data = '{' WHERE seq = 2").await;
    drop(pause);
    for text in ["before", "damaged", "damaged too", "after"] {
        ann.say(&chat, text).await;
    }
    let events = socket.events(5).await;
    assert_has(&events[0], json!({"seq": 2, "type": "conversation.updated", "data": {}}));
    assert_eq!(events[4]["data"]["message"]["text"], "after");

    server.store.execute("UPDATE events SET mentions = '[' WHERE seq = 4").await;
    server
        .store
        .execute(&format!(
            "UPDATE events SET text = {} WHERE seq = 5",
            server.store.pick("CAST(x'ff' AS TEXT)", "x'ff'")
        ))
        .await;
    let blank = Vec::from_iter(bo.events(&chat).await.iter().map(|event| event["data"] == json!({})));
    assert_eq!(blank, [false, true, false, true, true, false]);
    assert_eq!(bo.seqs(&chat, "limit=1&after=3").await, (json!([6]), false));
    assert!(server.metric("tidings_deliveries_failed_total{reason=\"unreadable\"}").await >= 5);
    assert_eq!(pluck(&server.audit().await, "/seq"), json!([2, 4, 5]));
}
