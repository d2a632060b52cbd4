//! Deletes the content of announced messages, a few at a time, with their files, reports and search terms.

use std::sync::Arc;

use parking_lot::Mutex;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::{
    files::release_files_at,
    journal::{
        DeletableMessage, ReactionScan, ReactionScans, blank_conversation_events, deletable_messages,
        delete_content, delete_reactions,
    },
    model::{LogPosition, Result, Seq},
    moderation::delete_reports_on,
    platform::{Database, StateKey, Txn, fault_point, sql},
    schema::{deletion, expiry},
    search::Indexer,
    telemetry::metric,
};

/// About the size of a busy writer's batch, so that a send which waits behind one takes twice as long at most.
const EVENTS_PER_COMMIT: usize = 32;

pub struct Deleter {
    pub database: Database,
    pub indexer: Arc<Indexer>,
    /// The scans of the ranges that the last batch worked on.
    pub reaction_scans: Mutex<ReactionScans>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Ttl,
    Age,
    Purge,
}

impl Deleter {
    /// Deletes some of the announced messages that had a time to live. Returns false if there were none.
    pub(super) async fn delete_ended(&self) -> Result<bool> {
        let ended = expiry::Entity::find()
            .filter(expiry::Column::Announced.eq(true))
            .order_by_asc(expiry::Column::ExpiresAt);
        let ended = ended.limit(EVENTS_PER_COMMIT as u64).all(&self.database).await?;
        let ended = Vec::from_iter(ended.iter().map(|row| (row.conversation_key, row.expires_at, row.seq)));
        let events = ended.iter().map(|&(conversation, _, seq)| (conversation, seq)).collect();
        let finish = |txn: &Txn| {
            txn.defer(
                sql!("DELETE FROM expiries WHERE (conversation_key, expires_at, seq) IN (..)")
                    .among(ended.clone()),
            );
        };
        self.delete(events, Cause::Ttl, &mut ReactionScans::new(), finish).await
    }

    /// Deletes the next few events of the oldest ranges in `deletions`, which share the batch. Purges have a batch of
    /// their own, so that they do not wait behind a backlog of old messages. Returns false if there were none.
    pub(super) async fn delete_ranges(&self) -> Result<bool> {
        let earlier_scans = std::mem::take(&mut *self.reaction_scans.lock());
        let mut scans = ReactionScans::new();
        for (is_purge, cause) in [(true, Cause::Purge), (false, Cause::Age)] {
            let oldest = deletion::Entity::find().filter(deletion::Column::IsPurge.eq(is_purge));
            let oldest = oldest.order_by_asc(deletion::Column::CreatedAt).limit(EVENTS_PER_COMMIT as u64 / 2);
            let ranges = oldest.all(&self.database).await?;
            for range in &ranges {
                let earlier = earlier_scans
                    .get(&range.conversation_key)
                    .filter(|scan| scan.expired_seq == range.through_seq);
                let fresh = ReactionScan { expired_seq: range.through_seq, ..Default::default() };
                scans.insert(range.conversation_key, earlier.copied().unwrap_or(fresh));
            }
            let share = (EVENTS_PER_COMMIT / ranges.len().max(1)) as i64;
            let end_of = |range: &deletion::Model| range.through_seq.0.min(range.after_seq.0 + share);
            let events = ranges.iter().flat_map(|range| {
                (range.after_seq.0 + 1..=end_of(range)).map(|seq| (range.conversation_key, Seq(seq)))
            });
            let finish = |txn: &Txn| {
                for range in &ranges {
                    // A purge that came meanwhile has restarted the range, and must not be moved on.
                    txn.defer(sql!(
                        "UPDATE deletions SET after_seq = ? WHERE conversation_key = ? AND after_seq = ? AND is_purge = ?",
                        end_of(range),
                        range.conversation_key,
                        range.after_seq,
                        is_purge
                    ));
                }
                let finished =
                    sql!("DELETE FROM deletions WHERE after_seq >= through_seq AND conversation_key IN (..)");
                txn.defer(finished.among(ranges.iter().map(|range| range.conversation_key)));
            };
            self.delete(events.collect(), cause, &mut scans, finish).await?;
        }
        let has_deleted = !scans.is_empty();
        *self.reaction_scans.lock() = scans;
        Ok(has_deleted)
    }

    /// `finish` records the progress. It commits with the deletion, or if the search index is a service of its own,
    /// once that has dropped the messages too. Returns false if there are no events.
    async fn delete(
        &self,
        events: Vec<LogPosition>,
        cause: Cause,
        scans: &mut ReactionScans,
        finish: impl Fn(&Txn),
    ) -> Result<bool> {
        if events.is_empty() {
            return Ok(false);
        }
        let (events, finish) = (&events, &finish);
        let messages = deletable_messages(&self.database, events.clone()).await?;
        delete_reactions(&self.database, &messages, scans).await?;
        delete_reports_on(&self.database, &Vec::from_iter(messages.iter().map(DeletableMessage::position)))
            .await?;
        fault_point!("retention.before_delete");
        let is_purge = cause == Cause::Purge;
        // A purge also takes the digest that a message kept when it expired.
        let remaining = &Vec::from_iter(messages.iter().filter(|message| is_purge || !message.is_deleted));
        let documents = || Vec::from_iter(messages.iter().map(DeletableMessage::blank_document));
        let delete = |txn: Txn| async move {
            delete_content(&txn, remaining, is_purge).await?;
            remaining
                .iter()
                .filter(|message| message.has_files)
                .for_each(|message| release_files_at(&txn, message.position()));
            self.indexer.blank_in_database(&txn, documents());
            if is_purge {
                blank_conversation_events(&txn, events.clone()).await?;
            }
            StateKey::DeletedContent.set(&txn, 1);
            if !self.indexer.has_service() {
                finish(&txn);
            }
            Ok(())
        };
        self.database.transaction(delete).await?;
        let label = match cause {
            Cause::Ttl => "ttl",
            Cause::Age => "age",
            Cause::Purge => "purge",
        };
        metric::DELETED.add_to([label], messages.iter().filter(|message| !message.is_deleted).count());
        fault_point!("retention.after_delete");
        if self.indexer.has_service() {
            self.indexer.blank_in_service(documents()).await?;
            let finish = |txn: Txn| async move {
                finish(&txn);
                Ok(())
            };
            self.database.transaction(finish).await?;
        }
        Ok(true)
    }
}
