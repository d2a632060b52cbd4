//! Deletes the files that no message carries. Each is doomed first, so that no send can take it up half way.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{ARRIVING, DOOMED, Files};
use crate::{
    model::{FileId, Result, Timestamp, UserKey},
    platform::{Txn, fault_point, sql},
};

const FILES_PER_STEP: usize = 64;
const DELETES_AT_ONCE: usize = 8;
/// A file that was not deleted steps back for this long, so that it holds up no other.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Assignments for any file. One that is still arriving keeps its time, or its last bytes could land after the deletion.
pub(super) fn doom() -> String {
    // MySQL assigns from left to right, so `state` must come last.
    format!(
        "collect_at = CASE WHEN state IN ({ARRIVING}, {DOOMED}) THEN collect_at ELSE 0 END, state = {DOOMED}"
    )
}

impl Files {
    /// All that are due.
    pub async fn collect(&self) -> Result<()> {
        while self.collect_some(None).await? {}
        Ok(())
    }

    /// False if none was due. Safe to run on two replicas at once, and to drop at any point.
    pub async fn collect_some(&self, uploader: Option<UserKey>) -> Result<bool> {
        let now = Timestamp::now();
        let due = match uploader {
            Some(user) => sql!(
                "SELECT file_id FROM files WHERE uploader_key = ? AND collect_at <= ? LIMIT {FILES_PER_STEP}",
                user,
                now
            ),
            None => sql!(
                "SELECT file_id FROM files WHERE collect_at <= ? ORDER BY collect_at LIMIT {FILES_PER_STEP}",
                now
            ),
        };
        let due = &self.database.tuples::<FileId>(due).await?;
        if due.is_empty() {
            return Ok(false);
        }
        let doom = |txn: Txn| async move {
            let (index, lock) = (txn.dialect().by_primary_key(), txn.dialect().for_update());
            let still = sql!(
                "SELECT file_id FROM files {index} WHERE collect_at <= ? AND file_id IN (..) {lock}",
                now
            );
            let doomed: Vec<FileId> = txn.tuples(still.among(due.clone())).await?;
            let update = sql!(
                "UPDATE files SET state = {DOOMED}, collect_at = ? WHERE file_id IN (..)",
                now.plus(RETRY_AFTER)
            );
            txn.defer(update.among(doomed.clone()));
            Ok(doomed)
        };
        let doomed = self.database.transaction(doom).await?;
        let deletions =
            Vec::from_iter(doomed.into_iter().map(|id| async { self.store.delete(&id).await.map(|()| id) }));
        let outcomes: Vec<_> = stream::iter(deletions).buffer_unordered(DELETES_AT_ONCE).collect().await;
        fault_point!("file.after_delete");
        let deleted = &Vec::from_iter(outcomes.iter().flatten().cloned());
        let forget = |txn: Txn| async move {
            txn.execute(sql!("DELETE FROM files WHERE file_id IN (..)").among(deleted.clone())).await
        };
        self.database.transaction(forget).await?;
        outcomes.into_iter().find_map(Result::err).filter(|_| deleted.is_empty()).map_or(Ok(true), Err)
    }

    pub async fn release_uploads(&self, user: UserKey) -> Result<()> {
        let release = |txn: Txn| async move {
            let doom = doom();
            txn.execute(sql!("UPDATE files SET {doom} WHERE uploader_key = ?", user)).await
        };
        self.database.transaction(release).await.map(drop)
    }

    pub async fn has_any(&self, user: UserKey) -> Result<bool> {
        let any = sql!("SELECT file_id FROM files WHERE uploader_key = ? LIMIT 1", user);
        Ok(self.database.tuple::<FileId>(any).await?.is_some())
    }
}
