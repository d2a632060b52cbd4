//! The commit counters as this replica knows them: its own exactly, and those of other replicas as it last read them.
//!
//! A counter is used by one transaction at a time, so writers never wait for its row lock. A counter whose transaction
//! has an unknown outcome is never used again, and one that has been idle for an hour is deleted.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    model::{ConversationId, ReplicaId, Seq, Timestamp},
    platform::db::{
        dialect::Dialect,
        sql::{Sql, sql},
    },
};

/// How many of its latest messages a replica remembers, so that it can log which were lost. They take about 4 MB.
const MESSAGES_REMEMBERED: usize = 100_000;
/// A counter that has been idle for this long is not used again. This is well before pruning deletes it.
const IDLE_COUNTER_USED: Duration = Duration::from_secs(600);
/// This is longer than a transaction can take.
const RECENT: Duration = Duration::from_secs(10);

pub type CounterId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterValue {
    pub commits: i64,
    pub messages: i64,
    pub committed_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct KnownCount {
    pub count: CounterValue,
    pub is_own: bool,
}

/// The counters as the database has them.
#[derive(Default)]
pub struct StoredCounts {
    pub counts: HashMap<CounterId, CounterValue>,
    /// Counters that were last updated before this time may have been deleted.
    pub pruned_before: Option<Timestamp>,
}

impl StoredCounts {
    pub fn may_have_pruned(&self, count: &CounterValue) -> bool {
        Some(count.committed_at) < self.pruned_before
    }
}

/// The counters that one replica has lately raised. Another replica that relies on those commits learns them from this.
#[derive(Serialize, Deserialize)]
pub struct RecentCommits(HashMap<CounterId, CounterValue>);

#[derive(Default)]
pub struct CommitCounters {
    /// Set by the monitor. Commands run without a monitor, so their commits are not counted.
    pub(super) owner: OnceLock<ReplicaId>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    known: HashMap<CounterId, KnownCount>,
    /// This replica's counters that no transaction is using. It is a stack, which keeps the number in use small.
    free: Vec<(CounterId, CounterValue)>,
    /// The latest messages, each with the counter of its transaction and that counter's `commits` after the commit.
    messages: VecDeque<(CounterId, i64, ConversationId, Seq)>,
}

impl CommitCounters {
    /// Returns a snapshot of the known counts. Take it before reading the stored counters, so that a stored count can
    /// be lower only if commits were lost.
    pub(super) fn known(&self) -> HashMap<CounterId, KnownCount> {
        self.inner.lock().known.clone()
    }

    pub(super) fn learn(&self, stored: &StoredCounts) {
        let known = &mut self.inner.lock().known;
        known.retain(|id, known| stored.counts.contains_key(id) || !stored.may_have_pruned(&known.count));
        for (&id, &count) in &stored.counts {
            let known = known.entry(id).or_insert(KnownCount { count, is_own: false });
            if count.commits > known.count.commits {
                known.count = count;
            }
        }
    }

    pub fn recent(&self) -> RecentCommits {
        let since = Timestamp::now().minus(RECENT);
        let known = &self.inner.lock().known;
        let recent = known.iter().filter(|(_, known)| known.is_own && known.count.committed_at > since);
        RecentCommits(recent.map(|(id, known)| (*id, known.count)).collect())
    }

    pub fn learn_recent(&self, RecentCommits(counts): RecentCommits) {
        self.learn(&StoredCounts { counts, pruned_before: None });
    }

    /// Returns the remembered messages for whose counter and commit number `is_lost` returns true.
    pub(super) fn messages_of(&self, is_lost: impl Fn(CounterId, i64) -> bool) -> Vec<(ConversationId, Seq)> {
        let inner = self.inner.lock();
        let lost = inner.messages.iter().filter(|(id, commit, ..)| is_lost(*id, *commit));
        lost.map(|(_, _, conversation, seq)| (conversation.clone(), *seq)).collect()
    }

    /// Copies what `earlier` knew, so that a replica that restarts in the same epoch still detects a loss of its
    /// earlier commits.
    pub(super) fn inherit(&self, earlier: &Self) {
        let earlier = earlier.inner.lock();
        let mut inner = self.inner.lock();
        inner.known = earlier.known.clone();
        inner.messages = earlier.messages.clone();
    }

    fn take(&self) -> (CounterId, CounterValue) {
        let new = || {
            let count = CounterValue { commits: 0, messages: 0, committed_at: Timestamp::now() };
            (rand::random_range(1..i64::MAX), count)
        };
        let free = &mut self.inner.lock().free;
        let is_recent =
            |(_, count): &(_, CounterValue)| Timestamp::now().since(count.committed_at) < IDLE_COUNTER_USED;
        std::iter::from_fn(|| free.pop()).find(is_recent).unwrap_or_else(new)
    }
}

/// One transaction's exclusive use of a counter.
///
/// Dropping it without calling `committed` or `rolled_back` retires the counter. That is needed when the outcome is
/// unknown, because an unreachable session may still commit, or hold the row's lock.
pub struct CounterUse {
    counters: Arc<CommitCounters>,
    /// The counter's id, its value before this transaction, and the value that this transaction has raised it to.
    raised: Option<(CounterId, CounterValue, CounterValue)>,
    messages: Vec<(ConversationId, Seq)>,
}

impl CounterUse {
    pub fn new(counters: &Arc<CommitCounters>) -> Option<Self> {
        counters.owner.get().map(|_| Self { counters: counters.clone(), raised: None, messages: Vec::new() })
    }

    pub fn note_message(&mut self, conversation: ConversationId, seq: Seq) {
        self.messages.push((conversation, seq));
    }

    /// Returns the statement that adds this transaction to the counter, or `None` if there is nothing left to add.
    pub fn raise(&mut self, dialect: Dialect) -> Option<Sql> {
        let (id, before, sent) = self.raised.get_or_insert_with(|| {
            let (id, count) = self.counters.take();
            (id, count, count)
        });
        let commits = before.commits + 1;
        let messages = before.messages + self.messages.len() as i64;
        let more_commits = commits - sent.commits;
        let more_messages = messages - sent.messages;
        if (more_commits, more_messages) == (0, 0) {
            return None;
        }
        *sent = CounterValue { commits, messages, committed_at: Timestamp::now().max(before.committed_at) };
        // Add to the stored count. Overwriting it would hide a loss that the monitor has not seen yet.
        let add = dialect.on_conflict(
            "commits = commits + new(commits), messages = messages + new(messages), committed_at = new(committed_at)",
        );
        Some(sql!(
            "INSERT INTO commit_counters (counter_id, replica_id, commits, messages, committed_at) \
             VALUES (?, ?, ?, ?, ?) {add}",
            *id,
            self.counters.owner.get().cloned(),
            more_commits,
            more_messages,
            sent.committed_at
        ))
    }

    pub fn committed(self) {
        let Some((id, _, count)) = self.raised else { return };
        let mut inner = self.counters.inner.lock();
        inner.known.insert(id, KnownCount { count, is_own: true });
        inner.free.push((id, count));
        for (conversation, seq) in self.messages {
            if inner.messages.len() == MESSAGES_REMEMBERED {
                inner.messages.pop_front();
            }
            inner.messages.push_back((id, count.commits, conversation, seq));
        }
    }

    pub fn rolled_back(self) {
        self.counters.inner.lock().free.extend(self.raised.map(|(id, before, _)| (id, before)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Epoch, Error},
        platform::{
            db::{
                database::Database,
                failover::{loss::Loss, observer::Observer, pruning::prune_commit_counters},
                state::StateKey,
                txn::Txn,
            },
            testing,
        },
    };

    /// Returns a database that counts commits as a server's does. The test opens its fence, in place of a monitor.
    async fn counting() -> (Database, Observer, tempfile::TempDir) {
        let (database, folder) = testing::database().await;
        let begin = |txn: Txn| async move {
            StateKey::Epoch.set(&txn, Epoch::generate());
            Ok(())
        };
        database.transaction(begin).await.unwrap();
        let observer = Observer::connect(&database).await.unwrap();
        database.counters.owner.get_or_init(ReplicaId::generate);
        let far_ahead = tokio::time::Instant::now() + Duration::from_secs(3600);
        database.fence.open(observer.lock.clone(), far_ahead);
        (database, observer, folder)
    }

    #[tokio::test]
    async fn one_counter_counts_each_commit_that_wrote_once_and_nothing_else() {
        let (database, mut observer, _folder) = counting().await;
        let chat = &"chat".parse().unwrap();
        let write = |fails: bool| {
            database.transaction(move |txn| async move {
                for seq in [1, 2] {
                    txn.note_message(chat, Seq(seq));
                    StateKey::MovedTo.set(&txn, "here");
                    txn.flush().await?;
                }
                if fails { Err(Error::ConversationNotFound) } else { Ok(()) }
            })
        };
        write(false).await.unwrap();
        write(true).await.unwrap_err();
        let only_reads = |txn: Txn| async move { StateKey::MovedTo.lock::<String>(&txn).await };
        database.transaction(only_reads).await.unwrap();
        for _ in 0..2 {
            let delete = || sql!("DELETE FROM server_state WHERE name = 'moved_to'");
            database.transaction(|txn| async move { txn.execute(delete()).await }).await.unwrap();
        }
        let stored = observer.observe().await.unwrap().counters;
        assert_eq!(
            Vec::from_iter(stored.counts.values().map(|count| (count.commits, count.messages))),
            [(2, 2)]
        );
        assert!(database.counters.known().iter().all(|(id, known)| stored.counts[id] == known.count));
    }

    #[tokio::test]
    async fn a_commit_does_not_hide_the_loss_of_its_counter() {
        let (database, mut observer, _folder) = counting().await;
        for statement in ["DELETE FROM leases", "DELETE FROM commit_counters", "DELETE FROM leases"] {
            let write = |txn: Txn| async move {
                txn.execute(sql!("{statement}")).await?;
                StateKey::MovedTo.set(&txn, "here");
                Ok(())
            };
            database.transaction(write).await.unwrap();
        }
        let stored = observer.observe().await.unwrap().counters;
        assert!(Loss::between(&database.counters.known(), &stored).is_some());
    }

    #[tokio::test]
    async fn a_counter_that_is_pruned_is_forgotten_and_is_no_loss() {
        let (database, mut observer, _folder) = counting().await;
        let plant = || sql!("INSERT INTO commit_counters VALUES (7, 'gone', 3, 0, 1)");
        database.transaction(|txn| async move { txn.execute(plant()).await }).await.unwrap();
        database.counters.learn(&observer.observe().await.unwrap().counters);
        assert!(database.counters.known().contains_key(&7));

        prune_commit_counters(&database).await.unwrap();
        let stored = observer.observe().await.unwrap().counters;
        assert!(stored.counts.len() == 1 && Loss::between(&database.counters.known(), &stored).is_none());
        database.counters.learn(&stored);
        assert!(!database.counters.known().contains_key(&7));
    }
}
