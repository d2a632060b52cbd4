//! Checks logs and timelines against their heads and each other, a batch at a time, while both are written to.
//!
//! A head is read before its rows. Whatever it covers was committed with it, so a row that is missing is damage.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::{
    Journal, Place,
    entries::{self, Slot},
    rows::{COLUMNS, Edited, EventRow, JOIN_NAMES, MESSAGE, unpack_recipients},
};
use crate::{
    model::{
        CommitId, ConversationKey, Damage, Error, EventRef, EventType, Finding, Findings, Result, Seq,
        StoreFailure, UserKey, UserSeq,
    },
    platform::{Sql, sql},
};

const HEADS_PER_BATCH: usize = Sql::SETS_PER_STATEMENT;
const EVENTS_PER_BATCH: i64 = 256;
/// A batch of events ends with the one whose recipients take it past this.
const ENTRIES_PER_BATCH: usize = 4096;

/// A conversation and a `seq`, or a user and a `user_seq`. An audit goes on past it, and starts from zeros.
pub type AuditMark = (i64, i64);

/// An event that the audit has passed.
pub struct Audited {
    pub id: EventRef,
    pub kind: EventType,
    pub commit: CommitId,
    /// The message that it is about.
    pub message: Option<Seq>,
}

/// The names in SQL of the logs, or of the timelines.
struct Series {
    owners: &'static str,
    heads: &'static str,
    rows: &'static str,
    key: &'static str,
    number: &'static str,
    /// On a head's row: the numbers that its rows start past, and end with.
    span: &'static str,
}

const LOGS: Series = Series {
    owners: "conversations",
    heads: "conversation_heads",
    rows: "events",
    key: "conversation_key",
    number: "seq",
    span: "0, COALESCE(last_seq, 0)",
};
const TIMELINES: Series = Series {
    owners: "users",
    heads: "timeline_heads",
    rows: "timeline_blocks",
    key: "user_key",
    number: "through_seq",
    span: "COALESCE(expired, 0), COALESCE(head, 0)",
};

/// The rows that one batch expects to find.
struct Batch {
    /// Each is a key, and the numbers after and through which it goes.
    stretches: Vec<[i64; 3]>,
    end: AuditMark,
}

impl Batch {
    /// Each of `spans` is a key with its span. `None` if there are none.
    fn plan(spans: &[(i64, i64, i64)], from: AuditMark, mut room: i64) -> Option<Self> {
        let mut batch = Self { stretches: Vec::new(), end: (spans.last()?.0 + 1, 0) };
        for &(key, start, head) in spans {
            let after = if key == from.0 { start.max(from.1) } else { start };
            let through = head.min(after.saturating_add(room));
            batch.stretches.push([key, after, through]);
            if through < head {
                batch.end = (key, through);
                break;
            }
            room -= through.saturating_sub(after).max(0);
        }
        Some(batch)
    }

    /// The stretches that end at their heads.
    fn finished(&self) -> impl Iterator<Item = &[i64; 3]> {
        self.stretches.iter().filter(|[key, ..]| *key < self.end.0)
    }

    fn expected(&self) -> impl Iterator<Item = AuditMark> + use<> {
        let stretches = self.stretches.clone().into_iter();
        stretches.flat_map(|[key, after, through]| (after..through).map(move |before| (key, before + 1)))
    }
}

