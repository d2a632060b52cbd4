//! Works out from the commit counters what the database has lost, logs it, and stores it for the status report.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use super::counters::{CommitCounters, CounterId, KnownCount, StoredCounts};
use crate::{
    model::{Result, Timestamp},
    platform::db::{conn::Conn, sql::sql, txn::Txn},
    telemetry::metric,
};

/// The log names the lost messages of this many conversations.
const CONVERSATIONS_LOGGED: usize = 1000;

/// The commits that the database has lost. This is a lower bound, since a replica knows other replicas' commits only up
/// to its last check.
#[derive(PartialEq)]
pub struct Loss {
    shortfalls: BTreeMap<CounterId, Shortfall>,
    last_kept_at: Option<Timestamp>,
}

/// How far one counter has fallen.
#[derive(PartialEq)]
struct Shortfall {
    commits_kept: i64,
    commits: i64,
    messages: i64,
    last_lost_at: Timestamp,
    is_own: bool,
}

impl Loss {
    pub(super) fn between(known: &HashMap<CounterId, KnownCount>, stored: &StoredCounts) -> Option<Self> {
        let shortfall = |(&id, &KnownCount { count, is_own }): (&CounterId, &KnownCount)| {
            let (commits_kept, messages_kept) = match stored.counts.get(&id) {
                Some(kept) => (kept.commits, kept.messages),
                None if stored.may_have_pruned(&count) => return None,
                None => (0, 0),
            };
            let commits = count.commits - commits_kept;
            let messages = (count.messages - messages_kept).max(0);
            let last_lost_at = count.committed_at;
            (commits > 0).then_some((id, Shortfall { commits_kept, commits, messages, last_lost_at, is_own }))
        };
        let shortfalls = BTreeMap::from_iter(known.iter().filter_map(shortfall));
        // Ignore unknown counters. They belong to replicas that have already written to the new history.
        let last_kept_at = known.keys().filter_map(|id| Some(stored.counts.get(id)?.committed_at)).max();
        (!shortfalls.is_empty()).then_some(Self { shortfalls, last_kept_at })
    }

    /// Logs the loss and updates the metrics. Each replica lists only the lost messages that it acknowledged itself.
    pub(super) fn report(&self, counters: &CommitCounters) {
        let all = || self.shortfalls.values();
        let own_messages: i64 = all().filter(|lost| lost.is_own).map(|lost| lost.messages).sum();
        metric::LOSSES.add(1);
        metric::LOST_MESSAGES.add(own_messages);
        tracing::error!(
            commits = all().map(|lost| lost.commits).sum::<i64>(),
            messages = all().map(|lost| lost.messages).sum::<i64>(),
            own_messages,
            since = self.last_kept_at.map(tracing::field::display),
            until = all().map(|lost| lost.last_lost_at).max().map(tracing::field::display),
            "the database has lost commits; every client must reload"
        );

        let is_lost = |id, commit| self.shortfalls.get(&id).is_some_and(|lost| commit > lost.commits_kept);
        let mut conversations: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (conversation, seq) in counters.messages_of(is_lost) {
            conversations.entry(conversation).or_default().push(seq.0);
        }
        for (conversation, seqs) in conversations.iter().take(CONVERSATIONS_LOGGED) {
            let first_seq = seqs.iter().min();
            let last_seq = seqs.iter().max();
            tracing::warn!(%conversation, messages = seqs.len(), first_seq, last_seq, "acknowledged messages are lost");
        }
        let named: usize = conversations.values().take(CONVERSATIONS_LOGGED).map(Vec::len).sum();
        if own_messages > named as i64 {
            tracing::warn!(
                messages = own_messages - named as i64,
                "more messages are lost than the log names"
            );
        }
    }

    /// Stores the loss in `lost_commits`. Every replica writes what it knows, and each counter keeps the highest
    /// figures.
    pub fn record(&self, txn: &Txn) {
        let found_at = Timestamp::now();
        let rows = self.shortfalls.iter().map(|(&id, lost)| {
            [
                id.into(),
                lost.commits.into(),
                lost.messages.into(),
                self.last_kept_at.into(),
                lost.last_lost_at.into(),
                found_at.into(),
            ]
        });
        let greatest = txn.dialect().greatest();
        let raise = ["commits", "messages", "last_lost_at"]
            .map(|column| format!("{column} = {greatest}({column}, new({column}))"));
        let target = "lost_commits (counter_id, commits, messages, last_kept_at, last_lost_at, found_at)";
        txn.defer_rows(target, rows, &txn.dialect().on_conflict(&raise.join(", ")));
    }
}

/// The loss of commits that began this epoch. Its counts are lower bounds if a replica was lost with the database.
#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct LastLoss {
    pub found_at: Timestamp,
    /// The last commit that is known to have survived.
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    /// The last commit that is known to be lost.
    until: Timestamp,
    commits: i64,
    /// Acknowledged messages among those commits.
    messages: i64,
}

impl fmt::Display for LastLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { until, commits, messages, .. } = self;
        let since = self.since.map(|since| format!("after {since} and ")).unwrap_or_default();
        write!(
            f,
            "the database lost what was committed {since}up to {until} (commits: {commits}, messages: {messages}), \
             and every client was told to reload"
        )
    }
}

pub async fn last_loss(conn: &Conn) -> Result<Option<LastLoss>> {
    let integer = conn.dialect().pick("INTEGER", "SIGNED");
    let totals = sql!(
        "SELECT * FROM (SELECT MIN(found_at) AS found_at, MAX(last_kept_at) AS since, MAX(last_lost_at) AS `until`, \
         CAST(SUM(commits) AS {integer}) AS commits, CAST(SUM(messages) AS {integer}) AS messages \
         FROM lost_commits) totals WHERE found_at IS NOT NULL"
    );
    conn.row(totals).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::db::failover::counters::CounterValue;

    fn count(commits: i64, at: i64) -> CounterValue {
        CounterValue { commits, messages: 2 * commits, committed_at: Timestamp::from_millis(at) }
    }

    fn lost(
        known: &[(CounterId, CounterValue)],
        stored: &[(CounterId, CounterValue)],
        pruned_before: i64,
    ) -> Vec<(i64, i64)> {
        let known = known.iter().map(|&(id, count)| (id, KnownCount { count, is_own: true })).collect();
        let pruned_before = Some(Timestamp::from_millis(pruned_before));
        let stored = StoredCounts { counts: stored.iter().copied().collect(), pruned_before };
        let shortfalls = Loss::between(&known, &stored).into_iter().flat_map(|loss| loss.shortfalls);
        shortfalls.map(|(_, lost)| (lost.commits, lost.messages)).collect()
    }

    #[test]
    fn a_counter_that_fell_or_vanished_is_a_loss_unless_it_was_pruned() {
        let known = [(1, count(5, 50))];
        assert_eq!(lost(&known, &[(1, count(5, 50)), (2, count(1, 60))], 0), []);
        assert_eq!(lost(&known, &[(1, count(6, 60))], 0), []);
        assert_eq!(lost(&known, &[(1, count(3, 30))], 99), [(2, 4)]);
        assert_eq!(lost(&known, &[], 50), [(5, 10)]);
        assert_eq!(lost(&known, &[], 51), []);
    }
}
