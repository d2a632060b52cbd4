//! Checks logs and timelines against their heads and against each other, in batches, while the server is running.
//!
//! The audit takes no snapshot, because a long read transaction would hold back SQLite's WAL checkpoints and MySQL's
//! purge. Instead it relies on everything that it compares only moving forwards, and reads each pair in the order in
//! which concurrent writes cannot cause a false alarm. For example, it reads a head before the rows that the head
//! covers. Those rows committed with the head, so a missing one is damage.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sea_orm::FromQueryResult;
use serde::{Deserialize, Serialize};

use crate::{
    journal::{
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES, MESSAGE, unpack_recipients},
        timeline::{entry_times, read_entries, read_timeline_heads, tail_end},
    },
    model::{
        CommitId, ConversationKey, Damage, Error, EventType, Finding, Findings, LogPosition, Result, Seq,
        StoreFailure, TimelinePosition, UrlSigner, UserKey, UserSeq,
    },
    platform::{Conn, Sql, sql},
    schema::timeline_head,
};

const HEADS_PER_BATCH: usize = Sql::SETS_PER_STATEMENT;
const EVENTS_PER_BATCH: i64 = 256;
/// The limit on timeline entries per batch. A batch of events ends with the event whose recipients reach it.
const ENTRIES_PER_BATCH: usize = 4096;

/// An audit's progress: a conversation's key and a `seq`, or a user's key and a `user_seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AuditCursor {
    key: i64,
    number: i64,
}

/// The sequence numbers in `(after, through]` of one log or one timeline.
#[derive(Clone, Copy, Debug, PartialEq, FromQueryResult)]
struct NumberRange {
    key: i64,
    after: i64,
    through: i64,
}

/// An event that the audit has read and found intact.
pub struct Audited {
    pub position: LogPosition,
    pub kind: EventType,
    pub commit: CommitId,
    /// The message that the event is about.
    pub message: Option<Seq>,
}

/// The table and column names of either logs or timelines, so that both can share the same queries.
struct Series {
    owners: &'static str,
    heads: &'static str,
    rows: &'static str,
    key: &'static str,
    number: &'static str,
    /// SQL that selects a head's range of sequence numbers as `after` and `through`.
    span: &'static str,
}

const LOGS: Series = Series {
    owners: "conversations",
    heads: "conversation_heads",
    rows: "events",
    key: "conversation_key",
    number: "seq",
    span: "0 AS `after`, COALESCE(last_seq, 0) AS through",
};
const TIMELINES: Series = Series {
    owners: "users",
    heads: "timeline_heads",
    rows: "timeline_blocks",
    key: "user_key",
    number: "through_seq",
    span: "COALESCE(expired, 0) AS `after`, COALESCE(head, 0) AS through",
};

/// The rows that one batch expects to find.
struct AuditBatch {
    ranges: Vec<NumberRange>,
    end: AuditCursor,
}

impl AuditBatch {
    /// Plans a batch of up to `room` sequence numbers after `from`. `wholes` has the full range of each log or
    /// timeline. Returns `None` if `wholes` is empty.
    fn plan(wholes: &[NumberRange], from: AuditCursor, mut room: i64) -> Option<Self> {
        let mut batch =
            Self { ranges: Vec::new(), end: AuditCursor { key: wholes.last()?.key + 1, number: 0 } };
        for &NumberRange { key, after: start, through: head } in wholes {
            let after = if key == from.key { start.max(from.number) } else { start };
            let through = head.min(after.saturating_add(room));
            batch.ranges.push(NumberRange { key, after, through });
            if through < head {
                batch.end = AuditCursor { key, number: through };
                break;
            }
            room -= through.saturating_sub(after).max(0);
        }
        Some(batch)
    }

    /// The ranges that reach the head of their log or timeline in this batch.
    fn finished(&self) -> impl Iterator<Item = &NumberRange> {
        self.ranges.iter().filter(|range| range.key < self.end.key)
    }

    fn expected(&self) -> impl Iterator<Item = AuditCursor> + use<> {
        let marks = |NumberRange { key, after, through }| {
            (after..through).map(move |before| AuditCursor { key, number: before + 1 })
        };
        self.ranges.clone().into_iter().flat_map(marks)
    }
}

