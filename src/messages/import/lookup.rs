//! Tells an importer what is already there, so that it can skip that and foresee what would be refused.

use std::collections::{BTreeMap, HashSet};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::batch::MESSAGES_MAX;
use crate::{
    identity::{profiles, reachable_users, user_keys},
    journal::{ImportState, StoredFacts, imported_seqs, stored_facts},
    membership::direct_between,
    model::{Caller, ClientId, ConversationId, Error, Kind, Result, Seq, Tenant, Timestamp, UserId, UserKey},
    platform::Conn,
    schema::conversation,
};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportQuery {
    /// Up to 1,000 users to look up.
    #[serde(default)]
    pub users: Vec<UserId>,
    /// The conversation to look up.
    pub conversation_id: Option<ConversationId>,
    /// Two users, to look up their direct conversation instead.
    #[serde(default)]
    pub pair: Vec<UserId>,
    /// Up to 1,000 source ids to look for in that conversation.
    #[serde(default)]
    pub client_ids: Vec<ClientId>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImportLookup {
    /// Leaves out those who have never existed.
    pub users: Vec<UserStatus>,
    /// Null if there is none.
    #[schema(required)]
    pub conversation: Option<ConversationStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportUserStatus)]
pub struct UserStatus {
    pub id: UserId,
    #[schema(required, value_type = Option<String>)]
    pub tenant: Option<String>,
    /// They have a name, a picture or metadata.
    pub has_profile: bool,
    pub is_banned: bool,
    pub is_erased: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportConversationStatus)]
pub struct ConversationStatus {
    pub id: ConversationId,
    pub kind: Kind,
    #[schema(required, value_type = Option<String>)]
    pub tenant: Option<String>,
    /// What the system gave when it created the conversation.
    #[schema(required)]
    pub client_id: Option<ClientId>,
    pub is_dissolved: bool,
    /// It has a message that was not imported, so it takes no more.
    pub is_live: bool,
    /// The time of its last imported message.
    #[schema(required)]
    pub newest_at: Option<Timestamp>,
    pub pins: i64,
    /// Each of `client_ids` that has been imported.
    pub messages: BTreeMap<String, MessageStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ImportMessageStatus)]
pub struct MessageStatus {
    pub seq: Seq,
    pub is_reply: bool,
    /// It has been recalled, or has expired and been deleted.
    pub is_recalled: bool,
    #[schema(required)]
    pub edited_at: Option<Timestamp>,
}

pub async fn look_up_import(conn: &Conn, query: ImportQuery) -> Result<ImportLookup> {
    let ImportQuery { users, conversation_id, pair, client_ids } = query;
    if users.len().max(client_ids.len()) > MESSAGES_MAX {
        return Err(Error::TooLarge(format!("`users` and `client_ids` can each have {MESSAGES_MAX} items")));
    }
    let found = match (conversation_id, pair.len()) {
        (None, 0) => None,
        (Some(id), 0) => {
            conversation::Entity::find().filter(conversation::Column::ConversationId.eq(id)).one(conn).await?
        }
        (None, 2) => match Vec::from_iter(user_keys(conn, pair).await?.into_values())[..] {
            [one, other] => direct_between(one, other).one(conn).await?,
            _ => None,
        },
        _ => return Err(Error::invalid("give either `conversation_id`, or two users as `pair`")),
    };
    let conversation = match found {
        Some(row) => Some(conversation_status(conn, row, &client_ids).await?),
        None => None,
    };
    Ok(ImportLookup { users: user_statuses(conn, users).await?, conversation })
}

fn name_of(tenant: Tenant) -> Option<String> {
    tenant.0.map(|id| id.to_string())
}

async fn user_statuses(conn: &Conn, ids: Vec<UserId>) -> Result<Vec<UserStatus>> {
    let mut described = profiles(conn, &Caller::System, ids.clone()).await?;
    let banned = described.iter().filter(|one| one.banned_until > Some(Timestamp::now()));
    let banned = HashSet::<_>::from_iter(banned.map(|profile| profile.user_key));
    described.retain(|one| one.name.is_some() || one.avatar_url.is_some() || !one.metadata.is_empty());
    let described = HashSet::<_>::from_iter(described.into_iter().map(|profile| profile.user_key));
    let users = reachable_users(conn, UserKey::SYSTEM, ids).await?;
    Ok(Vec::from_iter(users.into_iter().map(|found| UserStatus {
        has_profile: described.contains(&found.user.key),
        is_banned: banned.contains(&found.user.key),
        id: found.user.id,
        tenant: name_of(found.tenant),
        is_erased: found.is_erased,
    })))
}

async fn conversation_status(
    conn: &Conn,
    row: conversation::Model,
    ids: &[ClientId],
) -> Result<ConversationStatus> {
    let ImportState { is_live, newest_at, pins } = ImportState::read(conn, row.conversation_key).await?;
    let seqs = imported_seqs(conn, row.conversation_key, ids).await?;
    let facts = stored_facts(conn, row.conversation_key, seqs.values().copied().collect()).await?;
    let status = |(id, seq): (&ClientId, Seq)| {
        let &StoredFacts { thread, edited_at, recalled_at, .. } = facts.get(&seq)?;
        Some((
            id.to_string(),
            MessageStatus { seq, is_reply: thread.is_some(), is_recalled: recalled_at.is_some(), edited_at },
        ))
    };
    Ok(ConversationStatus {
        id: row.conversation_id,
        kind: row.kind,
        tenant: name_of(row.tenant),
        client_id: row.client_id.filter(|_| row.creator_key == UserKey::SYSTEM),
        is_dissolved: row.dissolved_at.is_some(),
        is_live,
        newest_at,
        pins,
        messages: seqs.into_iter().filter_map(status).collect(),
    })
}
