//! Stops servers from starting on a data folder during a restore, and moves the folder's previous contents aside.

use std::{
    fs,
    io::{
        self,
        ErrorKind::{CrossesDevices, ResourceBusy},
        Seek, SeekFrom, Write,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    model::Timestamp,
    platform::{DataDir, open_private},
};

/// The marker file holds the name of the folder for the previous contents. This is appended to the name once they have
/// all been moved there.
const SET_ASIDE: &str = "\n";

/// A data folder that is being restored. No server starts on it between [`RestoreGuard::begin`] and
/// [`RestoreGuard::end`].
pub struct RestoreGuard<'a>(pub &'a DataDir);

impl RestoreGuard<'_> {
    /// Moves the database, the uploads and `secrets` into a subfolder of the data folder. Returns the subfolder, or
    /// `None` if there was nothing to move. It is safe to repeat after a crash.
    pub fn begin(&self, secrets: &[&str]) -> Result<Option<PathBuf>> {
        let mark = self.0.path().join(DataDir::RESTORING);
        if fs::read_to_string(&mark).unwrap_or_default().is_empty() {
            self.add_to_mark(&format!("replaced-{}", Timestamp::now().millis()))?;
        }
        let mark = fs::read_to_string(mark)?;
        let aside = self.0.path().join(mark.trim_end_matches(SET_ASIDE));
        let is_repeat = mark.ends_with(SET_ASIDE);
        let database = [DataDir::DATABASE, "tidings.db-wal", "tidings.db-shm"];
        for name in database.iter().chain(secrets).chain(&["files"]) {
            // What an interrupted restore wrote is deleted, not moved. Its write-ahead log would corrupt the database
            // that was set aside.
            let is_ours = is_repeat && (database.contains(name) || aside.join(name).exists());
            let outcome = match self.0.path().join(name) {
                path if !path.exists() => Ok(()),
                path if is_ours && path.is_dir() => fs::remove_dir_all(path),
                path if is_ours => fs::remove_file(path),
                path if path.is_dir() && is_repeat => Ok(()),
                path => set_aside(&path, &aside.join(name)),
            };
            outcome.with_context(|| {
                format!("cannot move {} out of the way", self.0.path().join(name).display())
            })?;
        }
        let aside = aside.exists().then_some(aside);
        aside.iter().try_for_each(|aside| DataDir::open(aside)?.flush())?;
        self.0.flush()?;
        if !is_repeat {
            self.add_to_mark(SET_ASIDE)?;
        }
        Ok(aside)
    }

    fn add_to_mark(&self, text: &str) -> Result<()> {
        let mut mark = open_private(&self.0.path().join(DataDir::RESTORING))?;
        mark.seek(SeekFrom::End(0))?;
        mark.write_all(text.as_bytes())?;
        mark.sync_all()?;
        self.0.flush()
    }

    pub fn end(&self) -> Result<()> {
        self.0.flush()?;
        fs::remove_file(self.0.path().join(DataDir::RESTORING))?;
        self.0.flush()
    }
}

/// Moves `path` to `to`. An uploads folder that is a symlink or a mount point stays in place, as a bucket does.
fn set_aside(path: &Path, to: &Path) -> io::Result<()> {
    if path.is_dir() && path.is_symlink() {
        return Ok(());
    }
    DataDir::create(to.parent().expect("it is in the data folder"))?;
    match fs::rename(path, to) {
        Err(error) if path.is_dir() && matches!(error.kind(), ResourceBusy | CrossesDevices) => Ok(()),
        outcome => outcome,
    }
}
