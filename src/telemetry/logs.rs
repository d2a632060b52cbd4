use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::recent::Recorder;
use crate::config::{Log, LogFormat};

/// Sends logs to standard error. Call it once.
pub fn start_logging(settings: &Log) {
    let level: LevelFilter = settings.level.parse().expect("the level was checked with the settings");
    // Libraries log frames and statements at their lower levels, and those hold text and tokens.
    let filter = Targets::new().with_target("tidings", level).with_default(level.min(LevelFilter::ERROR));
    let terminal = io::stderr().is_terminal();
    let output = fmt::layer().with_writer(io::stderr).with_ansi(terminal);
    let output = match settings.format {
        LogFormat::Text => output.boxed(),
        LogFormat::Auto if terminal => output.boxed(),
        LogFormat::Auto | LogFormat::Json => output.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(output).with(Recorder).init();
}
