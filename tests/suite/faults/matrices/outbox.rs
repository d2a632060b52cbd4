//! RL-OUTBOX-01: the sender's replica dies at each step from the commit to the job's last update.

use url::Url;

use super::rig::Rig;
use crate::support::*;

/// What a crash is certain to leave.
#[derive(Clone, Copy, PartialEq)]
enum Left {
    Nothing,
    /// And a job that has to run again.
    UnfinishedMessage,
    Message,
}

const POINTS: [(&str, Left); 8] = [
    ("send.before_commit", Left::Nothing),
    ("send.after_commit", Left::UnfinishedMessage),
    ("job.before_work.push", Left::UnfinishedMessage),
    ("job.after_work.push", Left::UnfinishedMessage),
    ("job.before_work.search", Left::UnfinishedMessage),
    ("job.after_work.search", Left::UnfinishedMessage),
    ("job.before_update.done", Left::UnfinishedMessage),
    ("job.after_update.done", Left::Message),
];
const BROKER_POINTS: [(&str, Left); 5] = [
    ("broker.before_publish", Left::UnfinishedMessage),
    ("broker.before_confirm", Left::Message),
    ("broker.after_confirm", Left::Message),
    ("job.before_update.published", Left::Message),
    ("job.after_update.published", Left::Message),
];
const SEARCH: (&str, &str) = ("SEARCH__ENABLED", "true");

/// `far_broker` is the far replica's way to RabbitMQ. It is cut until the crash, so that the job goes to the victim.
async fn die_at_each_point(
    (mut rig, mut phone): (Rig, Socket),
    with_broker: bool,
    far_broker: Option<&Proxy>,
) {
    let points = POINTS.iter().chain(BROKER_POINTS.iter().filter(|_| with_broker));
    for (seq, &(point, left)) in (2..).zip(points) {
        println!("dying at {point}");
        if let Some(link) = far_broker {
            link.cut();
            rig.holder().await_dependency("rabbitmq", "down").await;
        }
        let word = format!("word{seq}x");
        let armed = rig.near.arm(point, Fault::Abort);
        let body = json!({"text": word, "client_id": point});
        let first = rig.ann.try_send(&rig.chat, &body).await;
        rig.near.aborted().await;
        drop(armed);
        assert!(first.is_none() || !point.starts_with("send."), "it was answered too early");
        assert_eq!(rig.rows(seq).await, if left == Left::Nothing { [0, 0, 0] } else { [1, 2, 2] });
        rig.store.assert_invariants().await;

        far_broker.inspect(|link| link.restore());
        if rig.far.is_none() {
            rig.near.launch().await;
            phone = rig.connect().await;
        }
        let repeat = rig.ann.at(rig.holder().address()).send(&rig.chat, body).await;
        let message = repeat.expect(if left == Left::Nothing { 201 } else { 200 });
        assert!(first.is_none_or(|first| first.expect(201) == message));
        assert_has(&phone.event().await, json!({"user_seq": seq, "data": {"message": message}}));
        rig.holder().await_drained().await;
        assert!(left != Left::UnfinishedMessage || rig.jobs(seq, "MAX(attempts)").await > 1);
        assert_eq!(rig.bo.get(&format!("/v1/search?q={word}")).await.items(), [message]);
        assert_eq!(rig.rows(seq).await, [1, 2, 2]);
        rig.assert_ledger(&[seq]).await;
        rig.settle(&mut phone, seq).await;

        if rig.far.is_some() {
            rig.near.launch().await;
        }
        rig.await_quiet().await;
    }
    rig.finish(&mut phone).await;
}

#[tokio::test]
async fn rl_outbox_01_a_replica_dies_at_each_step_and_is_restarted() {
    die_at_each_point(Rig::alone(&[SEARCH]).await, Profile::current() == Profile::Full, None).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rl_outbox_01_a_replica_dies_at_each_step_and_another_takes_over() {
    die_at_each_point(Rig::pair(&service_url("REDIS_URL"), &[SEARCH], &[SEARCH]).await, false, None).await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn rl_outbox_01_a_replica_dies_at_each_step_through_rabbitmq_and_another_takes_over() {
    let broker = service_url("AMQP_URL");
    let link = Proxy::to(format!("127.0.0.1:{}", Url::parse(&broker).unwrap().port().unwrap())).await;
    let near = [SEARCH, ("AMQP_URL", &broker)];
    let far = [SEARCH, ("AMQP_URL", &format!("amqp://{}", link.address))];
    die_at_each_point(Rig::pair(&service_url("REDIS_URL"), &near, &far).await, true, Some(&link)).await;
}
