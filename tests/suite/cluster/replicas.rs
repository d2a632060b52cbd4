//! Two servers on one MySQL: leases, takeovers, and how they manage without Redis.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::{api::messages::race_senders, support::*};

/// Promised by the manual, so this is a bound and not a measurement.
const TAKEOVER_WITHIN: Duration = Duration::from_secs(15);
const TAKEN_OVER: &str = "SELECT COUNT(*) FROM outbox WHERE attempts = 2 AND last_error IS NULL";
const SWEEP: [(&str, &str); 2] = [("PUSH__SWEEP", "true"), ("PUSH__SWEEP_SECONDS", "0.1")];

#[tokio::test]
#[ignore = "needs MySQL"]
async fn sixteen_senders_through_two_replicas_give_one_order() {
    let (first, second) = Server::two(&SWEEP).await;
    race_senders(&[&first, &second], 500).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_warm_cache_on_another_replica_lets_no_message_past_a_removal() {
    let (first, second) = Server::two(&[]).await;
    let (ann, cy) = (first.user("ann").await, second.user("cy").await);
    let chat = ann.group(&[&cy]).await;
    let posting = async { while cy.send(&chat, json!({"text": "x"})).await.status == 201 {} };
    let removal = async {
        eventually("some messages", async || ann.history(&chat).await.len() >= 5).await;
        ann.remove(&chat, &cy).await.expect(204);
    };
    tokio::join!(posting, removal);
    assert_eq!(ann.events(&chat).await.pop().unwrap()["type"], "member.removed");
    assert!(second.metric("tidings_membership_cache_hits_total").await >= 4);
    cy.get(&format!("{chat}/messages")).await.no_conversation();

    ann.add(&chat, &cy).await.expect(204);
    cy.say(&chat, "nor does it keep anyone out").await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_device_that_moves_to_another_replica_loses_its_older_socket() {
    let (first, second) = Server::two(&SWEEP).await;
    assert_eq!(first.system().get("/admin/v1/status").await.ok()["replicas"].as_array().unwrap().len(), 2);
    let mut older = first.user("ann").await.connect("phone").await;
    let mut newer = second.user("ann").await.connect("phone").await;
    assert_eq!(older.closed().await.0, Some(4409));
    newer.round_trip().await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn replicas_without_redis_say_that_they_need_it_and_sweep_faster() {
    let (mut first, second) = Server::two(&[("PUSH__SWEEP", "true"), ("PUSH__SWEEP_SECONDS", "600")]).await;
    let (ann, bo) = (first.user("ann").await, second.user("bo").await);
    let chat = ann.direct(&bo).await;
    let mut socket = bo.connect("phone").await;
    ann.say(&chat, "by the sweep").await;
    assert_eq!(socket.text().await, "by the sweep");
    for server in [&first, &second] {
        assert!(server.status().await["warnings"][0].as_str().unwrap().contains("needs Redis"));
        eventually("the warning", async || server.log().contains("needs Redis")).await;
    }
    assert_has(&first.device("bo", "phone").await, json!({"online": null, "unacked": null, "behind": 1}));
    assert!(second.run("status").await.unwrap().contains("Warning: several replicas"));

    first.stop().await;
    second.await_healthy().await;
    assert_eq!(second.status().await["warnings"], json!([]));
}

/// The first replica holds jobs that it cannot finish, and a device on the second is waiting for their events.
async fn with_jobs_in_hand(redis: &Service) -> (Server, Server, Conversation, Socket, Proxy) {
    let store = Store::mysql().await;
    let network = Proxy::to(format!("127.0.0.1:{}", redis.port)).await;
    let holder = Server::on(store.clone(), &[("REDIS_URL", &format!("redis://{}", network.address))]).await;
    let other = Server::on(store, &[("REDIS_URL", &redis.url())]).await;
    holder.await_healthy().await;
    other.await_healthy().await;
    let (ann, bo) = (holder.user("ann").await, other.user("bo").await);
    let chat = ann.direct(&bo).await;
    let socket = bo.connect("phone").await;
    holder.await_drained().await;
    network.freeze();
    ann.say(&chat, "in hand").await;
    (holder, other, chat, socket, network)
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn the_jobs_of_a_dead_replica_are_taken_over() {
    let redis = Service::redis().await;
    let (mut holder, other, _, mut socket, _network) = with_jobs_in_hand(&redis).await;
    holder.kill().await;
    let died = Instant::now();
    assert_eq!(socket.text().await, "in hand");
    assert!(died.elapsed() < TAKEOVER_WITHIN);
    other.await_drained().await;
    assert_eq!(other.store.number(TAKEN_OVER).await, 1);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn a_replica_frozen_past_its_lease_changes_nothing_on_waking() {
    let redis = Service::redis().await;
    let (frozen, other, chat, mut socket, network) = with_jobs_in_hand(&redis).await;
    frozen.signal(Signal::SIGSTOP);
    assert_eq!(socket.text().await, "in hand");
    socket.ack(2).await;
    other.await_drained().await;
    other.await_device("bo", "phone", "unacked", json!(0)).await;
    let jobs = async || other.system().get("/admin/v1/outbox").await.items();
    let before = jobs().await;
    assert_eq!(other.store.number(TAKEN_OVER).await, 1);

    network.restore();
    frozen.signal(Signal::SIGCONT);
    eventually("it to find its lease gone", async || frozen.metric("tidings_push_rejoins_total").await > 1)
        .await;
    frozen.await_healthy().await;
    assert_eq!(jobs().await, before);
    assert_eq!(other.device("bo", "phone").await["unacked"], 0);
    frozen.user("ann").await.say(&chat, "marker").await;
    assert_eq!(socket.text().await, "marker");
}
