//! Exactly how the metrics change, in normal operation and when each dependency fails.

use std::collections::BTreeMap;

use url::Url;

use super::FRESH_GAUGES;
use crate::support::*;

/// Every counter of these families that moves must be expected to.
const FUNNEL: [&str; 4] = ["messages_", "deliveries_", "journal_", "outbox_deaths"];
const QUIET: [(&str, &str); 3] =
    [FRESH_GAUGES, ("PUSH__RESEND_SECONDS", "600"), ("OUTBOX__LEASE_SECONDS", "600")];
const STORED: [(&str, u64); 3] = [
    ("messages_accepted_total", 1),
    ("messages_persisted_total", 1),
    ("messages_persist_duration_seconds_count", 1),
];
const CONFIRMED: [(&str, u64); 1] = [("messages_broker_confirmed_total", 1)];
const FANNED_OUT: [(&str, u64); 1] = [("messages_fanned_out_total", 1)];
const PUSHED: [(&str, u64); 3] = [
    ("deliveries_recorded_total", 1),
    ("deliveries_delivered_total", 1),
    ("deliveries_push_duration_seconds_count", 1),
];

/// Ann writes to Bo's phone, and the funnel is watched.
struct Watch {
    server: Server,
    ann: Client,
    bo: Client,
    chat: Conversation,
    phone: Socket,
    last: BTreeMap<String, f64>,
}

impl Watch {
    async fn on(server: Server) -> Self {
        let [ann, bo] = server.users(["ann", "bo"]).await;
        let chat = ann.direct(&bo).await;
        server.await_drained().await;
        server.await_healthy().await;
        let phone = bo.connect("phone").await;
        Self { last: server.metrics().await, server, ann, bo, chat, phone }
    }

    /// Waits for this movement since the last call, and asserts that there was no other.
    async fn moved(&mut self, expected: &[&[(&str, u64)]]) {
        let mut wanted = BTreeMap::new();
        expected
            .concat()
            .into_iter()
            .for_each(|(series, by)| *wanted.entry(series.to_owned()).or_default() += by);
        let mut now = BTreeMap::new();
        let mut moved = BTreeMap::new();
        eventually(&format!("{wanted:?}"), async || {
            now = self.server.metrics().await;
            let changes = now.iter().filter_map(|(series, value)| {
                let by = (value - self.last.get(series).unwrap_or(&0.0)) as u64;
                let series = series.strip_prefix("tidings_")?;
                let is_count = series.contains("_total") || series.ends_with("_count");
                (by > 0 && is_count && FUNNEL.iter().any(|family| series.starts_with(family)))
                    .then(|| (series.to_owned(), by))
            });
            moved = changes.collect();
            wanted.iter().all(|(series, by)| moved.get(series) >= Some(by))
        })
        .await;
        assert_eq!(moved, wanted);
        self.last = now;
    }

    /// `None` is absent.
    async fn await_gauge(&self, series: &str, value: impl Into<Option<f64>>) {
        let series = format!("tidings_{series}");
        let value = value.into();
        eventually(&format!("{series} to be {value:?}"), async || {
            self.server.metrics().await.get(&series).copied() == value
        })
        .await;
    }

    async fn count(&self, series: &str) -> u64 {
        self.server.metric(&format!("tidings_{series}")).await
    }
}

