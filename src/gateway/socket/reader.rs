//! Handles a signed-in client's frames, and closes the socket when its token expires or it misses two heartbeats.

use std::{pin::pin, time::Duration};

use axum::extract::ws::{Message as Packet, WebSocket};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{FuturesOrdered, FuturesUnordered, SplitStream},
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    close::Close,
    frames::{ClientFrame, FrameRef, Incoming, ServerFrame},
    services::SocketServices,
    woken::when_woken,
};
use crate::{
    before_write::{Turn, WriteOrder},
    gateway::connection::Connection,
    identity::{SignedIn, TokenStamp},
    inbox::ReadMark,
    messages::Draft,
    model::{Caller, ConversationId, Error, Result, Timestamp},
    presence::{Signal, Watchlist},
    push::SessionHandle,
    telemetry::{fail_if, root_span},
};

/// With this many sends and read marks unanswered, the reader stops reading, so that TCP backpressure slows the client.
const WRITES_IN_FLIGHT_MAX: usize = 256;
/// After refusing a frame for overload, the reader pauses for this long and then reads for at least `READ_AFTER_PAUSE`.
/// The frames that came meanwhile are read and answered together, and those system calls are most of a refusal's cost.
const OVERLOAD_PAUSE: Duration = Duration::from_millis(50);
const READ_AFTER_PAUSE: Duration = Duration::from_millis(10);
/// A frame that does no work costs one extra token for each this many bytes. Other messages pay the same rate for the
/// headers of their fragments.
const BYTES_PER_TOKEN: usize = 4 << 10;
/// The header size of a client's ping or pong.
const CONTROL_HEADER_BYTES: usize = 6;

pub struct SocketReader<'a> {
    services: &'a SocketServices,
    connection: &'a Connection,
    signed_in: SignedIn,
    pass: &'a Mutex<TokenStamp>,
    session: SessionHandle,
    watchlist: Watchlist,
    queue: &'a mpsc::Sender<String>,
    /// The answers to sends, in the order of the sends.
    answers: FuturesOrdered<BoxFuture<'static, String>>,
    /// The answers to read marks and signals. A signal, or a mark without a `ref`, is answered only if it fails.
    unordered_answers: FuturesUnordered<BoxFuture<'static, Option<String>>>,
    send_order: WriteOrder,
    signal_order: WriteOrder,
    may_pause_at: Instant,
}

impl<'a> SocketReader<'a> {
    pub fn new(
        services: &'a SocketServices,
        connection: &'a Connection,
        signed_in: SignedIn,
        pass: &'a Mutex<TokenStamp>,
        session: SessionHandle,
        queue: &'a mpsc::Sender<String>,
    ) -> Self {
        let watchlist = Watchlist { tracker: services.presence.clone(), mailbox: session.mailbox.clone() };
        Self {
            services,
            connection,
            signed_in,
            pass,
            session,
            watchlist,
            queue,
            answers: FuturesOrdered::new(),
            unordered_answers: FuturesUnordered::new(),
            send_order: WriteOrder::default(),
            signal_order: WriteOrder::default(),
            may_pause_at: Instant::now(),
        }
    }

    pub async fn run(&mut self, stream: &mut SplitStream<WebSocket>) -> Close {
        let close = self.read(stream).await;
        if !matches!(close, Close::Gone) {
            // Sends that were accepted are answered before the socket closes.
            while let Some(answer) = self.answers.next().await {
                self.reply(answer).await;
            }
        }
        // Marks are awaited even if the client has gone, since the other members are told only then.
        while let Some(answer) = self.unordered_answers.next().await {
            self.reply_if_any(answer).await;
        }
        close
    }

