//! Reads a user's timeline.

use std::{collections::HashMap, ops::RangeInclusive};

use sea_orm::FromQueryResult;

use super::{
    Journal,
    entries::{self, PRIVATE},
    private,
    rows::{COLUMNS, Edited, EventRow, JOIN_NAMES},
    visibility::{JOIN_READER, stream_shows},
};
use crate::{
    model::{Error, Event, EventRef, Limit, Result, UserKey, UserSeq},
    platform::{Conn, sql},
};

const NOT_KEPT: Error = Error::CursorExpired("the timeline is not kept that far back");

impl Journal {
    /// The `user_seq` of the user's last event; 0 if there is none.
    pub async fn head(&self, user: UserKey) -> Result<UserSeq> {
        Ok(self.heads([user]).await?.remove(&user).unwrap_or_default())
    }

    /// Leaves out users whose timeline has never had an event.
    pub async fn heads(&self, users: impl IntoIterator<Item = UserKey>) -> Result<HashMap<UserKey, UserSeq>> {
        let query = sql!("SELECT user_key, head FROM timeline_heads WHERE user_key IN (..)").among(users);
        Ok(self.database.tuples(query).await?.into_iter().collect())
    }

    /// The first events past `after`, up to and including `through`, which must not be past the head.
    ///
    /// They start at `after + 1` and have no gap, or else the answer is [`Error::CursorExpired`].
    pub async fn timeline(
        &self,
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
        let slots = entries::slots(user, after, through.min(after.plus(limit.count())));
        let places: Option<Vec<_>> = entries::read(&self.database, &slots).await?.into_iter().collect();
        let entries = Vec::from_iter(slots.into_iter().zip(places.ok_or(NOT_KEPT)?));
        let (own, logged): (Vec<_>, Vec<_>) =
            entries.iter().copied().partition(|(_, (_, seq))| *seq == PRIVATE);

        let visible = stream_shows("?");
        let query = sql!(
            "SELECT {COLUMNS}, {visible} AS visible FROM events e {JOIN_NAMES} {JOIN_READER} \
             WHERE (e.conversation_key, e.seq) IN (..)",
            user,
            user
        );
        let logged = Vec::from_iter(logged.into_iter().map(|(_, place)| place));
        let rows: Vec<Row> = self.database.rows(query.among(logged)).await?;
        let edited = Edited::read(&self.database, rows.iter().map(|row| &row.event)).await?;
        let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.event.place(), row)).collect();
        let mut own = private::read(&self.database, own.into_iter().map(|(slot, _)| slot).collect()).await?;
        let event = |(slot @ (_, user_seq), place)| match rows.remove(&place) {
            Some(Row { event, visible }) => {
                Ok((user_seq, event.into_shown_event(visible == Some(true), &edited)))
            }
            None => Ok((user_seq, own.remove(&slot).ok_or(NOT_KEPT)?)),
        };
        entries.into_iter().map(event).collect()
    }
}

/// The id of the event at this place in the user's timeline. `None` if it has expired, or was never written.
pub async fn event_id_at(conn: &Conn, user: UserKey, user_seq: UserSeq) -> Result<Option<EventRef>> {
    if user_seq == UserSeq(0) {
        return Ok(None);
    }
    let slot = [(user, user_seq)];
    let entry = entries::read(conn, &slot).await?;
    let time = entries::times(conn, &slot, &entry).await?;
    Ok(entry[0].zip(time[0]).map(|((conversation, seq), at)| match seq {
        PRIVATE => EventRef::private(user, user_seq, at),
        _ => EventRef { conversation, seq, at },
    }))
}

/// The values of `after` that the user's timeline can serve. The last is its head.
pub async fn kept_range(conn: &Conn, user: UserKey) -> Result<RangeInclusive<UserSeq>> {
    let query = sql!("SELECT expired, head FROM timeline_heads WHERE user_key = ?", user);
    let (expired, head) = conn.tuple(query).await?.unwrap_or_default();
    Ok(expired..=head)
}
