//! Searches the database's index by reading the documents that the caller may see, newest first.
//!
//! This is a scan because a full-text index would collect matches from the whole installation before it could filter by
//! visibility, and MySQL's cannot be interrupted. Each statement reads a bounded range (a stretch) of each of the
//! caller's conversations, and the results are merged by time, so the search can stop after any statement. The cost
//! grows with the length of the history, so long histories need OpenSearch.

use std::collections::BinaryHeap;

use sea_orm::Value;
use tokio::time::Instant;

use super::{FoundHits, Hit, IndexQuery};
use crate::{
    journal::{IS_LIVE, floor},
    model::{Limit, Result, Seq},
    platform::{Conn, Sql},
};

/// The size of a conversation's first stretch. Stretches start short, which suits a common word, and grow for a rare
/// one.
const STRETCH_FIRST: i64 = 256;
/// Roughly how many documents one statement reads, which takes a few milliseconds.
const DOCUMENTS_PER_READ: i64 = 8192;
const BY_CONVERSATION: &str = "search_documents_by_conversation";
const BY_TIME: &str = "search_documents_by_time";

/// The part of one conversation that has not been scanned. The range with the latest `until` is read next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UnscannedRange {
    /// An upper bound on the time of the newest unscanned document.
    until: i64,
    /// `None` stands for all conversations, which only the system may search at once.
    conversation: Option<i64>,
    /// The caller may see only documents past this `seq`.
    floor: i64,
    /// The unscanned documents are within this many events after `floor`.
    size: i64,
    stretch: i64,
    /// True if the range is scanned by `seq` instead of by time. `until` then stays fixed until the range is finished.
    by_seq: bool,
}

pub async fn scan(conn: &Conn, question: &IndexQuery<'_>) -> Result<FoundHits> {
    let mut unread = BinaryHeap::from(sources(conn, question).await?);
    let mut hits = Vec::<Hit>::new();
    while let Some(next) = unread.peek() {
        // Every document from `reached` onwards has been scanned, so the hits among them are final.
        let reached = Hit::start_of(next.until.saturating_add(1));
        let settled = hits.partition_point(|hit| *hit >= reached);
        if settled as i64 >= question.count {
            break;
        }
        if Instant::now() >= question.deadline && reached < question.before {
            hits.truncate(settled);
            return Ok(FoundHits { hits, rest: Some(reached) });
        }
        let mut batch = Vec::new();
        let mut documents = 0;
        while batch.len() < Sql::SETS_PER_STATEMENT
            && documents < DOCUMENTS_PER_READ
            && let Some(source) = unread.pop()
        {
            documents += source.stretch.min(source.size);
            batch.push(source);
        }
        let (more, left) = read(conn, question, batch).await?;
        unread.extend(left);
        hits.extend(more);
        hits.sort_unstable_by(|a, b| b.cmp(a));
        hits.truncate(question.count as usize);
    }
    Ok(FoundHits { hits, rest: None })
}

async fn sources(conn: &Conn, question: &IndexQuery<'_>) -> Result<Vec<UnscannedRange>> {
    let conversation = question.conversation.map(|key| key.0);
    let whole = UnscannedRange {
        until: question.before.at,
        conversation,
        floor: 0,
        size: i64::MAX,
        stretch: STRETCH_FIRST,
        by_seq: false,
    };
    let Some(reader) = question.reader else { return Ok(vec![whole]) };
    let index = conn.dialect().by_index(BY_CONVERSATION);
    let join = conn.dialect().join_in_order();
    let only = if conversation.is_some() { "AND m.conversation_key = ?" } else { "" };
    // MySQL reads the end of the index instead of sorting only if `ORDER BY` includes the conversation.
    let query = format!(
        "SELECT m.conversation_key, m.first_seq, m.cleared_seq, h.last_message_seq, ( \
             SELECT d.created_at FROM search_documents d {index} WHERE d.conversation_key = m.conversation_key \
             ORDER BY d.conversation_key DESC, d.created_at DESC LIMIT 1) \
         FROM members m {join} conversation_heads h ON h.conversation_key = m.conversation_key \
         WHERE m.user_key = ? AND {IS_LIVE} {only}"
    );
    let values = [reader.0].into_iter().chain(conversation).map(Value::from).collect();
    let source = |(key, first, cleared, last, newest): (i64, Seq, Seq, i64, Option<i64>)| {
        let floor = floor(first, cleared).0;
        let until = newest?.min(whole.until);
        (last > floor).then_some(UnscannedRange {
            until,
            conversation: Some(key),
            floor,
            size: last - floor,
            ..whole
        })
    };
    Ok(conn.tuples(Sql::new(query, values)).await?.into_iter().filter_map(source).collect())
}

