//! Deletes the reactions to messages whose expiry is final. Every step is idempotent.

use std::collections::{BTreeSet, HashMap};

use super::content::DeletableMessage;
use crate::{
    model::{ConversationKey, EventType, LogPosition, Result, Seq, UserKey},
    platform::{Database, Txn, sql},
};

const EVENTS_PER_SCAN: usize = 2000;
const REACTIONS_PER_COMMIT: usize = 64;

/// Records how far a conversation's reaction events have been read, so that the next batch of the same range does not
/// read them again. The batches must come in log order. Losing this record only costs time.
#[derive(Clone, Copy, Default)]
pub struct ReactionScan {
    /// Every message up to here has expired.
    pub expired_seq: Seq,
    /// Up to here, no reaction event about those messages has its emoji.
    pub scanned_seq: Seq,
}

pub type ReactionScans = HashMap<ConversationKey, ReactionScan>;

/// Deletes the reactions to these messages, and the emoji in their events. A message can have any number, so this
/// takes transactions of its own. Call it before `delete_content`.
pub async fn delete_reactions(
    database: &Database,
    messages: &[DeletableMessage],
    scans: &mut ReactionScans,
) -> Result<()> {
    let changed = Vec::from_iter(
        messages.iter().filter(|message| !message.is_deleted && message.updated_seq.is_some()),
    );
    for messages in changed.chunk_by(|a, b| a.conversation_key == b.conversation_key) {
        let (conversation, first) = messages[0].position();
        let through = messages.iter().filter_map(|message| message.updated_seq).max().unwrap_or(first);
        let mut own = ReactionScan::default();
        let scan = scans.get_mut(&conversation).unwrap_or(&mut own);
        let is_theirs =
            |about| about <= scan.expired_seq || messages.iter().any(|message| message.seq == about);
        for kind in [EventType::ReactionAdded, EventType::ReactionRemoved] {
            blank_reaction_events(
                database,
                (conversation, first.max(scan.scanned_seq)),
                through,
                kind,
                is_theirs,
            )
            .await?;
        }
        scan.scanned_seq = scan.scanned_seq.max(through);
    }
    loop {
        let some = sql!(
            "SELECT conversation_key, seq, user_key FROM reactions WHERE (conversation_key, seq) IN (..) LIMIT {REACTIONS_PER_COMMIT}"
        );
        let some: &BTreeSet<(ConversationKey, Seq, UserKey)> = &database
            .tuples(some.among(changed.iter().map(|message| message.position())))
            .await?
            .into_iter()
            .collect();
        if some.is_empty() {
            return Ok(());
        }
        let delete = |txn: Txn| async move {
            txn.execute(
                sql!("DELETE FROM reactions WHERE (conversation_key, seq, user_key) IN (..)")
                    .among(some.clone()),
            )
            .await
        };
        database.transaction(delete).await?;
    }
}

/// No index leads from a message to its events, since it would slow every send. But they all lie between the message
/// and its `updated_seq`, so this reads the events of one type in that range.
async fn blank_reaction_events(
    database: &Database,
    (conversation, mut after): LogPosition,
    through: Seq,
    kind: EventType,
    is_theirs: impl Fn(Seq) -> bool,
) -> Result<()> {
    let index = database.dialect().by_index("events_by_type");
    loop {
        let scan = sql!(
            "SELECT seq, COALESCE(message_seq, 0) FROM events {index} WHERE conversation_key = ? AND type = ? AND thread IS NULL \
             AND seq > ? AND seq <= ? ORDER BY seq LIMIT {EVENTS_PER_SCAN}",
            conversation,
            kind,
            after,
            through
        );
        let events: Vec<(Seq, Seq)> = database.tuples(scan).await?;
        let theirs = events.iter().filter(|(_, about)| is_theirs(*about));
        for some in Vec::from_iter(theirs.map(|(seq, _)| (conversation, *seq))).chunks(REACTIONS_PER_COMMIT) {
            let blank = |txn: Txn| async move {
                txn.execute(
                    sql!("UPDATE events SET data = NULL WHERE (conversation_key, seq) IN (..)")
                        .among(some.to_vec()),
                )
                .await
            };
            database.transaction(blank).await?;
        }
        match events.get(EVENTS_PER_SCAN - 1) {
            Some(&(last, _)) => after = last,
            None => return Ok(()),
        }
    }
}
