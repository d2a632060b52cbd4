//! Records one connection's delivery metrics, so that resends do not count as new deliveries, and time spent waiting
//! for the device does not count as push latency.

use crate::{
    model::{Timestamp, UserSeq},
    push::mailbox::RenderedEvent,
    telemetry::metric,
};

#[derive(Default)]
pub struct DeliveryMetrics {
    /// Events up to here belong to an earlier connection of the device, and count as resent.
    pub repeats_through: UserSeq,
    /// Events up to here are left out of the latency metric, because the device was offline or its window was full.
    pub untimed_through: UserSeq,
}

impl DeliveryMetrics {
    /// Counts events that this connection sends for the first time.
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
