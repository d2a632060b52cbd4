//! Writes a socket's frames and pings, and ends it so that the client learns why.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use axum::extract::ws::{Message, WebSocket};
use futures_util::{
    SinkExt, StreamExt, poll,
    stream::{SplitSink, SplitStream},
};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval_at, timeout},
};

use super::{close::Close, frames::Reply};
use crate::{
    config,
    platform::{coarsely_after, fault_point},
};

/// For the last frames, the close, and the client's answer to it.
const FAREWELL_TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Writer {
    sink: SplitSink<WebSocket, Message>,
    queued: mpsc::Receiver<String>,
    heartbeat: Duration,
    time_limit: Duration,
}

impl Writer {
    pub fn new(
        sink: SplitSink<WebSocket, Message>,
        queued: mpsc::Receiver<String>,
        settings: &config::Push,
    ) -> Self {
        let heartbeat = Duration::from_secs(settings.heartbeat_seconds.get() as u64);
        Self { sink, queued, heartbeat, time_limit: settings.write_seconds.get() }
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
        let time_limit = self.time_limit;
        let mut write = pin!(async {
            self.sink.feed(first.into()).await?;
            self.feed_queued().await?;
            self.sink.flush().await
        });
        // Nearly every write goes straight through, and needs no timer.
        let written = match poll!(&mut write) {
            Poll::Ready(written) => written,
            Poll::Pending => {
                Box::pin(timeout(time_limit, write)).await.map_err(|_| Close::TooSlow("not reading"))?
            }
        };
        written.map_err(|_| Close::Gone)
    }

    /// Takes a frame only once the sink has room: dropped with one in hand, it would leave a gap.
    async fn feed_queued(&mut self) -> Result<(), axum::Error> {
        for _ in 0..self.queued.len() {
            poll_fn(|context| self.sink.poll_ready_unpin(context)).await?;
            if let Ok(frame) = self.queued.try_recv() {
                self.sink.start_send_unpin(Message::text(frame))?;
            }
        }
        Ok(())
    }

    pub async fn finish(&mut self, close: Close, mut stream: SplitStream<WebSocket>) {
        let farewell = async {
            // If the client closed first, this sends the answer that tungstenite has queued.
            let Some(frame) = close.frame() else { return self.sink.close().await };
            self.feed_queued().await?;
            if let Close::Refused(_, error) = &close {
                self.sink.feed(Reply::error(error).to(None).into()).await?;
            }
            self.sink.send(Message::Close(Some(frame))).await?;
            // Closing with input unread resets the connection, which can destroy the close frame. So read
            // on to the client's close, or if the stream has broken, give the client the time to see ours.
            if close.broke_the_stream() {
                std::future::pending::<()>().await;
            }
            while stream.next().await.is_some() {}
            Ok(())
        };
        let _ = timeout(FAREWELL_TIME_LIMIT, farewell).await;
    }
}
