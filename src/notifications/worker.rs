//! Runs the jobs of one provider. They never go through the broker.
//!
//! Waiting jobs are planned together as a round, one round at a time, so that planning takes one database connection.
//! Many rounds can then be waiting for the provider, so that a slow request delays only its own round.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    audience::{Audience, Delivery, Notice, Plan},
    outcomes::{Outcomes, State, store_outcomes},
    providers::{Answer, Push, Sender},
    tokens::TokenChanges,
};
use crate::{
    config::Settings,
    model::{EventRef, LogPosition, Provider, Result, Timestamp, UrlSigner, UserKey},
    outbox::{Job, JobResult, Lane, RetryPlan, backoff, observed, reschedule},
    platform::{Database, Gate, Txn, fault_point},
    telemetry::metric,
};

const ROUNDS_AT_ONCE: usize = 64;
/// A round takes no further job once its messages have this many users between them.
const USERS_PER_ROUND: usize = 4096;
const BACKOFF_FIRST: Duration = Duration::from_secs(1);
/// The circuit breaker protects a provider that is down, so its jobs need not wait long.
const BACKOFF_MAX: Duration = Duration::from_secs(15);
const DEVICE_BACKOFF_MAX: Duration = Duration::from_secs(300);
/// A device that fails alone is given up after this long, or one user's bad address would keep jobs waiting for a day.
const DEVICE_RETRIED_FOR: Duration = Duration::from_secs(3600);
/// The same for a change of its badge, in tries.
const BADGE_TRIES_MAX: i64 = 15;
/// The part of a lease that is kept for storing the outcomes.
const STORING_TIME: Duration = Duration::from_secs(1);
const STORING_PAUSE: Duration = Duration::from_millis(100);

pub struct NotificationWorker {
    audience: Audience,
    lane: Arc<Lane>,
    sender: Arc<Sender>,
}

struct Round {
    jobs: Vec<Job>,
    notices: Vec<Notice>,
    plan: Plan,
}

/// What a job's event can still be waiting for.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Message(LogPosition),
    Badge(UserKey),
}

impl Subject {
    fn of(event: &EventRef) -> Option<Self> {
        let message = event.noticed_message().and_then(EventRef::log_position).map(Self::Message);
        message.or(event.private_position().map(|(user, _)| Self::Badge(user)))
    }
}

