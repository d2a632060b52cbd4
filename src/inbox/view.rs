//! Reads conversations as one caller sees them, with unread counts. Membership is checked in SQL, not in the cache.

use sea_orm::{FromQueryResult, Value};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    journal::{LogTail, SeqRange, UnreadRange, floor, unread},
    membership::{JOIN_HEAD, ONE_CONVERSATION},
    model::{
        Caller, Conversation, ConversationId, Error, NotifyLevel, Result, Role, Seq, Timestamp, UserKey,
    },
    platform::{Conn, Sql, sql},
};

/// The columns of `conversations c` and `conversation_heads h` that make up a [`Conversation`].
const CONVERSATION: &str = "c.conversation_id AS id, c.kind, c.name, c.description, c.avatar_url, c.metadata, \
     c.join_rule AS `join`, c.history, c.posting, h.message_ttl_seconds, h.slow_mode_seconds, c.tenant, c.member_count, c.created_at";
/// The columns of those tables and of `members m` that a [`View`] needs besides its [`LogTail`].
const VIEW: &str = "h.active_at, c.expired_seq, c.imported_seq, m.role, m.first_seq, m.read_seq, m.cleared_seq, \
                    m.silenced_until, m.muted, m.pinned, m.archived, m.draft, m.notify";
pub(super) const TAIL: &str = "h.conversation_key, h.last_seq, h.last_message_seq, h.senders";

/// A conversation as one caller sees it. It is read in one statement, so its fields are consistent.
#[derive(FromQueryResult)]
pub struct View {
    #[sea_orm(nested)]
    pub conversation: Conversation,
    #[sea_orm(nested)]
    pub tail: LogTail,
    pub(super) active_at: i64,
    expired_seq: Seq,
    pub(super) imported_seq: Seq,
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
    /// Which messages here cause a push notification. Absent if the user's own level holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) notify: Option<NotifyLevel>,
}

impl View {
    /// The range of the log that can hold messages visible to this caller.
    pub fn span(&self) -> SeqRange {
        let after = self.me.as_ref().map_or(Seq(0), |me| floor(me.first_seq, me.cleared_seq));
        SeqRange {
            after: after.max(self.expired_seq),
            before: Seq(self.tail.last_message_seq.0 + 1),
            forwards: false,
        }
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

    /// Reads the views, without unread counts, of the conversations whose `conversation_key` the subquery `keys` selects.
    /// `order` may name `conversations c` and `conversation_heads h`.
    pub(super) async fn read_all(
        conn: &Conn,
        viewer: UserKey,
        keys: &str,
        mut values: Vec<Value>,
        order: &str,
    ) -> Result<Vec<Self>> {
        let join = conn.dialect().join_in_order();
        let query = format!(
            "SELECT {CONVERSATION}, {TAIL}, {VIEW} FROM ({keys}) page \
             {join} conversation_heads h ON h.conversation_key = page.conversation_key \
             {join} conversations c ON c.conversation_key = page.conversation_key \
             LEFT JOIN members m ON m.conversation_key = page.conversation_key AND m.user_key = ? ORDER BY {order}"
        );
        values.push(viewer.into());
        conn.rows(Sql::new(query, values)).await
    }

    pub(super) fn is_unread(&self) -> bool {
        self.me.as_ref().is_some_and(|me| me.unread_count > 0)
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
