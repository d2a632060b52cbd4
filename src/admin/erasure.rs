//! Erases users. An erasure stores no progress: its only state is one column of the user's row. Every step is
//! idempotent, so whichever replica holds the lease starts from the beginning.
//!
//! Memberships are removed first. From then on the message writer's check under the conversation lock rejects the
//! user's sends, whatever any replica has cached, so one pass over the remaining data is enough.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{
    cluster::{ResumableTask, Schedule, TAKEN_OVER, TaskLease},
    config::Settings,
    files::FileCollector,
    identity::Identity,
    journal::{AuthoredWalk, erase_timeline, forget_copies, forwarded_copies, reactions_by, sent_by},
    membership::{Contacts, Editor, erase_membership_records, leave_next_conversation},
    messages::MessageEraser,
    model::{Error, Result, User},
    moderation::{delete_reports_on, erase_reports},
    notifications::PreferenceStore,
    platform::{Database, fault_point},
    push::DeviceRemover,
    search::Indexer,
};

pub struct Eraser {
    pub database: Database,
    pub identity: Arc<Identity>,
    pub editor: Arc<Editor>,
    pub messages: MessageEraser,
    pub contacts: Arc<Contacts>,
    pub devices: Arc<DeviceRemover>,
    pub preferences: Arc<PreferenceStore>,
    pub files: Arc<FileCollector>,
    pub indexer: Arc<Indexer>,
}

#[async_trait]
impl ResumableTask for Eraser {
    const NAME: &str = "erasure";
    type Work = User;

    async fn pending(&self) -> Result<Vec<User>> {
        self.identity.erasures().await
    }

    async fn resume(&self, user: &User, lease: &TaskLease<'_>) -> Result<()> {
        self.check_still_ours(user, lease).await?;
        while leave_next_conversation(&self.editor, user).await? {
            self.check_still_ours(user, lease).await?;
        }
        let mut walk = AuthoredWalk::default();
        while let Some(messages) = sent_by(&self.database, user.key, &mut walk).await? {
            self.messages.erase_messages(&messages).await?;
            fault_point!("erasure.after_recall");
            self.check_still_ours(user, lease).await?;
        }
        while let reactions @ [_, ..] = reactions_by(&self.database, user.key, None).await?.as_slice() {
            for reaction in reactions {
                self.messages.erase_reaction(user.key, reaction).await?;
            }
            self.check_still_ours(user, lease).await?;
        }
        erase_reports(&self.database, user.key).await?;
        while self.contacts.erase_next(user).await? {
            self.check_still_ours(user, lease).await?;
        }
        self.devices.remove_all(user.key).await?;
        self.preferences.erase(user.key).await?;
        erase_membership_records(&self.database, user.key).await?;
        erase_timeline(&self.database, user.key).await?;

        // The steps that need another service come late, so that its outage leaves as little data as possible unerased.
        while let copies @ [_, ..] = forwarded_copies(&self.database, user.key).await?.as_slice() {
            self.messages.erase_messages(copies).await?;
            delete_reports_on(&self.database, copies).await?;
            self.indexer.forget(copies).await?;
            forget_copies(&self.database, user.key, copies).await?;
            self.check_still_ours(user, lease).await?;
        }
        self.files.release_uploads(user.key).await?;
        // The copies in reports and forwarded messages have other owners, so they go with whatever else is due.
        while self.files.collect_some(Some(user.key)).await? || self.files.collect_some(None).await? {
            self.check_still_ours(user, lease).await?;
        }
        if self.files.has_any(user.key).await? {
            return Err(Error::Unavailable(
                "a file of the user is still arriving, or the store has not deleted it",
            ));
        }
        let mut walk = AuthoredWalk::default();
        while let Some(messages) = sent_by(&self.database, user.key, &mut walk).await? {
            self.indexer.forget(&messages).await?;
            self.check_still_ours(user, lease).await?;
        }
        self.identity.blank_profile(user.key).await?;
        self.database.drop_old_versions().await?;
        fault_point!("erasure.before_finish");
        self.identity.finish_erasure(user.key).await?;
        tracing::info!("erased a user");
        Ok(())
    }
}

impl Eraser {
    pub fn schedule(settings: &Settings) -> Schedule {
        Schedule {
            poll: Duration::from_millis(500),
            lease_time: settings.outbox.lease_seconds.get(),
            longest_retry: Duration::from_secs(60),
        }
    }

    /// Renews the lease, and checks that the erasure is still pending. Another replica may have finished it while this
    /// one was stalled, and the user's id may be in use again.
    async fn check_still_ours(&self, user: &User, lease: &TaskLease<'_>) -> Result<()> {
        lease.renew().await?;
        if self.identity.is_being_erased(user.key).await? { Ok(()) } else { Err(TAKEN_OVER) }
    }
}
