//! The exported metrics are those in the manual, and users cannot create new label values.

use std::collections::BTreeSet;

use reqwest::Method;

use super::{FRESH_GAUGES, chat_once, read_shipped};
use crate::support::*;

async fn use_everything(server: &Server, round: usize) {
    let [ann, bo] = server.users([&format!("planted-a{round}"), &format!("planted-b{round}")]).await;
    chat_once(&ann, &bo).await;
    ann.get(&format!("/v1/conversations/planted-{round}")).await.no_conversation();
    for path in ["/v1/planted", "/planted"] {
        ann.get(&format!("{path}{round}")).await.expect(404);
    }
    Answer::of(ann.request(Method::from_bytes(format!("PLANTED{round}").as_bytes()).unwrap(), "/v1/me"))
        .await
        .expect(405);
    server.await_drained().await;
    server.metrics().await;
}

#[tokio::test]
async fn every_label_is_on_the_allowlist_and_more_users_make_no_more_series() {
    let server = Server::alone(&[FRESH_GAUGES, ("SEARCH__ENABLED", "true")]).await;
    let document = server.client("").get("/openapi.json").await.ok();
    use_everything(&server, 0).await;
    eventually("the gauges", async || {
        let series = Vec::from_iter(server.metrics().await.into_keys()).concat();
        series.contains("tidings_outbox_dead{") && series.contains("tidings_dependency_up{")
    })
    .await;
    let before = Vec::from_iter(server.metrics().await.into_keys());
    for round in 1..20 {
        use_everything(&server, round).await;
    }
    assert_eq!(Vec::from_iter(server.metrics().await.into_keys()), before);

    for labels in before.iter().filter_map(|series| series.strip_suffix("\"}")?.split_once('{')) {
        for (name, value) in labels.1.split("\",").map(|label| label.split_once("=\"").unwrap()) {
            let among = |values: &str| values.split(' ').any(|allowed| allowed == value);
            let allowed = match name {
                "destination" => {
                    among("push membership search webhook feed notify:apns notify:fcm notify:expo notify:web")
                }
                "dependency" => among("database redis rabbitmq opensearch files jwks apns fcm expo web"),
                "provider" => among("apns fcm expo web"),
                "reason" => among("refused overloaded unavailable internal rejected ack_overdue unreadable"),
                "limit" => among(
                    "writes appends reads conversation_rows change_rows memory downloads addresses logins usernames registrations slow_mode reports contact_requests",
                ),
                "state" => among("complete stopped interrupted"),
                "budget" => among("connections memory"),
                "kind" => among("read_mark amendment"),
                "outcome" => among(
                    "committed returned unanswered decoded undecoded allowed replaced refused failed accepted suppressed retried",
                ),
                "cause" => among("ttl age purge"),
                "action" => among("report close_report ban unban remove_reaction"),
                "by" => among("directory invite"),
                "change" => among("requested accepted"),
                "key" => among("admin"),
                "scope" => among("shared local"),
                "method" => among("GET POST PUT PATCH DELETE HEAD OPTIONS other"),
                "status" => among("1xx 2xx 3xx 4xx 5xx"),
                "route" => {
                    document["paths"].get(value).is_some() || among("none /openapi.json /v1/{*unknown}")
                }
                "le" => value.parse::<f64>().is_ok(),
                _ => false,
            };
            assert!(allowed, "{} has {name}={value}", labels.0);
        }
    }
}

#[tokio::test]
async fn the_manual_lists_each_metric_that_there_is() {
    let server = Server::alone(&[FRESH_GAUGES]).await;
    use_everything(&server, 0).await;
    let manual = read_shipped("docs/metrics.md");
    let names = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let mut listed: BTreeSet<_> =
        names.filter(|name| !name.starts_with("OTEL_")).map(str::to_owned).collect();
    if Profile::current() < Profile::Full {
        assert!(listed.remove("tidings_broker_ready") && listed.remove("tidings_broker_dead_letter_depth"));
    }
    if server.store.database_url().is_some() {
        assert!(listed.remove("tidings_disk_free_bytes"));
    }
    // This histogram has no sample until a window is full. `movement.rs` fills one.
    assert!(listed.remove("tidings_deliveries_window_duration_seconds"));
    // This one needs a push provider. `tests/push` reads it.
    assert!(listed.remove("tidings_notifications_request_duration_seconds"));
    // These two need a hook. `api/before_write.rs` reads them.
    assert!(
        listed.remove("tidings_before_write_duration_seconds")
            && listed.remove("tidings_before_write_breaker_open")
    );
    let ann = server.user("ann").await;
    let mut socket = ann.connect("phone").await;
    let channel = ann.create(json!({"kind": "channel"})).await;
    socket.event().await;
    ann.send(&channel, json!({"streaming": true})).await.expect(201);
    ann.post(&format!("{channel}/messages/2/append"), json!({"offset": 0, "text": "timed"})).await.ok();
    let exported = async || -> BTreeSet<_> {
        let text = server.system().get("/metrics").await.text;
        text.lines()
            .filter_map(|line| Some(line.strip_prefix("# TYPE ")?.split(' ').next()?.to_owned()))
            .collect()
    };
    eventually("the gauges", async || exported().await.len() >= listed.len()).await;
    assert_eq!(exported().await, listed);
}
