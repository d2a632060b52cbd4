//! A WebSocket client for tests.

use std::{collections::VecDeque, net::SocketAddr};

use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config, tungstenite::Message};

use super::{Conversation, Value, json, within};

pub struct Socket {
    pub ready: Value,
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// Events, other frames and signals are queued separately, so that a test can wait for one kind at a time.
    events: VecDeque<Value>,
    frames: VecDeque<Value>,
    signals: VecDeque<Value>,
}

impl Socket {
    pub(super) async fn open(address: SocketAddr) -> Self {
        let (stream, _) =
            connect_async_with_config(format!("ws://{address}/v1/ws"), None, true).await.unwrap();
        Self {
            ready: Value::Null,
            stream,
            events: VecDeque::new(),
            frames: VecDeque::new(),
            signals: VecDeque::new(),
        }
    }

    pub async fn send(&mut self, frame: Value) {
        self.send_raw(Message::text(frame.to_string())).await;
    }

    pub async fn send_raw(&mut self, message: Message) {
        self.stream.send(message).await.unwrap();
    }

    pub async fn repeat_until_answered(&mut self, message: Message) {
        let repeat = async {
            while self.frames.is_empty() {
                self.send_raw(message.clone()).await;
                tokio::task::yield_now().await;
                self.read().now_or_never();
            }
        };
        within("an answer", repeat).await;
    }

    /// Sends a message without waiting for its answer.
    pub async fn post(&mut self, chat: &Conversation, label: &str, mut body: Value) {
        (body["type"], body["ref"], body["conversation_id"]) = (json!("send"), json!(label), json!(chat.id));
        self.send(body).await;
    }

    /// Returns once the server has handled the ack.
    pub async fn ack(&mut self, user_seq: impl Into<Value>) {
        self.send(json!({"type": "ack", "user_seq": user_seq.into()})).await;
        self.round_trip().await;
    }

    /// Pings, and asserts that the socket is open and that no frame other than events or signals came before the pong.
    pub async fn round_trip(&mut self) {
        self.send(json!({"type": "ping"})).await;
        assert_eq!(self.frame().await, json!({"type": "pong"}));
    }

    /// The next frame that is neither `events` nor `signal`.
    pub async fn frame(&mut self) -> Value {
        self.next("a frame", |socket| &mut socket.frames).await
    }

    pub async fn event(&mut self) -> Value {
        self.next("an event", |socket| &mut socket.events).await
    }

    /// Whether an event has been read from the socket, and not yet taken by the test.
    pub fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    pub async fn signal(&mut self) -> Value {
        self.next("a signal", |socket| &mut socket.signals).await
    }

    /// The text of the next event, which must be a message.
    pub async fn text(&mut self) -> Value {
        self.event().await["data"]["message"]["text"].take()
    }

    pub async fn events(&mut self, count: usize) -> Vec<Value> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.event().await);
        }
        events
    }

    /// Returns the next `count` events without resends. It acknowledges them as it goes, and asserts their order.
    pub async fn follow(&mut self, count: usize) -> Vec<Value> {
        let mut seen = self.ready["after"].as_u64().unwrap();
        let mut events = Vec::new();
        while events.len() < count {
            let event = self.event().await;
            if event["user_seq"].as_u64().unwrap() > seen {
                seen += 1;
                assert_eq!(event["user_seq"], seen);
                events.push(event);
            }
            if self.events.is_empty() {
                self.send(json!({"type": "ack", "user_seq": seen})).await;
            }
        }
        events
    }

    /// Reads to the end. Returns the close code, if any, and the frames other than events that came before it.
    pub async fn closed(&mut self) -> (Option<u16>, Vec<Value>) {
        let code = within("the socket to close", async {
            loop {
                if let Err(code) = self.read().await {
                    return code;
                }
            }
        });
        (code.await, self.frames.drain(..).collect())
    }

    /// Asserts an `error` frame with `code`, and then a close with `close_code`.
    pub async fn refused(&mut self, close_code: u16, code: &str) {
        let (closed_with, frames) = self.closed().await;
        assert_eq!((closed_with, super::pluck(&frames, "/code")), (Some(close_code), json!([code])));
    }

    /// The timeout covers the whole wait, because the server's pings would keep resetting a timeout on each read.
    async fn next(&mut self, what: &str, queue: fn(&mut Self) -> &mut VecDeque<Value>) -> Value {
        let wait = async {
            loop {
                if let Some(item) = queue(self).pop_front() {
                    return item;
                }
                self.read()
                    .await
                    .unwrap_or_else(|code| panic!("closed with {code:?} while waiting for {what}"));
            }
        };
        within(what, wait).await
    }

    async fn read(&mut self) -> Result<(), Option<u16>> {
        match self.stream.next().await {
            Some(Ok(Message::Text(text))) => match serde_json::from_str::<Value>(&text).unwrap() {
                frame if frame["type"] == "events" => {
                    self.events.extend(frame["items"].as_array().unwrap().clone())
                }
                frame if frame["type"] == "signal" => self.signals.push_back(frame),
                frame => self.frames.push_back(frame),
            },
            Some(Ok(Message::Close(frame))) => {
                let _ = self.stream.flush().await;
                return Err(frame.map(|frame| frame.code.into()));
            }
            Some(Ok(_)) => {}
            Some(Err(_)) | None => return Err(None),
        }
        Ok(())
    }
}
