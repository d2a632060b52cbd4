//! Checks a send, queues it for a writer, and waits for the answer.

use std::{future::ready, sync::Arc};

use futures_util::{FutureExt, TryFutureExt, future::Either};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::{
    copy::MessageCopier,
    draft::{Draft, Original},
    screening::{Screened, Screening},
    writer::{Action, Intake, NOT_IN_TIME, Outcome, Post, SendReceipt, WRITE_TIME_LIMIT, Write},
};
use crate::{
    before_write::{Turn, WriteOrder},
    cluster::{FeatureGate, STREAMS},
    config::Settings,
    identity::Identity,
    journal::NewMessage,
    membership::{access, check_setting},
    model::{Caller, ConversationId, Error, Reason, Result, User, UserId},
    telemetry::metric,
};

pub struct Sender {
    pub settings: Arc<Settings>,
    pub features: Arc<FeatureGate>,
    pub identity: Arc<Identity>,
    pub intake: Arc<Intake>,
    pub copier: MessageCopier,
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
        let (sender, original) = (draft.sender.clone(), draft.forward.clone());
        let message = self.check(&caller, draft)?;
        let sender = self.create_named_users(&conversation, sender, &message);
        let sender = timeout_at(deadline, sender).await.or(Err(NOT_IN_TIME))??;
        let post = Post { sender, message };
        match original {
            None => self.enqueue(caller, conversation, post, deadline)?.await,
            Some(_) => self.prepare_and_send(caller, conversation, post, original, Turn::default()).await,
        }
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
        let original = draft.forward.clone();
        let post = Post { sender: caller.user().cloned(), message: self.check(&caller, draft)? };
        if self.screening.is_none() && original.is_none() && order.is_clear(&conversation) {
            let receipt = self.enqueue(caller, conversation, post, Instant::now() + WRITE_TIME_LIMIT)?;
            order.count_unchecked();
            return Ok(Either::Left(receipt));
        }
        let (this, turn) = (self.clone(), order.next_turn(&conversation));
        let send = async move { this.prepare_and_send(caller, conversation, post, original, turn).await };
        // It runs as a task, so that the hook's answer is read in time even while the client is slow to read its own.
        Ok(Either::Right(tokio::spawn(send.in_current_span()).map(|joined| joined.map_err(Error::fault)?)))
    }

    fn check(&self, caller: &Caller, draft: Draft) -> Result<NewMessage> {
        let message = draft.check(&self.settings.limits)?;
        if message.opens_stream() {
            self.features.require(STREAMS, "`streaming`")?;
            // An app without edits may rely on a message's first event having all of its text.
            check_setting(
                caller,
                self.settings.users_may.edit,
                "this app does not let users edit or stream messages",
            )?;
        }
        Ok(message)
    }

    /// Copies the original if there is one, asks the hook if there is one, and queues the send in its turn.
    async fn prepare_and_send(
        &self,
        caller: Caller,
        conversation: ConversationId,
        post: Post,
        original: Option<Original>,
        turn: Turn,
    ) -> Result<SendReceipt> {
        let (sender, mut copies) = (post.sender.clone(), Vec::new());
        let prepare = async {
            let copied;
            (copied, copies) = match &original {
                Some(original) => self.copier.copy(&caller, &conversation, post, original).await?,
                None => (Screened::Allowed(post.message), Vec::new()),
            };
            match (copied, self.screening.as_ref().zip(caller.user())) {
                (Screened::Allowed(message), Some((screening, user))) => {
                    screening.send(user, &conversation, message).await
                }
                (copied, _) => Ok(copied),
            }
        };
        let queue = |screened| match screened {
            Screened::Stored(message) => {
                metric::ACCEPTED.add(1);
                metric::DUPLICATES.add(1);
                Ok(Either::Left(ready(Ok(SendReceipt { message: message.into(), duplicate: true }))))
            }
            Screened::Allowed(message) => {
                let deadline = Instant::now() + WRITE_TIME_LIMIT;
                self.enqueue(caller.clone(), conversation.clone(), Post { sender, message }, deadline)
                    .map(Either::Right)
            }
        };
        let receipt = async { turn.of_send(prepare, queue).await?.await }.await;
        if !receipt.as_ref().is_ok_and(|receipt| !receipt.duplicate) {
            self.copier.files.discard(&copies).await;
        }
        receipt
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
            _ => unreachable!("a send is answered with its message"),
        }))
    }
}
