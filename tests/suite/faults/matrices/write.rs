//! RL-WRITE-01: read marks and reactions across a crash.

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
