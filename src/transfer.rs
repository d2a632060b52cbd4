//! Moves an installation's data as a whole: into a backup, out of one, and from SQLite to MySQL. It runs in commands,
//! never in a server.
//!
//! Each may be killed at any point. What it leaves is marked as unfinished, no server starts on it, and the source is intact.

mod archive;
mod backup;
mod copy;
mod manifest;
mod marks;
mod restore;
mod sqlite_file;

pub use backup::back_up;
pub use copy::copy_to_mysql;
pub use marks::check_may_serve;
pub use restore::{renew_epoch, restore};

/// The secrets that a data folder generates. Tokens outlive a restore only if these do.
const SECRETS: [&str; 2] = ["admin_key", "jwt_secret"];

/// Told what is being done, and how far that has come of how much.
pub type ProgressFn<'a> = &'a (dyn Fn(&'static str, u64, u64) + Sync);

/// What was moved.
pub struct Moved {
    pub files: usize,
    /// Files that the database lists and its store did not have.
    pub lost_files: Vec<crate::model::FileId>,
}
