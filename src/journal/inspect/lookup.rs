//! Finds messages for an operator, using whichever index suits the filter. It reads no message content.

use std::collections::HashMap;

use sea_orm::{FromQueryResult, Value};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    journal::{
        expiry::is_expired,
        rows::{JOIN_NAMES, MESSAGE, compare_position},
        timeline::{kept_range, positions_between, read_entries},
    },
    model::{
        ClientId, ConversationId, ConversationKey, Cursor, Limit, LogPosition, Page, Result, Seq, Timestamp,
        UserId, UserKey, UserSeq,
    },
    platform::{Conn, Dialect, Sql},
};

/// The most events or timeline entries that one page scans when no index applies.
const EVENTS_PER_SCAN: i64 = 50_000;
const ENTRIES_PER_READ: i64 = 256;
const SELECT: &str = "SELECT c.conversation_id, c.name AS conversation_name, e.seq, u.user_id AS sender, \
    u.name AS sender_name, e.client_id, e.created_at, e.conversation_key";

pub struct MessageFilter {
    pub sender: Option<UserKey>,
    pub recipient: Option<UserKey>,
    pub client_id: Option<ClientId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub around: Option<Timestamp>,
}

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct FoundMessage {
    conversation_id: ConversationId,
    conversation_name: Option<String>,
    seq: Seq,
    /// Null for the system.
    sender: Option<UserId>,
    sender_name: Option<String>,
    client_id: Option<ClientId>,
    created_at: Timestamp,
    #[serde(skip)]
    conversation_key: ConversationKey,
    /// The first thing that the list is ordered by.
    #[serde(skip)]
    recency: i64,
}

/// A position in the results, which descend by `recency` and then by log position.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LookupCursor(i64, ConversationKey, Seq);

/// The parts of a lookup's SQL. `source` is the text after `FROM`, and ends inside the `WHERE` clause.
struct LookupQuery {
    source: String,
    values: Vec<Value>,
    recency: &'static str,
    order: &'static str,
    /// Where the next page starts if this one is not full.
    rest: Option<LookupCursor>,
}

/// Returns a page of matching messages, newest first if the filter has a sender or a recipient. Timelines and logs are
/// scanned a bounded range at a time, so a page may be empty and still have a `next`.
///
/// With `around`, a page holds the nearest matches in its range, and the next page is of the next range.
pub async fn find_messages(
    conn: &Conn,
    filter: &MessageFilter,
    cursor: Option<&Cursor>,
    limit: Limit,
) -> Result<Page<FoundMessage>> {
    let position: LookupCursor =
        Cursor::position(cursor)?.unwrap_or(LookupCursor(i64::MAX, ConversationKey(i64::MAX), Seq(0)));
    let mut conditions = format!("e.type = {MESSAGE} AND NOT {}", is_expired(conn.dialect()));
    let mut wanted = Vec::new();
    for (condition, value) in [
        ("e.actor_key =", filter.sender.map(Value::from)),
        ("e.client_id =", filter.client_id.clone().map(Value::from)),
        ("e.created_at >=", filter.since.map(Value::from)),
        ("e.created_at <=", filter.until.map(Value::from)),
    ] {
        if let Some(value) = value {
            conditions += &format!(" AND {condition} ?");
            wanted.push(value);
        }
    }
    let (found, rest) = if let Some(user) = filter.recipient {
        in_timeline(conn, user, UserSeq(position.0), (&conditions, &wanted), filter.around, limit).await?
    } else {
        let LookupQuery { source, values, recency, order, rest } = match filter.sender {
            Some(_) => by_sender(conn.dialect(), position),
            None => next_log_range(conn, position).await?,
        };
        let nearest = filter.around.map(|at| format!("ABS(e.created_at - ({})), ", at.millis()));
        let order = nearest.unwrap_or_default() + order;
        let query =
            format!("{SELECT}, {recency} AS recency FROM {source} AND {conditions} ORDER BY {order} LIMIT ?");
        (conn.rows(Sql::new(query, [values, wanted, vec![limit.probe().into()]].concat())).await?, rest)
    };
    let position = |found: &FoundMessage| LookupCursor(found.recency, found.conversation_key, found.seq);
    let page = Page::from_probe(found, limit, position);
    let next = page.next.filter(|_| filter.around.is_none());
    Ok(Page { next: next.or(rest.as_ref().map(Cursor::at)), ..page })
}

