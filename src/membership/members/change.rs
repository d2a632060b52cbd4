//! Lists and changes who is in a group or a channel, and their roles.

use std::{collections::BTreeSet, sync::Arc};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    join::{Joining, describe_member, join, member_id},
    read::{MemberItem, member_page, members_among},
    silences::keep_silence,
};
use crate::{
    config::Settings,
    identity::Identity,
    journal::Change,
    membership::{
        access::{Access, access},
        budgets::Charge,
        cache::MemberStatus,
        editor::{ChangeData, Editing, Editor},
        rules::{check_group_size, check_setting},
    },
    model::{
        Caller, Conversation, ConversationId, ConversationKey, Cursor, Error, EventType, History, Kind,
        Limit, Member, Page, Patch, Reason, Result, Role, Seq, Tenant, Timestamp, User, UserId, UserKey,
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
                check_is_group(&editing)?;
                let is_new = |user: &&User| editing.members.status(user.key).is_none();
                let newcomers: Vec<User> = users.iter().filter(is_new).cloned().collect();
                if newcomers.is_empty() {
                    return Ok(Staged::default());
                }
                let member_count = editing.conversation.member_count + newcomers.len() as i64;
                let in_channel = editing.members.is_channel();
                if !in_channel {
                    check_group_size(&self.settings.limits, member_count as usize)?;
                }

                let conversation = editing.members.key;
                let seq = editing.heads.next_seq(conversation);
                let by_default =
                    if editing.conversation.history == History::SinceJoined { seq } else { Seq(1) };
                let first_seq = new.first_seq.map_or(by_default, |given| given.clamp(Seq(1), seq));
                editing.charge(Charge::Both, newcomers.len())?;
                let tenant = &settle_tenant(&editing, their_tenant).await?;
                let joining = Joining {
                    conversation,
                    in_channel,
                    seq,
                    first_seq,
                    owner: None,
                    tenant,
                    adder: caller,
                    heeds_blocks: true,
                };
                let members = &join(&editing.txn, &self.settings.limits, joining, &newcomers).await?;
                store_count(&editing, member_count).await?;

                let change = ChangeData::Members { members, member_count }.change(EventType::MemberAdded);
                editing.record(change, &newcomers.iter().map(|user| user.key).collect::<Vec<_>>()).await
            })
            .await
    }

    /// Removes a member. Callers leave a conversation by removing themselves.
    pub async fn remove(&self, caller: &Caller, id: &ConversationId, user: UserId) -> Result<()> {
        access(&self.database, caller, id).await?;
        let user = &self.identity.get(caller, user).await?;
        self.editor
            .edit(caller, id, std::slice::from_ref(user), |editing| async move {
                check_is_group(&editing)?;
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
                    check_outranks(
                        &editing,
                        status,
                        "only an admin may remove a member, and only the owner an admin",
                    )?;
                }
                editing.charge(Charge::UserOnly, 0)?;
                take_out_member(editing, user, status).await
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

pub async fn take_out_member(editing: Editing<'_>, user: &User, status: MemberStatus) -> Result<Staged> {
    let key = editing.members.key;
    let member_count = editing.conversation.member_count - 1;
    member::Entity::delete_by_id((key, user.key)).exec(&editing.txn).await?;
    keep_silence(&editing.txn, key, user.key, status.silenced_until);
    store_count(&editing, member_count).await?;

    let data = ChangeData::Members { members: &[describe_member(&user.id, status)], member_count };
    editing.record(Change { removed: Some(user.key), ..data.change(EventType::MemberRemoved) }, &[]).await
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
    Ok(of_newcomers.clone())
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

fn check_is_group(editing: &Editing<'_>) -> Result<()> {
    match editing.conversation.kind {
        Kind::Direct => Err(Error::Conflict("the two members of a direct conversation never change")),
        Kind::Group | Kind::Channel => Ok(()),
    }
}

fn standing_of(editing: &Editing<'_>, user: &User) -> Result<MemberStatus> {
    editing.members.status(user.key).ok_or_else(|| Error::UserNotFound(user.id.clone()))
}

/// The system outranks everyone.
fn check_outranks(editing: &Editing<'_>, target: MemberStatus, refusal: &'static str) -> Result<()> {
    if editing.role.is_some_and(|role| role <= target.role) {
        return Err(Error::Forbidden(Reason::Role, refusal));
    }
    Ok(())
}

fn check_may_update(editing: &Editing<'_>, target: MemberStatus, update: &MemberUpdate) -> Result<()> {
    if let Some(role) = update.role {
        editing.require(Role::Owner, "only the owner may set roles")?;
        check_is_group(editing)?;
        if editing.role.is_some() && target.role == Role::Owner && role != Role::Owner {
            return Err(OWNER_MUST_TRANSFER);
        }
    }
    match update.silenced_until {
        Patch::Keep => Ok(()),
        _ => {
            check_outranks(editing, target, "only an admin may silence a member, and only the owner an admin")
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

async fn store_count(editing: &Editing<'_>, count: i64) -> Result<()> {
    editing.update_row(conversation::ActiveModel { member_count: Set(count), ..Default::default() }).await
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
