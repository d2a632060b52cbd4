//! Purges a banned user's messages, newest first, and then their reactions.
//!
//! Each step is one transaction that also stores how far the purge has come, so any replica can carry on after a crash.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use sea_orm::{EntityTrait, FromQueryResult};
use tokio::time::Instant;

use super::reactions::remove_reactions;
use crate::{
    cluster::{ResumableTask, Schedule, TaskLease},
    files::release_files_at,
    journal::{PurgedMessages, last_events_of, purge_messages},
    membership::{AdminList, Editing, Editor},
    model::{
        ConversationId, ConversationKey, LogPosition, Result, Seq, Timestamp, UrlSigner, User, UserId,
        UserKey,
    },
    outbox::{Staged, next_commit_id},
    platform::{Database, Txn, fault_point, paced, sql},
    schema::member_purge,
    telemetry::metric,
};

/// Each step is one event for every member, so a larger step means fewer events and a longer wait for sends.
const MESSAGES_PER_STEP: usize = 1000;
/// How many of the user's events are listed at once. A listing reads the index entries of them all.
const EVENTS_PER_LISTING: usize = 20_000;
const REACTIONS_PER_STEP: usize = 32;
/// The most timeline entries that a step of reactions writes.
const ENTRIES_PER_STEP: usize = 2048;
/// How long one purge runs before the others get their turn.
const TURN: Duration = Duration::from_secs(2);
const PURGES_PER_PASS: usize = 1000;

#[derive(Clone, PartialEq, Eq, Hash, FromQueryResult)]
pub struct Purge {
    conversation_key: ConversationKey,
    conversation_id: ConversationId,
    user_key: UserKey,
    user_id: UserId,
    created_at: Timestamp,
}

pub struct MemberPurger {
    pub database: Database,
    pub editor: Arc<Editor>,
    pub signer: UrlSigner,
}

/// Asks for a purge of what the user has written up to this position. The conversation must be locked.
pub fn request_purge(txn: &Txn, user: UserKey, (conversation, through): LogPosition) {
    txn.defer_rows(
        "member_purges (conversation_key, user_key, through_seq, created_at)",
        [[conversation.into(), user.into(), through.into(), Timestamp::now().into()]],
        &txn.dialect().on_conflict("through_seq = new(through_seq), created_at = new(created_at)"),
    );
}

#[async_trait]
impl ResumableTask for MemberPurger {
    const NAME: &str = "member purges";
    type Work = Purge;

    async fn pending(&self) -> Result<Vec<Purge>> {
        let purges = sql!(
            "SELECT p.conversation_key, c.conversation_id, p.user_key, u.user_id, p.created_at FROM member_purges p \
             LEFT JOIN conversations c ON c.conversation_key = p.conversation_key LEFT JOIN users u ON u.user_key = p.user_key \
             ORDER BY p.created_at LIMIT {PURGES_PER_PASS}"
        );
        let purges: Vec<Purge> = self.database.rows(purges).await?;
        metric::PURGE_AGE.set(
            purges.first().map_or(0.0, |oldest| Timestamp::now().since(oldest.created_at).as_secs_f64()),
        );
        Ok(purges)
    }

    /// A turn is much shorter than the lease, which the next turn renews.
    async fn resume(&self, purge: &Purge, _: &TaskLease<'_>) -> Result<()> {
        let deadline = Instant::now() + TURN;
        let mut listed = Listed::default();
        while paced(self.step(purge, &mut listed)).await? && Instant::now() < deadline {}
        Ok(())
    }
}

/// Some of the user's events up to `through`, newest first, with none left out between them.
#[derive(Default)]
struct Listed {
    through: Seq,
    events: Vec<Seq>,
}

impl MemberPurger {
    pub const SCHEDULE: Schedule = Schedule {
        poll: Duration::from_millis(500),
        lease_time: Duration::from_secs(10),
        longest_retry: Duration::from_secs(30),
    };

