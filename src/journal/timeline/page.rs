//! Reads a user's timeline.

use std::{collections::HashMap, ops::RangeInclusive};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QuerySelect};

use super::{
    entries::{PRIVATE, entry_times, positions_between, read_entries},
    private::read_private,
};
use crate::{
    journal::{
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES},
        visibility::{JOIN_READER, stream_shows},
    },
    model::{Error, Event, EventRef, Limit, Result, StreamedTextBudget, UrlSigner, UserKey, UserSeq},
    platform::{Conn, select_among, sql},
    schema::timeline_head,
};

const NOT_KEPT: Error = Error::CursorExpired("the timeline is not kept that far back");

/// The `user_seq` of the user's last event; 0 if there is none.
pub async fn last_user_seq(conn: &Conn, user: UserKey) -> Result<UserSeq> {
    Ok(last_user_seqs(conn, vec![user]).await?.remove(&user).unwrap_or_default())
}

/// Leaves out users whose timeline has never had an event.
pub async fn last_user_seqs(conn: &Conn, users: Vec<UserKey>) -> Result<HashMap<UserKey, UserSeq>> {
    let among = |users| {
        timeline_head::Entity::find()
            .select_only()
            .columns([timeline_head::Column::UserKey, timeline_head::Column::Head])
            .filter(timeline_head::Column::UserKey.is_in(users))
            .into_tuple()
            .all(conn)
    };
    Ok(select_among(users, among).await?.into_iter().collect())
}

/// The first events past `after`, up to and including `through`, which must not be past the head.
///
/// The events start at `after + 1` and have no gaps. If any is missing, the result is [`Error::CursorExpired`].
pub async fn timeline_page(
    conn: &Conn,
    signer: &UrlSigner,
    user: UserKey,
    after: UserSeq,
    through: UserSeq,
    limit: Limit,
) -> Result<Vec<(UserSeq, Event)>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        visible: Option<bool>,
    }
    let slots = positions_between(user, after, through.min(after.plus(limit.count())));
    let positions: Option<Vec<_>> = read_entries(conn, &slots).await?.into_iter().collect();
    let entries = Vec::from_iter(slots.into_iter().zip(positions.ok_or(NOT_KEPT)?));
    let (own, logged): (Vec<_>, Vec<_>) = entries.iter().copied().partition(|(_, (_, seq))| *seq == PRIVATE);

    let visible = stream_shows("?");
    let query = sql!(
        "SELECT {COLUMNS}, {visible} AS visible FROM events e {JOIN_NAMES} {JOIN_READER} \
         WHERE (e.conversation_key, e.seq) IN (..)",
        user,
        user
    );
    let logged = Vec::from_iter(logged.into_iter().map(|(_, position)| position));
    let rows: Vec<Row> = conn.rows(query.among(logged)).await?;
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.event.position(), row)).collect();
    let mut own = read_private(conn, own.into_iter().map(|(slot, _)| slot).collect()).await?;
    let event = |(slot @ (_, user_seq), position)| match rows.remove(&position) {
        Some(Row { event, visible }) => {
            Ok((user_seq, event.into_shown_event(visible == Some(true), &edited, signer)))
        }
        None => Ok((user_seq, own.remove(&slot).ok_or(NOT_KEPT)?)),
    };
    let mut events = entries.into_iter().map(event).collect::<Result<Vec<_>>>()?;
    StreamedTextBudget::cut(&mut events, |(_, event)| event.data.message());
    Ok(events)
}

/// The id of the event at this position in the user's timeline. `None` if it has expired or was never written.
pub async fn event_id_at(conn: &Conn, user: UserKey, user_seq: UserSeq) -> Result<Option<EventRef>> {
    if user_seq == UserSeq(0) {
        return Ok(None);
    }
    let slot = [(user, user_seq)];
    let entry = read_entries(conn, &slot).await?;
    let time = entry_times(conn, &slot, &entry).await?;
    Ok(entry[0].zip(time[0]).map(|((conversation, seq), at)| match seq {
        PRIVATE => EventRef::Private((user, user_seq), at),
        _ => EventRef::Logged((conversation, seq), at),
    }))
}

/// The values of `after` that the user's timeline can serve. The last is its head.
pub async fn kept_range(conn: &Conn, user: UserKey) -> Result<RangeInclusive<UserSeq>> {
    let row = timeline_head::Entity::find_by_id(user).one(conn).await?;
    Ok(row.map_or(UserSeq(0)..=UserSeq(0), |row| row.expired..=row.head))
}
