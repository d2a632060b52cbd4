//! Metrics, traces, and the rules and dashboard in `config/` that read them.

mod catalogue;
mod movement;
mod prometheus;
mod traces;

use crate::support::*;

const FRESH_GAUGES: (&str, &str) = ("METRICS__REFRESH_SECONDS", "0.05");

fn shipped(file: &str) -> String {
    format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))
}

fn read_shipped(file: &str) -> String {
    std::fs::read_to_string(shipped(file)).unwrap()
}

/// Takes one message from its send to its ack. All that it names has "planted" in it.
async fn chat_once(sender: &Client, reader: &Client) {
    let chat = sender.group(&[reader]).await;
    let mut socket = reader.connect("planted-device").await;
    sender.send(&chat, json!({"text": "planted text", "client_id": "planted-key"})).await.expect(201);
    let event = socket.event().await;
    socket.ack(event["user_seq"].clone()).await;
}
