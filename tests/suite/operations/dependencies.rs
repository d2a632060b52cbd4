//! A dependency that answers, but cannot do its work, is `down` in the status, the log and the metrics.

use crate::support::*;

const FRESH_GAUGES: (&str, &str) = ("METRICS__REFRESH_SECONDS", "0.05");

async fn assert_down(server: &Server, name: &str, cause: &str) {
    let series = format!("tidings_dependency_up{{dependency=\"{name}\"}}");
    eventually(cause, async || {
        let told = &server.status().await["dependencies"][name];
        told["state"] == "down"
            && told["error"].as_str().unwrap().contains(cause)
            && server.log().contains(cause)
            && server.metrics().await.get(&series) == Some(&0.0)
    })
    .await;
}

/// The rule that `docs/configuration.md` gives for Tidings' user.
fn documented_acl() -> Vec<&'static str> {
    let manual = include_str!("../../../docs/configuration.md");
    let (rule, _) = manual[manual.find("ACL SETUSER").unwrap()..].split_once("```").unwrap();
    rule.split_whitespace().collect()
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn the_documented_acl_is_enough_and_a_missing_command_or_a_full_redis_is_named() {
    let redis = Service::redis().await;
    let () = redis.ask(&documented_acl()).await;
    let url = format!("redis://tidings:PASSWORD@127.0.0.1:{}/1", redis.port);
    let mut pair = Pair::with(&[("REDIS_URL", &url), ("LIMITS__RATE", "true"), FRESH_GAUGES]).await;
    pair.assert_live().await;
    pair.first.await_dependency("redis", "up").await;
    assert_eq!(redis.ask::<fred::types::Value>(&["ACL", "LOG"]).await.array_len().unwrap_or(0), 0);

    let () = redis.ask(&["ACL", "SETUSER", "tidings", "-time"]).await;
    assert_down(&pair.first, "redis", "TIME").await;
    let () = redis.ask(&["ACL", "SETUSER", "tidings", "+time"]).await;
    pair.first.await_dependency("redis", "up").await;
    let () = redis.ask(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_down(&pair.first, "redis", "OOM").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_cluster_behind_a_plain_url_is_named() {
    let redis = Service::start("redis", |_| ["--cluster-enabled", "yes"].map(str::to_owned).into()).await;
    let () = redis.ask(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    eventually("the cluster", async || redis.ask::<String>(&["CLUSTER", "INFO"]).await.contains("state:ok"))
        .await;
    let server = Server::on(Store::sqlite(), &[("REDIS_URL", &redis.url()), FRESH_GAUGES]).await;
    assert_down(&server, "redis", "redis-cluster://").await;
}

/// A limit on the size of the server's files stands in for a full disk, which a test cannot make without root.
#[cfg(unix)]
#[tokio::test]
async fn a_database_that_cannot_grow_is_down_and_loses_nothing() {
    use std::os::unix::fs::PermissionsExt;
    let store = Store::sqlite();
    let limited = store.folder.path().join("limited");
    // `sh` writes the script, since a file that this process had open for writing could not be run at once.
    let script =
        format!("#!/bin/sh\ntrap '' XFSZ\nulimit -f 4096\nexec '{}'\n", env!("CARGO_BIN_EXE_tidings"));
    let mut write = tokio::process::Command::new("sh");
    finish(write.args(["-c", "printf %s \"$0\" >\"$1\"", &script]).arg(&limited)).await.unwrap();
    std::fs::set_permissions(&limited, PermissionsExt::from_mode(0o700)).unwrap();
    let mut server = Server::of_program(limited, store.clone(), &[FRESH_GAUGES]).await;
    let (ann, _, chat) = server.chatting().await;
    let mut acknowledged = 0;
    while ann.send(&chat, json!({"text": "x".repeat(16_000)})).await.status == 201 {
        acknowledged += 1;
    }
    assert_down(&server, "database", "disk is full").await;
    assert!(server.metric("tidings_disk_free_bytes").await > 0);

    server.kill().await;
    let server = Server::on(store, &[]).await;
    assert!(server.user("bo").await.history(&chat).await.len() >= acknowledged);
    server.await_dependency("database", "up").await;
}

#[tokio::test]
async fn a_backlog_that_cannot_be_counted_in_time_still_has_its_age() {
    let server = Server::alone(&[("METRICS__REFRESH_SECONDS", "600")]).await;
    eventually("the first gauges", async || {
        server.metrics().await.keys().any(|name| name.contains("outbox_dead"))
    })
    .await;
    let an_hour_ago = ((unix_time() - 3600.0) * 1000.0) as i64;
    let backlog = format!(
        "INSERT INTO outbox (job_id, commit_id, destination, state, events, attempts, due_at, created_at) \
         SELECT n + 1, 1, 'feed', 1, x'0100', 0, n, {an_hour_ago} FROM {}",
        Store::numbers(10_500)
    );
    server.store.execute(&backlog).await;
    assert_has(&server.status().await["outbox"]["feed"], json!({"pending": 10_500, "at_least": null}));
    let _slow = server.arm("outbox.before_count", Fault::Pause);
    let feed = server.status().await["outbox"]["feed"].take();
    assert_has(&feed, json!({"pending": 10_000, "at_least": true}));
    assert!(feed["oldest_seconds"].as_f64().unwrap() >= 3600.0);
}
