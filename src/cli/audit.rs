//! `tidings audit`: runs a server's audit page by page, and prints the violations.

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};

use super::operator::{Operator, cell, counted, rows, table};
use crate::config::Settings;

/// The audit stops after this many violations. More would not help an operator, and one damaged head can cause any
/// number of them.
const VIOLATIONS_MAX: usize = 1000;

/// Fails unless everything was checked and no violation was found.
pub async fn run(settings: &Settings, operator: &Operator) -> Result<()> {
    let api = operator.api(settings)?;
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{human_pos} checked in {elapsed}")?);
    let mut checked = 0;
    let mut violations = Vec::new();
    let mut skipped = Map::new();
    let mut cursor: Option<String> = None;
    let finished = loop {
        let mut route = api.route(&["admin", "v1", "audit"]);
        route.query_pairs_mut().extend_pairs(cursor.iter().map(|cursor| ("cursor", cursor)));
        let part = match api.post(route, &json!({})).await {
            Ok(part) => part,
            // The violations found so far are still printed.
            Err(error) if checked > 0 => break Err(error),
            Err(error) => return Err(error),
        };
        checked += part["checked"].as_u64().unwrap_or(0);
        bar.set_position(checked);
        violations.extend(rows(&part["violations"]).cloned());
        skipped.extend(part["skipped"].as_object().cloned().unwrap_or_default());
        cursor = part["next"].as_str().map(str::to_owned);
        if cursor.is_none() {
            break Ok(());
        } else if violations.len() >= VIOLATIONS_MAX {
            break Err(anyhow!("there are too many violations"));
        }
    };
    bar.finish_and_clear();

    let ok = finished.is_ok() && violations.is_empty() && skipped.is_empty();
    operator.show(
        &json!({"ok": ok, "checked": checked, "violations": violations, "skipped": skipped}),
        describe,
    )?;
    finished.context("the audit stopped early")?;
    ensure!(violations.is_empty(), "the audit found damage");
    ensure!(skipped.is_empty(), "the audit is incomplete");
    Ok(())
}

fn describe(audit: &Value) -> Vec<String> {
    let violations = rows(&audit["violations"]).map(|violation| {
        ["kind", "conversation_id", "seq", "user", "user_seq", "device", "detail"]
            .map(|field| cell(&violation[field]))
    });
    let mut paragraphs =
        vec![table(["KIND", "CONVERSATION", "SEQ", "USER", "USER SEQ", "DEVICE", "DETAIL"], violations, "")];
    let skipped = audit["skipped"].as_object().into_iter().flatten();
    paragraphs.extend(skipped.map(|(part, cause)| format!("Skipped the {part}: {}.", cell(cause))));
    let found = counted(&rows(&audit["violations"]).count().into(), "violation");
    paragraphs.push(format!("Checked {}: {found}.", counted(&audit["checked"], "item")));
    paragraphs
}
