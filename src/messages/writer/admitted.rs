//! A write inside its batch's transaction, and what becomes of it.

use super::write::{Action, Outcome, QueuedWrite};
use crate::{
    membership::{MemberStatus, Snapshot},
    model::{Caller, Result},
};

/// A write whose conversation is locked, and whose caller is a member or the system.
pub struct Admitted<'a> {
    /// Its position in the batch.
    pub index: usize,
    pub queued: &'a QueuedWrite,
    pub members: &'a Snapshot,
    /// `None` for the system.
    pub status: Option<MemberStatus>,
}

pub enum Verdict {
    Answer(Result<Outcome>),
    /// The batch was full, so the write waits for the next one.
    Deferred {
        rows: usize,
    },
    /// Another transaction has locked a row that the write needs.
    Blocked,
}

impl<'a> Admitted<'a> {
    pub fn caller(&self) -> &'a Caller {
        &self.queued.write.caller
    }

    pub fn action(&self) -> &'a Action {
        &self.queued.write.action
    }

    /// Checks a posting rule against the caller. The system always passes.
    pub fn check(&self, rule: fn(&Snapshot, MemberStatus) -> Result<()>) -> Result<()> {
        self.status.map_or(Ok(()), |status| rule(self.members, status))
    }

    /// What the write costs in the row budgets.
    pub fn timeline_entries(&self) -> usize {
        self.members.users().len().max(1)
    }
}
