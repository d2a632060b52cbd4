//! Records one connection's delivery metrics, so that resends do not count as new deliveries, and time spent waiting
//! for the device does not count as push latency.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    model::{Timestamp, UserSeq},
    push::mailbox::{RenderedEvent, SessionMarks},
    telemetry::metric,
};

#[derive(Default)]
pub struct DeliveryMetrics {
    /// Events up to here belong to an earlier connection of the device, and count as resent.
    pub repeats_through: UserSeq,
    /// Events up to here are left out of the latency metrics, because the device was offline.
    pub untimed_through: UserSeq,
    /// Events up to here have had to wait for room in the window.
    held_through: UserSeq,
    /// Since when the window has been full for want of the device's ack.
    awaiting_ack_since: Option<Instant>,
    /// The sum of those waits since the connection last had nothing left to send.
    device_wait: Duration,
}

impl DeliveryMetrics {
    /// Notes whether events are waiting for room in the window. Call it whenever the marks may have changed.
    pub fn watch_window(&mut self, marks: &SessionMarks, window: i64) {
        let is_waiting = marks.sent < marks.head;
        if is_waiting && marks.sent >= marks.window_end(window) {
            self.held_through = marks.head;
        }
        if is_waiting && marks.sent >= marks.acked.plus(window) {
            self.awaiting_ack_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.awaiting_ack_since.take() {
            self.device_wait += marks.acked_at.saturating_duration_since(since);
        }
        if !is_waiting {
            self.device_wait = Duration::ZERO;
        }
    }

    /// Counts events that this connection sends for the first time.
    pub fn count_sent(&self, events: &[(UserSeq, RenderedEvent)]) {
        let repeats = events.iter().filter(|(user_seq, _)| *user_seq <= self.repeats_through).count();
        metric::RESENT.add(repeats);
        metric::DELIVERED.add(events.len() - repeats);
        let now = Timestamp::now();
        for (user_seq, event) in events.iter().filter(|(user_seq, _)| *user_seq > self.untimed_through) {
            let mut delay = now.since(Timestamp::from_millis(event.at));
            if *user_seq <= self.held_through {
                metric::WINDOW_TIME.record(delay.as_secs_f64());
                // Otherwise one slow device could spend the whole installation's error budget.
                delay = delay.saturating_sub(self.device_wait);
            }
            metric::PUSH_TIME.record(delay.as_secs_f64());
        }
    }
}
