use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry::global;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

use super::Usage;

/// The process's OpenTelemetry metrics, readable as Prometheus text.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
}

impl Metrics {
    /// Must come before any counter is used: an instrument made earlier exports nothing.
    pub fn install() -> Result<Self> {
        let registry = Registry::new();
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .without_target_info()
            .scope_info_enabled(false)
            .build()?;
        global::set_meter_provider(SdkMeterProvider::builder().with_reader(exporter).build());
        global::meter("tidings")
            .u64_observable_gauge("process.resident_memory")
            .with_unit("By")
            .with_description("Resident memory of this process")
            .with_callback(|gauge| {
                Usage::read().into_iter().for_each(|usage| gauge.observe(usage.resident_bytes, &[]))
            })
            .build();
        Ok(Self { registry })
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("our instruments are well formed")
    }

    /// Each series by its name.
    pub fn values(&self) -> BTreeMap<String, f64> {
        let text = self.render();
        let samples =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        samples.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect()
    }
}

/// Declares a counter. The exporter turns dots into underscores and appends `_total`.
macro_rules! counter {
    ($handle:ident, $name:literal, $description:literal) => {
        static $handle: std::sync::LazyLock<opentelemetry::metrics::Counter<u64>> =
            std::sync::LazyLock::new(|| {
                opentelemetry::global::meter("tidings")
                    .u64_counter($name)
                    .with_description($description)
                    .build()
            });
    };
}
pub(crate) use counter;
