//! Invites: codes that let their holder join a conversation. Every change to one is made under its conversation's lock,
//! so `max_uses` holds however many accept at once.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, Set};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::entry::{DirectoryEntry, ENTRY};
use crate::{
    cluster::COMMUNITIES,
    config::Settings,
    identity::reachable_by,
    membership::{
        access::access, admins::AdminList, editor::Editor, members::take_in_members, rules::check_setting,
    },
    model::{
        Caller, ConversationId, ConversationKey, Cursor, Error, InviteCode, Limit, Page, Result, Role,
        Timestamp, User, UserId,
    },
    outbox::Staged,
    platform::{Conn, Database, Dialect, Sql, Txn, sql},
    schema::invite,
    telemetry::metric,
};

const FOR_ADMINS: &str = "only an admin may manage invites";
const INVITES: &str = "SELECT i.code, c.conversation_id, u.user_id AS created_by, i.created_at, i.expires_at, i.max_uses, i.uses \
    FROM invites i LEFT JOIN conversations c ON c.conversation_key = i.conversation_key LEFT JOIN users u ON u.user_key = i.user_key";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvite {
    expires_at: Option<Timestamp>,
    /// How many users may join with it.
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_uses: Option<NonZeroU32>,
}

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Invite {
    code: InviteCode,
    conversation_id: ConversationId,
    /// Null for the system.
    created_by: Option<UserId>,
    created_at: Timestamp,
    expires_at: Option<Timestamp>,
    max_uses: Option<i64>,
    uses: i64,
}

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct InvitePreview {
    #[sea_orm(nested)]
    conversation: DirectoryEntry,
    expires_at: Option<Timestamp>,
    #[serde(skip)]
    works: bool,
}

pub struct Invites {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub editor: Arc<Editor>,
}

impl Invites {
    pub async fn create(&self, caller: &Caller, id: &ConversationId, new: NewInvite) -> Result<Invite> {
        let invite = Invite {
            code: InviteCode::generate(),
            conversation_id: id.clone(),
            created_by: caller.user().map(|user| user.id.clone()),
            created_at: Timestamp::now(),
            expires_at: new.expires_at,
            max_uses: new.max_uses.map(|count| count.get().into()),
            uses: 0,
        };
        if invite.expires_at.is_some_and(|at| at <= invite.created_at) {
            return Err(Error::invalid("expires_at: it has passed"));
        }
        let Invite { ref code, created_at, expires_at, max_uses, .. } = invite;
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.check_is_group()?;
                editing.require(Role::Admin, FOR_ADMINS)?;
                check_setting(
                    caller,
                    self.settings.users_may.add_members,
                    "this app does not let users invite",
                )?;
                self.editor.appender.features.require(COMMUNITIES, "an invite")?;
                let (txn, key) = (&editing.txn, editing.members.key);
                make_room(txn, key, self.settings.limits.conversation_invites.signed()).await?;
                txn.defer(invite::Entity::insert(invite::ActiveModel {
                    code: Set(code.clone()),
                    conversation_key: Set(key),
                    user_key: Set(caller.key()),
                    created_at: Set(created_at),
                    expires_at: Set(expires_at),
                    max_uses: Set(max_uses),
                    uses: Set(0),
                }));
                editing.tell_admins(AdminList::Invites, &[], None).await
            })
            .await?;
        Ok(invite)
    }

    /// Returns a page of the invites that work, oldest first.
    pub async fn list(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Invite>> {
        let key = access(&self.database, caller, id).await?.require_admin(FOR_ADMINS)?.conversation;
        let works = works(self.database.dialect(), "i");
        self.page(&format!("i.conversation_key = ? AND {works}"), key.0, cursor, limit).await
    }

    /// Returns a page of the invites that the user has created, for their export.
    pub async fn created_by(&self, user: &User, cursor: Option<&Cursor>) -> Result<Page<Invite>> {
        self.page("i.user_key = ?", user.key.0, cursor, Limit::MAX).await
    }

    async fn page(
        &self,
        condition: &str,
        key: i64,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Invite>> {
        let (at, code): (i64, String) = Cursor::position(cursor)?.unwrap_or_default();
        let query = sql!(
            "{INVITES} WHERE {condition} AND (i.created_at, i.code) > (?, ?) ORDER BY i.created_at, i.code LIMIT ?",
            key,
            at,
            code,
            limit.probe()
        );
        let invites = self.database.rows(query).await?;
        Ok(Page::from_probe(invites, limit, |invite: &Invite| {
            (invite.created_at.millis(), invite.code.clone())
        }))
    }

    /// Safe to repeat.
    pub async fn withdraw(&self, caller: &Caller, id: &ConversationId, code: &InviteCode) -> Result<()> {
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.require(Role::Admin, FOR_ADMINS)?;
                let delete = invite::Entity::delete_many()
                    .filter(invite::Column::Code.eq(code.clone()))
                    .filter(invite::Column::ConversationKey.eq(editing.members.key));
                if delete.exec(&editing.txn).await?.rows_affected == 0 {
                    return Ok(Staged::default());
                }
                editing.tell_admins(AdminList::Invites, &[], None).await
            })
            .await
    }

    pub async fn preview(&self, caller: &Caller, code: &InviteCode) -> Result<InvitePreview> {
        find(&self.database, caller, code).await?.filter(|found| found.works).ok_or_else(not_found)
    }

    /// Returns the conversation's id. A member uses nothing up, so a repeat succeeds even after the last use.
    pub async fn accept(&self, caller: &Caller, user: &User, code: &InviteCode) -> Result<ConversationId> {
        let found = find(&self.database, caller, code).await?;
        let found =
            found.filter(|found| found.works || found.conversation.is_member).ok_or_else(not_found)?;
        let DirectoryEntry { id, is_member, .. } = found.conversation;
        if is_member {
            return Ok(id);
        }
        self.editor
            .edit_as_newcomer(caller, &id, |editing| async move {
                if editing.members.status(user.key).is_some() {
                    return Ok(Staged::default());
                }
                find(&editing.txn, caller, code).await?.filter(|found| found.works).ok_or_else(not_found)?;
                editing.txn.defer(sql!("UPDATE invites SET uses = uses + 1 WHERE code = ?", code.clone()));
                let tenant = &editing.conversation.tenant.clone();
                take_in_members(editing, &self.settings, tenant, std::slice::from_ref(user), None).await
            })
            .await?;
        metric::JOINS.add_to(["invite"], 1);
        Ok(id)
    }
}

