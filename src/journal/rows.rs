//! Turns rows of `events` back into events and messages.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, LazyLock},
};

use sea_orm::{DbErr, FromQueryResult, QueryResult, Value};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    expiry::{end_of_life, expires_at, join_expiry},
    streams::{joined_blocks, text_so_far},
};
use crate::{
    config::Count,
    model::{
        ClientId, ConversationId, ConversationKey, Error, Event, EventData, EventRef, EventType, FileFacts,
        LogPosition, Message, MessageKind, Metadata, Result, Seq, Stream, StreamState, Timestamp, UrlSigner,
        UserId, UserKey, UserSeq,
    },
    platform::{Conn, Dialect, RateLimit, sql, unpack},
    telemetry::metric,
};

pub const MESSAGE: i64 = EventType::MessageCreated as i64;
/// The columns of an [`EventRow`], selected from `events e` with [`JOIN_NAMES`].
pub const COLUMNS: &str = concat!(
    "e.conversation_key, c.conversation_id, e.seq, ABS(e.type) AS kind, u.user_id AS actor, \
    e.created_at, e.message_seq, e.updated_seq, e.client_id, e.data, e.stream_state, e.metadata, e.mentions, e.reply_to, \
    e.attachments, e.thread, e.reply_count, e.reactions, e.pinned, e.edited_at, e.recalled_at, e.forwarded_from, \
    e.type < 0 AS purged, c.channel_since, ",
    text_so_far!(),
    " AS text, ",
    expires_at!(),
    " AS expires_at"
);
/// These are outer joins so that the query planners of both SQLite and MySQL start from `events`.
pub const JOIN_NAMES: &str = concat!(join_expiry!(), " LEFT JOIN users u ON u.user_key = e.actor_key");

#[derive(Clone, FromQueryResult)]
pub struct EventRow {
    pub conversation_key: ConversationKey,
    conversation_id: ConversationId,
    pub seq: Seq,
    kind: EventType,
    actor: Option<UserId>,
    created_at: Timestamp,
    pub message_seq: Option<Seq>,
    channel_since: Option<Seq>,
    /// Of the message that the event is about.
    expires_at: Option<Timestamp>,
    #[sea_orm(nested)]
    content: DecodedContent,
}

#[derive(Clone, FromQueryResult)]
struct ContentColumns {
    updated_seq: Option<Seq>,
    client_id: Option<ClientId>,
    data: Option<String>,
    text: Option<String>,
    stream_state: Option<StreamState>,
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
    forwarded_from: Option<String>,
    purged: bool,
}

/// Stores a decoding error in its row, so that one damaged row does not fail the whole query.
#[derive(Clone)]
struct DecodedContent(Result<ContentColumns>);

impl FromQueryResult for DecodedContent {
    fn from_query_result(row: &QueryResult, prefix: &str) -> Result<Self, DbErr> {
        // The driver's own message could quote the content.
        let damaged = |_| Error::fault("an event's row holds a value that cannot be decoded");
        Ok(Self(ContentColumns::from_query_result(row, prefix).map_err(damaged)))
    }
}

/// The messages that a set of `message.edited` events are about. Those events store no text of their own, so a recall
/// has only one row to wipe.
pub struct EditedMessages(HashMap<LogPosition, EventRow>);

impl EditedMessages {
    pub async fn read<'a>(conn: &Conn, events: impl Iterator<Item = &'a EventRow>) -> Result<Self> {
        let positions: BTreeSet<_> = events.filter_map(EventRow::edited).collect();
        let rows = EventRow::read(conn, positions).await?;
        Ok(Self(rows.into_iter().map(|row| (row.position(), row)).collect()))
    }
}

impl EventRow {
    /// Reads the rows in no particular order, with no visibility check.
    pub async fn read(conn: &Conn, positions: impl IntoIterator<Item = LogPosition>) -> Result<Vec<Self>> {
        let query =
            sql!("SELECT {COLUMNS} FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)");
        conn.rows(query.among(positions)).await
    }

    pub fn position(&self) -> LogPosition {
        (self.conversation_key, self.seq)
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }

    /// Decodes the message even if it has expired.
    pub fn into_message(self, signer: &UrlSigner) -> Result<Message> {
        let content = self.content.0?;
        Ok(Message {
            conversation_id: self.conversation_id,
            seq: self.seq,
            updated_seq: content.updated_seq.unwrap_or(self.seq),
            kind: MessageKind::sent_by(self.actor.as_ref()),
            sender: self.actor,
            client_id: content.client_id,
            stream: content.stream_state.map(|state| Stream::new(state, content.text.as_deref())),
            text: content.text,
            metadata: content.metadata,
            mentions: from_json(content.mentions)?,
            attachments: from_json::<Vec<FileFacts>>(content.attachments)?
                .into_iter()
                .map(|file| signer.sign(file))
                .collect(),
            forwarded_from: from_json(content.forwarded_from)?,
            reply_to: content.reply_to,
            thread: content.thread,
            reply_count: content.reply_count,
            reactions: from_json(content.reactions)?,
            my_reactions: Vec::new(),
            pinned: content.pinned.unwrap_or(false),
            created_at: self.created_at,
            edited_at: content.edited_at,
            recalled_at: content.recalled_at,
            purged: content.purged,
            expires_at: self.expires_at,
        })
    }

