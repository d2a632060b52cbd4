//! Copies and checks a whole file store, in a folder or an S3 bucket, without a running server.

use std::{collections::HashSet, path::Path as Folder, sync::Arc};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, buffered::BufWriter, path::Path};
use tokio::io::AsyncWriteExt;

use super::sqlite_file::SqliteFile;
use crate::{
    config::Settings,
    files::{S3_PART_BYTES, check_permissions, object_path, open_bucket, open_folder, unless_missing},
    model::{FileId, FileState},
    platform::{DataDir, StateKey},
};

const FILES_AT_ONCE: usize = 8;

/// The objects that a database expects to find in its file store.
pub struct Inventory {
    /// Each file's id and size.
    files: Vec<(FileId, u64)>,
    mark: Option<Path>,
}

impl Inventory {
    pub async fn read(database: &SqliteFile) -> Result<Self> {
        let files = database
            .rows::<(String, i64)>(format!(
                "SELECT file_id, size FROM files WHERE state = {}",
                FileState::Stored as i64
            ))
            .await?;
        let files = files.into_iter().map(|(id, size)| Ok((id.parse()?, size.try_into()?)));
        let mark = database.state(StateKey::FileStore).await?;
        Ok(Self { files: files.collect::<Result<_>>()?, mark: mark.map(Path::from) })
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }
}

pub struct FileArchive(Arc<dyn ObjectStore>);

impl FileArchive {
    pub fn of_server(settings: &Settings) -> Result<Self> {
        match &settings.s3.bucket {
            Some(bucket) => open_bucket(bucket, &settings.s3).context("bad setting in [s3]").map(Self),
            None => Self::create_in(&settings.data_dir),
        }
    }

    /// Fails unless the server's bucket, if it has one, can be written and read. Call it before changing anything.
    pub async fn check_bucket(settings: &Settings) -> Result<()> {
        if settings.s3.bucket.is_none() {
            return Ok(());
        }
        check_permissions(&*Self::of_server(settings)?.0).await.context("cannot use the bucket (`s3`)")
    }

    pub fn in_folder(folder: &Folder) -> Result<Self> {
        open_folder(folder).map(Self)
    }

    /// Creates the store in `folder`, accessible only to its owner whatever the permissions of `folder` are.
    pub fn create_in(folder: &Folder) -> Result<Self> {
        DataDir::open(&folder.join("files"))?;
        Self::in_folder(folder)
    }

    /// Returns the name of the marker, the empty object that ties the database to its store, if this store lacks it.
    pub async fn lacking_mark<'a>(&self, inventory: &'a Inventory) -> Result<Option<&'a Path>> {
        let Some(mark) = &inventory.mark else { return Ok(None) };
        Ok((!self.has(mark, 0).await?).then_some(mark))
    }

    /// Copies the files that `to` lacks, so it is safe to repeat. Returns the files of which neither store has a
    /// complete copy.
    pub async fn copy(
        &self,
        inventory: &Inventory,
        to: &Self,
        progress: &(dyn Fn(&'static str, u64, u64) + Sync),
    ) -> Result<Vec<FileId>> {
        let Some(mark) = &inventory.mark else { return Ok(Vec::new()) };
        if !self.has(mark, 0).await? && !to.has(mark, 0).await? {
            bail!(
                "{} lacks {mark} or may not read it (s3:GetObject), so it is not where this database's files are; \
                 use the server's settings",
                self.0
            );
        }
        let copies = inventory.files.iter().map(async |(id, size)| {
            let copied = self
                .copy_one(&object_path(id), *size, to)
                .await
                .with_context(|| format!("cannot copy the file {id}"));
            copied.map(|copied| (!copied).then(|| id.clone()))
        });
        let mut copies = stream::iter(copies).buffered(FILES_AT_ONCE);
        let mut missing = Vec::new();
        let mut done = 0;
        while let Some(outcome) = copies.try_next().await? {
            missing.extend(outcome);
            done += 1;
            progress("Copying files", done, inventory.len() as u64);
        }
        to.0.put(mark, PutPayload::new()).await?;
        Ok(missing)
    }

    /// Returns the files that are missing or have the wrong size.
    pub async fn missing(&self, inventory: &Inventory) -> Result<Vec<FileId>> {
        let checks = inventory
            .files
            .iter()
            .map(async |(id, size)| Ok((!self.has(&object_path(id), *size).await?).then(|| id.clone())));
        stream::iter(checks).buffered(FILES_AT_ONCE).try_filter_map(async |id| Ok(id)).try_collect().await
    }

    /// Deletes the files that are not in `inventory`. No row refers to them, so an erasure would never find them.
    pub async fn keep_only(&self, inventory: &Inventory) -> Result<()> {
        let kept: HashSet<_> =
            inventory.files.iter().map(|(id, _)| object_path(id)).chain(inventory.mark.clone()).collect();
        let mut objects = self.0.list(Some(&Path::from("files")));
        while let Some(object) = objects.try_next().await? {
            if !kept.contains(&object.location) {
                self.0.delete(&object.location).await?;
            }
        }
        Ok(())
    }

    async fn has(&self, path: &Path, size: u64) -> Result<bool> {
        Ok(unless_hidden(self.0.head(path)).await?.is_some_and(|object| object.size == size))
    }

    /// Returns false if neither store has the file at the expected size.
    async fn copy_one(&self, path: &Path, size: u64, to: &Self) -> Result<bool> {
        if to.has(path, size).await? {
            return Ok(true);
        }
        let Some(object) = unless_hidden(self.0.get(path)).await?.filter(|object| object.meta.size == size)
        else {
            return Ok(false);
        };
        let mut writer =
            BufWriter::with_capacity(to.0.clone(), path.clone(), S3_PART_BYTES).with_max_concurrency(1);
        let mut chunks = object.into_stream();
        while let Some(chunk) = chunks.try_next().await? {
            writer.write_all(&chunk).await?;
        }
        writer.shutdown().await?;
        Ok(true)
    }
}

/// Without `s3:ListBucket`, S3 answers 403 for a missing object. Credentials that may read nothing at all are not
/// mistaken for an empty store, because they cannot read its marker either.
async fn unless_hidden<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<Option<T>> {
    match unless_missing(call).await {
        Err(object_store::Error::PermissionDenied { .. }) => Ok(None),
        other => other,
    }
}
