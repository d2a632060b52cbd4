//! Turns rows of `events` back into events and messages.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use sea_orm::FromQueryResult;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::Place;
use crate::{
    model::{
        ClientId, ConversationId, ConversationKey, Error, Event, EventData, EventRef, EventType, Message,
        MessageKind, Metadata, Result, Seq, Timestamp, UserId, UserKey, UserSeq,
    },
    platform::{Conn, sql, unpack},
};

pub(super) const MESSAGE: i64 = EventType::MessageCreated as i64;
/// What [`EventRow`] reads, from `events e` with [`JOIN_NAMES`].
pub(super) const COLUMNS: &str = "e.conversation_key, c.conversation_id, e.seq, e.type AS kind, u.user_id AS actor, \
    e.created_at, e.message_seq, e.updated_seq, e.client_id, e.data, e.text, e.metadata, e.mentions, e.reply_to, \
    e.attachments, e.thread, e.reply_count, e.reactions, e.pinned, e.edited_at, e.recalled_at, c.channel_since";
/// Outer joins, so that neither planner starts from the wrong end.
pub(super) const JOIN_NAMES: &str = "LEFT JOIN conversations c ON c.conversation_key = e.conversation_key \
                                     LEFT JOIN users u ON u.user_key = e.actor_key";

#[derive(Clone, FromQueryResult)]
pub(super) struct EventRow {
    pub conversation_key: ConversationKey,
    conversation_id: ConversationId,
    pub seq: Seq,
    kind: EventType,
    actor: Option<UserId>,
    created_at: Timestamp,
    pub message_seq: Option<Seq>,
    updated_seq: Option<Seq>,
    client_id: Option<ClientId>,
    data: Option<String>,
    text: Option<String>,
    metadata: Option<Metadata>,
    mentions: Option<String>,
    attachments: Option<String>,
    reply_to: Option<Seq>,
    thread: Option<Seq>,
    reply_count: Option<i64>,
    reactions: Option<String>,
    pinned: Option<bool>,
    edited_at: Option<Timestamp>,
    recalled_at: Option<Timestamp>,
    channel_since: Option<Seq>,
}

/// The messages that some `message.edited` events are about. Such an event holds no text of its own, so that
/// a recall has one row to wipe.
pub(super) struct Edited(HashMap<Place, EventRow>);

impl Edited {
    pub async fn read<'a>(conn: &Conn, events: impl Iterator<Item = &'a EventRow>) -> Result<Self> {
        let places: BTreeSet<_> = events.filter_map(EventRow::edited).collect();
        let rows = EventRow::read(conn, places).await?;
        Ok(Self(rows.into_iter().map(|row| (row.place(), row)).collect()))
    }
}

impl EventRow {
    /// In no order, and whoever may see them.
    pub async fn read(conn: &Conn, places: impl IntoIterator<Item = Place>) -> Result<Vec<Self>> {
        let query =
            sql!("SELECT {COLUMNS} FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)");
        conn.rows(query.among(places)).await
    }

    pub fn place(&self) -> Place {
        (self.conversation_key, self.seq)
    }

    pub fn into_message(self) -> Result<Message> {
        Ok(Message {
            conversation_id: self.conversation_id,
            seq: self.seq,
            updated_seq: self.updated_seq.unwrap_or(self.seq),
            kind: MessageKind::sent_by(self.actor.as_ref()),
            sender: self.actor,
            client_id: self.client_id,
            text: self.text,
            metadata: self.metadata,
            mentions: from_json(self.mentions)?,
            attachments: from_json(self.attachments)?,
            reply_to: self.reply_to,
            thread: self.thread,
            reply_count: self.reply_count,
            reactions: from_json(self.reactions)?,
            my_reactions: Vec::new(),
            pinned: self.pinned.unwrap_or(false),
            created_at: self.created_at,
            edited_at: self.edited_at,
            recalled_at: self.recalled_at,
        })
    }

    /// An invisible event keeps its numbers and its type, so that a reader sees no gap.
    pub fn into_event(mut self, visible: bool, edited: &Edited) -> Result<Event> {
        let id = EventRef { conversation: self.conversation_key, seq: self.seq, at: self.created_at };
        Ok(Event {
            id,
            kind: self.kind,
            conversation_id: self.conversation_id.clone(),
            seq: Some(self.seq),
            user_seq: None,
            actor: self.actor.clone(),
            at: self.created_at,
            in_channel: self.channel_since.is_some_and(|since| since <= self.seq),
            data: match (self.kind, self.edited().and_then(|place| edited.0.get(&place))) {
                _ if !visible => EventData::Invisible {},
                // Only the version that wrote it knows who may see it.
                (EventType::Unknown, _) => EventData::Invisible {},
                (EventType::MessageCreated, _) => EventData::Message {
                    thread_reply_count: from_json(self.data.take())?,
                    message: Arc::new(self.into_message()?),
                },
                (_, Some(message)) => EventData::Message {
                    message: Arc::new(message.clone().into_message()?),
                    thread_reply_count: None,
                },
                (_, None) => stored_data(id, self.data.unwrap_or_default())?,
            },
        })
    }

    fn edited(&self) -> Option<Place> {
        self.message_seq
            .filter(|_| self.kind == EventType::MessageEdited)
            .map(|seq| (self.conversation_key, seq))
    }
}

pub(super) fn stored_data(id: EventRef, json: String) -> Result<EventData> {
    RawValue::from_string(json)
        .map(EventData::Stored)
        .map_err(|_| Error::fault(format!("the data of event {id} is not JSON")))
}

/// For a column that is null when its list or map is empty.
pub(super) fn to_json(value: &impl Serialize) -> Option<String> {
    Some(serde_json::to_string(value).expect("its keys are strings"))
        .filter(|json| json != "[]" && json != "{}")
}

fn from_json<T: DeserializeOwned + Default>(column: Option<String>) -> Result<T> {
    // serde's own message could quote the content.
    let decode = |json: String| {
        serde_json::from_str(&json).map_err(|_| Error::fault("a message's row holds bad JSON"))
    };
    column.map_or_else(|| Ok(T::default()), decode)
}

pub(super) fn unpack_recipients(packed: &[u8]) -> Result<Vec<(UserKey, UserSeq)>> {
    let pairs = unpack("the event's recipients", packed)?.into_iter();
    Ok(pairs.map(|(user, user_seq)| (UserKey(user), UserSeq(user_seq))).collect())
}