    async fn read(&mut self, stream: &mut SplitStream<WebSocket>) -> Close {
        let mut heard = Instant::now();
        // One timer covers both token expiry and silence, and is not reset for every frame.
        let mut alarm = pin!(sleep_until(heard));
        // A child token has its own lock; every socket polling the parent would contend for one.
        let closing = pin!(self.services.lifecycle.closing.child_token().cancelled_owned());
        let mut closing = when_woken(closing);
        loop {
            tokio::select! {
                biased;
                () = &mut closing => return Close::ShuttingDown,
                () = &mut alarm => match self.next_alarm(heard) {
                    Ok(at) => alarm.as_mut().reset(at),
                    Err(close) => return close,
                },
                Some(answer) = self.answers.next(), if !self.answers.is_empty() => {
                    // Reading may have been paused for pending sends, which must not count as silence from the client.
                    heard = Instant::now();
                    self.reply(answer).await;
                    self.send_order.count_answer();
                }
                Some(answer) = self.unordered_answers.next(), if !self.unordered_answers.is_empty() => {
                    self.reply_if_any(answer).await;
                }
                packet = stream.next(), if self.answers.len() + self.unordered_answers.len() < WRITES_IN_FLIGHT_MAX => {
                    heard = Instant::now();
                    let (payload, read) = self.count_input(&packet);
                    let did_work = match Incoming::parse(packet, |id| self.services.sender.admit(id)) {
                        Incoming::Frame(label, Ok(ClientFrame::Token(token))) => {
                            if let Err(close) = Box::pin(self.renew(label, &token)).await {
                                return close;
                            }
                            alarm.as_mut().reset(heard);
                            false
                        }
                        Incoming::Frame(label, request) => self.handle(label, request).await,
                        // Each heartbeat's pong postpones the timer, so that the timer never wakes a healthy idle
                        // connection.
                        Incoming::Control => match self.next_alarm(heard) {
                            Ok(at) => {
                                alarm.as_mut().reset(at);
                                false
                            }
                            Err(close) => return close,
                        },
                        Incoming::End(close) => return close,
                    };
                    let wasted = if did_work { read.saturating_sub(payload) } else { read };
                    if let cost @ 1.. = usize::from(!did_work) + wasted / BYTES_PER_TOKEN {
                        self.pace(cost).await;
                        heard = Instant::now();
                    }
                }
            }
        }
    }

    /// Tells the connection that a packet has left its read buffer. Returns the payload size and the number of bytes
    /// that were read for the packet.
    fn count_input(&self, packet: &Option<Result<Packet, axum::Error>>) -> (usize, usize) {
        let bytes = match packet {
            Some(Ok(Packet::Ping(payload) | Packet::Pong(payload))) => {
                self.connection.discount_input(CONTROL_HEADER_BYTES + payload.len());
                return (payload.len(), payload.len());
            }
            Some(Ok(Packet::Text(text))) => text.len(),
            Some(Ok(Packet::Binary(bytes))) => bytes.len(),
            _ => 0,
        };
        (bytes, self.connection.finish_input())
    }

    /// Charges for frames that no other limit counts. While the user is over the limit, reading pauses, so that TCP
    /// backpressure slows the client.
    async fn pace(&mut self, cost: usize) {
        let debt = self.services.rates.idle_frames.charge(self.signed_in.user.key.0, cost);
        if !debt.is_zero() {
            Box::pin(sleep(debt)).await;
        }
    }

    /// Returns when to next check for token expiry and client silence, or the close reason if either has happened.
    fn next_alarm(&self, heard: Instant) -> Result<Instant, Close> {
        let patience = Duration::from_secs(2 * self.services.settings.push.heartbeat_seconds.get() as u64);
        let token_left = self.signed_in.expires_at.since(Timestamp::now());
        if token_left.is_zero() {
            Err(Error::TokenExpired.into())
        } else if heard.elapsed() >= patience {
            Err(Close::TooSlow("silent for two heartbeats"))
        } else {
            Ok((heard + patience).min(Instant::now() + token_left.min(patience)))
        }
    }

    /// Handles one frame. Returns whether it did work that another limit already covers.
    async fn handle(&mut self, label: FrameRef, request: Result<ClientFrame>) -> bool {
        let services = self.services;
        let user = &self.signed_in.user;
        let outcome = match request {
            Ok(ClientFrame::Send { conversation, draft }) => {
                self.submit(label.clone(), conversation, draft).map(|()| true)
            }
            Ok(ClientFrame::Read { conversation, mark }) => {
                self.mark_read(label.clone(), conversation, mark).map(|()| true)
            }
            Ok(ClientFrame::Ack(through)) => self.session.ack(through),
            Ok(ClientFrame::Signal { conversation, signal }) => {
                Box::pin(self.signal(label.clone(), conversation, signal)).await.map(|()| true)
            }
            Ok(ClientFrame::Watch(users)) => {
                let watchlist = &self.watchlist;
                let watch = async {
                    services
                        .rates
                        .writes
                        .spend(user.key.0, 1)
                        .and_then(|()| services.rates.reads.rate.spend(user.key.0, 1))?;
                    services.rates.reads.with_permit(user.key.0, watchlist.replace(user.clone(), users)).await
                };
                Box::pin(watch).await.map(|()| true)
            }
            Ok(ClientFrame::State { active }) => {
                self.session.is_active = active;
                return false;
            }
            Ok(ClientFrame::Ping) => {
                self.reply(ServerFrame::Pong.to(label)).await;
                return false;
            }
            Ok(_) => Err(Error::invalid("this connection has already said hello")),
            Err(error) => Err(error),
        };
        match outcome {
            Ok(did_work) => did_work,
            Err(error) => {
                self.reply(ServerFrame::error(&error).to(label)).await;
                if error.is_outage() && Instant::now() >= self.may_pause_at {
                    Box::pin(sleep(OVERLOAD_PAUSE)).await;
                    self.may_pause_at = Instant::now() + READ_AFTER_PAUSE;
                }
                // A frame that failed because of an outage is not charged to the client.
                error.is_outage()
            }
        }
    }

