//! Reading a timeline over HTTP, and long polls.

use crate::support::*;

#[tokio::test]
async fn a_timeline_numbers_all_conversations_together_and_pages() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let empty = bo.get("/v1/sync?after=0").await.ok();
    assert_has(&empty, json!({"items": [], "has_more": false, "head": 0, "channels": {}}));

    let direct = ann.direct(&bo).await;
    let group = ann.group(&[&bo]).await;
    for chat in [&direct, &group, &direct] {
        ann.say(chat, "x").await;
    }
    let page =
        bo.get(&format!("/v1/sync?after=1&limit=3&epoch={}", empty["epoch"].as_str().unwrap())).await.ok();
    let items = json!([
        {"user_seq": 2, "conversation_id": group.id, "seq": 1},
        {"user_seq": 3, "conversation_id": direct.id, "seq": 2},
        {"user_seq": 4, "conversation_id": group.id, "seq": 2},
    ]);
    assert_has(&page, json!({"items": items, "has_more": true, "head": 5}));
    assert_has(
        &bo.get("/v1/sync?wait=60&epoch=old").await.ok(),
        json!({"items": [], "has_more": false, "head": 5}),
    );

    bo.get("/v1/sync?after=6").await.refused(410, "cursor_expired").naming("beyond");
    bo.get("/v1/sync?after=1&epoch=old").await.refused(410, "cursor_expired").naming("epoch");
    server.system().get("/v1/sync").await.forbidden("role");
}

#[tokio::test]
async fn a_long_poll_returns_with_the_next_event_or_empty_when_its_time_is_up() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    // Its wait is longer than the suite's patience, so only a wake-up can end it in time.
    let woken = bo.get("/v1/sync?after=1&wait=60");
    let brief_then_send = async {
        assert!(bo.get("/v1/sync?after=1&wait=0.3").await.items().is_empty());
        ann.say(&chat, "now").await;
    };
    let (page, ()) = tokio::join!(woken, brief_then_send);
    assert_eq!(pluck(&page.items(), "/data/message/text"), json!(["now"]));
}

#[tokio::test]
async fn retention_takes_only_a_prefix_and_a_reader_behind_it_is_told_so() {
    let server = Server::with(&[("RETENTION__INTERVAL_SECONDS", "0.05")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    drop(bo.connect("phone").await);
    for _ in 0..4 {
        ann.say(&chat, "x").await;
    }
    server.store.age("seq IN (1, 2, 4)", "1 = 0").await;
    eventually("retention", async || bo.get("/v1/sync?after=1").await.status == 410).await;

    assert_eq!(pluck(&bo.get("/v1/sync?after=2").await.items(), "/user_seq"), json!([3, 4, 5]));
    assert_has(&bo.connect("phone").await.ready, json!({"reset": true, "after": 5}));
    assert_has(&bo.hello(json!({"device": "laptop", "after": 2})).await.ready, json!({"reset": false}));

    server.store.age("1 = 1", "1 = 1").await;
    eventually("retention", async || bo.get("/v1/sync?after=4").await.status == 410).await;
    assert_has(&bo.connect("phone").await.ready, json!({"reset": false, "after": 5}));
    ann.say(&chat, "numbers go on").await;
    assert_eq!(pluck(&bo.get("/v1/sync?after=5").await.items(), "/user_seq"), json!([6]));
    assert_eq!(bo.history(&chat).await.len(), 5, "messages are kept");
}

#[tokio::test]
async fn a_timeline_reads_the_same_across_its_blocks_and_retention_deletes_only_whole_ones() {
    let server = Server::with(&[("RETENTION__INTERVAL_SECONDS", "0.05")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    // One commit that fills two blocks, and then single ones up to and over the next block's end.
    futures_util::future::join_all((0..92).map(|_| ann.say(&chat, "x"))).await;
    let seqs = async |after: i64| {
        pluck(&ann.get(&format!("/v1/sync?after={after}&limit=100")).await.items(), "/seq")
    };
    for head in 94..=97 {
        ann.say(&chat, "x").await;
        for after in [0, 31, 32, 33, 63, head - 1] {
            assert_eq!(seqs(after).await, json!(Vec::from_iter(after + 1..=head)));
        }
    }
    let found = server.system().get("/admin/v1/messages?recipient=ann&limit=40").await.ok();
    let rest =
        format!("/admin/v1/messages?recipient=ann&limit=100&cursor={}", found["next"].as_str().unwrap());
    assert_eq!(
        pluck(&server.system().get(&rest).await.items(), "/seq"),
        json!(Vec::from_iter((2..=57).rev()))
    );

    server.store.age("seq <= 40", "1 = 0").await;
    eventually("retention", async || ann.get("/v1/sync?after=39").await.status == 410).await;
    assert_eq!(seqs(40).await, json!(Vec::from_iter(41..=97)));
    assert_eq!(server.store.number("SELECT MIN(through_seq) FROM timeline_blocks").await, 64);
    assert_eq!(json!(server.audit().await), json!([]));
}

#[tokio::test]
async fn a_damaged_timeline_keeps_its_numbers_and_never_gives_one_out_twice() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    ann.say(&chat, "lost").await;
    server.await_drained().await;
    server.store.execute("UPDATE timeline_heads SET tail = x'ff'").await;
    ann.say(&chat, "kept").await;
    assert_eq!(ann.get("/v1/sync?after=0").await.status, 410);
    assert_has(&json!(ann.get("/v1/sync?after=2").await.items()), json!([{"user_seq": 3, "seq": 3}]));

    server.store.execute("UPDATE timeline_heads SET head = 2").await;
    assert!(ann.post(&format!("{chat}/messages"), json!({"text": "refused"})).await.status >= 500);
    assert_eq!(ann.history(&chat).await.len(), 2);
}

#[tokio::test]
async fn a_user_has_only_so_many_long_polls_and_one_that_is_abandoned_frees_its_place() {
    let server = Server::alone(&[("LIMITS__USER_LONG_POLLS", "1")]).await;
    let ann = server.user("ann").await;
    let brief = async || ann.get("/v1/sync?after=0&wait=0.01").await.status;
    let hold = async { while ann.get("/v1/sync?after=0&wait=60").await.status == 429 {} };
    tokio::select! {
        () = hold => panic!("the long poll ended"),
        () = eventually("a second poll to be refused", async || brief().await == 429) => {}
    }
    eventually("the place to be free", async || brief().await == 200).await;
}
