//! The hook's circuit breaker. Users choose what the hook is sent, so one user could make it fail on purpose. The
//! breaker therefore stays closed for the others until calls for a second user have failed as well.

use std::sync::Arc;

use crate::{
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
    One(UserId),
    Several,
}

impl HookBreaker {
    /// Fails with the cause of the last failure if the hook is not to be called for this user.
    pub fn admit(&mut self, user: &UserId) -> Result<(), Arc<str>> {
        match self.breaker.gate() {
            _ if matches!(&self.failing, Failing::One(only) if only != user) => Ok(()),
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

    pub fn fail(&mut self, user: &UserId, cause: &str) {
        self.breaker.fail(cause);
        self.failing = match &self.failing {
            Failing::Nobody => Failing::One(user.clone()),
            Failing::One(only) if only == user => Failing::One(user.clone()),
            Failing::One(_) | Failing::Several => Failing::Several,
        };
    }

    pub fn is_tripped(&self) -> bool {
        self.breaker.is_tripped()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_users_failures_open_it_only_for_that_user_and_a_trial_runs_alone() {
        let [ann, bo, cy] = ["ann", "bo", "cy"].map(|id| id.parse::<UserId>().unwrap());
        let mut breaker = HookBreaker::default();
        (0..3).for_each(|_| breaker.fail(&ann, "down"));
        assert_eq!((breaker.admit(&ann), breaker.admit(&bo)), (Err("down".into()), Ok(())));

        breaker.fail(&bo, "down");
        assert!(breaker.admit(&cy).is_err());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!((breaker.admit(&cy).is_ok(), breaker.admit(&bo).is_ok()), (true, false));

        breaker.succeed();
        assert!(breaker.admit(&ann).is_ok() && !breaker.is_tripped());
    }
}
