//! Copies a message's files, for a forwarded message or a report. A copy is a file of its own, so it outlasts the
//! original.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sea_orm::{ActiveModelTrait, ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, Set};
use tokio::time::timeout;

use super::{
    quota::{bytes_left, over_quota},
    rows::{available_files, mark_for_deletion},
    upload::{LATE_WRITE, Uploads},
};
use crate::{
    model::{ConversationKey, Error, FileFacts, FileId, FileState, Result, SignedFile, Timestamp, UserKey},
    platform::{Txn, fault_point, key_lists, select_among},
    schema::file,
};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How long a copy waits for its message or its report to be stored.
const UNUSED_FOR: Duration = Duration::from_secs(600);
const GONE: Error = Error::Conflict("the message's files have been deleted");

/// Copies count towards the limits on uploads that are under way.
pub struct FileCopier(pub Arc<Uploads>);

impl FileCopier {
    /// Makes copies that `user` can attach in this conversation, as if they had uploaded them.
    pub async fn copy_as_uploads(
        &self,
        user: UserKey,
        conversation: ConversationKey,
        files: &[SignedFile],
    ) -> Result<Vec<FileFacts>> {
        self.copy(user, (user, conversation), files).await
    }

    /// Makes copies for `user` that belong to no user and no conversation. They last only with [`keep_copies`].
    pub async fn copy_apart(&self, user: UserKey, files: &[SignedFile]) -> Result<Vec<FileFacts>> {
        self.copy(user, (UserKey::SYSTEM, ConversationKey::NONE), files).await
    }

    /// Frees the space of those copies that no message has taken. If that fails, they are collected later.
    pub async fn discard(&self, copies: &[FileFacts]) {
        let discard = |txn: Txn| async move {
            for ids in key_lists(copies.iter().flat_map(FileFacts::row_ids)) {
                let unused = mark_for_deletion().filter(file::Column::CollectAt.is_not_null());
                txn.defer(unused.filter(file::Column::FileId.is_in(ids)));
            }
            Ok(())
        };
        if !copies.is_empty() {
            let _ = self.0.database.transaction(discard).await;
        }
    }

    async fn copy(
        &self,
        caller: UserKey,
        (owner, conversation): (UserKey, ConversationKey),
        files: &[SignedFile],
    ) -> Result<Vec<FileFacts>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let _turn = self.0.take_turn(caller)?;
        let (copies, rows) = self.plan(files).await?;
        let rows = &rows;
        self.0.database.transaction(|txn| self.reserve(txn, owner, conversation, rows)).await?;
        let stored = async {
            let copy_all = async {
                for (id, original) in rows {
                    self.0.store.copy(&original.file_id, id).await?.then_some(()).ok_or(GONE)?;
                }
                Ok::<_, Error>(())
            };
            timeout(TIME_LIMIT, copy_all)
                .await
                .or(Err(Error::Unavailable("the files were not copied in time")))??;
            fault_point!("file.after_copy");
            let collect_at = Some(Timestamp::now().plus(UNUSED_FOR));
            let copies = &copies;
            let mark =
                |txn: Txn| async move { set_stored(&txn, copies, FileState::Uploading, collect_at).await };
            self.0.database.transaction(mark).await
        };
        let stored = stored.await;
        if stored.is_err() {
            self.discard(&copies).await;
        }
        stored.map(|()| copies)
    }

    /// Returns the copies to make, and the original of each of their rows.
    async fn plan(&self, files: &[SignedFile]) -> Result<(Vec<FileFacts>, Vec<(FileId, file::Model)>)> {
        let database = &self.0.database;
        let among =
            |ids| available_files(database.dialect()).filter(file::Column::FileId.is_in(ids)).all(database);
        let ids = files.iter().flat_map(|file| file.facts.row_ids()).collect();
        let mut originals: HashMap<_, _> =
            select_among(ids, among).await?.into_iter().map(|row| (row.file_id.clone(), row)).collect();
        let (mut copies, mut rows) = (Vec::new(), Vec::new());
        for SignedFile { facts, .. } in files {
            let id = FileId::generate();
            let mut original = originals.remove(&facts.id).ok_or(GONE)?;
            match originals.remove(&facts.id.thumbnail()) {
                Some(thumbnail) => rows.push((id.thumbnail(), thumbnail)),
                None => (original.width, original.height) = (None, None),
            }
            copies.push(FileFacts { id: id.clone(), ..original.clone().into() });
            rows.push((id, original));
        }
        Ok((copies, rows))
    }

    async fn reserve(
        &self,
        txn: Txn,
        owner: UserKey,
        conversation: ConversationKey,
        rows: &[(FileId, file::Model)],
    ) -> Result<()> {
        let limits = &self.0.settings.limits;
        let bytes: i64 = rows.iter().map(|(_, original)| original.size).sum();
        if owner != UserKey::SYSTEM && bytes_left(&txn, owner, limits).await? < bytes {
            return Err(over_quota(limits));
        }
        let now = Timestamp::now();
        let row = |(id, original): &(FileId, file::Model)| file::ActiveModel {
            file_id: Set(id.clone()),
            conversation_key: Set(conversation),
            uploader_key: Set(owner),
            state: Set(FileState::Uploading),
            message_seq: Set(None),
            created_at: Set(now),
            collect_at: Set(Some(now.plus(TIME_LIMIT + LATE_WRITE))),
            ..original.clone().into_active_model().reset_all()
        };
        txn.defer_inserts(rows.iter().map(row), None);
        Ok(())
    }
}

/// Keeps the copies from [`FileCopier::copy_apart`] until [`release_copies`].
pub async fn keep_copies(txn: &Txn, copies: &[FileFacts]) -> Result<()> {
    set_stored(txn, copies, FileState::Stored, None).await
}

pub fn release_copies(txn: &Txn, copies: &[FileFacts]) {
    for ids in key_lists(copies.iter().flat_map(FileFacts::row_ids)) {
        txn.defer(mark_for_deletion().filter(file::Column::FileId.is_in(ids)));
    }
}

/// Fails if a copy has left the state `from`, as it does when its conversation is dissolved or its owner is erased.
async fn set_stored(
    txn: &Txn,
    copies: &[FileFacts],
    from: FileState,
    collect_at: Option<Timestamp>,
) -> Result<()> {
    let stored = file::ActiveModel {
        state: Set(FileState::Stored),
        collect_at: Set(collect_at),
        ..Default::default()
    };
    let mut changed = 0;
    for ids in key_lists(copies.iter().flat_map(FileFacts::row_ids)) {
        let update = file::Entity::update_many().set(stored.clone()).filter(file::Column::State.eq(from));
        changed += update.filter(file::Column::FileId.is_in(ids)).exec(txn).await?.rows_affected;
    }
    if changed as usize == copies.iter().flat_map(FileFacts::row_ids).count() { Ok(()) } else { Err(GONE) }
}
