//! Counts what a member has not read, from the log itself: there is no counter that could drift.

use std::collections::HashMap;

use super::{Span, rows::MESSAGE, visibility::MEMBER_SEES};
use crate::{
    model::{ConversationKey, Result, UserKey},
    platform::{Conn, Dialect, Sql, sql},
};

const COUNT_MAX: i64 = 1000;
/// Sending does not move the read mark, so without this a member who only writes would have no bound.
const EVENTS_SCANNED_MAX: i64 = 20_000;

#[derive(Clone, Copy, Default)]
pub struct Unread {
    pub messages: i64,
    pub mentions: i64,
}

/// The visible, unrecalled messages of others within each conversation's span.
pub async fn unread(
    conn: &Conn,
    user: UserKey,
    spans: Vec<(ConversationKey, Span)>,
) -> Result<HashMap<ConversationKey, Unread>> {
    let dialect = conn.dialect();
    let (index, join) = (dialect.by_primary_key(), dialect.join_in_order());
    // A long union takes SQLite quadratic time, and unlike MySQL it reads a correlated range as a range.
    let [key, reader, recent, after, before] =
        [1, 2, 3, 4, 5].map(|column| dialect.pick(format!("s.column{column}"), "?".to_owned()));
    let count = |source: &str, lead: &str, after: &str| {
        format!(
            "SELECT COUNT(*) FROM (SELECT 1 FROM members m {join} {source} \
             WHERE m.conversation_key = {key} AND m.user_key = {reader} \
             AND {lead}.conversation_key = {key} AND {lead}.seq > {after} AND {lead}.seq < {before} \
             AND e.type = {MESSAGE} AND e.actor_key <> m.user_key AND e.recalled_at IS NULL AND {MEMBER_SEES} \
             LIMIT {COUNT_MAX}) counted"
        )
    };
    let mentioned = format!(
        "mentions n ON n.user_key = m.user_key {join} events e ON e.conversation_key = n.conversation_key AND e.seq = n.seq"
    );
    let (messages, mentions) =
        (count(&format!("events e {index}"), "e", &recent), count(&mentioned, "n", &after));
    let counts = format!("({messages}) AS messages, ({mentions}) AS mentions");
    let sets = spans.into_iter().map(|(key, Span { after, before, .. })| {
        (key.0, user.0, after.0.max(before.0 - EVENTS_SCANNED_MAX), after.0, before.0)
    });
    let query = match dialect {
        Dialect::Sqlite => sql!("SELECT {key}, {counts} FROM (SELECT DISTINCT * FROM (..)) s").among(sets),
        Dialect::MySql => Sql::for_each(
            format!("SELECT conversation_key, {counts} FROM conversation_heads WHERE conversation_key = ?"),
            sets.map(|(key, user, recent, after, before)| {
                [key, user, key, recent, before, key, user, key, after, before, key]
            }),
        ),
    };
    let counts: Vec<(ConversationKey, i64, i64)> = conn.tuples(query).await?;
    // A mention is an unread message even if it lies before the events that were scanned.
    let unread = |(key, messages, mentions): (_, i64, i64)| {
        (key, Unread { messages: messages.max(mentions), mentions })
    };
    Ok(counts.into_iter().map(unread).collect())
}
