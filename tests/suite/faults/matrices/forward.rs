//! RL-FORWARD-01: a batch is forwarded to the leader, and either replica or Redis fails on the way.

use nix::sys::signal::Signal;

use super::rig::Rig;
use crate::support::*;

const ALWAYS: [(&str, &str); 1] = [("DATABASE__FORWARDING", "always")];

/// Ann's replica follows, and Bo's leads.
async fn led_by_far(redis: &str) -> (Rig, Socket) {
    let (mut rig, phone) = Rig::pair(redis, &[("DATABASE__FORWARDING", "never")], &ALWAYS).await;
    rig.near.set(ALWAYS[0].0, ALWAYS[0].1);
    let lease = "SELECT COUNT(*) FROM leases WHERE name LIKE 'writer %'";
    eventually("a leader", async || rig.store.number(lease).await == 1).await;
    rig.near.stop().await;
    rig.near.launch().await;
    await_forwarding(&rig).await;
    (rig, phone)
}

async fn forwarded(rig: &Rig, outcome: &str) -> u64 {
    rig.near.metric(&format!(r#"tidings_writer_forwarded_total{{outcome="{outcome}"}}"#)).await
}

/// It probes with a read mark that changes nothing.
async fn await_forwarding(rig: &Rig) {
    let before = forwarded(rig, "committed").await;
    eventually("forwarding", async || {
        rig.ann.mark_read(&rig.chat, 0).await.expect(204);
        forwarded(rig, "committed").await > before
    })
    .await;
    rig.await_quiet().await;
}

fn body(text: &str) -> Value {
    json!({"text": text, "client_id": text})
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_the_leader_commits_every_kind_of_write_and_the_follower_gives_the_refusals() {
    let (rig, mut phone) = led_by_far(&service_url("REDIS_URL")).await;
    let (ann, chat) = (&rig.ann, &rig.chat);
    let before = forwarded(&rig, "committed").await;
    let file = ann.upload(chat, "a.txt", "text/plain", "a").await.expect(201);
    let full = json!({
        "text": " ünï ", "client_id": "k", "metadata": {"n": [1.5, null]}, "mentions": ["bo"], "attachments": [{"id": file["id"]}],
    });
    let message = ann.send(chat, full.clone()).await.expect(201);
    assert_has(&message, full.clone());
    assert_has(&phone.event().await, json!({"data": {"message": message}}));
    ann.send(chat, full).await.expect(200);
    let route = format!("{chat}/messages/2");
    let edited = ann.patch(&route, json!({"text": "new", "metadata": null})).await.ok();
    assert_has(&edited, json!({"text": "new", "metadata": null, "mentions": ["bo"]}));
    ann.put(&format!("{route}/reactions/ok"), json!({})).await.expect(204);
    ann.mark_read(chat, 2).await.expect(204);
    assert_has(&phone.signal().await, json!({"name": "read", "user": "ann"}));
    ann.delete(&route).await.expect(204);
    assert_eq!(forwarded(&rig, "committed").await - before, 6);
    assert_eq!(
        pluck(&phone.events(3).await, "/type"),
        json!(["message.edited", "reaction.added", "message.recalled"])
    );

    ann.send(chat, json!({"text": "other", "client_id": "k"})).await.refused(409, "idempotency_conflict");
    ann.mark_read(chat, 99).await.invalid("seq");
    assert_eq!(forwarded(&rig, "returned").await, 2);
    // It could not be repeated, so it stays here.
    ann.say(chat, "no client_id").await;
    assert_eq!((forwarded(&rig, "committed").await - before, phone.text().await), (6, json!("no client_id")));
    let persisted = "tidings_messages_persisted_total";
    assert_eq!((rig.near.metric(persisted).await, rig.holder().metric(persisted).await), (2, 0));
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_a_send_is_answered_and_stored_once_wherever_the_leader_dies() {
    for (point, was_stored) in [
        ("forward.before_queue", false),
        ("send.before_commit", false),
        ("send.after_commit", true),
        ("forward.before_reply", true),
    ] {
        println!("the leader dies at {point}");
        let (mut rig, _) = led_by_far(&service_url("REDIS_URL")).await;
        let _armed = rig.holder().arm(point, Fault::Abort);
        rig.ann.send(&rig.chat, body("hi")).await.expect(if was_stored { 200 } else { 201 });
        assert_eq!((forwarded(&rig, "unanswered").await, rig.rows(2).await), (1, [1, 2, 1]));
        rig.holder_mut().aborted().await;
        rig.holder_mut().launch().await;
        let mut phone = rig.connect().await;
        assert_eq!(phone.text().await, "hi");
        rig.settle(&mut phone, 2).await;
        rig.await_quiet().await;
        rig.finish(&mut phone).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_a_follower_that_dies_before_answering_leaves_the_message_stored_and_delivered() {
    let (mut rig, mut phone) = led_by_far(&service_url("REDIS_URL")).await;
    let _armed = rig.near.arm("forward.before_answer", Fault::Abort);
    assert!(rig.ann.try_send(&rig.chat, &body("hi")).await.is_none());
    assert_eq!(phone.text().await, "hi");
    rig.near.aborted().await;
    rig.near.launch().await;
    rig.ann.send(&rig.chat, body("hi")).await.expect(200);
    rig.settle(&mut phone, 2).await;
    rig.await_quiet().await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_a_leader_that_wakes_after_the_follower_gave_up_changes_nothing() {
    let (rig, mut phone) = led_by_far(&service_url("REDIS_URL")).await;
    rig.ann.send(&rig.chat, body("hi")).await.expect(201);
    let reaction = format!("{}/messages/2/reactions/ok", rig.chat);
    // This point is past the leader's own check of its deadline.
    let paused = rig.holder().arm("send.before_write", Fault::Pause);
    rig.ann.put(&reaction, json!({})).await.refused(503, "unavailable");
    paused.reached().await;
    rig.ann.put(&reaction, json!({})).await.expect(204);
    rig.ann.delete(&reaction).await.expect(204);

    let replying = rig.holder().arm("forward.before_reply", Fault::Pause);
    drop(paused);
    replying.reached().await;
    assert_eq!(
        pluck(&phone.events(3).await, "/type"),
        json!(["message.created", "reaction.added", "reaction.removed"])
    );
    assert_eq!(rig.rows(5).await, [0, 0, 0]);
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_a_change_whose_reply_is_lost_does_not_undo_a_later_one() {
    let (rig, mut phone) = led_by_far(&service_url("REDIS_URL")).await;
    rig.ann.send(&rig.chat, body("hi")).await.expect(201);
    let pin = format!("{}/pins/2", rig.chat);
    let _lost = rig.holder().arm("forward.before_reply", Fault::Fail);
    let gave_up = rig.near.arm("forward.before_answer", Fault::Pause);
    let unpin = async {
        gave_up.reached().await;
        rig.bo.delete(&pin).await.expect(204);
        drop(gave_up);
    };
    tokio::join!(rig.ann.put(&pin, json!({})), unpin).0.refused(503, "unavailable");
    assert_eq!(
        pluck(&phone.events(3).await, "/type"),
        json!(["message.created", "message.pinned", "message.unpinned"])
    );
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_a_send_that_the_leader_refused_is_not_stored_after_a_later_one() {
    for loses_reply in [false, true] {
        let (rig, _phone) = led_by_far(&service_url("REDIS_URL")).await;
        let mut socket = rig.ann.connect("phone").await;
        // The two sends wait behind this mark, and so are forwarded together.
        let gate = rig.near.arm("forward.before_answer", Fault::Pause);
        socket.send(json!({"type": "read", "conversation_id": rig.chat.id, "seq": 0})).await;
        gate.reached().await;
        // The leader finds nothing to quote. When the follower tries, the second send is that message.
        socket.post(&rig.chat, "1", json!({"text": "first", "client_id": "1", "reply_to": 2})).await;
        socket.post(&rig.chat, "2", body("second")).await;
        socket.round_trip().await;
        let _lost = loses_reply.then(|| rig.holder().arm("forward.before_reply", Fault::Fail));
        drop(gate);
        assert_has(&socket.frame().await, json!({"ref": "1", "code": "unavailable"}));
        assert_has(&socket.frame().await, json!({"ref": "2", "type": "sent", "duplicate": loses_reply}));
        assert_eq!(pluck(&rig.bo.history(&rig.chat).await, "/text"), json!(["second"]));
    }
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_forward_01_sends_go_on_while_redis_or_the_leader_is_frozen() {
    let redis = Service::redis().await;
    let (rig, mut phone) = led_by_far(&redis.url()).await;
    rig.holder().signal(Signal::SIGSTOP);
    rig.ann.send(&rig.chat, body("without the leader")).await.expect(201);
    rig.holder().signal(Signal::SIGCONT);
    assert_eq!(phone.text().await, "without the leader");
    rig.await_quiet().await;

    // Either replica may be the leader by now, so both send.
    redis.freeze();
    for user in [&rig.ann, &rig.bo] {
        user.send(&rig.chat, body("without Redis")).await.expect(201);
    }
    redis.thaw();
    assert_eq!(pluck(&phone.events(2).await, "/seq"), json!([3, 4]));
    rig.await_quiet().await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn busy_replicas_that_wait_for_each_other_begin_to_forward_and_stop_when_quiet() {
    let (rig, _phone) = Rig::pair(&service_url("REDIS_URL"), &[], &[]).await;
    let count = async || {
        let name = "tidings_writer_forwarded_total";
        rig.near.metric(name).await + rig.holder().metric(name).await
    };
    let talk = async |user: &Client| {
        for n in 0.. {
            user.send(&rig.chat, body(&format!("{n} {:x}", rand::random::<u64>()))).await.expect(201);
        }
    };
    let talkers = futures_util::future::join_all([&rig.ann, &rig.bo].repeat(4).into_iter().map(talk));
    tokio::select! {
        _ = talkers => unreachable!("they talk for ever"),
        () = eventually("forwarding", async || count().await > 0) => {}
    }
    let held = "SELECT COUNT(*) FROM leases WHERE name LIKE 'writer %' AND expires_at > UNIX_TIMESTAMP(NOW(3)) * 1000";
    eventually("the lease to end", async || rig.store.number(held).await == 0).await;
    rig.store.assert_invariants().await;
}
