//! Counts unread messages from the log's sender index, so there is no per-member counter that could drift.

use std::collections::{BTreeMap, HashMap, HashSet};

use sea_orm::FromQueryResult;

use crate::{
    journal::{
        expiry::{JOIN_EXPIRY, is_expired},
        rows::MESSAGE,
        visibility::MEMBER_SEES,
        write::{Heads, NOBODY, block_start, unpack_senders},
    },
    model::{ConversationKey, Result, Seq, UserKey},
    platform::{Conn, Sql, sql},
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

impl LogTail {
    /// The end of a log that this transaction has locked.
    pub fn of_locked(heads: &Heads, conversation_key: ConversationKey) -> Self {
        let head = &heads.0[&conversation_key];
        let senders = head.senders.clone();
        Self { conversation_key, last_seq: head.last_seq, last_message_seq: head.last_message_seq, senders }
    }
}

/// The part of a log that one member has not read.
#[derive(Clone, Copy)]
pub struct UnreadRange<'a> {
    pub user: UserKey,
    pub tail: &'a LogTail,
    /// The member's read mark, or their visibility floor if that is higher.
    pub after: Seq,
}

#[derive(Clone, Copy, Default)]
pub struct Unread {
    pub messages: i64,
    pub mentions: i64,
}

/// For each range, counts the messages that its user may see, did not send, and that are not recalled or expired. No two
/// ranges may be of the same member, and those of one conversation must have the same tail. A range with no message in it
/// costs no statement.
pub async fn unread<'a>(conn: &Conn, ranges: &[UnreadRange<'a>]) -> Result<Vec<Unread>> {
    let all_hints = MemberHints::read(conn, ranges).await?;
    let past_expired = |range: &UnreadRange<'a>| {
        let expired_seq = all_hints.of(range.tail.conversation_key, range.user).expired_seq;
        UnreadRange { after: range.after.max(expired_seq), ..*range }
    };
    let ranges = &Vec::from_iter(ranges.iter().map(past_expired));
    // `try_join` would cancel the other statement on an error, which is not safe inside a transaction.
    let (messages, mentions) =
        tokio::join!(messages(conn, ranges, &all_hints), mentions(conn, ranges, &all_hints));
    let (messages, mentions) = (messages?, mentions?);
    let counts = |(range, messages): (&UnreadRange<'_>, i64)| {
        let mentions = mentions.get(&(range.tail.conversation_key, range.user)).copied().unwrap_or(0);
        // A mention counts as an unread message even if it is further back than the last of `LOOKBACKS`.
        Unread { messages: messages.max(mentions), mentions }
    };
    Ok(ranges.iter().zip(messages).map(counts).collect())
}

/// Says whether each member's range has to be searched for hidden messages, mentions or expired messages. Few ranges
/// have any, and looking this up costs a fraction of searching them.
struct MemberHints(HashMap<(ConversationKey, UserKey), Hints>);

#[derive(Clone, Copy, Default, FromQueryResult)]
struct Hints {
    conversation_key: ConversationKey,
    user_key: UserKey,
    last_hidden: Option<Seq>,
    last_mention: Option<Seq>,
    expired_seq: Seq,
    /// Whether a message past `expired_seq` may have expired, and still be in the sender index.
    has_overdue: bool,
}

