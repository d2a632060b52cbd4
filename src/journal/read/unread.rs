//! Counts unread messages from the log's sender index, so there is no per-member counter that could drift.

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
/// How far each round of counting looks back from the last message, in events. The last value bounds the work: sending
/// does not move the read mark, so a member who only writes can be any distance behind.
const LOOKBACKS: [i64; 3] = [1100, 4000, 20_000];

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

/// Counts the messages after each read mark that the user may see, did not send, and that are not recalled. A mark must
/// not be below the member's visibility floor.
pub async fn unread(
    conn: &Conn,
    user: UserKey,
    marks: &[(&LogTail, Seq)],
) -> Result<HashMap<ConversationKey, Unread>> {
    // `try_join` would cancel the other statement on an error, which is not safe inside a transaction.
    let (counts, mentions) = tokio::join!(messages(conn, user, marks), mentions(conn, user, marks));
    let mut counts = counts?;
    for (conversation, mentions) in mentions? {
        // A mention counts as an unread message even if it is further back than the last of `REACHES`.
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
    for reach in LOOKBACKS {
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

/// Returns an unread count for each block of the sender index that overlaps one of the ranges.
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
        // One `LIMIT` for all conversations is far cheaper than one for each. It is seldom reached, and only then is
        // each conversation counted separately.
        let mut some: Vec<(_, i64)> =
            conn.tuples(Sql::for_any(count("(..)"), RANGE, ranges.to_vec())).await?;
        if ranges.len() > 1 && some.iter().map(|(_, count)| count).sum::<i64>() >= COUNT_MAX {
            some = conn.tuples(Sql::for_each(count(RANGE), ranges.to_vec())).await?;
        }
        counts.extend(some);
    }
    Ok(counts)
}
