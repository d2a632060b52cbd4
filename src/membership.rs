//! Conversations, who is in them, and what each may do.
//!
//! Every change is an event, raises the conversation's `member_version` and writes a repair job, all in one
//! transaction. The cache of member lists only saves work: writers compare its version under the
//! conversation's lock ([`Membership::lock`]), and readers ask SQL. A stale cache grants nothing.

mod acquaintance;
mod blocks;
mod budgets;
mod cache;
mod create;
mod dissolve;
mod edit;
mod erasure;
mod fill;
mod lobby;
mod members;
mod personal;
mod read;
mod repair;
mod shared;
mod silences;
mod snapshot;
mod update;
mod view;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use acquaintance::Party;
pub use blocks::Block;
pub use budgets::Charge;
pub use create::NewConversation;
pub use edit::Editing;
pub use members::{MemberUpdate, NewMembers, note_delivered};
pub use personal::{Hide, Personal, ReadMark, SettingsUpdate};
pub use read::{Access, MemberItem};
pub use shared::SharedSnapshots;
pub use snapshot::{Involved, Locked, Snapshot};
pub use update::ConversationUpdate;
pub use view::{Listing, Me, UnreadTotals, View};

use self::{budgets::RowBudgets, cache::Snapshots, fill::Flights};
use crate::{
    config::Settings,
    identity::Identity,
    journal::Journal,
    model::{Caller, Error, Reason, Result},
    outbox::Outbox,
    platform::{Database, FairQueue, Turn},
};

/// One user has only so many changes in the queue for the database, so that a burst of theirs delays others little.
const CHANGES_PER_USER: usize = 2;
const TURN_WAIT: Duration = Duration::from_secs(3);

pub struct Membership {
    database: Database,
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    journal: Arc<Journal>,
    outbox: Arc<Outbox>,
    snapshots: Snapshots,
    shared: Option<SharedSnapshots>,
    flights: Flights,
    fill_ran_late: Mutex<Option<Instant>>,
    pub row_budgets: RowBudgets,
    changes: FairQueue,
}

impl Membership {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        identity: Arc<Identity>,
        journal: Arc<Journal>,
        outbox: Arc<Outbox>,
        shared: Option<SharedSnapshots>,
    ) -> Self {
        let (snapshots, flights, fill_ran_late) = Default::default();
        let (row_budgets, changes) =
            (RowBudgets::new(&settings.limits), FairQueue::new(CHANGES_PER_USER, None, TURN_WAIT));
        Self {
            database,
            settings,
            identity,
            journal,
            outbox,
            snapshots,
            shared,
            flights,
            fill_ran_late,
            row_budgets,
            changes,
        }
    }

    /// The system needs none.
    async fn take_turn(&self, caller: &Caller) -> Result<Option<Turn>> {
        match caller.user() {
            Some(user) => self.changes.take(user.key.0).await.map(Some),
            None => Ok(None),
        }
    }

    fn check_group_size(&self, members: usize) -> Result<()> {
        let limit = self.settings.limits.group_members.get();
        if members > limit {
            return Err(Error::LimitReached(format!("a group holds at most {limit} members")));
        }
        Ok(())
    }
}

/// The `users_may` settings bind users, never the system.
pub fn check_setting(caller: &Caller, users_may: bool, refusal: &'static str) -> Result<()> {
    if caller.user().is_some() && !users_may {
        return Err(Error::Forbidden(Reason::Setting, refusal));
    }
    Ok(())
}
