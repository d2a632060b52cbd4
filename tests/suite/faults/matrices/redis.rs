//! RL-REDIS-01: Redis is stopped, hung, and restarted empty.

use super::rig::Rig;
use crate::{cluster::redis_outages::unforgiving, support::*};

const TRIES: &str = "tidings_outbox_retries_total";

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_redis_01_jobs_wait_behind_the_breaker_and_then_deliver_with_no_number_moved() {
    let mut redis = Service::redis().await;
    let settings = unforgiving(&[("OUTBOX__LEASE_SECONDS", "10")]);
    let (rig, mut phone) = Rig::pair(&redis.url(), &settings, &settings).await;
    let system = rig.near.system();
    let stranger = rig.near.user("cy").await;
    let mut last = 1;
    for outage in ["stopped", "hung", "restarted empty"] {
        println!("Redis is {outage}");
        match outage {
            "hung" => redis.freeze(),
            _ => {
                redis.ask::<()>(&["SAVE"]).await;
                redis.kill().await;
            }
        }
        // A job that the open breaker turns away is put back without a try.
        let tries = async || rig.near.metric(TRIES).await + rig.holder().metric(TRIES).await;
        let tried_before = tries().await;
        let mut owed = Vec::new();
        eventually("the breaker to open", async || {
            for _ in 0..10 {
                owed.push(last + 1 + owed.len() as i64);
                assert_eq!(rig.ann.say(&rig.chat, "waiting").await["seq"].as_i64(), owed.last().copied());
                stranger.send(&rig.chat, json!({"text": "this takes no number"})).await.no_conversation();
            }
            eventually("every job to say why it waits, and the done ones to be deleted", async || {
                let jobs = system.list("/admin/v1/outbox?destination=push").await;
                jobs.iter().all(|job| job["last_error"].as_str().is_some_and(|error| error.contains("Redis")))
            })
            .await;
            tries().await - tried_before < owed.len() as u64
        })
        .await;
        for replica in [&rig.near, rig.holder()] {
            replica.await_dependency("redis", "down").await;
        }
        let waiting = "SELECT COUNT(*) FROM outbox WHERE destination = 'push' AND state = 1";
        assert_eq!(rig.store.number(waiting).await, owed.len() as i64);
        assert_has(&rig.near.status().await, json!({"degraded": true}));
        assert_has(
            &rig.near.device("bo", "phone").await,
            json!({"acked": last, "online": null, "unacked": null}),
        );
        phone.round_trip().await;
        assert!(!phone.has_event());

        match outage {
            "stopped" => redis.start_again().await,
            "hung" => redis.thaw(),
            _ => redis.start_empty().await,
        }
        assert_eq!(pluck(&phone.events(owed.len()).await, "/user_seq"), json!(owed));
        rig.await_quiet().await;
        rig.assert_ledger(&owed).await;
        last += owed.len() as i64;
        phone.ack(last).await;
        rig.near.await_device("bo", "phone", "unacked", json!(0)).await;
        assert_eq!(rig.cursor().await, last);
    }
    assert_eq!(rig.ann.say(&rig.chat, "live").await["seq"], last + 1);
    assert_eq!(phone.text().await, "live");
    assert_eq!(json!(rig.near.audit().await), json!([]));
}
