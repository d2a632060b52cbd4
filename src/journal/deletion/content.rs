//! Deletes the content of messages whose expiry is final. Every step is idempotent, and none decodes a message, so a
//! damaged row is deleted like any other.

use std::{collections::BTreeSet, time::Duration};

use sea_orm::{FromQueryResult, Set};
use serde_json::{Value, json};

use crate::{
    identity::user_keys,
    journal::{
        expiry::{IS_DELETED, UNLISTED_MESSAGE},
        read::SearchableMessage,
        rows::MESSAGE,
        streams::delete_streams,
        write::update_event,
    },
    model::{ClientId, ConversationKey, EventType, LogPosition, Result, Seq, Timestamp, UserId, UserKey},
    platform::{Conn, Txn, sql},
    schema::event,
};

/// A message that is younger than this keeps a digest of its `client_id`, so that a late retry does not bring it back.
const RETRIED_WITHIN: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a message's row says about where its content is.
#[derive(FromQueryResult)]
pub struct DeletableMessage {
    pub(super) conversation_key: ConversationKey,
    pub(super) seq: Seq,
    actor_key: UserKey,
    pub(super) created_at: Timestamp,
    pub(super) updated_seq: Option<Seq>,
    pub(super) thread: Option<Seq>,
    pub(super) reply_count: i64,
    client_id: Option<Vec<u8>>,
    mentions: Option<Vec<u8>>,
    is_pinned: bool,
    is_streamed: bool,
    pub has_files: bool,
    /// An earlier try got this far.
    pub is_deleted: bool,
    pub(super) is_listed: bool,
}

impl DeletableMessage {
    pub fn position(&self) -> LogPosition {
        (self.conversation_key, self.seq)
    }

    /// The message as the search index must have it once its content is deleted.
    pub fn blank_document(&self) -> SearchableMessage {
        SearchableMessage {
            conversation: self.conversation_key,
            seq: self.seq,
            version: Seq(self.updated_seq.unwrap_or(self.seq).0 + 1),
            sender: self.actor_key,
            created_at: self.created_at,
            text: None,
        }
    }
}

/// The messages among these events, in log order.
pub async fn deletable_messages(conn: &Conn, events: Vec<LogPosition>) -> Result<Vec<DeletableMessage>> {
    let bytes = conn.dialect().pick("BLOB", "BINARY");
    let query = sql!(
        "SELECT conversation_key, seq, actor_key, created_at, updated_seq, thread, CAST(client_id AS {bytes}) AS client_id, \
         CAST(mentions AS {bytes}) AS mentions, pinned IS NOT NULL AS is_pinned, attachments IS NOT NULL AS has_files, \
         stream_state IS NOT NULL AS is_streamed, {IS_DELETED} AS is_deleted, type > 0 AS is_listed, COALESCE(reply_count, 0) AS reply_count \
         FROM events WHERE ABS(type) = {MESSAGE} AND (conversation_key, seq) IN (..)"
    );
    let mut messages: Vec<DeletableMessage> = conn.rows(query.among(events)).await?;
    messages.sort_unstable_by_key(DeletableMessage::position);
    Ok(messages)
}

/// Deletes all but the position, the sender and the time of each message, and its rows in the journal's other tables.
/// A purge keeps no digest of `client_id`, since nothing can be sent there again.
pub async fn delete_content(txn: &Txn, messages: &[&DeletableMessage], is_purge: bool) -> Result<()> {
    // With `recalled_at` set, an erasure knows that there is nothing left to recall.
    let blank = sql!(
        "UPDATE events SET type = {UNLISTED_MESSAGE}, expires_at = 0, recalled_at = 0, client_id = NULL, request_hash = NULL, \
         reply_to = NULL, reply_count = NULL, edited_at = NULL, pinned = NULL, data = NULL, text = NULL, metadata = NULL, \
         mentions = NULL, attachments = NULL, reactions = NULL, forwarded_from = NULL, stream_state = NULL \
         WHERE (conversation_key, seq) IN (..)"
    );
    txn.defer(blank.among(messages.iter().map(|message| message.position())));

    let retried_since = Timestamp::now().minus(RETRIED_WITHIN);
    for message in messages {
        let client_id =
            message.client_id.as_deref().filter(|_| !is_purge && message.created_at > retried_since);
        if let Some(client_id) = client_id.and_then(|id| str::from_utf8(id).ok()?.parse::<ClientId>().ok()) {
            let digest =
                event::ActiveModel { client_id: Set(Some(client_id.digest())), ..Default::default() };
            txn.defer(update_event(message.position(), digest));
        }
    }
    delete_links(txn, messages).await
}

/// Deletes these messages' rows in other tables: their open streams, pins, places in threads, and mentions.
pub(super) async fn delete_links(txn: &Txn, messages: &[&DeletableMessage]) -> Result<()> {
    let streamed = messages.iter().filter(|message| message.is_streamed).map(|message| message.position());
    delete_streams(txn, &Vec::from_iter(streamed));
    let pinned = messages.iter().filter(|message| message.is_pinned).map(|message| message.position());
    txn.defer(sql!("DELETE FROM pins WHERE (conversation_key, seq) IN (..)").among(Vec::from_iter(pinned)));
    let replies =
        messages.iter().filter_map(|message| Some((message.conversation_key, message.thread?, message.seq)));
    txn.defer(
        sql!("DELETE FROM thread_replies WHERE (conversation_key, thread, seq) IN (..)")
            .among(Vec::from_iter(replies)),
    );
    let mut mentioned = Vec::new();
    for message in messages {
        let users =
            message.mentions.as_deref().and_then(|json| serde_json::from_slice::<Vec<UserId>>(json).ok());
        mentioned.extend(users.into_iter().flatten().map(|user| (message.position(), user)));
    }
    let users = BTreeSet::from_iter(mentioned.iter().map(|(_, user)| user.clone()));
    let keys = user_keys(txn, Vec::from_iter(users)).await?;
    let mentions = mentioned
        .iter()
        .filter_map(|((conversation, seq), user)| Some((*conversation, *keys.get(user)?, *seq)));
    txn.defer(
        sql!("DELETE FROM mentions WHERE (conversation_key, user_key, seq) IN (..)")
            .among(Vec::from_iter(mentions)),
    );
    Ok(())
}

/// Deletes what users wrote from those of these events that carry their conversation.
pub async fn blank_conversation_events(txn: &Txn, events: Vec<LogPosition>) -> Result<()> {
    let query = sql!(
        "SELECT conversation_key, seq, data FROM events WHERE type + 0 IN (?, ?, ?) AND (conversation_key, seq) IN (..)",
        EventType::ConversationCreated,
        EventType::ConversationUpdated,
        EventType::ConversationDissolved
    );
    for (conversation, seq, json) in txn.tuples::<(_, _, String)>(query.among(events)).await? {
        let mut data = serde_json::from_str(&json).unwrap_or_else(|_| json!({}));
        let blanks = [
            ("/conversation/name", Value::Null),
            ("/conversation/description", Value::Null),
            ("/conversation/avatar_url", Value::Null),
            ("/conversation/metadata", json!({})),
        ];
        for (field, blank) in blanks {
            if let Some(slot) = data.pointer_mut(field) {
                *slot = blank;
            }
        }
        let blank = event::ActiveModel { data: Set(Some(data.to_string())), ..Default::default() };
        txn.defer(update_event((conversation, seq), blank));
    }
    Ok(())
}
