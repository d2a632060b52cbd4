//! Changes to who is in a group or a channel, and to their roles.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    Membership,
    blocks::check_may_add,
    budgets::Charge,
    check_setting,
    edit::{Data, Editing},
    silences::{keep_silence, take_silences},
    snapshot::Standing,
};
use crate::{
    identity::lock_users,
    journal::{Change, IS_LIVE},
    model::{
        Caller, ConversationId, ConversationKey, Error, EventType, History, Kind, Member, Patch, Reason,
        Result, Role, Seq, Timestamp, User, UserId, UserKey,
    },
    outbox::Staged,
    platform::{Txn, sql},
};

const OWNER_MUST_TRANSFER: Error = Error::Conflict("the owner must first make another member the owner");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMembers {
    /// Those who are members already are passed over.
    pub(super) users: Vec<UserId>,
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

pub(super) struct Joining<'a> {
    pub conversation: ConversationKey,
    pub in_channel: bool,
    /// Of the event that makes them members.
    pub seq: Seq,
    pub first_seq: Seq,
    pub owner: Option<&'a UserId>,
    /// The user whom those who join must not have blocked.
    pub adder: Option<UserKey>,
}

/// A limit on what one user is a member of.
#[derive(Clone, Copy)]
pub(super) enum Room {
    Conversations,
    Channels,
}

impl Membership {
    pub async fn add_members(&self, caller: &Caller, id: &ConversationId, new: NewMembers) -> Result<()> {
        // First, so that a request which is bound to fail neither creates users nor tells who exists.
        self.access(caller, id).await?;
        check_setting(
            caller,
            self.settings.users_may.add_members,
            "this app does not let users add members",
        )?;
        let ids = BTreeSet::from_iter(new.users);
        self.check_group_size(ids.len())?;
        let users = &self.identity.named_by(caller, &ids).await?;

        self.edit(caller, id, users, |editing| async move {
            check_is_group(&editing)?;
            let is_new = |user: &&User| editing.members.standing(user.key).is_none();
            let newcomers: Vec<User> = users.iter().filter(is_new).cloned().collect();
            if newcomers.is_empty() {
                return Ok(Staged::default());
            }
            let member_count = editing.conversation.member_count + newcomers.len() as i64;
            let in_channel = editing.members.is_channel();
            if !in_channel {
                self.check_group_size(member_count as usize)?;
            }

            let conversation = editing.members.key;
            let seq = editing.heads.next_seq(conversation);
            let first_seq = if editing.conversation.history == History::SinceJoined { seq } else { Seq(1) };
            editing.charge(Charge::Both, newcomers.len())?;
            let adder = caller.user().map(|user| user.key);
            let joining = Joining { conversation, in_channel, seq, first_seq, owner: None, adder };
            let members = &self.join(&editing.txn, joining, &newcomers).await?;
            store_count(&editing, member_count).await?;

            let change = Data::Members { members, member_count }.change(EventType::MemberAdded);
            editing.record(change, &newcomers.iter().map(|user| user.key).collect::<Vec<_>>()).await
        })
        .await
    }

    /// Removing oneself is quitting.
    pub async fn remove_member(&self, caller: &Caller, id: &ConversationId, user: UserId) -> Result<()> {
        self.access(caller, id).await?;
        let user = &self.identity.get(user).await?;
        self.edit(caller, id, std::slice::from_ref(user), |editing| async move {
            check_is_group(&editing)?;
            let standing = standing_of(&editing, user)?;
            if caller.key() == user.key {
                check_setting(caller, self.settings.users_may.leave, "this app does not let users leave")?;
                if standing.role == Role::Owner {
                    return Err(OWNER_MUST_TRANSFER);
                }
            } else {
                check_outranks(
                    &editing,
                    standing,
                    "only an admin may remove a member, and only the owner an admin",
                )?;
            }
            editing.charge(Charge::UserOnly, 0)?;
            take_out(editing, user, standing).await
        })
        .await
    }

