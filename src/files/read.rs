//! Gives files out. A caller's rights are checked when a URL is signed, and only the file itself when it is used.

use std::ops::Range;

use super::{COLUMNS, Content, FileRow, Files, IS_AVAILABLE};
use crate::{
    journal::messages_at,
    model::{Caller, Error, File, FileFacts, FileId, Limit, Result, UserKey},
    platform::sql,
};

impl Files {
    /// A file is as visible as its message. Until it has one, it is its uploader's alone.
    pub async fn get(&self, caller: &Caller, id: FileId) -> Result<File> {
        let row = self.stored(id).await?;
        let visible = match (caller.user(), row.message_seq) {
            (None, _) => true,
            (Some(_), Some(seq)) => {
                !messages_at(&self.database, caller, vec![(row.conversation_key, seq)]).await?.is_empty()
            }
            (Some(user), None) => {
                user.key == row.uploader_key
                    && !self
                        .membership
                        .members_among(caller, row.conversation_key, vec![user.key])
                        .await?
                        .is_empty()
            }
        };
        visible.then(|| File(row.into())).ok_or_else(not_found)
    }

    /// For a caller who has shown a valid URL of it.
    pub async fn find(&self, id: FileId) -> Result<FileFacts> {
        self.stored(id).await.map(FileFacts::from)
    }

    pub async fn content(&self, file: &FileFacts, range: Option<Range<u64>>) -> Result<Content> {
        match self.store.read(&file.id, range).await {
            Ok(content) => Ok(content),
            // It may have been collected just now.
            Err(error) => self.stored(file.id.clone()).await.and(Err(error)),
        }
    }

    /// A page of the user's own, in order of id.
    pub async fn uploaded_by(&self, user: UserKey, after: Option<FileId>) -> Result<Vec<File>> {
        let query = sql!(
            "SELECT {COLUMNS} FROM files f WHERE f.uploader_key = ? AND {IS_AVAILABLE} AND f.file_id > ? ORDER BY f.file_id LIMIT ?",
            user,
            after.map(|id| id.to_string()).unwrap_or_default(),
            Limit::MAX.count()
        );
        Ok(self.database.rows::<FileRow>(query).await?.into_iter().map(|row| File(row.into())).collect())
    }

    async fn stored(&self, id: FileId) -> Result<FileRow> {
        let query = sql!("SELECT {COLUMNS} FROM files f WHERE f.file_id = ? AND {IS_AVAILABLE}", id);
        self.database.row(query).await?.ok_or_else(not_found)
    }
}

fn not_found() -> Error {
    Error::NotFound("no such file".to_owned())
}
