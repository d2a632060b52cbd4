//! A circuit breaker.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

const FAILURES_TO_OPEN: u32 = 3;
const OPEN_FOR: Duration = Duration::from_secs(1);
/// How long [`Breaker::is_tripped`] stays true after a failure. It covers the wait for a trial plus a trial that hangs.
const TRIPPED_FOR: Duration = Duration::from_secs(15);

/// Opens after three failures in a row, and then allows a trial one second after each failure.
#[derive(Default)]
pub struct Breaker {
    failures: u32,
    last_failure: Option<(Instant, Arc<str>)>,
    /// Until when the dependency has asked to be left alone, and why.
    held: Option<(Instant, Arc<str>)>,
}

#[derive(Debug, PartialEq)]
pub enum Gate {
    Closed,
    /// Half-open: one attempt may test whether the dependency has recovered.
    Trial,
    /// Attempts are refused. The string is the cause of the last failure.
    Open(Arc<str>),
}

impl Breaker {
    pub fn gate(&self) -> Gate {
        if let Some(cause) = self.held_for() {
            return Gate::Open(cause.clone());
        }
        match &self.last_failure {
            _ if self.failures < FAILURES_TO_OPEN => Gate::Closed,
            Some((at, cause)) if at.elapsed() < OPEN_FOR => Gate::Open(cause.clone()),
            _ => Gate::Trial,
        }
    }

    /// Whether the last attempt failed, recently enough that the next trial may not have finished yet.
    pub fn is_failing(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|(at, _)| at.elapsed() < 3 * OPEN_FOR)
    }

    /// Whether the breaker is open or half-open. This expires after [`TRIPPED_FOR`], because a breaker that gets no
    /// work would stay half-open for ever.
    pub fn is_tripped(&self) -> bool {
        self.held_for().is_some()
            || self.failures >= FAILURES_TO_OPEN
                && self.last_failure.as_ref().is_some_and(|(at, _)| at.elapsed() < TRIPPED_FOR)
    }

    pub fn succeed(&mut self) {
        (self.failures, self.last_failure) = (0, None);
    }

    /// Keeps the breaker open for `time`, whatever becomes of the attempts that are under way.
    pub fn hold(&mut self, time: Duration, cause: &str) {
        self.held = self.held.take().max(Some((Instant::now() + time, cause.into())));
    }

    fn held_for(&self) -> Option<&Arc<str>> {
        self.held.as_ref().filter(|(until, _)| Instant::now() < *until).map(|(_, cause)| cause)
    }

    pub fn fail(&mut self, cause: &str) {
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some((Instant::now(), cause.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_opens_on_a_run_of_failures_and_closes_on_a_good_trial() {
        let mut breaker = Breaker::default();
        for succeeded in [false, false, true, false, false] {
            if succeeded {
                breaker.succeed()
            } else {
                breaker.fail("down")
            }
            assert_eq!((breaker.gate(), breaker.is_failing()), (Gate::Closed, !succeeded));
        }
        for _ in 0..2 {
            breaker.fail("down");
            assert_eq!(breaker.gate(), Gate::Open("down".into()));
            tokio::time::advance(OPEN_FOR).await;
            assert_eq!((breaker.gate(), breaker.is_failing()), (Gate::Trial, true));
        }
        tokio::time::advance(2 * OPEN_FOR).await;
        assert!(!breaker.is_failing() && breaker.is_tripped());
        tokio::time::advance(TRIPPED_FOR).await;
        assert!(!breaker.is_tripped());
        breaker.succeed();
        breaker.fail("down");
        assert_eq!(breaker.gate(), Gate::Closed);
    }
}
