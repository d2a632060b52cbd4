//! Reads a page of a conversation's messages, at a cost that does not grow with the events between them.

use std::collections::BTreeMap;

use super::{history::as_seen_by, range::SeqRange};
use crate::{
    journal::{
        expiry::is_expired,
        rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
        visibility::{JOIN_READER, caller_sees},
    },
    model::{Caller, ConversationKey, Limit, LogPosition, Message, Result, Seq, SeqPage, UrlSigner},
    platform::{Conn, Sql},
};

/// How many events to scan before switching to the indexes. Scanning the log is fastest, and nearly always fills the
/// page within this many events.
const EVENTS_PER_SCAN: i64 = 2000;

#[derive(Clone, Copy)]
pub enum MessageSet {
    All,
    /// Messages that are not replies in a thread.
    Roots,
    /// The replies to this root.
    Thread(Seq),
    Pinned,
}

/// The table or index that leads to the messages.
#[derive(Clone, Copy)]
enum AccessPath {
    Log,
    Roots,
    Replies,
    Thread(Seq),
    Pins,
}

/// A page of the messages that the caller may see, in ascending order.
pub async fn message_page(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    conversation: ConversationKey,
    among: MessageSet,
    mut span: SeqRange,
    limit: Limit,
) -> Result<SeqPage<Message>> {
    let wanted = limit.probe() as usize;
    let mut found = Vec::new();
    let mut is_first_read = true;
    while found.len() < wanted && !span.is_empty() {
        let (sources, count): (&[AccessPath], _) = match among {
            MessageSet::All if is_first_read => (&[AccessPath::Log], EVENTS_PER_SCAN),
            MessageSet::All => (&[AccessPath::Roots, AccessPath::Replies], i64::MAX),
            MessageSet::Roots => (&[AccessPath::Roots], i64::MAX),
            MessageSet::Thread(root) => (&[AccessPath::Thread(root)], i64::MAX),
            MessageSet::Pinned => (&[AccessPath::Pins], i64::MAX),
        };
        let (near, far) = span.split(count);
        let mut rows = Vec::<EventRow>::new();
        for &source in sources {
            let query = select(conn, caller, COLUMNS, source, span.forwards) + " LIMIT ?";
            let root = if let AccessPath::Thread(root) = source { Some(root.0) } else { None };
            let values = [caller.key().0, conversation.0, near.after.0, near.before.0];
            let values = values.into_iter().chain(root).chain([limit.probe()]).map(Into::into);
            rows.extend(conn.rows(Sql::new(query, values.collect())).await?);
        }
        rows.sort_by_key(|row| if span.forwards { row.seq.0 } else { -row.seq.0 });
        rows.truncate(wanted);
        span = rows.get(wanted - 1).map_or(far, |last| span.past(last.seq));
        found.extend(rows.into_iter().filter_map(|row| row.into_shown_message(signer)));
        is_first_read = false;
    }
    let has_more = limit.cut(&mut found);
    found.sort_by_key(|(position, _)| *position);
    let items = as_seen_by(conn, caller, found).await?;
    Ok(SeqPage { items: items.into_iter().map(|(_, message)| message).collect(), has_more })
}

/// In each conversation, the last message within its span that the caller may see.
pub async fn last_visible(
    conn: &Conn,
    caller: &Caller,
    spans: Vec<(ConversationKey, SeqRange)>,
) -> Result<Vec<LogPosition>> {
    let sets = Vec::from_iter(
        spans.into_iter().map(|(key, span)| [caller.key().0, key.0, span.after.0, span.before.0]),
    );
    let mut last = BTreeMap::<ConversationKey, Seq>::new();
    for source in [AccessPath::Roots, AccessPath::Replies] {
        let query = select(conn, caller, "e.conversation_key, e.seq", source, false) + " LIMIT 1";
        for (conversation, seq) in conn.tuples(Sql::for_each(query, sets.clone())).await? {
            let latest = last.entry(conversation).or_insert(seq);
            *latest = seq.max(*latest);
        }
    }
    Ok(last.into_iter().collect())
}

/// The query takes the caller's key, the conversation's key, both ends of the span, and for a thread its root.
fn select(conn: &Conn, caller: &Caller, columns: &str, source: AccessPath, forwards: bool) -> String {
    let dialect = conn.dialect();
    let visible = caller_sees(caller);
    let is_expired = is_expired(dialect);
    let order = if forwards { "ASC" } else { "DESC" };
    let through = |table: &str, index: &str| {
        let join = dialect.join_in_order();
        format!(
            "{table} x {index} {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.seq"
        )
    };
    let primary = dialect.by_primary_key();
    let by_type = dialect.by_index("events_by_type");
    let by_seq = dialect.by_index("thread_replies_by_seq");
    // The `+ 0` stops SQLite from using the index on `type`, which would need a sort.
    let is_message = format!("e.type + 0 = {MESSAGE}");
    let (from, lead, condition) = match source {
        AccessPath::Log => (format!("events e {primary}"), "e", is_message),
        AccessPath::Roots => {
            (format!("events e {by_type}"), "e", format!("e.type = {MESSAGE} AND e.thread IS NULL"))
        }
        AccessPath::Replies => (through("thread_replies", &by_seq), "x", is_message),
        AccessPath::Thread(_) => {
            (through("thread_replies", primary), "x", format!("{is_message} AND x.thread = ?"))
        }
        AccessPath::Pins => (through("pins", primary), "x", is_message),
    };
    format!(
        "SELECT {columns} FROM {from} {JOIN_NAMES} {JOIN_READER} \
         WHERE {lead}.conversation_key = ? AND {lead}.seq > ? AND {lead}.seq < ? AND {condition} \
         AND NOT {is_expired} AND {visible} ORDER BY {lead}.seq {order}"
    )
}