/// Scans the next stretch of each range. Returns the newest hits and the ranges that remain.
async fn read(
    conn: &Conn,
    question: &IndexQuery<'_>,
    batch: Vec<UnscannedRange>,
) -> Result<(Vec<Hit>, Vec<UnscannedRange>)> {
    let (by_seq, large): (Vec<_>, Vec<_>) =
        batch.into_iter().partition(|source| source.by_seq || source.size <= source.stretch);
    let ends = stretch_ends(conn, &large).await?;
    let mut by_time = Vec::new();
    let mut left = Vec::new();
    for source in large {
        match ends.iter().find(|end| source.conversation.is_none_or(|key| key == end.conversation.0)) {
            // Switch to `seq` order: continuing by time would scan documents that the caller may not see.
            Some(&Hit { seq, .. }) if seq.0 <= source.floor => {
                left.push(UnscannedRange { by_seq: true, stretch: DOCUMENTS_PER_READ, ..source })
            }
            Some(&Hit { at, .. }) => {
                by_time.push((source, at));
                left.push(UnscannedRange {
                    until: at - 1,
                    stretch: DOCUMENTS_PER_READ.min(4 * source.stretch),
                    ..source
                });
            }
            None => by_time.push((source, i64::MIN)),
        }
    }
    // Each `+ 0` stops SQLite from choosing the other index.
    let dialect = conn.dialect();
    let mut hits = Vec::new();
    let mut stretches = Vec::new();
    for source in by_seq {
        let size = (source.size - source.stretch).max(0);
        stretches.extend(
            source
                .conversation
                .map(|key| [key, source.floor + size, source.floor + source.size, source.until]),
        );
        left.extend((size > 0).then_some(UnscannedRange { size, ..source }));
    }
    let condition = "conversation_key = ? AND seq > ? AND seq <= ? AND created_at + 0 <= ?";
    hits.extend(matches(conn, question, dialect.by_primary_key(), condition, stretches).await?);

    let set = |(source, since): &(UnscannedRange, i64)| {
        Some([source.conversation?, source.floor, *since, source.until])
    };
    let condition = "conversation_key = ? AND seq + 0 > ? AND created_at >= ? AND created_at <= ?";
    let stretches = by_time.iter().filter_map(set).collect();
    hits.extend(matches(conn, question, &dialect.by_index(BY_CONVERSATION), condition, stretches).await?);

    let of_all = by_time.iter().filter(|(source, _)| source.conversation.is_none());
    let stretches = of_all.map(|(source, since)| [*since, source.until]).collect();
    let condition = "created_at >= ? AND created_at <= ?";
    hits.extend(matches(conn, question, &dialect.by_index(BY_TIME), condition, stretches).await?);
    Ok((hits, left))
}

/// Returns the document at which each range's next stretch ends. A range with too few documents left has no result.
async fn stretch_ends(conn: &Conn, sources: &[UnscannedRange]) -> Result<Vec<Hit>> {
    let select = |index, condition| {
        let index = conn.dialect().by_index(index);
        format!(
            "SELECT created_at, conversation_key, seq FROM search_documents {index} \
             WHERE {condition} created_at <= ? ORDER BY created_at DESC LIMIT 1 OFFSET ?"
        )
    };
    let query = match sources {
        [UnscannedRange { conversation: None, until, stretch, .. }] => {
            Sql::for_each(select(BY_TIME, ""), vec![[*until, *stretch]])
        }
        _ => {
            let sets = sources
                .iter()
                .filter_map(|source| Some([source.conversation?, source.until, source.stretch]));
            Sql::for_each(select(BY_CONVERSATION, "conversation_key = ? AND"), sets.collect())
        }
    };
    hits_of(conn, query).await
}

/// The newest documents in any of these stretches that have every term.
async fn matches<const N: usize>(
    conn: &Conn,
    question: &IndexQuery<'_>,
    index: &str,
    stretch: &'static str,
    stretches: Vec<[i64; N]>,
) -> Result<Vec<Hit>> {
    // Pad the list of terms, like the list of stretches, to limit the number of distinct prepared statements.
    let terms = question.terms.len().next_power_of_two();
    let count = Limit::MAX.probe();
    let has_term = conn
        .dialect()
        .pick("INSTR(' ' || terms || ' ', ?)", "INSTR(CAST(CONCAT(' ', terms, ' ') AS BINARY), ?)");
    let choices = if question.terms.iter().any(|term| term.alternative.is_some()) { 2 } else { 1 };
    let has_term = format!("({})", vec![has_term; choices].join(" OR "));
    let select = format!(
        "SELECT created_at, conversation_key, seq FROM search_documents {index} \
         WHERE {} AND (? OR sender_key = ?) AND (created_at + 0, conversation_key + 0, seq + 0) < (?, ?, ?) AND (..) \
         ORDER BY created_at DESC, conversation_key DESC, seq DESC LIMIT {count}",
        vec![has_term; terms].join(" AND ")
    );
    let patterns = question.terms.iter().flat_map(|term| {
        let end = if term.is_prefix { "" } else { " " };
        term.either().into_iter().take(choices).map(move |text| format!(" {text}{end}"))
    });
    let Hit { at, conversation, seq } = question.before;
    let sender = question.sender.map(|sender| sender.0);
    let numbers = [i64::from(sender.is_none()), sender.unwrap_or(0), at, conversation.0, seq.0];
    let values =
        patterns.cycle().take(terms * choices).map(Value::from).chain(numbers.map(Value::from)).collect();
    hits_of(conn, Sql::for_any(select, stretch, stretches).with_values(values)).await
}

async fn hits_of(conn: &Conn, query: Sql) -> Result<Vec<Hit>> {
    Ok(conn
        .tuples(query)
        .await?
        .into_iter()
        .map(|(at, conversation, seq)| Hit { at, conversation, seq })
        .collect())
}
