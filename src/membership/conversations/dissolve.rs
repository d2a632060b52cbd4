//! Dissolves (deletes) or purges a conversation of any size in one short transaction.
//!
//! A large channel's members, or a large number of files, do not fit in one transaction, so a background task deletes
//! the rest. Until it finishes, the conversation is listed in `dissolutions`. The cost is that every read of `members`
//! or `files` must either join the conversation or exclude the conversations in that table.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use tokio::time::sleep;

use super::metadata_index::index_metadata;
use crate::{
    actions::KeyUse,
    cluster::{FeatureGate, ResumableTask, TENANTS_AND_RETENTION, TaskLease},
    journal::{expire_through, recipients_of},
    membership::{
        budgets::Charge,
        directory_index::remove_from_directory,
        editor::{ChangeData, Editing, Editor},
    },
    model::{
        ActionKind, Caller, Conversation, ConversationId, ConversationKey, EventType, JoinRule, Metadata,
        Result, Role, Seq, Timestamp, UserKey,
    },
    outbox::Staged,
    platform::{Database, Txn, fault_point, select_among, sql},
    schema::{conversation, dissolution, member},
};

/// The most members, and separately the most files, that one step removes.
const ROWS_PER_STEP: usize = 2000;
const DISSOLUTIONS_PER_PASS: u64 = 10_000;
/// The pause between steps, which gives sends a turn at the database.
const PAUSE: Duration = Duration::from_millis(20);
/// Replicas below this feature level would treat leftover members as real ones.
const FEATURE_LEVEL: i64 = 3;

/// Marks up to the given number of a conversation's files for deletion, and returns how many it marked.
pub type ReleaseFiles = for<'t> fn(&'t Txn, ConversationKey, usize) -> BoxFuture<'t, Result<usize>>;

pub struct Dissolver {
    pub database: Database,
    pub editor: Arc<Editor>,
    pub features: Arc<FeatureGate>,
    /// The conversation's files are deleted too, since nobody could read them again.
    pub release_files: ReleaseFiles,
}

impl Dissolver {
    /// Dissolves the conversation. Its log is kept and its id cannot be reused. The two users of a direct conversation
    /// may start a new one.
    pub async fn dissolve(&self, caller: &Caller, id: &ConversationId) -> Result<()> {
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.require(Role::Owner, "only the owner may dissolve the conversation")?;
                editing.charge(Charge::UserOnly, 0)?;
                self.take_apart(editing).await
            })
            .await
    }

    /// Dissolves the conversation if it is not dissolved yet, and expires all its messages. Retention then deletes their
    /// content, and the names and metadata that the conversation has had. Safe to repeat.
    pub async fn purge(&self, key_use: &KeyUse, id: &ConversationId) -> Result<()> {
        self.features.require(TENANTS_AND_RETENTION, "purging a conversation")?;
        self.editor
            .edit_even_if_dissolved(id, &[], |mut editing| async move {
                let key = editing.members.key;
                key_use.action(ActionKind::Purge).in_conversation(Some(id.clone())).write(&editing.txn);
                let Conversation { name, description, avatar_url, metadata, .. } = &mut editing.conversation;
                (*name, *description, *avatar_url, *metadata) = Default::default();
                let purged = conversation::ActiveModel {
                    purged_at: Set(Some(Timestamp::now())),
                    name: Set(None),
                    description: Set(None),
                    avatar_url: Set(None),
                    metadata: Set(Metadata::default()),
                    client_id: Set(None),
                    ..Default::default()
                };
                editing.update_row(purged).await?;
                // Members need no `history.expired`, since the conversation ends for them.
                expire_through(&editing.txn, (key, Seq(editing.heads.next_seq(key).0 - 1)), true).await?;
                if editing.members.is_dissolved() {
                    Ok(Staged::default())
                } else {
                    self.take_apart(editing).await
                }
            })
            .await
    }

    async fn take_apart(&self, editing: Editing<'_>) -> Result<Staged> {
        let txn = &editing.txn;
        let key = editing.members.key;
        let told = former_group_members(&editing).await?;
        let dissolved = conversation::ActiveModel {
            dissolved_at: Set(Some(Timestamp::now())),
            member_count: Set(0),
            join_rule: Set(JoinRule::Invite),
            pair_low: Set(None),
            pair_high: Set(None),
            ..Default::default()
        };
        editing.update_row(dissolved).await?;
        index_metadata(txn, key, Vec::new());
        remove_from_directory(txn, key);
        if !editing.members.is_channel() {
            // Deleting all members at once is affordable: a group's size is limited, and the event writes a row for each
            // member anyway.
            member::Entity::delete_many().filter(member::Column::ConversationKey.eq(key)).exec(txn).await?;
        }
        if !clear_some(txn, key, self.release_files).await? {
            self.features.require(FEATURE_LEVEL, "dissolving a conversation of this size")?;
            txn.defer(dissolution::Entity::insert(dissolution::ActiveModel { conversation_key: Set(key) }));
        }
        let change = ChangeData::Conversation { conversation: &editing.conversation }
            .change(EventType::ConversationDissolved);
        editing.record(change, &told).await
    }
}