impl NotificationWorker {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        signer: UrlSigner,
        lane: Arc<Lane>,
        sender: Arc<Sender>,
    ) -> Self {
        Self { audience: Audience { database, settings, signer, provider: sender.provider }, lane, sender }
    }

    /// Runs until `stop`. It then lets the requests that are under way end, so that a deployment repeats none of them.
    pub async fn run(&self, stop: &CancellationToken) {
        let rounds = stream::repeat(()).filter_map(|()| self.next_round()).take_until(stop.cancelled());
        let overdue = async {
            stop.cancelled().await;
            sleep(self.audience.settings.notifications.timeout_seconds.get() + STORING_TIME).await;
        };
        tokio::select! {
            () = rounds.for_each_concurrent(ROUNDS_AT_ONCE, |round| self.deliver(round)) => {}
            () = overdue => {}
        }
    }

    async fn next_round(&self) -> Option<Round> {
        let mut jobs = self.lane.gather(self.lane.receive().await).await;
        let gate = self.lane.breaker().gate();
        if let Gate::Open(cause) = gate {
            self.settle(&jobs, |_| JobResult::Released(cause.to_string()));
            return None;
        }
        let late = Vec::from_iter(jobs.extract_if(.., |job| self.time_to_start(job).is_none()));
        self.settle(&late, |_| {
            JobResult::Released("its lease was too short by the time that it was planned".to_owned())
        });
        match self.plan(&mut jobs).await {
            Ok((notices, plan)) => Some(Round { jobs, notices, plan }),
            Err(error) => {
                metric::RETRIES.add_to([self.lane.destination.kind(), "unavailable"], jobs.len());
                let retry_in = |job: &Job| backoff(BACKOFF_FIRST, BACKOFF_MAX, job.lease.attempt);
                self.settle(&jobs, |job| JobResult::Postponed {
                    cause: error.cause(),
                    retry_in: retry_in(job),
                });
                None
            }
        }
    }

    /// For how long a request may still begin, so that it and the storing of its outcome end within the lease.
    fn time_to_start(&self, job: &Job) -> Option<Duration> {
        self.lane
            .lease_left(job)?
            .checked_sub(self.audience.settings.notifications.timeout_seconds.get() + STORING_TIME)
    }

    fn settle(&self, jobs: &[Job], result: impl Fn(&Job) -> JobResult) {
        jobs.iter().for_each(|job| self.lane.report(job, result(job)));
        self.lane.finish(jobs);
    }

    /// Releases the jobs that do not fit in the round.
    async fn plan(&self, jobs: &mut Vec<Job>) -> Result<(Vec<Notice>, Plan)> {
        let events = Vec::from_iter(jobs.iter().flat_map(|job| &job.events).copied());
        let mut notices = self.audience.notices(events.into_iter()).await?;
        let sizes =
            HashMap::<_, _>::from_iter(notices.iter().map(|notice| (notice.position, notice.users.len())));
        let (mut messages, mut readers, mut retried) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut taken, mut users) = (0, 0);
        while let Some(job) = jobs.get(taken).filter(|_| users < USERS_PER_ROUND) {
            for subject in job.events.iter().filter_map(Subject::of) {
                match subject {
                    Subject::Badge(user) => drop(readers.insert(user)),
                    Subject::Message(position) => {
                        users += sizes.get(&position).unwrap_or(&0);
                        messages.insert(position);
                        retried.extend((job.lease.attempt > 1).then_some(position.0));
                    }
                }
            }
            taken += 1;
        }
        self.settle(&jobs.split_off(taken), |_| {
            JobResult::Released("there was too much for one try".to_owned())
        });
        notices.retain(|notice| messages.contains(&notice.position));
        let plan = self.audience.plan(&notices, &readers, retried).await?;
        Ok((notices, plan))
    }

    async fn deliver(&self, Round { jobs, notices, plan }: Round) {
        let Some(joined) = Job::joined(&jobs) else { return };
        let deadline = Instant::now() + self.time_to_start(&joined).unwrap_or_default();
        let push = |Delivery { token, message, badge }: &Delivery| Push {
            address: token.address(),
            alert: message.as_ref().map(|(_, alert)| alert.clone()),
            badge: *badge,
        };
        let sending = self.sender.send(plan.deliveries.iter().map(push).collect(), deadline);
        let is_done = |answers: &Vec<Answer>| answers.iter().all(Answer::is_final);
        let answers = observed(&joined, &jobs, self.lane.lease_time, sending, is_done).await;
        let aborted = || Answer::Later { cause: "the try was cut short".to_owned(), pause: None };
        let mut answers = answers.unwrap_or_else(|_| plan.deliveries.iter().map(|_| aborted()).collect());
        fault_point!("notification.after_send");
        self.update_breaker(&answers);
        give_up_on_devices(&notices, &plan, &mut answers);
        if let Err(error) = self.store(&jobs, &notices, plan, &answers).await {
            let destination = self.lane.destination.kind();
            tracing::warn!(
                destination,
                cause = error.cause(),
                "cannot record a try; its jobs come again when their leases end"
            );
        }
        self.lane.finish(&jobs);
    }

    /// Only a failure of the whole provider counts, so that one device cannot hold back the others.
    fn update_breaker(&self, answers: &[Answer]) {
        let mut breaker = self.lane.breaker();
        let mut failure = None;
        for answer in answers {
            if let Answer::Unavailable { cause, pause: Some(pause) } = answer {
                breaker.hold(*pause, cause);
            }
            if let Answer::Unavailable { cause, .. } | Answer::Misconfigured(cause) = answer {
                failure = Some(cause);
            }
        }
        match failure {
            _ if answers.iter().any(Answer::is_final) => breaker.succeed(),
            Some(cause) => breaker.fail(cause),
            None => {}
        }
    }

    /// Stores the outcomes, and reschedules each job that has a device left to try. The other jobs are done.
    async fn store(&self, jobs: &[Job], notices: &[Notice], plan: Plan, answers: &[Answer]) -> Result<()> {
        let Plan { deliveries, mut outcomes, suppressed } = plan;
        let mut changed = BTreeSet::from_iter(suppressed.iter().copied());
        let mut tokens = TokenChanges::default();
        let mut waiting = HashMap::<Subject, Vec<&Answer>>::new();
        for (Delivery { token, message, badge }, answer) in deliveries.iter().zip(answers) {
            tokens.note(token, *badge, answer);
            let position = message.as_ref().map(|(position, _)| *position);
            if !answer.is_final() {
                waiting
                    .entry(position.map_or(Subject::Badge(token.user_key), Subject::Message))
                    .or_default()
                    .push(answer);
            }
            if let Some(position) = position.filter(|_| !matches!(answer, Answer::Untried)) {
                count(self.audience.provider, answer.outcome().state, 1);
                let earlier =
                    outcomes.entry(position).or_default().insert(token.device_key, answer.outcome());
                changed.extend((earlier != Some(answer.outcome())).then_some(position));
            }
        }
        count(self.audience.provider, State::Suppressed, suppressed.len());

        let retry = |job: &Job| {
            let is_wanted = |subject: &Subject| {
                matches!(subject, Subject::Message(_)) || job.lease.failures < BADGE_TRIES_MAX
            };
            let subjects = job.events.iter().filter_map(Subject::of).filter(is_wanted);
            plan_retry(job, subjects.filter_map(|subject| waiting.get(&subject)).flatten().copied())
        };
        let retries = Vec::from_iter(jobs.iter().map(|job| (job, retry(job))));
        let rows = notices.iter().filter(|notice| changed.contains(&notice.position));
        let rows: BTreeMap<_, (_, &Outcomes)> = rows
            .filter_map(|notice| Some((notice.position, (notice.at, outcomes.get(&notice.position)?))))
            .collect();
        let (rows, tokens, retries) = (&rows, &tokens, &retries);
        let store = |txn: Txn| async move {
            store_outcomes(
                &txn,
                self.audience.provider,
                rows.iter().map(|(position, (at, all))| (*position, *at, *all)),
            );
            tokens.store(&txn).await?;
            for (job, plan) in retries {
                if let Some(plan) = plan {
                    reschedule(&txn, &job.lease, plan).await?;
                }
            }
            Ok(())
        };
        if !rows.is_empty() || !tokens.is_empty() || !waiting.is_empty() {
            // Giving up would repeat every notification of the round, so a busy database is waited for.
            let patience = ConstantBuilder::new().with_delay(STORING_PAUSE).without_max_times();
            let until = Instant::now() + self.lane.lease_time;
            let attempt = || self.audience.database.transaction(store);
            attempt.retry(patience).when(|error| error.is_outage() && Instant::now() < until).await?;
        }
        fault_point!("notification.after_store");
        tokens.count();
        let destination = self.lane.destination.kind();
        for (job, plan) in retries {
            if plan.is_some() {
                metric::RETRIES.add_to([destination, "unavailable"], 1);
            } else {
                metric::COMPLETED.add_to([destination], 1);
                self.lane.report(job, JobResult::Done);
            }
        }
        Ok(())
    }
}

