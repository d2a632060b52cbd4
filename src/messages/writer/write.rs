//! What a caller asks the writer to do, and what it answers. Replicas of one version send each other these types.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::Instant};

use crate::{
    config::Limits,
    journal::{MessageBody, NewMessage},
    model::{
        Caller, ConversationId, Emoji, Error, Message, Metadata, Patch, Result, Seq, Stream, StreamState,
        Timestamp, User, UserId, UserKey,
    },
    telemetry::{TraceParent, metric},
};

/// Senders are promised an answer within 5 s, and this leaves a second to spare.
pub const WRITE_TIME_LIMIT: Duration = Duration::from_secs(4);
pub const NOT_IN_TIME: Error = Error::Unavailable("the database did not take the write in time");
pub const OVERLOADED: Error = Error::Unavailable("too many writes are waiting");
pub const OUTCOME_UNKNOWN: Error =
    Error::Unavailable("the replica that had the write did not report its outcome");

/// Content counts towards the batch's row limit, as one row for every this many bytes.
pub const BYTES_PER_ROW: usize = 512;
/// See [`long_text_rows`].
const LONG_BYTES_PER_ROW: usize = 64;
/// A read mark writes the member's row, a private event and a timeline entry, and counts unread messages.
const READ_MARK_ROWS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub caller: Caller,
    pub conversation: ConversationId,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    Send(Post),
    /// Changes the message with this `seq`.
    Amend(Seq, Amend),
    /// Continues or ends the stream of the message with this `seq`.
    Stream(Seq, StreamStep),
    MarkRead(Seq),
}

#[derive(Serialize, Deserialize)]
pub struct Post {
    /// The caller, or the user in whose name the system is sending.
    pub sender: Option<User>,
    pub message: NewMessage,
}

#[derive(Serialize, Deserialize)]
pub enum Amend {
    Edit(BodyPatch),
    Recall,
    Pin(bool),
    React { emoji: Emoji, add: bool },
}

#[derive(Serialize, Deserialize)]
pub enum StreamStep {
    Append(TextAppend),
    Stop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TextAppend {
    pub offset: usize,
    pub text: String,
    /// The stream's state after this append.
    pub state: StreamState,
}

#[derive(Serialize, Deserialize)]
pub struct BodyPatch {
    #[serde(default, skip_serializing_if = "Patch::is_keep")]
    pub text: Patch<String>,
    #[serde(default, skip_serializing_if = "Patch::is_keep")]
    pub metadata: Patch<Metadata>,
    #[serde(default, skip_serializing_if = "Patch::is_keep")]
    pub mentions: Patch<Vec<UserId>>,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// The answer to a send.
    Stored(SendReceipt),
    Changed,
    /// The answer to a step that has been applied to a stream.
    Streamed(Stream),
    /// The state was already as the write asked, so there is no event. A step also gets this if its stream is not open,
    /// and an append if it is not the author's or not at the stream's end.
    Unchanged,
}

#[derive(Serialize, Deserialize)]
pub struct SendReceipt {
    pub message: Arc<Message>,
    /// True if an earlier request had already stored the message.
    pub duplicate: bool,
}

impl Write {
    pub fn post(&self) -> Option<&Post> {
        if let Action::Send(post) = &self.action { Some(post) } else { None }
    }

    /// Whether the database shows if the write has taken effect. It does not for a send without a `client_id`.
    pub fn is_recognisable(&self) -> bool {
        self.post().is_none_or(|post| post.message.client_id.is_some())
    }

    pub fn leaves_stream_open(&self) -> bool {
        matches!(
            self.action,
            Action::Stream(_, StreamStep::Append(TextAppend { state: StreamState::Open, .. }))
        )
    }

    /// How many rows the write counts as in a batch, for a conversation of this size.
    pub fn rows(&self, members: usize) -> usize {
        let content = match &self.action {
            Action::MarkRead(_) => return READ_MARK_ROWS,
            Action::Send(Post { message, .. }) => {
                let MessageBody { text, metadata, mentions } = &message.body;
                content_rows(text.as_ref(), metadata.as_ref(), Some(mentions)) + message.attachments.len()
            }
            Action::Amend(_, Amend::Edit(BodyPatch { text, metadata, mentions })) => {
                content_rows(text.value(), metadata.value(), mentions.value())
            }
            // An append that leaves its stream open writes nothing for the members.
            Action::Stream(_, StreamStep::Append(TextAppend { text, state: StreamState::Open, .. })) => {
                return 1 + text.len() / BYTES_PER_ROW;
            }
            Action::Amend(..) | Action::Stream(..) => 0,
        };
        1 + members + content
    }
}

fn content_rows(text: Option<&String>, metadata: Option<&Metadata>, mentions: Option<&Vec<UserId>>) -> usize {
    let bytes = text.map_or(0, String::len) + metadata.map_or(0, Metadata::bytes);
    mentions.map_or(0, Vec::len) + bytes / BYTES_PER_ROW
}

/// What the text beyond `limits.text_bytes` costs in its user's budget for changes. Without this, edits and forwards of
/// streamed messages would write ten times the bytes that appends may.
pub fn long_text_rows(body: &MessageBody, limits: &Limits) -> usize {
    body.text.as_ref().map_or(0, String::len).saturating_sub(limits.text_bytes.get()) / LONG_BYTES_PER_ROW
}

impl Post {
    pub fn sender_key(&self) -> UserKey {
        self.sender.as_ref().map_or(UserKey::SYSTEM, |user| user.key)
    }
}

/// How a write came to this replica's writer.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Client,
    /// Another replica forwarded it, and stops waiting at this time on the database's clock.
    Follower {
        expires_at: Timestamp,
    },
    /// This replica forwarded it and does not know the outcome, so the leader may have committed it.
    Unanswered,
    /// A send that the leader did not commit, although it did commit a later one of the same caller in the same
    /// conversation. Storing it now would reverse their order.
    Overtaken,
}