    /// Returns false once the purge has finished.
    async fn step(&self, purge: &Purge, listed: &mut Listed) -> Result<bool> {
        let row = || member_purge::Entity::find_by_id((purge.conversation_key, purge.user_key));
        let Some(through) = row().one(&self.database).await?.map(|row| row.through_seq) else {
            return Ok(false);
        };
        if through > Seq(0) && (listed.through != through || listed.events.is_empty()) {
            let end = (purge.conversation_key, through);
            listed.events = last_events_of(&self.database, purge.user_key, end, EVENTS_PER_LISTING).await?;
        }
        let count = if through > Seq(0) { listed.events.len().min(MESSAGES_PER_STEP) } else { 0 };
        let events = &Vec::from_iter(listed.events.drain(..count));
        listed.through = events.last().map_or(Seq(0), |oldest| Seq(oldest.0 - 1));
        let (left, purged) = (listed.through, &Mutex::new(0));
        self.editor
            .edit_even_if_dissolved(&purge.conversation_id, &[purge.user()], |editing| async move {
                *purged.lock() = 0;
                // Another ban may have restarted the purge, or another replica moved it on.
                if row().one(&editing.txn).await?.is_none_or(|row| row.through_seq != through) {
                    return Ok(Staged::default());
                }
                if editing.members.is_dissolved() {
                    return purge.finish(&editing.txn).await.map(|()| Staged::default());
                }
                if through == Seq(0) {
                    return self.remove_some_reactions(editing, purge).await;
                }
                editing.txn.defer(sql!(
                    "UPDATE member_purges SET through_seq = ? WHERE conversation_key = ? AND user_key = ?",
                    left,
                    purge.conversation_key,
                    purge.user_key
                ));
                let (jobs, count) = self.recall(editing, purge, events).await?;
                *purged.lock() = count;
                fault_point!("purge.before_commit");
                Ok(jobs)
            })
            .await?;
        metric::PURGED.add(*purged.lock());
        fault_point!("purge.after_step");
        Ok(true)
    }

    /// Also returns the number of messages among the events.
    async fn recall(
        &self,
        mut editing: Editing<'_>,
        purge: &Purge,
        events: &[Seq],
    ) -> Result<(Staged, usize)> {
        let target = (purge.conversation_key, &purge.user_id);
        let purged = purge_messages(&editing.txn, &mut editing.heads, target, events).await?;
        let Some(PurgedMessages { change, messages, with_files }) = purged else {
            return Ok((Staged::default(), 0));
        };
        with_files.into_iter().for_each(|message| release_files_at(&editing.txn, message));
        let (count, mut jobs) = (messages.len(), Staged::default());
        self.editor.appender.outbox.stage_indexing(&editing.txn, next_commit_id(), messages, &mut jobs);
        Ok((editing.record(change, &[]).await?.and(jobs), count))
    }

    async fn remove_some_reactions(&self, editing: Editing<'_>, purge: &Purge) -> Result<Staged> {
        // One who has been let back in keeps the reactions that they have added since.
        let is_back = editing.members.status(purge.user_key).is_some();
        let count = (ENTRIES_PER_STEP / editing.members.users().len().max(1)).clamp(1, REACTIONS_PER_STEP);
        let index = editing.txn.dialect().by_index("reactions_by_user");
        let some = sql!(
            "SELECT seq, emoji FROM reactions {index} WHERE user_key = ? AND conversation_key = ? AND created_at <= ? \
             ORDER BY seq DESC LIMIT ?",
            purge.user_key,
            purge.conversation_key,
            if is_back { purge.created_at.millis() } else { i64::MAX },
            count as i64
        );
        let some = editing.txn.tuples(some).await?;
        if some.is_empty() {
            purge.finish(&editing.txn).await?;
            return editing.tell_admins(AdminList::Bans, &[], None).await;
        }
        remove_reactions(editing, &self.signer, &purge.user(), some, None).await
    }
}

impl Purge {
    fn user(&self) -> User {
        User { key: self.user_key, id: self.user_id.clone() }
    }

    async fn finish(&self, txn: &Txn) -> Result<()> {
        member_purge::Entity::delete_by_id((self.conversation_key, self.user_key)).exec(txn).await?;
        Ok(())
    }
}
