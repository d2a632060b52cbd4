//! RL-LEASE-01: a replica is frozen while it holds a lease or a lock, and wakes after the others have moved on.

use nix::sys::signal::Signal;

use super::rig::Rig;
use crate::support::*;

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_lease_01_a_replica_frozen_past_its_lease_does_its_work_and_its_update_again_to_no_effect() {
    let (rig, mut phone) = Rig::pair(&service_url("REDIS_URL"), &[], &[]).await;
    let jobs = async || rig.holder().system().list("/admin/v1/outbox?destination=push").await;
    for (seq, point) in (2..).zip(["job.before_work.push", "job.before_update.done"]) {
        println!("frozen at {point}");
        let paused = rig.near.arm(point, Fault::Pause);
        rig.ann.say(&rig.chat, "in hand").await;
        paused.reached().await;
        rig.near.signal(Signal::SIGSTOP);
        assert_eq!(phone.event().await["user_seq"], seq);
        rig.settle(&mut phone, seq).await;
        assert!(rig.jobs(seq, "MAX(attempts)").await > 1);
        let before = jobs().await;

        // So that its late work gets through, it first finds Redis again.
        rig.near.signal(Signal::SIGCONT);
        rig.near.await_dependency("redis", "up").await;
        rig.near.await_healthy().await;
        let updated = rig.near.arm("job.after_update.done", Fault::Pause);
        drop(paused);
        updated.reached().await;
        assert_eq!(jobs().await, before);
        rig.assert_ledger(&[]).await;
    }
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_lease_01_a_replica_frozen_inside_a_transaction_loses_its_locks_and_its_commit() {
    let (rig, mut phone) = Rig::pair(&service_url("REDIS_URL"), &[], &[]).await;
    let paused = rig.near.arm("send.before_commit", Fault::Pause);
    let others = async {
        paused.reached().await;
        rig.near.signal(Signal::SIGSTOP);
        let body = json!({"text": "goes on", "client_id": "k"});
        eventually("the locks to be freed", async || rig.bo.send(&rig.chat, body.clone()).await.status < 300)
            .await;
        assert_has(&phone.event().await, json!({"seq": 2, "actor": "bo"}));
        rig.settle(&mut phone, 2).await;
        drop(paused);
        rig.near.signal(Signal::SIGCONT);
    };
    let (late, ()) = tokio::join!(rig.ann.send(&rig.chat, json!({"text": "too late"})), others);
    late.refused(503, "unavailable");
    assert_eq!((rig.rows(2).await, rig.rows(3).await), ([1, 2, 1], [0, 0, 0]));
    rig.await_quiet().await;
    rig.finish(&mut phone).await;
}