/// Searches the entries that the user's timeline still retains. Also returns a cursor to continue from, if the scan
/// stopped before the oldest entry.
async fn in_timeline(
    conn: &Conn,
    user: UserKey,
    before: UserSeq,
    (conditions, wanted): (&str, &[Value]),
    around: Option<Timestamp>,
    limit: Limit,
) -> Result<(Vec<FoundMessage>, Option<LookupCursor>)> {
    let (expired, head) = kept_range(conn, user).await?.into_inner();
    let mut found = Vec::new();
    let mut through = head.min(before.max(expired).plus(-1));
    let end = expired.max(through.plus(-EVENTS_PER_SCAN));
    let query = format!(
        "{SELECT}, e.seq AS recency FROM events e {JOIN_NAMES} WHERE {conditions} AND (e.conversation_key, e.seq) IN (..)"
    );
    while through > end && (around.is_some() || (found.len() as i64) < limit.probe()) {
        let slots = positions_between(user, end.max(through.plus(-ENTRIES_PER_READ)), through);
        let positions = read_entries(conn, &slots).await?;
        let numbers: HashMap<_, _> = positions
            .iter()
            .zip(&slots)
            .filter_map(|(position, slot)| Some(((*position)?, slot.1)))
            .collect();
        let among = Sql::new(query.clone(), wanted.to_vec()).among(Vec::from_iter(numbers.keys().copied()));
        for message in conn.rows::<FoundMessage>(among).await? {
            found.push(FoundMessage {
                recency: numbers[&(message.conversation_key, message.seq)].0,
                ..message
            });
        }
        through = through.plus(-(slots.len() as i64));
        let distance =
            |message: &FoundMessage| around.map(|at| at.millis().abs_diff(message.created_at.millis()));
        found.sort_unstable_by_key(|message| (distance(message), -message.recency));
        found.truncate(limit.probe() as usize);
    }
    Ok((found, (through > expired).then_some(LookupCursor(through.0 + 1, ConversationKey(0), Seq(0)))))
}

async fn next_log_range(conn: &Conn, LookupCursor(_, key, seq): LookupCursor) -> Result<LookupQuery> {
    let dialect = conn.dialect();
    let index = dialect.by_primary_key();
    let order = "e.conversation_key DESC, e.seq DESC";
    let (before, mut values) = compare_position(dialect, "<", (key, seq));
    let past = format!(
        "SELECT e.conversation_key, e.seq FROM events e {index} WHERE {before} ORDER BY {order} LIMIT 1 OFFSET {EVENTS_PER_SCAN}"
    );
    let past: Option<LogPosition> = conn.tuple(Sql::new(past, values.clone())).await?;
    let (key, seq) = past.unwrap_or_default();
    let (after, more) = compare_position(dialect, ">", (key, seq));
    values.extend(more);
    let source = format!("events e {index} {JOIN_NAMES} WHERE {before} AND {after}");
    Ok(LookupQuery {
        source,
        values,
        recency: "e.seq",
        order,
        rest: past.map(|(key, seq)| LookupCursor(0, key, Seq(seq.0 + 1))),
    })
}

fn by_sender(dialect: Dialect, LookupCursor(at, key, seq): LookupCursor) -> LookupQuery {
    let index = dialect.pick("", "FORCE INDEX (events_by_client_id)");
    LookupQuery {
        source: format!(
            "events e {index} {JOIN_NAMES} WHERE (e.created_at, e.conversation_key, e.seq) < (?, ?, ?)"
        ),
        values: vec![at.into(), key.into(), seq.into()],
        recency: "e.created_at",
        order: "e.created_at DESC, e.conversation_key DESC, e.seq DESC",
        rest: None,
    }
}