impl Journal {
    /// Checks the next events past `from`, and their recipients' entries. `None` once every log has been passed.
    pub async fn audit_logs(&self, from: AuditMark) -> Result<Option<(Findings, Vec<Audited>, AuditMark)>> {
        let Some(mut batch) = self.next_batch(&LOGS, from, EVENTS_PER_BATCH).await? else { return Ok(None) };
        let index = self.database.dialect().by_primary_key();
        // An unknown type may be a later version's, but a message's own row can have only one.
        let is_mistyped = format!("COALESCE(message_seq = seq AND type <> {MESSAGE}, 0)");
        let select =
            format!("SELECT conversation_key, seq, recipients, {is_mistyped} FROM events {index} WHERE (..)");
        let rows =
            Sql::for_any(select, "conversation_key = ? AND seq > ? AND seq <= ?", batch.stretches.clone());
        let rows: Vec<(i64, i64, Vec<u8>, i64)> = self.database.tuples(rows).await?;
        let rows: HashMap<_, _> = rows
            .into_iter()
            .map(|(key, seq, recipients, is_mistyped)| ((key, seq), (recipients, is_mistyped != 0)))
            .collect();

        let (mut findings, mut present, mut entries) = (Findings::default(), Vec::new(), Vec::new());
        for mark in batch.expected() {
            let place = place_of(mark);
            findings.checked += 1;
            match rows.get(&mark).map(|(packed, is_mistyped)| (unpack_recipients(packed), is_mistyped)) {
                None => findings.found.push(Damage::LogGap.in_log(place)),
                Some((Err(_), _) | (_, true)) => findings.found.push(Damage::EventUnreadable.in_log(place)),
                Some((Ok(recipients), false)) => {
                    present.push(place);
                    entries.extend(recipients.into_iter().map(|entry| (entry, place)));
                }
            }
            if entries.len() >= ENTRIES_PER_BATCH {
                batch.end = mark;
                break;
            }
        }
        let (events, unreadable) = self.read_or_name(&present).await?;
        findings.found.extend(unreadable.into_iter().map(|place| Damage::EventUnreadable.in_log(place)));
        let past_heads = self.past_heads(&LOGS, &batch).await?;
        findings.found.extend(past_heads.into_iter().map(|mark| Damage::LogPastHead.in_log(place_of(mark))));
        findings.found.extend(self.not_in_timelines(entries).await?);
        Ok(Some((findings, events, batch.end)))
    }

    /// Checks the next timeline entries past `from`. `None` once every timeline has been passed.
    pub async fn audit_timelines(&self, from: AuditMark) -> Result<Option<(Findings, AuditMark)>> {
        let Some(batch) = self.next_batch(&TIMELINES, from, ENTRIES_PER_BATCH as i64).await? else {
            return Ok(None);
        };
        let slots = Vec::from_iter(batch.expected().map(slot_of));
        let entries = entries::read(&self.database, &slots).await?;
        let times = entries::times(&self.database, &slots, &entries).await?;
        let mut found = Vec::new();
        for ((&slot, entry), time) in slots.iter().zip(entries).zip(times) {
            let damage = if entry.is_some() { Damage::TimelineDangling } else { Damage::TimelineGap };
            found.extend(time.is_none().then(|| damage.in_timeline(slot)));
        }
        let mut past_heads = self.past_heads(&TIMELINES, &batch).await?;
        past_heads.extend(self.tails_past_heads(&batch).await?);
        found.extend(past_heads.into_iter().map(|mark| Damage::TimelinePastHead.in_timeline(slot_of(mark))));
        let found = self.unless_expired(found).await?;
        Ok(Some((Findings { checked: slots.len(), found }, batch.end)))
    }

    async fn tails_past_heads(&self, batch: &Batch) -> Result<Vec<AuditMark>> {
        let heads = sql!("SELECT user_key, head, tail FROM timeline_heads WHERE user_key IN (..)");
        let heads: Vec<(i64, UserSeq, Vec<u8>)> = self
            .database
            .tuples(heads.among(Vec::from_iter(batch.finished().map(|[user, ..]| *user))))
            .await?;
        let past = |(user, head, tail): (_, _, Vec<u8>)| {
            Some(entries::tail_end(head, &tail)).filter(|end| *end > head).map(|end| (user, end.0))
        };
        Ok(heads.into_iter().filter_map(past).collect())
    }

    /// From the owners, so that a head which is missing counts as 0.
    async fn next_batch(&self, series: &Series, from: AuditMark, room: i64) -> Result<Option<Batch>> {
        let Series { owners, heads, key, span, .. } = series;
        let spans = sql!(
            "SELECT o.{key}, {span} FROM {owners} o LEFT JOIN {heads} h ON h.{key} = o.{key} \
             WHERE o.{key} >= ? ORDER BY o.{key} LIMIT {HEADS_PER_BATCH}",
            from.0
        );
        Ok(Batch::plan(&self.database.tuples(spans).await?, from, room))
    }

