//! Erases users. Every step is safe to repeat, so whichever replica holds the lease just starts from the top.
//!
//! Memberships go first: from then on the user can add nothing, so one pass over the rest is enough.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Admin;
use crate::{
    journal::Walk,
    model::{Error, Result, User, UserKey},
    platform::{every, fault_point},
};

const PAUSE: Duration = Duration::from_millis(500);
const RETRY_FIRST: Duration = Duration::from_secs(2);
const RETRY_MAX: Duration = Duration::from_secs(60);

/// For each erasure that has failed: when, and how long it then waits.
type Setbacks = Mutex<HashMap<UserKey, (Instant, Duration)>>;

impl Admin {
    pub async fn run_erasures(&self, stop: &CancellationToken) {
        let setbacks = Setbacks::default();
        stop.run_until_cancelled(every(PAUSE, "erasure", stop, || self.erase_waiting(&setbacks))).await;
    }

    /// One that fails does not hold up the others.
    async fn erase_waiting(&self, setbacks: &Setbacks) -> Result<()> {
        setbacks.lock().retain(|_, (at, _)| at.elapsed() < 2 * RETRY_MAX);
        for user in self.identity.erasures().await? {
            let last = setbacks.lock().get(&user.key).copied();
            if last.is_some_and(|(at, pause)| at.elapsed() < pause) {
                continue;
            }
            if !self.holds_lease().await? {
                break;
            }
            if let Err(error) = self.erase(&user).await {
                tracing::warn!(task = "erasure", cause = error.cause(), "not finished; will retry");
                let pause = last.map_or(RETRY_FIRST, |(_, pause)| RETRY_MAX.min(2 * pause));
                setbacks.lock().insert(user.key, (Instant::now(), pause));
            }
        }
        Ok(())
    }

    async fn erase(&self, user: &User) -> Result<()> {
        self.go_on(user).await?;
        while self.membership.leave_next(user).await? {
            self.go_on(user).await?;
        }
        let mut walk = Walk::default();
        while let Some(messages) = self.journal.sent_by(user.key, &mut walk).await? {
            self.messages.erase_messages(&messages).await?;
            fault_point!("erasure.after_recall");
            self.go_on(user).await?;
        }
        while let reactions @ [_, ..] = self.journal.reactions_by(user.key, None).await?.as_slice() {
            for reaction in reactions {
                self.messages.erase_reaction(user.key, reaction).await?;
            }
            self.go_on(user).await?;
        }
        self.push.erase_devices(user.key).await?;
        self.membership.erase_own(user.key).await?;
        self.journal.erase_own(user.key).await?;

        // What needs another service comes late, so that its outage keeps the least.
        self.files.release_uploads(user.key).await?;
        while self.files.collect_some(Some(user.key)).await? {
            self.go_on(user).await?;
        }
        if self.files.has_any(user.key).await? {
            return Err(Error::Unavailable(
                "a file of the user is still arriving, or the store has not deleted it",
            ));
        }
        let mut walk = Walk::default();
        while let Some(messages) = self.journal.sent_by(user.key, &mut walk).await? {
            self.search.forget(&messages).await?;
            self.go_on(user).await?;
        }
        self.identity.blank_profile(user.key).await?;
        self.database.drop_old_versions().await?;
        fault_point!("erasure.before_finish");
        self.identity.finish_erasure(user.key).await?;
        tracing::info!("erased a user");
        Ok(())
    }

    async fn holds_lease(&self) -> Result<bool> {
        self.outbox.hold("erasure", self.settings.outbox.lease_seconds.get()).await
    }

    /// Another replica may have finished it while this one was held up, and the id have started afresh since.
    async fn go_on(&self, user: &User) -> Result<()> {
        let is_ours = self.holds_lease().await? && self.identity.is_being_erased(user.key).await?;
        if is_ours { Ok(()) } else { Err(Error::Unavailable("another replica has taken over")) }
    }
}
