//! Slow mode. A member's last send is read and written under the conversation's lock, by the database's clock, so the
//! wait holds across replicas and within one batch.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::admitted::Admitted;
use crate::{
    journal::Heads,
    model::{ConversationKey, Error, Result, Role, Timestamp, UserKey},
    platform::{Database, Txn, sql},
    schema::slow_send,
    telemetry::metric,
};

/// Longer than any conversation's wait.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);

/// The senders of one batch whom slow mode binds.
pub struct SlowMode {
    now: Timestamp,
    /// Each one's wait, and when they last sent.
    senders: HashMap<(UserKey, ConversationKey), (Duration, Option<Timestamp>)>,
}

impl SlowMode {
    /// Runs no statement unless slow mode binds one of the senders.
    pub async fn read(txn: &Txn, heads: &Heads, admitted: &[Admitted<'_>]) -> Result<Self> {
        let is_bound = |write: &&Admitted<'_>| {
            heads.slow_mode_seconds(write.members.key) > 0
                && write.queued.write.post().is_some()
                && write.status.is_some_and(|status| status.role < Role::Admin)
        };
        let keys = BTreeSet::from_iter(admitted.iter().filter(is_bound).map(key_of));
        let now = if keys.is_empty() { Timestamp::now() } else { txn.clock().await? };
        let wait = |conversation| Duration::from_secs(heads.slow_mode_seconds(conversation).unsigned_abs());
        let mut senders = HashMap::from_iter(keys.iter().map(|&key| (key, (wait(key.1), None))));
        let last = sql!(
            "SELECT user_key, conversation_key, sent_at FROM slow_sends WHERE (user_key, conversation_key) IN (..)"
        );
        for (user, conversation, sent_at) in txn.tuples(last.among(keys)).await? {
            senders.insert((user, conversation), (wait(conversation), Some(sent_at)));
        }
        Ok(Self { now, senders })
    }

    pub fn check(&self, write: &Admitted<'_>) -> Result<()> {
        let Some(&(wait, Some(sent_at))) = self.senders.get(&key_of(write)) else { return Ok(()) };
        let left = wait.saturating_sub(self.now.since(sent_at));
        if left.is_zero() {
            return Ok(());
        }
        metric::RATE_LIMITED.add_to(["slow_mode", "shared"], 1);
        Err(Error::SlowMode(left))
    }

    /// Starts the sender's wait. Call it once nothing can refuse the send.
    pub fn note_send(&mut self, txn: &Txn, write: &Admitted<'_>) {
        let (user, conversation) = key_of(write);
        if let Some((_, sent_at)) = self.senders.get_mut(&(user, conversation)) {
            *sent_at = Some(self.now);
            txn.defer_rows(
                "slow_sends (user_key, conversation_key, sent_at)",
                [[user.into(), conversation.into(), self.now.into()]],
                &txn.dialect().on_conflict("sent_at = new(sent_at)"),
            );
        }
    }
}

fn key_of(write: &Admitted<'_>) -> (UserKey, ConversationKey) {
    (write.caller().key(), write.members.key)
}

pub async fn prune_slow_sends(database: &Database) -> Result<()> {
    database
        .delete_rows(slow_send::Entity, "sent_at < ?", Timestamp::now().minus(REMEMBERED_FOR).millis())
        .await
}
