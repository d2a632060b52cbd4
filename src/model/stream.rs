//! The state of a streamed message, and the pieces in which its text reaches connected members.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    column::stored_enum,
    ids::{ConversationId, LogPosition, UserId},
};

stored_enum! {
    pub enum StreamState {
        Open = 1,
        /// Its author finished it.
        Complete = 2,
        /// A member stopped it.
        Stopped = 3,
        /// Its author gave up, or did not finish it in time.
        Interrupted = 4,
    }
}

/// How far a streamed message has come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stream {
    pub state: StreamState,
    /// The size of its text in UTF-8 bytes, which is the `offset` of the next append.
    pub length: usize,
}

impl Stream {
    pub fn new(state: StreamState, text: Option<&str>) -> Self {
        Self { state, length: text.map_or(0, str::len) }
    }
}

/// Text that one or more consecutive appends have committed. Replicas send it to each other, so it cannot change.
#[derive(Serialize, Deserialize)]
pub struct StreamPiece {
    pub position: LogPosition,
    pub conversation_id: ConversationId,
    /// `None` is the system.
    pub author: Option<UserId>,
    pub in_channel: bool,
    pub offset: usize,
    pub text: String,
}
