//! Commits a batch of writes in one transaction. Each write gets its own [`Verdict`].
//!
//! The transaction locks the conversations, then the rows of members who move their read marks, and last the timelines.
//! Writes are checked and unread messages are counted before that last step, since any send to the same users needs those locks.

use std::{collections::HashSet, sync::Arc};

use super::{
    admitted::{Admitted, Verdict},
    marks::plan_marks,
    planner::Planner,
    write::{Action, NOT_IN_TIME, Origin, QueuedWrite},
};
use crate::{
    config::Settings,
    files::attach_files,
    journal::{Appender, LockWaiting, Timelines, try_lock_timelines},
    membership::{Involved, Locked, MemberCache, RowBudgets, Snapshot, store_read_marks},
    messages::pieces::PieceQueues,
    model::{Error, Result, StreamPiece, Timestamp, UserKey},
    outbox::Staged,
    platform::{Database, Txn, fault_point},
};

#[derive(Clone, Copy)]
pub struct BatchRules {
    pub wait: LockWaiting,
    /// The batch defers any further events once it has this many rows.
    pub rows_max: usize,
}

pub struct Committer {
    /// A handle whose transactions use the connections that are reserved for the writers.
    pub database: Database,
    pub settings: Arc<Settings>,
    pub members: Arc<MemberCache>,
    pub appender: Arc<Appender>,
    pub budgets: Arc<RowBudgets>,
    pub pieces: Arc<PieceQueues>,
}

impl Committer {
    /// The verdicts are in the order of `writes`.
    pub(super) async fn commit(
        &self,
        writes: &[&QueuedWrite],
        rules: BatchRules,
    ) -> Result<(Vec<Verdict>, Staged)> {
        fault_point!("send.before_write", or fail);
        let (verdicts, jobs, pieces) =
            self.database.transaction(|txn| self.write(txn, writes, rules)).await?;
        fault_point!("send.after_commit", or fail);
        pieces.into_iter().for_each(|(piece, members)| self.pieces.add(piece, members));
        Ok((verdicts, jobs))
    }

    async fn write(
        &self,
        txn: Txn,
        writes: &[&QueuedWrite],
        rules: BatchRules,
    ) -> Result<(Vec<Verdict>, Staged, Vec<(StreamPiece, usize)>)> {
        let mut involved = Involved::new();
        for QueuedWrite { write, .. } in writes {
            involved.entry(write.conversation.clone()).or_default().insert(write.caller.key());
        }
        let Locked { heads, snapshots } = self.members.lock(&txn, &involved, rules.wait).await?;
        let admission =
            Admission::read(&txn, writes, snapshots.values().flatten().collect(), rules.wait).await?;
        let mut verdicts = Vec::from_iter(writes.iter().map(|_| Verdict::Blocked));
        let mut admitted = Vec::with_capacity(writes.len());
        for (index, &queued) in writes.iter().enumerate() {
            match admission.admit(index, queued, snapshots.get(&queued.write.conversation)) {
                Ok(one) => admitted.extend(one),
                Err(refusal) => verdicts[index] = Verdict::Answer(Err(refusal)),
            }
        }

        let marks = plan_marks(&txn, &self.budgets, &heads, &admitted, rules.wait, &mut verdicts).await?;
        let planner =
            Planner { txn: &txn, settings: &self.settings, budgets: &self.budgets, rows_max: rules.rows_max };
        let plan = planner.plan(&self.appender.signer, &heads, &admitted, &mut verdicts).await?;
        fault_point!("send.before_timelines", or fail);

        let recipients = plan.entries.iter().flat_map(|entry| entry.recipients).copied();
        let users = Vec::from_iter(recipients.chain(marks.events.iter().map(|event| event.user.key)));
        let timelines = Timelines::lock(&txn, users).await?;
        store_read_marks(&txn, marks.rows);
        let appended =
            self.appender.append_locked(&txn, heads, timelines, &marks.events, &plan.entries).await?;
        appended.events.iter().for_each(|committed| attach_files(&txn, &committed.addressed.event));
        fault_point!("send.before_commit", or fail);
        plan.answer_sends(&appended.events, &mut verdicts);
        Ok((verdicts, appended.jobs, plan.pieces))
    }
}

/// What decides, once the conversations are locked, whether a write takes part in the batch.
struct Admission {
    /// The database's clock, if any write was forwarded. It is read under the locks, so a follower that has given up
    /// either finds this transaction's result or is the only one to write.
    now: Option<Timestamp>,
    /// When locked rows are being skipped, the users whose timelines this transaction could lock.
    free_timelines: Option<HashSet<UserKey>>,
}

impl Admission {
    async fn read(
        txn: &Txn,
        writes: &[&QueuedWrite],
        locked: Vec<&Arc<Snapshot>>,
        wait: LockWaiting,
    ) -> Result<Self> {
        let mut admission = Self { now: None, free_timelines: None };
        if writes.iter().any(|queued| matches!(queued.origin, Origin::Follower { .. })) {
            admission.now = Some(txn.clock().await?);
        }
        if wait == LockWaiting::Never {
            let members = locked.iter().flat_map(|snapshot| snapshot.users()).copied();
            let users = members.chain(writes.iter().filter_map(|queued| reader(queued))).collect();
            admission.free_timelines = Some(try_lock_timelines(txn, users).await?);
        }
        Ok(admission)
    }

    /// Returns `None` if another transaction has locked the write's conversation, or a timeline that it needs.
    fn admit<'a>(
        &self,
        index: usize,
        queued: &'a QueuedWrite,
        snapshot: Option<&'a Option<Arc<Snapshot>>>,
    ) -> Result<Option<Admitted<'a>>> {
        if matches!(queued.origin, Origin::Follower { expires_at } if self.now >= Some(expires_at)) {
            return Err(NOT_IN_TIME);
        }
        let Some(members) = snapshot.ok_or(Error::ConversationNotFound)? else { return Ok(None) };
        let status = members.admit(&queued.write.caller)?;
        let is_free = self.free_timelines.as_ref().is_none_or(|free| match reader(queued) {
            Some(reader) => free.contains(&reader),
            None => members.users().iter().all(|user| free.contains(user)),
        });
        Ok(is_free.then_some(Admitted { index, queued, members, status }))
    }
}

/// The user whose read mark this is, if it is one.
fn reader(QueuedWrite { write, .. }: &QueuedWrite) -> Option<UserKey> {
    matches!(write.action, Action::MarkRead(_)).then(|| write.caller.key())
}
