//! Reads a page of a conversation's messages, at a cost that does not grow with the events between them.

use std::collections::BTreeMap;

use super::{history::as_seen_by, range::SeqRange};
use crate::{
    journal::{
        expiry::is_expired,
        rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
        visibility::{JOIN_READER, caller_sees},
    },
    model::{
        Caller, ConversationKey, Limit, LogPosition, Message, Result, Seq, SeqPage, StreamedTextBudget,
        UrlSigner, UserKey,
    },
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

/// Which messages a page is taken from.
#[derive(Clone, Copy)]
pub struct PageFilter {
    pub among: MessageSet,
    pub sender: Option<UserKey>,
    pub recalled: Option<bool>,
}

impl From<MessageSet> for PageFilter {
    fn from(among: MessageSet) -> Self {
        Self { among, sender: None, recalled: None }
    }
}

/// The table or index that leads to the messages.
#[derive(Clone, Copy)]
enum AccessPath {
    Log,
    Roots,
    Replies,
    Thread(Seq),
    Pins,
    /// The index on senders, which is not in order. It costs an entry for each of the sender's events here.
    Sender {
        only_roots: bool,
    },
}

/// A page of the messages that the caller may see, in ascending order.
pub async fn message_page(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    conversation: ConversationKey,
    filter: PageFilter,
    mut span: SeqRange,
    limit: Limit,
) -> Result<SeqPage<Message>> {
    let wanted = limit.probe() as usize;
    let mut found = Vec::new();
    let mut is_first_read = true;
    while found.len() < wanted && !span.is_empty() {
        let (sources, count): (&[AccessPath], _) = match filter.among {
            MessageSet::All if is_first_read => (&[AccessPath::Log], EVENTS_PER_SCAN),
            MessageSet::All if filter.sender.is_some() => {
                (&[AccessPath::Sender { only_roots: false }], i64::MAX)
            }
            MessageSet::Roots if filter.sender.is_some() => {
                (&[AccessPath::Sender { only_roots: true }], i64::MAX)
            }
            MessageSet::All => (&[AccessPath::Roots, AccessPath::Replies], i64::MAX),
            MessageSet::Roots => (&[AccessPath::Roots], i64::MAX),
            MessageSet::Thread(root) => (&[AccessPath::Thread(root)], i64::MAX),
            MessageSet::Pinned => (&[AccessPath::Pins], i64::MAX),
        };
        let (near, far) = span.split(count);
        let mut rows = Vec::<EventRow>::new();
        for &source in sources {
            let query = select(conn, caller, COLUMNS, source, filter, span.forwards) + " LIMIT ?";
            let root = if let AccessPath::Thread(root) = source { Some(root.0) } else { None };
            let values = [caller.key().0, conversation.0, near.after.0, near.before.0];
            let values = values
                .into_iter()
                .chain(root)
                .chain(filter.sender.map(|sender| sender.0))
                .chain([limit.probe()])
                .map(Into::into);
            rows.extend(conn.rows(Sql::new(query, values.collect())).await?);
        }
        rows.sort_by_key(|row| if span.forwards { row.seq.0 } else { -row.seq.0 });
        rows.truncate(wanted);
        span = rows.get(wanted - 1).map_or(far, |last| span.past(last.seq));
        found.extend(rows.into_iter().filter_map(|row| row.into_shown_message(signer)));
        is_first_read = false;
    }
    let has_more = limit.cut(&mut found) | StreamedTextBudget::cut(&mut found, |(_, message)| Some(message));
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
        let query = select(conn, caller, "e.conversation_key, e.seq", source, MessageSet::All.into(), false)
            + " LIMIT 1";
        for (conversation, seq) in conn.tuples(Sql::for_each(query, sets.clone())).await? {
            let latest = last.entry(conversation).or_insert(seq);
            *latest = seq.max(*latest);
        }
    }
    Ok(last.into_iter().collect())
}

/// The query takes the caller's key, the conversation's key, both ends of the span, for a thread its root, and the
/// filter's sender if it has one.
fn select(
    conn: &Conn,
    caller: &Caller,
    columns: &str,
    source: AccessPath,
    filter: PageFilter,
    forwards: bool,
) -> String {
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
        AccessPath::Sender { only_roots } => {
            let is_root = if only_roots { "AND e.thread IS NULL" } else { "" };
            (
                through("events", &dialect.by_index("events_by_client_id")),
                "x",
                format!("{is_message} {is_root}"),
            )
        }
    };
    let by_sender = match (filter.sender, source) {
        (None, _) => "",
        (_, AccessPath::Sender { .. }) => "AND x.actor_key = ?",
        _ => "AND e.actor_key + 0 = ?",
    };
    let by_recall = match filter.recalled {
        None => "",
        Some(true) => "AND e.recalled_at IS NOT NULL",
        Some(false) => "AND e.recalled_at IS NULL",
    };
    format!(
        "SELECT {columns} FROM {from} {JOIN_NAMES} {JOIN_READER} \
         WHERE {lead}.conversation_key = ? AND {lead}.seq > ? AND {lead}.seq < ? AND {condition} {by_sender} {by_recall} \
         AND NOT {is_expired} AND {visible} ORDER BY {lead}.seq {order}"
    )
}
