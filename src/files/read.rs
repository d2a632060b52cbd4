//! Serves downloads. The caller's permissions are checked when a URL is signed. When the URL is used, the only check
//! here is that the file is still available.

use std::{ops::Range, sync::Arc};

use sea_orm::{ColumnTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{
    rows::{available_files, is_upload},
    store::{FileContent, FileStore},
};
use crate::{
    journal::messages_at,
    membership::members_among,
    model::{Caller, Error, FileFacts, FileId, Limit, Result, SignedFile, UrlSigner, UserKey},
    platform::Database,
    schema::file,
};

pub struct Downloads {
    pub database: Database,
    pub store: Arc<FileStore>,
    pub signer: UrlSigner,
}

impl Downloads {
    /// Returns the file with a signed URL. Anyone who may see a message may see its files. An unsent file is visible
    /// only to its uploader and to the system.
    pub async fn get(&self, caller: &Caller, id: FileId) -> Result<SignedFile> {
        if id.picture().is_some() {
            return Err(not_found());
        }
        let row = self.stored(id).await?;
        let visible = match (caller.user(), row.message_seq) {
            (None, _) => true,
            (Some(_), Some(seq)) => {
                !messages_at(&self.database, &self.signer, caller, vec![(row.conversation_key, seq)])
                    .await?
                    .is_empty()
            }
            (Some(user), None) => {
                user.key == row.uploader_key
                    && !members_among(&self.database, caller, row.conversation_key, vec![user.key])
                        .await?
                        .is_empty()
            }
        };
        visible.then(|| self.signer.sign(row.into())).ok_or_else(not_found)
    }

    /// Looks up a file without checking permissions. The caller must already have verified a signed URL for it.
    pub async fn find(&self, id: FileId) -> Result<FileFacts> {
        let found = match (id.picture(), self.stored(id).await) {
            // A rollback deletes the thumbnails, and the messages still name them after the next upgrade.
            (Some(picture), Err(Error::NotFound(_))) => self.stored(picture).await,
            (_, found) => found,
        };
        found.map(FileFacts::from)
    }

    pub async fn content(&self, file: &FileFacts, range: Option<Range<u64>>) -> Result<FileContent> {
        match self.store.read(&file.id, range).await {
            Ok(content) => Ok(content),
            // If the file has just been collected, report "not found" instead of the store's error.
            Err(error) => self.stored(file.id.clone()).await.and(Err(error)),
        }
    }

    /// Returns a page of the user's own files, in order of id.
    pub async fn uploaded_by(&self, user: UserKey, after: Option<FileId>) -> Result<Vec<SignedFile>> {
        let files = available_files(self.database.dialect())
            .filter(file::Column::UploaderKey.eq(user))
            .filter(is_upload())
            .filter(file::Column::FileId.gt(after.map(|id| id.to_string()).unwrap_or_default()))
            .order_by_asc(file::Column::FileId)
            .limit(Limit::MAX.count() as u64);
        Ok(files.all(&self.database).await?.into_iter().map(|row| self.signer.sign(row.into())).collect())
    }

    async fn stored(&self, id: FileId) -> Result<file::Model> {
        available_files(self.database.dialect())
            .filter(file::Column::FileId.eq(id))
            .one(&self.database)
            .await?
            .ok_or_else(not_found)
    }
}

fn not_found() -> Error {
    Error::NotFound("no such file".to_owned())
}
