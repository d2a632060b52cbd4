//! Erases users. Every step is safe to repeat, so whichever replica holds the lease just starts from the top.
//!
//! Memberships go first: from then on the user can add nothing, so one pass over the rest is enough.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Admin;
use crate::{
    journal::Walk,
    model::{Error, Result, User},
    platform::{every, fault_point},
};

const PAUSE: Duration = Duration::from_millis(500);
/// After a pass that had to leave an erasure unfinished.
const RETRY_PAUSE: Duration = Duration::from_secs(3);

impl Admin {
    pub async fn run_erasures(&self, stop: &CancellationToken) {
        stop.run_until_cancelled(every(PAUSE, "erasure", stop, || self.erase_waiting())).await;
    }

    /// One that fails does not hold up the others.
    async fn erase_waiting(&self) -> Result<()> {
        let mut outcome = Ok(());
        for user in self.identity.erasures().await? {
            if !self.holds_lease().await? {
                break;
            }
            outcome = outcome.and(self.erase(&user).await);
        }
        if outcome.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        outcome
    }

    async fn erase(&self, user: &User) -> Result<()> {
        self.go_on(user).await?;
        while self.membership.leave_next(user).await? {
            self.go_on(user).await?;
        }
        let mut walk = Walk::START;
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
        // A file that cannot be deleted may be somebody else's.
        while let Ok(true) = self.files.collect_some().await {
            self.go_on(user).await?;
        }
        if self.files.has_any(user.key).await? {
            return Err(Error::Unavailable(
                "a file of the user is still arriving, or the store has not deleted it",
            ));
        }
        let mut walk = Walk::START;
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
