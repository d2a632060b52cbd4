//! Copies an embedded server's data as it was at one moment, whether or not it is running.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Moved, ProgressFn, SECRETS,
    archive::{FileArchive, Inventory},
    manifest::{Manifest, SNAPSHOT},
    marks::refuse_if_moved,
    sqlite_file::SqliteFile,
};
use crate::{
    config::Settings,
    model::Timestamp,
    platform::{DataDir, StateKey, fault_point},
};

const SNAPSHOTS_MAX: usize = 8;

pub async fn back_up(settings: &Settings, to: &Path, progress: ProgressFn<'_>) -> Result<Moved> {
    ensure!(
        settings.database_url.is_none(),
        "this server is on MySQL, which its own tools back up; see docs/backup.md"
    );
    let source = SqliteFile::open(&DataDir::existing_database(&settings.data_dir)?).await?;
    refuse_if_moved(source.state(StateKey::MovedTo).await?)?;
    let folder = DataDir::create(to).with_context(|| format!("cannot create {}", to.display()))?;
    ensure!(fs::read_dir(to)?.next().is_none(), "{} is not empty; name a new folder", to.display());
    let store = FileArchive::of_server(settings)?;
    let archive = FileArchive::made_in(to)?;

    // A file that is recalled after the snapshot may be gone before it is copied. A later snapshot does not list it.
    let mut missing = Vec::new();
    for _ in 0..SNAPSHOTS_MAX {
        progress("Copying the database", 0, 0);
        let taken_at = Timestamp::now();
        let snapshot = source.snapshot(&folder.fresh_file(SNAPSHOT)?).await?;
        let inventory = Inventory::read(&snapshot).await?;
        snapshot.close().await;
        fault_point!("backup.after_snapshot");
        let before = std::mem::replace(&mut missing, store.copy(&inventory, &archive, progress).await?);
        // What two snapshots list, and was missing between them, was not recalled.
        if missing.iter().all(|file| before.contains(file)) {
            archive.keep_only(&inventory).await?;
            for secret in SECRETS.into_iter().filter(|secret| settings.data_dir.join(secret).exists()) {
                folder.copy_in(&settings.data_dir.join(secret), secret)?;
            }
            Manifest::write(to, taken_at, missing.clone())?;
            source.close().await;
            return Ok(Moved { files: inventory.len() - missing.len(), lost_files: missing });
        }
    }
    bail!(
        "files were deleted during each of {SNAPSHOTS_MAX} tries; try again in a new folder when it is quieter"
    )
}
