//! The cache of member lists across two replicas, and its repair.

use crate::support::*;

async fn count(server: &Server, what: &str) -> u64 {
    server.metric(&format!("tidings_membership_{what}_total")).await
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn one_replica_fills_redis_for_the_other_and_a_repair_reaches_both() {
    let Pair { first, second, ann, bo, chat, .. } =
        Pair::with(&[("REDIS_URL", &service_url("REDIS_URL"))]).await;
    // A fill that is slow is given up, so each round is one more chance for it.
    let mut rounds = 0;
    eventually("a list to come from Redis", async || {
        ann.say(&chat, "x").await;
        bo.say(&chat, "x").await;
        rounds += 1;
        ann.patch(&chat, json!({"name": rounds.to_string()})).await.ok();
        for server in [&first, &second] {
            eventually("the repair", async || count(server, "cache_drops").await == rounds).await;
        }
        first.await_drained().await;
        count(&second, "shared_hits").await > 0
    })
    .await;
    assert_eq!(count(&first, "cache_stale").await + count(&second, "cache_stale").await, 0);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn with_redis_down_each_change_binds_at_once_on_every_replica_and_its_repair_waits_in_view() {
    let redis = Service::redis().await;
    let network = Proxy::to(format!("127.0.0.1:{}", redis.port)).await;
    let pair = Pair::with(&[("REDIS_URL", &format!("redis://{}", network.address))]).await;
    let Pair { first, second, ann, bo, .. } = &pair;
    let cy = &second.user("cy").await;
    let mut chats = Vec::new();
    for _ in 0..5 {
        chats.push(ann.create(json!({"kind": "group", "members": ["bo"]})).await);
    }
    let [added, removed, quit, dissolved, promoted] = &chats[..] else { unreachable!() };
    ann.patch(promoted, json!({"posting": "admins"})).await.ok();
    pair.await_drained().await;
    // Once for Redis, and again for each replica, since losing Redis empties their own caches.
    let warm = async || {
        for chat in &chats {
            ann.say(chat, "warm").await;
            ann.at(second.address()).say(chat, "warm").await;
        }
    };
    warm().await;
    network.cut();
    second.await_dependency("redis", "down").await;
    warm().await;

    ann.add(added, cy).await.expect(204);
    ann.remove(removed, bo).await.expect(204);
    bo.at(first.address()).remove(quit, bo).await.expect(204);
    ann.delete(dissolved).await.expect(204);
    ann.patch(&format!("{promoted}/members/bo"), json!({"role": "admin"})).await.ok();
    let assert_binding = async || {
        for address in [second.address(), first.address()] {
            let (bo, cy) = (bo.at(address), cy.at(address));
            cy.say(added, "in").await;
            assert!(!cy.history(added).await.is_empty());
            bo.say(promoted, "allowed").await;
            for chat in [removed, quit, dissolved] {
                bo.send(chat, json!({"text": "out"})).await.no_conversation();
                bo.get(&format!("{chat}/messages")).await.no_conversation();
            }
        }
    };
    assert_binding().await;
    let repairs = second.status().await["outbox"]["membership"].take();
    assert!(repairs["pending"] == 5 && repairs["oldest_seconds"].as_f64() > Some(0.0), "{repairs}");

    // Redis returns with the old lists in it. No send comes first, so it is the repairs that raise them.
    network.restore();
    pair.await_drained().await;
    for key in 2..=6 {
        let cached = redis.ask::<Vec<String>>(&["KEYS", &format!("*:members:{key}")]).await.remove(0);
        let version = format!("SELECT member_version FROM conversation_heads WHERE conversation_key = {key}");
        let version = first.store.number(&version).await.to_string();
        assert_eq!(redis.ask::<Vec<String>>(&["HGETALL", &cached]).await, ["version", &version]);
    }
    assert_binding().await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn a_change_on_a_replica_that_has_lost_redis_is_repaired_and_pushed_by_another() {
    let (store, redis) = (Store::mysql().await, service_url("REDIS_URL"));
    let network = Proxy::to(redis.trim_start_matches("redis://")).await;
    network.cut();
    let cut_off = Server::on(store.clone(), &[("REDIS_URL", &format!("redis://{}", network.address))]).await;
    let well = Server::on(store, &[("REDIS_URL", &redis)]).await;
    let [ann, bo] = well.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    bo.say(&chat, "this warms the cache").await;
    well.await_drained().await;
    let mut socket = bo.connect("phone").await;

    ann.at(cut_off.address()).remove(&chat, &bo).await.expect(204);
    assert_eq!(socket.event().await["type"], "member.removed");
    eventually("the repair", async || count(&well, "cache_drops").await == 1).await;
    bo.send(&chat, json!({"text": "out"})).await.no_conversation();
    assert_eq!(count(&well, "cache_stale").await, 0);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn with_redis_cut_no_message_from_another_replica_gets_past_a_removal() {
    let network = Proxy::to(service_url("REDIS_URL").trim_start_matches("redis://")).await;
    let Pair { ann, bo, chat, .. } =
        &Pair::with(&[("REDIS_URL", &format!("redis://{}", network.address))]).await;
    let posting = async { while bo.send(chat, json!({"text": "x"})).await.status == 201 {} };
    let removal = async {
        eventually("some messages", async || ann.history(chat).await.len() >= 5).await;
        network.freeze();
        ann.remove(chat, bo).await.expect(204);
    };
    tokio::join!(posting, removal);
    assert_eq!(ann.events(chat).await.pop().unwrap()["type"], "member.removed");
}
