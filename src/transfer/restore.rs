//! Restores a backup into a data folder, under a new epoch.

mod guard;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use self::guard::RestoreGuard;
use super::{
    Moved, ProgressFn,
    archive::{FileArchive, Inventory},
    manifest::{Manifest, SNAPSHOT},
    marks::refuse_if_moved,
    sqlite_file::SqliteFile,
};
use crate::{
    cluster,
    config::Settings,
    model::{Epoch, Timestamp},
    platform::{DataDir, Database, StateKey, fault_point, migrate, open_existing},
};

pub struct Restored {
    pub moved: Moved,
    pub taken_at: Timestamp,
    /// The folder to which the data folder's previous contents were moved.
    pub set_aside: Option<PathBuf>,
}

pub async fn restore(
    settings: &Settings,
    from: &Path,
    replace: bool,
    progress: ProgressFn<'_>,
) -> Result<Restored> {
    ensure!(
        settings.database_url.is_none(),
        "this server is on MySQL: restore it with MySQL's tools, and then run `tidings renew-epoch`"
    );
    progress("Checking the backup", 0, 0);
    let (manifest, inventory, archive) = check_backup(from).await?;
    FileArchive::check_bucket(settings).await?;
    let folder = DataDir::open(&settings.data_dir)?;
    let _lock = folder.lock().await?;
    check_target(&settings.data_dir, from, replace).await?;
    let secrets = manifest.secrets();
    let set_aside = RestoreGuard(&folder).begin(&secrets)?;

    let lost_files = archive.copy(&inventory, &FileArchive::of_server(settings)?, progress).await?;
    for secret in secrets {
        folder.copy_in(&from.join(secret), secret)?;
    }
    progress("Copying the database", 0, 0);
    folder.copy_in(&from.join(SNAPSHOT), DataDir::DATABASE)?;
    renew(Database::sqlite_under_lock(&folder, 1).await?).await?;
    RestoreGuard(&folder).end()?;
    Ok(Restored {
        moved: Moved { files: inventory.len() - lost_files.len(), lost_files },
        taken_at: manifest.taken_at,
        set_aside,
    })
}

async fn check_backup(from: &Path) -> Result<(Manifest, Inventory, FileArchive)> {
    let manifest = Manifest::read(from)?;
    let snapshot = SqliteFile::open(&from.join(SNAPSHOT)).await?;
    let inventory = Inventory::read(&snapshot).await?;
    snapshot.close().await;
    let archive = FileArchive::in_folder(from)?;
    let mut absent = archive.missing(&inventory).await?;
    absent.retain(|file| !manifest.lost_files.contains(file));
    if let [first, ..] = &absent[..] {
        let count = absent.len();
        bail!(
            "{count} of the backup's files are missing or cut short, such as {first}; copy all of its folder"
        );
    }
    if let Some(mark) = archive.lacking_mark(&inventory).await? {
        bail!("the backup lacks the empty file {mark}; create it, or copy all of its folder");
    }
    Ok((manifest, inventory, archive))
}

async fn check_target(data_dir: &Path, backup: &Path, replace: bool) -> Result<()> {
    let (whole, backup) = (data_dir.canonicalize()?, backup.canonicalize()?);
    ensure!(
        backup != whole && !backup.starts_with(whole.join("files")),
        "the backup is among what a restore replaces; move it out of {}",
        data_dir.display()
    );
    let Ok(database) = DataDir::existing_database(data_dir) else { return Ok(()) };
    ensure!(
        replace,
        "{} already holds a database; add --replace to set it aside, or choose another --data-dir",
        data_dir.display()
    );
    // An unreadable database may be replaced, since that is what a restore is for. A database that has moved to MySQL
    // may not, because replicas may still be using its files.
    let Ok(database) = SqliteFile::open(&database).await else { return Ok(()) };
    let moved_to = database.state(StateKey::MovedTo).await.unwrap_or_default();
    database.close().await;
    refuse_if_moved(moved_to)
}

/// Renews the epoch of a database that was restored with other tools.
pub async fn renew_epoch(settings: &Settings) -> Result<Epoch> {
    // Never create a database here. With a wrong path or URL the command would succeed, and the operator would believe
    // that the real database had a new epoch.
    renew(open_existing(settings).await?).await
}

async fn renew(database: Database) -> Result<Epoch> {
    migrate(&database).await?;
    let epoch = cluster::renew_epoch(&database).await;
    fault_point!("epoch.after_renewal");
    database.close().await;
    epoch
}