/// Makes a device's own failure final once the message is old, if its last try failed in the same way.
fn give_up_on_devices(notices: &[Notice], plan: &Plan, answers: &mut [Answer]) {
    let oldest = Timestamp::now().minus(DEVICE_RETRIED_FOR);
    let old = BTreeSet::from_iter(notices.iter().filter(|one| one.at < oldest).map(|one| one.position));
    for (Delivery { token, message, .. }, answer) in plan.deliveries.iter().zip(answers) {
        if let (Some((position, _)), Some(cause)) = (message, answer.device_failure())
            && old.contains(position)
            && plan.outcomes[position].get(&token.device_key) == Some(&answer.outcome())
        {
            *answer = Answer::Refused(cause.to_owned());
        }
    }
}

fn count(provider: Provider, state: State, notifications: usize) {
    let outcome = match state {
        State::Pending => "retried",
        State::Accepted => "accepted",
        State::Suppressed => "suppressed",
        State::Failed => "failed",
    };
    metric::NOTIFICATIONS.add_to([provider.name(), outcome], notifications);
}

/// `None` if the job waits for nothing. Otherwise it is due when the first of its devices is.
fn plan_retry<'a>(job: &Job, waiting: impl Iterator<Item = &'a Answer>) -> Option<RetryPlan<'a>> {
    let failures = job.lease.failures + 1;
    let after = |longest, pause: &Option<Duration>| {
        backoff(BACKOFF_FIRST, longest, failures).max(pause.unwrap_or_default())
    };
    let plan = |answer: &'a Answer| {
        let (retry_in, failures, error) = match answer {
            Answer::Later { cause, pause } => (after(DEVICE_BACKOFF_MAX, pause), failures, cause.as_str()),
            Answer::Unavailable { cause, pause } => (after(BACKOFF_MAX, pause), failures, cause.as_str()),
            Answer::Misconfigured(cause) => (after(BACKOFF_MAX, &None), failures, cause.as_str()),
            Answer::PartlyMisconfigured(cause) => {
                (after(DEVICE_BACKOFF_MAX, &None), failures, cause.as_str())
            }
            _ => (Duration::ZERO, job.lease.failures, "there was too much for one try"),
        };
        RetryPlan { retry_in: Some(retry_in), failures, takeovers: 0, error }
    };
    waiting.map(plan).min_by_key(|plan| plan.retry_in)
}
