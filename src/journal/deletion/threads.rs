//! Lowers the reply counts of threads whose replies have expired or been purged.

use std::collections::BTreeMap;

use sea_orm::Set;
use serde::Serialize;

use crate::{
    journal::{
        rows::MESSAGE,
        write::{Heads, update_event},
    },
    model::{ConversationKey, LogPosition, Result, Seq},
    platform::{Txn, sql},
    schema::event,
};

#[derive(Serialize)]
pub struct ShortenedThread {
    message_seq: Seq,
    reply_count: i64,
    updated_seq: Seq,
}

/// Lowers each root's reply count by its number in `lost_replies`. The caller must put the returned threads in each
/// conversation's next event.
pub async fn shorten_threads(
    txn: &Txn,
    heads: &Heads,
    lost_replies: &BTreeMap<LogPosition, i64>,
) -> Result<Vec<(ConversationKey, ShortenedThread)>> {
    let roots = sql!(
        "SELECT conversation_key, seq, COALESCE(reply_count, 0) FROM events WHERE type + 0 = {MESSAGE} AND (conversation_key, seq) IN (..)"
    );
    let roots: Vec<(ConversationKey, Seq, i64)> =
        txn.tuples(roots.among(lost_replies.keys().copied())).await?;
    let shorten = |(conversation, root, replies): (_, _, i64)| {
        let reply_count = (replies - lost_replies[&(conversation, root)]).max(0);
        let updated_seq = heads.next_seq(conversation);
        let counted = event::ActiveModel {
            reply_count: Set(Some(reply_count)),
            updated_seq: Set(Some(updated_seq)),
            ..Default::default()
        };
        txn.defer(update_event((conversation, root), counted));
        (conversation, ShortenedThread { message_seq: root, reply_count, updated_seq })
    };
    Ok(roots.into_iter().map(shorten).collect())
}
