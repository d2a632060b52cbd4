//! An outline of each log: who sent every message that still stands. Unread counts read it, a block at a time.
//!
//! The last, unfinished block is on the conversation's head, which a send writes anyway.

use super::{Heads, Place};
use crate::{
    model::{ConversationKey, Error, Event, EventType, Result, Seq, UserKey},
    platform::{Txn, pack, sql, unpack},
};

pub(super) const BLOCK_EVENTS: i64 = 64;
/// In place of a sender, for a recalled message and for any other event.
pub(super) const NOBODY: i64 = -1;
const BLOCKS: &str = "sender_blocks (conversation_key, after_seq, senders)";

/// The `seq` that the block with the event after `seq` starts past.
pub(super) fn block_start(seq: Seq) -> Seq {
    Seq(seq.0 - seq.0 % BLOCK_EVENTS)
}

pub(super) fn unpack_senders(packed: &[u8]) -> Result<Vec<i64>> {
    unpack("a block of senders", packed)
}

impl Heads {
    /// Adds new events, in order, each with its actor. The heads are still to be stored.
    pub(super) fn outline(&mut self, txn: &Txn, events: Vec<(&Event, UserKey)>) -> Result<()> {
        let mut whole = Vec::new();
        for (Event { id, kind, .. }, actor) in events {
            let open = self.open_block(id.conversation);
            let mut senders = unpack_senders(open)?;
            senders.push(if *kind == EventType::MessageCreated { actor.0 } else { NOBODY });
            if id.seq == block_start(id.seq) {
                let start = Seq(id.seq.0 - BLOCK_EVENTS);
                whole.push([id.conversation.into(), start.into(), pack(senders.drain(..)).into()]);
            }
            *open = pack(senders);
        }
        txn.insert(BLOCKS, whole, "");
        Ok(())
    }

    /// Takes a recalled message out of the outline.
    pub(super) async fn strike_out(&mut self, txn: &Txn, (conversation, seq): Place) -> Result<()> {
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
        let place = "conversation_key = ? AND after_seq = ?";
        let block = sql!("SELECT senders FROM sender_blocks WHERE {place}", conversation, start);
        let (block,): (Vec<u8>,) = txn.tuple(block).await?.unwrap_or_default();
        let update =
            sql!("UPDATE sender_blocks SET senders = ? WHERE {place}", without(&block)?, conversation, start);
        txn.execute(update).await.map(drop)
    }

    fn open_block(&mut self, conversation: ConversationKey) -> &mut Vec<u8> {
        &mut self.0.get_mut(&conversation).expect("the caller locked this conversation").senders
    }
}
