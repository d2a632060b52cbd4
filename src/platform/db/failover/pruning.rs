//! Carries commit counters over an in-process restart, and deletes idle counters.

use std::time::Duration;

use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use crate::{
    model::{Result, Timestamp},
    platform::db::{
        database::Database,
        sql::{ROWS_PER_STATEMENT, key_lists},
        state::StateKey,
        txn::Txn,
    },
    schema::{commit_counter, replica},
};

/// A counter that has not been updated for this long is deleted.
const IDLE_COUNTER_KEPT: Duration = Duration::from_secs(3600);

/// Lets a replica that restarts in the same epoch detect a loss of its earlier commits.
pub fn inherit_commit_counters(database: &Database, earlier: &Database) {
    database.counters.inherit(&earlier.counters);
}

/// Deletes the idle counters of this replica and of replicas that are no longer registered. Other replicas prune their
/// own, since only a replica's own clock tells which counters it may still use.
pub async fn prune_commit_counters(database: &Database) -> Result<()> {
    let before = Timestamp::now().minus(IDLE_COUNTER_KEPT);
    let is_idle = || commit_counter::Column::CommittedAt.lt(before);
    loop {
        let registered =
            replica::Entity::find().select_only().column(replica::Column::ReplicaId).into_query();
        let is_ours_to_delete = Condition::any()
            .add(commit_counter::Column::ReplicaId.eq(database.counters.owner.get().cloned()))
            .add(commit_counter::Column::ReplicaId.not_in_subquery(registered));
        let idle = commit_counter::Entity::find().filter(is_idle()).filter(is_ours_to_delete);
        let idle = &idle.limit(ROWS_PER_STATEMENT as u64).all(database).await?;
        if idle.is_empty() {
            return Ok(());
        }
        let prune = |txn: Txn| async move {
            StateKey::PrunedBefore.raise(&txn, before.millis()).await?;
            for ids in key_lists(idle.iter().map(|counter| counter.counter_id)) {
                let delete = commit_counter::Entity::delete_many().filter(is_idle());
                txn.defer(delete.filter(commit_counter::Column::CounterId.is_in(ids)));
            }
            Ok(())
        };
        database.transaction(prune).await?;
    }
}
