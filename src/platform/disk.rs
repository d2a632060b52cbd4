//! Checks the disks that hold the SQLite database and the uploads. Only Unix is asked; elsewhere every check passes.

use std::{io, path::Path};

/// With less than this, a disk counts as full. A commit or an upload may still fit, but the next will not.
const FREE_BYTES_MIN: u64 = 4 << 20;

/// The bytes that this process may still write in `folder`, which need not exist yet. Fails if it may not write there.
pub async fn free_space(folder: &Path) -> io::Result<u64> {
    let folder = std::path::absolute(folder)?;
    let read = move || free_bytes(folder.ancestors().find(|path| path.exists()).unwrap_or(&folder));
    tokio::task::spawn_blocking(read).await?
}

pub async fn check_free_space(folder: &Path) -> io::Result<()> {
    match free_space(folder).await? {
        free if free < FREE_BYTES_MIN => {
            Err(io::Error::other(format!("its disk is full: {free} bytes are free")))
        }
        _ => Ok(()),
    }
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> io::Result<u64> {
    use rustix::fs::{Access, access, statvfs};
    let unwritable = |error| io::Error::other(format!("cannot write in {}: {error}", folder.display()));
    access(folder, Access::WRITE_OK).map_err(unwritable)?;
    let disk = statvfs(folder)?;
    // A file system that has no fixed number of inodes reports 0 for both.
    let has_inodes = disk.f_files == 0 || disk.f_favail > 0;
    Ok(if has_inodes { disk.f_bavail.saturating_mul(disk.f_frsize) } else { 0 })
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> io::Result<u64> {
    Ok(u64::MAX)
}
