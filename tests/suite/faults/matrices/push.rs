//! RL-PUSH-01 and RL-PUSH-02: crashes and races between the ledger, the socket and the ack.

use super::rig::{LONG_LEASE, Rig};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Live,
    CatchUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    RouterDies,
    DiesBeforeTheSocket,
    DiesBeforeTheAck,
    WriteFails,
}

async fn strike_each_delivery((mut rig, mut phone): (Rig, Socket)) {
    use Mishap::*;
    let live =
        [RouterDies, DiesBeforeTheSocket, DiesBeforeTheAck, WriteFails].map(|mishap| (Path::Live, mishap));
    let catch_up = [DiesBeforeTheSocket, DiesBeforeTheAck, WriteFails].map(|mishap| (Path::CatchUp, mishap));
    for (seq, (path, mishap)) in (2..).zip(live.into_iter().chain(catch_up)) {
        println!("{path:?}: {mishap:?}");
        let arm = || match mishap {
            RouterDies => Some(rig.near.arm("router.after_record", Fault::Abort)),
            DiesBeforeTheSocket => Some(rig.holder().arm("socket.before_write", Fault::Abort)),
            DiesBeforeTheAck => None,
            WriteFails => Some(rig.holder().arm("socket.before_write", Fault::Fail)),
        };
        let armed;
        if path == Path::Live {
            armed = arm();
            rig.ann.try_send(&rig.chat, &json!({"text": "owed"})).await;
        } else {
            drop(phone);
            rig.holder().await_device("bo", "phone", "online", json!(false)).await;
            rig.ann.say(&rig.chat, "owed").await;
            rig.await_quiet().await;
            rig.assert_ledger(&[]).await;
            let recorded = rig.holder().arm("session.after_record", Fault::Pause);
            phone = rig.connect().await;
            recorded.reached().await;
            rig.assert_ledger(&[seq]).await;
            armed = arm();
        }

        match mishap {
            RouterDies => rig.near.aborted().await,
            DiesBeforeTheSocket => rig.holder_mut().aborted().await,
            DiesBeforeTheAck => {
                assert_eq!(phone.event().await["user_seq"], seq);
                rig.assert_ledger(&[seq]).await;
                rig.holder_mut().kill().await;
            }
            WriteFails => {}
        }
        let socket_lives = mishap == RouterDies && rig.far.is_some();
        if !socket_lives {
            phone.closed().await;
            assert!(!phone.has_event());
        }
        drop(armed);
        rig.assert_ledger_outlived(&[seq]).await;
        assert_eq!(rig.cursor().await, seq - 1);

        for replica in rig.far.iter_mut().chain([&mut rig.near]) {
            if !replica.is_running() {
                replica.launch().await;
            }
        }
        if !socket_lives {
            phone = rig.connect().await;
        }
        assert_has(&phone.event().await, json!({"user_seq": seq, "data": {"message": {"text": "owed"}}}));
        rig.assert_ledger(&[seq]).await;
        rig.settle(&mut phone, seq).await;
        rig.await_quiet().await;
    }
    rig.finish(&mut phone).await;
}

#[tokio::test]
async fn rl_push_01_what_was_recorded_and_not_acknowledged_is_sent_again() {
    strike_each_delivery(Rig::alone(&[]).await).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_push_01_what_was_recorded_and_not_acknowledged_is_sent_again_across_replicas() {
    strike_each_delivery(Rig::pair(&service_url("REDIS_URL"), &[], &[]).await).await;
}

#[tokio::test]
async fn rl_push_02_an_ack_that_beats_the_routers_record_leaves_no_ghost() {
    let (rig, _replaced) = Rig::alone(&[LONG_LEASE]).await;
    let recording = rig.near.arm("router.before_record", Fault::Pause);
    rig.ann.say(&rig.chat, "racing").await;
    recording.reached().await;
    let mut phone = rig.connect().await;
    assert_eq!(phone.text().await, "racing");
    phone.ack(2).await;
    rig.near.await_device("bo", "phone", "unacked", json!(0)).await;
    assert!(rig.jobs(2, "MAX(state)").await < 3);

    drop(recording);
    rig.near.await_drained().await;
    rig.assert_ledger(&[]).await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
async fn rl_push_02_an_ack_that_races_a_resend_leaves_no_ghost() {
    let (rig, mut phone) = Rig::alone(&[("PUSH__RESEND_SECONDS", "0.2")]).await;
    rig.ann.say(&rig.chat, "racing").await;
    assert_eq!(phone.text().await, "racing");
    let resending = rig.near.arm("session.before_record", Fault::Pause);
    resending.reached().await;
    rig.settle(&mut phone, 2).await;

    let recorded = rig.near.arm("session.after_record", Fault::Pause);
    drop(resending);
    recorded.reached().await;
    rig.assert_ledger(&[]).await;
    drop(recorded);
    rig.finish(&mut rig.connect().await).await;
}

#[tokio::test]
async fn rl_push_02_a_job_that_is_consumed_again_before_and_after_the_ack_has_one_effect() {
    let (rig, mut phone) = Rig::alone(&[LONG_LEASE]).await;
    rig.ann.say(&rig.chat, "once").await;
    assert_eq!(phone.text().await, "once");
    let consume_again = async |attempts| {
        rig.near.await_drained().await;
        rig.store.execute("UPDATE outbox SET state = 1, due_at = 0").await;
        rig.near.await_drained().await;
        assert_eq!(rig.jobs(2, "MAX(attempts)").await, attempts);
    };
    consume_again(2).await;
    rig.assert_ledger(&[2]).await;
    rig.settle(&mut phone, 2).await;
    consume_again(3).await;
    rig.assert_ledger(&[]).await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_push_02_a_heartbeat_mends_half_a_ledger_and_recovers_a_lost_hand_over() {
    let redis = Service::redis().await;
    let (rig, mut phone) =
        Rig::pair(&redis.url(), &[LONG_LEASE], &[LONG_LEASE, ("PUSH__HEARTBEAT_SECONDS", "2")]).await;
    // With its route hidden the job finishes and announces nothing. Then half of what it would have recorded.
    let routes = redis.ask::<Vec<String>>(&["KEYS", "*:routes:*"]).await.remove(0);
    redis.ask::<()>(&["RENAME", &routes, "hidden"]).await;
    rig.ann.say(&rig.chat, "unannounced").await;
    rig.near.await_drained().await;
    redis.ask::<()>(&["RENAME", "hidden", &routes]).await;
    let plant =
        "redis.call('ZADD', KEYS[1], 1, 7) redis.call('HSET', KEYS[2], 2, 'x', 1, 'already acknowledged')";
    redis.ask::<()>(&["EVAL", plant, "2", &rig.ledger_key("due"), &rig.ledger_key("events")]).await;

    assert_eq!(phone.text().await, "unannounced");
    rig.assert_ledger(&[2]).await;
    assert_eq!(rig.holder().metric("tidings_ledger_orphans_mended_total").await, 3);
    rig.settle(&mut phone, 2).await;
    rig.finish(&mut phone).await;
}