#[async_trait]
impl ResumableTask for Dissolver {
    const NAME: &str = "dissolutions";
    type Work = ConversationKey;

    async fn pending(&self) -> Result<Vec<ConversationKey>> {
        Ok(dissolution::Entity::find().limit(DISSOLUTIONS_PER_PASS).into_tuple().all(&self.database).await?)
    }

    async fn resume(&self, &key: &ConversationKey, lease: &TaskLease<'_>) -> Result<()> {
        let step = |txn: Txn| async move {
            let is_done = clear_some(&txn, key, self.release_files).await?;
            if is_done {
                txn.defer(
                    dissolution::Entity::delete_many().filter(dissolution::Column::ConversationKey.eq(key)),
                );
            }
            Ok(is_done)
        };
        loop {
            let is_done = self.database.transaction(step).await?;
            fault_point!("dissolution.after_step");
            sleep(PAUSE).await;
            if is_done {
                return Ok(());
            }
            lease.renew().await?;
        }
    }
}

/// Removes one step's worth of members and files. Returns true if none are left.
async fn clear_some(txn: &Txn, key: ConversationKey, release: ReleaseFiles) -> Result<bool> {
    let index = txn.dialect().by_primary_key();
    let first_left = sql!(
        "SELECT user_key FROM members {index} WHERE conversation_key = ? ORDER BY user_key LIMIT 1 OFFSET {ROWS_PER_STEP}",
        key
    );
    let first_left: Option<i64> = txn.tuple(first_left).await?;
    let some = member::Entity::delete_many().filter(member::Column::ConversationKey.eq(key));
    some.filter(member::Column::UserKey.lt(first_left.unwrap_or(i64::MAX))).exec(txn).await?;
    Ok(release(txn, key, ROWS_PER_STEP).await? < ROWS_PER_STEP && first_left.is_none())
}

/// Returns the members who were present when this channel was converted from a group. A device that has been offline
/// since then does not know that it is a channel, and would not notice it missing from the list of channels. So these
/// users need the event in their timelines.
async fn former_group_members(editing: &Editing<'_>) -> Result<Vec<UserKey>> {
    let txn = &editing.txn;
    let key = editing.members.key;
    let row = conversation::Entity::find_by_id(key).one(txn).await?;
    let conversion = row.and_then(|row| row.channel_since).filter(|since| *since > Seq(1));
    let Some(conversion) = conversion else { return Ok(Vec::new()) };
    let among = |users| {
        member::Entity::find()
            .select_only()
            .column(member::Column::UserKey)
            .filter(member::Column::ConversationKey.eq(key))
            .filter(member::Column::UserKey.is_in(users))
            .into_tuple()
            .all(txn)
    };
    select_among(recipients_of(txn, (key, conversion)).await?, among).await
}
