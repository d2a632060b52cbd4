//! Checks a send, queues it for a writer, and waits for the answer.

use std::sync::Arc;

use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    draft::Draft,
    writer::{NOT_IN_TIME, QueuedSend, SEND_TIME_LIMIT, SendQueues, SendReceipt},
};
use crate::{
    config::Settings,
    identity::Identity,
    journal::NewMessage,
    membership::MemberCache,
    model::{Caller, ConversationId, Error, Reason, Result, User},
    telemetry::{TraceParent, metric},
};

pub struct Sender {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub members: Arc<MemberCache>,
    pub queues: Arc<SendQueues>,
}

impl Sender {
    pub async fn send(
        &self,
        caller: Caller,
        conversation: ConversationId,
        draft: Draft,
    ) -> Result<SendReceipt> {
        match caller {
            Caller::User(user) => self.submit(user, conversation, draft)?.await,
            Caller::System => {
                let deadline = Instant::now() + SEND_TIME_LIMIT;
                let sender = draft.sender.clone();
                let message = draft.check(&self.settings.limits)?;
                // Users that the system names are created if they do not exist.
                let ids = sender.iter().chain(&message.body.mentions).cloned().collect();
                let named = timeout_at(deadline, self.identity.resolve_ids(&caller, &ids))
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
    ) -> Result<impl Future<Output = Result<SendReceipt>> + use<>> {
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
    ) -> Result<impl Future<Output = Result<SendReceipt>> + use<>> {
        let (reply, receipt) = oneshot::channel();
        let members = self.members.size_hint(&conversation);
        let trace = TraceParent::current();
        metric::ACCEPTED.add(1);
        self.queues.push(
            members,
            QueuedSend {
                caller,
                sender,
                conversation,
                message,
                deadline,
                charged: false.into(),
                trace,
                reply,
            },
        )?;
        Ok(async move {
            timeout_at(deadline, receipt).await.ok().and_then(Result::ok).unwrap_or(Err(NOT_IN_TIME))
        })
    }
}
