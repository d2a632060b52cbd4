//! The two changes to who is in a locked conversation, whichever request leads to them.

use sea_orm::{EntityTrait, Set};

use super::{
    join::{Joining, describe_member, join},
    silences::keep_silence,
};
use crate::{
    config::Settings,
    journal::Change,
    membership::{
        admins::withdraw_invites_of,
        budgets::Charge,
        cache::MemberStatus,
        editor::{ChangeData, Editing},
        rules::check_group_size,
    },
    model::{EventType, History, Result, Role, Seq, Tenant, User},
    outbox::Staged,
    schema::{conversation, member},
};

/// Adds users who are not members, and appends the event. `first_seq` overrides the conversation's `history`.
pub async fn take_in_members(
    editing: Editing<'_>,
    settings: &Settings,
    tenant: &Tenant,
    newcomers: &[User],
    first_seq: Option<Seq>,
) -> Result<Staged> {
    let member_count = editing.conversation.member_count + newcomers.len() as i64;
    let in_channel = editing.members.is_channel();
    if !in_channel {
        check_group_size(&settings.limits, member_count as usize)?;
    }
    let conversation = editing.members.key;
    let seq = editing.heads.next_seq(conversation);
    let by_default = if editing.conversation.history == History::SinceJoined { seq } else { Seq(1) };
    let joining = Joining {
        conversation,
        in_channel,
        seq,
        first_seq: first_seq.map_or(by_default, |given| given.clamp(Seq(1), seq)),
        owner: None,
        tenant,
        adder: editing.caller,
        heeds_blocks: true,
    };
    let members = &join(&editing.txn, settings, joining, newcomers).await?;
    // Only now, so that a banned user's tries take nothing from the conversation's budget.
    editing.charge(Charge::Both, newcomers.len())?;
    store_count(&editing, member_count).await?;
    let change = ChangeData::Members { members, member_count }.change(EventType::MemberAdded);
    editing.record(change, &Vec::from_iter(newcomers.iter().map(|user| user.key))).await
}

/// Removes a member, and returns the event to append.
pub async fn take_out_member(
    editing: &Editing<'_>,
    user: &User,
    status: MemberStatus,
    banned: bool,
) -> Result<Change> {
    let key = editing.members.key;
    let member_count = editing.conversation.member_count - 1;
    member::Entity::delete_by_id((key, user.key)).exec(&editing.txn).await?;
    keep_silence(&editing.txn, key, user.key, status.silenced_until);
    if status.role >= Role::Admin {
        withdraw_invites_of(&editing.txn, key, user.key);
    }
    store_count(editing, member_count).await?;

    let members = &[describe_member(&user.id, status)];
    let data = ChangeData::Removal { members, member_count, banned };
    Ok(Change { removed: Some(user.key), ..data.change(EventType::MemberRemoved) })
}

async fn store_count(editing: &Editing<'_>, count: i64) -> Result<()> {
    editing.update_row(conversation::ActiveModel { member_count: Set(count), ..Default::default() }).await
}
