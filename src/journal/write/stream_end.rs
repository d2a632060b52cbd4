//! Ends a stream. The caller must hold the conversation's lock, and append the event in the same transaction.

use sea_orm::Set;
use serde_json::json;

use super::{
    amend::update_event,
    new_event::{Audible, Change},
};
use crate::{
    journal::streams::{OpenStream, delete_streams, joined_blocks},
    model::{Error, EventRef, EventType, Result, Seq, StreamState, Timestamp},
    platform::{Txn, sql},
    schema::event,
};

/// Moves the whole text into the message's row, and returns the change to append, which will get `event_seq`.
pub async fn end_stream(txn: &Txn, stream: OpenStream, state: StreamState, event_seq: Seq) -> Result<Change> {
    const BLOCKS: &str = joined_blocks!();
    let position @ (conversation, seq) = stream.position();
    let query = sql!(
        "SELECT {BLOCKS}, e.created_at, e.silent IS NULL, e.mentions IS NOT NULL FROM events e \
         WHERE e.conversation_key = ? AND e.seq = ?",
        conversation,
        seq
    );
    let (blocks, created_at, is_audible, has_mentions): (String, Timestamp, bool, bool) =
        txn.tuple(query).await?.ok_or(Error::MessageNotFound)?;
    let text = blocks + &stream.tail;
    if text.len() != stream.length() {
        return Err(Error::fault("a stream's blocks and tail do not add up to its length"));
    }
    let row = event::ActiveModel {
        text: Set(Some(text)),
        stream_state: Set(Some(state)),
        stream_end: Set(Some(event_seq)),
        updated_seq: Set(Some(event_seq)),
        ..Default::default()
    };
    txn.defer(update_event(position, row));
    delete_streams(txn, &[position]);
    Ok(Change {
        about: Some(seq),
        audible: is_audible
            .then_some(Audible { message: EventRef::Logged(position, created_at), has_mentions }),
        ..Change::new(EventType::MessageEdited, &json!({"message_seq": seq}))
    })
}
