//! File uploads: their rows in SQL, and their bytes in the data folder or an S3 bucket. Start at [`Uploads::upload`].
//!
//! ```text
//! uploading ─► stored ─► attached to one message
//!     └───────────┴── left unsent, recalled, expired, dissolved or erased ─► pending deletion ─► collected
//! ```
//!
//! A file's row is written before its bytes and deleted after them, so a crash cannot leave orphaned bytes.
//!
//! A picture's thumbnail is a file with a row of its own, so backups, copies, erasure and collection need not know of it.

mod attach;
mod bucket;
mod collect;
mod copy;
mod pictures;
mod quota;
mod read;
mod rows;
mod store;
mod upload;

pub use attach::{
    Unsent, attach_files, attach_to_message, release_conversation_files, release_files, release_files_at,
};
pub use bucket::{check_permissions, open_bucket};
pub use collect::FileCollector;
pub use copy::{FileCopier, keep_copies, release_copies};
pub use pictures::Pictures;
pub use read::Downloads;
pub use store::{FileContent, FileStore, S3_PART_BYTES, object_path, open_folder, unless_missing};
pub use upload::{Upload, Uploads};
