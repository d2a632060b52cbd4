//! Counts one connection's deliveries so that neither a repeat nor an absence distorts a ratio.

use crate::{
    model::{Timestamp, UserSeq},
    push::mailbox::RenderedEvent,
    telemetry::metric,
};

#[derive(Default)]
pub struct Funnel {
    /// Up to here, events were an earlier connection's.
    pub repeats_through: UserSeq,
    /// Up to here, events have waited for the device: it was away, or its window was full.
    pub untimed_through: UserSeq,
}

impl Funnel {
    /// For events that are new to the connection.
    pub fn count_sent(&self, events: &[(UserSeq, RenderedEvent)]) {
        let repeats = events.iter().filter(|(user_seq, _)| *user_seq <= self.repeats_through).count();
        metric::RESENT.add(repeats);
        metric::DELIVERED.add(events.len() - repeats);
        let now = Timestamp::now();
        for (_, event) in events.iter().filter(|(user_seq, _)| *user_seq > self.untimed_through) {
            metric::PUSH_TIME.record(now.since(Timestamp::from_millis(event.at)).as_secs_f64());
        }
    }
}
