//! Copies a server's data from SQLite to MySQL. The epoch stays the same, so clients resume without a reset.
//!
//! The target is marked while the copy is incomplete, and the source is marked once the copy has finished. A server
//! refuses to start on a marked database, so only one of the two ever serves.

mod table;
mod tables;

use anyhow::{Context, Result, bail, ensure};

use self::tables::TableCopier;
use super::{
    Moved, ProgressFn,
    archive::{FileArchive, Inventory},
    marks::{read_mark, write_mark},
    sqlite_file::SqliteFile,
};
use crate::{
    cluster::current_epoch,
    config::{Secret, Settings},
    platform::{DataDir, Database, StateKey, check_locks, check_settings, fault_point, migrate},
};

pub struct Copied {
    pub rows: u64,
    /// Less than `rows` if an earlier run had already copied some.
    pub rows_written: u64,
    /// `None` if no bucket is configured, so that the files stay in the data folder.
    pub files: Option<Moved>,
    pub location: String,
}

pub async fn copy_to_mysql(settings: &Settings, url: Secret, progress: ProgressFn<'_>) -> Result<Copied> {
    let path = DataDir::existing_database(&settings.data_dir)?;
    FileArchive::check_bucket(settings).await?;
    // Opening the source locks the data folder, so no server can change it during the copy.
    let source = Database::open(&Settings { database_url: None, ..settings.clone() }).await?;
    migrate(&source).await?;
    let target = Database::open(&Settings { database_url: Some(url), ..settings.clone() }).await?;
    check_settings(&target, settings.database.accept_commit_loss).await?;
    migrate(&target).await?;
    check_locks(&target).await?;
    let location = target.location().to_owned();
    let mut copier = TableCopier::open(SqliteFile::open(&path).await?, &target).await?;
    claim(&source, &target, &mut copier).await?;

    let rows = copier.source_rows().await?;
    let rows_written = copier.copy(&|done| progress("Copying rows", done, rows)).await?;
    let files = copy_files(settings, copier.source(), progress).await?;
    fault_point!("copy.before_verify");
    copier.verify(&|done| progress("Verifying rows", done, rows)).await?;
    copier.close().await?;

    write_mark(&source, StateKey::MovedTo, Some(&location)).await?;
    write_mark(&target, StateKey::CopyingFrom, None).await?;
    tokio::join!(source.close(), target.close());
    Ok(Copied { rows, rows_written, files, location })
}

/// Marks the target as an unfinished copy of this source. Fails if the source has already moved, or if the target holds
/// other data.
async fn claim(source: &Database, target: &Database, copier: &mut TableCopier) -> Result<()> {
    let epoch = current_epoch(source).await?.epoch.to_string();
    let location = target.location();
    let copying = read_mark(target, StateKey::CopyingFrom).await?;
    let is_last_step = |moved_to: &String| moved_to == location && copying.as_ref() == Some(&epoch);
    if let Some(moved_to) =
        read_mark(source, StateKey::MovedTo).await?.filter(|moved_to| !is_last_step(moved_to))
    {
        bail!(
            "this data has already moved to {moved_to}; to copy it again as it was then, first run `tidings renew-epoch` on it"
        );
    }
    match copying {
        Some(other) => {
            ensure!(other == epoch, "{location} holds part of a copy of other data; give an empty database")
        }
        None => ensure!(
            copier.is_target_unused().await?,
            "{location} holds data, or a server is running on it; give an empty database"
        ),
    }
    write_mark(target, StateKey::CopyingFrom, Some(&epoch)).await
}

/// Copies the uploaded files from the data folder to the S3 bucket, if one is configured.
async fn copy_files(
    settings: &Settings,
    source: &SqliteFile,
    progress: ProgressFn<'_>,
) -> Result<Option<Moved>> {
    if settings.s3.bucket.is_none() {
        return Ok(None);
    }
    let inventory = Inventory::read(source).await?;
    let bucket = FileArchive::of_server(settings)?;
    let copied = FileArchive::in_folder(&settings.data_dir)?.copy(&inventory, &bucket, progress).await;
    let lost_files = copied.context("cannot copy the files to the bucket (`s3`)")?;
    ensure!(
        bucket.missing(&inventory).await? == lost_files,
        "the bucket lacks files that it took; run this again"
    );
    Ok(Some(Moved { files: inventory.len() - lost_files.len(), lost_files }))
}
