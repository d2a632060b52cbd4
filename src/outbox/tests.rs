//! Drives the outbox pass by pass, on a real database. Time moves by rewriting `due_at`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    bus::{Bus, MemoryBus},
    destination::Destination,
    inspect::{JobFilter, JobReport, JobReports},
    job::{Consumer, Job, JobLease, JobResult, Outcome, next_commit_id},
    lane::{Lane, Lanes},
    queue::{Outbox, ResultBatcher, Staged, delete_done_jobs, record_now, release_jobs},
    worker::{Claimer, FailureRecorder, Worker},
};
use crate::{
    cluster::{Leases, Registry},
    config::{Count, Settings},
    model::{EventRef, JobState, Limit, ReplicaId, Result},
    platform::{Database, Txn, sql, testing},
};

const PUSH: Destination = Destination::Push;

struct Scripted<F>(F);

#[async_trait]
impl<F: Fn(&[EventRef]) -> Outcome + Send + Sync> Consumer for Scripted<F> {
    async fn consume(&self, job: &Job) -> Outcome {
        self.0(&job.events)
    }
}

fn event(seq: i64) -> EventRef {
    EventRef::example(seq)
}

fn seq_of(event: &EventRef) -> i64 {
    event.log_position().unwrap().1.0
}

fn replica(database: &Database) -> TestOutbox {
    TestOutbox::new(database)
}

/// The parts of one replica's outbox, for the push lane.
pub struct TestOutbox {
    database: Database,
    pub staging: Outbox,
    pub lane: Arc<Lane>,
    results: Arc<ResultBatcher>,
    claimer: Claimer,
    reports: JobReports,
    registry: Registry,
}

impl TestOutbox {
    pub fn new(database: &Database) -> Self {
        let mut settings = Settings::default();
        settings.outbox.queue = Count::new(16);
        let settings = Arc::new(settings);
        let replica = ReplicaId::generate();
        let results = Arc::default();
        let bus: Arc<dyn Bus> = Arc::new(MemoryBus::new(16));
        let lanes = Arc::new(Lanes::new(&settings, &bus, &results).unwrap());
        let lane = lanes.of(PUSH).clone();
        let failures = FailureRecorder { database: database.clone(), tries: settings.outbox.tries.signed() };
        Self {
            claimer: Claimer {
                database: database.clone(),
                replica: replica.clone(),
                lane: lane.clone(),
                failures,
                batch_max: 8,
            },
            reports: JobReports { database: database.clone(), lanes: lanes.clone() },
            registry: Registry::new(database.clone(), settings.clone(), replica.clone(), Arc::default()),
            staging: Outbox { settings, replica, lanes },
            database: database.clone(),
            lane,
            results,
        }
    }

    pub async fn commit(&self, seqs: &[i64]) -> Staged {
        let events = &seqs.iter().copied().map(event).collect::<Vec<_>>();
        let stage = |txn| async move {
            let job = self.staging.new_job(PUSH, events.clone());
            super::queue::insert_leased(&txn, &job, next_commit_id(), self.lane.lease_time);
            Ok(Staged(vec![job]))
        };
        self.database.transaction(stage).await.unwrap()
    }

    fn worker(&self, consumer: impl Consumer + 'static) -> Worker {
        Worker {
            lane: self.lane.clone(),
            consumer: Arc::new(consumer),
            failures: self.claimer.failures.clone(),
        }
    }

    async fn record(&self, leases: &[JobLease], result: &JobResult) -> Result<()> {
        record_now(&self.database, leases, result, self.lane.lease_time).await
    }

    async fn settle(&self) -> Result<()> {
        self.results.flush(&self.database, self.lane.lease_time).await
    }

    async fn delete_old(&self) -> Result<()> {
        delete_done_jobs(&self.database, self.staging.settings.retention.done_jobs_seconds.get()).await
    }

    async fn let_time_pass(&self) {
        let rewind = |txn: Txn| async move { txn.execute(sql!("UPDATE outbox SET due_at = 0")).await };
        self.database.transaction(rewind).await.unwrap();
        self.lane.breaker().succeed();
    }

    /// Claims what is due, runs all that is on the bus, and records the results.
    async fn pass(&self, script: impl Fn(&[EventRef]) -> Outcome + Send + Sync + 'static) {
        let worker = self.worker(Scripted(script));
        self.claimer.claim(8).await.unwrap();
        while let Some(job) = self.lane.bus.try_receive(PUSH).await {
            worker.work(&job).await.unwrap();
        }
        self.settle().await.unwrap();
    }

