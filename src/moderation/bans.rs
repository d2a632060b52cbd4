//! Bans a user from one conversation, lifts bans and lists them.

use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::purge::request_purge;
use crate::{
    actions::KeyUse,
    cluster::COMMUNITIES,
    config::Settings,
    identity::{Identity, user_keys},
    membership::{Access, AdminList, Charge, Editor, access, check_setting, take_out_member},
    model::{
        ActionKind, Caller, ConversationId, Cursor, Error, Limit, Page, Result, Role, Timestamp, User,
        UserId, UserKey,
    },
    outbox::Staged,
    platform::{Database, sql},
    schema::ban,
    telemetry::metric,
};

const FOR_ADMINS: &str = "only an admin may manage bans";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBan {
    /// Without it the ban has no end.
    until: Option<Timestamp>,
    /// Also recall all their messages here and remove their reactions, in the background.
    purge: Option<bool>,
}

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Ban {
    #[serde(skip)]
    user_key: UserKey,
    user: UserId,
    until: Option<Timestamp>,
    /// Null for the system.
    banned_by: Option<UserId>,
    created_at: Timestamp,
    /// Whether a purge of their messages is still under way.
    purging: bool,
}

/// A ban as its user's export shows it, which does not say who imposed it.
#[derive(Serialize, FromQueryResult)]
pub struct OwnBan {
    #[serde(skip)]
    conversation_key: i64,
    conversation_id: ConversationId,
    until: Option<Timestamp>,
    created_at: Timestamp,
}

pub struct Bans {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub editor: Arc<Editor>,
}

impl Bans {
    /// Removes the user if they are a member, and keeps them out. It replaces any earlier ban of theirs.
    pub async fn ban(
        &self,
        (caller, key_use): (&Caller, Option<&KeyUse>),
        id: &ConversationId,
        user: UserId,
        NewBan { until, purge }: NewBan,
    ) -> Result<()> {
        if until.is_some_and(|until| until <= Timestamp::now()) {
            return Err(Error::invalid("until: it has passed"));
        }
        // Check access first, so that a non-member's request can neither create users nor reveal which users exist.
        let Access { tenant, .. } = access(&self.database, caller, id).await?.require_admin(FOR_ADMINS)?;
        let purge = purge.unwrap_or(false);
        check_setting(
            caller,
            self.settings.users_may.recall || !purge,
            "this app does not let users recall messages",
        )?;
        self.editor.appender.features.require(COMMUNITIES, "a ban")?;
        let (users, _) = &self.identity.resolve_ids(caller, &[user].into(), Some(tenant)).await?;
        let user = &users[0];
        self.editor
            .edit(caller, id, users, |editing| async move {
                editing.check_is_group()?;
                editing.require(Role::Admin, FOR_ADMINS)?;
                editing.charge(Charge::UserOnly, 0)?;
                let (txn, key) = (&editing.txn, editing.members.key);
                let mut removal = None;
                if let Some(status) = editing.members.status(user.key) {
                    editing.check_outranks(status, "an admin may ban only plain members, and nobody the owner")?;
                    removal = Some(take_out_member(&editing, user, status, true).await?);
                }
                txn.defer_rows(
                    "bans (conversation_key, user_key, banned_until, banned_by, created_at)",
                    [[key.into(), user.key.into(), until.into(), caller.key().into(), Timestamp::now().into()]],
                    &txn.dialect().on_conflict(
                        "banned_until = new(banned_until), banned_by = new(banned_by), created_at = new(created_at)",
                    ),
                );
                if purge {
                    request_purge(txn, user.key, (key, editing.heads.next_seq(key)));
                }
                if let Some(key_use) = key_use {
                    key_use.action(ActionKind::BanMember).on_user(&user.id).in_conversation(Some(id.clone())).write(txn);
                }
                editing.tell_admins(AdminList::Bans, &[], removal).await
            })
            .await?;
        metric::MODERATION.add_to(["ban"], 1);
        Ok(())
    }

    /// Safe to repeat. It also lifts the ban of a user who has been erased, and it does not stop a purge.
    pub async fn unban(
        &self,
        (caller, key_use): (&Caller, Option<&KeyUse>),
        id: &ConversationId,
        user: UserId,
    ) -> Result<()> {
        let user = &user;
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.require(Role::Admin, FOR_ADMINS)?;
                let txn = &editing.txn;
                let delete = ban::Entity::delete_many()
                    .filter(ban::Column::ConversationKey.eq(editing.members.key))
                    .filter(
                        ban::Column::UserKey.is_in(user_keys(txn, vec![user.clone()]).await?.into_values()),
                    );
                if delete.exec(txn).await?.rows_affected == 0 {
                    return Ok(Staged::default());
                }
                if let Some(key_use) = key_use {
                    key_use
                        .action(ActionKind::UnbanMember)
                        .on_user(user)
                        .in_conversation(Some(id.clone()))
                        .write(txn);
                }
                editing.tell_admins(AdminList::Bans, &[], None).await
            })
            .await?;
        metric::MODERATION.add_to(["unban"], 1);
        Ok(())
    }

    /// Returns a page of the bans that are in force.
    pub async fn list(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Ban>> {
        let key = access(&self.database, caller, id).await?.require_admin(FOR_ADMINS)?.conversation;
        let now = self.database.dialect().now();
        let query = sql!(
            "SELECT b.user_key, u.user_id AS user, b.banned_until AS `until`, a.user_id AS banned_by, b.created_at, \
             p.user_key IS NOT NULL AS purging FROM bans b \
             LEFT JOIN users u ON u.user_key = b.user_key LEFT JOIN users a ON a.user_key = b.banned_by \
             LEFT JOIN member_purges p ON p.conversation_key = b.conversation_key AND p.user_key = b.user_key \
             WHERE b.conversation_key = ? AND b.user_key > ? AND (b.banned_until IS NULL OR b.banned_until > {now}) \
             ORDER BY b.user_key LIMIT ?",
            key,
            Cursor::position::<UserKey>(cursor)?.unwrap_or_default(),
            limit.probe()
        );
        Ok(Page::from_probe(self.database.rows(query).await?, limit, |ban: &Ban| ban.user_key))
    }

    pub async fn of_user(&self, user: &User, cursor: Option<&Cursor>) -> Result<Page<OwnBan>> {
        let query = sql!(
            "SELECT b.conversation_key, c.conversation_id, b.banned_until AS `until`, b.created_at FROM bans b \
             LEFT JOIN conversations c ON c.conversation_key = b.conversation_key \
             WHERE b.user_key = ? AND b.conversation_key > ? ORDER BY b.conversation_key LIMIT ?",
            user.key,
            Cursor::position::<i64>(cursor)?.unwrap_or(0),
            Limit::MAX.probe()
        );
        Ok(Page::from_probe(self.database.rows(query).await?, Limit::MAX, |ban: &OwnBan| {
            ban.conversation_key
        }))
    }
}

/// Deletes the bans that have ended, and those of dissolved conversations.
pub async fn prune_bans(database: &Database) -> Result<()> {
    let now = database.dialect().now();
    let dissolved =
        "(SELECT c.dissolved_at FROM conversations c WHERE c.conversation_key = bans.conversation_key)";
    database.delete_rows(ban::Entity, &format!("(banned_until <= {now} OR {dissolved} > ?)"), 0).await
}
