//! Reads conversations as one caller sees them, with unread counts. Membership is checked in SQL, not in the cache.

use std::time::Duration;

use sea_orm::{FromQueryResult, Value};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use crate::{
    journal::{IS_LIVE, LogTail, SeqRange, UnreadRange, floor, unread},
    membership::{JOIN_HEAD, ONE_CONVERSATION},
    model::{
        Caller, Conversation, ConversationId, Cursor, Error, Kind, Limit, Page, Result, Role, Seq, Timestamp,
        User, UserKey,
    },
    platform::{Conn, Sql, sql},
};

/// An overall timeout for the unread totals. They take many statements, whose separate timeouts would add up.
const TOTALS_TIME_LIMIT: Duration = Duration::from_secs(4);
/// The columns of `conversations c` that make up a [`Conversation`].
const CONVERSATION: &str =
    "c.conversation_id AS id, c.kind, c.name, c.metadata, c.history, c.posting, c.member_count, c.created_at";
/// The columns of `conversation_heads h` and `members m` that a [`View`] needs besides its [`LogTail`].
const VIEW: &str = "h.active_at, m.role, m.first_seq, m.read_seq, m.cleared_seq, m.silenced_until, m.muted, \
                    m.pinned, m.archived, m.draft";
const TAIL: &str = "h.conversation_key, h.last_seq, h.last_message_seq, h.senders";

/// A conversation as one caller sees it. It is read in one statement, so its fields are consistent.
#[derive(FromQueryResult)]
pub struct View {
    #[sea_orm(nested)]
    pub conversation: Conversation,
    #[sea_orm(nested)]
    pub tail: LogTail,
    active_at: i64,
    /// `None` for the system.
    #[sea_orm(nested)]
    pub me: Option<Me>,
}

/// The caller's own place in a conversation.
#[derive(Clone, PartialEq, Serialize, ToSchema, FromQueryResult)]
pub struct Me {
    role: Role,
    first_seq: Seq,
    read_seq: Seq,
    /// Messages up to here are cleared.
    pub(super) cleared_seq: Seq,
    /// Counted up to 1,000, as is the next.
    #[sea_orm(skip)]
    unread_count: i64,
    #[sea_orm(skip)]
    unread_mentions: i64,
    silenced_until: Option<Timestamp>,
    pub(super) muted: bool,
    pub(super) pinned: bool,
    pub(super) archived: bool,
    pub(super) draft: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    kind: Option<Kind>,
    archived: Option<bool>,
    /// Only those with, or without, an unread message.
    unread: Option<bool>,
    #[serde(default)]
    #[param(inline)]
    order: ListOrder,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

impl Listing {
    pub fn everything(cursor: Option<Cursor>) -> Self {
        Self { kind: None, archived: None, unread: None, order: ListOrder::Id, cursor, limit: Limit::MAX }
    }
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Order)]
pub enum ListOrder {
    /// The conversation with the latest message comes first.
    #[default]
    LastMessage,
    /// Stable while messages arrive, for a full reload.
    Id,
}

/// Over the conversations that the user has not muted.
#[derive(Serialize, ToSchema)]
pub struct UnreadTotals {
    messages: i64,
    mentions: i64,
    /// Those with any unread message.
    conversations: usize,
}

impl View {
    /// The range of the log that can hold messages visible to this caller.
    pub fn span(&self) -> SeqRange {
        let after = self.me.as_ref().map_or(Seq(0), |me| floor(me.first_seq, me.cleared_seq));
        SeqRange { after, before: Seq(self.tail.last_message_seq.0 + 1), forwards: false }
    }

    pub(super) async fn read(conn: &Conn, caller: &Caller, id: &ConversationId) -> Result<Self> {
        let query = sql!(
            "SELECT {CONVERSATION}, {TAIL}, {VIEW} FROM conversations c {JOIN_HEAD} {ONE_CONVERSATION}",
            caller.key(),
            id.clone(),
            caller.user().is_none()
        );
        conn.row(query).await?.ok_or(Error::ConversationNotFound)
    }

    /// Fills in the unread counts of each view's `me`, counting up to the view's last message.
    pub(super) async fn count_unread(conn: &Conn, user: UserKey, views: &mut [Self]) -> Result<()> {
        let ranges = views.iter().filter_map(|view| {
            Some(UnreadRange {
                user,
                tail: &view.tail,
                after: view.span().after.max(view.me.as_ref()?.read_seq),
            })
        });
        let counts = unread(conn, &Vec::from_iter(ranges)).await?;
        for (me, counts) in views.iter_mut().filter_map(|view| view.me.as_mut()).zip(counts) {
            (me.unread_count, me.unread_mentions) = (counts.messages, counts.mentions);
        }
        Ok(())
    }
}

