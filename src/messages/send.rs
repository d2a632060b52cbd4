//! Checks a send, queues it for a writer, and waits for the answer.

use std::{future::ready, sync::Arc};

use futures_util::{FutureExt, TryFutureExt, future::Either};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::{
    draft::Draft,
    screening::{Screened, Screening},
    writer::{Action, Intake, NOT_IN_TIME, Outcome, Post, SendReceipt, WRITE_TIME_LIMIT, Write},
};
use crate::{
    before_write::WriteOrder,
    config::Settings,
    identity::Identity,
    journal::NewMessage,
    membership::access,
    model::{Caller, ConversationId, Error, Reason, Result, User, UserId},
    telemetry::metric,
};

pub struct Sender {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub intake: Arc<Intake>,
    /// `None` without a before-write hook.
    pub screening: Option<Arc<Screening>>,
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
        self: &Arc<Self>,
        caller: Caller,
        conversation: ConversationId,
        draft: Draft,
    ) -> Result<SendReceipt> {
        if caller.user().is_some() {
            return self.submit(caller, conversation, draft, &mut WriteOrder::default())?.await;
        }
        let deadline = Instant::now() + WRITE_TIME_LIMIT;
        let sender = draft.sender.clone();
        let message = draft.check(&self.settings.limits)?;
        let sender = self.create_named_users(&conversation, sender, &message);
        let sender = timeout_at(deadline, sender).await.or(Err(NOT_IN_TIME))??;
        self.enqueue(caller, conversation, Post { sender, message }, deadline)?.await
    }

    /// Takes a user's send. Calls made in order, with the same `order`, commit in order within a conversation. Dropping
    /// the future does not withdraw the message.
    pub fn submit(
        self: &Arc<Self>,
        caller: Caller,
        conversation: ConversationId,
        draft: Draft,
        order: &mut WriteOrder,
    ) -> Result<impl Future<Output = Result<SendReceipt>> + use<>> {
        if draft.sender.is_some() {
            return Err(Error::Forbidden(Reason::Role, "only the system may give `sender`"));
        }
        let sender = caller.user().cloned();
        let message = draft.check(&self.settings.limits)?;
        let Some((screening, user)) =
            self.screening.clone().and_then(|screening| Some((screening, sender.clone()?)))
        else {
            let deadline = Instant::now() + WRITE_TIME_LIMIT;
            return self.enqueue(caller, conversation, Post { sender, message }, deadline).map(Either::Left);
        };
        let (this, turn) = (self.clone(), order.next_turn(&conversation));
        let screen = async move {
            let check = screening.send(&user, &conversation, message);
            let queue = |screened| match screened {
                Screened::Stored(message) => {
                    metric::ACCEPTED.add(1);
                    metric::DUPLICATES.add(1);
                    Ok(Either::Left(ready(Ok(SendReceipt { message: message.into(), duplicate: true }))))
                }
                Screened::Allowed(message) => {
                    let deadline = Instant::now() + WRITE_TIME_LIMIT;
                    this.enqueue(caller, conversation.clone(), Post { sender, message }, deadline)
                        .map(Either::Right)
                }
            };
            turn.of_send(check, queue).await?.await
        };
        // It runs as a task, so that the hook's answer is read in time even while the client is slow to read its own.
        Ok(Either::Right(tokio::spawn(screen.in_current_span()).map(|joined| joined.map_err(Error::fault)?)))
    }

    /// Creates, in the conversation's tenant, the users whom the system names and who do not exist. Returns the sender.
    async fn create_named_users(
        &self,
        conversation: &ConversationId,
        sender: Option<UserId>,
        message: &NewMessage,
    ) -> Result<Option<User>> {
        let ids = sender.iter().chain(&message.body.mentions).cloned().collect();
        let named = match self.identity.known_users(&ids).await? {
            Some(named) => named,
            None => {
                let tenant =
                    access(&self.intake.members.database, &Caller::System, conversation).await?.tenant;
                self.identity.resolve_ids(&Caller::System, &ids, Some(tenant)).await?.0
            }
        };
        Ok(named.into_iter().find(|user| Some(&user.id) == sender.as_ref()))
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