    /// Decodes a message for a client, unless it has expired. A damaged message is logged and skipped, so the client
    /// still gets the others.
    pub fn into_shown_message(self, signer: &UrlSigner) -> Option<(LogPosition, Message)> {
        if self.has_expired() {
            return None;
        }
        let position = self.position();
        let id = self.id();
        self.into_message(signer)
            .inspect_err(|error| report_damage(id, error))
            .ok()
            .map(|message| (position, message))
    }

    /// Decodes the event with no visibility check. An event about an expired message has no content. Fails if the row is damaged.
    pub fn into_event(self, edited: &EditedMessages, signer: &UrlSigner) -> Result<Event> {
        let blank = self.blank();
        Ok(Event { data: self.into_data(edited, signer)?, ..blank })
    }

    /// Decodes an event for a client. An invisible or damaged event loses its content but keeps its numbers and its
    /// type, so that the client sees no gap.
    pub fn into_shown_event(self, visible: bool, edited: &EditedMessages, signer: &UrlSigner) -> Event {
        let blank = self.blank();
        let data = visible
            .then(|| self.into_data(edited, signer).inspect_err(|error| report_damage(blank.id, error)).ok());
        Event { data: data.flatten().unwrap_or(EventData::Invisible {}), ..blank }
    }

    fn id(&self) -> EventRef {
        EventRef::Logged(self.position(), self.created_at)
    }

    fn blank(&self) -> Event {
        Event {
            id: self.id(),
            kind: self.kind,
            conversation_id: Some(self.conversation_id.clone()),
            seq: Some(self.seq),
            user_seq: None,
            actor: self.actor.clone(),
            at: self.created_at,
            conversation: self.conversation_key,
            in_channel: self.channel_since.is_some_and(|since| since <= self.seq),
            data: EventData::Invisible {},
        }
    }

    fn into_data(mut self, edited: &EditedMessages, signer: &UrlSigner) -> Result<EventData> {
        let data = self.content.0.as_mut().map(|content| content.data.take()).map_err(|error| error.clone());
        Ok(match (self.kind, self.edited().and_then(|position| edited.0.get(&position))) {
            // Withhold the content: only the newer version that wrote the event knows who may see it.
            (EventType::Unknown, _) => EventData::Invisible {},
            _ if self.has_expired() => EventData::Invisible {},
            // The message was read after the event, and its content may have been deleted in between.
            (_, Some(message)) if message.has_expired() => EventData::Invisible {},
            (EventType::MessageCreated, _) => EventData::Message {
                thread_reply_count: from_json(data?)?,
                message: Arc::new(self.into_message(signer)?),
            },
            (_, Some(message)) => EventData::Message {
                message: Arc::new(message.clone().into_message(signer)?),
                thread_reply_count: None,
            },
            (_, None) => stored_data(self.id(), data?.unwrap_or_default())?,
        })
    }

    fn edited(&self) -> Option<LogPosition> {
        self.message_seq
            .filter(|_| self.kind == EventType::MessageEdited)
            .map(|seq| (self.conversation_key, seq))
    }
}

/// Counts and logs a damaged event. The logging is rate limited, since clients can read the row as often as they like.
pub fn report_damage(event: EventRef, error: &Error) {
    static ALLOWANCE: LazyLock<RateLimit> =
        LazyLock::new(|| RateLimit::per_minute(true, Count::new(10), "too many log lines"));
    metric::DELIVERIES_FAILED.add_to(["unreadable"], 1);
    if ALLOWANCE.spend(0, 1).is_ok() {
        tracing::error!(%event, cause = error.cause(), "a damaged event was withheld; run `tidings audit`");
    }
}

pub fn stored_data(id: EventRef, json: String) -> Result<EventData> {
    RawValue::from_string(json)
        .map(EventData::Stored)
        .map_err(|_| Error::fault(format!("the data of event {id} is not JSON")))
}

/// Serialises a list or a map for a column that stores an empty one as null.
pub fn to_json(value: &impl Serialize) -> Option<String> {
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

pub fn unpack_recipients(packed: &[u8]) -> Result<Vec<(UserKey, UserSeq)>> {
    let recipients: Vec<(i64, i64)> = unpack("the event's recipients", packed)?;
    Ok(recipients.into_iter().map(|(user, user_seq)| (UserKey(user), UserSeq(user_seq))).collect())
}

/// Builds SQL that compares the primary key of `e` with a log position, in the form that this dialect's query planner
/// turns into a range scan.
pub fn compare_position(dialect: Dialect, sign: &str, (key, seq): LogPosition) -> (String, Vec<Value>) {
    match dialect {
        Dialect::Sqlite => {
            (format!("(e.conversation_key, e.seq) {sign} (?, ?)"), vec![key.into(), seq.into()])
        }
        Dialect::MySql => (
            format!("(e.conversation_key {sign} ? OR e.conversation_key = ? AND e.seq {sign} ?)"),
            vec![key.into(), key.into(), seq.into()],
        ),
    }
}
