//! What an operator sees of a server: its admin API, its metrics and its commands.

use std::collections::BTreeMap;

use super::{ADMIN_KEY, Server, Value, binary, eventually, finish, json};

impl Server {
    /// One device as the admin API lists it, or null.
    pub async fn device(&self, user: &str, device: &str) -> Value {
        let devices = self.system().get(&format!("/admin/v1/users/{user}/devices")).await.items();
        devices.into_iter().find(|item| item["device"] == device).unwrap_or_default()
    }

    pub async fn await_device(&self, user: &str, device: &str, field: &str, value: Value) {
        let what = format!("{field} of {user}'s {device} to be {value}");
        eventually(&what, async || self.device(user, device).await[field] == value).await;
    }

    /// Waits until no job is pending, and asserts that none is dead.
    pub async fn await_drained(&self) {
        eventually("the outbox to drain", async || {
            let outbox = &self.status().await["outbox"];
            outbox.as_object().is_some_and(|lanes| lanes.values().all(|lane| lane["pending"] == 0))
        })
        .await;
        assert!(self.system().get("/admin/v1/outbox?state=dead").await.items().is_empty());
    }

    /// Waits until the messages and names from before an upgrade have been indexed again.
    pub async fn await_upgraded(&self) {
        let marks = "SELECT COUNT(*) FROM server_state WHERE name IN ('stale_terms', 'stale_names', 'stale_metadata', 'reindex')";
        eventually("the work after an upgrade", async || self.store.number(marks).await == 0).await;
    }

    pub async fn status(&self) -> Value {
        self.system().get("/admin/v1/status").await.ok()
    }

    /// Runs a full audit and returns its violations. Asserts that nothing was skipped.
    pub async fn audit(&self) -> Vec<Value> {
        let mut route = "/admin/v1/audit".to_owned();
        let mut violations = Vec::new();
        loop {
            let part = self.system().post(&route, json!({})).await.ok();
            assert_eq!(part["skipped"], json!({}));
            violations.extend(part["violations"].as_array().unwrap().clone());
            let Some(cursor) = part["next"].as_str() else { return violations };
            route = format!("/admin/v1/audit?cursor={cursor}");
        }
    }

    pub async fn await_dependency(&self, name: &str, state: &str) {
        let what = format!("{name} to be {state}");
        eventually(&what, async || self.status().await["dependencies"][name]["state"] == state).await;
    }

    /// Waits until the replica is not degraded: it has published its routes, and its jobs can be delivered.
    pub async fn await_healthy(&self) {
        eventually("delivery to be sound", async || self.status().await["degraded"] == false).await;
    }

    /// Each series as Prometheus writes it, summed over the replicas.
    pub async fn metrics(&self) -> BTreeMap<String, f64> {
        let addresses = self.addresses();
        let mut sums = BTreeMap::new();
        for address in addresses {
            let scrape = self.system().at(address).get("/metrics").await;
            scrape.ok();
            for (series, value) in scrape
                .text
                .lines()
                .filter(|line| !line.starts_with('#'))
                .filter_map(|line| line.rsplit_once(' '))
            {
                *sums.entry(series.to_owned()).or_default() += value.parse::<f64>().unwrap();
            }
        }
        sums
    }

    /// One series, or the sum of all that have this name.
    pub async fn metric(&self, name: &str) -> u64 {
        let mut metrics = self.metrics().await;
        metrics.retain(|series, _| series == name || series.starts_with(&format!("{name}{{")));
        assert!(!metrics.is_empty() || name.contains("_count"), "there is no {name}");
        metrics.values().sum::<f64>() as u64
    }

    /// Runs `tidings` with these arguments against this server.
    pub async fn run(&self, arguments: &str) -> Result<String, String> {
        finish(self.operator().args(arguments.split(' '))).await
    }

    /// `tidings`, set up to drive this server.
    pub fn operator(&self) -> tokio::process::Command {
        let mut command = binary();
        command.env("TIDINGS_ADMIN_KEY", ADMIN_KEY).env("TIDINGS_URL", format!("http://{}", self.address()));
        command
    }
}
