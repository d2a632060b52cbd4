//! Runs one try of a job, and computes the backoff before the next.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::{
    outbox::job::Job,
    platform::fault_point,
    telemetry::{child_span, fail_if, metric},
};

/// Why a try has no result.
pub enum TryAborted {
    Panicked,
    TimedOut,
}

/// Runs one try of a job with a time limit, catches a panic, and records the try's span and duration.
///
/// `parts` are the jobs that `job` was joined from, or the job itself. The span continues the first of their traces, and
/// links to the others.
pub async fn observed<T>(
    job: &Job,
    parts: &[Job],
    time_limit: Duration,
    work: impl Future<Output = T>,
    is_done: fn(&T) -> bool,
) -> Result<T, TryAborted> {
    let destination = job.lease.destination.kind();
    fault_point!(format!("job.before_work.{destination}"));
    let started = Instant::now();
    let span = child_span!(
        "job",
        parts.iter().filter_map(|part| part.trace),
        messaging.destination.name = destination,
        tidings.attempt = job.lease.attempt
    );
    let outcome = timeout(time_limit, AssertUnwindSafe(work).catch_unwind().instrument(span.clone())).await;
    let outcome =
        outcome.map_or(Err(TryAborted::TimedOut), |caught| caught.map_err(|_| TryAborted::Panicked));
    fail_if(&span, !outcome.as_ref().is_ok_and(is_done));
    metric::HANDLING_TIME.record_in([destination], started.elapsed().as_secs_f64());
    drop(span);
    fault_point!(format!("job.after_work.{destination}"));
    outcome
}

/// Exponential backoff with a cap. The jitter keeps jobs that failed together from being retried together.
pub fn backoff(first: Duration, longest: Duration, tries: i64) -> Duration {
    let doubled = first * (1 << (tries - 1).clamp(0, 16));
    doubled.min(longest).mul_f64(rand::random_range(0.5..=1.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outbox::worker::failures::{BACKOFF_FIRST, BACKOFF_MAX};

    #[test]
    fn backoff_grows_to_its_cap() {
        for (tries, ceiling) in [(1, 100), (2, 200), (4, 800), (7, 5000), (i64::MAX, 5000)] {
            assert!(
                (ceiling / 2..=ceiling).contains(&backoff(BACKOFF_FIRST, BACKOFF_MAX, tries).as_millis()),
                "{tries}"
            );
        }
    }
}
