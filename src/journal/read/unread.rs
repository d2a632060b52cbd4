//! Counts what a member has not read, from the log's sender index: no member has a counter that could drift.

use std::collections::{HashMap, HashSet};

use sea_orm::FromQueryResult;

use crate::{
    journal::{
        visibility::MEMBER_SEES,
        write::{NOBODY, block_start, unpack_senders},
    },
    model::{ConversationKey, LogPosition, Result, Seq, UserKey},
    platform::{Conn, Sql},
};

const COUNT_MAX: i64 = 1000;
/// How many events back from the last message each round reaches. Sending does not move the read mark, so
/// without an end a member who only writes would have no bound.
const REACHES: [i64; 3] = [1100, 4000, 20_000];

/// The end of a log, from `conversation_heads`.
#[derive(FromQueryResult)]
pub struct LogTail {
    pub conversation_key: ConversationKey,
    pub last_seq: Seq,
    pub last_message_seq: Seq,
    senders: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Unread {
    pub messages: i64,
    pub mentions: i64,
}

/// The visible, unrecalled messages of others past each mark, which must not be below the member's floor.
pub async fn unread(
    conn: &Conn,
    user: UserKey,
    marks: &[(&LogTail, Seq)],
) -> Result<HashMap<ConversationKey, Unread>> {
    // Not `try_join`: in a transaction, a statement must not be dropped half way.
    let (counts, mentions) = tokio::join!(messages(conn, user, marks), mentions(conn, user, marks));
    let mut counts = counts?;
    for (conversation, mentions) in mentions? {
        // A mention is an unread message even if it lies beyond the last reach.
        let counts = counts.entry(conversation).or_default();
        *counts = Unread { messages: counts.messages.max(mentions), mentions };
    }
    Ok(counts)
}

async fn messages(
    conn: &Conn,
    user: UserKey,
    marks: &[(&LogTail, Seq)],
) -> Result<HashMap<ConversationKey, Unread>> {
    let mut counts = HashMap::<_, Unread>::new();
    let mut reached = 0;
    for reach in REACHES {
        let mut stretches = Vec::new();
        for &(tail, mark) in marks {
            let last = tail.last_message_seq.0;
            let stretch = Stretch { tail, after: mark.0.max(last - reach), through: last - reached };
            if stretch.after < stretch.through
                && counts.entry(tail.conversation_key).or_default().messages < COUNT_MAX
            {
                stretches.push(stretch);
            }
        }
        for (conversation, more) in by_block(conn, user, &stretches).await? {
            let messages = &mut counts.entry(conversation).or_default().messages;
            *messages = COUNT_MAX.min(*messages + more);
        }
        reached = reach;
    }
    Ok(counts)
}

struct Stretch<'a> {
    tail: &'a LogTail,
    after: i64,
    through: i64,
}

/// A count for each block that a stretch touches.
async fn by_block(
    conn: &Conn,
    user: UserKey,
    stretches: &[Stretch<'_>],
) -> Result<Vec<(ConversationKey, i64)>> {
    let mut hidden = Vec::new();
    let mut whole = Vec::new();
    let mut blocks = Vec::new();
    for &Stretch { tail, after, through } in stretches {
        let key = tail.conversation_key;
        let first = block_start(Seq(after));
        let open = block_start(tail.last_seq);
        hidden.push([user.0, key.0, after, through]);
        whole.extend((first < open).then_some([key.0, first.0, through.min(open.0)]));
        blocks.push((key, open, tail.senders.clone()));
    }
    let index = conn.dialect().by_primary_key();
    let select = format!("SELECT conversation_key, seq FROM hidden_messages {index} WHERE (..)");
    let hidden =
        Sql::for_any(select, "user_key = ? AND conversation_key = ? AND seq > ? AND seq <= ?", hidden);
    let hidden: HashSet<LogPosition> = conn.tuples(hidden).await?.into_iter().collect();
    let select = format!("SELECT conversation_key, after_seq, senders FROM sender_blocks {index} WHERE (..)");
    let whole = Sql::for_any(select, "conversation_key = ? AND after_seq >= ? AND after_seq < ?", whole);
    blocks.extend(conn.tuples::<(ConversationKey, Seq, Vec<u8>)>(whole).await?);

    let seqs: HashMap<_, _> =
        stretches.iter().map(|one| (one.tail.conversation_key, one.after + 1..=one.through)).collect();
    let count = |(key, start, senders): (ConversationKey, Seq, Vec<u8>)| {
        let wanted = &seqs[&key];
        let unread = (start.0 + 1..).zip(unpack_senders(&senders)?).filter(|&(seq, sender)| {
            wanted.contains(&seq)
                && sender != NOBODY
                && sender != user.0
                && !hidden.contains(&(key, Seq(seq)))
        });
        Ok((key, unread.count() as i64))
    };
    blocks.into_iter().map(count).collect()
}

async fn mentions(
    conn: &Conn,
    user: UserKey,
    marks: &[(&LogTail, Seq)],
) -> Result<Vec<(ConversationKey, i64)>> {
    const RANGE: &str = "n.conversation_key = ? AND n.user_key = ? AND n.seq > ? AND n.seq <= ?";
    let index = conn.dialect().by_primary_key();
    let join = conn.dialect().join_in_order();
    let count = |range: &str| {
        format!(
            "SELECT conversation_key, COUNT(*) AS mentions FROM (SELECT n.conversation_key FROM mentions n {index} \
             {join} events e ON e.conversation_key = n.conversation_key AND e.seq = n.seq \
             {join} members m ON m.conversation_key = n.conversation_key AND m.user_key = n.user_key \
             WHERE {range} AND e.actor_key <> n.user_key AND {MEMBER_SEES} LIMIT {COUNT_MAX}) counted \
             GROUP BY conversation_key"
        )
    };
    let mut ranges = Vec::new();
    for (tail, mark) in marks.iter().filter(|(tail, mark)| *mark < tail.last_message_seq) {
        ranges.push([tail.conversation_key.0, user.0, mark.0, tail.last_message_seq.0]);
    }
    let mut counts = Vec::new();
    for ranges in ranges.chunks(Sql::SETS_PER_STATEMENT) {
        // One limit for all is far cheaper than a limit for each, and is seldom reached.
        let mut some: Vec<(_, i64)> =
            conn.tuples(Sql::for_any(count("(..)"), RANGE, ranges.to_vec())).await?;
        if ranges.len() > 1 && some.iter().map(|(_, count)| count).sum::<i64>() >= COUNT_MAX {
            some = conn.tuples(Sql::for_each(count(RANGE), ranges.to_vec())).await?;
        }
        counts.extend(some);
    }
    Ok(counts)
}
