//! The steps that all changes to a conversation share: lock it, authorise the caller, apply the change, append the
//! event, and hand its jobs to the outbox.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::Serialize;
use serde_json::json;

use super::{
    admins::{AdminList, admins_of},
    budgets::{Charge, RowBudgets},
    cache::{Involved, Locked, MemberCache, MemberStatus, Snapshot},
    queue::ChangeQueue,
};
use crate::{
    journal::{Appender, Change, EventContent, Heads, LockWaiting, NewEvent, PrivateEvent, Timelines},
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
    pub(super) caller: &'a Caller,
    appender: &'a Appender,
    budgets: &'a RowBudgets,
    /// Shared by all attempts of one transaction, so that a retry is not charged again.
    charged: Arc<AtomicBool>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ChangeData<'a> {
    Conversation {
        conversation: &'a Conversation,
    },
    Members {
        members: &'a [Member],
        member_count: i64,
    },
    Removal {
        members: &'a [Member],
        member_count: i64,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        banned: bool,
    },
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

    /// Like [`Self::edit`], for a caller who need not be a member, and has a plain member's role.
    pub(super) async fn edit_as_newcomer<'a, F>(
        &'a self,
        caller: &'a Caller,
        id: &ConversationId,
        change: impl Fn(Editing<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        let status = MemberStatus { role: Role::Member, silenced_until: None };
        let admit = |members: &Snapshot| members.admit(&Caller::System).map(|_| Some(status));
        self.edit_if(caller, id, &[], admit, change).await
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
                description: row.description,
                avatar_url: row.avatar_url,
                metadata: row.metadata,
                join: row.join_rule,
                slow_mode_seconds: heads.slow_mode_seconds(members.key),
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

    /// The system outranks everyone.
    pub fn check_outranks(&self, target: MemberStatus, refusal: &'static str) -> Result<()> {
        if self.role.is_some_and(|role| role <= target.role) {
            return Err(Error::Forbidden(Reason::Role, refusal));
        }
        Ok(())
    }

    /// Fails for a direct conversation.
    pub fn check_is_group(&self) -> Result<()> {
        if self.members.is_direct() {
            return Err(Error::Conflict("the two members of a direct conversation never change"));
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
        let actor = self.caller.user();
        self.append(actor, vec![change], newcomers, &[]).await
    }

    /// Appends several changes of one type, as the work of `actor`. `None` is the system.
    pub async fn record_all(self, actor: Option<&User>, changes: Vec<Change>) -> Result<Staged> {
        self.append(actor, changes, &[], &[]).await
    }

    /// Tells the admins but `except` that one of their lists has changed, and appends the change if there is one.
    pub async fn tell_admins(
        self,
        list: AdminList,
        except: &[UserKey],
        change: Option<Change>,
    ) -> Result<Staged> {
        let (members, actor) = (self.members.clone(), self.caller.user());
        let admins = admins_of(&self.txn, members.key).await?;
        let data = json!({"list": list});
        let told = admins.iter().filter(|admin| !except.contains(&admin.key));
        let event =
            |admin| PrivateEvent::new(admin, (members.key, &members.id), EventType::ModerationUpdated, &data);
        self.append(actor, Vec::from_iter(change), &[], &Vec::from_iter(told.map(event))).await
    }

    async fn append(
        self,
        actor: Option<&User>,
        changes: Vec<Change>,
        newcomers: &[UserKey],
        private: &[PrivateEvent<'_>],
    ) -> Result<Staged> {
        let members = if changes.is_empty() { &[] } else { self.members.users() };
        let leaving =
            changes.iter().filter_map(|change| change.removed).filter(|_| self.members.is_channel());
        let recipients = &Vec::from_iter(members.iter().chain(newcomers).copied().chain(leaving));
        let entry = |change| NewEvent {
            conversation: self.members.key,
            conversation_id: &self.members.id,
            actor,
            recipients,
            in_channel: self.members.is_channel(),
            content: EventContent::Change(change),
        };
        let entries = Vec::from_iter(changes.into_iter().map(entry));
        let users = recipients.iter().copied().chain(private.iter().map(|event| event.user.key));
        let timelines = Timelines::lock(&self.txn, Vec::from_iter(users)).await?;
        Ok(self.appender.append_locked(&self.txn, self.heads, timelines, private, &entries).await?.jobs)
    }
}
