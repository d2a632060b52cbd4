//! Exports metrics for `/metrics`, and metrics and spans by OTLP as the standard `OTEL_*` variables configure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use opentelemetry::{KeyValue, metrics::MeterProvider, trace::TracerProvider};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    metrics::SdkMeterProvider,
    resource::EnvResourceDetector,
    trace::{Sampler, SdkTracerProvider},
};
use prometheus::{Registry, TextEncoder};

use super::{metric, spans::SAMPLED_SHARE};
use crate::trust;

const SAMPLED_BY_DEFAULT: f64 = 0.01;
const EXPORT_TIME_LIMIT: Duration = Duration::from_secs(10);
const FLUSH_TIME_LIMIT: Duration = Duration::from_secs(2);

pub struct Telemetry {
    registry: Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
    /// What was wrong with the `OTEL_*` variables. The specification asks for a warning, not for a failure to start.
    pub ignored: BTreeSet<String>,
}

impl Telemetry {
    /// Sets up the exporters and registers every metric. Call it once. `instance` distinguishes this process's exports
    /// from those of other replicas.
    pub fn install(instance: String) -> Result<Self> {
        let registry = Registry::new();
        let mut ignored = BTreeSet::new();
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(Self { registry, meters: SdkMeterProvider::default(), tracers: None, ignored });
        }
        let resource = resource(instance);
        let scrapes = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let scrapes = scrapes.without_target_info().scope_info_enabled(false).build()?;
        let mut meters = SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(scrapes);
        if let Some(protocol) = protocol_for("METRICS", &mut ignored) {
            let exporter = trusting(MetricExporter::builder().with_http())?.with_protocol(protocol).build();
            meters = meters.with_periodic_exporter(exporter.context("cannot export metrics by OTLP")?);
        }
        let meters = meters.build();
        let meter = meters.meter("tidings");
        metric::ALL.iter().for_each(|instrument| instrument.register(&meter));

        let tracers = protocol_for("TRACES", &mut ignored)
            .map(|protocol| tracers(protocol, resource, &mut ignored))
            .transpose()?;
        Ok(Self { registry, meters, tracers, ignored })
    }

    /// `None` unless spans are exported.
    pub fn tracer(&self) -> Option<opentelemetry_sdk::trace::SdkTracer> {
        self.tracers.as_ref().map(|tracers| tracers.tracer("tidings"))
    }

    /// Renders the metrics in Prometheus's text format.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("our instruments are well formed")
    }

    /// Returns the value of each series by name, leaving out histogram buckets.
    pub fn values(&self) -> BTreeMap<String, f64> {
        let text = self.render();
        let samples = text.lines().filter(|line| !line.starts_with('#') && !line.contains("_bucket{"));
        let samples = samples.filter_map(|line| line.rsplit_once(' '));
        samples.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect()
    }

    /// Exports what is still buffered, with a time limit so that an unavailable collector cannot hold up the shutdown.
    pub async fn flush(&self) {
        let meters = self.meters.clone();
        let tracers = self.tracers.clone();
        let flush = tokio::task::spawn_blocking(move || {
            (tracers.map(|tracers| tracers.shutdown()), meters.shutdown())
        });
        let _ = tokio::time::timeout(FLUSH_TIME_LIMIT, flush).await;
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn resource(instance: String) -> Resource {
    let own = [("service.instance.id", instance), ("service.version", env!("CARGO_PKG_VERSION").to_owned())];
    Resource::builder_empty()
        .with_service_name("tidings")
        .with_attributes(own.map(|(name, value)| KeyValue::new(name, value)))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// Returns the OTLP protocol for `signal`, or `None` if the signal is not exported. The library's own defaults would
/// send JSON to localhost.
fn protocol_for(signal: &str, ignored: &mut BTreeSet<String>) -> Option<Protocol> {
    let setting = |what: &str| {
        let names = [format!("OTEL_EXPORTER_OTLP_{signal}_{what}"), format!("OTEL_EXPORTER_OTLP_{what}")];
        names.into_iter().find_map(|name| Some((variable(&name)?, name)))
    };
    let (endpoint, name) = setting("ENDPOINT")?;
    if variable(&format!("OTEL_{signal}_EXPORTER"))
        .is_some_and(|exporter| exporter.eq_ignore_ascii_case("none"))
    {
        return None;
    }
    // Checked here, since the library's message would quote the URL and any password in it.
    if !url::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        ignored.insert(format!("{name} is ignored: expected a URL such as http://collector:4318"));
        return None;
    }
    match setting("PROTOCOL") {
        Some((protocol, _)) if protocol.eq_ignore_ascii_case("http/json") => return Some(Protocol::HttpJson),
        Some((protocol, name)) if !protocol.eq_ignore_ascii_case("http/protobuf") => {
            ignored.insert(format!(
                "{name} is ignored: Tidings exports by http/protobuf or http/json, which a collector takes on port 4318"
            ));
        }
        _ => {}
    }
    Some(Protocol::HttpBinary)
}

/// Makes an exporter trust the authorities in `ca_file`, which the library's own client would not.
fn trusting<B: WithHttpConfig>(exporter: B) -> Result<B> {
    if trust::added_pem().is_none() {
        return Ok(exporter);
    }
    let client = reqwest::blocking::Client::builder().tls_certs_merge(trust::added_for_http());
    Ok(exporter.with_http_client(client.timeout(EXPORT_TIME_LIMIT).build()?))
}

fn tracers(
    protocol: Protocol,
    resource: Resource,
    ignored: &mut BTreeSet<String>,
) -> Result<SdkTracerProvider> {
    let exporter = trusting(SpanExporter::builder().with_http())?.with_protocol(protocol).build();
    let exporter = exporter.context("cannot export traces by OTLP")?;
    let tracers = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter);
    if variable("OTEL_TRACES_SAMPLER").is_some() {
        return Ok(tracers.build());
    }
    let ratio = variable("OTEL_TRACES_SAMPLER_ARG").and_then(|given| {
        let ratio = given.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        ignored.extend(
            ratio
                .is_none()
                .then(|| "OTEL_TRACES_SAMPLER_ARG is ignored: expected a share from 0 to 1".to_owned()),
        );
        ratio
    });
    SAMPLED_SHARE.get_or_init(|| ratio.unwrap_or(SAMPLED_BY_DEFAULT));
    Ok(tracers.with_sampler(Sampler::ParentBased(Box::new(Sampler::AlwaysOn))).build())
}
