//! The steps that all changes to a conversation share: lock it, authorise the caller, apply the change, append the
//! event, and hand its jobs to the outbox.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::Serialize;

use super::{
    budgets::{Charge, RowBudgets},
    cache::{Involved, Locked, MemberCache, MemberStatus, Snapshot},
    queue::ChangeQueue,
};
use crate::{
    journal::{Appender, Change, EventContent, Heads, LockWaiting, NewEvent},
    model::{
        Caller, Conversation, ConversationId, Error, EventType, Member, Reason, Result, Role, User, UserKey,
    },
    outbox::Staged,
    platform::{Database, Txn, fault_point},
    schema::conversation,
};

/// A change in progress: the conversation is locked, and the caller is a member or the system.
pub struct Editing<'a> {
    pub txn: Txn,
    pub heads: Heads,
    pub members: Arc<Snapshot>,
    /// The conversation as it was before the change.
    pub conversation: Conversation,
    /// The caller's role, or `None` for the system.
    pub role: Option<Role>,
    caller: &'a Caller,
    appender: &'a Appender,
    budgets: &'a RowBudgets,
    /// Shared by all attempts of one transaction, so that a retry is not charged again.
    charged: Arc<AtomicBool>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ChangeData<'a> {
    Conversation { conversation: &'a Conversation },
    Members { members: &'a [Member], member_count: i64 },
}

impl ChangeData<'_> {
    pub fn change(&self, kind: EventType) -> Change {
        Change::new(kind, self)
    }
}

pub struct Editor {
    pub database: Database,
    pub members: Arc<MemberCache>,
    pub appender: Arc<Appender>,
    pub budgets: Arc<RowBudgets>,
    pub queue: Arc<ChangeQueue>,
}

impl Editor {
    /// How many members the conversation had when it was last cached. Use it only to estimate a cost.
    pub fn size_hint(&self, id: &ConversationId) -> Option<usize> {
        self.members.size_hint(id)
    }

    /// Runs `change` in a transaction with the conversation locked. `others` are the users, besides the caller, whose
    /// standing `change` needs. `change` returns no jobs if there was nothing to change.
    pub async fn edit<'a, F>(
        &'a self,
        caller: &'a Caller,
        id: &ConversationId,
        others: &[User],
        change: impl Fn(Editing<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        self.edit_if(caller, id, others, |members| members.admit(caller), change).await
    }

    /// Like [`Self::edit`], but runs as the system and also accepts a dissolved conversation.
    pub async fn edit_even_if_dissolved<'a, F>(
        &'a self,
        id: &ConversationId,
        others: &[User],
        change: impl Fn(Editing<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        self.edit_if(&Caller::System, id, others, |_| Ok(None), change).await
    }

    async fn edit_if<'a, F>(
        &'a self,
        caller: &'a Caller,
        id: &ConversationId,
        others: &[User],
        admit: impl Fn(&Snapshot) -> Result<Option<MemberStatus>> + Copy,
        change: impl Fn(Editing<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        let users = others.iter().map(|user| user.key).chain([caller.key()]).collect();
        let change = &change;
        let involved = &Involved::from([(id.clone(), users)]);
        let _permit = self.queue.admit(caller).await?;
        let charged = &Arc::<AtomicBool>::default();
        let edit = |txn: Txn| async move {
            let Locked { heads, mut snapshots } =
                self.members.lock(&txn, involved, LockWaiting::Briefly).await?;
            let members = snapshots.remove(id).flatten().ok_or(Error::ConversationNotFound)?;
            let role = admit(&members)?.map(|status| status.role);
            let row = conversation::Entity::find_by_id(members.key)
                .one(&txn)
                .await?
                .ok_or(Error::ConversationNotFound)?;
            let conversation = Conversation {
                id: row.conversation_id,
                kind: row.kind,
                name: row.name,
                metadata: row.metadata,
                history: row.history,
                posting: row.posting,
                message_ttl_seconds: heads.message_ttl_seconds(members.key),
                tenant: row.tenant,
                member_count: row.member_count,
                created_at: row.created_at,
            };
            change(Editing {
                txn,
                heads,
                members,
                conversation,
                role,
                caller,
                appender: &self.appender,
                budgets: &self.budgets,
                charged: charged.clone(),
            })
            .await
        };
        let jobs = self.database.transaction(edit).await?;
        fault_point!("change.after_commit");
        self.appender.outbox.hand_over(jobs);
        Ok(())
    }
}

impl Editing<'_> {
    /// Sets these columns of the conversation's row.
    pub async fn update_row(&self, columns: conversation::ActiveModel) -> Result<()> {
        let update = conversation::Entity::update_many().set(columns);
        update.filter(conversation::Column::ConversationKey.eq(self.members.key)).exec(&self.txn).await?;
        Ok(())
    }

    pub fn require(&self, needed: Role, refusal: &'static str) -> Result<()> {
        if self.role.is_some_and(|role| role < needed) {
            return Err(Error::Forbidden(Reason::Role, refusal));
        }
        Ok(())
    }

    /// Charges the rate limits for one timeline entry per member, plus `more` rows. Call it before doing the work.
    pub fn charge(&self, charge: Charge, more: usize) -> Result<()> {
        let Some(user) = self.caller.payer() else { return Ok(()) };
        if self.charged.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let conversation = (charge == Charge::Both).then_some(self.members.key);
        self.budgets.spend(user, conversation, (self.members.users().len() + more).max(1))
    }

    /// Appends the change's event for those who were members before it, and for `newcomers`. In a channel, only the
    /// users who join or leave get a timeline entry.
    pub async fn record(self, change: Change, newcomers: &[UserKey]) -> Result<Staged> {
        let leaving = change.removed.filter(|_| self.members.is_channel());
        self.record_all(vec![change], &[newcomers, leaving.as_slice()].concat()).await
    }

    /// Appends several changes of one type, with timeline entries for the members and for `others`.
    pub async fn record_all(self, changes: Vec<Change>, others: &[UserKey]) -> Result<Staged> {
        let recipients = &[self.members.users(), others].concat();
        let entry = |change| NewEvent {
            conversation: self.members.key,
            conversation_id: &self.members.id,
            actor: self.caller.user(),
            recipients,
            in_channel: self.members.is_channel(),
            content: EventContent::Change(change),
        };
        let entries = Vec::from_iter(changes.into_iter().map(entry));
        Ok(self.appender.append(&self.txn, self.heads, &entries).await?.jobs)
    }
}
