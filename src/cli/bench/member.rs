//! One connection of a run. It behaves as a real client does: it sends with a `client_id`, repeats a send
//! that was refused for now, drops resends, and acknowledges each frame of events.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;
use url::Url;

use super::{
    checker::{Checker, Stamp},
    scoreboard::Scoreboard,
    setup::Seat,
};
use crate::cli::client::{CONNECT_TIME_LIMIT, Socket, open_socket};

pub struct Member {
    pub seat: Seat,
    socket: Socket,
}

pub enum Pace {
    Silent,
    /// The next message goes when the last is complete.
    OneInFlight,
    Fixed {
        next: Instant,
        every: Duration,
    },
}

/// The fields that matter here, of any frame.
#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default, borrow)]
    items: Vec<Event<'a>>,
    message: Option<Text<'a>>,
    code: Option<&'a str>,
    retry_after: Option<u64>,
}

#[derive(Deserialize)]
struct Event<'a> {
    user_seq: u64,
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

/// A sender's messages that have no receipt. Only the first is on the wire, so a retry cannot be overtaken.
#[derive(Default)]
struct Outgoing {
    waiting: VecDeque<Stamp>,
    count: u64,
    retry_at: Option<Instant>,
}

impl Member {
    pub async fn connect(root: &Url, seat: Seat) -> Result<Self> {
        let hello = json!({"type": "hello", "token": seat.token, "device": "bench", "after": 1});
        let mut socket = open_socket(root, &hello).await?;
        let answer = timeout(CONNECT_TIME_LIMIT, socket.next()).await.context("no answer to hello")?;
        let answer = answer.context("the server closed a connection")??.into_text()?;
        ensure!(
            serde_json::from_str::<Frame>(&answer)?.kind == "ready",
            "the server refused a connection: {answer}"
        );
        Ok(Self { seat, socket })
    }

    /// Returns only with a fault.
    pub async fn run(mut self, mut pace: Pace, board: Arc<Scoreboard>) -> Result<Infallible> {
        let (mut checker, mut outgoing) = (Checker::new(board.shape.senders), Outgoing::default());
        let (conversation, place) = (self.seat.conversation, self.seat.place);
        if matches!(pace, Pace::OneInFlight) {
            board.completion(conversation, place).notify_one();
        }
        loop {
            let retry = async {
                sleep_until(outgoing.retry_at?).await;
                Some(())
            };
            tokio::select! {
                biased;
                due = pace.turn(&board, conversation, place) => if due < board.window.end {
                    outgoing.count += 1;
                    let stamp = Stamp { place, number: outgoing.count };
                    board.begin(conversation, stamp, due);
                    outgoing.waiting.push_back(stamp);
                    if outgoing.waiting.len() == 1 {
                        self.send_first(&outgoing).await?;
                    }
                },
                Some(()) = retry => {
                    outgoing.retry_at = None;
                    self.send_first(&outgoing).await?;
                }
                message = self.socket.next() => match message.context("the server closed a connection")?? {
                    Message::Text(text) => self.handle(&text, &mut checker, &mut outgoing, &board).await?,
                    Message::Close(frame) => bail!("the server closed a connection: {frame:?}"),
                    _ => {}
                },
            }
        }
    }

    async fn handle(
        &mut self,
        text: &str,
        checker: &mut Checker,
        outgoing: &mut Outgoing,
        board: &Scoreboard,
    ) -> Result<()> {
        let frame: Frame = serde_json::from_str(text).with_context(|| format!("unexpected frame: {text}"))?;
        match (frame.kind, frame.message, frame.retry_after) {
            ("events", ..) => {
                for Event { user_seq, data: Data { message } } in frame.items {
                    let stamp = Stamp::read(message.text)?;
                    if checker.admit(user_seq, message.seq, stamp)? {
                        board.arrived(self.seat.conversation, stamp, message.seq)?;
                    } else {
                        board.resent();
                    }
                }
                let ack = format!(r#"{{"type":"ack","user_seq":{}}}"#, checker.user_seq);
                self.socket.send(Message::text(ack)).await?;
            }
            ("sent", Some(message), _) => {
                let stamp = Stamp::read(message.text)?;
                ensure!(
                    outgoing.waiting.pop_front() == Some(stamp),
                    "REPEATED: a receipt that was not asked for"
                );
                board.answered(self.seat.conversation, stamp, message.seq)?;
                self.send_first(outgoing).await?;
            }
            ("error", _, Some(seconds)) => {
                board.retried(frame.code == Some("rate_limited"));
                outgoing.retry_at = Some(Instant::now() + Duration::from_secs(seconds));
            }
            ("error", ..) => bail!("the server refused a frame: {text}"),
            _ => {}
        }
        Ok(())
    }

    async fn send_first(&mut self, outgoing: &Outgoing) -> Result<()> {
        let Some(stamp) = outgoing.waiting.front() else { return Ok(()) };
        // Scattered like an app's random keys, which cost an index more than rising ones, yet the same on a retry.
        let client_id = stamp.number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let frame = format!(
            r#"{{"type":"send","ref":"{}","conversation_id":"{}","client_id":"{client_id:016x}","text":"{}"}}"#,
            stamp.number,
            self.seat.conversation_id,
            stamp.text()
        );
        Ok(self.socket.send(Message::text(frame)).await?)
    }
}

impl Pace {
    /// Resolves with the time that the next message's latency counts from.
    async fn turn(&mut self, board: &Scoreboard, conversation: usize, place: usize) -> Instant {
        match self {
            Self::Silent => std::future::pending().await,
            Self::OneInFlight => {
                board.completion(conversation, place).notified().await;
                Instant::now()
            }
            Self::Fixed { next, every } => {
                sleep_until(*next).await;
                std::mem::replace(next, *next + *every)
            }
        }
    }
}