/// A write that has not been answered.
pub struct QueuedWrite {
    pub write: Write,
    pub origin: Origin,
    pub deadline: Instant,
    pub trace: Option<TraceParent>,
    charged: AtomicBool,
    reply: oneshot::Sender<Result<Outcome>>,
}

impl QueuedWrite {
    pub fn new(
        write: Write,
        origin: Origin,
        deadline: Instant,
        trace: Option<TraceParent>,
    ) -> (Self, oneshot::Receiver<Result<Outcome>>) {
        let (reply, outcome) = oneshot::channel();
        (Self { write, origin, deadline, trace, charged: false.into(), reply }, outcome)
    }

    /// Charges the write to its rate limits, unless an earlier try of its transaction has.
    pub fn charge_once(&self, charge: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.charged.load(Ordering::Relaxed) {
            charge()?;
            self.charged.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn answer(self, answer: Result<Outcome>) {
        // A write is counted by the replica that took it from the client.
        if !matches!(self.origin, Origin::Follower { .. }) {
            self.count(&answer);
        }
        // The caller may have stopped waiting, which does not undo the write.
        let _ = self.reply.send(answer);
    }

    /// Counts the write as refused for lack of room, and returns the error for its caller.
    pub fn shed(self) -> Error {
        let is_counted = self.write.post().is_some() && !matches!(self.origin, Origin::Follower { .. });
        metric::SENDS_FAILED.add_to(["overloaded"], is_counted);
        let _ = self.reply.send(Err(OVERLOADED));
        OVERLOADED
    }

    fn age(&self) -> Duration {
        Instant::now() + WRITE_TIME_LIMIT - self.deadline
    }

    fn count(&self, answer: &Result<Outcome>) {
        match (&self.write.action, answer) {
            (_, Ok(Outcome::Stored(receipt))) if receipt.duplicate => metric::DUPLICATES.add(1),
            (_, Ok(Outcome::Stored(_))) => {
                metric::PERSISTED.add(1);
                metric::COPIED
                    .add(self.write.post().is_some_and(|post| post.message.forwarded_from.is_some()));
                metric::PERSIST_TIME.record(self.age().as_secs_f64());
            }
            (Action::Stream(_, step), Ok(Outcome::Streamed(stream))) => {
                if matches!(step, StreamStep::Append(_)) {
                    metric::APPENDS.add(1);
                    metric::APPEND_TIME.record(self.age().as_secs_f64());
                }
                count_end(stream.state);
            }
            (Action::MarkRead(_), Ok(Outcome::Changed)) => metric::CHANGES.add_to(["read_mark"], 1),
            (_, Ok(Outcome::Changed)) => metric::CHANGES.add_to(["amendment"], 1),
            (Action::Send(_), Err(error)) => {
                let reason = match error {
                    _ if error.is_outage() => "unavailable",
                    Error::Store { .. } => "internal",
                    _ => "refused",
                };
                metric::SENDS_FAILED.add_to([reason], 1);
                metric::IDEMPOTENCY_CONFLICTS.add(matches!(error, Error::IdempotencyConflict));
            }
            _ => {}
        }
    }
}

pub fn count_end(state: StreamState) {
    let label = match state {
        StreamState::Open => return,
        StreamState::Complete => "complete",
        StreamState::Stopped => "stopped",
        StreamState::Interrupted => "interrupted",
    };
    metric::STREAMS_ENDED.add_to([label], 1);
}

#[cfg(test)]
impl Write {
    pub fn example(text: &str) -> Self {
        let message = NewMessage {
            client_id: None,
            request_hash: None,
            body: MessageBody { text: Some(text.into()), ..MessageBody::default() },
            attachments: Vec::new(),
            reply_to: None,
            thread: None,
            silent: false,
            forwarded_from: None,
            stream: None,
        };
        let action = Action::Send(Post { sender: None, message });
        Self { caller: Caller::System, conversation: "c".parse().unwrap(), action }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_takes_more_of_a_batch() {
        assert_eq!((Write::example("hi").rows(2), Write::example(&"x".repeat(16 << 10)).rows(2)), (3, 35));
    }
}
