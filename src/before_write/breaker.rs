//! The hook's circuit breaker. Users choose what the hook is sent, so one user could make it fail on purpose. The
//! breaker therefore stays closed for the others until calls for a second user have failed as well. All who are
//! registering count as one user, `None`.

use std::sync::Arc;

use crate::{
    config::OnFailure,
    model::UserId,
    platform::{Breaker, Gate},
};

#[derive(Default)]
pub struct HookBreaker {
    breaker: Breaker,
    failing: Failing,
}

/// Whose calls have failed since the last success.
#[derive(Default)]
enum Failing {
    #[default]
    Nobody,
    One(Option<UserId>),
    Several,
}

impl HookBreaker {
    /// Fails with the cause of the last failure if the hook is not to be called for this user.
    pub fn admit(&mut self, user: Option<&UserId>, on_failure: OnFailure) -> Result<(), Arc<str>> {
        // With `allow`, an open breaker would let that user write unchecked.
        if matches!(&self.failing, Failing::One(only) if only.as_ref() != user || on_failure == OnFailure::Allow)
        {
            return Ok(());
        }
        match self.breaker.gate() {
            Gate::Closed => Ok(()),
            Gate::Open(cause) => Err(cause),
            // Counting the trial as a failure until it succeeds keeps the writes behind it from waiting as well.
            Gate::Trial => {
                self.breaker.fail("it has not answered since it last failed");
                Ok(())
            }
        }
    }

    pub fn succeed(&mut self) {
        self.breaker.succeed();
        self.failing = Failing::Nobody;
    }

    pub fn fail(&mut self, user: Option<&UserId>, cause: &str) {
        self.breaker.fail(cause);
        self.failing = match &self.failing {
            Failing::Nobody => Failing::One(user.cloned()),
            Failing::One(only) if only.as_ref() == user => Failing::One(user.cloned()),
            Failing::One(_) | Failing::Several => Failing::Several,
        };
    }

    /// Whether it is open for everybody.
    pub fn is_tripped(&self) -> bool {
        self.breaker.is_tripped() && matches!(self.failing, Failing::Several)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::OnFailure::{Allow, Refuse};

    #[tokio::test(start_paused = true)]
    async fn one_users_failures_open_it_only_for_that_user_and_a_trial_runs_alone() {
        let [ann, bo, cy] = ["ann", "bo", "cy"].map(|id| id.parse::<UserId>().unwrap());
        let [ann, bo, cy] = [&ann, &bo, &cy].map(Some);
        let mut breaker = HookBreaker::default();
        (0..3).for_each(|_| breaker.fail(ann, "down"));
        assert_eq!((breaker.admit(ann, Refuse), breaker.admit(bo, Refuse)), (Err("down".into()), Ok(())));
        assert!(breaker.admit(ann, Allow).is_ok() && !breaker.is_tripped());

        breaker.fail(bo, "down");
        assert!(breaker.admit(cy, Refuse).is_err());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!((breaker.admit(cy, Refuse).is_ok(), breaker.admit(bo, Refuse).is_ok()), (true, false));

        breaker.succeed();
        assert!(breaker.admit(ann, Refuse).is_ok() && !breaker.is_tripped());
    }
}