    pub async fn in_state(&self, state: JobFilter) -> Vec<JobReport> {
        self.reports.jobs(Some(state), None, None, Limit::MAX).await.unwrap().items
    }

    async fn seqs(&self, state: JobFilter) -> Vec<i64> {
        let jobs = self.in_state(state).await;
        let mut seqs: Vec<_> = jobs.iter().flat_map(|job| &job.events).map(seq_of).collect();
        seqs.sort();
        seqs
    }
}

#[tokio::test]
async fn a_leased_job_is_left_alone_until_its_lease_ends_and_then_its_former_owner_is_fenced() {
    let (database, _folder) = testing::database().await;
    let (first, second) = (replica(&database), replica(&database));
    let staged = first.commit(&[1]).await;
    assert_eq!(second.claimer.claim(8).await.unwrap().0, 0);

    second.let_time_pass().await;
    assert_eq!(second.claimer.claim(8).await.unwrap().0, 1);
    let stale = &staged.0[0];
    for outcome in [|| Outcome::Done, || Outcome::Failed("late".into())] {
        first.worker(Scripted(move |_: &[EventRef]| outcome())).work(stale).await.unwrap();
        first.settle().await.unwrap();
    }
    let job = first.in_state(JobFilter::Pending).await.pop().unwrap();
    assert_eq!(
        (job.attempts, job.lease_owner, job.last_error),
        (2, Some(second.staging.replica.clone()), None)
    );

    second.pass(|_| Outcome::Done).await;
    assert_eq!(second.seqs(JobFilter::Done).await, [1]);
}

#[tokio::test]
async fn claimers_side_by_side_get_different_jobs() {
    let (database, _folder) = testing::database().await;
    let (first, second) = (replica(&database), replica(&database));
    for seq in 1..=12 {
        let _lost = first.commit(&[seq]).await;
    }
    first.let_time_pass().await;
    let (left, right) = tokio::join!(first.claimer.claim(8), second.claimer.claim(8));
    assert_eq!(left.unwrap().0 + right.unwrap().0, 12);
    assert!(first.in_state(JobFilter::Pending).await.iter().all(|job| job.attempts == 2));
}

#[tokio::test]
async fn a_job_that_does_not_fit_on_the_bus_is_released_and_claimed() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    for seq in 1..=20 {
        outbox.staging.hand_over(outbox.commit(&[seq]).await);
    }
    assert_eq!(outbox.claimer.claim_limit(32), Some(0));
    outbox.pass(|_| Outcome::Done).await;
    let waiting = outbox.in_state(JobFilter::Pending).await;
    assert_eq!(waiting.iter().map(|job| job.lease_owner.is_none()).collect::<Vec<_>>(), [true; 4]);
    outbox.pass(|_| Outcome::Done).await;
    assert_eq!(outbox.seqs(JobFilter::Done).await, Vec::from_iter(1..=20));
}

#[tokio::test]
async fn an_outage_backs_a_job_off_and_never_kills_it() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    outbox.staging.hand_over(outbox.commit(&[1, 2]).await);
    for _ in 0..20 {
        outbox.let_time_pass().await;
        outbox.pass(|_| Outcome::Unavailable("down".into())).await;
    }
    let job = outbox.in_state(JobFilter::Pending).await.pop().unwrap();
    assert_eq!((job.events.len(), job.last_error.as_deref(), job.lease_owner), (2, Some("down"), None));
    assert!(job.due_at.since(job.created_at).as_millis() >= 2500);

    outbox.let_time_pass().await;
    outbox.pass(|_| Outcome::Done).await;
    assert_eq!(outbox.seqs(JobFilter::Done).await, [1, 2]);
}

#[tokio::test]
async fn a_long_outage_leaves_jobs_untried_with_its_cause_and_claims_none() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    let tries = Arc::new(AtomicUsize::new(0));
    for seq in 1..=10 {
        outbox.staging.hand_over(outbox.commit(&[seq]).await);
    }
    for _ in 0..3 {
        outbox.lane.breaker().fail("down");
    }
    let counted = tries.clone();
    let worker = outbox.worker(Scripted(move |_: &[EventRef]| {
        Outcome::Unavailable(counted.fetch_add(1, Ordering::Relaxed).to_string())
    }));
    while let Some(job) = outbox.lane.bus.try_receive(PUSH).await {
        worker.work(&job).await.unwrap();
    }
    assert_eq!((tries.load(Ordering::Relaxed), outbox.claimer.claim_limit(32)), (0, None));
    assert!(outbox.lane.is_stalled() && !outbox.staging.lanes.of(Destination::Membership).is_stalled());
    outbox.settle().await.unwrap();
    let waiting = outbox.in_state(JobFilter::Pending).await;
    assert!(waiting.iter().all(|job| job.last_error.as_deref() == Some("down") && job.lease_owner.is_none()));
    assert_eq!(
        replica(&database).claimer.claim(16).await.unwrap().0,
        10,
        "a replica that is well need not wait"
    );
}

