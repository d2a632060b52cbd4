//! Takes messages in and reads them back. Start at [`Messages::send`].
//!
//! A receipt follows the commit, so it means that the message is stored and will be pushed. Repeating a
//! `client_id` gives the first message again. Nothing here knows who is online: `push` hears from the outbox.

mod amend;
mod batch;
mod conversations;
mod draft;
mod erasure;
mod history;
mod lanes;
mod links;
mod reactions;
mod writer;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

pub use amend::Edit;
pub use conversations::ConversationView;
pub use draft::Draft;
pub use history::{HistoryQuery, Reader};
pub use lanes::Lane;
pub use reactions::Reaction;

use self::lanes::{Lanes, Queued};
use crate::{
    config::Settings,
    identity::Identity,
    journal::{Journal, NewMessage},
    membership::Membership,
    model::{Caller, ConversationId, Error, Message, Reason, Result, User},
    outbox::Outbox,
    platform::Database,
    telemetry::{TraceParent, metric},
};

/// Leaves a second of the five within which a sender is promised an answer.
const SEND_TIME_LIMIT: Duration = Duration::from_secs(4);
const NOT_IN_TIME: Error = Error::Unavailable("the database did not take the message in time");

pub struct Messages {
    /// Its transactions run on the connections that are kept for sends.
    database: Database,
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    membership: Arc<Membership>,
    journal: Arc<Journal>,
    outbox: Arc<Outbox>,
    lanes: Lanes,
}

#[derive(Clone)]
pub struct Receipt {
    pub message: Arc<Message>,
    /// An earlier request stored it.
    pub duplicate: bool,
}

impl Messages {
    pub fn new(
        database: &Database,
        settings: Arc<Settings>,
        identity: Arc<Identity>,
        membership: Arc<Membership>,
        journal: Arc<Journal>,
        outbox: Arc<Outbox>,
    ) -> Self {
        let lanes = Lanes::new(settings.database.send_queue.get());
        Self { database: database.for_sends(), settings, identity, membership, journal, outbox, lanes }
    }

    pub async fn send(&self, caller: Caller, conversation: ConversationId, draft: Draft) -> Result<Receipt> {
        match caller {
            Caller::User(user) => self.submit(user, conversation, draft)?.await,
            Caller::System => {
                let deadline = Instant::now() + SEND_TIME_LIMIT;
                let (sender, message) = (draft.sender.clone(), draft.check(&self.settings.limits)?);
                // Whomever the system names comes to exist.
                let ids = sender.iter().chain(&message.body.mentions).cloned().collect();
                let named = timeout_at(deadline, self.identity.named_by(&caller, &ids))
                    .await
                    .or(Err(NOT_IN_TIME))??;
                let sender = named.into_iter().find(|user| Some(&user.id) == sender.as_ref());
                self.enqueue(Caller::System, sender, conversation, message, deadline)?.await
            }
        }
    }

    /// Queues the send before it returns, so calls made in order commit in order within a conversation.
    /// Dropping the future does not withdraw the message.
    pub fn submit(
        &self,
        user: User,
        conversation: ConversationId,
        draft: Draft,
    ) -> Result<impl Future<Output = Result<Receipt>> + use<>> {
        if draft.sender.is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `sender`"));
        }
        let message = draft.check(&self.settings.limits)?;
        self.enqueue(
            Caller::User(user.clone()),
            Some(user),
            conversation,
            message,
            Instant::now() + SEND_TIME_LIMIT,
        )
    }

    fn enqueue(
        &self,
        caller: Caller,
        sender: Option<User>,
        conversation: ConversationId,
        message: NewMessage,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Receipt>> + use<>> {
        let (reply, receipt) = oneshot::channel();
        let members = self.membership.size_hint(&conversation);
        let trace = TraceParent::current();
        metric::ACCEPTED.add(1);
        self.lanes.push(
            members,
            Queued { caller, sender, conversation, message, deadline, charged: false.into(), trace, reply },
        )?;
        Ok(async move {
            timeout_at(deadline, receipt).await.ok().and_then(Result::ok).unwrap_or(Err(NOT_IN_TIME))
        })
    }
}
