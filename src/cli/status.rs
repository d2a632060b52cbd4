//! `tidings status`: prints a server's dependencies, backlogs and replicas.

use anyhow::Result;
use serde_json::Value;

use super::operator::{Operator, age, cell, counted, rows, table};
use crate::config::Settings;

pub async fn run(settings: &Settings, operator: &Operator) -> Result<()> {
    let api = operator.api(settings)?;
    operator.show(&api.get(api.route(&["admin", "v1", "status"])).await?, describe)
}

fn describe(status: &Value) -> Vec<String> {
    let [version, replica] = ["version", "replica"].map(|field| cell(&status[field]));
    let late = if status["degraded"] == true {
        " Delivery is degraded: events come late, by the sweep."
    } else {
        ""
    };
    let summary = format!(
        "Tidings {version}, replica {replica}, {}.{late}",
        counted(&status["connections"], "connection")
    );

    let dependencies = fields(&status["dependencies"]).map(|(name, dependency)| {
        let detail = match (&dependency["error"], &dependency["queues"]["dead_letters"]) {
            (Value::Null, Value::Null) => cell(&dependency["kind"]),
            (Value::Null, dead_letters) => counted(dead_letters, "dead letter"),
            (error, _) => cell(error),
        };
        [name.clone(), cell(&dependency["state"]), detail]
    });
    let backlogs = fields(&status["outbox"]).map(|(name, backlog)| {
        let name = if backlog["at_least"] == true { format!("{name} (at least)") } else { name.clone() };
        [name, cell(&backlog["pending"]), age(&backlog["oldest_seconds"]), cell(&backlog["dead"])]
    });
    let replicas = rows(&status["replicas"]).map(|replica| {
        ["id", "version", "feature_level", "redis", "rabbitmq", "started_at"]
            .map(|field| cell(&replica[field]))
    });

    let mut paragraphs = vec![
        summary,
        table(["DEPENDENCY", "STATE", "DETAIL"], dependencies, ""),
        table(["OUTBOX", "PENDING", "OLDEST", "DEAD"], backlogs, "The outbox cannot be read."),
        table(
            ["REPLICA", "VERSION", "FEATURE LEVEL", "USES REDIS", "USES RABBITMQ", "STARTED"],
            replicas,
            "",
        ),
    ];
    if let Some(reindex) = status.get("reindex") {
        paragraphs.push(format!(
            "A reindex has read {} of {}.",
            reindex["done"],
            counted(&reindex["total"], "event")
        ));
    }
    if status["erasures"].as_u64() > Some(0) {
        paragraphs.push(format!("Erasing {}.", counted(&status["erasures"], "user")));
    }
    paragraphs.extend(fields(&status["outbox"]).filter_map(|(name, backlog)| {
        let error = cell(backlog.get("last_error")?);
        Some(format!("Warning: jobs of {name} have failed: {error}."))
    }));
    paragraphs.extend(rows(&status["warnings"]).map(|warning| format!("Warning: {}.", cell(warning))));
    paragraphs
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
