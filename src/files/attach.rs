//! Attaches files to messages and releases them, inside the transaction that sends or recalls the message.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, sea_query::Expr};

use super::rows::{deletion_at, mark_for_deletion};
use crate::{
    model::{
        ConversationKey, Error, Event, EventData, FileFacts, FileId, FileState, LogPosition, Message, Result,
        Timestamp, UserKey,
    },
    platform::{Conn, Txn, key_lists, sql},
    schema::file,
};

/// The files that a batch of sends wants to attach. Their rows are locked, so the collector cannot delete them.
pub struct Unsent(HashMap<FileId, file::Model>);

impl Unsent {
    /// Locks the rows of the stored files among `ids`. Runs no statement if `ids` is empty.
    pub async fn lock(txn: &Txn, ids: BTreeSet<FileId>) -> Result<Self> {
        Self::select(txn, ids, txn.dialect().for_update()).await
    }

    /// Like [`Self::lock`], for a look at the files before the send is queued.
    pub async fn read(conn: &Conn, ids: BTreeSet<FileId>) -> Result<Self> {
        Self::select(conn, ids, "").await
    }

    async fn select(conn: &Conn, ids: BTreeSet<FileId>, lock: &str) -> Result<Self> {
        let index = conn.dialect().by_primary_key();
        let query =
            sql!("SELECT * FROM files {index} WHERE state = ? AND file_id IN (..) {lock}", FileState::Stored);
        let rows: Vec<file::Model> =
            conn.rows(query.among(ids.into_iter().filter(|id| id.picture().is_none()))).await?;
        Ok(Self(rows.into_iter().map(|row| (row.file_id.clone(), row)).collect()))
    }

    /// Takes the files for one message, either all of them or none. A file that none of `uploaders` uploaded to this
    /// conversation is reported as not found.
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

/// Attaches a new message's files to it. The files must have come from [`Unsent::take`].
pub fn attach_files(txn: &Txn, event: &Event) {
    if let EventData::Message { message, .. } = &event.data
        && !message.attachments.is_empty()
    {
        let files = message.attachments.iter().map(|file| &file.facts);
        attach_to_message(txn, (event.conversation, message.seq), files);
    }
}

/// Like [`attach_files`], for a message that has no event in memory.
pub fn attach_to_message<'a>(
    txn: &Txn,
    (conversation, seq): LogPosition,
    files: impl IntoIterator<Item = &'a FileFacts>,
) {
    // A file that the system sends in a user's name becomes that user's, so their export and erasure cover it.
    let update = sql!(
        "UPDATE files SET uploader_key = (SELECT actor_key FROM events WHERE conversation_key = ? AND seq = ?), \
         message_seq = ?, collect_at = NULL WHERE file_id IN (..)",
        conversation,
        seq,
        seq
    );
    txn.defer(update.among(files.into_iter().flat_map(FileFacts::row_ids)));
}

/// Marks the message's files for deletion. Their URLs stop working when the transaction commits.
pub fn release_files(txn: &Txn, message: &Message) {
    for ids in key_lists(message.attachments.iter().flat_map(|file| file.facts.row_ids())) {
        txn.defer(deletion_at(Timestamp::from_millis(0)).filter(file::Column::FileId.is_in(ids)));
    }
}

/// Like [`release_files`], for a message that has not been read.
pub fn release_files_at(txn: &Txn, (conversation, seq): LogPosition) {
    let files = mark_for_deletion().filter(file::Column::ConversationKey.eq(conversation));
    txn.defer(files.filter(file::Column::MessageSeq.eq(seq)));
}

/// Marks up to `count` files of a dissolved conversation for deletion, and returns how many it marked.
pub fn release_conversation_files(
    txn: &Txn,
    conversation: ConversationKey,
    count: usize,
) -> BoxFuture<'_, Result<usize>> {
    Box::pin(async move {
        let some = file::Entity::find()
            .select_only()
            .column(file::Column::FileId)
            .filter(file::Column::ConversationKey.eq(conversation));
        let some: Vec<FileId> = some.limit(count as u64).into_tuple().all(txn).await?;
        for ids in key_lists(some.clone()) {
            // Detach the files from the conversation, so that the next call does not select them again.
            let update =
                mark_for_deletion().col_expr(file::Column::ConversationKey, Expr::value(ConversationKey(0)));
            txn.defer(update.filter(file::Column::FileId.is_in(ids)));
        }
        Ok(some.len())
    })
}
