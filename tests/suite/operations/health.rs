//! Health, shutdown, logs, metrics, CORS and the OpenAPI document.

use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_shutdown_answers_what_it_took_closes_with_1012_and_leaves_no_lease_or_ack_behind() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let idle = server.user("idle").await;
    let mut socket = ann.hello(json!({"device": "phone", "after": 0})).await;
    let mut unnamed = ann.open().await;
    socket.event().await;

    let shut_down = async {
        // This also gives the long poll the time to arrive.
        assert!(idle.get("/v1/sync?after=0&wait=0.3").await.items().is_empty());
        let lock = server.store.hold("UPDATE conversation_heads SET last_seq = last_seq").await;
        for _ in 0..20 {
            socket.post(&chat, "r", json!({"text": "in flight"})).await;
        }
        socket.ack(1).await;
        server.signal(Signal::SIGTERM);
        assert_eq!(unnamed.closed().await.0, Some(1012));
        lock.rollback().await.unwrap();
        socket.closed().await
    };
    let (poll, (code, answers)) = tokio::join!(idle.get("/v1/sync?after=0&wait=60"), shut_down);
    assert!(poll.items().is_empty());
    assert_eq!((code, pluck(&answers, "/message/seq")), (Some(1012), Value::from_iter(2..22)));
    assert!(server.exited().await.success());

    for leftover in [
        "outbox WHERE state <> 3 OR lease_owner IS NOT NULL",
        "replicas",
        "leases",
        "devices WHERE acked <> 1",
    ] {
        assert_eq!(server.store.number(&format!("SELECT COUNT(*) FROM {leftover}")).await, 0, "{leftover}");
    }
}

#[tokio::test]
async fn during_its_notice_a_replica_is_not_ready_and_still_serves() {
    let server = Server::with(&[("SHUTDOWN__NOTICE_SECONDS", "600")]).await;
    let anyone = server.client("");
    anyone.get("/readyz").await.ok();
    server.signal(Signal::SIGTERM);
    eventually("readiness to fail", async || anyone.get("/readyz").await.status == 503).await;
    anyone.get("/healthz").await.ok();
    server.user("ann").await.group(&[]).await;
}

#[tokio::test]
async fn logs_are_json_with_the_trace_id_of_the_answer_and_hold_no_text_or_token() {
    let mut server = Server::with(&[("LOG__LEVEL", "debug")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    socket.post(&chat, "r", json!({"text": "confidential"})).await;
    socket.post(&chat, "r", json!({"confidential": 1})).await;
    let frames = [socket.frame().await, socket.frame().await];
    ann.say(&chat, "confidential").await;
    let refusal = ann.post("/v1/conversations", json!({"kind": "confidential"})).await.expect(400);
    let given = "0af7651916cd43dd8448eb211c80319c";
    let traced = ann
        .request(Method::GET, "/v1/users/x")
        .header("traceparent", format!("00-{given}-b7ad6b7169203331-01"));
    assert_eq!(Answer::of(traced).await.json["trace_id"], given);
    drop(socket);
    server.stop().await;

    let log = server.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for error in [&refusal, frames.iter().find(|frame| frame["type"] == "error").unwrap()] {
        assert!(
            lines
                .iter()
                .any(|line| line["trace_id"] == error["trace_id"] && line["code"] == "invalid_request")
        );
    }
    assert!(lines.iter().any(|line| line["status"] == 201 && line["span"]["trace_id"].is_string()));
    for secret in ["confidential", &ann.token, ADMIN_KEY, JWT_SECRET] {
        assert!(!log.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_second_address_takes_the_admin_routes_and_serves_metrics_without_a_key() {
    let server = Server::with(&[("ADMIN_LISTEN", "127.0.0.1:0")]).await;
    let system = server.system();
    let second = server.banner_address("  admin  ");
    for route in ["/admin/v1/status", "/metrics"] {
        system.get(route).await.refused(404, "not_found");
        system.at(second).get(route).await.ok();
    }
    let anyone = server.client("").at(second);
    anyone.get("/metrics").await.ok();
    anyone.get("/readyz").await.ok();
    anyone.get("/admin/v1/status").await.refused(401, "unauthenticated");
    system.at(second).get("/v1/users?id=a").await.refused(404, "not_found");
}

#[tokio::test]
async fn cors_covers_the_api_and_its_errors_for_the_listed_origins_only() {
    let server = Server::with(&[("CORS_ORIGINS", "https://app.example")]).await;
    let allowed = async |method, path, origin| {
        let request = server.client("").request(method, path).header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        let answer = Answer::of(request.header("access-control-request-headers", "authorization")).await;
        answer.headers.get("access-control-allow-origin").is_some_and(|value| value == origin)
    };
    assert!(allowed(Method::OPTIONS, "/v1/conversations", "https://app.example").await);
    for path in ["/v1/me", "/v1/users/ann/tokens", "/v1/nothing"] {
        assert!(allowed(Method::GET, path, "https://app.example").await, "{path}");
    }
    assert!(!allowed(Method::OPTIONS, "/v1/conversations", "https://other.example").await);
    assert!(!allowed(Method::GET, "/admin/v1/status", "https://app.example").await);
}

#[tokio::test]
async fn the_openapi_document_is_whole_and_each_route_in_it_is_served() {
    let server = Server::start().await;
    let anyone = server.client("");
    let answer = anyone.get("/openapi.json").await;
    let document = answer.ok();
    for reference in answer.text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(reference).is_some(), "{reference} is not defined");
    }
    let mut operations = 0;
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let request =
                anyone.request(method.to_uppercase().parse().unwrap(), &path.replace(['{', '}'], ""));
            let status = Answer::of(request).await.status;
            let open = operation["security"][0] == json!({});
            assert!(
                if open { matches!(status, 200 | 400) } else { status == 401 },
                "{method} {path}: {status}"
            );
            assert!(operation["summary"].is_string(), "{method} {path}");
            operations += 1;
        }
    }
    assert_eq!(operations, 95);
}
