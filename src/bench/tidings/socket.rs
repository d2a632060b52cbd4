//! A WebSocket that behaves as a real client's does: it sends with a `client_id`, drops resends, acknowledges
//! events once it has handled them, and resumes where it left off.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_tungstenite::tungstenite::{self, Message};
use url::Url;

use super::frames::{Event, Frame, Text};
use crate::{
    bench::{
        checker::{Checker, MessageTag},
        wire::{Received, Seat, Wire},
    },
    client::{CONNECT_TIME_LIMIT, Socket, connect_socket},
};

const RESET: &str = "LOST: the server reset a connection, so the database has lost commits";
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const RECONNECT_TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct TidingsWire {
    socket: Socket,
    root: Url,
    fallbacks: Arc<[Url]>,
    /// Whether the connection has been lost. The next write mends it.
    is_lost: bool,
    /// The sends to repeat on a new connection.
    unanswered: Vec<MessageTag>,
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

enum Greeting {
    Ready(Box<Socket>, u64),
    Later(Duration, String),
    Reset,
}

async fn greet(root: &Url, token: &str, device: &str, after: Option<u64>) -> Result<Greeting> {
    let mut hello = json!({"type": "hello", "token": token, "device": device});
    after.inspect(|after| hello["after"] = json!(after));
    let mut socket = connect_socket(root, &hello).await?;
    let answer = timeout(CONNECT_TIME_LIMIT, socket.next()).await.context("no answer to hello")?;
    let answer = answer.context("the server closed a connection")??.into_text()?;
    let refusal = || format!("the server refused a connection: {answer}");
    match serde_json::from_str(&answer)? {
        Frame { kind: "ready", reset: true, .. } if after.is_some() => Ok(Greeting::Reset),
        Frame { kind: "ready", head: Some(head), .. } => Ok(Greeting::Ready(Box::new(socket), head)),
        Frame { retry_after: Some(seconds), .. } => {
            Ok(Greeting::Later(Duration::from_secs(seconds), refusal()))
        }
        _ => bail!(refusal()),
    }
}

/// Connects a new device. Returns its socket and the head of its timeline.
pub async fn open_socket(root: &Url, token: &str, device: &str) -> Result<(Socket, u64)> {
    match greet(root, token, device, None).await? {
        Greeting::Ready(socket, head) => Ok((*socket, head)),
        Greeting::Later(_, refusal) => bail!(refusal),
        Greeting::Reset => bail!(RESET),
    }
}

impl TidingsWire {
    /// After a lost connection it tries the servers in `fallbacks`. With none, a lost connection fails the run.
    pub async fn open(
        root: &Url,
        fallbacks: Arc<[Url]>,
        seat: &Seat,
        device: &'static str,
        ack_delay: Duration,
    ) -> Result<Self> {
        let (socket, head) = open_socket(root, &seat.login, device).await?;
        Ok(Self {
            socket,
            root: root.clone(),
            fallbacks,
            is_lost: false,
            unanswered: Vec::new(),
            token: seat.login.clone(),
            device,
            conversation_id: seat.address.clone(),
            checker: Checker::new(head),
            ack_delay,
            ack_due: None,
            catching_up_to: None,
        })
    }

    fn lose_connection(&mut self, cause: anyhow::Error) -> Result<()> {
        self.is_lost = true;
        if self.fallbacks.is_empty() { Err(cause) } else { Ok(()) }
    }

    /// Connects to any of the servers, and resumes after the last event.
    async fn mend_connection(&mut self) -> Result<()> {
        let give_up_at = Instant::now() + RECONNECT_TIME_LIMIT;
        while Instant::now() < give_up_at {
            sleep(RECONNECT_PAUSE.mul_f64(rand::random())).await;
            let root = &self.fallbacks[rand::random_range(..self.fallbacks.len())];
            match greet(root, &self.token, self.device, Some(self.checker.user_seq)).await {
                Ok(Greeting::Ready(socket, _)) => {
                    (self.socket, self.is_lost) = (*socket, false);
                    return Ok(());
                }
                Ok(Greeting::Reset) => bail!(RESET),
                Ok(Greeting::Later(..)) | Err(_) => {}
            }
        }
        bail!("no server took a connection in {RECONNECT_TIME_LIMIT:?}")
    }

    async fn write_frames(&mut self, stamps: &[MessageTag]) -> Result<()> {
        let acks = self.ack_due.take_if(|due| !stamps.is_empty() || *due <= Instant::now()).is_some();
        if acks {
            self.socket
                .feed(format!(r#"{{"type":"ack","user_seq":{}}}"#, self.checker.user_seq).into())
                .await?;
        }
        for stamp in stamps {
            self.socket.feed(stamp.send_frame(&self.conversation_id).into()).await?;
        }
        if acks || !stamps.is_empty() {
            self.socket.flush().await?;
        }
        Ok(())
    }

    fn hear(
        &mut self,
        packet: Option<tungstenite::Result<Message>>,
        heard: &mut Vec<Received>,
    ) -> Result<()> {
        let text = match packet {
            Some(Ok(Message::Text(text))) => text,
            Some(Ok(Message::Close(_)) | Err(_)) | None => {
                return self.lose_connection(anyhow!("the server closed a connection: {packet:?}"));
            }
            Some(Ok(_)) => return Ok(()),
        };
        match serde_json::from_str(&text).with_context(|| format!("unexpected frame: {text}"))? {
            Frame { kind: "events", items, .. } => {
                for Event { user_seq, data, .. } in items {
                    let message = data.message.context("MANGLED: an event that is not a message")?;
                    let stamp = MessageTag::read(message.text)?;
                    let seq = Some(message.seq);
                    let is_new = self.checker.admit(user_seq, seq, stamp)?;
                    heard.push(if is_new { Received::Message { stamp, seq } } else { Received::Resent });
                    if user_seq.is_some() {
                        self.ack_due.get_or_insert_with(|| Instant::now() + self.ack_delay);
                    }
                }
            }
            Frame { kind: "sent", message: Some(Text { seq, text }), .. } => {
                let stamp = MessageTag::read(text)?;
                self.unanswered.retain(|sent| *sent != stamp);
                heard.push(Received::Receipt { stamp, seq });
            }
            Frame { kind: "error", number: Some(number), retry_after: Some(seconds), code, .. } => {
                let retry_after = Duration::from_secs(seconds);
                let rate_limited = code == Some("rate_limited");
                self.unanswered.retain(|sent| sent.number != number);
                heard.push(Received::Refusal { number, retry_after, rate_limited });
            }
            Frame { kind: "error", retry_after: Some(_), .. } => {
                return self.lose_connection(anyhow!("the server refused a frame: {text}"));
            }
            Frame { kind: "error", .. } => bail!("the server refused a frame: {text}"),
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
        while let Some(packet) = next.filter(|_| !self.is_lost) {
            self.hear(packet, heard)?;
            next = self.socket.next().now_or_never();
        }
        Ok(())
    }

    async fn write(&mut self, stamps: &[MessageTag]) -> Result<()> {
        if !self.fallbacks.is_empty() {
            self.unanswered.extend(stamps);
        }
        if !self.is_lost {
            self.write_frames(stamps).await.or_else(|cause| self.lose_connection(cause))?;
        }
        while self.is_lost {
            self.mend_connection().await?;
            self.write_frames(&self.unanswered.clone()).await.or_else(|cause| self.lose_connection(cause))?;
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
                Greeting::Reset => bail!(RESET),
                Greeting::Ready(socket, head) => {
                    return Ok((Self { socket: *socket, catching_up_to: Some(head), ..self }, refusals));
                }
            }
            refusals += 1;
        }
    }
}
