//! `tidings bench` counts correctly and reports failures clearly. Speed is not tested.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

async fn bench(server: &Server, arguments: &str) -> Result<String, String> {
    let mut command = server.store.command();
    command.args(["bench", "--url", &format!("http://{}", server.address())]);
    if !arguments.starts_with("mix") {
        command.args(["--conversations", "2"]);
    }
    finish(command.args(arguments.split(' ')).stderr(Stdio::piped())).await
}

async fn figures(server: &Server, arguments: &str) -> Value {
    serde_json::from_str(&bench(server, &format!("{arguments} --json --seconds 2")).await.unwrap()).unwrap()
}

async fn stored(server: &Server) -> i64 {
    server.store.number("SELECT COUNT(*) FROM events WHERE type = 1").await
}

#[tokio::test]
async fn each_workload_counts_what_the_database_holds() {
    let server = Server::start().await;
    let mut total = 0;
    let second_url = format!("direct --deaf 1 --warmup 0 --url http://{}", server.address());
    for (workload, expected) in [
        (&*second_url, json!({"connections": 5, "offered_per_second": null})),
        ("light --rate 20 --warmup 0", json!({"messages_checked": 40})),
        ("group --members 40 --warmup 0 --ack-ms 100", json!({"connections": 80})),
        ("channel --members 40 --warmup 0", json!({"workload": "channel"})),
        ("mix --users 20 --rate 20 --warmup 0", json!({"connections": 20, "conversations": 24})),
        ("storm --members 6 --warmup 1", json!({"messages_checked": 60})),
    ] {
        let figures = figures(&server, workload).await;
        assert_has(&figures, expected);
        assert_eq!(figures["catch_up_ms"].is_object(), workload.starts_with("storm"));
        total += figures["messages_checked"].as_i64().unwrap();
        assert_eq!(stored(&server).await, total, "{workload}");
    }
    assert_has(&figures(&server, "stream --members 2 --warmup 0").await, json!({"messages_checked": 80}));
    assert_eq!(
        server
            .store
            .number("SELECT CAST(SUM(LENGTH(text)) AS SIGNED) FROM events WHERE stream_state = 2")
            .await,
        80 * 8
    );
    let report = bench(&server, "light --seconds 2 --warmup 0").await.unwrap();
    assert!(report.contains("p50") && report.contains("none lost, repeated or out of order"), "{report}");
    if cfg!(target_os = "linux") {
        let report = bench(&server, "idle --seconds 1 --warmup 0").await.unwrap();
        assert!(report.contains("KiB a connection") && report.contains("\ndriver "), "{report}");
    }
}

#[tokio::test]
async fn the_mix_marks_reacts_and_reads_on_the_socket_and_over_http() {
    let server = Server::start().await;
    let changes =
        async |kind: &str| server.metric(&format!(r#"tidings_writer_changes_total{{kind="{kind}"}}"#)).await;
    for (transport, has_http_marks) in [("socket", false), ("http", true)] {
        let before = [changes("read_mark").await, changes("amendment").await];
        let mix = format!(
            "mix --users 10 --members 2 --rate 20 --warmup 1 --reactions 0.5 --reads 1 --marks-over {transport}"
        );
        let requests = figures(&server, &mix).await["requests"].take();
        for request in ["read_mark", "reaction", "list", "history"] {
            assert!(requests[request]["per_second"].as_f64() > Some(0.0), "{request} in {requests}");
        }
        assert!(changes("read_mark").await > before[0] && changes("amendment").await > before[1]);
        assert_eq!(server.metrics().await.keys().any(|series| series.contains("{c}/read")), has_http_marks);
    }
}

#[tokio::test]
async fn with_reconnect_a_run_outlasts_a_crash_and_still_counts_each_message_once() {
    let mut server = Server::alone(&[("LISTEN", &format!("127.0.0.1:{}", free_port()))]).await;
    let mut command = server.store.command();
    command.args(["bench", "--url", &format!("http://{}", server.address())]);
    command.args("direct --conversations 2 --reconnect --warmup 0 --seconds 4 --json".split(' '));
    let crash = async {
        eventually("some messages", async || stored(&server).await > 0).await;
        server.crash_and_restart().await;
    };
    let (report, ()) = tokio::join!(finish(command.stderr(Stdio::piped())), crash);
    let figures: Value = serde_json::from_str(&report.unwrap()).unwrap();
    assert_eq!(figures["messages_checked"], stored(&server).await);
}

#[tokio::test]
async fn at_a_fixed_rate_every_message_is_offered_once_and_is_delivered_or_refused() {
    let server = Server::alone(&[("DATABASE__SEND_QUEUE", "1")]).await;
    let figures = figures(&server, "direct --rate 2000 --warmup 0").await;
    let [checked, refused] =
        ["messages_checked", "sends_refused"].map(|name| figures[name].as_i64().unwrap());
    assert!(refused > 0 && checked + refused == 4000, "{figures}");
    assert_eq!(stored(&server).await, checked);
}

#[tokio::test]
async fn a_run_that_makes_no_sense_is_refused_before_it_makes_anything() {
    let server = Server::start().await;
    for (arguments, cause) in [
        ("direct --members 3", "--members is for"),
        ("idle --rate 5", "takes no --rate"),
        ("direct --marks 1", "are for mix"),
        ("mix --deaf 1", "mix takes no"),
        ("mix --reads 2", "from 0 to 1"),
        ("channel --reconnect", "is for direct and group"),
        ("direct --deaf 5", "4 users"),
        ("--process mysql", "mysql=1234"),
        ("--process mysql=0", "no such process"),
        ("--url ftp://127.0.0.1", "must start with http"),
    ] {
        let error = bench(&server, arguments).await.unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
    assert_eq!(server.store.number("SELECT COUNT(*) FROM users").await, 0);
}
