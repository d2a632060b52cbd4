//! The rule for when a message expires. It is in SQL, so that it holds from that very moment, on every replica, however
//! far behind the deletion of the content is.
//!
//! A message expires at the end of its own time to live or of the installation's lifetime for messages, whichever is
//! first. It has also expired once its conversation's `expired_seq` has passed it.

use crate::{
    model::{EventType, LogPosition, Result},
    platform::{Conn, Dialect, sql},
};

/// The `type` of a message whose content retention has deleted, or that was purged with its sender's ban. Readers see it
/// as `message.created`, but the index on `type` leaves it out, so no page has to scan past such messages.
pub const UNLISTED_MESSAGE: i64 = -(EventType::MessageCreated as i64);

/// True for a row of `events` whose content retention has deleted.
pub const IS_DELETED: &str = "(type < 0 AND COALESCE(expires_at, 1) = 0)";

/// Joins what the rule needs for `events e`: the conversation as `c`, and the lifetime as `life`.
macro_rules! join_expiry {
    () => {
        "LEFT JOIN conversations c ON c.conversation_key = e.conversation_key \
         LEFT JOIN server_state life ON life.name = 'message_lifetime'"
    };
}
pub(super) use join_expiry;

/// When the message in this row of `events` expires by time, or null.
macro_rules! end_of_life {
    ($row:literal) => {
        concat!(
            "CASE WHEN ",
            $row,
            ".expires_at IS NULL OR ",
            $row,
            ".expires_at > ",
            $row,
            ".created_at + CAST(life.value AS SIGNED) ",
            "THEN ",
            $row,
            ".created_at + CAST(life.value AS SIGNED) ELSE ",
            $row,
            ".expires_at END"
        )
    };
}
pub(super) use end_of_life;

/// When the message that the event `e` is about expires, or null.
macro_rules! expires_at {
    () => {
        concat!(
            "CASE WHEN e.message_seq <= c.expired_seq THEN 0 WHEN e.message_seq = e.seq THEN ",
            end_of_life!("e"),
            " WHEN e.message_seq < e.seq THEN (SELECT ",
            end_of_life!("about"),
            " FROM events about WHERE about.conversation_key = e.conversation_key AND about.seq = e.message_seq) END"
        )
    };
}
pub(super) use expires_at;

pub const JOIN_EXPIRY: &str = join_expiry!();

/// The time from which the event `e` of the conversation `c` counts as ageing. An event among imported messages is
/// younger than they are, and must not hold up their deletion.
pub const AGES_FROM: &str =
    "CASE WHEN e.seq <= c.imported_seq AND COALESCE(e.message_seq, 0) <> e.seq THEN 0 ELSE e.created_at END";

/// True if the message `e` has expired. It needs [`JOIN_EXPIRY`].
pub fn is_expired(dialect: Dialect) -> String {
    format!("(e.seq <= c.expired_seq OR COALESCE({} <= {}, 0))", end_of_life!("e"), dialect.now())
}

/// Those of these messages that have expired.
pub async fn expired_among(conn: &Conn, messages: Vec<LogPosition>) -> Result<Vec<LogPosition>> {
    let is_expired = is_expired(conn.dialect());
    let query = sql!(
        "SELECT e.conversation_key, e.seq FROM events e {JOIN_EXPIRY} \
         WHERE e.message_seq = e.seq AND {is_expired} AND (e.conversation_key, e.seq) IN (..)"
    );
    conn.tuples(query.among(messages)).await
}
