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
        "SELECT {BLOCKS}, e.created_at, e.silent IS NOT NULL, e.mentions IS NOT NULL, m.user_key IS NOT NULL, m.silenced_until \
         FROM events e LEFT JOIN members m ON m.conversation_key = e.conversation_key AND m.user_key = e.actor_key \
         WHERE e.conversation_key = ? AND e.seq = ?",
        conversation,
        seq
    );
    let (blocks, created_at, is_silent, has_mentions, is_member, silenced_until): (
        String,
        Timestamp,
        bool,
        bool,
        bool,
        Option<Timestamp>,
    ) = txn.tuple(query).await?.ok_or(Error::MessageNotFound)?;
    // A user who has been removed or silenced must not reach everyone's lock screen a minute later.
    let is_sanctioned = !stream.by_system && (!is_member || silenced_until > Some(Timestamp::now()));
    let is_audible = !is_silent && !is_sanctioned;
    let text = blocks + &stream.tail;
    if text.len() != stream.length() {
        return Err(Error::fault("a stream's blocks and tail do not add up to its length"));
    }
    let row = event::ActiveModel {
        text: Set(Some(text)),
        silent: Set((!is_audible).then_some(true)),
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