/// Checks the next batch of events after `from`, and their recipients' timeline entries. Returns `None` once every log
/// has been checked.
pub async fn audit_logs(
    conn: &Conn,
    signer: &UrlSigner,
    from: AuditCursor,
) -> Result<Option<(Findings, Vec<Audited>, AuditCursor)>> {
    let Some(mut batch) = next_batch(conn, &LOGS, from, EVENTS_PER_BATCH).await? else { return Ok(None) };
    let index = conn.dialect().by_primary_key();
    // An unknown type is not damage in general, since a later version may have written it. But the row that holds a
    // message must be `message.created`.
    let is_mistyped = format!("COALESCE(message_seq = seq AND ABS(type) <> {MESSAGE}, 0)");
    let select =
        format!("SELECT conversation_key, seq, recipients, {is_mistyped} FROM events {index} WHERE (..)");
    let rows = Sql::for_any(
        select,
        "conversation_key = ? AND seq > ? AND seq <= ?",
        batch.ranges.iter().map(|range| [range.key, range.after, range.through]).collect(),
    );
    let rows: Vec<(ConversationKey, Seq, Vec<u8>, i64)> = conn.tuples(rows).await?;
    let rows: HashMap<_, _> = rows
        .into_iter()
        .map(|(key, seq, recipients, is_mistyped)| ((key, seq), (recipients, is_mistyped != 0)))
        .collect();

    let mut findings = Findings::default();
    let mut present = Vec::new();
    let mut entries = Vec::new();
    for mark in batch.expected() {
        let position = position_of(mark);
        findings.checked += 1;
        match rows.get(&position).map(|(packed, is_mistyped)| (unpack_recipients(packed), is_mistyped)) {
            None => findings.found.push(Damage::LogGap.in_log(position)),
            Some((Err(_), _) | (_, true)) => findings.found.push(Damage::EventUnreadable.in_log(position)),
            Some((Ok(recipients), false)) => {
                present.push(position);
                entries.extend(recipients.into_iter().map(|entry| (entry, position)));
            }
        }
        if entries.len() >= ENTRIES_PER_BATCH {
            batch.end = mark;
            break;
        }
    }
    let (events, unreadable) = read_or_find_damaged(conn, signer, &present).await?;
    findings.found.extend(unreadable.into_iter().map(|position| Damage::EventUnreadable.in_log(position)));
    let past_heads = past_heads(conn, &LOGS, &batch).await?;
    findings.found.extend(past_heads.into_iter().map(|mark| Damage::LogPastHead.in_log(position_of(mark))));
    findings.found.extend(not_in_timelines(conn, entries).await?);
    Ok(Some((findings, events, batch.end)))
}

/// Checks the next batch of timeline entries after `from`. Returns `None` once every timeline has been checked.
pub async fn audit_timelines(conn: &Conn, from: AuditCursor) -> Result<Option<(Findings, AuditCursor)>> {
    let Some(batch) = next_batch(conn, &TIMELINES, from, ENTRIES_PER_BATCH as i64).await? else {
        return Ok(None);
    };
    let slots = Vec::from_iter(batch.expected().map(timeline_position_of));
    let entries = read_entries(conn, &slots).await?;
    let times = entry_times(conn, &slots, &entries).await?;
    let mut found = Vec::new();
    for ((&slot, entry), time) in slots.iter().zip(entries).zip(times) {
        let damage = if entry.is_some() { Damage::TimelineDangling } else { Damage::TimelineGap };
        found.extend(time.is_none().then(|| damage.in_timeline(slot)));
    }
    let mut past_heads = past_heads(conn, &TIMELINES, &batch).await?;
    past_heads.extend(tails_past_heads(conn, &batch).await?);
    found.extend(
        past_heads.into_iter().map(|mark| Damage::TimelinePastHead.in_timeline(timeline_position_of(mark))),
    );
    let found = unless_expired(conn, found).await?;
    Ok(Some((Findings { checked: slots.len(), found }, batch.end)))
}

async fn tails_past_heads(conn: &Conn, batch: &AuditBatch) -> Result<Vec<AuditCursor>> {
    let heads = read_timeline_heads(conn, batch.finished().map(|range| UserKey(range.key)).collect()).await?;
    let past = |row: timeline_head::Model| {
        let end = tail_end(row.head, &row.tail);
        (end > row.head).then_some(AuditCursor { key: row.user_key.0, number: end.0 })
    };
    Ok(heads.into_iter().filter_map(past).collect())
}

/// Plans the next batch. The query starts from `conversations` or `users`, so that a missing head row counts as a head
/// of 0 instead of being skipped.
async fn next_batch(
    conn: &Conn,
    series: &Series,
    from: AuditCursor,
    room: i64,
) -> Result<Option<AuditBatch>> {
    let Series { owners, heads, key, span, .. } = series;
    let spans = sql!(
        "SELECT o.{key} AS `key`, {span} FROM {owners} o LEFT JOIN {heads} h ON h.{key} = o.{key} \
         WHERE o.{key} >= ? ORDER BY o.{key} LIMIT {HEADS_PER_BATCH}",
        from.key
    );
    Ok(AuditBatch::plan(&conn.rows(spans).await?, from, room))
}

