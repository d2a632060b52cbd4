//! The sender index, which records who sent each message that has not been recalled, 64 events to a row.
//!
//! Unread counts read this index instead of `events`, because a page of 50 conversations can have 50,000 unread
//! messages, and MySQL takes over 200 ms to count that many rows. The index is the same for every member. The cost is
//! that it must be written with every event.
//!
//! The unfinished last block is stored in the conversation's head row, which a send writes anyway.

use std::collections::BTreeSet;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, sea_query::Expr};

use super::heads::Heads;
use crate::{
    model::{ConversationKey, Error, LogPosition, Result, Seq},
    platform::{Txn, pack, sql, unpack},
    schema::sender_block,
};

pub const BLOCK_EVENTS: i64 = 64;
/// The sender that is recorded for a recalled, expired or imported message, and for any event that is not a message.
pub const NOBODY: i64 = -1;
const BLOCKS: &str = "sender_blocks (conversation_key, after_seq, senders)";

/// The `after_seq` of the block that holds event `seq + 1`.
pub fn block_start(seq: Seq) -> Seq {
    Seq(seq.0 - seq.0 % BLOCK_EVENTS)
}

pub fn unpack_senders(packed: &[u8]) -> Result<Vec<i64>> {
    unpack("a block of senders", packed)
}

impl Heads {
    /// Adds new events to the index, in order, each with its sender. The caller must store the heads afterwards.
    pub(super) fn index_senders(
        &mut self,
        txn: &Txn,
        events: impl Iterator<Item = (LogPosition, i64)>,
    ) -> Result<()> {
        let mut whole = Vec::new();
        for ((conversation, seq), sender) in events {
            let open = self.open_block(conversation);
            let mut senders = unpack_senders(open)?;
            senders.push(sender);
            if seq == block_start(seq) {
                let start = Seq(seq.0 - BLOCK_EVENTS);
                whole.push([conversation.into(), start.into(), pack(senders.drain(..)).into()]);
            }
            *open = pack(senders);
        }
        txn.defer_rows(BLOCKS, whole, "");
        Ok(())
    }

    /// Takes messages that are recalled or have expired out of the index. The caller must store the heads afterwards.
    pub(in crate::journal) async fn unindex_senders(
        &mut self,
        txn: &Txn,
        messages: BTreeSet<LogPosition>,
    ) -> Result<()> {
        let without = |(conversation, start): LogPosition, packed: &[u8]| {
            let senders = (start.0 + 1..).zip(unpack_senders(packed)?);
            let kept =
                |(seq, sender)| if messages.contains(&(conversation, Seq(seq))) { NOBODY } else { sender };
            Ok::<_, Error>(pack(senders.map(kept)))
        };
        let blocks =
            BTreeSet::from_iter(messages.iter().map(|&(key, seq)| (key, block_start(Seq(seq.0 - 1)))));
        let (open, whole): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|(key, start)| *start == block_start(self.0[key].last_seq));
        for block in open {
            let senders = self.open_block(block.0);
            *senders = without(block, senders)?;
        }
        let query = sql!(
            "SELECT conversation_key, after_seq, senders FROM sender_blocks WHERE (conversation_key, after_seq) IN (..)"
        );
        for (conversation, start, senders) in txn.tuples::<(_, _, Vec<u8>)>(query.among(whole)).await? {
            let update = sender_block::Entity::update_many()
                .col_expr(
                    sender_block::Column::Senders,
                    Expr::value(without((conversation, start), &senders)?),
                )
                .filter(sender_block::Column::ConversationKey.eq(conversation))
                .filter(sender_block::Column::AfterSeq.eq(start));
            txn.defer(update);
        }
        Ok(())
    }

    fn open_block(&mut self, conversation: ConversationKey) -> &mut Vec<u8> {
        &mut self.0.get_mut(&conversation).expect("the caller locked this conversation").senders
    }
}