    fn submit(&mut self, label: FrameRef, conversation: ConversationId, draft: Draft) -> Result<()> {
        let user = &self.signed_in.user;
        self.services.rates.writes.spend(user.key.0, 1)?;
        let span = root_span!("send", None);
        let receipt = span.in_scope(|| {
            self.services.sender.submit(Caller::User(user.clone()), conversation, draft, &mut self.send_order)
        })?;
        let answer = receipt.map(move |receipt| {
            // An exported span ends at its last exit.
            let _entered = span.enter();
            fail_if(&span, receipt.as_ref().is_err_and(Error::is_outage));
            match receipt {
                Ok(receipt) => {
                    ServerFrame::Sent { message: &receipt.message, duplicate: receipt.duplicate }.to(label)
                }
                Err(error) => ServerFrame::error(&error).to(label),
            }
        });
        self.answers.push_back(answer.boxed());
        Ok(())
    }

    fn mark_read(&mut self, label: FrameRef, conversation: ConversationId, mark: ReadMark) -> Result<()> {
        let user = &self.signed_in.user;
        self.services.rates.writes.spend(user.key.0, 1)?;
        let marked = self.services.read_marks.submit(Caller::User(user.clone()), conversation, mark)?;
        let answer = marked.map(move |marked| match marked {
            Ok(()) => label.is_some().then(|| ServerFrame::Marked.to(label)),
            Err(error) => Some(ServerFrame::error(&error).to(label)),
        });
        self.unordered_answers.push(answer.boxed());
        Ok(())
    }

    /// Sends a signal after this client's earlier ones. One that waits for the before-write hook does so in a task, so
    /// that it does not hold up the client's other frames.
    async fn signal(&mut self, label: FrameRef, conversation: ConversationId, signal: Signal) -> Result<()> {
        let caller = Caller::User(self.signed_in.user.clone());
        self.services.rates.writes.spend(caller.key().0, 1)?;
        let signals = self.services.signals.clone();
        if !signals.may_wait() {
            return signals.send(&caller, &conversation, signal, Turn::default()).await;
        }
        let turn = self.signal_order.next_turn(&conversation);
        let sent = tokio::spawn(async move { signals.send(&caller, &conversation, signal, turn).await });
        let answer = sent.map(move |sent| {
            Some(ServerFrame::error(&sent.map_err(Error::fault).flatten().err()?).to(label))
        });
        self.unordered_answers.push(answer.boxed());
        Ok(())
    }

    /// Replaces the connection's token. A refused token closes the connection. An outage does not, because the old
    /// token is still valid.
    async fn renew(&mut self, label: FrameRef, token: &str) -> Result<(), Close> {
        let reply = match self.services.identity.sign_in(token).await {
            Ok(renewed) if renewed.user == self.signed_in.user => {
                (*self.pass.lock(), self.signed_in) = (renewed.pass.clone(), renewed);
                ServerFrame::Renewed { expires_at: self.signed_in.expires_at }
            }
            Ok(_) => return Err(Error::Unauthenticated("the new token is another user's".to_owned()).into()),
            Err(error) if error.is_outage() => ServerFrame::error(&error),
            Err(error) => return Err(error.into()),
        };
        self.reply(reply.to(label)).await;
        Ok(())
    }

    async fn reply_if_any(&mut self, frame: Option<String>) {
        if let Some(frame) = frame {
            self.reply(frame).await;
        }
    }

    /// Queues a frame, waiting while the queue is full. The writer's timeout bounds the wait.
    async fn reply(&mut self, frame: String) {
        let _ = self.queue.send(frame).await;
    }
}
