//! The folder that holds everything on SQLite: the database, its lock and the generated secrets.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{ConstantBuilder, Retryable};

use crate::{config::Secret, model::random_token};

const WRITABLE: &str = "give this user a folder that it can write: change its owner, or choose another with --data-dir (`data_dir`)";

pub struct DataDir(PathBuf);

impl DataDir {
    pub const DATABASE: &str = "tidings.db";

    /// This file exists from the first change that a restore makes until its last.
    pub const RESTORING: &str = "restore-unfinished";

    /// Creates the folder, for its owner only, if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        Self::create(path)
            .map_err(|error| anyhow!("cannot create the data folder {}: {error}; {WRITABLE}", path.display()))
    }

    /// Likewise, for any folder that will hold the data.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        // An empty path means the current folder, but `absolute` refuses one.
        let whole = std::path::absolute(Path::new(".").join(path))?;
        let missing = whole.ancestors().take_while(|folder| !folder.exists()).count();
        builder.recursive(true).create(path)?;
        // A power cut takes a folder, with all that is in it, until the one above it is flushed. One that exists
        // may be just as new, if a script made it or a server died here.
        whole.ancestors().skip(1).take(missing.max(1)).try_for_each(Self::flush_if_able)?;
        Ok(Self(path.to_owned()))
    }

    /// Makes any folder's list of files durable, unless this user may not read it or its file system cannot.
    pub fn flush_if_able(folder: &Path) -> io::Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        if !cfg!(unix) {
            return Ok(());
        }
        File::open(folder).and_then(|folder| folder.sync_all()).or_else(|error| match error.kind() {
            InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported => Ok(()),
            _ => Err(error),
        })
    }

    /// The database of a folder that a server has used. Nothing is created.
    pub fn existing_database(folder: &Path) -> Result<PathBuf> {
        let path = folder.join(Self::DATABASE);
        Self(folder.to_owned()).check_not_being_restored()?;
        let exists = path.try_exists().with_context(|| format!("cannot read {}", folder.display()))?;
        ensure!(exists, "there is no database in {}; give the server's --data-dir", folder.display());
        Ok(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn check_not_being_restored(&self) -> Result<()> {
        let is_sound = !self.0.join(Self::RESTORING).exists();
        ensure!(is_sound, "a restore into {} did not finish; run `tidings restore` again", self.0.display());
        Ok(())
    }

    /// Holds the folder against other servers until the file is dropped or the process dies.
    /// The file names its holder; it is the lock, not the name, that counts.
    pub async fn lock(&self) -> Result<File> {
        let path = self.0.join("tidings.pid");
        let file = open_private(&path)?;
        // A server killed a moment ago keeps its lock until the kernel has cleared the process away.
        let patience = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20);
        match (|| async { file.try_lock() }).retry(patience).await {
            Ok(()) => {
                file.set_len(0).and_then(|()| writeln!(&file, "{}", std::process::id()))?;
                Ok(file)
            }
            Err(TryLockError::WouldBlock) => bail!(
                "another tidings process ({}) is using {}; stop it first, or give a second server its own `data_dir`",
                fs::read_to_string(path).unwrap_or_default().trim(),
                self.0.display()
            ),
            Err(TryLockError::Error(error)) => {
                Err(error).context(format!("cannot lock {}", self.0.display()))
            }
        }
    }

    /// Creates the file first, since SQLite would let everyone read it. Its journal takes the same mode.
    pub fn database_file(&self) -> Result<PathBuf> {
        let path = self.0.join(Self::DATABASE);
        open_private(&path)?;
        Ok(path)
    }

    /// Reads the secret called `name`, generating it the first time.
    pub fn secret(&self, name: &str) -> Result<Secret> {
        let path = self.0.join(name);
        if !path.exists() {
            self.generate(&path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            text.len() >= 32,
            "{} must hold at least 32 bytes; delete it to get a new secret",
            path.display()
        );
        Ok(Secret::new(text.to_owned()))
    }

    /// An empty file for its owner only, in place of any that has this name.
    pub fn fresh_file(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        open_private(&path)?.set_len(0)?;
        Ok(path)
    }

    /// Copies a file into the folder durably.
    pub fn copy_in(&self, from: &Path, name: &str) -> Result<()> {
        let copy = || {
            let mut source = File::open(from)?;
            let mut copy = open_private(&self.fresh_file(name)?)?;
            io::copy(&mut source, &mut copy)?;
            anyhow::Ok(copy.sync_all()?)
        };
        copy().with_context(|| format!("cannot copy {} to {}", from.display(), self.0.display()))
    }

    /// Makes the folder's list of files durable.
    pub fn flush(&self) -> Result<()> {
        if cfg!(unix) {
            File::open(&self.0)?.sync_all()?;
        }
        Ok(())
    }

    /// Links a finished file into place: a crash leaves no half secret, and of two racers one wins.
    fn generate(&self, path: &Path) -> Result<()> {
        let draft = self.0.join(format!(".{}.tmp", random_token(8)));
        let mut file = open_private(&draft)?;
        writeln!(file, "{}", random_token(48))?;
        file.sync_all()?;
        let linked = fs::hard_link(&draft, path);
        fs::remove_file(&draft)?;
        match linked {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            // Or a power cut would bring a new secret, and end every token that this one has signed.
            _ => Ok(Self::flush_if_able(&self.0)?),
        }
    }
}

pub fn open_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
        .create(true)
        .append(true)
        .open(path)
        .map_err(|error| anyhow!("cannot write {}: {error}; {WRITABLE}", path.display()))
}
