//! This replica's consumers as the gauges show them.

use std::ops::Add;

use super::{Destination, Outbox};
use crate::telemetry::metric;

impl Outbox {
    pub fn read_gauges(&self) {
        let each = |combine: fn(f64, f64) -> f64, read: &dyn Fn(Destination) -> f64| {
            Destination::by_kind(self.lanes.keys().map(|&to| (to, read(to))), combine)
        };
        let in_hand = |to: Destination| self.lanes[&to].in_hand.lock().clone();
        let age = |to| in_hand(to).iter().min().map_or(0.0, |since| since.elapsed().as_secs_f64());
        metric::CONSUMER_READY.set_all(each(f64::add, &|to| self.bus_of(to).waiting(to) as f64));
        metric::CONSUMER_UNACKED
            .set_all(each(f64::add, &|to| (in_hand(to).len() + self.settler.results(to)) as f64));
        metric::CONSUMER_AGE.set_all(each(f64::max, &age));
        metric::BREAKER_OPEN.set_all(each(f64::max, &|to| self.breaker(to).is_tripped().into()));
    }
}
