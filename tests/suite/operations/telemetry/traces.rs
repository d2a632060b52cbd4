//! What reaches an OTLP collector.

use std::sync::Arc;

use axum::{Router, body::Bytes, extract::Path, http::HeaderMap, routing::post};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::chat_once;
use crate::support::*;

const CALLER: &str = "b7ad6b7169203331";
const SEND: &str = "POST /v1/conversations/{c}/messages";

struct Export {
    signal: String,
    headers: HeaderMap,
    body: Bytes,
}

struct Collector {
    url: String,
    exports: Arc<Mutex<Vec<Export>>>,
    _task: AbortOnDropHandle<()>,
}

impl Collector {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let exports = Arc::new(Mutex::new(Vec::new()));
        let url = format!("http://{}", listener.local_addr().unwrap());
        let received = exports.clone();
        let receive =
            async move |Path(signal), headers, body| received.lock().push(Export { signal, headers, body });
        let serve = axum::serve(listener, Router::new().route("/v1/{signal}", post(receive)));
        Self { url, exports, _task: AbortOnDropHandle::new(tokio::spawn(async { serve.await.unwrap() })) }
    }

    /// Only what a request asks for is sampled.
    fn settings(&self) -> Vec<(&str, &str)> {
        vec![
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_TRACES_SAMPLER_ARG", "0"),
            ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ]
    }

    /// Each with its `replica`.
    fn spans(&self) -> Vec<Value> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut spans = Vec::new();
        for export in self.exports.lock().iter().filter(|export| export.signal == "traces") {
            for group in list(&serde_json::from_slice::<Value>(&export.body).unwrap()["resourceSpans"]) {
                let attributes = list(&group["resource"]["attributes"]);
                let instance =
                    attributes.iter().find(|attribute| attribute["key"] == "service.instance.id").unwrap();
                for mut span in list(&group["scopeSpans"]).iter().flat_map(|scope| list(&scope["spans"])) {
                    span["replica"] = instance["value"]["stringValue"].clone();
                    spans.push(span);
                }
            }
        }
        spans
    }

    /// Waits for the trace's span of this name, and gives the spans from the caller down to it.
    async fn path_to(&self, trace: &str, name: &str) -> Vec<Value> {
        let mut path = Vec::new();
        eventually(name, async || {
            let spans: Vec<_> = self.spans().into_iter().filter(|span| span["traceId"] == trace).collect();
            let parent = |child: &&Value| spans.iter().find(|span| span["spanId"] == child["parentSpanId"]);
            path = std::iter::successors(spans.iter().find(|span| span["name"] == name), parent)
                .cloned()
                .collect();
            path.reverse();
            path.first().is_some_and(|top| top["parentSpanId"] == CALLER)
        })
        .await;
        path
    }
}

fn trace_id(number: u8) -> String {
    format!("{number:032x}")
}

async fn say_traced(user: &Client, chat: &Conversation, trace: &str, flags: &str) {
    let request =
        user.request(Method::POST, &format!("{chat}/messages")).json(&json!({"text": "planted text"}));
    Answer::of(request.header("traceparent", format!("00-{trace}-{CALLER}-{flags}"))).await.expect(201);
}