#[tokio::test]
async fn a_confirm_only_extends_the_lease_and_only_a_crash_makes_a_suspect() {
    let (database, _folder) = testing::database().await;
    let replicas = [replica(&database), replica(&database)];
    let mut job = replicas[0].commit(&[1]).await.0.remove(0);
    // First the broker loses the job three times. Then it crashes two workers.
    let lost = (JobResult::Published, false);
    let died = (JobResult::Abandoned, false);
    for (turn, (result, suspect)) in
        [lost.clone(), lost.clone(), lost, died, (JobResult::Abandoned, true)].into_iter().enumerate()
    {
        let publisher = &replicas[turn % 2];
        let claimer = &replicas[(turn + 1) % 2];
        publisher.registry.renew(false).await.unwrap();
        publisher.record(&[job.lease], &result).await.unwrap();
        if result == JobResult::Published {
            assert_eq!(claimer.in_state(JobFilter::Pending).await[0].state, JobState::Published);
            assert_eq!(claimer.claimer.claim(8).await.unwrap().0, 0);
            claimer.let_time_pass().await;
        }
        claimer.claimer.claim(8).await.unwrap();
        job = claimer.lane.bus.try_receive(PUSH).await.unwrap();
        assert_eq!(job.suspect, suspect, "{turn}");
    }
    // The result of the replica that did the work counts, and a confirm that comes after it does not.
    replicas[0].worker(Scripted(move |_: &[EventRef]| Outcome::Done)).work(&job).await.unwrap();
    replicas[1].record(&[job.lease], &JobResult::Published).await.unwrap();
    assert_eq!(replicas[0].seqs(JobFilter::Done).await, [1]);
}

#[tokio::test]
async fn an_event_that_is_rejected_or_panics_dies_alone() {
    let reject: fn() -> Outcome = || Outcome::Rejected(vec![(event(2), "no".into())]);
    for (fail, error) in [(reject, "no"), (|| panic!("on purpose"), "the consumer panicked")] {
        let (database, _folder) = testing::database().await;
        let outbox = replica(&database);
        outbox.staging.hand_over(outbox.commit(&[1, 2, 3]).await);
        for _ in 0..outbox.staging.settings.outbox.tries.get() {
            assert!(outbox.in_state(JobFilter::Dead).await.is_empty());
            outbox.pass(move |events| if events.contains(&event(2)) { fail() } else { Outcome::Done }).await;
            outbox.let_time_pass().await;
        }
        assert_eq!(outbox.seqs(JobFilter::Done).await, [1, 3]);
        let dead = outbox.in_state(JobFilter::Dead).await.pop().unwrap();
        assert_eq!((dead.events, dead.last_error.as_deref()), (vec![event(2)], Some(error)));
        let backlog = &outbox.reports.backlogs().await.unwrap()[&PUSH];
        assert_eq!((backlog.pending, backlog.dead), (0, 1));
    }
}

#[tokio::test]
async fn an_event_that_keeps_killing_its_process_dies_alone() {
    /// Simulates a crash: the test drops the replica while this consumer is running.
    struct Fatal(Arc<tokio::sync::Notify>);

    #[async_trait]
    impl Consumer for Fatal {
        async fn consume(&self, job: &Job) -> Outcome {
            if job.events.contains(&event(2)) {
                self.0.notify_one();
                std::future::pending::<()>().await;
            }
            Outcome::Done
        }
    }

    let (database, _folder) = testing::database().await;
    let observer = replica(&database);
    let _lost = (observer.commit(&[1, 2, 3]).await, observer.commit(&[4]).await);
    for _ in 0..10 {
        let outbox = replica(&database);
        let reached = Arc::new(tokio::sync::Notify::new());
        let worker = outbox.worker(Fatal(reached.clone()));
        outbox.let_time_pass().await;
        outbox.claimer.claim(8).await.unwrap();
        let run = async {
            while let Some(job) = outbox.lane.bus.try_receive(PUSH).await {
                worker.work(&job).await.unwrap();
            }
        };
        tokio::select! { () = run => {}, () = reached.notified() => {} }
    }
    assert_eq!(observer.seqs(JobFilter::Dead).await, [2]);
    assert_eq!(observer.seqs(JobFilter::Done).await, [1, 3, 4]);
}

