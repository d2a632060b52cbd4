//! Writes rendered events into `events` frames.

use std::fmt::Write;

use crate::model::UserSeq;

/// A frame ends with the event that takes it past this size. Frames are kept small because socket buffers grow to fit a
/// frame and never shrink.
const FRAME_BYTES: usize = 32 << 10;
const START: &str = r#"{"type":"events","items":["#;
/// An upper bound on the bytes that the `user_seq` field and its comma add to an event.
const NUMBER_BYTES: usize = 32;

/// Builds one frame from the start of `events`, and returns it with the number of events used. `parts` gives an event's
/// `user_seq` and its JSON.
pub fn events_frame<T>(events: &[T], parts: impl Fn(&T) -> (Option<UserSeq>, &str)) -> (String, usize) {
    let mut bytes = START.len() + 2;
    let mut count = 0;
    while count < events.len() && bytes < FRAME_BYTES {
        bytes += NUMBER_BYTES + parts(&events[count]).1.len();
        count += 1;
    }
    let mut frame = String::with_capacity(bytes);
    for (user_seq, json) in events[..count].iter().map(parts) {
        frame.push_str(if frame.is_empty() { START } else { "," });
        match user_seq {
            Some(UserSeq(number)) => {
                write!(frame, r#"{{"user_seq":{number},{}"#, &json[1..]).expect("a String takes any write");
            }
            None => frame.push_str(json),
        }
    }
    (frame + "]}", count)
}
