//! Dissolves a conversation of any size in one short transaction.
//!
//! What does not fit in it is cleared away afterwards. Until then the conversation is listed in `dissolutions`,
//! and readers pass over its leftover members and files.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Charge, Editing, Membership, edit::Data};
use crate::{
    journal::recipients_of,
    model::{Caller, ConversationId, ConversationKey, EventType, Result, Role, Seq, Timestamp, UserKey},
    platform::{Txn, fault_point, sql},
};

/// Of members, and again of files.
const ROWS_PER_STEP: usize = 2000;
/// Between two steps, which leaves the database to sends.
const PAUSE: Duration = Duration::from_millis(20);
/// Replicas below it would take leftover members for real ones.
const FEATURE_LEVEL: i64 = 3;

/// Lets go of up to so many of a conversation's files, and returns how many.
pub type Release = for<'t> fn(&'t Txn, ConversationKey, usize) -> BoxFuture<'t, Result<usize>>;

impl Membership {
    /// The log stays and the id stays taken. The pair of a direct conversation may start a new one.
    pub async fn dissolve(&self, caller: &Caller, id: &ConversationId, release: Release) -> Result<()> {
        self.edit(caller, id, &[], |editing| async move {
            editing.require(Role::Owner, "only the owner may dissolve the conversation")?;
            editing.charge(Charge::UserOnly, 0)?;
            let (txn, key) = (&editing.txn, editing.members.key);
            let told = former_group_members(&editing).await?;
            let mark = sql!(
                "UPDATE conversations SET dissolved_at = ?, member_count = 0, pair_low = NULL, pair_high = NULL \
                 WHERE conversation_key = ?",
                Timestamp::now(),
                key
            );
            txn.execute(mark).await?;
            if !editing.members.is_channel() {
                // A group's size is limited, and the event writes a row for each member anyway.
                txn.execute(sql!("DELETE FROM members WHERE conversation_key = ?", key)).await?;
            }
            if !clear_some(txn, key, release).await? {
                self.outbox.features().require(FEATURE_LEVEL, "dissolving a conversation of this size")?;
                txn.insert("dissolutions (conversation_key)", [[key.into()]], "");
            }
            let data = Data::Conversation { conversation: &editing.conversation };
            let change = data.change(EventType::ConversationDissolved);
            editing.record(change, &told).await
        })
        .await
    }

    pub async fn run_dissolutions(&self, release: Release, stop: &CancellationToken) {
        let passes = self.outbox.run_singleton("dissolutions", stop, || self.clear_dissolved(release));
        stop.run_until_cancelled(passes).await;
    }

    /// Safe to run on two replicas at once, and to drop at any point.
    async fn clear_dissolved(&self, release: Release) -> Result<()> {
        while let Some(key) =
            self.database.tuple(sql!("SELECT conversation_key FROM dissolutions LIMIT 1")).await?
        {
            let step = |txn: Txn| async move {
                if clear_some(&txn, key, release).await? {
                    txn.defer(sql!("DELETE FROM dissolutions WHERE conversation_key = ?", key));
                }
                Ok(())
            };
            self.database.transaction(step).await?;
            fault_point!("dissolution.after_step");
            sleep(PAUSE).await;
        }
        Ok(())
    }
}

/// True if nothing is left.
async fn clear_some(txn: &Txn, key: ConversationKey, release: Release) -> Result<bool> {
    let index = txn.dialect().by_primary_key();
    let first_left = sql!(
        "SELECT user_key FROM members {index} WHERE conversation_key = ? ORDER BY user_key LIMIT 1 OFFSET {ROWS_PER_STEP}",
        key
    );
    let first_left: Option<i64> = txn.tuple(first_left).await?;
    txn.execute(sql!(
        "DELETE FROM members WHERE conversation_key = ? AND user_key < ?",
        key,
        first_left.unwrap_or(i64::MAX)
    ))
    .await?;
    Ok(release(txn, key, ROWS_PER_STEP).await? < ROWS_PER_STEP && first_left.is_none())
}

/// The members who were there when a group became this channel. A device of theirs that has been away since then
/// does not know of the channel, so it would not miss it from its list: it needs the event in its timeline.
async fn former_group_members(editing: &Editing<'_>) -> Result<Vec<UserKey>> {
    let (txn, key) = (&editing.txn, editing.members.key);
    let conversion =
        sql!("SELECT channel_since FROM conversations WHERE conversation_key = ? AND channel_since > 1", key);
    let Some(conversion) = txn.tuple::<Seq>(conversion).await? else { return Ok(Vec::new()) };
    let staying = sql!("SELECT user_key FROM members WHERE conversation_key = ? AND user_key IN (..)", key);
    txn.tuples(staying.among(recipients_of(txn, (key, conversion)).await?)).await
}
