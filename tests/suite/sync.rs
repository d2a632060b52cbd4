use crate::support::*;

#[tokio::test]
async fn a_timeline_numbers_all_conversations_together_and_pages() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let empty = bo.get("/v1/sync?after=0").await.ok();
    assert_has(&empty, json!({"items": [], "has_more": false, "head": 0, "channels": {}}));

    let (direct, group) = (ann.direct(&bo).await, ann.group(&[&bo]).await);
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
    server.store.execute("UPDATE timeline SET created_at = 0 WHERE user_seq IN (1, 2, 4)").await;
    eventually("retention", async || bo.get("/v1/sync?after=1").await.status == 410).await;

    assert_eq!(pluck(&bo.get("/v1/sync?after=2").await.items(), "/user_seq"), json!([3, 4, 5]));
    assert_has(&bo.connect("phone").await.ready, json!({"reset": true, "after": 5}));
    assert_has(&bo.hello(json!({"device": "laptop", "after": 2})).await.ready, json!({"reset": false}));

    server.store.execute("UPDATE timeline SET created_at = 0").await;
    eventually("retention", async || bo.get("/v1/sync?after=4").await.status == 410).await;
    assert_has(&bo.connect("phone").await.ready, json!({"reset": false, "after": 5}));
    ann.say(&chat, "numbers go on").await;
    assert_eq!(pluck(&bo.get("/v1/sync?after=5").await.items(), "/user_seq"), json!([6]));
    assert_eq!(bo.history(&chat).await.len(), 5, "messages are kept");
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
