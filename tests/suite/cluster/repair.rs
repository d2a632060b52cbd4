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
