//! The latest warnings and errors, kept in memory for diagnostics. Fields that could contain an id are left out.

use std::{collections::BTreeMap, fmt};

use chrono::{SecondsFormat, Utc};
use parking_lot::Mutex;
use serde::Serialize;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, layer::Context};

use super::failure_category::FailureCategory;

const KINDS_KEPT: usize = 100;
/// The log fields that are safe to keep, because their values are constants in this program.
const PLAIN_FIELDS: [&str; 4] = ["message", "code", "task", "destination"];

static RECENT: Mutex<Vec<RecentError>> = Mutex::new(Vec::new());

/// Similar log lines merged into one entry, so that a flood of one kind does not evict the others.
#[derive(Clone, Serialize)]
pub struct RecentError {
    #[serde(flatten)]
    kind: ErrorKey,
    count: u64,
    first_at: String,
    last_at: String,
    /// The trace id of the latest occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
}

#[derive(Clone, PartialEq, Serialize)]
struct ErrorKey {
    level: &'static str,
    source: &'static str,
    #[serde(flatten)]
    fields: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<FailureCategory>,
}

/// Returns the entries in order of their latest occurrence, oldest first.
pub fn recent_errors() -> Vec<RecentError> {
    RECENT.lock().clone()
}

pub struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let source = event.metadata().target();
        if level > Level::WARN || !source.starts_with("tidings") {
            return;
        }
        let now = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
        let kind = ErrorKey { level: level.as_str(), source, fields: BTreeMap::new(), trouble: None };
        let mut logged = RecentError { kind, count: 1, first_at: now.clone(), last_at: now, trace_id: None };
        event.record(&mut logged);

        let mut recent = RECENT.lock();
        if let Some(at) = recent.iter().position(|earlier| earlier.kind == logged.kind) {
            let earlier = recent.remove(at);
            (logged.count, logged.first_at) = (earlier.count + 1, earlier.first_at);
        } else if recent.len() == KINDS_KEPT {
            recent.remove(0);
        }
        recent.push(logged);
    }
}

impl Visit for RecentError {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "cause" => self.kind.trouble = Some(FailureCategory::of(value)),
            "trace_id" => self.trace_id = Some(value.to_owned()),
            name if PLAIN_FIELDS.contains(&name) => drop(self.kind.fields.insert(name, value.to_owned())),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
