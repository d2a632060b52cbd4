//! Counters, histograms and gauges. They export nothing until they are registered.

use std::sync::OnceLock;

use opentelemetry::{
    KeyValue,
    metrics::{self, Meter},
};
use parking_lot::Mutex;

/// The buckets of duration histograms. Each latency target in `docs/slo.md` must be one of these boundaries.
const SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const COUNTS: [f64; 8] = [1.0, 2.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0];

/// A label's name and its possible values.
pub type Label = (&'static str, &'static [&'static str]);

pub struct Spec {
    pub name: &'static str,
    pub unit: &'static str,
    pub labels: &'static [Label],
    pub help: &'static str,
}

impl Spec {
    fn attributes<const N: usize>(&self, values: [impl Into<opentelemetry::Value>; N]) -> [KeyValue; N] {
        debug_assert_eq!(self.labels.len(), N, "{}", self.name);
        let mut names = self.labels.iter().map(|(name, _)| *name);
        values.map(|value| KeyValue::new(names.next().unwrap_or_default(), value))
    }
}

pub trait Instrument: Sync {
    fn register(&'static self, meter: &Meter);
}

pub struct Counter(Spec, OnceLock<metrics::Counter<u64>>);

impl Counter {
    pub(super) const fn new(spec: Spec) -> Self {
        Self(spec, OnceLock::new())
    }

    /// A negative count is ignored.
    pub fn add(&self, count: impl TryInto<u64>) {
        self.add_to([""; 0], count);
    }

    pub fn add_to<const N: usize>(
        &self,
        labels: [impl Into<opentelemetry::Value>; N],
        count: impl TryInto<u64>,
    ) {
        if let (Some(counter), Ok(count @ 1..)) = (self.1.get(), count.try_into()) {
            counter.add(count, &self.0.attributes(labels));
        }
    }
}

impl Instrument for Counter {
    /// Starts every series at 0, since Prometheus does not count a series' first sample as an increase.
    fn register(&'static self, meter: &Meter) {
        let counter =
            self.1.get_or_init(|| meter.u64_counter(self.0.name).with_description(self.0.help).build());
        let mut series = vec![Vec::new()];
        for &(name, values) in self.0.labels {
            let with = |value| {
                series.iter().map(move |others| [&others[..], &[KeyValue::new(name, value)]].concat())
            };
            series = values.iter().copied().flat_map(with).collect();
        }
        series.iter().for_each(|attributes| counter.add(0, attributes));
    }
}

pub struct Histogram(Spec, OnceLock<metrics::Histogram<f64>>);

impl Histogram {
    pub(super) const fn new(spec: Spec) -> Self {
        Self(spec, OnceLock::new())
    }

    pub fn record(&self, value: f64) {
        self.record_in([""; 0], value);
    }

    pub fn record_in<const N: usize>(&self, labels: [impl Into<opentelemetry::Value>; N], value: f64) {
        if let Some(histogram) = self.1.get() {
            histogram.record(value, &self.0.attributes(labels));
        }
    }
}

impl Instrument for Histogram {
    fn register(&'static self, meter: &Meter) {
        let Spec { name, unit, help, .. } = self.0;
        let boundaries = if unit == "s" { SECONDS.to_vec() } else { COUNTS.to_vec() };
        self.1.get_or_init(|| {
            meter
                .f64_histogram(name)
                .with_unit(unit)
                .with_description(help)
                .with_boundaries(boundaries)
                .build()
        });
    }
}

/// A gauge that stores its latest readings, so that a scrape never has to measure anything.
pub struct Gauge(Spec, Mutex<Vec<(Vec<KeyValue>, f64)>>);

impl Gauge {
    pub(super) const fn new(spec: Spec) -> Self {
        Self(spec, Mutex::new(Vec::new()))
    }

    /// Sets the reading. `None` removes the series.
    pub fn set(&self, value: impl Into<Option<f64>>) {
        *self.1.lock() = value.into().map(|value| (Vec::new(), value)).into_iter().collect();
    }

    /// Replaces all the readings of a gauge that has one label. A series that is not in `readings` is removed.
    pub fn set_all(&self, readings: impl IntoIterator<Item = (&'static str, f64)>) {
        *self.1.lock() =
            readings.into_iter().map(|(label, value)| (self.0.attributes([label]).into(), value)).collect();
    }
}

impl Instrument for Gauge {
    fn register(&'static self, meter: &Meter) {
        let gauge =
            meter.f64_observable_gauge(self.0.name).with_unit(self.0.unit).with_description(self.0.help);
        gauge
            .with_callback(|gauge| {
                self.1.lock().iter().for_each(|(attributes, value)| gauge.observe(*value, attributes))
            })
            .build();
    }
}
