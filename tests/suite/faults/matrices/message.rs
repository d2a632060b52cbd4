//! RL-MESSAGE-01 and RL-MESSAGE-02: what a sender is told when the commit fails, or is slow.

use std::pin::pin;

use futures_util::FutureExt;

use super::rig::Rig;
use crate::support::*;

fn body(seq: i64) -> Value {
    json!({"text": " ünï 👩‍👧 ", "metadata": {"n": [seq, null]}, "mentions": ["bo"], "client_id": seq.to_string()})
}

/// Repeats the send as a client would, and asserts that the whole message is there once and reaches the phone.
async fn assert_a_repeat_settles_it(rig: &Rig, phone: &mut Socket, seq: i64, was_stored: bool) {
    assert_eq!(rig.rows(seq).await, if was_stored { [1, 2, 1] } else { [0, 0, 0] });
    let message = rig.ann.send(&rig.chat, body(seq)).await.expect(if was_stored { 200 } else { 201 });
    assert_has(&message, body(seq));
    assert_has(&phone.event().await, json!({"user_seq": seq, "data": {"message": message}}));
    assert_eq!(rig.bo.history(&rig.chat).await.split_off(seq as usize - 2), [message]);
    assert_eq!(rig.rows(seq).await, [1, 2, 1]);
    rig.assert_ledger(&[seq]).await;
    rig.settle(phone, seq).await;
}

#[tokio::test]
async fn rl_message_01_a_send_that_fails_around_its_commit_is_stored_once_by_a_repeat() {
    let (rig, mut phone) = Rig::alone(&[]).await;
    let points = [
        ("send.before_write", false),
        ("send.before_timelines", false),
        ("send.before_commit", false),
        ("send.after_commit", true),
    ];
    for (seq, (point, was_stored)) in (2..).zip(points) {
        let _armed = rig.near.arm(point, Fault::Fail);
        rig.ann.send(&rig.chat, body(seq)).await.refused(503, "unavailable");
        assert_a_repeat_settles_it(&rig, &mut phone, seq, was_stored).await;
    }
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_message_01_mysql_is_cut_off_before_during_and_after_the_commit() {
    let (rig, mut phone) = Rig::pair(&service_url("REDIS_URL"), &[], &[]).await;
    for (seq, when) in (2..).zip(["before", "during", "after"]) {
        println!("{when} the commit");
        let paused = rig
            .near
            .arm(if when == "after" { "send.after_commit" } else { "send.before_commit" }, Fault::Pause);
        let strike = async {
            paused.reached().await;
            let outage =
                if when == "during" { rig.store.withhold_responses().await } else { rig.store.cut().await };
            drop(paused);
            outage
        };
        let (answer, outage) = tokio::join!(rig.ann.send(&rig.chat, body(seq)), strike);
        answer.expect(if when == "after" { 201 } else { 503 });
        drop(outage);
        eventually("readiness", async || rig.ann.get("/readyz").await.status == 200).await;
        assert_a_repeat_settles_it(&rig, &mut phone, seq, when != "before").await;
    }
    rig.finish(&mut phone).await;
}

/// On the profile's replicas in turn, so that the pin and the reaction go to one that did not write the message.
#[tokio::test]
async fn rl_message_02_a_paused_writer_answers_nothing_and_its_answer_can_be_acted_on_at_once() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let mut phone = bo.connect("phone").await;
    for point in ["send.before_write", "send.before_commit"] {
        let seq = bo.events(&chat).await.len() + 1;
        let paused = server.arm(point, Fault::Pause);
        let route = format!("{chat}/messages/{seq}");
        let mut send = pin!(ann.say(&chat, "slow"));
        let meanwhile = async {
            paused.reached().await;
            bo.get(&route).await.refused(404, "message_not_found");
            phone.round_trip().await;
            assert!(!phone.has_event());
        };
        tokio::select! { _ = &mut send => panic!("it was answered before its commit"), () = meanwhile => {} }
        assert!((&mut send).now_or_never().is_none());

        drop(paused);
        assert_eq!(send.await["seq"], seq);
        bo.put(&format!("{chat}/pins/{seq}"), json!({})).await.expect(204);
        bo.put(&format!("{route}/reactions/ok"), json!({})).await.expect(204);
        let kinds = pluck(&phone.events(3).await, "/type");
        assert_eq!(kinds, json!(["message.created", "message.pinned", "reaction.added"]));
        assert_eq!(server.device("bo", "phone").await["unacked"], 3);
        phone.ack(seq + 2).await;
        server.await_device("bo", "phone", "unacked", json!(0)).await;
    }
    server.await_drained().await;
    server.store.assert_invariants().await;
}
