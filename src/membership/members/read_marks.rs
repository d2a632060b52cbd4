//! Locks and stores the read marks of many members at once.

use std::collections::{BTreeSet, HashMap};

use crate::{
    journal::{LockWaiting, floor},
    model::{ConversationKey, LogPosition, Result, Seq, UserKey},
    platform::{Txn, sql},
};

pub type MemberKey = (ConversationKey, UserKey);

pub struct StoredMark {
    pub read_seq: Seq,
    /// The member's visibility floor.
    pub floor: Seq,
}

/// Locks the members' rows, which keeps those members from hiding or clearing messages meanwhile. Lock conversations
/// before, and timelines after. With [`LockWaiting::Never`], a row that another transaction holds is left out.
pub async fn lock_read_marks(
    txn: &Txn,
    members: BTreeSet<MemberKey>,
    wait: LockWaiting,
) -> Result<HashMap<MemberKey, StoredMark>> {
    let index = txn.dialect().by_primary_key();
    let lock = wait.clause(txn);
    let query = sql!(
        "SELECT conversation_key, user_key, read_seq, first_seq, cleared_seq FROM members {index} \
         WHERE (conversation_key, user_key) IN (..) {lock}"
    );
    let mark = |(conversation, user, read_seq, first_seq, cleared_seq)| {
        ((conversation, user), StoredMark { read_seq, floor: floor(first_seq, cleared_seq) })
    };
    Ok(txn.tuples(query.among(members)).await?.into_iter().map(mark).collect())
}

/// The rows must have been locked by [`lock_read_marks`].
pub fn store_read_marks(txn: &Txn, marks: impl IntoIterator<Item = (MemberKey, Seq)>) {
    // An upsert sets many rows in one statement on both databases. Every row exists, so the zeros are never stored.
    let target = "members (conversation_key, user_key, read_seq, role, in_channel, joined_seq, first_seq)";
    let row = |((conversation, user), seq): (MemberKey, Seq)| {
        [conversation.0, user.0, seq.0, 0, 0, 0, 0].map(Into::into)
    };
    txn.defer_rows(
        target,
        marks.into_iter().map(row),
        &txn.dialect().on_conflict("read_seq = new(read_seq)"),
    );
}

/// Moves every member's mark to this position, which must be past the end of the log so far. The conversation must be
/// locked, and no timeline yet.
pub fn mark_read_by_all(txn: &Txn, (conversation, seq): LogPosition) {
    txn.defer(sql!("UPDATE members SET read_seq = ? WHERE conversation_key = ?", seq, conversation));
}
