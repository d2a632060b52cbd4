//! Dissolves a conversation of any size in one short transaction.
//!
//! What does not fit in it is cleared away afterwards. Until then the conversation is listed in `dissolutions`,
//! and readers pass over its leftover members and files.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use tokio::time::sleep;

use crate::{
    cluster::{FeatureGate, ResumableTask, TaskLease},
    journal::recipients_of,
    membership::{
        budgets::Charge,
        editor::{ChangeData, Editing, Editor},
    },
    model::{Caller, ConversationId, ConversationKey, EventType, Result, Role, Seq, Timestamp, UserKey},
    platform::{Database, Txn, fault_point, select_among, sql},
    schema::{conversation, dissolution, member},
};

/// Of members, and again of files.
const ROWS_PER_STEP: usize = 2000;
const DISSOLUTIONS_PER_PASS: u64 = 10_000;
/// Between two steps, which leaves the database to sends.
const PAUSE: Duration = Duration::from_millis(20);
/// Replicas below it would take leftover members for real ones.
const FEATURE_LEVEL: i64 = 3;

/// Lets go of up to so many of a conversation's files, and returns how many.
pub type ReleaseFiles = for<'t> fn(&'t Txn, ConversationKey, usize) -> BoxFuture<'t, Result<usize>>;

pub struct Dissolver {
    pub database: Database,
    pub editor: Arc<Editor>,
    pub features: Arc<FeatureGate>,
    /// The files go too, since nobody could ever read them again.
    pub release_files: ReleaseFiles,
}

impl Dissolver {
    /// The log stays and the id stays taken. The pair of a direct conversation may start a new one.
    pub async fn dissolve(&self, caller: &Caller, id: &ConversationId) -> Result<()> {
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.require(Role::Owner, "only the owner may dissolve the conversation")?;
                editing.charge(Charge::UserOnly, 0)?;
                let txn = &editing.txn;
                let key = editing.members.key;
                let told = former_group_members(&editing).await?;
                let dissolved = conversation::ActiveModel {
                    dissolved_at: Set(Some(Timestamp::now())),
                    member_count: Set(0),
                    pair_low: Set(None),
                    pair_high: Set(None),
                    ..Default::default()
                };
                editing.update_row(dissolved).await?;
                if !editing.members.is_channel() {
                    // A group's size is limited, and the event writes a row for each member anyway.
                    member::Entity::delete_many()
                        .filter(member::Column::ConversationKey.eq(key))
                        .exec(txn)
                        .await?;
                }
                if !clear_some(txn, key, self.release_files).await? {
                    self.features.require(FEATURE_LEVEL, "dissolving a conversation of this size")?;
                    txn.defer(dissolution::Entity::insert(dissolution::ActiveModel {
                        conversation_key: Set(key),
                    }));
                }
                let data = ChangeData::Conversation { conversation: &editing.conversation };
                let change = data.change(EventType::ConversationDissolved);
                editing.record(change, &told).await
            })
            .await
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

/// True if nothing is left.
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

/// The members who were there when a group became this channel. A device of theirs that has been away since then
/// does not know of the channel, so it would not miss it from its list: it needs the event in its timeline.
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
