//! Makes a data folder what a backup says, under a new epoch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Moved, Progress, SECRETS,
    manifest::{Manifest, SNAPSHOT},
};
use crate::{
    config::Settings,
    files::{Inventory, Shelf},
    model::{Epoch, Timestamp},
    platform::{DataDir, Database, SqliteFile, check_existing, fault_point, migrate},
};

pub struct Restored {
    pub moved: Moved,
    pub taken_at: Timestamp,
    /// Where the folder's earlier contents went.
    pub set_aside: Option<PathBuf>,
}

pub async fn restore(
    settings: &Settings,
    from: &Path,
    replace: bool,
    progress: Progress<'_>,
) -> Result<Restored> {
    ensure!(
        settings.database_url.is_none(),
        "this server is on MySQL: restore it with MySQL's tools, and then run `tidings renew-epoch`"
    );
    progress("Checking the backup", 0, 0);
    let manifest = Manifest::read(from)?;
    let snapshot = SqliteFile::open(&from.join(SNAPSHOT)).await?;
    let inventory = Inventory::read(&snapshot).await?;
    snapshot.close().await;
    let shelf = Shelf::in_folder(from)?;
    let mut absent = shelf.lacking(&inventory).await?;
    absent.retain(|file| !manifest.lost_files.contains(file));
    if let [first, ..] = &absent[..] {
        let count = absent.len();
        bail!(
            "{count} of the backup's files are missing or cut short, such as {first}; copy all of its folder"
        );
    }

    let folder = DataDir::open(&settings.data_dir)?;
    let _lock = folder.lock().await?;
    ensure!(
        replace || DataDir::existing_database(&settings.data_dir).is_err(),
        "{} already holds a database; add --replace to set it aside, or choose another --data-dir",
        settings.data_dir.display()
    );
    let secrets = Vec::from_iter(SECRETS.into_iter().filter(|secret| from.join(secret).exists()));
    let set_aside = folder.begin_restore(&secrets).context("cannot set the earlier data aside")?;

    let store = Shelf::of_server(settings)?;
    let lost_files = shelf.copy(&inventory, &store, progress).await?;
    for secret in secrets {
        folder.copy_in(&from.join(secret), secret)?;
    }
    progress("Copying the database", 0, 0);
    folder.copy_in(&from.join(SNAPSHOT), DataDir::DATABASE)?;
    fault_point!("restore.before_epoch");
    renew(Database::sqlite_under_lock(&folder, 1).await?).await?;
    folder.end_restore()?;
    Ok(Restored {
        moved: Moved { files: inventory.len() - lost_files.len(), lost_files },
        taken_at: manifest.taken_at,
        set_aside,
    })
}

/// For a database that other tools have restored, or that has lost commits in a failover.
pub async fn renew_epoch(settings: &Settings) -> Result<Epoch> {
    // The wrong place must not get a new database, or the right one would be taken for done.
    let is_embedded = settings.database_url.is_none();
    if is_embedded {
        DataDir::existing_database(&settings.data_dir)?;
    }
    let database = Database::open(settings).await?;
    if !is_embedded {
        check_existing(&database).await?;
    }
    renew(database).await
}

async fn renew(database: Database) -> Result<Epoch> {
    migrate(&database).await?;
    let epoch = database.renew_epoch().await;
    database.close().await;
    epoch
}
