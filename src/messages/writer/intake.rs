//! Where a write enters the writers' queues.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::{
    queues::WriteQueues,
    write::{Action, NOT_IN_TIME, Origin, Outcome, QueuedWrite, WRITE_TIME_LIMIT, Write},
};
use crate::{
    membership::MemberCache,
    model::{Caller, ConversationId, Result, Timestamp},
    telemetry::TraceParent,
};

pub struct Intake {
    pub members: Arc<MemberCache>,
    pub queues: Arc<WriteQueues>,
    /// When this replica last queued a write, in Unix milliseconds.
    last_write_at: AtomicI64,
}

impl Intake {
    pub fn new(members: Arc<MemberCache>, queues: Arc<WriteQueues>) -> Self {
        Self { members, queues, last_write_at: AtomicI64::new(0) }
    }

    /// How long ago this replica last queued a write.
    pub(in crate::messages) fn idle_for(&self) -> Duration {
        Timestamp::now().since(Timestamp::from_millis(self.last_write_at.load(Ordering::Relaxed)))
    }

    /// Fails if the conversation's writer is overloaded. It is cheap, so call it before any work on the write.
    pub(in crate::messages) fn admit(&self, conversation: &ConversationId) -> Result<()> {
        self.queues.admit(self.members.size_hint(conversation))
    }

    /// Queues the write before it returns, so calls made in order commit in order within a conversation. The future
    /// resolves after the commit, and dropping it does not withdraw the write.
    pub fn submit(
        &self,
        caller: Caller,
        conversation: ConversationId,
        action: Action,
    ) -> Result<impl Future<Output = Result<Outcome>> + use<>> {
        self.admit(&conversation)?;
        self.submit_admitted(Write { caller, conversation, action }, Instant::now() + WRITE_TIME_LIMIT)
    }

    pub(in crate::messages) fn submit_admitted(
        &self,
        write: Write,
        deadline: Instant,
    ) -> Result<impl Future<Output = Result<Outcome>> + use<>> {
        let (queued, outcome) = QueuedWrite::new(write, Origin::Client, deadline, TraceParent::current());
        self.push(queued)?;
        Ok(async move {
            timeout_at(deadline, outcome).await.ok().and_then(Result::ok).unwrap_or(Err(NOT_IN_TIME))
        })
    }

    pub(super) fn push(&self, queued: QueuedWrite) -> Result<()> {
        self.last_write_at.store(Timestamp::now().millis(), Ordering::Relaxed);
        self.queues.push(self.members.size_hint(&queued.write.conversation), queued)
    }
}
