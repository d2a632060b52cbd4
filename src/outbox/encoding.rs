//! How a job's references are stored, and sent through RabbitMQ. Both formats are released and cannot change.

use serde::{Deserialize, Serialize};

use crate::{
    model::{ConversationKey, EventRef, ReportId, Result, Seq, Timestamp, UserKey, UserSeq},
    platform::{pack, unpack},
};

/// An [`EventRef`] as three numbers: a key, a sequence number, and a time in milliseconds.
///
/// A negative key is the negated key of a private event's user. A negative sequence number is the negated `seq` of
/// the message that a notice is about. The key 0 is followed by a report's id.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EncodedRef(i64, i64, i64);

impl From<EventRef> for EncodedRef {
    fn from(event: EventRef) -> Self {
        match event {
            EventRef::Private((user, user_seq), at) => Self(-user.0, user_seq.0, at.millis()),
            EventRef::Logged((conversation, seq), at) => Self(conversation.0, seq.0, at.millis()),
            EventRef::Notice((conversation, seq), at) => Self(conversation.0, -seq.0, at.millis()),
            EventRef::Report(id, at) => Self(0, id.0, at.millis()),
        }
    }
}

impl From<EncodedRef> for EventRef {
    fn from(EncodedRef(key, number, millis): EncodedRef) -> Self {
        let at = Timestamp::from_millis(millis);
        match (key, number) {
            (..0, _) => Self::Private((UserKey(key.saturating_neg()), UserSeq(number)), at),
            (0, _) => Self::Report(ReportId(number), at),
            (_, ..0) => Self::Notice((ConversationKey(key), Seq(number.saturating_neg())), at),
            _ => Self::Logged((ConversationKey(key), Seq(number)), at),
        }
    }
}

pub fn pack_events(events: &[EventRef]) -> Vec<u8> {
    pack(events.iter().copied().map(EncodedRef::from))
}

pub fn unpack_events(bytes: &[u8]) -> Result<Vec<EventRef>> {
    Ok(unpack::<EncodedRef>("the job's events", bytes)?.into_iter().map(EventRef::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_reference_keeps_its_released_numbers_and_id() {
        for (numbers, id) in [
            ((26, 11, 255), "ff-1a-b"),
            ((-26, 11, 255), "ff-u1a-b"),
            ((26, -11, 255), "ff-1a-b-n"),
            ((0, 11, 255), "ff-rb"),
        ] {
            let stored = pack::<(i64, i64, i64)>([numbers]);
            let events = unpack_events(&stored).unwrap();
            assert_eq!((events[0].to_string(), pack_events(&events)), (id.to_owned(), stored));
        }
    }
}