#[tokio::test]
async fn a_sampled_request_is_followed_to_the_socket_and_no_other_is() {
    let collector = Collector::start().await;
    let mut server = Server::with(&collector.settings()).await;
    let [ann, bo] = server.users(["planted-ann", "planted-bo"]).await;
    let chat = server
        .system()
        .create(json!({"id": "planted-chat", "kind": "group", "owner": ann.id, "members": [bo.id]}))
        .await;
    server.await_drained().await;
    server.await_healthy().await;
    let mut phone = bo.connect("planted-device").await;
    for (trace, flags) in [(1, "00"), (2, "01")] {
        say_traced(&ann, &chat, &trace_id(trace), flags).await;
        phone.event().await;
    }

    let mut expected = vec![SEND, "commit", "publish", "job", "ledger", "socket"];
    expected.retain(|name| *name != "publish" || Profile::current() == Profile::Full);
    assert_eq!(pluck(&collector.path_to(&trace_id(2), "socket").await, "/name"), json!(expected));
    drop(phone);
    server.stop().await;
    assert_eq!(pluck(&collector.spans(), "/traceId"), json!(vec![trace_id(2); expected.len()]));
    for export in collector.exports.lock().iter() {
        let body = String::from_utf8_lossy(&export.body);
        assert!(["planted", "eyJ", ADMIN_KEY].iter().all(|secret| !body.contains(secret)));
    }
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn a_trace_crosses_the_broker_and_the_replicas() {
    let collector = Collector::start().await;
    let redis = service_url("REDIS_URL");
    let amqp = service_url("AMQP_URL");
    let pair =
        Pair::with(&[&collector.settings()[..], &[("REDIS_URL", &redis), ("AMQP_URL", &amqp)]].concat())
            .await;
    say_traced(&pair.ann, &pair.chat, &trace_id(1), "01").await;
    let path = collector.path_to(&trace_id(1), "socket").await;
    assert_eq!(pluck(&path, "/name"), json!([SEND, "commit", "publish", "job", "ledger", "socket"]));
    assert_eq!(path[0]["replica"], pair.first.status().await["replica"]);
    assert_eq!(path[5]["replica"], pair.second.status().await["replica"]);
}

#[tokio::test]
async fn a_batch_links_its_other_sends_and_a_job_from_the_table_keeps_its_trace() {
    let collector = Collector::start().await;
    let server = Server::alone(&collector.settings()).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let paused = server.arm("send.before_write", Fault::Pause);
    let traces = [1, 2].map(trace_id);
    let batch = async {
        paused.reached().await;
        let release = async {
            eventually("both to queue", async || server.metric("tidings_messages_accepted_total").await == 3)
                .await;
            drop(paused);
        };
        tokio::join!(
            say_traced(&ann, &chat, &traces[0], "01"),
            say_traced(&ann, &chat, &traces[1], "01"),
            release
        )
    };
    tokio::join!(ann.say(&chat, "in front"), batch);
    eventually("the commit", async || collector.spans().iter().any(|span| span["name"] == "commit")).await;
    let commit = collector.spans().into_iter().find(|span| span["name"] == "commit").unwrap();
    let mut reached =
        [commit["traceId"].as_str(), commit["links"][0]["traceId"].as_str()].map(Option::unwrap);
    reached.sort_unstable();
    assert_eq!(reached, traces);

    server.await_drained().await;
    server.store.execute("UPDATE outbox SET state = 1, due_at = 0").await;
    let jobs = || {
        collector
            .spans()
            .into_iter()
            .filter(|span| span["name"] == "job" && span["traceId"] == commit["traceId"])
    };
    eventually("both tries", async || jobs().count() == 2).await;
}

#[tokio::test]
async fn both_signals_go_as_protobuf_by_default_with_the_given_headers_and_are_flushed_at_a_stop() {
    let collector = Collector::start().await;
    let settings = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k"),
        ("OTEL_TRACES_SAMPLER", "always_on"),
        ("OTEL_SERVICE_NAME", "our-chat"),
    ];
    let mut server = Server::alone(&settings).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    socket.post(&chat, "r", json!({"text": "x"})).await;
    socket.frame().await;
    drop(socket);
    server.stop().await;
    for (signal, content) in [("traces", "commit"), ("metrics", "tidings.messages.persisted")] {
        let exports = collector.exports.lock();
        let has = |export: &Export, text| String::from_utf8_lossy(&export.body).contains(text);
        let export =
            exports.iter().find(|export| export.signal == signal && has(export, content)).expect(signal);
        assert!(export.headers["content-type"] == "application/x-protobuf" && export.headers["x-key"] == "k");
        assert!(has(export, "our-chat"));
    }
}

#[tokio::test]
async fn a_hung_collector_holds_nothing_up_and_a_bad_variable_is_named() {
    let collector = Collector::start().await;
    let link = Proxy::to(collector.url.trim_start_matches("http://")).await;
    link.freeze();
    let hung = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", link.address)),
        ("OTEL_TRACES_SAMPLER_ARG", "1"),
    ];
    let mut server = Server::alone(&[&collector.settings()[..], &hung].concat()).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    chat_once(&ann, &bo).await;
    server.stop().await;

    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "user:31337@collector"),
        ("OTEL_TRACES_SAMPLER_ARG", "5%"),
    ] {
        let server = Server::alone(&[&collector.settings()[..], &[(name, value)]].concat()).await;
        assert!(server.log().contains(&format!("{name} is ignored")) && !server.log().contains("31337"));
    }
}

#[tokio::test]
async fn each_try_of_a_webhook_is_a_span_in_its_messages_trace() {
    let (collector, hooks) = (Collector::start().await, Hooks::start().await);
    hooks.answer(|_| 503);
    let webhooks = json!([hooks.setting("app", &["message.created"])]).to_string();
    let server = Server::alone(&[&collector.settings()[..], &[("WEBHOOKS", &webhooks)]].concat()).await;
    let ann = server.user("ann").await;
    say_traced(&ann, &ann.group(&[]).await, &trace_id(1), "01").await;
    eventually("a first try", async || !hooks.requests().is_empty()).await;
    hooks.answer(|_| 204);
    eventually("a failed try and a good one", async || {
        let mut tries = collector.spans();
        tries.retain(|span| {
            span["traceId"] == trace_id(1) && span["attributes"].to_string().contains("webhook")
        });
        let failed = tries.iter().filter(|span| span["status"]["code"] == 2).count();
        failed > 0 && tries.len() == failed + 1
    })
    .await;
}
