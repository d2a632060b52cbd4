//! Snapshots of the public API. A change may add to them, but must not remove or reshape anything.

use std::fmt::Write;

use crate::support::*;

/// Replaces what differs from run to run.
fn steady(value: Value) -> Value {
    let field = |(name, value): (String, Value)| {
        let varies = ["after_id", "at", "epoch", "token", "trace_id", "url"].contains(&&*name)
            || name.ends_with("_at");
        let is_generated_id = name == "id" && value.as_str().is_some_and(|id| id.len() > 8);
        let value =
            if value.is_string() && (varies || is_generated_id) { json!("…") } else { steady(value) };
        (name, value)
    };
    match value {
        Value::Array(items) => items.into_iter().map(steady).collect(),
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        other => other,
    }
}

#[derive(Default)]
struct Transcript(String);

impl Transcript {
    fn note(&mut self, label: &str, value: Value) {
        writeln!(self.0, "{label} {}", steady(value)).unwrap();
    }

    async fn send(&mut self, socket: &mut Socket, frame: Value) {
        self.note("client", frame.clone());
        socket.send(frame).await;
    }

    async fn ask(&mut self, socket: &mut Socket, frame: Value) {
        self.send(socket, frame).await;
        self.note("server", socket.frame().await);
    }
}

#[tokio::test]
async fn the_openapi_document_is_unchanged() {
    let mut document = Server::start().await.client("").get("/openapi.json").await.ok();
    document["info"]["version"] = json!("…");
    insta::assert_snapshot!("openapi", format!("{document:#}"));
}

#[tokio::test]
async fn every_frame_is_unchanged() {
    let server = Server::alone(&[]).await;
    let mut said = Transcript::default();
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = server
        .system()
        .create(json!({"kind": "channel", "id": "news", "owner": "ann", "members": ["bo"]}))
        .await;
    let team = server.system().create(json!({"kind": "group", "id": "team", "members": ["ann", "bo"]})).await;
    let epoch = server.status().await["epoch"].take();
    let socket = &mut ann.open().await;
    let send =
        json!({"type": "send", "ref": "1", "conversation_id": chat.id, "text": "hi", "client_id": "k"});
    for frame in [
        json!({"type": "hello", "token": ann.token, "device": "phone", "after": 2, "epoch": epoch}),
        send.clone(),
        send,
        json!({"type": "send", "ref": "2", "conversation_id": "none", "text": "hi"}),
        json!({"type": "token", "token": ann.token}),
        json!({"type": "ack", "user_seq": 99}),
    ] {
        said.ask(socket, frame).await;
    }
    said.note("server", json!({"type": "events", "items": [socket.event().await]}));
    said.send(socket, json!({"type": "ack", "user_seq": 2})).await;
    said.send(socket, json!({"type": "watch", "users": ["bo"]})).await;
    said.ask(socket, json!({"type": "ping"})).await;

    let mut other = bo.connect("phone").await;
    let online = loop {
        let signal = socket.signal().await;
        if signal["data"]["online"] == true {
            break signal;
        }
    };
    said.note("server", online);
    said.send(
        &mut other,
        json!({"type": "signal", "conversation_id": team.id, "name": "typing", "data": {"on": true}}),
    )
    .await;
    said.note("server", socket.signal().await);
    bo.mark_read(&team, ann.say(&team, "read me").await["seq"].take()).await.expect(204);
    said.note("server", socket.signal().await);
    said.ask(socket, json!({"type": "read", "ref": "3", "conversation_id": team.id, "seq": 2})).await;
    insta::assert_snapshot!("frames", said.0);
}

#[tokio::test]
async fn every_type_of_event_is_unchanged() {
    let server = Server::start().await;
    let mut said = Transcript::default();
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat =
        server.system().create(json!({"kind": "group", "id": "team", "owner": "ann", "name": "Team"})).await;
    let mut socket = ann.connect("phone").await;
    said.note("event", ann.timeline().await.remove(0));
    ann.say(&chat, "root").await;
    let file = ann.upload(&chat, "a.txt", "text/plain", "a").await.expect(201);
    said.note("event", socket.event().await);
    let full = json!({
        "text": "hi", "client_id": "k", "metadata": {"n": 1}, "mentions": [bo.id], "attachments": [{"id": file["id"]}],
        "reply_to": 2, "thread": 2,
    });
    for (method, route, body) in [
        ("POST", "/members", json!({"users": [bo.id]})),
        ("POST", "/messages", full),
        ("PATCH", "/messages/4", json!({"text": "edited"})),
        ("PUT", "/messages/4/reactions/x", Value::Null),
        ("DELETE", "/messages/4/reactions/x", Value::Null),
        ("PUT", "/pins/4", Value::Null),
        ("DELETE", "/pins/4", Value::Null),
        ("DELETE", "/messages/4", Value::Null),
        ("PUT", "/read", json!({"seq": 4})),
        ("PATCH", "/settings", json!({"muted": true})),
        ("POST", "/hide", json!({"seqs": [2]})),
        ("POST", "/clear", json!({})),
        ("PATCH", "", json!({"name": "Renamed"})),
        ("PATCH", "/members/bo", json!({"role": "admin"})),
        ("DELETE", "/members/bo", Value::Null),
        ("DELETE", "", Value::Null),
    ] {
        let request = ann.request(method.parse().unwrap(), &format!("{chat}{route}"));
        let answer = Answer::of(if body.is_null() { request } else { request.json(&body) }).await;
        assert!(answer.status < 300, "{answer:?}");
        said.note("event", socket.event().await);
    }
    insta::assert_snapshot!("events", said.0);
}
