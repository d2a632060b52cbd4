//! Timeline retention: deletes the oldest entries. Conversation logs keep all their rows.

use std::time::Duration;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Set};

use super::{
    entries::{entry_times, positions_between, read_entries},
    page::kept_range,
};
use crate::{
    model::{Result, Timestamp, UserKey, UserSeq},
    platform::{Database, Txn},
    schema::{hidden_message, private_event, timeline_block, timeline_head},
};

const USERS_PER_SCAN: i64 = 500;
/// Small enough that a send never waits long behind one deletion.
const ENTRIES_PER_DELETE: i64 = 1000;

/// Expires the entries that are older than `kept`. It scans every user's head, because an index on time would slow
/// every send.
pub async fn shorten_timelines(database: &Database, kept: Duration) -> Result<()> {
    let cutoff = Timestamp::now().minus(kept);
    // Let entries run over by a thirtieth of `kept` (a day by default), so that an active user costs one commit in that
    // time instead of one on every pass.
    let overdue = cutoff.minus(kept / 30);
    let mut after = UserKey::SYSTEM;
    loop {
        let heads = timeline_head::Entity::find()
            .filter(timeline_head::Column::UserKey.gt(after))
            .order_by_asc(timeline_head::Column::UserKey)
            .limit(USERS_PER_SCAN as u64);
        let heads = heads.all(database).await?;
        let Some(last) = heads.last() else { return Ok(()) };
        after = last.user_key;
        for timeline_head::Model { user_key, mut expired, head, mut kept_since, .. } in heads {
            while kept_since < overdue && expired < head {
                let through = head.min(expired.plus(ENTRIES_PER_DELETE));
                (expired, kept_since) = shorten(database, user_key, expired, through, cutoff).await?;
            }
        }
    }
}

/// Deletes the user's timeline entries, private events and hidden-message records. Their `user_seq` is not reset.
pub async fn erase_timeline(database: &Database, user: UserKey) -> Result<()> {
    let (mut expired, head) = kept_range(database, user).await?.into_inner();
    while expired < head {
        let through = head.min(expired.plus(ENTRIES_PER_DELETE));
        (expired, _) = shorten(database, user, expired, through, Timestamp::from_millis(i64::MAX)).await?;
    }
    database.delete_rows_of(user, hidden_message::Entity).await
}

/// Expires the entries in `(after, through]` up to the first that is not older than `cutoff`, so it removes only a
/// prefix even if replicas' clocks disagreed. Returns the new `expired` and `kept_since`.
async fn shorten(
    database: &Database,
    user: UserKey,
    after: UserSeq,
    through: UserSeq,
    cutoff: Timestamp,
) -> Result<(UserSeq, Timestamp)> {
    let slots = positions_between(user, after, through);
    let entries = read_entries(database, &slots).await?;
    let times = entry_times(database, &slots, &entries).await?;
    // An entry that is damaged has no time, and counts as old.
    let old = times.iter().take_while(|at| **at < Some(cutoff)).count();
    let expired = after.plus(old as i64);
    let kept_since = times[..times.len().min(old + 1)]
        .iter()
        .flatten()
        .max()
        .copied()
        .unwrap_or(Timestamp::from_millis(0));
    let delete = |txn: Txn| async move {
        let blocks = timeline_block::Entity::delete_many().filter(timeline_block::Column::UserKey.eq(user));
        blocks.filter(timeline_block::Column::ThroughSeq.lte(expired)).exec(&txn).await?;
        let private = private_event::Entity::delete_many().filter(private_event::Column::UserKey.eq(user));
        private.filter(private_event::Column::UserSeq.lte(expired)).exec(&txn).await?;
        // Update the head last to hold its lock briefly, since sends to this user wait for that row.
        let head = timeline_head::Entity::update_many()
            .set(timeline_head::ActiveModel {
                expired: Set(expired),
                kept_since: Set(kept_since),
                ..Default::default()
            })
            .filter(timeline_head::Column::UserKey.eq(user))
            .filter(timeline_head::Column::Expired.lte(expired));
        Ok(head.exec(&txn).await?)
    };
    database.transaction(delete).await.map(|_| (expired, kept_since))
}
