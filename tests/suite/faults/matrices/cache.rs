//! RL-CACHE-01: a change of membership commits, and the repair of the caches is held up.

use std::time::{Duration, Instant};

use super::rig::{LONG_LEASE, Rig};
use crate::support::*;

/// Promised by the manual, so this is a bound and not a measurement.
const CONVERGES_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Add,
    Remove,
    Quit,
    Dissolve,
    Demote,
}

impl Change {
    const ALL: [Self; 5] = [Self::Add, Self::Remove, Self::Quit, Self::Dissolve, Self::Demote];

    /// A conversation of Ann's in which this will change what Bo may do, with every replica's cache warm.
    async fn prepare(self, ann: &Client, bo: &Client, replicas: &[&Server]) -> Conversation {
        let chat = if self == Self::Add { ann.group(&[]).await } else { ann.group(&[bo]).await };
        if self == Self::Demote {
            ann.patch(&format!("{chat}/members/bo"), json!({"role": "admin"})).await.ok();
            ann.patch(&chat, json!({"posting": "admins"})).await.ok();
        }
        replicas[0].await_drained().await;
        for replica in replicas {
            ann.at(replica.address()).say(&chat, "warm").await;
        }
        replicas[0].await_drained().await;
        chat
    }

    /// On Ann's replica.
    async fn make(self, ann: &Client, bo: &Client, chat: &Conversation, replica: &Server) {
        match self {
            Self::Add => ann.add(chat, bo).await.expect(204),
            Self::Remove => ann.remove(chat, bo).await.expect(204),
            Self::Quit => bo.at(replica.address()).remove(chat, bo).await.expect(204),
            Self::Dissolve => ann.delete(chat).await.expect(204),
            Self::Demote => ann.patch(&format!("{chat}/members/bo"), json!({"role": "member"})).await.ok(),
        };
    }

    async fn assert_binds(self, bo: &Client, chat: &Conversation, replicas: &[&Server]) {
        for replica in replicas {
            let bo = bo.at(replica.address());
            let read = bo.get(&format!("{chat}/messages")).await;
            let sent = bo.send(chat, json!({"text": "x"})).await;
            let expected = match self {
                Self::Add => (200, 201),
                Self::Demote => (200, 403),
                Self::Remove | Self::Quit | Self::Dissolve => (404, 404),
            };
            assert_eq!((read.status, sent.status), expected, "{self:?}");
        }
    }
}

async fn count(server: &Server, what: &str) -> u64 {
    server.metric(&format!("tidings_membership_{what}_total")).await
}

async fn pending_repairs(rig: &Rig) -> i64 {
    rig.store.number("SELECT COUNT(*) FROM outbox WHERE destination = 'membership' AND state < 3").await
}

#[tokio::test]
async fn rl_cache_01_each_change_binds_while_its_repair_is_held_up() {
    let (rig, _phone) = Rig::alone(&[LONG_LEASE]).await;
    let Rig { ann, bo, near, .. } = &rig;
    let replicas = [&rig.near];
    for change in Change::ALL {
        let chat = change.prepare(ann, bo, &replicas).await;
        let repair = near.arm("job.before_work.membership", Fault::Pause);
        let stale = count(near, "cache_stale").await;
        change.make(ann, bo, &chat, near).await;
        repair.reached().await;
        change.assert_binds(bo, &chat, &replicas).await;
        assert!(count(near, "cache_stale").await > stale, "the cache was not warm");
        assert_eq!(pending_repairs(&rig).await, 1);
        drop(repair);
        near.await_drained().await;
        change.assert_binds(bo, &chat, &replicas).await;
    }
}

/// Two replicas, each with a link of its own to Redis.
async fn linked(redis: &Service) -> (Rig, Socket, [Proxy; 2]) {
    let target = format!("127.0.0.1:{}", redis.port);
    let links = [Proxy::to(&target).await, Proxy::to(&target).await];
    let [near, far] = links.each_ref().map(|link| format!("redis://{}", link.address));
    let (rig, phone) =
        Rig::pair(&redis.url(), &[LONG_LEASE, ("REDIS_URL", &near)], &[LONG_LEASE, ("REDIS_URL", &far)])
            .await;
    (rig, phone, links)
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_cache_01_redis_fails_right_after_each_change_and_no_warm_cache_grants_anything() {
    let redis = Service::redis().await;
    let (rig, mut phone, links) = linked(&redis).await;
    let Rig { ann, bo, near, .. } = &rig;
    let replicas = [rig.holder(), &rig.near];
    for (key, change) in (2..).zip(Change::ALL) {
        let chat = change.prepare(ann, bo, &replicas).await;
        let committed = near.arm("change.after_commit", Fault::Pause);
        let stale = count(rig.holder(), "cache_stale").await;
        let strike = async {
            committed.reached().await;
            // First, since a replica that loses Redis empties its own cache.
            change.assert_binds(bo, &chat, &replicas).await;
            assert!(count(rig.holder(), "cache_stale").await > stale, "the cache was not warm");
            links.iter().for_each(Proxy::cut);
            drop(committed);
        };
        tokio::join!(change.make(ann, bo, &chat, near), strike);
        let failed = "SELECT COUNT(*) FROM outbox WHERE destination = 'membership' AND state = 1 AND last_error LIKE 'Redis%'";
        eventually("the repair to fail", async || rig.store.number(failed).await == 1).await;
        change.assert_binds(bo, &chat, &replicas).await;
        assert_eq!(pending_repairs(&rig).await, 1);

        links.iter().for_each(Proxy::restore);
        rig.await_quiet().await;
        let cached = redis.ask::<Vec<String>>(&["KEYS", &format!("*:members:{key}")]).await.remove(0);
        let version = format!("SELECT member_version FROM conversation_heads WHERE conversation_key = {key}");
        assert_eq!(redis.ask::<i64>(&["HGET", &cached, "version"]).await, rig.store.number(&version).await);
        change.assert_binds(bo, &chat, &replicas).await;
    }
    let head = bo.timeline().await.len();
    phone.follow(head - 1).await;
    near.await_device("bo", "phone", "acked", json!(head)).await;
    near.await_device("bo", "phone", "unacked", json!(0)).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_cache_01_a_warm_cache_converges_though_the_replica_that_made_the_change_has_lost_redis() {
    let redis = Service::redis().await;
    let (rig, _phone, [link, _far_link]) = linked(&redis).await;
    let Rig { ann, bo, near, .. } = &rig;
    let far = rig.holder();
    for change in Change::ALL {
        let chat = change.prepare(ann, bo, &[far, near]).await;
        let (drops, stale) = (count(far, "cache_drops").await, count(far, "cache_stale").await);
        let committed = near.arm("change.after_commit", Fault::Pause);
        let strike = async {
            committed.reached().await;
            link.cut();
            drop(committed);
            Instant::now()
        };
        let ((), struck) = tokio::join!(change.make(ann, bo, &chat, near), strike);
        eventually("the repair", async || count(far, "cache_drops").await > drops).await;
        assert!(struck.elapsed() < CONVERGES_WITHIN);
        change.assert_binds(bo, &chat, &[far, near]).await;
        assert_eq!(count(far, "cache_stale").await, stale);
        link.restore();
        rig.await_quiet().await;
    }
}
