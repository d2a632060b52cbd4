//! The vocabulary that every module shares: ids, the objects of the API, and errors.
//!
//! Nothing here does I/O. A value that came from outside is checked once, when it is built.

mod conversation;
mod damage;
mod error;
mod event;
mod file;
mod ids;
mod message;
mod metadata;
mod page;
mod patch;
mod time;

pub use conversation::{Conversation, History, Kind, Member, Posting, Role};
pub use damage::{Damage, Finding, Findings};
pub use error::{Error, Reason, Result, StoreFailure, check_size};
pub use event::{Addressed, CROWD, Event, EventData, EventNumbers, EventRef, EventType, NOTICE_TYPE};
pub use file::{File, FileFacts, SignedFile, UrlSigner};
pub use ids::{
    Caller, ClientId, CommitId, ConversationId, ConversationKey, DeviceId, DeviceKey, Emoji, Epoch, EventId,
    FileId, JobId, ReplicaId, Seq, SignalName, User, UserId, UserKey, UserSeq, random_token,
};
pub use message::{Message, MessageKind};
pub use metadata::{Metadata, RawMetadata};
pub use page::{Cursor, Limit, Page, SeqPage};
pub use patch::Patch;
pub use time::Timestamp;

/// Lets a newtype be bound to a statement and read from a row as its inner value.
macro_rules! column {
    ($name:ty, $inner:ty, $to_inner:expr, $from_inner:expr) => {
        impl From<$name> for sea_orm::Value {
            fn from(value: $name) -> Self {
                let convert: fn($name) -> $inner = $to_inner;
                convert(value).into()
            }
        }

        impl sea_orm::sea_query::Nullable for $name {
            fn null() -> sea_orm::Value {
                <$inner as sea_orm::sea_query::Nullable>::null()
            }
        }

        impl sea_orm::TryGetable for $name {
            fn try_get_by<I: sea_orm::ColIdx>(
                row: &sea_orm::QueryResult,
                index: I,
            ) -> std::result::Result<Self, sea_orm::TryGetError> {
                let convert: fn($inner) -> Option<$name> = $from_inner;
                convert(<$inner as sea_orm::TryGetable>::try_get_by(row, index)?).ok_or_else(|| {
                    sea_orm::DbErr::Type(format!("column {index:?} holds no {}", stringify!($name))).into()
                })
            }
        }
    };
}
pub(crate) use column;

/// An enum that is stored as a small integer. The integers are part of the data format.
///
/// An integer that is not listed is an error, unless `else` names the variant that stands for it.
macro_rules! stored_enum {
    ($(#[$outer:meta])* pub enum $name:ident { $($(#[$inner:meta])* $variant:ident = $code:literal,)+ } $(else $other:ident)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "snake_case")]
        $(#[$outer])*
        pub enum $name { $($(#[$inner])* $variant = $code,)+ }

        $crate::model::column!($name, i64, |value| value as i64, |code| match code {
            $($code => Some($name::$variant),)+
            _ => None $(.or(Some($name::$other)))?,
        });
    };
}
pub(crate) use stored_enum;
