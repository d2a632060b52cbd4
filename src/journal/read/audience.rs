//! Reads back the events that outbox jobs refer to, with their recipients (for push and offline notices) or without,
//! and finds who may be shown a message now.

use std::collections::HashMap;

use sea_orm::FromQueryResult;

use crate::{
    journal::{
        expiry::{JOIN_EXPIRY, is_expired},
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES, unpack_recipients},
        timeline::read_private,
        visibility::{IS_LIVE, MEMBER_SEES},
    },
    model::{
        AddressedEvent, ConversationKey, Error, Event, EventRef, Kind, LogPosition, Message, Result, Seq,
        UrlSigner, UserKey,
    },
    platform::{Conn, sql},
};

/// Reads events in their current state. A missing or damaged event is returned in the second list with its error, and
/// does not fail the others.
pub async fn events_at(
    conn: &Conn,
    signer: &UrlSigner,
    references: &[EventRef],
) -> Result<(Vec<Event>, Vec<(EventRef, Error)>)> {
    let positions = references.iter().filter_map(|reference| reference.log_position());
    let rows = EventRow::read(conn, Vec::from_iter(positions)).await?;
    let edited = EditedMessages::read(conn, rows.iter()).await?;
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.position(), row)).collect();
    let mut sound = Vec::new();
    let mut faulty = Vec::new();
    for reference in references {
        let row = reference.log_position().and_then(|position| rows.remove(&position)).ok_or_else(not_logged);
        match row.and_then(|row| row.into_event(&edited, signer)) {
            Ok(event) => sound.push(event),
            Err(error) => faulty.push((*reference, error)),
        }
    }
    Ok((sound, faulty))
}

/// Reads events with their recipients. A missing or damaged event is returned in the second list with its error, and
/// does not fail the others.
pub async fn addressed_events(
    conn: &Conn,
    signer: &UrlSigner,
    references: &[EventRef],
) -> Result<(Vec<AddressedEvent>, Vec<(EventRef, Error)>)> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        recipients: Vec<u8>,
        in_a_channel: bool,
    }
    let logged = || references.iter().filter_map(|reference| Some((reference, reference.log_position()?)));
    let positions: Vec<_> = logged().map(|(_, position)| position).collect();
    let events = sql!(
        "SELECT {COLUMNS}, e.recipients, c.channel_since IS NOT NULL AS in_a_channel \
         FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let rows: Vec<Row> = conn.rows(events.among(positions)).await?;
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    // A channel's members are never enumerated. The few recipients of a channel event are marked as withheld, so their
    // sessions read the event from SQL themselves.
    let positions: Vec<_> =
        rows.iter().filter(|row| !row.in_a_channel).map(|row| row.event.position()).collect();
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.event.position(), row)).collect();

    // Visibility is read after the events: a user who may see an event now could also see it when it was read.
    let join = conn.dialect().join_in_order();
    let audience = sql!(
        "SELECT e.conversation_key, e.seq, m.user_key \
         FROM events e {join} members m ON m.conversation_key = e.conversation_key \
         WHERE {MEMBER_SEES} AND (e.conversation_key, e.seq) IN (..)"
    );
    let mut audience: Vec<(ConversationKey, Seq, UserKey)> = conn.tuples(audience.among(positions)).await?;
    audience.sort_unstable();

    let mut address = |(conversation, seq): LogPosition| {
        let row = rows.remove(&(conversation, seq)).ok_or_else(not_logged)?;
        let recipients = unpack_recipients(&row.recipients)?;
        let mut withheld: Vec<_> = recipients.iter().map(|(user, _)| *user).collect();
        withheld.retain(|user| audience.binary_search(&(conversation, seq, *user)).is_err());
        withheld.sort_unstable();
        Ok(AddressedEvent { event: row.event.into_event(&edited, signer)?, recipients, withheld })
    };
    let mut sound = Vec::new();
    let mut faulty = Vec::new();
    for (reference, position) in logged() {
        match address(position) {
            Ok(addressed) => sound.push(addressed),
            Err(error) => faulty.push((*reference, error)),
        }
    }
    // A private event that retention has deleted no longer needs delivering, so it is left out without an error.
    let private = read_private(conn, references.iter().filter_map(|id| id.private_position()).collect());
    for (recipient, event) in private.await? {
        sound.push(AddressedEvent { event, recipients: vec![recipient], withheld: Vec::new() });
    }
    Ok((sound, faulty))
}

