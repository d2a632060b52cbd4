//! The manifest, `backup.json`. It is written last, so its presence shows that a backup is complete.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use super::SECRETS;
use crate::{
    model::{FileId, Timestamp},
    platform::DataDir,
};

/// The snapshot is not called `tidings.db`, so that a server cannot start on a backup without a restore, which renews
/// the epoch.
pub const SNAPSHOT: &str = "snapshot.db";
const NAME: &str = "backup.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    version: String,
    pub taken_at: Timestamp,
    /// The checksums of the snapshot and of each secret in the backup, by file name.
    sha256: BTreeMap<String, String>,
    pub lost_files: Vec<FileId>,
}

impl Manifest {
    pub fn write(folder: &Path, taken_at: Timestamp, lost_files: Vec<FileId>) -> Result<()> {
        let present = SECRETS.into_iter().filter(|secret| folder.join(secret).exists()).chain([SNAPSHOT]);
        let sha256 =
            present.map(|name| Ok((name.to_owned(), sha256(&folder.join(name))?))).collect::<Result<_>>()?;
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let manifest = Self { format: FORMAT, version, taken_at, sha256, lost_files };
        let mut file = File::create(folder.join(NAME))?;
        writeln!(file, "{}", serde_json::to_string_pretty(&manifest)?)?;
        file.sync_all()?;
        DataDir::open(folder)?.flush()
    }

    pub fn secrets(&self) -> Vec<&'static str> {
        SECRETS.into_iter().filter(|secret| self.sha256.contains_key(*secret)).collect()
    }

    /// Reads the manifest, and verifies the checksums of the snapshot and the secrets.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let text = fs::read_to_string(&path).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::PermissionDenied => "give the backup to the user that the server runs as",
                _ => "give a folder that `tidings backup` has finished",
            };
            anyhow!("cannot read {}: {error}; {advice}", path.display())
        })?;
        let manifest: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is damaged; restore another backup", path.display()))?;
        ensure!(manifest.format <= FORMAT, "this backup needs tidings {} or later", manifest.version);
        for name in manifest.secrets().into_iter().chain([SNAPSHOT]) {
            let file = folder.join(name);
            ensure!(
                manifest.sha256.get(name) == Some(&sha256(&file)?),
                "{} has changed since it was taken; restore another backup",
                file.display()
            );
        }
        Ok(manifest)
    }
}

fn sha256(path: &Path) -> Result<String> {
    let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut sum = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => sum.update(&buffer[..count]),
        }
    }
}
