//! Keeps servers off a data folder while it is being restored, and what it held out of harm's way.

use std::{
    fs,
    io::{
        self,
        ErrorKind::{CrossesDevices, ResourceBusy},
        Seek, SeekFrom, Write,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{DataDir, open_private};
use crate::model::Timestamp;

/// Present from the first change that a restore makes until its last. It names the folder for the earlier data.
const RESTORING: &str = "restore-unfinished";
/// Follows that name once all of it is there.
const SET_ASIDE: &str = "\n";

impl DataDir {
    /// No server starts on the folder from now until [`DataDir::end_restore`]. The database, the uploads and these
    /// secrets go into a folder inside it, which is returned if there were any. It can be repeated after a crash.
    pub fn begin_restore(&self, secrets: &[&str]) -> Result<Option<PathBuf>> {
        let mark = self.0.join(RESTORING);
        if fs::read_to_string(&mark).unwrap_or_default().is_empty() {
            self.add_to_mark(&format!("replaced-{}", Timestamp::now().millis()))?;
        }
        let mark = fs::read_to_string(mark)?;
        let (aside, is_repeat) = (self.0.join(mark.trim_end_matches(SET_ASIDE)), mark.ends_with(SET_ASIDE));
        let database = [Self::DATABASE, "tidings.db-wal", "tidings.db-shm"];
        for name in database.iter().chain(secrets).chain(&["files"]) {
            // What the restore before had got to. Its log would wreck the database that was set aside.
            let is_ours = is_repeat && (database.contains(name) || aside.join(name).exists());
            let outcome = match self.0.join(name) {
                path if !path.exists() => Ok(()),
                path if is_ours && path.is_dir() => fs::remove_dir_all(path),
                path if is_ours => fs::remove_file(path),
                path if path.is_dir() && is_repeat => Ok(()),
                path => set_aside(&path, &aside.join(name)),
            };
            outcome.with_context(|| format!("cannot move {} out of the way", self.0.join(name).display()))?;
        }
        let aside = aside.exists().then_some(aside);
        aside.iter().try_for_each(|aside| Self(aside.clone()).flush())?;
        self.flush()?;
        if !is_repeat {
            self.add_to_mark(SET_ASIDE)?;
        }
        Ok(aside)
    }

    fn add_to_mark(&self, text: &str) -> Result<()> {
        let mut mark = open_private(&self.0.join(RESTORING))?;
        mark.seek(SeekFrom::End(0))?;
        mark.write_all(text.as_bytes())?;
        mark.sync_all()?;
        self.flush()
    }

    pub fn end_restore(&self) -> Result<()> {
        self.flush()?;
        fs::remove_file(self.0.join(RESTORING))?;
        self.flush()
    }

    pub fn check_not_being_restored(&self) -> Result<()> {
        let is_sound = !self.0.join(RESTORING).exists();
        ensure!(is_sound, "a restore into {} did not finish; run `tidings restore` again", self.0.display());
        Ok(())
    }
}

/// Uploads that are on a disk of their own, by a link or a mount, stay there as a bucket's do.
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