/// Like [`addressed_events`], for the messages that notices are about. A stream is left out while it is open. After that
/// it has the recipients and the time of its end, since a device that acknowledged its start has not seen its text.
pub async fn noticed_messages(
    conn: &Conn,
    signer: &UrlSigner,
    references: &[EventRef],
) -> Result<(Vec<AddressedEvent>, Vec<(EventRef, Error)>)> {
    let (mut messages, faulty) = addressed_events(conn, signer, references).await?;
    messages.retain(|one| !one.event.data.message().is_some_and(Message::is_streaming));
    let streamed = messages
        .iter()
        .filter(|one| one.event.data.message().is_some_and(|message| message.stream.is_some()));
    let join = conn.dialect().join_in_order();
    let ends = sql!(
        "SELECT e.conversation_key, e.seq, x.seq, x.created_at FROM events e \
         {join} events x ON x.conversation_key = e.conversation_key AND x.seq = e.stream_end \
         WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let ends = conn
        .tuples(ends.among(Vec::from_iter(streamed.filter_map(|one| one.event.id.log_position()))))
        .await?;
    let started: HashMap<EventRef, LogPosition> =
        ends.into_iter().map(|(key, seq, end, at)| (EventRef::Logged((key, end), at), (key, seq))).collect();
    for end in addressed_events(conn, signer, &Vec::from_iter(started.keys().copied())).await?.0 {
        let is_start =
            |one: &&mut AddressedEvent| one.event.id.log_position() == started.get(&end.event.id).copied();
        if let Some(start) = messages.iter_mut().find(is_start) {
            (start.event.at, start.recipients, start.withheld) = (end.event.at, end.recipients, end.withheld);
        }
    }
    Ok((messages, faulty))
}

/// The members who may see the text of each of these messages now. None of them may be in a channel.
pub async fn readers_of(
    conn: &Conn,
    messages: Vec<LogPosition>,
) -> Result<Vec<(ConversationKey, Seq, UserKey)>> {
    let readers = readers(conn);
    conn.tuples(
        sql!(
            "SELECT e.conversation_key, e.seq, m.user_key {readers} AND (e.conversation_key, e.seq) IN (..)"
        )
        .among(messages),
    )
    .await
}

/// Those of `users` who may see the text of this message now.
pub async fn readers_among(
    conn: &Conn,
    (key, seq): LogPosition,
    users: Vec<UserKey>,
) -> Result<Vec<UserKey>> {
    let readers = readers(conn);
    let query = sql!(
        "SELECT m.user_key {readers} AND e.conversation_key = ? AND e.seq = ? AND m.user_key IN (..)",
        key,
        seq
    );
    conn.tuples(query.among(users)).await
}

fn readers(conn: &Conn) -> String {
    let (join, is_expired) = (conn.dialect().join_in_order(), is_expired(conn.dialect()));
    format!(
        "FROM events e {JOIN_EXPIRY} {join} members m ON m.conversation_key = e.conversation_key \
         WHERE e.recalled_at IS NULL AND NOT {is_expired} AND {MEMBER_SEES} AND {IS_LIVE}"
    )
}

fn not_logged() -> Error {
    Error::fault("the event is not in the log")
}

/// Whom a message is from, and where it is, for a notification.
#[derive(FromQueryResult)]
pub struct MessageNames {
    conversation_key: ConversationKey,
    seq: Seq,
    pub actor_key: UserKey,
    pub sender_name: Option<String>,
    pub conversation_name: Option<String>,
    pub kind: Kind,
}

pub async fn message_names(
    conn: &Conn,
    messages: impl IntoIterator<Item = LogPosition>,
) -> Result<HashMap<LogPosition, MessageNames>> {
    let query = sql!(
        "SELECT e.conversation_key, e.seq, e.actor_key, u.name AS sender_name, c.name AS conversation_name, c.kind \
         FROM events e {JOIN_NAMES} WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let rows: Vec<MessageNames> = conn.rows(query.among(messages)).await?;
    Ok(rows.into_iter().map(|row| ((row.conversation_key, row.seq), row)).collect())
}
