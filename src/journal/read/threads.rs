//! Threads whose root a reader may not see, because they joined later, hid or cleared it, or it has expired.

use std::collections::BTreeSet;

use crate::{
    journal::{
        expiry::{JOIN_EXPIRY, is_expired},
        visibility::MEMBER_SEES,
    },
    model::{ConversationKey, LogPosition, Result, Seq, UserKey},
    platform::{Conn, Sql},
};

/// Only a thread's latest replies are tried, since a reader who sees any reply nearly always sees one of those.
const REPLIES_TRIED: usize = 200;

/// Those of these pairs of a reader and a root for which the reader may see a reply, and so may list and answer the
/// thread. Runs no statement if there are none.
pub async fn open_threads(
    conn: &Conn,
    roots: BTreeSet<(UserKey, LogPosition)>,
) -> Result<BTreeSet<(UserKey, LogPosition)>> {
    if roots.is_empty() {
        return Ok(BTreeSet::new());
    }
    let dialect = conn.dialect();
    let (join, index, is_expired) = (dialect.join_in_order(), dialect.by_primary_key(), is_expired(dialect));
    let system = UserKey::SYSTEM.0;
    let seen = format!(
        "SELECT x.reader, x.conversation_key, x.thread FROM ( \
             SELECT CAST(? AS SIGNED) AS reader, conversation_key, thread, seq FROM thread_replies {index} \
             WHERE conversation_key = ? AND thread = ? ORDER BY seq DESC LIMIT {REPLIES_TRIED} \
         ) x {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.seq {JOIN_EXPIRY} \
         LEFT JOIN members m ON m.conversation_key = e.conversation_key AND m.user_key = x.reader \
         WHERE (x.reader = {system} OR {MEMBER_SEES}) AND NOT {is_expired} LIMIT 1"
    );
    let sets = roots.into_iter().map(|(reader, (key, root))| [reader.0, key.0, root.0]).collect();
    let rows: Vec<(UserKey, ConversationKey, Seq)> = conn.tuples(Sql::for_each(seen, sets)).await?;
    Ok(rows.into_iter().map(|(reader, key, root)| (reader, (key, root))).collect())
}
