//! Reads a user's timeline.

use std::{collections::HashMap, ops::RangeInclusive};

use sea_orm::FromQueryResult;

use super::{
    Journal, private,
    rows::{COLUMNS, Edited, EventRow, JOIN_NAMES},
    visibility::stream_shows,
};
use crate::{
    model::{Error, Event, Limit, Result, UserKey, UserSeq},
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
            /// `None` for a private event.
            #[sea_orm(nested)]
            event: Option<EventRow>,
            user_seq: UserSeq,
            visible: Option<bool>,
        }
        let through = through.min(after.plus(limit.count()));
        if through <= after {
            return Ok(Vec::new());
        }
        let visible = stream_shows("t.user_key");
        let query = sql!(
            "SELECT {COLUMNS}, t.user_seq, {visible} AS visible FROM timeline t \
             LEFT JOIN events e ON e.conversation_key = t.conversation_key AND e.seq = t.seq {JOIN_NAMES} \
             LEFT JOIN members m ON m.conversation_key = t.conversation_key AND m.user_key = t.user_key \
             WHERE t.user_key = ? AND t.user_seq > ? AND t.user_seq <= ? ORDER BY t.user_seq",
            user,
            after,
            through,
        );
        let rows: Vec<Row> = self.database.rows(query).await?;
        if rows.len() as i64 != through.0 - after.0 {
            return Err(NOT_KEPT);
        }
        let edited = Edited::read(&self.database, rows.iter().flat_map(|row| &row.event)).await?;
        let private = rows.iter().filter(|row| row.event.is_none()).map(|row| (user, row.user_seq)).collect();
        let mut private = private::read(&self.database, private).await?;
        let event = |Row { event, user_seq, visible }| match event {
            Some(row) => Ok((user_seq, row.into_event(visible == Some(true), &edited)?)),
            None => Ok((user_seq, private.remove(&(user, user_seq)).ok_or(NOT_KEPT)?)),
        };
        rows.into_iter().map(event).collect()
    }
}

/// The values of `after` that the user's timeline can serve. The last is its head.
pub async fn kept_range(conn: &Conn, user: UserKey) -> Result<RangeInclusive<UserSeq>> {
    let query = sql!(
        "SELECT h.head, (SELECT MIN(t.user_seq) FROM timeline t WHERE t.user_key = ?) \
         FROM timeline_heads h WHERE h.user_key = ?",
        user,
        user
    );
    let (head, oldest): (UserSeq, Option<UserSeq>) = conn.tuple(query).await?.unwrap_or_default();
    Ok(oldest.map_or(head, |oldest| oldest.plus(-1))..=head)
}
