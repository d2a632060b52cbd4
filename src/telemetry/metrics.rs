use anyhow::Result;
use opentelemetry::global;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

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
            .with_callback(|gauge| resident_bytes().into_iter().for_each(|bytes| gauge.observe(bytes, &[])))
            .build();
        Ok(Self { registry })
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("our instruments are well formed")
    }
}

/// `None` where there is no procfs.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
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
