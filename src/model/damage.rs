//! The kinds of inconsistency that an audit can find.

use serde::Serialize;
use utoipa::ToSchema;

use super::ids::{DeviceId, LogPosition, TimelinePosition};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    LogGap,
    LogPastHead,
    EventUnreadable,
    NotInTimeline,
    TimelineGap,
    TimelinePastHead,
    TimelineDangling,
    CursorPastHead,
    LedgerPastCursor,
    LedgerPastHead,
    LedgerGhost,
    LedgerOrphan,
    NotIndexed,
    IndexStale,
    IndexWrong,
}

/// One inconsistency, with whichever parts of its location apply.
pub struct Finding {
    pub damage: Damage,
    pub event: Option<LogPosition>,
    pub entry: Option<TimelinePosition>,
    pub device: Option<DeviceId>,
}

/// The result of auditing one batch.
#[derive(Default)]
pub struct Findings {
    /// How many events, timeline entries, devices, ledgers and index entries were checked.
    pub checked: usize,
    pub found: Vec<Finding>,
}

impl Damage {
    pub fn in_log(self, event: LogPosition) -> Finding {
        Finding { damage: self, event: Some(event), entry: None, device: None }
    }

    pub fn in_timeline(self, entry: TimelinePosition) -> Finding {
        Finding { damage: self, event: None, entry: Some(entry), device: None }
    }

    /// Whether the damaged data exists only in SQL, and so cannot be rebuilt.
    pub fn is_loss(self) -> bool {
        matches!(
            self,
            Self::LogGap
                | Self::EventUnreadable
                | Self::NotInTimeline
                | Self::TimelineGap
                | Self::TimelineDangling
        )
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::LogGap => "the event is missing from its conversation's log",
            Self::LogPastHead => "the event lies past its conversation's head, so a later write will fail",
            Self::EventUnreadable => "the event's row cannot be decoded",
            Self::NotInTimeline => "a recipient's timeline does not have the event at its place",
            Self::TimelineGap => "the timeline entry is missing, and retention did not delete it",
            Self::TimelinePastHead => "the entry lies past its timeline's head, so a later write will fail",
            Self::TimelineDangling => "the timeline entry points at no event",
            Self::CursorPastHead => "the device's cursor is past the head of its user's timeline",
            Self::LedgerPastCursor => "the ledger was cleared past the device's stored cursor",
            Self::LedgerPastHead => "the ledger holds an entry that the timeline does not reach",
            Self::LedgerGhost => "the ledger holds an entry that was acknowledged and cleared",
            Self::LedgerOrphan => "the ledger holds half of an entry",
            Self::NotIndexed => "the message is not in the search index, and no job is about to put it there",
            Self::IndexStale => "the search index has the message as it was before an edit or a recall",
            Self::IndexWrong => "the search index has words or a version that the message does not",
        }
    }
}

impl Findings {
    pub fn add(&mut self, more: Self) {
        self.checked += more.checked;
        self.found.extend(more.found);
    }
}
