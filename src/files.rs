//! Uploads: their rows in SQL, and their bytes in the data folder or a bucket. Start at [`Files::upload`].
//!
//! ```text
//! arriving ─► stored ─► attached to one message
//!     └──────────┴── left unsent, recalled, dissolved or erased ─► doomed ─► collected
//! ```
//!
//! A row is written before its first byte and deleted after its last, so no crash leaves bytes that nobody knows of.

mod attach;
mod collect;
mod read;
mod shelf;
mod store;
mod upload;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sea_orm::FromQueryResult;

pub use attach::{Unsent, attach, release, release_some};
pub use shelf::{Inventory, Shelf};
pub use store::Content;
pub use upload::Upload;

use self::store::Store;
use crate::{
    config::Settings,
    membership::Membership,
    model::{ConversationKey, FileFacts, FileId, Seq, UserKey},
    platform::Database,
};

/// Values of `files.state`.
const ARRIVING: i64 = 1;
const STORED: i64 = 2;
const DOOMED: i64 = 3;
/// Whether the file `f` is `STORED`, and not left over from a dissolved conversation.
const IS_AVAILABLE: &str =
    "f.state = 2 AND f.conversation_key NOT IN (SELECT conversation_key FROM dissolutions)";

/// What [`FileRow`] reads, from `files f`.
const COLUMNS: &str =
    "f.file_id, f.conversation_key, f.uploader_key, f.message_seq, f.name, f.content_type, f.size";

pub struct Files {
    database: Database,
    settings: Arc<Settings>,
    membership: Arc<Membership>,
    store: Store,
    /// How many are under way on this replica, by uploader.
    uploads: Mutex<HashMap<UserKey, usize>>,
}

#[derive(FromQueryResult)]
struct FileRow {
    file_id: FileId,
    conversation_key: ConversationKey,
    uploader_key: UserKey,
    message_seq: Option<Seq>,
    name: String,
    content_type: String,
    size: i64,
}

impl From<FileRow> for FileFacts {
    fn from(FileRow { file_id: id, name, size, content_type, .. }: FileRow) -> Self {
        Self { id, name, size, content_type }
    }
}

impl Files {
    /// Nothing is contacted or created yet.
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        membership: Arc<Membership>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            store: Store::new(database.clone(), &settings)?,
            database,
            settings,
            membership,
            uploads: Mutex::default(),
        })
    }
}
