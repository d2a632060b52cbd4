//! Ties files to messages and lets them go, inside the transaction that sends or recalls.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;

use super::{COLUMNS, DOOMED, FileRow, STORED, collect::doom};
use crate::{
    model::{ConversationKey, Error, Event, EventData, FileFacts, FileId, Message, Result, UserKey},
    platform::{Txn, sql},
};

/// Files that a batch of sends names, held against the collector.
pub struct Unsent(HashMap<FileId, FileRow>);

impl Unsent {
    /// With no files it runs no statement.
    pub async fn lock(txn: &Txn, ids: BTreeSet<FileId>) -> Result<Self> {
        let (index, lock) = (txn.dialect().by_primary_key(), txn.dialect().for_update());
        let query = sql!(
            "SELECT {COLUMNS} FROM files f {index} WHERE f.state = {STORED} AND f.file_id IN (..) {lock}"
        );
        let rows: Vec<FileRow> = txn.rows(query.among(ids)).await?;
        Ok(Self(rows.into_iter().map(|row| (row.file_id.clone(), row)).collect()))
    }

    /// All of them or none. To anyone but `uploaders`, a file does not exist.
    pub fn take(
        &mut self,
        ids: &[FileId],
        conversation: ConversationKey,
        uploaders: [UserKey; 2],
    ) -> Result<Vec<FileFacts>> {
        for id in ids {
            let row = self
                .0
                .get(id)
                .filter(|row| row.conversation_key == conversation && uploaders.contains(&row.uploader_key));
            let missing = || {
                Error::NotFound(format!(
                    "attachments: you have no unsent upload \"{id}\" in this conversation"
                ))
            };
            if row.ok_or_else(missing)?.message_seq.is_some() {
                return Err(Error::Conflict(
                    "attachments: a file is in another message already; upload it again",
                ));
            }
        }
        Ok(ids.iter().filter_map(|id| self.0.remove(id)).map(FileFacts::from).collect())
    }
}

/// For a new message whose files came from [`Unsent::take`].
pub fn attach(txn: &Txn, event: &Event) {
    if let EventData::Message { message, .. } = &event.data
        && !message.attachments.is_empty()
    {
        // What the system sends in a user's name is theirs, to export and to erase.
        let update = sql!(
            "UPDATE files SET uploader_key = (SELECT actor_key FROM events WHERE conversation_key = ? AND seq = ?), \
             message_seq = ?, collect_at = NULL WHERE file_id IN (..)",
            event.id.conversation,
            message.seq,
            message.seq
        );
        txn.defer(update.among(message.attachments.iter().map(|file| file.0.id.clone())));
    }
}

/// From the commit on, its files' URLs no longer work.
pub fn release(txn: &Txn, message: &Message) {
    let doom = sql!("UPDATE files SET state = {DOOMED}, collect_at = 0 WHERE file_id IN (..)");
    txn.defer(doom.among(message.attachments.iter().map(|file| file.0.id.clone())));
}

/// Dooms up to `count` files of a dissolved conversation, and returns how many.
pub fn release_some(txn: &Txn, conversation: ConversationKey, count: usize) -> BoxFuture<'_, Result<usize>> {
    Box::pin(async move {
        let some = sql!("SELECT file_id FROM files WHERE conversation_key = ? LIMIT {count}", conversation);
        let (some, doom): (Vec<FileId>, _) = (txn.tuples(some).await?, doom());
        // They leave the conversation, so that the next call does not read them again.
        txn.defer(
            sql!("UPDATE files SET conversation_key = 0, {doom} WHERE file_id IN (..)").among(some.clone()),
        );
        Ok(some.len())
    })
}
