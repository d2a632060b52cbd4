//! Each conversation's counters (its head). They change only under the head's row lock. To avoid deadlocks, heads are
//! locked in key order and before any timeline.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::SystemTime,
};

use sea_orm::FromQueryResult;

use crate::{
    model::{Conversation, ConversationKey, MemberVersion, Result, Seq, Timestamp, UserKey},
    platform::{Txn, pack, sql},
};

/// Conversations that this transaction has locked. Nothing can be appended without them.
#[derive(Default)]
pub struct Heads(pub(in crate::journal) BTreeMap<ConversationKey, Head>);

#[derive(FromQueryResult)]
pub struct Head {
    pub conversation_key: ConversationKey,
    pub last_seq: Seq,
    pub last_message_seq: Seq,
    pub active_at: i64,
    pub member_version: MemberVersion,
    pub senders: Vec<u8>,
    pub message_ttl_seconds: Option<i64>,
    has_expired: bool,
    slow_mode_seconds: i64,
}

impl Head {
    /// The version is a timestamp rather than a counter. After the database lost commits, a counter would reuse a
    /// version for a different member list while Redis still held the old list under it.
    pub fn raise_member_version(&mut self, now: Timestamp) {
        self.member_version = MemberVersion(now.millis().max(self.member_version.0 + 1));
    }
}

/// What to do when another transaction has locked a row.
#[derive(Clone, Copy, PartialEq)]
pub enum LockWaiting {
    Briefly,
    /// Skip the row (`SKIP LOCKED`).
    Never,
}

impl LockWaiting {
    /// The clause that ends a locking SELECT.
    pub fn clause(self, txn: &Txn) -> &'static str {
        match self {
            Self::Briefly => txn.dialect().for_update(),
            Self::Never => txn.dialect().for_update_skip_locked(),
        }
    }
}

impl Heads {
    pub async fn lock(
        txn: &Txn,
        keys: impl IntoIterator<Item = ConversationKey>,
        wait: LockWaiting,
    ) -> Result<Self> {
        let index = txn.dialect().by_primary_key();
        let lock = wait.clause(txn);
        let query = sql!(
            "SELECT conversation_key, last_seq, last_message_seq, active_at, member_version, senders, \
             message_ttl_seconds, has_expired, slow_mode_seconds FROM conversation_heads {index} WHERE conversation_key IN (..) ORDER BY conversation_key {lock}"
        );
        let heads: Vec<Head> = txn.rows(query.among(BTreeSet::from_iter(keys))).await?;
        Ok(Self(heads.into_iter().map(|head| (head.conversation_key, head)).collect()))
    }

    /// For a conversation that this transaction has just created, which nobody else can see yet. `began_at` is set if it is
    /// imported.
    pub fn begin(key: ConversationKey, began_at: Option<Timestamp>) -> Self {
        let (last_seq, last_message_seq) = (Seq(0), Seq(0));
        let head = Head {
            conversation_key: key,
            last_seq,
            last_message_seq,
            active_at: began_at.map_or_else(micros, |time| time.millis() * 1000),
            member_version: MemberVersion(0),
            senders: pack::<i64>([]),
            message_ttl_seconds: None,
            has_expired: false,
            slow_mode_seconds: 0,
        };
        Self(BTreeMap::from([(key, head)]))
    }

    /// `None` if the conversation was not locked.
    pub fn member_version(&self, key: ConversationKey) -> Option<MemberVersion> {
        self.0.get(&key).map(|head| head.member_version)
    }

    pub fn message_ttl_seconds(&self, key: ConversationKey) -> Option<i64> {
        self.0[&key].message_ttl_seconds
    }

    pub fn slow_mode_seconds(&self, key: ConversationKey) -> i64 {
        self.0[&key].slow_mode_seconds
    }

    /// Whether any of the conversation's messages has expired.
    pub fn has_expired(&self, key: ConversationKey) -> bool {
        self.0[&key].has_expired
    }

    /// The number that the conversation's next event will get.
    pub fn next_seq(&self, key: ConversationKey) -> Seq {
        Seq(self.0[&key].last_seq.0 + 1)
    }

    pub(super) fn store(&self, txn: &Txn, moved: &BTreeSet<ConversationKey>) {
        let row = |key: &ConversationKey| {
            let head = &self.0[key];
            [
                (*key).into(),
                head.last_seq.into(),
                head.last_message_seq.into(),
                head.active_at.into(),
                head.member_version.into(),
                head.senders.clone().into(),
            ]
        };
        let update = txn.dialect().on_conflict(
            "last_seq = new(last_seq), last_message_seq = new(last_message_seq), active_at = new(active_at), \
             member_version = new(member_version), senders = new(senders)",
        );
        let target = "conversation_heads (conversation_key, last_seq, last_message_seq, active_at, member_version, senders)";
        txn.defer_rows(target, moved.iter().map(row), &update);
    }
}

pub fn micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Locks the users' timelines, skipping any that another transaction holds. Returns the users whose timelines it
/// locked.
///
/// Every member has a timeline, since joining wrote to it.
pub async fn try_lock_timelines(txn: &Txn, users: BTreeSet<UserKey>) -> Result<HashSet<UserKey>> {
    let index = txn.dialect().by_primary_key();
    let lock = txn.dialect().for_update_skip_locked();
    let query =
        sql!("SELECT user_key FROM timeline_heads {index} WHERE user_key IN (..) ORDER BY user_key {lock}");
    Ok(txn.tuples(query.among(users)).await?.into_iter().collect())
}

/// Invalidates cached member lists after a change that has no event, such as a block, but that every writer must see at
/// once.
pub async fn raise_member_version(txn: &Txn, conversation: ConversationKey) -> Result<()> {
    let greatest = txn.dialect().greatest();
    let raise = sql!(
        "UPDATE conversation_heads SET member_version = {greatest}(member_version + 1, ?) WHERE conversation_key = ?",
        Timestamp::now(),
        conversation
    );
    txn.execute(raise).await.map(drop)
}

/// Stores those of the conversation's rules that every send reads from its head. The head must be stored, and locked.
pub fn set_send_rules(txn: &Txn, key: ConversationKey, conversation: &Conversation) {
    txn.defer(sql!(
        "UPDATE conversation_heads SET message_ttl_seconds = ?, slow_mode_seconds = ? WHERE conversation_key = ?",
        conversation.message_ttl_seconds,
        conversation.slow_mode_seconds,
        key
    ));
}
