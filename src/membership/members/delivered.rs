//! Preserves delivery receipts when retention prunes an event's list of recipients.

use std::collections::BTreeMap;

use crate::{
    model::{ConversationKey, Seq, UserKey},
    platform::{Txn, sql},
};

/// Raises each member's `delivered_seq` to their value in `last_delivered`.
pub fn raise_delivered_seqs(
    txn: &Txn,
    conversation: ConversationKey,
    last_delivered: &BTreeMap<UserKey, Seq>,
) {
    let mut by_seq = BTreeMap::<_, Vec<_>>::new();
    last_delivered.iter().for_each(|(user, seq)| by_seq.entry(*seq).or_default().push(*user));
    let index = txn.dialect().by_primary_key();
    let greatest = txn.dialect().greatest();
    for (seq, users) in by_seq {
        // Skip members who have read this far, since a read message already counts as delivered.
        let raise = sql!(
            "UPDATE members {index} SET delivered_seq = ? \
             WHERE conversation_key = ? AND {greatest}(delivered_seq, read_seq) < ? AND user_key IN (..)",
            seq,
            conversation,
            seq
        );
        txn.defer(raise.among(users));
    }
}
