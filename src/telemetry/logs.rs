//! Sets up `tracing`: the log level and format, and the export of spans.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{
    recent::Recorder,
    spans::{EXPORTED, export_layer},
};
use crate::config::{Log, LogFormat};

/// Sends logs to standard error, and spans to `tracer`. Call it once.
pub fn start_logging(settings: &Log, tracer: Option<opentelemetry_sdk::trace::SdkTracer>) {
    let level: LevelFilter = settings.level.parse().expect("the level was checked with the settings");
    // Libraries may log only errors. At more verbose levels they log frames and statements, which contain message text
    // and tokens.
    let filter = Targets::new()
        .with_target("tidings", level)
        .with_target(EXPORTED, LevelFilter::OFF)
        .with_default(level.min(LevelFilter::ERROR));
    let terminal = io::stderr().is_terminal();
    let output = fmt::layer().with_writer(io::stderr).with_ansi(terminal);
    let output = match settings.format {
        LogFormat::Text => output.boxed(),
        LogFormat::Auto if terminal => output.boxed(),
        LogFormat::Auto | LogFormat::Json => output.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry()
        .with(output.and_then(Recorder).with_filter(filter))
        .with(tracer.map(export_layer))
        .init();
}
