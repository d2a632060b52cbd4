//! Each user's unread messages over all their conversations.

use std::{collections::HashMap, time::Duration};

use sea_orm::FromQueryResult;
use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::ToSchema;

use super::view::TAIL;
use crate::{
    journal::{IS_LIVE, LogTail, UnreadRange, unread},
    model::{Error, Result, Seq, UserKey},
    platform::{Conn, sql},
};

/// An overall timeout. The totals take many statements, whose separate timeouts would add up.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// These fit in one statement, so that all who share a conversation read the same end of its log.
const USERS_PER_READ: usize = 64;

/// Over the conversations that the user has not muted.
#[derive(Default, Serialize, ToSchema)]
pub struct UnreadTotals {
    messages: i64,
    mentions: i64,
    /// Those with any unread message.
    conversations: usize,
}

/// Each user's total of unread messages. It leaves out those that could not be counted in time, since a notification is
/// worth sending without its total. `users` must be distinct.
pub async fn unread_messages(conn: &Conn, users: &[UserKey], time_limit: Duration) -> HashMap<UserKey, i64> {
    let deadline = Instant::now() + time_limit;
    let mut counted = HashMap::new();
    for users in users.chunks(USERS_PER_READ) {
        let Ok(Ok(totals)) = timeout_at(deadline, unread_totals(conn, users)).await else { break };
        counted
            .extend(users.iter().map(|user| (*user, totals.get(user).map_or(0, |totals| totals.messages))));
    }
    counted
}

/// Leaves out the users who have nothing unread.
pub(super) async fn unread_totals(conn: &Conn, users: &[UserKey]) -> Result<HashMap<UserKey, UnreadTotals>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        tail: LogTail,
        user_key: UserKey,
        read_seq: Seq,
        cleared_seq: Seq,
    }
    let mut totals = HashMap::<_, UnreadTotals>::new();
    let marks = sql!(
        "SELECT {TAIL}, m.user_key, m.read_seq, m.cleared_seq FROM members m \
         LEFT JOIN conversation_heads h ON h.conversation_key = m.conversation_key \
         WHERE m.muted = 0 AND {IS_LIVE} AND h.last_message_seq > m.read_seq AND m.user_key IN (..)"
    );
    let rows: Vec<Row> = conn.rows(marks.among(users.iter().copied())).await?;
    let ranges = Vec::from_iter(rows.iter().map(|row| UnreadRange {
        user: row.user_key,
        tail: &row.tail,
        after: row.read_seq.max(row.cleared_seq),
    }));
    let counts = timeout(TIME_LIMIT, unread(conn, &ranges)).await;
    let counts = counts.or(Err(Error::Unavailable("there is too much unread to count in time")))??;
    for (row, counts) in rows.iter().zip(counts) {
        let total = totals.entry(row.user_key).or_default();
        total.messages += counts.messages;
        total.mentions += counts.mentions;
        total.conversations += usize::from(counts.messages > 0);
    }
    Ok(totals)
}