#[tokio::test]
async fn a_job_that_only_witnessed_two_crashes_runs_whole_and_after_the_others() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    let mut jobs = Vec::new();
    for seqs in [&[1][..], &[2, 3], &[4]] {
        jobs.extend(outbox.commit(seqs).await.0);
    }
    jobs[1].suspect = true;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let worker = outbox.worker(Scripted(move |events: &[EventRef]| {
        seen.lock().push(Vec::from_iter(events.iter().map(seq_of)));
        Outcome::Done
    }));
    worker.run_batch(jobs).await;
    outbox.settle().await.unwrap();
    assert_eq!(*calls.lock(), [[1, 4], [2, 3]]);
    assert_eq!(outbox.in_state(JobFilter::Done).await.len(), 3);
}

#[tokio::test]
async fn retention_deletes_only_old_done_jobs() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    outbox.staging.hand_over(outbox.commit(&[1]).await);
    outbox.pass(|_| Outcome::Done).await;
    outbox.claimer.failures.mark_dead(&outbox.commit(&[2]).await.0[0].lease, "bad").await.unwrap();
    let _pending = outbox.commit(&[3]).await;

    outbox.delete_old().await.unwrap();
    assert_eq!(outbox.seqs(JobFilter::Done).await, [1]);
    outbox.let_time_pass().await;
    outbox.delete_old().await.unwrap();
    let left = outbox.reports.jobs(None, None, None, Limit::MAX).await.unwrap().items;
    assert_eq!(left.iter().map(|job| job.state).collect::<Vec<_>>(), [JobState::Dead, JobState::Pending]);
}

#[tokio::test]
async fn leaving_frees_jobs_and_task_leases_at_once() {
    let (database, _folder) = testing::database().await;
    let (first, second) = (replica(&database), replica(&database));
    let hour = std::time::Duration::from_secs(3600);
    let _undone = first.commit(&[1]).await;
    let hold = async |outbox: &TestOutbox| {
        let leases = Leases { database: database.clone(), owner: outbox.staging.replica.clone() };
        leases.hold("task", hour).await.unwrap()
    };
    assert!(hold(&first).await && hold(&first).await);
    assert!(!hold(&second).await);

    release_jobs(&database, &first.staging.replica).await.unwrap();
    first.registry.leave().await.unwrap();
    assert!(hold(&second).await);
    assert_eq!(second.claimer.claim(8).await.unwrap().0, 1);
}

#[tokio::test]
async fn jobs_that_wait_together_run_as_one_and_a_fault_in_that_run_is_charged_to_its_own_job() {
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let worker = outbox.worker(Scripted(move |events: &[EventRef]| {
        seen.lock().push(Vec::from_iter(events.iter().map(seq_of)));
        if events.contains(&event(5)) { Outcome::Failed("no".into()) } else { Outcome::Done }
    }));
    for round in [[&[1, 2][..], &[2, 3]], [&[4], &[5]]] {
        let (first, second) = (outbox.commit(round[0]).await, outbox.commit(round[1]).await);
        worker.run_batch(first.0.into_iter().chain(second.0).collect()).await;
    }
    outbox.settle().await.unwrap();
    assert_eq!(*calls.lock(), [&[1, 2, 3][..], &[4, 5], &[4], &[5]]);
    assert_eq!(outbox.seqs(JobFilter::Done).await, [1, 2, 2, 3, 4]);
    assert_eq!(outbox.seqs(JobFilter::Pending).await, [5]);
}

#[tokio::test]
async fn a_job_that_hangs_leaves_those_that_ran_with_it_the_time_to_finish() {
    struct HangsOnTwo;
    #[async_trait]
    impl Consumer for HangsOnTwo {
        async fn consume(&self, job: &Job) -> Outcome {
            if job.events.contains(&event(2)) { std::future::pending().await } else { Outcome::Done }
        }
    }
    let (database, _folder) = testing::database().await;
    let outbox = replica(&database);
    let jobs = outbox.commit(&[1]).await.0.into_iter().chain(outbox.commit(&[2]).await.0).collect();
    tokio::time::pause();
    outbox.worker(HangsOnTwo).run_batch(jobs).await;
    tokio::time::resume();
    outbox.settle().await.unwrap();
    assert_eq!(
        (outbox.seqs(JobFilter::Done).await, outbox.seqs(JobFilter::Pending).await),
        (vec![1], vec![2])
    );
    assert!(outbox.lane.is_stalled());
}
