//! Looks up a conversation on behalf of a caller. Membership is always checked in SQL, never in the cache.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QuerySelect, Select};

use crate::{
    before_write::CheckedConversation,
    journal::floor,
    model::{
        Caller, ConversationId, ConversationKey, Error, Kind, Reason, Result, Role, Seq, Tenant, User,
        UserKey,
    },
    platform::{Conn, select_among, sql},
    schema::conversation,
};

pub const JOIN_HEAD: &str = "JOIN conversation_heads h ON h.conversation_key = c.conversation_key";

/// Selects one conversation if the caller may read it. Its parameters are the caller's key, the conversation's id, and
/// whether the caller is the system.
pub const ONE_CONVERSATION: &str = "LEFT JOIN members m ON m.conversation_key = c.conversation_key AND m.user_key = ? \
                                WHERE c.conversation_id = ? AND c.dissolved_at IS NULL AND (? OR m.user_key IS NOT NULL)";
/// Likewise, but the system may also read a dissolved conversation until it is purged.
const ONE_HISTORY: &str = "LEFT JOIN members m ON m.conversation_key = c.conversation_key AND m.user_key = ? \
    WHERE c.conversation_id = ? AND c.purged_at IS NULL AND (? OR m.user_key IS NOT NULL AND c.dissolved_at IS NULL)";

/// Evidence that the caller could read a conversation at the time of the query. It holds no lock.
#[derive(FromQueryResult)]
pub struct Access {
    pub conversation: ConversationKey,
    pub first_seq: Seq,
    cleared_seq: Seq,
    expired_seq: Seq,
    last_message_seq: Seq,
    pub kind: Kind,
    pub tenant: Tenant,
    pub member_count: i64,
    /// `None` for the system.
    role: Option<Role>,
}

impl Access {
    /// Fails unless the caller is an admin, the owner or the system.
    pub fn require_admin(self, refusal: &'static str) -> Result<Self> {
        if self.role == Some(Role::Member) { Err(Error::Forbidden(Reason::Role, refusal)) } else { Ok(self) }
    }

    pub fn floor(&self) -> Seq {
        floor(self.first_seq, self.cleared_seq).max(self.expired_seq)
    }

    /// One past the `seq` of the last message, at the time of the query.
    pub fn end(&self) -> Seq {
        Seq(self.last_message_seq.0 + 1)
    }
}

pub async fn access(conn: &Conn, caller: &Caller, id: &ConversationId) -> Result<Access> {
    read_access(conn, caller, id, ONE_CONVERSATION).await
}

/// Like [`access`], for reading messages and events.
pub async fn history_access(conn: &Conn, caller: &Caller, id: &ConversationId) -> Result<Access> {
    read_access(conn, caller, id, ONE_HISTORY).await
}

async fn read_access(conn: &Conn, caller: &Caller, id: &ConversationId, readable: &str) -> Result<Access> {
    let query = sql!(
        "SELECT c.conversation_key AS conversation, COALESCE(m.first_seq, 1) AS first_seq, \
         COALESCE(m.cleared_seq, 0) AS cleared_seq, c.expired_seq, h.last_message_seq, c.kind, c.tenant, c.member_count, m.role \
         FROM conversations c {JOIN_HEAD} {readable}",
        caller.key(),
        id.clone(),
        caller.user().is_none()
    );
    conn.row(query).await?.ok_or(Error::ConversationNotFound)
}

/// Describes a conversation to the before-write hook. It fails for a non-member, so the hook is never asked about one.
pub async fn checked_conversation(
    conn: &Conn,
    user: &User,
    id: &ConversationId,
) -> Result<(ConversationKey, CheckedConversation)> {
    let query = sql!(
        "SELECT c.conversation_key, c.kind, c.metadata, c.tenant FROM conversations c {ONE_CONVERSATION}",
        user.key,
        id.clone(),
        false
    );
    let (key, kind, metadata, tenant) = conn.tuple(query).await?.ok_or(Error::ConversationNotFound)?;
    Ok((key, CheckedConversation { id: id.clone(), kind, metadata, tenant }))
}

pub async fn conversation_tenants(
    conn: &Conn,
    keys: BTreeSet<ConversationKey>,
) -> Result<BTreeMap<ConversationKey, Tenant>> {
    let query = sql!("SELECT conversation_key, tenant FROM conversations WHERE conversation_key IN (..)");
    Ok(conn.tuples(query.among(keys)).await?.into_iter().collect())
}

/// Looks up a conversation for an operator, with no membership check. It also finds dissolved conversations.
pub async fn conversation_key(conn: &Conn, id: &ConversationId) -> Result<ConversationKey> {
    let found = conversation::Entity::find()
        .select_only()
        .column(conversation::Column::ConversationKey)
        .filter(conversation::Column::ConversationId.eq(id.clone()))
        .into_tuple()
        .one(conn)
        .await?;
    found.ok_or(Error::ConversationNotFound)
}

pub async fn conversation_ids(
    conn: &Conn,
    keys: BTreeSet<ConversationKey>,
) -> Result<BTreeMap<ConversationKey, ConversationId>> {
    let among = |keys| {
        conversation::Entity::find()
            .select_only()
            .columns([conversation::Column::ConversationKey, conversation::Column::ConversationId])
            .filter(conversation::Column::ConversationKey.is_in(keys))
            .into_tuple()
            .all(conn)
    };
    Ok(select_among(Vec::from_iter(keys), among).await?.into_iter().collect())
}

/// Selects the direct conversation of two users.
pub fn direct_between(one: UserKey, other: UserKey) -> Select<conversation::Entity> {
    conversation::Entity::find()
        .filter(conversation::Column::PairLow.eq(one.min(other)))
        .filter(conversation::Column::PairHigh.eq(one.max(other)))
}
