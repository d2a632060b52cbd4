//! Takes a point-in-time backup of a server on SQLite, whether or not the server is running.
//!
//! A backup takes no lock, so it does not block the server. It snapshots the database at one commit, and then copies
//! the files that the snapshot lists. If one of them has been deleted meanwhile, it takes a new snapshot, up to eight
//! in all, and copies only the files that it still lacks.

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
    let archive = FileArchive::create_in(to)?;

    // A file whose message is recalled after the snapshot may be deleted before it is copied. The next snapshot will
    // not list it.
    let mut missing = Vec::new();
    for _ in 0..SNAPSHOTS_MAX {
        progress("Copying the database", 0, 0);
        let taken_at = Timestamp::now();
        let snapshot = source.snapshot(&folder.fresh_file(SNAPSHOT)?).await?;
        let inventory = Inventory::read(&snapshot).await?;
        snapshot.close().await;
        fault_point!("backup.after_snapshot");
        let before = std::mem::replace(&mut missing, store.copy(&inventory, &archive, progress).await?);
        // A file that is listed and missing twice in a row was not recalled. It is lost, and retrying will not help.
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