    pub async fn update_member(
        &self,
        caller: &Caller,
        id: &ConversationId,
        user: UserId,
        update: MemberUpdate,
    ) -> Result<super::MemberItem> {
        let conversation = self.access(caller, id).await?.conversation;
        let (user, update) = (&self.identity.get(user).await?, &update);
        self.edit(caller, id, std::slice::from_ref(user), |editing| async move {
            let before = standing_of(&editing, user)?;
            check_may_update(&editing, before, update)?;
            let role = update.role.unwrap_or(before.role);
            // No member outranks the owner, so none could lift a silence that a new owner brought along.
            let kept_silence =
                before.silenced_until.filter(|_| role != Role::Owner || before.role == Role::Owner);
            let after = Standing { role, silenced_until: update.silenced_until.clone().apply(kept_silence) };
            if after == before {
                return Ok(Staged::default());
            }
            editing.charge(if after.role == before.role { Charge::UserOnly } else { Charge::Both }, 0)?;
            let former =
                if after.role == Role::Owner { demote_owner(&editing, user.key).await? } else { None };
            let members =
                Vec::from_iter([store_standing(&editing, user.key, after).await?].into_iter().chain(former));
            let data = Data::Members { members: &members, member_count: editing.conversation.member_count };
            editing.record(data.change(EventType::MemberUpdated), &[]).await
        })
        .await?;
        self.member(caller, conversation, user).await
    }

    /// Writes the member rows, unless one of the users is in too many conversations or has blocked the adder.
    pub(super) async fn join(&self, txn: &Txn, joining: Joining<'_>, users: &[User]) -> Result<Vec<Member>> {
        let Joining { conversation, in_channel, seq, first_seq, owner, adder } = joining;
        let keys: Vec<_> = users.iter().map(|user| user.key).collect();
        if in_channel {
            self.check_room(txn, keys.clone(), Room::Channels).await?;
        }
        self.check_room(txn, keys.clone(), Room::Conversations).await?;
        if let Some(adder) = adder {
            check_may_add(txn, adder, &keys).await?;
        }
        let silences = take_silences(txn, conversation, &keys).await?;
        let standing = |user: &User| Standing {
            role: if owner == Some(&user.id) { Role::Owner } else { Role::Member },
            silenced_until: silences.get(&user.key).copied(),
        };
        let cleared = sql!(
            "SELECT user_key, cleared_seq FROM cleared_histories WHERE conversation_key = ? AND user_key IN (..)",
            conversation
        );
        let cleared: HashMap<UserKey, Seq> = txn.tuples(cleared.among(keys)).await?.into_iter().collect();
        let row = |user: &User| {
            let Standing { role, silenced_until } = standing(user);
            let in_channel = i64::from(in_channel).into();
            [
                conversation.into(),
                user.key.into(),
                role.into(),
                in_channel,
                seq.into(),
                first_seq.into(),
                seq.into(),
                cleared.get(&user.key).copied().unwrap_or_default().into(),
                silenced_until.into(),
            ]
        };
        let target = "members (conversation_key, user_key, role, in_channel, joined_seq, first_seq, read_seq, cleared_seq, silenced_until)";
        txn.insert(target, users.iter().map(row), "");
        Ok(users.iter().map(|user| describe(&user.id, standing(user))).collect())
    }

    /// Fails unless each user can be in one more. The answer holds until the transaction ends.
    pub(super) async fn check_room(&self, txn: &Txn, users: Vec<UserKey>, room: Room) -> Result<()> {
        let (limit, counted, what) = match room {
            Room::Conversations => (self.settings.limits.user_conversations.signed(), "", "conversations"),
            Room::Channels => (self.settings.limits.user_channels.signed(), "in_channel = 1 AND", "channels"),
        };
        lock_users(txn, users.clone()).await?;
        let counts = sql!(
            "SELECT user_key, COUNT(*) FROM members m WHERE {IS_LIVE} AND {counted} user_key IN (..) GROUP BY user_key"
        );
        let counts: Vec<(UserKey, i64)> = txn.tuples(counts.among(users)).await?;
        match counts.into_iter().find(|(_, count)| *count >= limit) {
            Some((user, _)) => Err(Error::LimitReached(format!(
                "\"{}\" is already in {limit} {what}",
                id_of(txn, user).await?
            ))),
            None => Ok(()),
        }
    }
}

