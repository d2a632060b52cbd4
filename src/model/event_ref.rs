//! References to events. Jobs and ledgers hold these in place of content.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{
    ids::{EventId, LogPosition, ReportId, TimelinePosition},
    time::Timestamp,
};

/// Identifies an event without holding its content. Its text form is the event's public id.
///
/// The timestamp keeps ids distinct when a sequence number is given out again after a restore from backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EventRef {
    /// An event that only one user gets. It is in that user's timeline, and in no log.
    Private(TimelinePosition, Timestamp),
    /// An event in a conversation's log.
    Logged(LogPosition, Timestamp),
    /// The offline notice (`message.notify`) for the message at this position. It is built when it is sent, and never
    /// stored.
    Notice(LogPosition, Timestamp),
    /// The `report.created` of this report. It is built from the report when it is sent.
    Report(ReportId, Timestamp),
}

impl EventRef {
    /// `None` unless the event is in a log.
    pub fn log_position(self) -> Option<LogPosition> {
        if let Self::Logged(position, _) = self { Some(position) } else { None }
    }

    /// `None` unless the event is private.
    pub fn private_position(self) -> Option<TimelinePosition> {
        if let Self::Private(position, _) = self { Some(position) } else { None }
    }

    pub fn report(self) -> Option<ReportId> {
        if let Self::Report(id, _) = self { Some(id) } else { None }
    }

    /// The notice about this message. `None` unless the event is in a log.
    pub fn notice(self) -> Option<Self> {
        if let Self::Logged(position, at) = self { Some(Self::Notice(position, at)) } else { None }
    }

    /// The message that this notice is about. `None` unless the event is a notice.
    pub fn noticed_message(self) -> Option<Self> {
        if let Self::Notice(position, at) = self { Some(Self::Logged(position, at)) } else { None }
    }
}

impl fmt::Display for EventRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Private((user, user_seq), at) => {
                write!(f, "{:x}-u{:x}-{:x}", at.millis(), user.0, user_seq.0)
            }
            Self::Logged((key, seq), at) => write!(f, "{:x}-{:x}-{:x}", at.millis(), key.0, seq.0),
            Self::Notice(position, at) => write!(f, "{}-n", Self::Logged(position, at)),
            Self::Report(id, at) => write!(f, "{:x}-r{:x}", at.millis(), id.0),
        }
    }
}

impl PartialEq<EventId> for EventRef {
    fn eq(&self, id: &EventId) -> bool {
        self.to_string() == id.to_string()
    }
}

impl Serialize for EventRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
impl EventRef {
    pub fn example(seq: i64) -> Self {
        Self::Logged((super::ids::ConversationKey(1), super::ids::Seq(seq)), Timestamp::from_millis(9))
    }
}
