//! Writes a WebSocket's frames and pings, and closes it so that the client receives the reason.

use std::{convert::Infallible, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use axum::extract::ws::{Message, WebSocket};
use futures_util::{
    SinkExt, StreamExt, poll,
    stream::{SplitSink, SplitStream},
};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval_at, sleep, timeout},
};

use super::{close::Close, frames::ServerFrame};
use crate::{
    config,
    gateway::connection::Connection,
    platform::{coarsely_after, fault_point},
    push::Mailbox,
};

/// The timeout for writing the last frames and the close frame, and for the client's close in reply.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the connection's backlog is recounted while a write is blocked.
const BACKLOG_PAUSE: Duration = Duration::from_secs(1);
/// The approximate size that the queue and the write buffer reach while a client does not read.
const STALLED_BYTES: usize = 256 << 10;

pub struct SocketWriter {
    sink: SplitSink<WebSocket, Message>,
    queued: mpsc::Receiver<String>,
    connection: Arc<Connection>,
    /// `None` before `hello`.
    mailbox: Option<Arc<Mailbox>>,
    heartbeat: Duration,
    time_limit: Duration,
}

impl SocketWriter {
    pub fn new(
        sink: SplitSink<WebSocket, Message>,
        queued: mpsc::Receiver<String>,
        connection: Arc<Connection>,
        settings: &config::Push,
    ) -> Self {
        let heartbeat = Duration::from_secs(settings.heartbeat_seconds.get() as u64);
        Self { sink, queued, connection, mailbox: None, heartbeat, time_limit: settings.write_seconds.get() }
    }

    /// From now on, the events waiting in `mailbox` are charged to the connection whenever a write blocks.
    pub fn watch_backlog(&mut self, mailbox: Arc<Mailbox>) {
        self.mailbox = Some(mailbox);
    }

    pub async fn run(&mut self) -> Close {
        let mut beats = interval_at(coarsely_after(self.heartbeat), self.heartbeat);
        beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let message = tokio::select! {
                Some(frame) = self.queued.recv() => Message::text(frame),
                _ = beats.tick() => Message::Ping(Default::default()),
            };
            if let Err(close) = self.send(message).await {
                return close;
            }
        }
    }

    /// Writes `first` and whatever else is queued, in as few system calls as it can.
    pub async fn send(&mut self, first: impl Into<Message>) -> Result<(), Close> {
        fault_point!("socket.before_write", or fail with Close::Gone);
        let Self { sink, queued, connection, mailbox, time_limit, .. } = self;
        let mut write = pin!(async {
            sink.feed(first.into()).await?;
            feed_queued(sink, queued).await?;
            sink.flush().await
        });
        // Nearly every write goes straight through, and needs no timer.
        let written = match poll!(&mut write) {
            Poll::Ready(written) => written,
            Poll::Pending => {
                let waiting = async {
                    tokio::select! {
                        biased;
                        written = timeout(*time_limit, write) => written,
                        never = count_backlog(connection, mailbox.as_deref()) => match never {},
                    }
                };
                Box::pin(waiting).await.map_err(|_| Close::TooSlow("not reading"))?
            }
        };
        written.map_err(|_| Close::Gone)
    }

    pub async fn finish(&mut self, close: Close, mut stream: SplitStream<WebSocket>) {
        let farewell = async {
            // If the client closed first, this flushes the close reply that tungstenite has queued.
            let Some(frame) = close.frame() else { return self.sink.close().await };
            feed_queued(&mut self.sink, &mut self.queued).await?;
            if let Close::Refused(_, error) = &close {
                self.sink.feed(ServerFrame::error(error).to(None).into()).await?;
            }
            self.sink.send(Message::Close(Some(frame))).await?;
            // Closing with unread input resets the connection, which can discard our close frame. So read until the
            // client's close. If the stream cannot be read, wait out the timeout to give the client time to see ours.
            if close.broke_the_stream() {
                std::future::pending::<()>().await;
            }
            while stream.next().await.is_some() {}
            Ok(())
        };
        // An evicted connection gets only what can be written without waiting, because its memory is needed now.
        tokio::select! {
            biased;
            _ = timeout(CLOSE_TIMEOUT, farewell) => {}
            () = self.connection.evicted.cancelled() => {}
        }
    }
}

/// Moves the queued frames to the sink. A frame is dequeued only once the sink has room, because cancelling this future
/// while it held a frame would lose that frame.
async fn feed_queued(
    sink: &mut SplitSink<WebSocket, Message>,
    queued: &mut mpsc::Receiver<String>,
) -> Result<(), axum::Error> {
    for _ in 0..queued.len() {
        poll_fn(|context| sink.poll_ready_unpin(context)).await?;
        if let Ok(frame) = queued.try_recv() {
            sink.start_send_unpin(Message::text(frame))?;
        }
    }
    Ok(())
}

async fn count_backlog(connection: &Arc<Connection>, mailbox: Option<&Mailbox>) -> Infallible {
    // The queue is not charged at first, because most blocked writes finish quickly with the queue nearly empty.
    let mut queued = 0;
    loop {
        let _held = connection.hold(queued + mailbox.map_or(0, Mailbox::shed_backlog));
        sleep(BACKLOG_PAUSE).await;
        queued = STALLED_BYTES;
    }
}