/// Finds rows beyond the head of each log or timeline that the batch finishes, and returns the last such row of each.
/// The heads are read again after the rows, so a concurrent append is not reported.
async fn past_heads(conn: &Conn, series: &Series, batch: &AuditBatch) -> Result<Vec<AuditCursor>> {
    let Series { heads, rows, key, number, span, .. } = series;
    let last = format!(
        "SELECT {key}, {number} FROM {rows} WHERE {key} = ? AND {number} > ? ORDER BY {number} DESC LIMIT 1"
    );
    let last = Sql::for_each(last, batch.finished().map(|range| [range.key, range.through]).collect());
    let mut marks =
        Vec::from_iter(conn.tuples(last).await?.into_iter().map(|(key, number)| AuditCursor { key, number }));
    let spans = sql!("SELECT {key} AS `key`, {span} FROM {heads} WHERE {key} IN (..)")
        .among(marks.iter().map(|mark| mark.key));
    let spans: Vec<NumberRange> = conn.rows(spans).await?;
    marks.retain(|mark| !spans.iter().any(|span| span.key == mark.key && mark.number <= span.through));
    Ok(marks)
}

/// Decodes events as a client's request would, and returns the intact events and the positions of the damaged ones. One
/// damaged event fails the whole read, so after a failure each event is read separately.
async fn read_or_find_damaged(
    conn: &Conn,
    signer: &UrlSigner,
    positions: &[LogPosition],
) -> Result<(Vec<Audited>, Vec<LogPosition>)> {
    let is_damage = |error: &Error| error.failure() == Some(StoreFailure::Fault);
    match read_whole(conn, signer, positions).await {
        Err(error) if is_damage(&error) => {}
        outcome => return Ok((outcome?, Vec::new())),
    }
    let mut sound = Vec::new();
    let mut unreadable = Vec::new();
    for &position in positions {
        match read_whole(conn, signer, &[position]).await {
            Err(error) if is_damage(&error) => unreadable.push(position),
            outcome => sound.extend(outcome?),
        }
    }
    Ok((sound, unreadable))
}

async fn read_whole(conn: &Conn, signer: &UrlSigner, positions: &[LogPosition]) -> Result<Vec<Audited>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        commit_id: CommitId,
    }
    let query = sql!(
        "SELECT {COLUMNS}, e.commit_id FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let mut rows: Vec<Row> = conn.rows(query.among(positions.to_vec())).await?;
    rows.sort_by_key(|row| row.event.position());
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    let audited = |Row { event, commit_id }| {
        let position = event.position();
        let message = event.message_seq;
        Ok(Audited { position, kind: event.into_event(&edited, signer)?.kind, commit: commit_id, message })
    };
    rows.into_iter().map(audited).collect()
}

async fn not_in_timelines(
    conn: &Conn,
    expected: Vec<(TimelinePosition, LogPosition)>,
) -> Result<Vec<Finding>> {
    let stored = read_entries(conn, &Vec::from_iter(expected.iter().map(|(slot, _)| *slot))).await?;
    let missing = expected.into_iter().zip(stored).filter(|((_, event), stored)| *stored != Some(*event));
    let finding = |((slot, event), _)| Finding { entry: Some(slot), ..Damage::NotInTimeline.in_log(event) };
    unless_expired(conn, missing.map(finding).collect()).await
}

/// Drops findings about timeline entries that have expired. Call it after reading the rows, since retention may have
/// deleted some during the batch.
async fn unless_expired(conn: &Conn, mut found: Vec<Finding>) -> Result<Vec<Finding>> {
    let users: BTreeSet<_> = found.iter().filter_map(|finding| Some(finding.entry?.0)).collect();
    let heads = read_timeline_heads(conn, Vec::from_iter(users)).await?;
    let expired = BTreeMap::from_iter(heads.iter().map(|row| (row.user_key, row.expired)));
    found
        .retain(|finding| finding.entry.is_some_and(|(user, user_seq)| Some(&user_seq) > expired.get(&user)));
    Ok(found)
}

fn position_of(mark: AuditCursor) -> LogPosition {
    (ConversationKey(mark.key), Seq(mark.number))
}

fn timeline_position_of(mark: AuditCursor) -> TimelinePosition {
    (UserKey(mark.key), UserSeq(mark.number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_of_any_size_cover_each_row_once() {
        let spans = [(1, 0, 3), (2, 5, 5), (4, 2, 6), (5, 0, 1)].map(|(key, after, through)| NumberRange {
            key,
            after,
            through,
        });
        for room in 1..10 {
            let mut from = AuditCursor::default();
            let mut rows = Vec::new();
            loop {
                let ahead: Vec<_> = spans.into_iter().filter(|span| span.key >= from.key).take(3).collect();
                let Some(batch) = AuditBatch::plan(&ahead, from, room) else { break };
                assert!(batch.expected().count() as i64 <= room);
                rows.extend(batch.expected().map(|mark| (mark.key, mark.number)));
                from = batch.end;
            }
            assert_eq!(rows, [(1, 1), (1, 2), (1, 3), (4, 3), (4, 4), (4, 5), (4, 6), (5, 1)]);
        }
    }
}