/// Fails if the conversation has `limit` invites that work. Those that do not are deleted once they are in the way.
async fn make_room(txn: &Txn, conversation: ConversationKey, limit: i64) -> Result<()> {
    let count = sql!("SELECT COUNT(*) FROM invites WHERE conversation_key = ?", conversation);
    let count: i64 = txn.tuple(count).await?.unwrap_or(0);
    let works = works(txn.dialect(), "invites");
    let dead = sql!("DELETE FROM invites WHERE conversation_key = ? AND NOT ({works})", conversation);
    if count >= limit && count - txn.execute(dead).await? as i64 >= limit {
        return Err(Error::LimitReached(format!("a conversation has at most {limit} invites")));
    }
    Ok(())
}

/// Deletes the invites that expired a day ago, and those of dissolved conversations. One that is used up stays until it is
/// in the way, because its last user may yet repeat a request whose answer was lost.
pub async fn prune_invites(database: &Database) -> Result<()> {
    let dissolved =
        "(SELECT c.dissolved_at FROM conversations c WHERE c.conversation_key = invites.conversation_key)";
    let cutoff = Timestamp::now().minus(Duration::from_secs(24 * 3600)).millis();
    database.delete_rows(invite::Entity, &format!("(expires_at < ? OR {dissolved} > 0)"), cutoff).await
}

/// The condition that the invite in this row can be used.
fn works(dialect: Dialect, row: &str) -> String {
    let now = dialect.now();
    format!(
        "({row}.expires_at IS NULL OR {row}.expires_at > {now}) AND ({row}.max_uses IS NULL OR {row}.uses < {row}.max_uses)"
    )
}

async fn find(conn: &Conn, caller: &Caller, code: &InviteCode) -> Result<Option<InvitePreview>> {
    let (is_reachable, reach) = reachable_by(caller.key(), "c");
    let select = format!(
        "SELECT {ENTRY}, i.expires_at, ({}) AS works FROM invites i JOIN conversations c ON c.conversation_key = i.conversation_key \
         WHERE i.code = ? AND c.dissolved_at IS NULL AND {is_reachable}",
        works(conn.dialect(), "i")
    );
    let values = [caller.key().into(), code.clone().into()].into_iter().chain(reach);
    conn.row(Sql::new(select, values.collect())).await
}

fn not_found() -> Error {
    Error::NotFound("no such invite; it may have expired, been used up or been withdrawn".to_owned())
}
