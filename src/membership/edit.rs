//! The frame of every change: lock, admit the caller, change, record the event, hand over its jobs.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde::Serialize;

use super::{
    Charge, Involved, Locked, Membership, Snapshot, budgets::RowBudgets, snapshot::Standing,
    view::CONVERSATION,
};
use crate::{
    journal::{Change, Content, Entry, Heads, Journal, Wait},
    model::{
        Caller, Conversation, ConversationId, Error, EventType, Member, Reason, Result, Role, User, UserKey,
    },
    outbox::Staged,
    platform::{Txn, fault_point, sql},
};

/// A locked conversation that the caller has a right to be in.
pub struct Editing<'a> {
    pub txn: Txn,
    pub heads: Heads,
    pub members: Arc<Snapshot>,
    /// As it was before the change.
    pub conversation: Conversation,
    /// `None` is the system.
    pub role: Option<Role>,
    caller: &'a Caller,
    journal: &'a Journal,
    budgets: &'a RowBudgets,
    /// Shared by the tries of one transaction.
    charged: Arc<AtomicBool>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Data<'a> {
    Conversation { conversation: &'a Conversation },
    Members { members: &'a [Member], member_count: i64 },
}

impl Data<'_> {
    pub fn change(&self, kind: EventType) -> Change {
        Change::new(kind, self)
    }
}

impl Membership {
    /// `others` are those besides the caller whose standing `change` asks for. It returns no jobs if it found nothing to change.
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

    /// As the system, and even if the conversation has been dissolved.
    pub async fn edit_for_erasure<'a, F>(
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
        admit: impl Fn(&Snapshot) -> Result<Option<Standing>> + Copy,
        change: impl Fn(Editing<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        let users = others.iter().map(|user| user.key).chain([caller.key()]).collect();
        let (change, involved) = (&change, &Involved::from([(id.clone(), users)]));
        let (_turn, charged) = (self.take_turn(caller).await?, &Arc::<AtomicBool>::default());
        let edit = |txn: Txn| async move {
            let Locked { heads, mut snapshots } = self.lock(&txn, involved, Wait::Briefly).await?;
            let members = snapshots.remove(id).flatten().ok_or(Error::ConversationNotFound)?;
            let role = admit(&members)?.map(|standing| standing.role);
            let row =
                sql!("SELECT {CONVERSATION} FROM conversations c WHERE c.conversation_key = ?", members.key);
            let conversation = txn.row(row).await?.ok_or(Error::ConversationNotFound)?;
            let (journal, budgets, charged) = (&*self.journal, &self.row_budgets, charged.clone());
            change(Editing { txn, heads, members, conversation, role, caller, journal, budgets, charged })
                .await
        };
        let jobs = self.database.transaction(edit).await?;
        fault_point!("change.after_commit");
        self.outbox.hand_over(jobs);
        Ok(())
    }
}

impl Editing<'_> {
    pub fn require(&self, needed: Role, refusal: &'static str) -> Result<()> {
        if self.role.is_some_and(|role| role < needed) {
            return Err(Error::Forbidden(Reason::Role, refusal));
        }
        Ok(())
    }

    /// For what adds to the conversation without being a new message. The system always may.
    pub fn check(&self, rule: fn(&Snapshot, Standing) -> Result<()>) -> Result<()> {
        self.members.admit(self.caller)?.map_or(Ok(()), |standing| rule(&self.members, standing))
    }

    /// Pays for an entry in the timeline of each member, and for `more` rows. Call it before the work.
    pub fn charge(&self, charge: Charge, more: usize) -> Result<()> {
        let Some(user) = self.caller.user() else { return Ok(()) };
        if self.charged.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let conversation = (charge == Charge::Both).then_some(self.members.key);
        self.budgets.spend(user.key, conversation, (self.members.users().len() + more).max(1))
    }

    /// The event goes to those who were members before the change, and to `newcomers`. In a channel it goes
    /// only to the timelines of those who join or leave.
    pub async fn record(self, change: Change, newcomers: &[UserKey]) -> Result<Staged> {
        let leaving = change.removed.filter(|_| self.members.is_channel());
        self.record_all(vec![change], &[newcomers, leaving.as_slice()].concat()).await
    }

    /// Changes of one type, for the members and for `others`.
    pub async fn record_all(self, changes: Vec<Change>, others: &[UserKey]) -> Result<Staged> {
        let recipients = &[self.members.users(), others].concat();
        let entry = |change| Entry {
            conversation: self.members.key,
            conversation_id: &self.members.id,
            actor: self.caller.user(),
            recipients,
            in_channel: self.members.is_channel(),
            content: Content::Change(change),
        };
        let entries = Vec::from_iter(changes.into_iter().map(entry));
        Ok(self.journal.append(&self.txn, self.heads, &entries).await?.jobs)
    }
}
