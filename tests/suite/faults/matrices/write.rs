//! RL-WRITE-01 and RL-WRITE-02: read marks and reactions across a crash, and batches that overlap.

use reqwest::Method;

use super::rig::Rig;
use crate::support::*;

#[tokio::test]
async fn rl_write_01_a_mark_or_a_reaction_that_dies_around_its_commit_is_stored_once_by_a_repeat() {
    let (mut rig, mut phone) = Rig::alone(&[]).await;
    let mut user_seq = 1;
    for point in ["send.before_timelines", "send.before_commit", "send.after_commit"] {
        let seq = rig.ann.say(&rig.chat, "hi").await["seq"].take();
        user_seq += 1;
        assert_eq!(phone.event().await["user_seq"], user_seq);
        for (route, kind) in
            [("read".to_owned(), "read.updated"), (format!("messages/{seq}/reactions/ok"), "reaction.added")]
        {
            println!("{kind} at {point}");
            phone.ack(user_seq).await;
            rig.near.await_device("bo", "phone", "unacked", json!(0)).await;
            let request = |rig: &Rig| {
                rig.bo.request(Method::PUT, &format!("{}/{route}", rig.chat)).json(&json!({"seq": seq}))
            };
            let _armed = rig.near.arm(point, Fault::Abort);
            assert!(Answer::try_of(request(&rig)).await.is_err());
            rig.near.aborted().await;
            rig.near.launch().await;
            assert_eq!(rig.bo.timeline().await.len(), user_seq + usize::from(point == "send.after_commit"));

            phone = rig.connect().await;
            Answer::of(request(&rig)).await.expect(204);
            user_seq += 1;
            assert_has(&phone.event().await, json!({"user_seq": user_seq, "type": kind}));
            assert_eq!(rig.bo.timeline().await.len(), user_seq);
        }
        let view = rig.bo.get(&rig.chat).await.ok();
        assert_has(&view, json!({"me": {"read_seq": seq}, "last_message": {"reactions": {"ok": 1}}}));
    }
    rig.await_quiet().await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn rl_write_02_a_batch_that_overlaps_a_failing_one_commits_and_overtakes_nothing() {
    let server = Server::on(Store::mysql().await, &[]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let (slow, other) = (ann.direct(&bo).await, cy.group(&[]).await);
    let mut phone = ann.connect("phone").await;
    let paused = server.arm("send.before_commit", Fault::Pause);
    phone.post(&slow, "1", json!({"text": "first"})).await;
    paused.reached().await;
    phone.post(&slow, "2", json!({"text": "second"})).await;
    phone.round_trip().await;
    cy.say(&other, "does not wait").await;
    assert_eq!(bo.history(&slow).await.len(), 0);

    // The first batch commits, but its writer hears of a failure.
    let _failing = server.arm("send.after_commit", Fault::Fail);
    drop(paused);
    assert_has(&phone.frame().await, json!({"ref": "1", "code": "unavailable"}));
    assert_has(&phone.frame().await, json!({"ref": "2", "type": "sent"}));
    assert_eq!(pluck(&bo.history(&slow).await, "/text"), json!(["first", "second"]));
    server.store.assert_invariants().await;
}
