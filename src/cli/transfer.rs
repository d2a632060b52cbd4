//! `tidings backup`, `restore`, `renew-epoch` and `copy`: the commands that work on a whole database.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{operator::counted, output::print, progress::with_bar};
use crate::{
    config::{Secret, Settings, is_mysql_url},
    transfer::{self, Moved},
};

#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty folder
    folder: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `tidings backup` wrote
    folder: PathBuf,
    /// Move what the data folder holds into a folder inside it, rather than refuse
    #[arg(long)]
    replace: bool,
}

#[derive(clap::Args)]
pub struct Copy {
    /// An empty database, as mysql://USER:PASSWORD@HOST:PORT/NAME [default: `database_url`]
    #[arg(long, value_name = "URL")]
    to: Option<String>,
}

pub async fn backup(settings: &Settings, Backup { folder }: Backup) -> Result<()> {
    let moved = with_bar(async |progress| transfer::back_up(settings, &folder, progress).await).await?;
    print(format_args!("Backed up the database and {} to {}.", files(&moved), folder.display()))?;
    if settings.jwt_secret.is_some() || settings.admin_key.is_some() {
        print("Secrets that are given as settings are not in it.")?;
    }
    Ok(())
}

pub async fn restore(settings: &Settings, Restore { folder, replace }: Restore) -> Result<()> {
    let restored =
        with_bar(async |progress| transfer::restore(settings, &folder, replace, progress).await).await?;
    let files = files(&restored.moved);
    let place = settings.data_dir.display();
    print(format_args!(
        "Restored the database and {files} as of {} to {place}, under a new epoch.",
        restored.taken_at
    ))?;
    if let Some(earlier) = restored.set_aside {
        print(format_args!("What was there is in {}; delete it when you are sure.", earlier.display()))?;
    }
    Ok(())
}

pub async fn renew_epoch(settings: &Settings) -> Result<()> {
    let epoch = transfer::renew_epoch(settings).await?;
    print(format_args!("The epoch is now {epoch}. Running replicas follow it, and every client reloads."))
}

pub async fn copy(settings: &Settings, Copy { to }: Copy) -> Result<()> {
    let url =
        to.map(Secret::new).or(settings.database_url.clone()).context("say where to, with --to mysql://…")?;
    ensure!(
        is_mysql_url(url.expose()),
        "--to: expected mysql://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded"
    );
    let copied = with_bar(async |progress| transfer::copy_to_mysql(settings, url, progress).await).await?;
    let rows = counted(&copied.rows.into(), "row");
    let written = copied.rows_written;
    let folder = settings.data_dir.display();
    print(format_args!("{} has all {rows}, each verified; this run wrote {written}.", copied.location))?;
    match copied.files {
        Some(moved) => print(format_args!("The bucket has {}.", files(&moved)))?,
        None => print(format_args!(
            "Files stay in {folder}, which every replica must share unless you move them to a bucket."
        ))?,
    }
    print("\nServe with the same settings, and:\n  TIDINGS_DATABASE_URL=mysql://…")?;
    for (name, given) in [("admin_key", &settings.admin_key), ("jwt_secret", &settings.jwt_secret)] {
        if given.is_none() {
            print(format_args!(
                "  TIDINGS_{}_FILE={}",
                name.to_uppercase(),
                settings.data_dir.join(name).display()
            ))?;
        }
    }
    Ok(())
}

/// Formats the number of files, and warns about each file that was missing or incomplete in the source.
fn files(moved: &Moved) -> String {
    for file in &moved.lost_files {
        eprintln!("warning: the database lists the file {file}, and its store did not have it whole");
    }
    counted(&moved.files.into(), "file")
}
