//! Finds which users appear in the history that a reader may see, such as former members and bots.

use std::collections::BTreeSet;

use crate::{
    journal::visibility::IS_LIVE,
    model::{EventType, Result, UserKey},
    platform::{Conn, Sql, sql},
};

/// No index orders a user's events by `seq`, so only this many of each user's are tried. If all of those came before the
/// reader joined, as a busy bot's may have, the latest events of a few of their conversations are tried too.
const EVENTS_PER_USER: usize = 1000;
const LATEST_EVENTS: i64 = 2000;
const CONVERSATIONS_MAX: usize = 64;
const REMOVALS_MAX: usize = 10_000;

/// Those of `users` who caused an event that `reader` can list, or who were removed from a group by one.
pub async fn named_in_history(
    conn: &Conn,
    reader: UserKey,
    mut users: BTreeSet<UserKey>,
) -> Result<Vec<UserKey>> {
    if users.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = conn.dialect();
    let (join, by_user) = (dialect.join_in_order(), dialect.by_index("members_by_user"));
    let by_actor = dialect.by_index("events_by_client_id");
    let acted = format!(
        "SELECT actor_key FROM ( \
             SELECT e.actor_key, e.seq, m.first_seq FROM members m {by_user} \
             {join} events e {by_actor} ON e.actor_key = ? AND e.conversation_key = m.conversation_key \
             WHERE m.user_key = ? AND {IS_LIVE} LIMIT {EVENTS_PER_USER} \
         ) acts WHERE seq >= first_seq LIMIT 1"
    );
    let mut named: Vec<UserKey> =
        conn.tuples(Sql::for_each(acted, users.iter().map(|user| [user.0, reader.0]).collect())).await?;
    users.retain(|user| !named.contains(user));
    named.extend(acted_lately(conn, reader, &users).await?);
    users.retain(|user| !named.contains(user));
    if !users.is_empty() {
        let (by_type, removal) = (dialect.by_index("events_by_type"), EventType::MemberRemoved as i64);
        let removed = sql!(
            "SELECT DISTINCT removed_key FROM ( \
                 SELECT e.removed_key FROM members m {by_user} {join} events e {by_type} \
                 ON e.conversation_key = m.conversation_key AND e.type = {removal} AND e.thread IS NULL AND e.seq >= m.first_seq \
                 WHERE m.user_key = ? AND m.in_channel = 0 LIMIT {REMOVALS_MAX} \
             ) removals WHERE removed_key IN (..)",
            reader
        );
        named.extend(conn.tuples::<UserKey>(removed.among(users)).await?);
    }
    Ok(named)
}

async fn acted_lately(conn: &Conn, reader: UserKey, users: &BTreeSet<UserKey>) -> Result<Vec<UserKey>> {
    let dialect = conn.dialect();
    let (join, by_user) = (dialect.join_in_order(), dialect.by_index("members_by_user"));
    let (by_actor, primary) = (dialect.by_index("events_by_client_id"), dialect.by_primary_key());
    let shared = format!(
        "SELECT u.user_key, m.conversation_key, m.first_seq, h.last_seq FROM users u {join} members m {by_user} \
         {join} conversation_heads h ON h.conversation_key = m.conversation_key \
         WHERE u.user_key = ? AND m.user_key = ? AND {IS_LIVE} AND ( \
             SELECT 1 FROM events e {by_actor} WHERE e.actor_key = u.user_key AND e.conversation_key = m.conversation_key LIMIT 1 \
         ) = 1 LIMIT {CONVERSATIONS_MAX}"
    );
    let shared: Vec<(i64, i64, i64, i64)> =
        conn.tuples(Sql::for_each(shared, users.iter().map(|user| [user.0, reader.0]).collect())).await?;
    let ranges =
        shared.into_iter().map(|(user, key, first, last)| [key, first.max(last - LATEST_EVENTS), user]);
    let latest = format!(
        "SELECT actor_key FROM events {primary} WHERE conversation_key = ? AND seq >= ? AND actor_key + 0 = ? LIMIT 1"
    );
    conn.tuples(Sql::for_each(latest, ranges.take(CONVERSATIONS_MAX).collect())).await
}
