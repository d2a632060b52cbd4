//! A WebSocket that behaves as a real client's does: it sends with a `client_id`, drops resends, acknowledges
//! events once it has handled them, and resumes where it left off.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_tungstenite::tungstenite::{self, Message};
use url::Url;

use crate::{
    bench::{
        checker::{Checker, MessageTag},
        wire::{Received, Seat, Wire},
    },
    client::{CONNECT_TIME_LIMIT, Socket, connect_socket},
};

pub struct TidingsWire {
    socket: Socket,
    root: Url,
    token: String,
    device: &'static str,
    conversation_id: String,
    checker: Checker,
    ack_delay: Duration,
    /// When the next ack must be sent, if there are unacknowledged events.
    ack_due: Option<Instant>,
    /// After a reconnect, the `head` from the `ready` frame. It is cleared once the client has caught up to it.
    catching_up_to: Option<u64>,
}

/// The fields that the benchmark reads, from any type of frame.
#[derive(Deserialize)]
struct ReceivedFrame<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default, borrow)]
    items: Vec<ReceivedEvent<'a>>,
    message: Option<Text<'a>>,
    #[serde(rename = "ref")]
    number: Option<u64>,
    code: Option<&'a str>,
    retry_after: Option<u64>,
    head: Option<u64>,
}

#[derive(Deserialize)]
struct ReceivedEvent<'a> {
    user_seq: Option<u64>,
    #[serde(borrow)]
    data: Data<'a>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    message: Text<'a>,
}

#[derive(Deserialize)]
struct Text<'a> {
    seq: u64,
    text: &'a str,
}

enum Greeting {
    Ready(Box<Socket>, u64),
    Later(Duration, String),
}

async fn greet(root: &Url, token: &str, device: &str, after: Option<u64>) -> Result<Greeting> {
    let mut hello = json!({"type": "hello", "token": token, "device": device});
    after.inspect(|after| hello["after"] = json!(after));
    let mut socket = connect_socket(root, &hello).await?;
    let answer = timeout(CONNECT_TIME_LIMIT, socket.next()).await.context("no answer to hello")?;
    let answer = answer.context("the server closed a connection")??.into_text()?;
    let refusal = || format!("the server refused a connection: {answer}");
    match serde_json::from_str(&answer)? {
        ReceivedFrame { kind: "ready", head: Some(head), .. } => Ok(Greeting::Ready(Box::new(socket), head)),
        ReceivedFrame { retry_after: Some(seconds), .. } => {
            Ok(Greeting::Later(Duration::from_secs(seconds), refusal()))
        }
        _ => bail!(refusal()),
    }
}

impl TidingsWire {
    pub async fn open(root: &Url, seat: &Seat, device: &'static str, ack_delay: Duration) -> Result<Self> {
        match greet(root, &seat.login, device, None).await? {
            Greeting::Later(_, refusal) => bail!(refusal),
            Greeting::Ready(socket, head) => Ok(Self {
                socket: *socket,
                root: root.clone(),
                token: seat.login.clone(),
                device,
                conversation_id: seat.address.clone(),
                checker: Checker::new(head),
                ack_delay,
                ack_due: None,
                catching_up_to: None,
            }),
        }
    }

    fn hear(
        &mut self,
        packet: Option<tungstenite::Result<Message>>,
        heard: &mut Vec<Received>,
    ) -> Result<()> {
        let text = match packet.context("the server closed a connection")?? {
            Message::Text(text) => text,
            Message::Close(frame) => bail!("the server closed a connection: {frame:?}"),
            _ => return Ok(()),
        };
        match serde_json::from_str(&text).with_context(|| format!("unexpected frame: {text}"))? {
            ReceivedFrame { kind: "events", items, .. } => {
                for ReceivedEvent { user_seq, data: Data { message } } in items {
                    let stamp = MessageTag::read(message.text)?;
                    let seq = Some(message.seq);
                    let is_new = self.checker.admit(user_seq, seq, stamp)?;
                    heard.push(if is_new { Received::Message { stamp, seq } } else { Received::Resent });
                    if user_seq.is_some() {
                        self.ack_due.get_or_insert_with(|| Instant::now() + self.ack_delay);
                    }
                }
            }
            ReceivedFrame { kind: "sent", message: Some(Text { seq, text }), .. } => {
                heard.push(Received::Receipt { stamp: MessageTag::read(text)?, seq });
            }
            ReceivedFrame {
                kind: "error", number: Some(number), retry_after: Some(seconds), code, ..
            } => {
                let retry_after = Duration::from_secs(seconds);
                let rate_limited = code == Some("rate_limited");
                heard.push(Received::Refusal { number, retry_after, rate_limited });
            }
            ReceivedFrame { kind: "error", .. } => bail!("the server refused a frame: {text}"),
            _ => {}
        }
        Ok(())
    }
}

impl Wire for TidingsWire {
    async fn read(&mut self, heard: &mut Vec<Received>) -> Result<()> {
        if self.catching_up_to.take_if(|head| *head <= self.checker.user_seq).is_some() {
            heard.push(Received::CaughtUp);
            return Ok(());
        }
        let mut next = match self.ack_due {
            Some(due) => timeout_at(due, self.socket.next()).await.ok(),
            None => Some(self.socket.next().await),
        };
        while let Some(packet) = next {
            self.hear(packet, heard)?;
            next = self.socket.next().now_or_never();
        }
        Ok(())
    }

    async fn write(&mut self, stamps: &[MessageTag]) -> Result<()> {
        let acks = self.ack_due.take_if(|due| !stamps.is_empty() || *due <= Instant::now()).is_some();
        if acks {
            self.socket
                .feed(format!(r#"{{"type":"ack","user_seq":{}}}"#, self.checker.user_seq).into())
                .await?;
        }
        for stamp in stamps {
            // Scatter the ids like an app's random keys, which cost more to index than ascending ones. A retry gets the
            // same id.
            let client_id = stamp.number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let frame = format!(
                r#"{{"type":"send","ref":{},"conversation_id":"{}","client_id":"{client_id:016x}","text":"{}"}}"#,
                stamp.number,
                self.conversation_id,
                stamp.text()
            );
            self.socket.feed(frame.into()).await?;
        }
        if acks || !stamps.is_empty() {
            self.socket.flush().await?;
        }
        Ok(())
    }

    async fn reconnect_at(self, until: Instant) -> Result<(Self, u64)> {
        drop(self.socket);
        sleep_until(until).await;
        let mut refusals = 0;
        loop {
            match greet(&self.root, &self.token, self.device, Some(self.checker.user_seq)).await? {
                Greeting::Later(retry_after, _) => {
                    sleep(retry_after.mul_f64(rand::random_range(1.0..2.0))).await
                }
                Greeting::Ready(socket, head) => {
                    return Ok((Self { socket: *socket, catching_up_to: Some(head), ..self }, refusals));
                }
            }
            refusals += 1;
        }
    }
}
