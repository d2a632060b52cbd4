//! Conversations as one caller has them, with what they have not read. Each read asks SQL who is a member.

use std::time::Duration;

use sea_orm::FromQueryResult;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::{Membership, read::ONE_CONVERSATION};
use crate::{
    journal::{Span, floor, unread},
    model::{
        Caller, Conversation, ConversationId, ConversationKey, Cursor, Error, Kind, Limit, Page, Result,
        Role, Seq, Timestamp, User, UserKey,
    },
    platform::{Conn, sql},
};

/// The totals take many statements, whose own limits would add up.
const TOTALS_TIME_LIMIT: Duration = Duration::from_secs(4);
/// What [`Conversation`] reads from `conversations c`.
pub(super) const CONVERSATION: &str =
    "c.conversation_id AS id, c.kind, c.name, c.metadata, c.history, c.posting, c.member_count, c.created_at";
/// What [`View`] reads besides, with `conversation_heads h` and `members m`.
const VIEW: &str = "c.conversation_key, h.last_seq, h.last_message_seq, h.active_at, m.role, m.first_seq, \
                    m.read_seq, m.cleared_seq, m.silenced_until, m.muted, m.pinned, m.archived, m.draft";
const JOIN_HEAD: &str = "JOIN conversation_heads h ON h.conversation_key = c.conversation_key";

/// A conversation as one caller has it, from one statement.
#[derive(FromQueryResult)]
pub struct View {
    #[sea_orm(nested)]
    pub conversation: Conversation,
    pub conversation_key: ConversationKey,
    pub last_seq: Seq,
    pub last_message_seq: Seq,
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
    pub(super) read_seq: Seq,
    /// Messages up to here are cleared.
    pub(super) cleared_seq: Seq,
    /// Counted up to 1,000, as is the next.
    #[sea_orm(skip)]
    pub(super) unread_count: i64,
    #[sea_orm(skip)]
    pub(super) unread_mentions: i64,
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
    order: Order,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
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
    /// Where its messages can lie, for this caller.
    pub fn span(&self) -> Span {
        let after = self.me.as_ref().map_or(Seq(0), |me| floor(me.first_seq, me.cleared_seq));
        Span { after, before: Seq(self.last_message_seq.0 + 1), forwards: false }
    }

    pub(super) async fn read(conn: &Conn, caller: &Caller, id: &ConversationId) -> Result<Self> {
        let query = sql!(
            "SELECT {CONVERSATION}, {VIEW} FROM conversations c {JOIN_HEAD} {ONE_CONVERSATION}",
            caller.key(),
            id.clone(),
            caller.user().is_none()
        );
        conn.row(query).await?.ok_or(Error::ConversationNotFound)
    }

    /// Fills in each `me`'s counts, up to the message that the view ends with.
    pub(super) async fn count_unread(conn: &Conn, user: UserKey, views: &mut [Self]) -> Result<()> {
        let past_mark = |view: &Self| {
            let span = view.span();
            let after = span.after.max(view.me.as_ref()?.read_seq);
            (after < view.last_message_seq).then_some((view.conversation_key, Span { after, ..span }))
        };
        let counts = unread(conn, user, views.iter().filter_map(past_mark).collect()).await?;
        for view in views {
            if let (Some(me), Some(counts)) = (&mut view.me, counts.get(&view.conversation_key)) {
                (me.unread_count, me.unread_mentions) = (counts.messages, counts.mentions);
            }
        }
        Ok(())
    }
}

impl Membership {
    pub async fn view(&self, caller: &Caller, id: &ConversationId) -> Result<View> {
        let mut view = View::read(&self.database, caller, id).await?;
        View::count_unread(&self.database, caller.key(), std::slice::from_mut(&mut view)).await?;
        Ok(view)
    }

    /// The user's conversations. With `unread`, a page may be short and not the last.
    pub async fn views(&self, user: &User, listing: &Listing) -> Result<Page<View>> {
        let mut page = self.page_of_views(user, listing).await?;
        View::count_unread(&self.database, user.key, &mut page.items).await?;
        let is_unread = |view: &View| view.me.as_ref().is_some_and(|me| me.unread_count > 0);
        page.items.retain(|view| listing.unread.is_none_or(|wanted| wanted == is_unread(view)));
        Ok(page)
    }

    pub async fn unread_totals(&self, user: &User) -> Result<UnreadTotals> {
        let marks = sql!(
            "SELECT m.conversation_key, m.read_seq, m.cleared_seq, h.last_message_seq FROM members m \
             LEFT JOIN conversation_heads h ON h.conversation_key = m.conversation_key \
             WHERE m.user_key = ? AND m.muted = 0 AND h.last_message_seq > m.read_seq",
            user.key
        );
        let span = |(key, read, cleared, last): (ConversationKey, Seq, Seq, Seq)| {
            (key, Span { after: read.max(cleared), before: Seq(last.0 + 1), forwards: true })
        };
        let spans = self.database.tuples(marks).await?.into_iter().map(span).collect();
        let counts = timeout(TOTALS_TIME_LIMIT, unread(&self.database, user.key, spans)).await;
        let counts = counts.or(Err(Error::Unavailable("there is too much unread to count in time")))??;
        Ok(UnreadTotals {
            messages: counts.values().map(|counts| counts.messages).sum(),
            mentions: counts.values().map(|counts| counts.mentions).sum(),
            conversations: counts.values().filter(|counts| counts.messages > 0).count(),
        })
    }

    /// The sort is bounded by `limits.user_conversations`.
    async fn page_of_views(&self, user: &User, listing: &Listing) -> Result<Page<View>> {
        let maybe_unread =
            if listing.unread == Some(true) { "AND h.last_message_seq > m.read_seq" } else { "" };
        let select = format!(
            "SELECT {CONVERSATION}, {VIEW} FROM members m \
             JOIN conversations c ON c.conversation_key = m.conversation_key {JOIN_HEAD} \
             WHERE m.user_key = ? AND c.kind = COALESCE(?, c.kind) AND m.archived = COALESCE(?, m.archived) {maybe_unread}"
        );
        let (kind, cursor, limit) = (listing.kind, listing.cursor.as_ref(), listing.limit);
        match listing.order {
            Order::LastMessage => {
                let (active_at, key) = Cursor::position(cursor)?.unwrap_or((i64::MAX, i64::MAX));
                let query = sql!(
                    "{select} AND (h.active_at, h.conversation_key) < (?, ?) \
                     ORDER BY h.active_at DESC, h.conversation_key DESC LIMIT ?",
                    user.key,
                    kind,
                    listing.archived,
                    active_at,
                    key,
                    limit.probe()
                );
                let position = |view: &View| (view.active_at, view.conversation_key.0);
                Ok(Page::from_probe(self.database.rows(query).await?, limit, position, |view| view))
            }
            Order::Id => {
                let after: String = Cursor::position(cursor)?.unwrap_or_default();
                // An expression, or a planner may walk every conversation there is by its index on the id.
                let id = "COALESCE(c.conversation_id, '')";
                let query = sql!(
                    "{select} AND {id} > ? ORDER BY {id} LIMIT ?",
                    user.key,
                    kind,
                    listing.archived,
                    after,
                    limit.probe()
                );
                let position = |view: &View| view.conversation.id.clone();
                Ok(Page::from_probe(self.database.rows(query).await?, limit, position, |view| view))
            }
        }
    }
}
