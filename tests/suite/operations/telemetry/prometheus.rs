//! The rules and the dashboard, under real Prometheus and promtool.

use std::collections::BTreeSet;

use tokio::process::Command;
use url::form_urlencoded::byte_serialize;

use super::{FRESH_GAUGES, chat_once, read_shipped, shipped};
use crate::support::*;

async fn promtool(arguments: &[&str]) {
    let prefix =
        finish(Command::new(shipped("scripts/service")).args(["prefix", "prometheus"])).await.unwrap();
    let mut promtool = Command::new(format!("{}/bin/promtool", prefix.trim()));
    finish(promtool.current_dir(shipped("config/prometheus")).args(arguments))
        .await
        .unwrap_or_else(|error| panic!("{error}"));
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn promtool_sees_every_alert_silent_firing_and_recovered() {
    promtool(&["check", "config", "prometheus.yml"]).await;
    promtool(&["test", "rules", "alerts.test.yml"]).await;
}

#[test]
fn every_alert_has_its_test_and_its_entry_in_the_runbook() {
    let [alerts, recording, tests] = ["alerts", "recording", "alerts.test"]
        .map(|file| read_shipped(&format!("config/prometheus/{file}.yml")));
    let runbook = read_shipped("docs/runbook.md");
    let slos: BTreeSet<_> =
        recording.split("{ slo: ").skip(1).filter_map(|rest| rest.split([',', ' ']).next()).collect();
    assert_eq!(slos.len(), 5);
    for alert in alerts.split("- alert: ").skip(1) {
        let name = alert.lines().next().unwrap();
        assert!(
            tests.contains(&format!("- labels: 'ALERTS{{alertname=\"{name}\"")),
            "{name} is never seen to fire"
        );
        let anchor = alert.split_once("/runbook.md#").unwrap().1.split('\'').next().unwrap();
        for anchor in slos.iter().map(|slo| anchor.replace("{{ $labels.slo }}", slo)) {
            let is_it =
                |entry: &&str| entry.lines().next().unwrap().to_lowercase().replace(' ', "-") == anchor;
            let entry =
                runbook.split("\n## ").find(is_it).unwrap_or_else(|| panic!("the runbook has no {anchor}"));
            assert!(
                [name, "**Impact.**", "**First check.**", "**Remedy.**"]
                    .iter()
                    .all(|part| entry.contains(part)),
                "{anchor}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL, Redis, RabbitMQ and Prometheus"]
async fn prometheus_runs_every_query_on_two_replicas_and_alerts_while_redis_is_stopped() {
    let mut redis = Service::redis().await;
    let hook = CheckHook::start().await;
    let [hook_url, hook_secret, _] = hook.settings();
    let settings = [
        (hook_url.0, &*hook_url.1),
        (hook_secret.0, &hook_secret.1),
        FRESH_GAUGES,
        ("REDIS_URL", &redis.url()),
        ("AMQP_URL", &service_url("AMQP_URL")),
        ("ADMIN_LISTEN", "127.0.0.1:0"),
    ];
    let (first, second) = Server::two(&settings).await;
    let targets = [&first, &second].map(|replica| replica.banner_address("  admin  "));
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s", "external_labels": {"tidings_docs": "https://docs.example"}},
        "rule_files": [shipped("config/prometheus/recording.yml"), shipped("config/prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "tidings", "static_configs": [{"targets": targets}]}],
    });
    let file = first.store.folder.path().join("prometheus.yml");
    std::fs::write(&file, config.to_string()).unwrap();
    let prometheus =
        Service::start("prometheus", |_| vec![format!("--config.file={}", file.display())]).await;
    let api = first.client("").at(([127, 0, 0, 1], prometheus.port).into());
    let ask = async |path: &str| api.get(&format!("/api/v1/{path}")).await.ok()["data"].take();
    let query = async |query: &str| {
        ask(&format!("query?query={}", String::from_iter(byte_serialize(query.as_bytes())))).await["result"]
            .take()
    };

    let (ann, bo) = (first.user("ann").await, second.user("bo").await);
    let mut reader = ann.connect("reader").await;
    let channel = ann.create(json!({"kind": "channel"})).await;
    reader.event().await;
    ann.say(&channel, "timed").await;
    assert_eq!(reader.text().await, "timed");
    drop(reader);
    eventually("every objective to have a ratio", async || {
        chat_once(&ann, &bo).await;
        first.system().get("/v1/users").await.ok();
        query("tidings:slo_budget_left:ratio_30d <= 1").await.as_array().unwrap().len() == 5
            && query("tidings:stage_success:ratio_5m > 0").await.as_array().unwrap().len() == 5
    })
    .await;
    let groups = ask("rules").await["groups"].take();
    let rules: Vec<_> =
        groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap()).collect();
    assert!(rules.iter().all(|rule| rule["health"] != "err"), "{groups}");
    let dashboard: Value = serde_json::from_str(&read_shipped("config/grafana/tidings.json")).unwrap();
    let charted = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let charted: Vec<_> =
        charted.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect();
    for expression in &charted {
        eventually(expression, async || query(expression).await != json!([])).await;
    }
    let names = ask("label/__name__/values").await;
    for expression in
        charted.iter().map(String::as_str).chain(rules.iter().map(|rule| rule["query"].as_str().unwrap()))
    {
        let words = expression.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
        for name in words
            .filter(|word| ["tidings_", "tidings:", "process_"].iter().any(|start| word.starts_with(start)))
        {
            let is_only_on_sqlite = name == "tidings_disk_free_bytes";
            assert!(
                is_only_on_sqlite || names.as_array().unwrap().contains(&json!(name)),
                "there is no {name}"
            );
        }
    }

    let firing = async || {
        let mut alerts = ask("alerts").await["alerts"].as_array().unwrap().clone();
        alerts.retain(|alert| {
            alert["state"] == "firing" && alert["labels"]["alertname"] == "TidingsDependencyDown"
        });
        alerts
    };
    assert!(firing().await.is_empty());
    redis.kill().await;
    eventually("the alert", async || !firing().await.is_empty()).await;
    let annotations = json!({"summary": "2 replicas cannot use redis; `tidings status` has the cause", "runbook_url": "https://docs.example/runbook.md#dependency-down"});
    assert_has(
        &json!(firing().await),
        json!([{"labels": {"stage": "push", "dependency": "redis"}, "annotations": annotations}]),
    );
    redis.start_empty().await;
    eventually("it to resolve", async || firing().await.is_empty()).await;
}
