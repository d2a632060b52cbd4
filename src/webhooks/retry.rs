//! The retry policy for a webhook's endpoint, which may be slow, be down for a day, or reject one particular event.
//!
//! No status code tells those cases apart reliably. So a refused job is no longer batched with others, and is halved
//! after each refusal until every event is sent alone. In an outage that would multiply the requests, but the circuit
//! breaker limits an endpoint that accepts nothing to one try a second. A job is marked dead only once it is old.

use std::{collections::HashSet, time::Duration};

use crate::{
    config::Settings,
    model::{EventRef, Result, Timestamp},
    outbox::{
        DeathCause, ExpiredJobs, Job, JobLease, Lanes, RetryPlan, backoff, mark_expired_dead,
        stored_destinations,
    },
    platform::Database,
};

const BACKOFF_FIRST: Duration = Duration::from_secs(1);

const BACKOFF_MAX: Duration = Duration::from_secs(300);

/// This can be short, because the circuit breaker already protects an endpoint that is down.
const UNREACHED_BACKOFF_MAX: Duration = Duration::from_secs(5);

/// Up to this attempt, a job that gets a "busy" response is retried whole. After it, the response counts as a refusal.
const BUSY_RETRIES_MAX: i64 = 2;

pub struct Undelivered {
    pub events: HashSet<EventRef>,
    pub kind: UndeliveredKind,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum UndeliveredKind {
    /// The events did not fit in one try, and were not sent.
    Untried,
    /// No connection was made, so no event can be at fault.
    Unreached,
    /// The endpoint answered that it is overloaded or unavailable (429, 502, 503 or 504).
    Busy,
    /// The same, with a `Retry-After` header that asks for this pause.
    Deferred(Duration),
    /// The endpoint answered with another error, or timed out.
    Refused,
}

pub type Parts<'a> = Vec<(Vec<EventRef>, RetryPlan<'a>)>;

/// Plans the retries of those events of `job` that are in `miss`.
pub fn plan_retries<'a>(job: &Job, miss: &'a Undelivered) -> Parts<'a> {
    let events = Vec::from_iter(job.events.iter().copied().filter(|event| miss.events.contains(event)));
    let part = |events: &[EventRef], retry_in, failures| {
        (events.to_vec(), RetryPlan { retry_in: Some(retry_in), failures, takeovers: 0, error: &miss.cause })
    };
    let JobLease { attempt, failures, .. } = job.lease;
    let soon = backoff(BACKOFF_FIRST, UNREACHED_BACKOFF_MAX, attempt);
    match miss.kind {
        _ if events.is_empty() => Vec::new(),
        UndeliveredKind::Untried => vec![part(&events, Duration::ZERO, failures)],
        UndeliveredKind::Unreached => vec![part(&events, soon, failures)],
        UndeliveredKind::Deferred(pause) => vec![part(&events, pause, failures)],
        UndeliveredKind::Busy if attempt <= BUSY_RETRIES_MAX => vec![part(&events, soon, failures)],
        _ if events.len() == 1 => {
            vec![part(&events, backoff(BACKOFF_FIRST, BACKOFF_MAX, failures + 1), failures + 1)]
        }
        _ => events.chunks(events.len().div_ceil(2)).map(|half| part(half, Duration::ZERO, 1)).collect(),
    }
}

/// Marks jobs dead that have been failing for too long.
///
/// An unavailable endpoint gets one try a second, so most of a large backlog ages without ever being tried. While the
/// breaker is open, age alone is therefore enough.
pub async fn give_up_old_jobs(database: &Database, settings: &Settings, lanes: &Lanes) -> Result<()> {
    let created_before = Timestamp::now().minus(settings.webhook_delivery.give_up_seconds.get());
    for destination in stored_destinations(database).await? {
        let (failures_at_least, cause) = match lanes.get(destination) {
            None => (0, DeathCause::Always("its destination is no longer in the settings")),
            Some(_) if !destination.gives_up() => continue,
            Some(lane) if lane.breaker().is_tripped() => {
                (0, DeathCause::LastErrorOr("its endpoint takes nothing"))
            }
            Some(_) => (settings.outbox.tries.signed(), DeathCause::LastError),
        };
        mark_expired_dead(database, &ExpiredJobs { destination, created_before, failures_at_least, cause })
            .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::{model::ReplicaId, outbox::Destination};

    #[test]
    fn a_miss_is_halved_or_waits_by_its_kind() {
        // `expected` has each part's size, its failure count, and its longest delay in seconds.
        for (kind, events, attempt, failures, expected) in [
            (UndeliveredKind::Untried, 5, 1, 0, vec![(5, 0, 0)]),
            (UndeliveredKind::Unreached, 5, 1, 0, vec![(5, 0, 1)]),
            (UndeliveredKind::Unreached, 5, 99, 0, vec![(5, 0, 5)]),
            (UndeliveredKind::Busy, 5, 2, 0, vec![(5, 0, 2)]),
            (UndeliveredKind::Busy, 5, 3, 0, vec![(3, 1, 0), (2, 1, 0)]),
            (UndeliveredKind::Deferred(Duration::from_secs(120)), 5, 9, 0, vec![(5, 0, 120)]),
            (UndeliveredKind::Refused, 2, 1, 0, vec![(1, 1, 0), (1, 1, 0)]),
            (UndeliveredKind::Refused, 1, 99, 0, vec![(1, 1, 1)]),
            (UndeliveredKind::Refused, 1, 5, 4, vec![(1, 5, 16)]),
            (UndeliveredKind::Refused, 1, 99, 98, vec![(1, 99, 300)]),
        ] {
            let lease =
                JobLease { attempt, failures, ..JobLease::first(Destination::Feed, ReplicaId::generate()) };
            let job = Job::new(lease, Instant::now(), (0..=events).map(EventRef::example).collect());
            let miss =
                Undelivered { events: job.events[1..].iter().copied().collect(), kind, cause: String::new() };
            let parts = plan_retries(&job, &miss);
            assert_eq!(parts.len(), expected.len());
            for ((events, plan), (size, failures, seconds)) in parts.iter().zip(expected) {
                let longest = Duration::from_secs(seconds);
                assert_eq!((events.len(), plan.failures), (size, failures));
                assert!((longest / 2..=longest).contains(&plan.retry_in.unwrap()));
            }
        }
    }
}
