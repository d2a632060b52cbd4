//! Backup, restore, and the copy from SQLite to MySQL. Start at [`back_up`], [`restore()`] or [`copy_to_mysql`]. These
//! run in commands, never in a server.
//!
//! Each can be killed at any point. Its output is then recognisably unfinished, no server starts on that output, and
//! the source is intact.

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

/// The secrets that are generated in a data folder. Tokens stay valid after a restore only if these are restored too.
const SECRETS: [&str; 2] = ["admin_key", "jwt_secret"];

/// A progress callback. Its arguments are the name of the step, the amount done, and the total.
pub type ProgressFn<'a> = &'a (dyn Fn(&'static str, u64, u64) + Sync);

/// The uploaded files that a transfer copied.
pub struct Moved {
    pub files: usize,
    /// Files that the database lists but that were missing from the file store.
    pub lost_files: Vec<crate::model::FileId>,
}
