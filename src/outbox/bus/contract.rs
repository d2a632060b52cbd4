//! What every implementation of [`Bus`] must do, when built with [`CAPACITY`].

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Bus;
use crate::{
    model::{EventRef, ReplicaId},
    outbox::{
        destination::Destination,
        job::{Job, JobLease},
        queue::ResultBatcher,
    },
};

pub const CAPACITY: usize = 64;

fn job(destination: Destination, seq: i64) -> Job {
    let lease = JobLease::first(destination, ReplicaId::generate());
    Job::new(lease, Instant::now(), vec![EventRef::example(seq), EventRef::example(1)])
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        sleep(Duration::from_millis(10)).await;
    }
}

pub async fn check(bus: &dyn Bus) {
    let push = Destination::Push;
    let membership = Destination::Membership;
    let results = ResultBatcher::default();
    let stop = CancellationToken::new();
    let cases = async {
        until(async || bus.check().is_ok()).await;
        assert!(bus.try_receive(push).await.is_none());
        bus.keep(Job { suspect: true, ..job(push, 0) }).unwrap();
        assert_eq!((bus.waiting(push), bus.waiting(membership)), (1, 0));

        // There is no await between the offers, so no job leaves the buffer meanwhile.
        let taken = (1..).take_while(|&seq| bus.offer(job(push, seq)).is_ok()).count();
        assert_eq!(taken, CAPACITY, "a full bus refuses at once");
        until(async || bus.waiting(push) > 1).await;

        let sent = job(membership, 1);
        let expected = (sent.lease.clone(), sent.events.clone());
        bus.offer(sent).unwrap();
        let received = bus.receive(membership).await;
        assert_eq!((received.lease, received.events), expected, "past a lane that is stuck");

        let mut jobs = Vec::new();
        while jobs.len() <= CAPACITY {
            let job = bus.receive(push).await;
            jobs.push((job.events[0].log_position().unwrap().1.0, job.suspect));
        }
        assert_eq!(jobs[0], (1, false), "a new job goes before the one that was kept");
        jobs.sort();
        assert_eq!(jobs, Vec::from_iter((0..=CAPACITY as i64).map(|seq| (seq, seq == 0))));
        assert_eq!(bus.waiting(push), 0);
        stop.cancel();
    };
    let both = async { tokio::join!(bus.run(&results, &stop), cases) };
    timeout(Duration::from_secs(60), both).await.expect("the bus stopped moving");
}