pub(super) async fn take_out(editing: Editing<'_>, user: &User, standing: Standing) -> Result<Staged> {
    let (key, member_count) = (editing.members.key, editing.conversation.member_count - 1);
    let delete = sql!("DELETE FROM members WHERE conversation_key = ? AND user_key = ?", key, user.key);
    editing.txn.execute(delete).await?;
    keep_silence(&editing.txn, key, user.key, standing.silenced_until);
    store_count(&editing, member_count).await?;

    let data = Data::Members { members: &[describe(&user.id, standing)], member_count };
    editing.record(Change { removed: Some(user.key), ..data.change(EventType::MemberRemoved) }, &[]).await
}

/// Makes the owner an admin, unless there is none or it is `heir`.
async fn demote_owner(editing: &Editing<'_>, heir: UserKey) -> Result<Option<Member>> {
    let owner = sql!(
        "SELECT user_key, silenced_until FROM members WHERE conversation_key = ? AND role = ? AND user_key <> ?",
        editing.members.key,
        Role::Owner,
        heir
    );
    let Some((owner, silenced_until)) = editing.txn.tuple(owner).await? else { return Ok(None) };
    store_standing(editing, owner, Standing { role: Role::Admin, silenced_until }).await.map(Some)
}

async fn id_of(txn: &Txn, user: UserKey) -> Result<UserId> {
    let id = txn.tuple(sql!("SELECT user_id FROM users WHERE user_key = ?", user)).await?;
    id.ok_or_else(|| Error::fault("a member is not a user"))
}

fn check_is_group(editing: &Editing<'_>) -> Result<()> {
    match editing.conversation.kind {
        Kind::Direct => Err(Error::Conflict("the two members of a direct conversation never change")),
        Kind::Group | Kind::Channel => Ok(()),
    }
}

fn standing_of(editing: &Editing<'_>, user: &User) -> Result<Standing> {
    editing.members.standing(user.key).ok_or_else(|| Error::UserNotFound(user.id.clone()))
}

/// The system outranks everyone.
fn check_outranks(editing: &Editing<'_>, target: Standing, refusal: &'static str) -> Result<()> {
    if editing.role.is_some_and(|role| role <= target.role) {
        return Err(Error::Forbidden(Reason::Role, refusal));
    }
    Ok(())
}

fn check_may_update(editing: &Editing<'_>, target: Standing, update: &MemberUpdate) -> Result<()> {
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

fn describe(user: &UserId, standing: Standing) -> Member {
    Member { user: user.clone(), role: standing.role, silenced_until: standing.silenced_until }
}

async fn store_standing(editing: &Editing<'_>, user: UserKey, standing: Standing) -> Result<Member> {
    let update = sql!(
        "UPDATE members SET role = ?, silenced_until = ? WHERE conversation_key = ? AND user_key = ?",
        standing.role,
        standing.silenced_until,
        editing.members.key,
        user
    );
    editing.txn.execute(update).await?;
    Ok(describe(&id_of(&editing.txn, user).await?, standing))
}

async fn store_count(editing: &Editing<'_>, count: i64) -> Result<()> {
    let key = editing.members.key;
    let update = sql!("UPDATE conversations SET member_count = ? WHERE conversation_key = ?", count, key);
    editing.txn.execute(update).await.map(drop)
}

/// Raises each member's `delivered_seq` to the number beside them.
pub fn note_delivered(txn: &Txn, conversation: ConversationKey, last_delivered: &BTreeMap<UserKey, Seq>) {
    let mut by_seq = BTreeMap::<_, Vec<_>>::new();
    last_delivered.iter().for_each(|(user, seq)| by_seq.entry(*seq).or_default().push(*user));
    let (index, greatest) = (txn.dialect().by_primary_key(), txn.dialect().greatest());
    for (seq, users) in by_seq {
        // What a member has read counts as delivered anyway.
        let raise = sql!(
            "UPDATE members {index} SET delivered_seq = ? \
             WHERE conversation_key = ? AND {greatest}(delivered_seq, read_seq) < ? AND user_key IN (..)",
            seq,
            conversation,
            seq
        );
        txn.defer(raise.among(users));
    }
}
