//! A range of a log, and the direction in which it is read.

use crate::model::Seq;

/// A range of a log. Both ends are exclusive.
#[derive(Clone, Copy)]
pub struct SeqRange {
    pub after: Seq,
    pub before: Seq,
    /// True if pages are taken from the low end, and false if from the high end.
    pub forwards: bool,
}

impl SeqRange {
    pub(in crate::journal) fn is_empty(self) -> bool {
        self.after.0 >= self.before.0.saturating_sub(1)
    }

    /// The rest of the range after reading as far as `seq`.
    pub(in crate::journal) fn past(self, seq: Seq) -> Self {
        if self.forwards { Self { after: seq, ..self } } else { Self { before: seq, ..self } }
    }

    /// Splits the range into its first `count` events, in reading order, and the rest.
    pub(in crate::journal) fn split(self, count: i64) -> (Self, Self) {
        if self.forwards {
            let last = Seq(self.after.0.saturating_add(count).min(self.before.0 - 1));
            (Self { before: Seq(last.0 + 1), ..self }, self.past(last))
        } else {
            let last = Seq((self.before.0 - count).max(self.after.0 + 1));
            (Self { after: Seq(last.0 - 1), ..self }, self.past(last))
        }
    }
}
