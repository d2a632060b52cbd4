//! Keeps servers off a data folder while it is being restored, and what it held out of harm's way.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Result, ensure};

use super::{DataDir, open_private};
use crate::model::Timestamp;

/// Present from the first change that a restore makes until its last.
const RESTORING: &str = "restore-unfinished";

impl DataDir {
    /// No server starts on the folder from now until [`DataDir::end_restore`]. The database, the uploads and the files
    /// called `more` go into a folder inside it, which is returned if there were any. It can be repeated after a crash.
    pub fn begin_restore(&self, more: &[&str]) -> Result<Option<PathBuf>> {
        let mark = self.0.join(RESTORING);
        if fs::read_to_string(&mark).unwrap_or_default().is_empty() {
            let mut file = open_private(&mark)?;
            write!(file, "replaced-{}", Timestamp::now().millis())?;
            file.sync_all()?;
            self.flush()?;
        }
        let aside = self.0.join(fs::read_to_string(mark)?);
        for name in [Self::DATABASE, "tidings.db-wal", "tidings.db-shm", "files"].iter().chain(more) {
            match self.0.join(name) {
                path if !path.exists() => {}
                // This one is what the restore before had got to.
                path if aside.join(name).is_dir() => fs::remove_dir_all(path)?,
                path if aside.join(name).exists() => fs::remove_file(path)?,
                path => {
                    let aside = Self::create(&aside)?;
                    fs::rename(path, aside.0.join(name))?;
                    aside.flush()?;
                }
            }
        }
        Ok(aside.exists().then_some(aside))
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
