//! Moves an embedded server's data to MySQL, under the same epoch, so that clients go on as they were.
//!
//! The target is marked while it is partial, and the source once it is superseded. So only one of them ever serves.

use anyhow::{Context, Result, bail, ensure};

use super::{Moved, Progress};
use crate::{
    config::{Secret, Settings},
    files::{Inventory, Shelf},
    platform::{
        DataDir, Database, Mirror, Note, SqliteFile, check_locks, check_settings, fault_point, migrate,
    },
};

pub struct Copied {
    pub rows: u64,
    /// Fewer, if an earlier run had got some of the way.
    pub rows_written: u64,
    /// `None` if they stay where they are.
    pub files: Option<Moved>,
    pub location: String,
}

pub async fn copy_to_mysql(settings: &Settings, url: Secret, progress: Progress<'_>) -> Result<Copied> {
    let path = DataDir::existing_database(&settings.data_dir)?;
    // This takes the folder's lock, so no server changes it meanwhile.
    let source = Database::open(&Settings { database_url: None, ..settings.clone() }).await?;
    migrate(&source).await?;
    let target = Database::open(&Settings { database_url: Some(url), ..settings.clone() }).await?;
    check_settings(&target, settings.database.accept_commit_loss).await?;
    migrate(&target).await?;
    check_locks(&target).await?;
    let location = target.location().to_owned();
    let mut mirror = Mirror::open(SqliteFile::open(&path).await?, &target).await?;
    claim(&source, &target, &mut mirror).await?;

    let rows = mirror.source_rows().await?;
    let rows_written = mirror.copy(&|done| progress("Copying rows", done, rows)).await?;
    let files = copy_files(settings, mirror.source(), progress).await?;
    fault_point!("copy.before_verify");
    mirror.verify(&|done| progress("Verifying rows", done, rows)).await?;
    mirror.close().await?;

    source.set_note(Note::MovedTo, Some(&location)).await?;
    target.set_note(Note::CopyingFrom, None).await?;
    tokio::join!(source.close(), target.close());
    Ok(Copied { rows, rows_written, files, location })
}

/// Marks the target as this source's, unless that would destroy anything.
async fn claim(source: &Database, target: &Database, mirror: &mut Mirror) -> Result<()> {
    let epoch = source.era().await?.epoch.to_string();
    let (location, copying) = (target.location(), target.note(Note::CopyingFrom).await?);
    let is_last_step = |moved_to: &String| moved_to == location && copying.as_ref() == Some(&epoch);
    if let Some(moved_to) = source.note(Note::MovedTo).await?.filter(|moved_to| !is_last_step(moved_to)) {
        bail!(
            "this data has already moved to {moved_to}; to copy it again as it was then, first run `tidings renew-epoch` on it"
        );
    }
    match copying {
        Some(other) => {
            ensure!(other == epoch, "{location} holds part of a copy of other data; give an empty database")
        }
        None => ensure!(
            mirror.is_target_unused().await?,
            "{location} holds data, or a server is running on it; give an empty database"
        ),
    }
    target.set_note(Note::CopyingFrom, Some(&epoch)).await
}

/// From the data folder to the bucket, if the settings name one.
async fn copy_files(
    settings: &Settings,
    source: &SqliteFile,
    progress: Progress<'_>,
) -> Result<Option<Moved>> {
    if settings.s3.bucket.is_none() {
        return Ok(None);
    }
    let (inventory, bucket) = (Inventory::read(source).await?, Shelf::of_server(settings)?);
    let copied = Shelf::in_folder(&settings.data_dir)?.copy(&inventory, &bucket, progress).await;
    let lost_files = copied.context("cannot copy the files to the bucket (`s3`)")?;
    ensure!(
        bucket.lacking(&inventory).await? == lost_files,
        "the bucket lacks files that it took; run this again"
    );
    Ok(Some(Moved { files: inventory.len() - lost_files.len(), lost_files }))
}