#[tokio::test]
async fn each_stage_counts_a_message_once_whatever_is_repeated() {
    let mut watch = Watch::on(Server::alone(&QUIET).await).await;
    let ann = watch.ann.clone();
    let bo = watch.bo.clone();
    let chat = watch.chat.clone();
    let body = json!({"text": "x", "client_id": "k"});
    ann.send(&chat, body.clone()).await.expect(201);
    watch.phone.event().await;
    watch.moved(&[&STORED, &CONFIRMED, &FANNED_OUT, &PUSHED]).await;
    watch.await_gauge("ledger_entries", 1.0).await;
    watch.await_gauge("push_connections", 1.0).await;
    assert!(watch.server.metrics().await["tidings_ledger_oldest_age_seconds"] > 0.0);

    ann.send(&chat, body).await.ok();
    ann.send(&chat, json!({"text": "other", "client_id": "k"})).await.expect(409);
    watch.server.user("cy").await.send(&chat, json!({"text": "x"})).await.no_conversation();
    watch
        .moved(&[&[
            ("messages_accepted_total", 3),
            ("messages_duplicates_total", 1),
            ("messages_idempotency_conflicts_total", 1),
            (r#"messages_failed_total{reason="refused"}"#, 2),
        ]])
        .await;

    // The job again, a replay, and a new connection.
    watch.server.store.execute("UPDATE outbox SET state = 1, due_at = 0, lease_owner = 'gone'").await;
    watch.server.await_drained().await;
    assert_eq!(watch.count(r#"outbox_takeovers_total{destination="push"}"#).await, 2);
    watch.server.run(&format!("outbox replay --conversation={}", chat.id)).await.unwrap();
    watch.server.await_drained().await;
    watch.phone = bo.connect("phone").await;
    watch.phone.event().await;
    watch.moved(&[&[("deliveries_resent_total", 1)]]).await;
    watch.phone.ack(2).await;
    watch.moved(&[&[("deliveries_acked_total", 1), ("deliveries_ack_duration_seconds_count", 1)]]).await;
    watch.await_gauge("ledger_entries", 0.0).await;

    // A device that is away is no failure, and its catch-up has no latency. Its next hello is its ack.
    watch.phone = ann.open().await;
    watch.server.await_device("bo", "phone", "online", json!(false)).await;
    ann.say(&chat, "while away").await;
    watch.moved(&[&STORED, &CONFIRMED, &FANNED_OUT]).await;
    bo.connect("phone").await.event().await;
    watch.moved(&[&PUSHED[..2]]).await;
    bo.hello(json!({"device": "phone", "after": 3})).await;
    watch.moved(&[&[("deliveries_acked_total", 1)]]).await;
    assert_eq!(watch.count("outbox_fenced_total").await, 0);
}

#[tokio::test]
async fn a_device_that_never_acks_a_flood_and_a_cursor_from_the_future_are_each_counted() {
    let limits = [
        ("PUSH__ACK_SECONDS", "0.2"),
        ("LIMITS__RATE", "true"),
        ("LIMITS__WRITES_PER_SECOND", "1"),
        ("LIMITS__WRITES_BURST", "5"),
    ];
    let mut watch = Watch::on(Server::alone(&[&QUIET[..], &limits].concat()).await).await;
    watch.ann.say(&watch.chat, "x").await;
    watch.phone.closed().await;
    watch
        .moved(&[
            &STORED,
            &CONFIRMED,
            &FANNED_OUT,
            &PUSHED,
            &[(r#"deliveries_failed_total{reason="ack_overdue"}"#, 1)],
        ])
        .await;

    while watch.ann.send(&watch.chat, json!({})).await.status != 429 {}
    let scope = if Profile::current() >= Profile::Cluster { "shared" } else { "local" };
    assert_eq!(
        watch.count(&format!(r#"rate_limit_refusals_total{{limit="writes",scope="{scope}"}}"#)).await,
        1
    );

    watch.server.store.execute("UPDATE devices SET acked = 9").await;
    watch.bo.connect("phone").await;
    watch.moved(&[&[("journal_sequence_regressions_total", 1)]]).await;
}

#[tokio::test]
async fn a_stalled_worker_shows_in_its_gauges_and_its_late_result_is_fenced() {
    let mut watch = Watch::on(Server::alone(&QUIET).await).await;
    let working = watch.server.arm("job.after_work.push", Fault::Pause);
    for _ in 0..3 {
        watch.ann.say(&watch.chat, "x").await;
    }
    for (gauge, value) in [("consumer_unacked", 1.0), ("consumer_ready", 2.0), ("outbox_pending", 3.0)] {
        watch.await_gauge(&format!(r#"{gauge}{{destination="push"}}"#), value).await;
    }
    for gauge in ["consumer", "outbox"] {
        assert!(
            watch.server.metrics().await
                [&format!(r#"tidings_{gauge}_oldest_age_seconds{{destination="push"}}"#)]
                > 0.0
        );
    }
    watch.server.store.execute("UPDATE outbox SET due_at = 0, attempts = 5 WHERE state < 3").await;
    drop(working);
    watch.moved(&[&[&STORED[..], &CONFIRMED, &FANNED_OUT, &PUSHED].concat().repeat(3)]).await;
    assert_eq!(watch.count("outbox_fenced_total").await, 3);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn with_the_database_away_a_scrape_answers_and_its_gauges_are_absent() {
    let mut watch = Watch::on(Server::on(Store::mysql().await, &QUIET).await).await;
    let store = watch.server.store.clone();
    let pending = r#"outbox_pending{destination="push"}"#;
    watch.await_gauge(pending, 0.0).await;
    let outage = store.hang().await;
    watch.ann.send(&watch.chat, json!({"text": "x"})).await.refused(503, "unavailable");
    watch
        .moved(&[&[("messages_accepted_total", 1), (r#"messages_failed_total{reason="unavailable"}"#, 1)]])
        .await;
    watch.await_gauge(pending, None).await;
    watch.await_gauge(r#"dependency_up{dependency="database"}"#, 0.0).await;
    watch.await_gauge(r#"dependency_up{dependency="redis"}"#, None).await;
    assert!(watch.count(r#"dependency_failures_total{dependency="database"}"#).await > 0);
    drop(outage);
    watch.await_gauge(pending, 0.0).await;
}

/// A server whose way to the service at this variable's URL can be cut.
async fn through_a_link(variable: &str) -> (Watch, Proxy) {
    let mut url = Url::parse(&service_url(variable)).unwrap();
    let link = Proxy::to(format!("127.0.0.1:{}", url.port().unwrap())).await;
    url.set_port(Some(link.address.port())).unwrap();
    let settings = [&QUIET[..], &[(variable, url.as_str()), ("SEARCH__ENABLED", "true")]].concat();
    (Watch::on(Server::on(Store::sqlite(), &settings).await).await, link)
}

/// Cuts the link, and waits for the server to say so.
async fn cut(watch: &Watch, link: &Proxy, dependency: &str) {
    let failures = format!(r#"dependency_failures_total{{dependency="{dependency}"}}"#);
    let before = watch.count(&failures).await;
    // The first write to OpenSearch fails if it comes while the health check is still making the index.
    assert!(before == 0 || dependency == "opensearch");
    link.cut();
    watch.await_gauge(&format!(r#"dependency_up{{dependency="{dependency}"}}"#), 0.0).await;
    eventually("a failure to be counted", async || watch.count(&failures).await > before).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn with_redis_away_a_message_stops_before_its_fan_out_and_then_goes_on() {
    let (mut watch, link) = through_a_link("REDIS_URL").await;
    cut(&watch, &link, "redis").await;
    watch.ann.say(&watch.chat, "x").await;
    watch.await_gauge(r#"consumer_breaker_open{destination="push"}"#, 1.0).await;
    watch.await_gauge(r#"outbox_pending{destination="push"}"#, 1.0).await;
    watch.await_gauge("push_degraded", 1.0).await;
    assert!(watch.count(r#"outbox_retries_total{destination="push",reason="unavailable"}"#).await >= 3);
    assert_eq!(watch.count("membership_fallbacks_total").await, 1);
    watch.moved(&[&STORED, &CONFIRMED]).await;

    // The job and the replica's rejoin would race to deliver it.
    let job = watch.server.arm("job.before_work.push", Fault::Pause);
    job.reached().await;
    link.restore();
    watch.moved(&[&PUSHED, &[("deliveries_degraded_total", 1)]]).await;
    drop(job);
    watch.moved(&[&FANNED_OUT]).await;
    watch.await_gauge(r#"consumer_breaker_open{destination="push"}"#, 0.0).await;
    watch.await_gauge(r#"dependency_up{dependency="redis"}"#, 1.0).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn with_rabbitmq_away_a_message_stops_before_its_confirm_and_then_goes_round_it() {
    let (mut watch, link) = through_a_link("AMQP_URL").await;
    watch.await_gauge("broker_dead_letter_depth", 0.0).await;
    cut(&watch, &link, "rabbitmq").await;
    watch.ann.say(&watch.chat, "x").await;
    watch.await_gauge(r#"outbox_pending{destination="push"}"#, 1.0).await;
    watch.await_gauge("broker_dead_letter_depth", None).await;
    assert_eq!(watch.count(r#"outbox_overflows_total{destination="push"}"#).await, 1);
    watch.moved(&[&STORED]).await;

    link.restore();
    watch.moved(&[&FANNED_OUT, &PUSHED]).await;
    assert_eq!(watch.count(r#"outbox_claims_total{destination="push"}"#).await, 1);
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn with_opensearch_away_the_funnel_is_whole_and_only_search_waits() {
    let (mut watch, link) = through_a_link("OPENSEARCH_URL").await;
    cut(&watch, &link, "opensearch").await;
    watch.ann.say(&watch.chat, "x").await;
    watch.moved(&[&STORED, &CONFIRMED, &FANNED_OUT, &PUSHED]).await;
    watch.await_gauge(r#"consumer_breaker_open{destination="search"}"#, 1.0).await;
    watch.await_gauge(r#"outbox_pending{destination="search"}"#, 1.0).await;
    assert_eq!(watch.count("search_indexed_total").await, 0);

    link.restore();
    watch.await_gauge(r#"outbox_pending{destination="search"}"#, 0.0).await;
    assert_eq!(watch.count("search_indexed_total").await, 1);
    watch.moved(&[]).await;
}

#[tokio::test]
async fn an_event_behind_a_full_window_is_timed_without_the_wait_for_its_device() {
    let mut watch =
        Watch::on(Server::alone(&[&QUIET[..], &[("LIMITS__UNACKED_EVENTS", "1")]].concat()).await).await;
    for text in ["sent", "held"] {
        watch.ann.say(&watch.chat, text).await;
    }
    watch.server.await_drained().await;
    let first = watch.phone.event().await;
    let pushed =
        async |watch: &Watch| watch.server.metrics().await["tidings_deliveries_push_duration_seconds_sum"];
    eventually("the first to be timed", async || {
        watch.count("deliveries_push_duration_seconds_count").await == 1
    })
    .await;
    let before = pushed(&watch).await;
    watch.phone.ack(first["user_seq"].clone()).await;
    assert_eq!(watch.phone.text().await, "held");
    eventually("the second", async || watch.count("deliveries_push_duration_seconds_count").await == 2).await;
    assert_eq!(watch.count("deliveries_window_duration_seconds_count").await, 1);
    let whole = watch.server.metrics().await["tidings_deliveries_window_duration_seconds_sum"];
    assert!(pushed(&watch).await - before < whole);
}
