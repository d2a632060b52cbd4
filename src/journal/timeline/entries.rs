//! Timeline storage. Entries are packed in blocks of 32, and the unfinished last block (the tail) is stored in the
//! user's `timeline_heads` row.
//!
//! A commit has to lock and write that row anyway, so it usually touches just one row for each user, however many
//! events they get. With a row for each entry, a commit would dirty another database page for each recipient. The cost
//! is that reading a page of a timeline takes a second statement, and that SQL cannot join a timeline to its events.

use std::collections::BTreeSet;

use foldhash::HashMap;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};

use crate::{
    model::{
        ConversationKey, Error, LogPosition, Result, Seq, StoreFailure, TimelinePosition, Timestamp, UserKey,
        UserSeq,
    },
    platform::{Conn, Txn, pack, select_among, sql, unpack},
    schema::timeline_head,
};

const BLOCK_ENTRIES: i64 = 32;
/// The `seq` of an entry that refers to a private event. That event is stored under the entry's own `user_seq`.
pub const PRIVATE: Seq = Seq(0);
/// A placeholder for an entry lost to corruption, so that later entries keep their numbers.
const LOST: LogPosition = (ConversationKey(0), Seq(0));
const HEADS: &str = "timeline_heads (user_key, head, tail, kept_since)";

/// The `user_seq` just before the first entry of the tail, for a timeline with this head.
fn tail_start(head: UserSeq) -> UserSeq {
    head.plus(-(head.0 % BLOCK_ENTRIES))
}

/// A block that cannot be read has no entries, which readers and the audit see as a gap.
fn entries_of(block: &[u8]) -> Vec<LogPosition> {
    // Plain numbers, since `Seq` refuses a negative one, and one damaged entry must not hide its neighbours.
    let entries: Vec<(i64, i64)> = unpack("a timeline", block).unwrap_or_default();
    entries.into_iter().map(|(key, seq)| (ConversationKey(key), Seq(seq))).collect()
}

/// The `user_seq` of the last entry in the tail. It equals `head` unless the row is damaged.
pub fn tail_end(head: UserSeq, tail: &[u8]) -> UserSeq {
    tail_start(head).plus(entries_of(tail).len() as i64)
}

/// Timelines that this transaction has locked. All their events have committed and no other transaction can add one, so
/// a count taken now matches a client that has applied exactly those events.
pub struct Timelines {
    tails: HashMap<UserKey, (UserSeq, Vec<LogPosition>)>,
    /// Blocks that have filled up, each with the position of its last entry.
    whole: Vec<(TimelinePosition, Vec<u8>)>,
}

impl Timelines {
    /// Locks the users' timelines. Lock any conversation heads first. Timelines that do not exist yet are created and
    /// locked last, out of key order. At worst that causes a deadlock, and the transaction is retried.
    pub async fn lock(txn: &Txn, users: impl IntoIterator<Item = UserKey>) -> Result<Self> {
        let mut locked = Self { tails: HashMap::default(), whole: Vec::new() };
        let mut users = Vec::from_iter(users);
        users.sort_unstable();
        users.dedup();
        locked.read(txn, &users).await?;
        users.retain(|user| !locked.tails.contains_key(user));
        let blank = |&user: &UserKey| {
            [user.into(), 0_i64.into(), pack::<LogPosition>([]).into(), Timestamp::now().into()]
        };
        txn.defer_rows(HEADS, users.iter().map(blank), &txn.dialect().on_conflict("head = head"));
        locked.read(txn, &users).await.map(|()| locked)
    }

    async fn read(&mut self, txn: &Txn, users: &[UserKey]) -> Result<()> {
        let index = txn.dialect().by_primary_key();
        let lock = txn.dialect().for_update();
        let query = sql!(
            "SELECT user_key, head, tail FROM timeline_heads {index} WHERE user_key IN (..) ORDER BY user_key {lock}"
        );
        for (user, head, tail) in
            txn.tuples::<(_, UserSeq, Vec<u8>)>(query.among(users.iter().copied())).await?
        {
            let mut tail = entries_of(&tail);
            let length = (head.0 % BLOCK_ENTRIES) as usize;
            if tail.len() > length {
                return Err(Error::store(StoreFailure::Duplicate, "a timeline has entries past its head"));
            }
            tail.resize(length, LOST);
            self.tails.insert(user, (head, tail));
        }
        Ok(())
    }

    /// Appends an entry to the user's timeline, and returns its `user_seq`.
    pub fn add(&mut self, user: UserKey, entry: LogPosition) -> UserSeq {
        let (head, tail) = self.tails.get_mut(&user).expect("the caller locked this timeline");
        *head = head.plus(1);
        tail.push(entry);
        if *head == tail_start(*head) {
            self.whole.push(((user, *head), pack(tail.drain(..))));
        }
        *head
    }

