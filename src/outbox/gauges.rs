//! This replica's consumers as the gauges show them.

use super::{Destination, Outbox};
use crate::telemetry::metric;

impl Outbox {
    pub fn read_gauges(&self) {
        let each = |read: &dyn Fn(Destination) -> f64| Destination::ALL.map(|to| (to.name(), read(to)));
        let in_hand = |to: Destination| self.in_hand[to as usize].lock().clone();
        metric::CONSUMER_READY.set_all(each(&|to| self.bus.waiting(to) as f64));
        metric::CONSUMER_UNACKED.set_all(each(&|to| (in_hand(to).len() + self.settler.results(to)) as f64));
        metric::CONSUMER_AGE
            .set_all(each(&|to| in_hand(to).iter().min().map_or(0.0, |since| since.elapsed().as_secs_f64())));
        metric::BREAKER_OPEN.set_all(each(&|to| self.breaker(to).is_tripped().into()));
    }
}
