//! Checks a send, queues it for a writer, and waits for the answer.

use std::sync::Arc;

use futures_util::TryFutureExt;
use tokio::time::{Instant, timeout_at};

use super::{
    draft::Draft,
    writer::{Action, Intake, NOT_IN_TIME, Outcome, Post, SendReceipt, WRITE_TIME_LIMIT, Write},
};
use crate::{
    config::Settings,
    identity::Identity,
    model::{Caller, ConversationId, Error, Reason, Result, User},
    telemetry::metric,
};

pub struct Sender {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub intake: Arc<Intake>,
}

impl Sender {
    /// Refuses a send to an overloaded writer. Call it before the draft is parsed, so that a refusal costs little.
    pub fn admit(&self, conversation: &ConversationId) -> Result<()> {
        self.intake.admit(conversation).inspect_err(|_| {
            metric::ACCEPTED.add(1);
            metric::SENDS_FAILED.add_to(["overloaded"], 1);
        })
    }

    pub async fn send(
        &self,
        caller: Caller,
        conversation: ConversationId,
        draft: Draft,
    ) -> Result<SendReceipt> {
        match caller {
            Caller::User(user) => self.submit(user, conversation, draft)?.await,
            Caller::System => {
                let deadline = Instant::now() + WRITE_TIME_LIMIT;
                let sender = draft.sender.clone();
                let message = draft.check(&self.settings.limits)?;
                // Users that the system names are created if they do not exist.
                let ids = sender.iter().chain(&message.body.mentions).cloned().collect();
                let named = timeout_at(deadline, self.identity.resolve_ids(&caller, &ids))
                    .await
                    .or(Err(NOT_IN_TIME))??;
                let sender = named.into_iter().find(|user| Some(&user.id) == sender.as_ref());
                self.enqueue(caller, conversation, Post { sender, message }, deadline)?.await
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
        let post = Post { sender: Some(user.clone()), message: draft.check(&self.settings.limits)? };
        self.enqueue(Caller::User(user), conversation, post, Instant::now() + WRITE_TIME_LIMIT)
    }

    fn enqueue(
        &self,
        caller: Caller,
        conversation: ConversationId,
        post: Post,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<SendReceipt>> + use<>> {
        metric::ACCEPTED.add(1);
        let write = Write { caller, conversation, action: Action::Send(post) };
        Ok(self.intake.submit_admitted(write, deadline)?.map_ok(|outcome| match outcome {
            Outcome::Stored(receipt) => receipt,
            Outcome::Changed | Outcome::Unchanged => unreachable!("a send is answered with its message"),
        }))
    }
}