    pub fn store(mut self, txn: &Txn) {
        let mut tails = Vec::from_iter(self.tails);
        // Writing in key order visits each database page once.
        tails.sort_unstable_by_key(|(user, _)| *user);
        self.whole.sort_unstable_by_key(|(slot, _)| *slot);
        let heads = tails
            .into_iter()
            .map(|(user, (head, tail))| [user.into(), head.into(), pack(tail).into(), 0_i64.into()]);
        txn.defer_rows(HEADS, heads, &txn.dialect().on_conflict("head = new(head), tail = new(tail)"));
        let blocks = self
            .whole
            .into_iter()
            .map(|((user, through), block)| [user.into(), through.into(), block.into()]);
        txn.defer_rows("timeline_blocks (user_key, through_seq, entries)", blocks, "");
    }
}

/// The user's timeline positions in `(after, through]`.
pub fn positions_between(user: UserKey, after: UserSeq, through: UserSeq) -> Vec<TimelinePosition> {
    (after.0..through.0).map(|before| (user, UserSeq(before + 1))).collect()
}

/// Returns the entry at each timeline position, or `None` if it has expired or was never written.
pub async fn read_entries(conn: &Conn, slots: &[TimelinePosition]) -> Result<Vec<Option<LogPosition>>> {
    let block_of =
        |&(user, user_seq): &TimelinePosition| (user, tail_start(user_seq.plus(-1)).plus(BLOCK_ENTRIES));
    // Read the heads first. Any entry that has left a tail by then is in a full block, and those never change.
    let users = BTreeSet::from_iter(slots.iter().map(|(user, _)| *user));
    let heads = read_timeline_heads(conn, Vec::from_iter(users)).await?;
    let expired: HashMap<_, _> = heads.iter().map(|row| (row.user_key, row.expired)).collect();
    let mut blocks: HashMap<_, _> = heads
        .iter()
        .map(|row| (block_of(&(row.user_key, row.head.plus(1))), entries_of(&row.tail)))
        .collect();
    let wanted: BTreeSet<_> =
        slots.iter().map(block_of).filter(|block| !blocks.contains_key(block)).collect();
    let whole = sql!(
        "SELECT user_key, through_seq, entries FROM timeline_blocks WHERE (user_key, through_seq) IN (..)"
    );
    let whole: Vec<(UserKey, UserSeq, Vec<u8>)> = conn.tuples(whole.among(wanted)).await?;
    blocks.extend(whole.into_iter().map(|(user, through, block)| ((user, through), entries_of(&block))));

    let entry = |slot @ (user, user_seq): &TimelinePosition| {
        let &entry = blocks.get(&block_of(slot))?.get(((user_seq.0 - 1) % BLOCK_ENTRIES) as usize)?;
        (user_seq > expired.get(user)? && entry != LOST).then_some(entry)
    };
    Ok(slots.iter().map(entry).collect())
}

/// Returns the time of each entry's event, or `None` if the entry or its event is missing.
pub async fn entry_times(
    conn: &Conn,
    slots: &[TimelinePosition],
    entries: &[Option<LogPosition>],
) -> Result<Vec<Option<Timestamp>>> {
    let is_private = |entry: &Option<LogPosition>| entry.is_some_and(|(_, seq)| seq == PRIVATE);
    let exists = "EXISTS (SELECT 1 FROM conversations c WHERE c.conversation_key = e.conversation_key)";
    let logged = sql!(
        "SELECT conversation_key, seq, created_at FROM events e WHERE {exists} AND (conversation_key, seq) IN (..)"
    );
    let positions = entries.iter().filter(|entry| !is_private(entry)).flatten().copied();
    let logged: Vec<(ConversationKey, Seq, Timestamp)> =
        conn.tuples(logged.among(BTreeSet::from_iter(positions))).await?;
    let none = ConversationKey::NONE.0;
    let private = sql!(
        "SELECT user_key, user_seq, created_at FROM private_events e \
         WHERE (e.conversation_key + 0 = {none} OR {exists}) AND (user_key, user_seq) IN (..)"
    );
    let wanted = slots.iter().zip(entries).filter(|(_, entry)| is_private(entry)).map(|(slot, _)| *slot);
    let private: Vec<(UserKey, UserSeq, Timestamp)> =
        conn.tuples(private.among(Vec::from_iter(wanted))).await?;

    let logged: HashMap<_, _> = logged.into_iter().map(|(key, seq, at)| ((key, seq), at)).collect();
    let private: HashMap<_, _> =
        private.into_iter().map(|(user, user_seq, at)| ((user, user_seq), at)).collect();
    let time = |(slot, entry): (&TimelinePosition, &Option<LogPosition>)| {
        if is_private(entry) { private.get(slot) } else { logged.get(&(*entry)?) }.copied()
    };
    Ok(slots.iter().zip(entries).map(time).collect())
}

/// Leaves out users whose timeline has never had an event.
pub async fn read_timeline_heads(conn: &Conn, users: Vec<UserKey>) -> Result<Vec<timeline_head::Model>> {
    select_among(users, |users| {
        timeline_head::Entity::find().filter(timeline_head::Column::UserKey.is_in(users)).all(conn)
    })
    .await
}