    /// The last row of each series that the batch finishes, if its head, read afterwards, does not cover it.
    async fn past_heads(&self, series: &Series, batch: &Batch) -> Result<Vec<AuditMark>> {
        let Series { heads, rows, key, number, span, .. } = series;
        let last = format!(
            "SELECT {key}, {number} FROM {rows} WHERE {key} = ? AND {number} > ? ORDER BY {number} DESC LIMIT 1"
        );
        let last = Sql::for_each(last, batch.finished().map(|&[key, _, head]| [key, head]).collect());
        let mut marks: Vec<AuditMark> = self.database.tuples(last).await?;
        let spans = sql!("SELECT {key}, {span} FROM {heads} WHERE {key} IN (..)")
            .among(marks.iter().map(|mark| mark.0));
        let spans: Vec<(i64, i64, i64)> = self.database.tuples(spans).await?;
        marks.retain(|&(key, number)| !spans.iter().any(|&(of, _, head)| of == key && number <= head));
        Ok(marks)
    }

    /// Reads events as a client's request would. One that is damaged fails them all, so then each is read alone.
    async fn read_or_name(&self, places: &[Place]) -> Result<(Vec<Audited>, Vec<Place>)> {
        let is_damage = |error: &Error| error.failure() == Some(StoreFailure::Fault);
        match self.read_whole(places).await {
            Err(error) if is_damage(&error) => {}
            outcome => return Ok((outcome?, Vec::new())),
        }
        let (mut sound, mut unreadable) = (Vec::new(), Vec::new());
        for &place in places {
            match self.read_whole(&[place]).await {
                Err(error) if is_damage(&error) => unreadable.push(place),
                outcome => sound.extend(outcome?),
            }
        }
        Ok((sound, unreadable))
    }

    async fn read_whole(&self, places: &[Place]) -> Result<Vec<Audited>> {
        #[derive(FromQueryResult)]
        struct Row {
            #[sea_orm(nested)]
            event: EventRow,
            commit_id: CommitId,
        }
        let query = sql!(
            "SELECT {COLUMNS}, e.commit_id FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)"
        );
        let mut rows: Vec<Row> = self.database.rows(query.among(places.to_vec())).await?;
        rows.sort_by_key(|row| row.event.place());
        let edited = Edited::read(&self.database, rows.iter().map(|row| &row.event)).await?;
        let audited = |Row { event, commit_id }| {
            let (message, event) = (event.message_seq, event.into_event(&edited)?);
            Ok(Audited { id: event.id, kind: event.kind, commit: commit_id, message })
        };
        rows.into_iter().map(audited).collect()
    }

    async fn not_in_timelines(&self, expected: Vec<(Slot, Place)>) -> Result<Vec<Finding>> {
        let stored =
            entries::read(&self.database, &Vec::from_iter(expected.iter().map(|(slot, _)| *slot))).await?;
        let missing = expected.into_iter().zip(stored).filter(|((_, event), stored)| *stored != Some(*event));
        let finding =
            |((slot, event), _)| Finding { entry: Some(slot), ..Damage::NotInTimeline.in_log(event) };
        self.unless_expired(missing.map(finding).collect()).await
    }

    /// Call after reading the rows, since retention may have run meanwhile.
    async fn unless_expired(&self, mut found: Vec<Finding>) -> Result<Vec<Finding>> {
        let users: BTreeSet<_> = found.iter().filter_map(|finding| Some(finding.entry?.0)).collect();
        let query = sql!("SELECT user_key, expired FROM timeline_heads WHERE user_key IN (..)").among(users);
        let expired: BTreeMap<UserKey, UserSeq> = self.database.tuples(query).await?.into_iter().collect();
        found.retain(|finding| {
            finding.entry.is_some_and(|(user, user_seq)| Some(&user_seq) > expired.get(&user))
        });
        Ok(found)
    }
}

fn place_of((conversation, seq): AuditMark) -> Place {
    (ConversationKey(conversation), Seq(seq))
}

fn slot_of((user, user_seq): AuditMark) -> Slot {
    (UserKey(user), UserSeq(user_seq))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_of_any_size_cover_each_row_once() {
        let spans = [(1, 0, 3), (2, 5, 5), (4, 2, 6), (5, 0, 1)];
        for room in 1..10 {
            let (mut from, mut rows) = ((0, 0), Vec::new());
            loop {
                let ahead: Vec<_> = spans.into_iter().filter(|span| span.0 >= from.0).take(3).collect();
                let Some(batch) = Batch::plan(&ahead, from, room) else { break };
                assert!(batch.expected().count() as i64 <= room);
                rows.extend(batch.expected());
                from = batch.end;
            }
            assert_eq!(rows, [(1, 1), (1, 2), (1, 3), (4, 3), (4, 4), (4, 5), (4, 6), (5, 1)]);
        }
    }
}