pub async fn read_view(conn: &Conn, caller: &Caller, id: &ConversationId) -> Result<View> {
    let mut view = View::read(conn, caller, id).await?;
    View::count_unread(conn, caller.key(), std::slice::from_mut(&mut view)).await?;
    Ok(view)
}

/// Returns a page of the user's conversations. The `unread` filter is applied after paging, so a short page is not
/// necessarily the last.
pub async fn view_page(conn: &Conn, user: &User, listing: &Listing) -> Result<Page<View>> {
    let mut page = page_of_views(conn, user, listing).await?;
    View::count_unread(conn, user.key, &mut page.items).await?;
    let is_unread = |view: &View| view.me.as_ref().is_some_and(|me| me.unread_count > 0);
    page.items.retain(|view| listing.unread.is_none_or(|wanted| wanted == is_unread(view)));
    Ok(page)
}

pub async fn unread_totals(conn: &Conn, user: &User) -> Result<UnreadTotals> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        tail: LogTail,
        read_seq: Seq,
        cleared_seq: Seq,
    }
    let marks = sql!(
        "SELECT {TAIL}, m.read_seq, m.cleared_seq FROM members m \
         LEFT JOIN conversation_heads h ON h.conversation_key = m.conversation_key \
         WHERE m.user_key = ? AND m.muted = 0 AND {IS_LIVE} AND h.last_message_seq > m.read_seq",
        user.key
    );
    let rows: Vec<Row> = conn.rows(marks).await?;
    let ranges = Vec::from_iter(rows.iter().map(|row| UnreadRange {
        user: user.key,
        tail: &row.tail,
        after: row.read_seq.max(row.cleared_seq),
    }));
    let counts = timeout(TOTALS_TIME_LIMIT, unread(conn, &ranges)).await;
    let counts = counts.or(Err(Error::Unavailable("there is too much unread to count in time")))??;
    Ok(UnreadTotals {
        messages: counts.iter().map(|counts| counts.messages).sum(),
        mentions: counts.iter().map(|counts| counts.mentions).sum(),
        conversations: counts.iter().filter(|counts| counts.messages > 0).count(),
    })
}

/// Reads a page of views without unread counts. `limits.user_conversations` bounds the sort. To keep it cheap, the
/// subquery sorts only keys and joins only the tables that it needs.
async fn page_of_views(conn: &Conn, user: &User, listing: &Listing) -> Result<Page<View>> {
    let join = conn.dialect().join_in_order();
    let cursor = listing.cursor.as_ref();
    let limit = listing.limit;
    let (order, mut filter, mut values) = match listing.order {
        ListOrder::LastMessage => {
            let (active_at, key) = Cursor::position(cursor)?.unwrap_or((i64::MAX, i64::MAX));
            let past = "(h.active_at, h.conversation_key) < (?, ?)";
            ("h.active_at DESC, h.conversation_key DESC", past.to_owned(), vec![active_at.into(), key.into()])
        }
        ListOrder::Id => {
            let after: String = Cursor::position(cursor)?.unwrap_or_default();
            ("c.conversation_id", "c.conversation_id > ?".to_owned(), vec![after.into()])
        }
    };
    for (column, value) in
        [("c.kind", listing.kind.map(Value::from)), ("m.archived", listing.archived.map(Value::from))]
    {
        if let Some(value) = value {
            filter += &format!(" AND {column} = ?");
            values.push(value);
        }
    }
    if listing.unread == Some(true) {
        filter += " AND h.last_message_seq > m.read_seq";
    }
    values.extend([user.key.into(), limit.probe().into(), user.key.into()]);
    let [head, conversation] = ["conversation_heads h ON h", "conversations c ON c"]
        .map(|table| format!("{join} {table}.conversation_key = m.conversation_key"));
    let if_needed =
        if listing.kind.is_some() || matches!(listing.order, ListOrder::Id) { &*conversation } else { "" };
    let query = format!(
        "SELECT {CONVERSATION}, {TAIL}, {VIEW} FROM ( \
             SELECT m.conversation_key FROM members m {head} {if_needed} \
             WHERE {filter} AND m.user_key = ? AND {IS_LIVE} ORDER BY {order} LIMIT ? \
         ) page {join} members m ON m.conversation_key = page.conversation_key AND m.user_key = ? \
         {head} {conversation} ORDER BY {order}"
    );
    let views = conn.rows(Sql::new(query, values)).await?;
    Ok(match listing.order {
        ListOrder::LastMessage => {
            Page::from_probe(views, limit, |view: &View| (view.active_at, view.tail.conversation_key.0))
        }
        ListOrder::Id => Page::from_probe(views, limit, |view: &View| view.conversation.id.clone()),
    })
}
