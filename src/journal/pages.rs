//! Reads a page of a conversation's messages, at a cost that does not grow with the events between them.

use super::{
    Journal,
    history::as_seen_by,
    rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
    visibility::{JOIN_READER, caller_sees},
};
use crate::{
    model::{Caller, ConversationKey, Limit, Message, Result, Seq, SeqPage},
    platform::Sql,
};

/// Reading the log itself is fastest, and nearly every page is full within this many events.
const EVENTS_PER_SCAN: i64 = 2000;

/// A stretch of a log; both ends are exclusive.
#[derive(Clone, Copy)]
pub struct Span {
    pub after: Seq,
    pub before: Seq,
    /// Which end a page is taken from.
    pub forwards: bool,
}

#[derive(Clone, Copy)]
pub enum Among {
    All,
    /// Those that are in no thread.
    Roots,
    /// The replies to this root.
    Thread(Seq),
    Pinned,
}

/// The table or index that leads to the messages.
#[derive(Clone, Copy)]
enum Source {
    Log,
    Roots,
    Replies,
    Thread(Seq),
    Pins,
}

impl Span {
    fn is_empty(self) -> bool {
        self.after.0 >= self.before.0.saturating_sub(1)
    }

    /// What is left once `seq` has been read.
    fn past(self, seq: Seq) -> Self {
        if self.forwards { Self { after: seq, ..self } } else { Self { before: seq, ..self } }
    }

    /// Its first `count` events, and the rest.
    fn split(self, count: i64) -> (Self, Self) {
        if self.forwards {
            let last = Seq(self.after.0.saturating_add(count).min(self.before.0 - 1));
            (Self { before: Seq(last.0 + 1), ..self }, self.past(last))
        } else {
            let last = Seq((self.before.0 - count).max(self.after.0 + 1));
            (Self { after: Seq(last.0 - 1), ..self }, self.past(last))
        }
    }
}

impl Journal {
    /// A page of the messages that the caller may see, in ascending order.
    pub async fn messages(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        among: Among,
        mut span: Span,
        limit: Limit,
    ) -> Result<SeqPage<Message>> {
        let (wanted, mut found, mut is_first_read) = (limit.probe() as usize, Vec::new(), true);
        while found.len() < wanted && !span.is_empty() {
            let (sources, count): (&[Source], _) = match among {
                Among::All if is_first_read => (&[Source::Log], EVENTS_PER_SCAN),
                Among::All => (&[Source::Roots, Source::Replies], i64::MAX),
                Among::Roots => (&[Source::Roots], i64::MAX),
                Among::Thread(root) => (&[Source::Thread(root)], i64::MAX),
                Among::Pinned => (&[Source::Pins], i64::MAX),
            };
            let ((near, far), mut rows) = (span.split(count), Vec::<EventRow>::new());
            for &source in sources {
                rows.extend(
                    self.database.rows(self.select(caller, conversation, source, near, limit)).await?,
                );
            }
            rows.sort_by_key(|row| if span.forwards { row.seq.0 } else { -row.seq.0 });
            rows.truncate(wanted);
            span = rows.get(wanted - 1).map_or(far, |last| span.past(last.seq));
            found.extend(rows.into_iter().filter_map(EventRow::into_shown_message));
            is_first_read = false;
        }
        let has_more = limit.cut(&mut found);
        found.sort_by_key(|(place, _)| *place);
        let items = as_seen_by(&self.database, caller, found).await?;
        Ok(SeqPage { items: items.into_iter().map(|(_, message)| message).collect(), has_more })
    }

    fn select(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        source: Source,
        span: Span,
        limit: Limit,
    ) -> Sql {
        let dialect = self.database.dialect();
        let (visible, order) = (caller_sees(caller), if span.forwards { "ASC" } else { "DESC" });
        let through = |table: &str, index: &str| {
            let join = dialect.join_in_order();
            format!(
                "{table} x {index} {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.seq"
            )
        };
        let (primary, by_type, by_seq) = (
            dialect.by_primary_key(),
            dialect.by_index("events_by_type"),
            dialect.by_index("thread_replies_by_seq"),
        );
        // The `+ 0` keeps SQLite from taking the index on the type, which would have to sort.
        let (from, lead, condition, root) = match source {
            Source::Log => (format!("events e {primary}"), "e", format!("e.type + 0 = {MESSAGE}"), None),
            Source::Roots => {
                (format!("events e {by_type}"), "e", format!("e.type = {MESSAGE} AND e.thread IS NULL"), None)
            }
            Source::Replies => {
                (through("thread_replies", &by_seq), "x", format!("e.type + 0 = {MESSAGE}"), None)
            }
            Source::Thread(root) => {
                let condition = format!("e.type + 0 = {MESSAGE} AND x.thread = ?");
                (through("thread_replies", primary), "x", condition, Some(root.into()))
            }
            Source::Pins => (through("pins", primary), "x", format!("e.type + 0 = {MESSAGE}"), None),
        };
        let query = format!(
            "SELECT {COLUMNS} FROM {from} {JOIN_NAMES} {JOIN_READER} \
             WHERE {lead}.conversation_key = ? AND {lead}.seq > ? AND {lead}.seq < ? AND {condition} \
             AND {visible} ORDER BY {lead}.seq {order} LIMIT ?"
        );
        let values = [caller.key().into(), conversation.into(), span.after.into(), span.before.into()];
        Sql::new(query, values.into_iter().chain(root).chain([limit.probe().into()]).collect())
    }
}
