//! The sender index, which records who sent each message that has not been recalled, 64 events to a row.
//!
//! Unread counts read this index instead of `events`, because a page of 50 conversations can have 50,000 unread
//! messages, and MySQL takes over 200 ms to count that many rows. The index is the same for every member. The cost is
//! that it must be written with every event.
//!
//! The unfinished last block is stored in the conversation's head row, which a send writes anyway.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, sea_query::Expr};

use super::heads::Heads;
use crate::{
    model::{ConversationKey, Error, Event, EventType, LogPosition, Result, Seq, UserKey},
    platform::{Txn, pack, unpack},
    schema::sender_block,
};

pub const BLOCK_EVENTS: i64 = 64;
/// The sender that is recorded for a recalled message, and for any event that is not a message.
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
    /// Adds new events to the index, in order, each with its actor. The caller must store the heads afterwards.
    pub(super) fn index_senders(&mut self, txn: &Txn, events: Vec<(&Event, UserKey)>) -> Result<()> {
        let mut whole = Vec::new();
        for (Event { id, kind, .. }, actor) in events {
            let Some((conversation, seq)) = id.log_position() else { continue };
            let open = self.open_block(conversation);
            let mut senders = unpack_senders(open)?;
            senders.push(if *kind == EventType::MessageCreated { actor.0 } else { NOBODY });
            if seq == block_start(seq) {
                let start = Seq(seq.0 - BLOCK_EVENTS);
                whole.push([conversation.into(), start.into(), pack(senders.drain(..)).into()]);
            }
            *open = pack(senders);
        }
        txn.defer_rows(BLOCKS, whole, "");
        Ok(())
    }

    /// Takes a recalled message out of the index.
    pub(super) async fn unindex_sender(&mut self, txn: &Txn, (conversation, seq): LogPosition) -> Result<()> {
        let start = block_start(Seq(seq.0 - 1));
        let without = |packed: &[u8]| {
            let senders = (start.0 + 1..).zip(unpack_senders(packed)?);
            Ok::<_, Error>(pack(senders.map(|(at, sender)| if at == seq.0 { NOBODY } else { sender })))
        };
        if start == block_start(self.0[&conversation].last_seq) {
            let open = self.open_block(conversation);
            *open = without(open)?;
            return Ok(());
        }
        let block = sender_block::Entity::find_by_id((conversation, start)).one(txn).await?;
        let senders = without(&block.map(|block| block.senders).unwrap_or_default())?;
        let update = sender_block::Entity::update_many()
            .col_expr(sender_block::Column::Senders, Expr::value(senders))
            .filter(sender_block::Column::ConversationKey.eq(conversation))
            .filter(sender_block::Column::AfterSeq.eq(start));
        update.exec(txn).await?;
        Ok(())
    }

    fn open_block(&mut self, conversation: ConversationKey) -> &mut Vec<u8> {
        &mut self.0.get_mut(&conversation).expect("the caller locked this conversation").senders
    }
}
