//! The types that every module shares: ids, the objects of the API, and errors. Start at [`Event`] and [`Error`].
//!
//! Nothing here does I/O. A value that comes from outside is validated once, when it is constructed.

mod action;
mod caller;
mod column;
mod conversation;
mod damage;
mod error;
mod event;
mod event_ref;
mod file;
mod ids;
mod message;
mod metadata;
mod notification;
mod page;
mod patch;
mod records;
mod states;
mod stream;
mod time;

pub use action::ActionKind;
pub use caller::{Caller, User};
pub(crate) use column::column_type;
pub use conversation::{Conversation, History, JoinRule, Kind, Member, Posting, Role};
pub use damage::{Damage, Finding, Findings};
pub use error::{AnyError, Error, Reason, Result, StoreFailure, check_size};
pub use event::{
    AddressedEvent, CommittedEvent, Event, EventData, EventType, HUGE_FAN_OUT, LARGE_FAN_OUT, NOTICE_TYPE,
    REPORT_TYPE,
};
pub use event_ref::EventRef;
pub use file::{FileFacts, SignedFile, UrlSigner};
pub use ids::{
    ClientId, CommitId, ConnectionNumber, ConversationId, ConversationKey, DeviceId, DeviceKey, Emoji, Epoch,
    EventId, FileId, InviteCode, JobId, LogPosition, LoginId, MemberVersion, ReplicaId, ReportId, Seq,
    SignalName, Tenant, TenantId, TimelinePosition, UserId, UserKey, UserSeq, random_token,
};
pub use message::{ForwardedFrom, Message, MessageKind};
pub use metadata::{Metadata, RawMetadata};
pub use notification::{NotifyLevel, Provider};
pub use page::{Cursor, Limit, Page, SeqPage, StreamedTextBudget, even_if_empty};
pub use patch::Patch;
pub use records::{
    BanRecord, BlockRecord, ContactRecord, ConversationRecord, EXPORT_FORMAT, ExportPage, FileRecord,
    MemberRecord, MessageRecord, UserRecord,
};
pub use states::{ContactState, FileState, JobState, ReportState};
pub use stream::{Stream, StreamPiece, StreamState};
pub use time::Timestamp;
