//! Holds appended text between its commit and its signal. Consecutive pieces of a stream merge while they wait, so a
//! replica that falls behind sends fewer and longer signals.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    model::{LARGE_FAN_OUT, LogPosition, StreamPiece},
    telemetry::metric,
};

/// Past this limit a piece is dropped. Its readers notice the gap at the next one, and fetch the message.
const WAITING_BYTES_MAX: usize = 16 << 20;
/// About what a piece takes besides its text.
const PIECE_BYTES: usize = 256;

/// Large groups have a queue of their own, so that their signals do not delay the others.
#[derive(Default)]
pub struct PieceQueues {
    pub small: PieceQueue,
    pub large: PieceQueue,
}

impl PieceQueues {
    pub(super) fn add(&self, piece: StreamPiece, members: usize) {
        if members > LARGE_FAN_OUT { self.large.add(piece) } else { self.small.add(piece) }
    }
}

/// Each stream's pieces, in the order in which they came.
pub type Pieces = BTreeMap<LogPosition, Vec<StreamPiece>>;

#[derive(Default)]
pub struct PieceQueue {
    /// The pieces, and their size.
    waiting: Mutex<(Pieces, usize)>,
    added: Notify,
}

impl PieceQueue {
    pub fn add(&self, piece: StreamPiece) {
        let (streams, bytes) = &mut *self.waiting.lock();
        if *bytes >= WAITING_BYTES_MAX {
            return metric::PIECES_DROPPED.add(1);
        }
        *bytes += piece.text.len();
        let pieces = streams.entry(piece.position).or_default();
        match pieces.last_mut().filter(|last| last.offset + last.text.len() == piece.offset) {
            Some(last) => last.text += &piece.text,
            None => {
                *bytes += PIECE_BYTES;
                pieces.push(piece);
            }
        }
        self.added.notify_one();
    }

    /// Waits for a piece, and takes all that are waiting.
    pub async fn take(&self) -> Pieces {
        loop {
            let (pieces, _) = std::mem::take(&mut *self.waiting.lock());
            if !pieces.is_empty() {
                return pieces;
            }
            self.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ConversationKey, Seq};

    #[tokio::test]
    async fn consecutive_pieces_merge_and_a_full_queue_drops_the_rest() {
        let queue = PieceQueue::default();
        let long = "x".repeat(WAITING_BYTES_MAX);
        for (seq, offset, text) in
            [(1, 0, "é"), (2, 2, "b"), (1, 2, "c"), (1, 9, "d"), (3, 0, &long), (1, 10, "e")]
        {
            let (position, conversation_id) = ((ConversationKey(1), Seq(seq)), "c".parse().unwrap());
            queue.add(StreamPiece {
                position,
                conversation_id,
                author: None,
                in_channel: false,
                offset,
                text: text.into(),
            });
        }
        let taken = queue.take().await.into_values().flatten().map(|piece| (piece.offset, piece.text.len()));
        assert_eq!(Vec::from_iter(taken), [(0, 3), (9, 1), (2, 1), (0, WAITING_BYTES_MAX)]);
    }
}
