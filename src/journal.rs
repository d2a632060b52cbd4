//! The log of each conversation and the timeline of each user. Start at [`Journal::append`].
//!
//! This is the only code that numbers events, and the only code that decides who may see one.
//! An event, its timeline entries and its outbox jobs are written in one transaction. Callers name the
//! recipients; nothing here knows the rules of membership, or who is online.

mod amend;
mod append;
mod audience;
mod audit;
mod authored;
mod channels;
mod documents;
mod entries;
mod heads;
mod history;
mod inspect;
mod log;
mod lookup;
mod pages;
mod private;
mod recipients;
mod retention;
mod rows;
mod senders;
mod timeline;
mod unread;
mod visibility;

use std::sync::Arc;

pub use amend::{Amendment, Body, pin_count};
pub use append::{Change, Content, Entry, Links, NewMessage};
pub use audit::{AuditMark, Audited};
pub use authored::{OwnReaction, Walk, forget_requests, has_reacted, not_yet_erased, stored_messages};
pub use channels::{ChannelEvent, Position, Sight};
pub use documents::Document;
pub use entries::Timelines;
pub use heads::{Heads, Wait, lock_free_timelines, raise_member_version};
pub use history::{Place, last_visible, messages_at};
pub use inspect::{Logged, Onward};
pub use log::{Earlier, SendKey, earlier_sends};
pub use lookup::{FoundMessage, MessageFilter};
pub use pages::{Among, Span};
pub use private::hide;
pub use recipients::{Overdue, prune_recipients, recipients_of};
pub use timeline::{event_id_at, kept_range};
pub use unread::{Tail, unread};
pub use visibility::{IS_LIVE, floor};

use crate::{config::Settings, outbox::Outbox, platform::Database};

pub struct Journal {
    database: Database,
    settings: Arc<Settings>,
    outbox: Arc<Outbox>,
}

impl Journal {
    pub fn new(database: Database, settings: Arc<Settings>, outbox: Arc<Outbox>) -> Self {
        Self { database, settings, outbox }
    }
}
