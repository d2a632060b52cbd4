//! Garbage collection of files that belong to no message. Each file is marked as pending deletion first, so that no
//! send can attach it while its bytes are being deleted.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{
    rows::{deletion_at, mark_for_deletion},
    store::FileStore,
};
use crate::{
    model::{FileId, Result, Timestamp, UserKey},
    platform::{Database, Txn, fault_point, key_lists, sql},
    schema::file,
};

const FILES_PER_STEP: usize = 64;
const DELETES_AT_ONCE: usize = 8;
/// How long to wait before retrying a failed deletion, so that one file cannot hold up the others.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct FileCollector {
    pub database: Database,
    pub store: Arc<FileStore>,
}

impl FileCollector {
    /// Deletes every file that is due for deletion.
    pub async fn collect(&self) -> Result<()> {
        while self.collect_some(None).await? {}
        Ok(())
    }

    /// Deletes one batch of files that are due, and returns false if there were none. It is safe to run on two replicas
    /// at once, and to cancel at any point.
    pub async fn collect_some(&self, uploader: Option<UserKey>) -> Result<bool> {
        let now = Timestamp::now();
        let due = file::Entity::find()
            .select_only()
            .column(file::Column::FileId)
            .filter(file::Column::CollectAt.lte(now));
        let due = match uploader {
            Some(user) => due.filter(file::Column::UploaderKey.eq(user)),
            None => due.order_by_asc(file::Column::CollectAt),
        };
        let due: &Vec<FileId> = &due.limit(FILES_PER_STEP as u64).into_tuple().all(&self.database).await?;
        if due.is_empty() {
            return Ok(false);
        }
        let mark = |txn: Txn| async move {
            let index = txn.dialect().by_primary_key();
            let lock = txn.dialect().for_update();
            let still = sql!(
                "SELECT file_id FROM files {index} WHERE collect_at <= ? AND file_id IN (..) {lock}",
                now
            );
            let marked: Vec<FileId> = txn.tuples(still.among(due.clone())).await?;
            for ids in key_lists(marked.clone()) {
                txn.defer(deletion_at(now.plus(RETRY_AFTER)).filter(file::Column::FileId.is_in(ids)));
            }
            Ok(marked)
        };
        let marked = self.database.transaction(mark).await?;
        let deletions =
            Vec::from_iter(marked.into_iter().map(|id| async { self.store.delete(&id).await.map(|()| id) }));
        let outcomes: Vec<_> = stream::iter(deletions).buffer_unordered(DELETES_AT_ONCE).collect().await;
        fault_point!("file.after_delete");
        let deleted = &Vec::from_iter(outcomes.iter().flatten().cloned());
        let forget = |txn: Txn| async move {
            for ids in key_lists(deleted.clone()) {
                file::Entity::delete_many().filter(file::Column::FileId.is_in(ids)).exec(&txn).await?;
            }
            Ok(())
        };
        self.database.transaction(forget).await?;
        outcomes.into_iter().find_map(Result::err).filter(|_| deleted.is_empty()).map_or(Ok(true), Err)
    }

    pub async fn release_uploads(&self, user: UserKey) -> Result<()> {
        let release = |txn: Txn| async move {
            Ok(mark_for_deletion().filter(file::Column::UploaderKey.eq(user)).exec(&txn).await?)
        };
        self.database.transaction(release).await.map(drop)
    }

    pub async fn has_any(&self, user: UserKey) -> Result<bool> {
        Ok(file::Entity::find()
            .filter(file::Column::UploaderKey.eq(user))
            .one(&self.database)
            .await?
            .is_some())
    }
}