impl MemberHints {
    async fn read(conn: &Conn, ranges: &[UnreadRange<'_>]) -> Result<Self> {
        let dialect = conn.dialect();
        let index = dialect.by_primary_key();
        let [hidden, mention] = ["hidden_messages", "mentions"].map(|table| {
            format!(
                "(SELECT x.seq FROM {table} x {index} \
                 WHERE x.conversation_key = e.conversation_key AND x.user_key = e.user_key ORDER BY x.seq DESC LIMIT 1)"
            )
        });
        let (now, greatest) = (dialect.now(), dialect.greatest());
        let overdue = format!(
            "CASE WHEN (SELECT x.expires_at FROM expiries x {index} WHERE x.conversation_key = e.conversation_key \
                        ORDER BY x.expires_at LIMIT 1) <= {now} THEN 1 \
                  WHEN life.value IS NULL THEN 0 \
                  WHEN (SELECT x.created_at FROM events x WHERE x.conversation_key = e.conversation_key \
                        AND x.seq = {greatest}(c.expired_seq, e.read_seq) + 1) + CAST(life.value AS SIGNED) <= {now} THEN 1 \
                  ELSE 0 END"
        );
        let query = sql!(
            "SELECT e.conversation_key, e.user_key, {hidden} AS last_hidden, {mention} AS last_mention, c.expired_seq, \
             {overdue} AS has_overdue FROM members e {index} {JOIN_EXPIRY} WHERE (e.conversation_key, e.user_key) IN (..)"
        );
        let with_messages = ranges.iter().filter(|range| range.after < range.tail.last_message_seq);
        let members = with_messages.map(|range| (range.tail.conversation_key, range.user));
        let rows: Vec<Hints> = conn.rows(query.among(Vec::from_iter(members))).await?;
        Ok(Self(rows.into_iter().map(|hints| ((hints.conversation_key, hints.user_key), hints)).collect()))
    }

    fn of(&self, conversation: ConversationKey, user: UserKey) -> Hints {
        self.0.get(&(conversation, user)).copied().unwrap_or_default()
    }
}

async fn messages(conn: &Conn, ranges: &[UnreadRange<'_>], all_hints: &MemberHints) -> Result<Vec<i64>> {
    let mut counts = vec![0; ranges.len()];
    let mut reached = 0;
    for reach in LOOKBACKS {
        let mut stretches = Vec::new();
        for (index, &UnreadRange { user, tail, after }) in ranges.iter().enumerate() {
            let last = tail.last_message_seq.0;
            let stretch =
                Stretch { index, user, tail, after: after.0.max(last - reach), through: last - reached };
            if stretch.after < stretch.through && counts[index] < COUNT_MAX {
                stretches.push(stretch);
            }
        }
        for (stretch, more) in stretches.iter().zip(count_in(conn, &stretches, all_hints).await?) {
            counts[stretch.index] = COUNT_MAX.min(counts[stretch.index] + more);
        }
        reached = reach;
    }
    Ok(counts)
}

/// The part of a range that one round counts.
struct Stretch<'a> {
    /// The index of the range.
    index: usize,
    user: UserKey,
    tail: &'a LogTail,
    after: i64,
    through: i64,
}

/// Counts each stretch from the blocks of the sender index that overlap it.
async fn count_in(conn: &Conn, stretches: &[Stretch<'_>], all_hints: &MemberHints) -> Result<Vec<i64>> {
    let mut hidden = Vec::new();
    let mut overdue = Vec::new();
    // For each conversation, one range of whole blocks that covers all its stretches.
    let mut whole = BTreeMap::<_, [i64; 3]>::new();
    let mut blocks = BTreeMap::new();
    for &Stretch { user, tail, after, through, .. } in stretches {
        let key = tail.conversation_key;
        let first = block_start(Seq(after));
        let open = block_start(tail.last_seq);
        let hints = all_hints.of(key, user);
        hidden.extend((hints.last_hidden > Some(Seq(after))).then_some([user.0, key.0, after, through]));
        overdue.extend(hints.has_overdue.then_some([key.0, after, through]));
        if first < open {
            let [_, start, _] = whole.entry(key).or_insert([key.0, first.0, through.min(open.0)]);
            *start = first.0.min(*start);
        }
        blocks.insert((key, open), unpack_senders(&tail.senders)?);
    }
    let index = conn.dialect().by_primary_key();
    let select = format!("SELECT user_key, conversation_key, seq FROM hidden_messages {index} WHERE (..)");
    let hidden =
        Sql::for_any(select, "user_key = ? AND conversation_key = ? AND seq > ? AND seq <= ?", hidden);
    let hidden: HashSet<(UserKey, ConversationKey, Seq)> = conn.tuples(hidden).await?.into_iter().collect();
    let is_expired = is_expired(conn.dialect());
    let select = format!(
        "SELECT e.conversation_key, e.seq FROM events e {index} {JOIN_EXPIRY} WHERE e.type + 0 = {MESSAGE} AND {is_expired} AND (..)"
    );
    let expired = Sql::for_any(select, "e.conversation_key = ? AND e.seq > ? AND e.seq <= ?", overdue);
    let expired: HashSet<(ConversationKey, Seq)> = conn.tuples(expired).await?.into_iter().collect();
    let select = format!("SELECT conversation_key, after_seq, senders FROM sender_blocks {index} WHERE (..)");
    let overlaps = "conversation_key = ? AND after_seq >= ? AND after_seq < ?";
    let whole = Sql::for_any(select, overlaps, whole.into_values().collect());
    for (key, start, senders) in conn.tuples::<(ConversationKey, Seq, Vec<u8>)>(whole).await? {
        blocks.insert((key, start), unpack_senders(&senders)?);
    }

    let count = |&Stretch { user, tail, after, through, .. }: &Stretch<'_>| {
        let key = tail.conversation_key;
        let blocks = blocks.range((key, block_start(Seq(after)))..(key, Seq(through)));
        let events = blocks.flat_map(|((_, start), senders)| (start.0 + 1..).zip(senders));
        let unread = events.filter(|&(seq, &sender)| {
            (after + 1..=through).contains(&seq)
                && sender != NOBODY
                && sender != user.0
                && !hidden.contains(&(user, key, Seq(seq)))
                && !expired.contains(&(key, Seq(seq)))
        });
        unread.count() as i64
    };
    Ok(stretches.iter().map(count).collect())
}

async fn mentions(
    conn: &Conn,
    ranges: &[UnreadRange<'_>],
    all_hints: &MemberHints,
) -> Result<HashMap<(ConversationKey, UserKey), i64>> {
    const RANGE: &str = "n.conversation_key = ? AND n.user_key = ? AND n.seq > ? AND n.seq <= ?";
    let index = conn.dialect().by_primary_key();
    let join = conn.dialect().join_in_order();
    let is_expired = is_expired(conn.dialect());
    let count = |range: &str| {
        format!(
            "SELECT conversation_key, user_key, COUNT(*) AS mentions FROM ( \
             SELECT n.conversation_key, n.user_key FROM mentions n {index} \
             {join} events e ON e.conversation_key = n.conversation_key AND e.seq = n.seq \
             {join} members m ON m.conversation_key = n.conversation_key AND m.user_key = n.user_key {JOIN_EXPIRY} \
             WHERE {range} AND e.actor_key <> n.user_key AND NOT {is_expired} AND {MEMBER_SEES} LIMIT {COUNT_MAX}) counted \
             GROUP BY conversation_key, user_key"
        )
    };
    let mut sets = Vec::new();
    for &UnreadRange { user, tail, after } in ranges {
        let key = tail.conversation_key;
        sets.extend((all_hints.of(key, user).last_mention > Some(after)).then_some([
            key.0,
            user.0,
            after.0,
            tail.last_message_seq.0,
        ]));
    }
    let mut counts = HashMap::new();
    for sets in sets.chunks(Sql::SETS_PER_STATEMENT) {
        // One `LIMIT` for all ranges is far cheaper than one for each. It is seldom reached, and only then is each range
        // counted separately.
        let mut some: Vec<(_, _, i64)> =
            conn.tuples(Sql::for_any(count("(..)"), RANGE, sets.to_vec())).await?;
        if sets.len() > 1 && some.iter().map(|(.., count)| count).sum::<i64>() >= COUNT_MAX {
            some = conn.tuples(Sql::for_each(count(RANGE), sets.to_vec())).await?;
        }
        counts.extend(some.into_iter().map(|(conversation, user, count)| ((conversation, user), count)));
    }
    Ok(counts)
}
