//! Tells other systems what has happened: an app's endpoints by signed requests, and RabbitMQ by the feed.
//!
//! Each is a destination of the outbox, whose jobs hold only references. Events are read when they are sent, so text
//! that has been recalled since is never sent again.

mod endpoint;
mod feed;
mod notices;
mod signature;

use std::sync::Arc;

pub use endpoint::Endpoint;
pub use feed::Feed;

use crate::{
    identity::Identity,
    journal::Journal,
    membership::Membership,
    model::{Error, EventRef, Result},
    push::Push,
};

/// Reads a job's events, for whichever destination.
pub struct Source {
    pub identity: Arc<Identity>,
    pub journal: Arc<Journal>,
    pub membership: Arc<Membership>,
    pub push: Arc<Push>,
}

/// An event as it is sent.
struct Item {
    id: EventRef,
    kind: String,
    json: String,
}

/// What is to be sent, and the events that cannot be read.
type Loaded = (Vec<Item>, Vec<(EventRef, Error)>);

impl Source {
    /// A notice that names nobody is left out.
    async fn load(&self, references: &[EventRef]) -> Result<Loaded> {
        let (notices, logged): (Vec<_>, Vec<_>) = references.iter().partition(|id| id.as_notice().is_some());
        let (events, mut faulty) = self.journal.events_at(&logged).await?;
        let mut items = Vec::from_iter(events.iter().map(|event| Item {
            id: event.id,
            kind: serde_json::json!(event.kind).as_str().unwrap_or_default().to_owned(),
            json: serde_json::to_string(event).expect("an event has only string keys"),
        }));
        for notices in notices.chunks(notices::PER_READ) {
            let (more, unreadable) = self.notices(notices).await?;
            items.extend(more);
            faulty.extend(unreadable);
        }
        Ok((items, faulty))
    }
}
