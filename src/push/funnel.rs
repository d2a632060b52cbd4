//! Counts one connection's deliveries so that neither a repeat nor an absence distorts a ratio.

use super::{Push, mailbox::Rendered};
use crate::{
    model::{Timestamp, UserSeq},
    telemetry::metric,
};

#[derive(Default)]
pub(super) struct Funnel {
    /// Up to here, events were an earlier connection's.
    pub repeats_through: UserSeq,
    /// Up to here, events have waited for the device: it was away, or its window was full.
    pub untimed_through: UserSeq,
}

impl Funnel {
    /// For events that are new to the connection.
    pub fn count_sent(&self, events: &[(UserSeq, Rendered)]) {
        let repeats = events.iter().filter(|(user_seq, _)| *user_seq <= self.repeats_through).count();
        metric::RESENT.add(repeats);
        metric::DELIVERED.add(events.len() - repeats);
        let now = Timestamp::now();
        for (_, event) in events.iter().filter(|(user_seq, _)| *user_seq > self.untimed_through) {
            metric::PUSH_TIME.record(now.since(Timestamp::from_millis(event.at)).as_secs_f64());
        }
    }
}

impl Push {
    pub fn read_gauges(&self) {
        let (counts, oldest): (Vec<_>, Vec<_>) =
            self.mailboxes.all().iter().map(|mailbox| mailbox.owed()).unzip();
        metric::CONNECTIONS.set(counts.len() as f64);
        metric::LEDGER_ENTRIES.set(counts.iter().sum::<i64>() as f64);
        metric::LEDGER_AGE
            .set(oldest.into_iter().flatten().min().map_or(0.0, |at| at.elapsed().as_secs_f64()));
        metric::IS_DEGRADED.set(f64::from(self.is_degraded()));
    }
}
