//! Signals appended text to the connected members who may see its message.
//!
//! Each round reads from SQL who that is, so a member who was removed, joined too late or hid the message gets nothing,
//! and nobody gets the text of a recalled or expired one. A channel's members are never enumerated: its text goes to
//! every replica, and each checks its own followers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::signals::{STREAM, send_along, signal_frame};
use crate::{
    journal::{readers_among, readers_of},
    messages::{PieceQueue, PieceQueues, Pieces},
    model::{Result, Seq, StreamPiece},
    platform::{Database, fault_point},
    push::{Relay, RelayMessage, Routes},
};

/// The least pause between two rounds for small conversations, which lets a busy replica share a read among many streams.
const SMALL_PAUSE: Duration = Duration::from_millis(2);
/// The same for large groups and channels. Their pause is also as long as the round took, which bounds their cost.
const LARGE_PAUSE: Duration = Duration::from_millis(50);

pub struct StreamSignals {
    pub database: Database,
    pub pieces: Arc<PieceQueues>,
    pub routes: Arc<dyn Routes>,
    pub relay: Arc<Relay>,
}

impl StreamSignals {
    pub async fn run(&self, stop: &CancellationToken) {
        let long_pause = |took| LARGE_PAUSE.max(took);
        let all = async {
            tokio::join!(
                rounds(&self.pieces.small, |_| SMALL_PAUSE, |pieces| self.send(pieces)),
                rounds(&self.pieces.large, long_pause, |pieces| self.send(pieces)),
                rounds(&self.relay.local.channel_pieces, long_pause, |pieces| self.send_to_followers(pieces)),
            )
        };
        stop.run_until_cancelled(all).await;
    }

    async fn send(&self, pieces: Pieces) -> Result<()> {
        fault_point!("stream.before_signal", or fail);
        let (channels, groups): (Pieces, Pieces) =
            pieces.into_iter().partition(|(_, pieces)| pieces[0].in_channel);
        let broadcast = |piece| self.relay.broadcast(RelayMessage::ChannelPiece(piece));
        join_all(channels.into_values().flatten().map(broadcast)).await;

        let mut readers = readers_of(&self.database, groups.keys().copied().collect()).await?;
        readers.sort_unstable();
        let users = BTreeSet::from_iter(readers.iter().map(|(.., user)| *user));
        let routes = self.routes.lookup(&Vec::from_iter(users)).await?;
        let mut sends = Vec::new();
        for readers in readers.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let routes = Vec::from_iter(readers.iter().filter_map(|(.., user)| routes.get(user)).flatten());
            for piece in groups[&(readers[0].0, readers[0].1)].iter().filter(|_| !routes.is_empty()) {
                sends.push(send_along(&self.relay, routes.clone().into_iter(), frame(piece)));
            }
        }
        join_all(sends).await;
        Ok(())
    }

    async fn send_to_followers(&self, pieces: Pieces) -> Result<()> {
        for (position @ (channel, _), pieces) in pieces {
            let mut followers = self.relay.local.feeds.followers(channel);
            let users = BTreeSet::from_iter(followers.iter().map(|mailbox| mailbox.user));
            let readers =
                BTreeSet::from_iter(readers_among(&self.database, position, Vec::from_iter(users)).await?);
            followers.retain(|mailbox| readers.contains(&mailbox.user));
            for frame in pieces.iter().map(frame) {
                followers.iter().for_each(|mailbox| mailbox.signal(&frame));
            }
        }
        Ok(())
    }
}

/// Sends what the queue gathers, for ever. `pause` is given the time that the round took.
async fn rounds<F>(queue: &PieceQueue, pause: impl Fn(Duration) -> Duration, send: impl Fn(Pieces) -> F)
where
    F: Future<Output = Result<()>>,
{
    loop {
        let pieces = queue.take().await;
        let started = Instant::now();
        // The text is stored, so readers who miss it fetch it, or get it with the stream's end.
        if let Err(error) = send(pieces).await {
            tracing::debug!(cause = error.cause(), "appended text was not signalled");
        }
        sleep(pause(started.elapsed())).await;
    }
}

fn frame(StreamPiece { position, conversation_id, author, offset, text, .. }: &StreamPiece) -> Arc<str> {
    #[derive(Serialize)]
    struct Data<'a> {
        seq: Seq,
        offset: usize,
        text: &'a str,
    }
    signal_frame(
        STREAM,
        Some(conversation_id),
        author.as_ref(),
        Data { seq: position.1, offset: *offset, text },
    )
}
