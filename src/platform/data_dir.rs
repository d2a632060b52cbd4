//! The data folder of a server on SQLite, which holds the database, the lock file and the generated secrets.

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

    /// A marker file that exists while a restore is changing the folder.
    pub const RESTORING: &str = "restore-unfinished";

    /// Opens the folder. If it is missing, it is created with access for its owner only.
    pub fn open(path: &Path) -> Result<Self> {
        Self::create(path)
            .map_err(|error| anyhow!("cannot create the data folder {}: {error}; {WRITABLE}", path.display()))
    }

    /// Like [`DataDir::open`], but returns the plain I/O error, for other folders such as a backup's.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        // An empty path means the current folder, but `absolute` refuses one.
        let whole = std::path::absolute(Path::new(".").join(path))?;
        let missing = whole.ancestors().take_while(|folder| !folder.exists()).count();
        builder.recursive(true).create(path)?;
        // A power cut can lose a new folder, with all its contents, until its parent is fsynced. The parent of an
        // existing folder is fsynced too, since a script or a crashed server may have only just created the folder.
        whole.ancestors().skip(1).take(missing.max(1)).try_for_each(Self::flush_if_able)?;
        Ok(Self(path.to_owned()))
    }

    /// Fsyncs a folder. Does nothing if this user may not read the folder, or if its file system does not support that.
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

    /// Returns the path of the database in `folder`, or an error if there is none. Nothing is created.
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

    /// Locks the folder against other servers, until the returned file is dropped or the process dies. The process id
    /// in the file is only for error messages.
    pub async fn lock(&self) -> Result<File> {
        let path = self.0.join("tidings.pid");
        let file = open_private(&path)?;
        // Retry briefly, since a server that was just killed keeps its lock until the kernel has cleaned it up.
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

    /// Returns the database's path, after creating the file with access for its owner only. SQLite would make it
    /// world-readable. The journal inherits the file's mode.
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

    /// Creates an empty file with access for its owner only, or truncates the file if it exists.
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

    /// Fsyncs the folder, which makes its directory entries durable.
    pub fn flush(&self) -> Result<()> {
        if cfg!(unix) {
            File::open(&self.0)?.sync_all()?;
        }
        Ok(())
    }

    /// Writes a new secret to a temporary file and hard-links it into place. A crash cannot leave a partial secret, and
    /// if two processes race, only one wins.
    fn generate(&self, path: &Path) -> Result<()> {
        let draft = self.0.join(format!(".{}.tmp", random_token(8)));
        let mut file = open_private(&draft)?;
        writeln!(file, "{}", random_token(48))?;
        file.sync_all()?;
        let linked = fs::hard_link(&draft, path);
        fs::remove_file(&draft)?;
        match linked {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            // Without the fsync, a power cut could lose the secret and so invalidate every token signed with it.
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
