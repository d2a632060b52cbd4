//! Lists and changes who is in a group or a channel, and their roles.

use std::{collections::BTreeSet, sync::Arc};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    in_and_out::{take_in_members, take_out_member},
    join::{describe_member, member_id},
    read::{MemberItem, member_page, members_among},
};
use crate::{
    config::Settings,
    identity::Identity,
    membership::{
        access::{Access, access},
        admins::withdraw_invites_of,
        budgets::Charge,
        cache::MemberStatus,
        directory_index::index_for_directory,
        editor::{ChangeData, Editing, Editor},
        rules::{check_group_size, check_setting},
    },
    model::{
        Caller, Conversation, ConversationId, ConversationKey, Cursor, Error, EventType, Limit, Member, Page,
        Patch, Reason, Result, Role, Seq, Tenant, Timestamp, User, UserId, UserKey,
    },
    outbox::Staged,
    platform::{Conn, Database},
    schema::{conversation, event, member},
};

const OWNER_MUST_TRANSFER: Error = Error::Conflict("the owner must first make another member the owner");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMembers {
    /// Those who are members already are passed over.
    pub(in crate::membership) users: Vec<UserId>,
    /// For the system only: the first event that they may see, whatever the conversation's `history` is.
    pub(in crate::membership) first_seq: Option<Seq>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberUpdate {
    /// `owner` transfers the conversation, and the former owner becomes an admin.
    role: Option<Role>,
    /// `null` lifts the silence.
    #[serde(default)]
    #[schema(value_type = Option<Timestamp>)]
    silenced_until: Patch<Timestamp>,
}

pub struct Members {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub editor: Arc<Editor>,
}

impl Members {
    pub async fn list(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<MemberItem>> {
        member_page(&self.database, caller, id, cursor, limit).await
    }

    pub async fn add(&self, caller: &Caller, id: &ConversationId, new: NewMembers) -> Result<()> {
        // Check access first, so that a non-member's request can neither create users nor reveal which users exist.
        let Access { conversation, tenant, member_count, .. } = access(&self.database, caller, id).await?;
        check_setting(
            caller,
            self.settings.users_may.add_members,
            "this app does not let users add members",
        )?;
        if new.first_seq.is_some() && caller.user().is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `first_seq`"));
        }
        let ids = BTreeSet::from_iter(new.users);
        check_group_size(&self.settings.limits, ids.len())?;
        let is_settled =
            member_count > 0 || !tenant.is_none() || has_history(&self.database, conversation).await?;
        let tenant = is_settled.then_some(tenant);
        let (users, their_tenant) = &self.identity.resolve_ids(caller, &ids, tenant).await?;

        self.editor
            .edit(caller, id, users, |editing| async move {
                editing.check_is_group()?;
                let is_new = |user: &&User| editing.members.status(user.key).is_none();
                let newcomers: Vec<User> = users.iter().filter(is_new).cloned().collect();
                if newcomers.is_empty() {
                    return Ok(Staged::default());
                }
                let tenant = &settle_tenant(&editing, their_tenant).await?;
                take_in_members(editing, &self.settings, tenant, &newcomers, new.first_seq).await
            })
            .await
    }

    /// Removes a member. Callers leave a conversation by removing themselves.
    pub async fn remove(&self, caller: &Caller, id: &ConversationId, user: UserId) -> Result<()> {
        access(&self.database, caller, id).await?;
        let user = &self.identity.get(caller, user).await?;
        self.editor
            .edit(caller, id, std::slice::from_ref(user), |editing| async move {
                editing.check_is_group()?;
                let status = standing_of(&editing, user)?;
                if caller.key() == user.key {
                    check_setting(
                        caller,
                        self.settings.users_may.leave,
                        "this app does not let users leave",
                    )?;
                    if status.role == Role::Owner {
                        return Err(OWNER_MUST_TRANSFER);
                    }
                } else {
                    editing.check_outranks(
                        status,
                        "only an admin may remove a member, and only the owner an admin",
                    )?;
                }
                editing.charge(Charge::UserOnly, 0)?;
                let removal = take_out_member(&editing, user, status, false).await?;
                editing.record(removal, &[]).await
            })
            .await
    }

    pub async fn update(
        &self,
        caller: &Caller,
        id: &ConversationId,
        user: UserId,
        update: MemberUpdate,
    ) -> Result<MemberItem> {
        let conversation = access(&self.database, caller, id).await?.conversation;
        let user = &self.identity.get(caller, user).await?;
        let update = &update;
        self.editor
            .edit(caller, id, std::slice::from_ref(user), |editing| async move {
                let before = standing_of(&editing, user)?;
                check_may_update(&editing, before, update)?;
                let role = update.role.unwrap_or(before.role);
                // Becoming the owner lifts a silence, because no member outranks the owner and could lift it later.
                let kept_silence =
                    before.silenced_until.filter(|_| role != Role::Owner || before.role == Role::Owner);
                let after =
                    MemberStatus { role, silenced_until: update.silenced_until.clone().apply(kept_silence) };
                if after == before {
                    return Ok(Staged::default());
                }
                editing.charge(if after.role == before.role { Charge::UserOnly } else { Charge::Both }, 0)?;
                if before.role >= Role::Admin && after.role < Role::Admin {
                    withdraw_invites_of(&editing.txn, editing.members.key, user.key);
                }
                let former =
                    if after.role == Role::Owner { demote_owner(&editing, user.key).await? } else { None };
                let members = Vec::from_iter(
                    [store_standing(&editing, user.key, after).await?].into_iter().chain(former),
                );
                let data = ChangeData::Members {
                    members: &members,
                    member_count: editing.conversation.member_count,
                };
                editing.record(data.change(EventType::MemberUpdated), &[]).await
            })
            .await?;
        members_among(&self.database, caller, conversation, vec![user.key])
            .await?
            .pop()
            .ok_or_else(|| Error::UserNotFound(user.id.clone()))
    }
}

/// Returns the conversation's tenant. One that has no tenant, no member and no history takes that of its first members.
async fn settle_tenant(editing: &Editing<'_>, of_newcomers: &Tenant) -> Result<Tenant> {
    let Conversation { tenant, member_count, .. } = &editing.conversation;
    if *member_count > 0 || !tenant.is_none() || of_newcomers.is_none() {
        return Ok(tenant.clone());
    }
    if has_history(&editing.txn, editing.members.key).await? {
        return Ok(tenant.clone());
    }
    editing
        .update_row(conversation::ActiveModel { tenant: Set(of_newcomers.clone()), ..Default::default() })
        .await?;
    let settled = Conversation { tenant: of_newcomers.clone(), ..editing.conversation.clone() };
    index_for_directory(&editing.txn, editing.members.key, &settled);
    Ok(settled.tenant)
}

/// Whether the log goes on after the conversation's creation. Such events can name users, who have no tenant.
async fn has_history(conn: &Conn, conversation: ConversationKey) -> Result<bool> {
    let second = event::Entity::find_by_id((conversation, Seq(2))).select_only().column(event::Column::Seq);
    Ok(second.into_tuple::<Seq>().one(conn).await?.is_some())
}

/// Makes the owner an admin, unless there is none or it is `heir`.
async fn demote_owner(editing: &Editing<'_>, heir: UserKey) -> Result<Option<Member>> {
    let owner = member::Entity::find()
        .filter(member::Column::ConversationKey.eq(editing.members.key))
        .filter(member::Column::Role.eq(Role::Owner))
        .filter(member::Column::UserKey.ne(heir));
    let Some(owner) = owner.one(&editing.txn).await? else { return Ok(None) };
    let demoted = MemberStatus { role: Role::Admin, silenced_until: owner.silenced_until };
    store_standing(editing, owner.user_key, demoted).await.map(Some)
}

fn standing_of(editing: &Editing<'_>, user: &User) -> Result<MemberStatus> {
    editing.members.status(user.key).ok_or_else(|| Error::UserNotFound(user.id.clone()))
}

fn check_may_update(editing: &Editing<'_>, target: MemberStatus, update: &MemberUpdate) -> Result<()> {
    if let Some(role) = update.role {
        editing.require(Role::Owner, "only the owner may set roles")?;
        editing.check_is_group()?;
        if editing.role.is_some() && target.role == Role::Owner && role != Role::Owner {
            return Err(OWNER_MUST_TRANSFER);
        }
    }
    match update.silenced_until {
        Patch::Keep => Ok(()),
        _ => {
            editing.check_outranks(target, "only an admin may silence a member, and only the owner an admin")
        }
    }
}

async fn store_standing(editing: &Editing<'_>, user: UserKey, status: MemberStatus) -> Result<Member> {
    let columns = member::ActiveModel {
        role: Set(status.role),
        silenced_until: Set(status.silenced_until),
        ..Default::default()
    };
    update_member_row(editing.members.key, user, columns).exec(&editing.txn).await?;
    Ok(describe_member(&member_id(&editing.txn, user).await?, status))
}

pub fn update_member_row(
    conversation: ConversationKey,
    user: UserKey,
    columns: member::ActiveModel,
) -> sea_orm::UpdateMany<member::Entity> {
    member::Entity::update_many()
        .set(columns)
        .filter(member::Column::ConversationKey.eq(conversation))
        .filter(member::Column::UserKey.eq(user))
}
