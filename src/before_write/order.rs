//! Keeps one socket's writes in order, although the hook is asked about them concurrently and may answer in any order.

use std::collections::HashMap;

use futures_util::FutureExt;
use tokio::sync::watch;

use crate::model::{ConversationId, Error, Result};

const EARLIER_FAILED: Error =
    Error::Unavailable("an earlier message could not be checked, so this one was not stored ahead of it");

/// Numbers one socket's writes, and remembers the last one to each conversation for as long as others must follow it.
#[derive(Default)]
pub struct WriteOrder {
    last: HashMap<ConversationId, watch::Receiver<Progress>>,
    taken: u64,
    answered: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Checking,
    Done,
    /// The write with this number has failed in a way that its client will retry. Storing a later one would put the
    /// retry out of order.
    Failed(u64),
}

/// A write's place behind the one before it. The default has none before or after it.
#[derive(Default)]
pub struct Turn {
    number: u64,
    earlier: Option<watch::Receiver<Progress>>,
    later: Option<watch::Sender<Progress>>,
}

impl WriteOrder {
    /// Whether a send that needs no check may be queued at once. If it then is, call [`Self::count_unchecked`].
    pub fn is_clear(&mut self, conversation: &ConversationId) -> bool {
        self.forget_finished();
        !self.last.contains_key(conversation)
    }

    pub fn count_unchecked(&mut self) {
        self.taken += 1;
    }

    pub fn next_turn(&mut self, conversation: &ConversationId) -> Turn {
        self.forget_finished();
        self.taken += 1;
        let (later, progress) = watch::channel(Progress::Checking);
        Turn {
            number: self.taken,
            earlier: self.last.insert(conversation.clone(), progress),
            later: Some(later),
        }
    }

    /// Records that the client has been sent its oldest unanswered send's answer. A failure holds later sends back
    /// until then.
    pub fn count_answer(&mut self) {
        self.answered += 1;
    }

    fn forget_finished(&mut self) {
        self.last.retain(|_, last| match *last.borrow() {
            Progress::Checking => true,
            Progress::Done => false,
            Progress::Failed(number) => number > self.answered,
        });
    }
}

impl Turn {
    /// Runs `check` at once, and `queue` after the earlier send has been queued and before any later one is.
    pub async fn of_send<C, T>(
        mut self,
        check: impl Future<Output = Result<C>>,
        queue: impl FnOnce(C) -> Result<T>,
    ) -> Result<T> {
        // A send that is held back fails without waiting for its own check. Otherwise, while sends overlap, each would
        // pass the failure on to the next for ever.
        let (outcome, progress) = match tokio::try_join!(self.await_earlier(), check.map(Ok)) {
            Err(number) => (Err(EARLIER_FAILED), Progress::Failed(number)),
            Ok(((), checked)) => match checked.and_then(queue) {
                Err(error) if error.is_outage() => (Err(error), Progress::Failed(self.number)),
                outcome => (outcome, Progress::Done),
            },
        };
        self.finish(progress);
        outcome
    }

    /// Runs `deliver` between the earlier signal and the later one. Nobody retries a signal, so one that fails holds
    /// no other back.
    pub async fn of_signal(mut self, deliver: impl Future<Output = Result<()>>) -> Result<()> {
        let _ = self.await_earlier().await;
        let outcome = deliver.await;
        self.finish(Progress::Done);
        outcome
    }

    /// The error is the number of the write that failed first.
    async fn await_earlier(&mut self) -> Result<(), u64> {
        let Some(earlier) = &mut self.earlier else { return Ok(()) };
        match earlier.wait_for(|progress| *progress != Progress::Checking).await.as_deref() {
            Ok(Progress::Failed(number)) => Err(*number),
            Ok(_) => Ok(()),
            Err(_) => Err(self.number),
        }
    }

    fn finish(self, progress: Progress) {
        self.later.inspect(|later| _ = later.send_replace(progress));
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn a_failure_holds_back_later_sends_at_once_and_only_until_the_client_is_told() {
        let (mut order, chat) = (WriteOrder::default(), ConversationId::generate());
        let (first, second) = (order.next_turn(&chat), order.next_turn(&chat));
        assert!(first.of_send(ready(Err::<(), _>(Error::Unavailable("down"))), Ok).await.is_err());
        assert!(second.of_send(pending::<Result<()>>(), Ok).await.is_err());
        assert!(order.next_turn(&chat).of_send(ready(Ok(())), Ok).await.is_err());
        assert!(order.next_turn(&ConversationId::generate()).of_send(ready(Ok(())), Ok).await.is_ok());
        order.count_answer();
        assert!(order.next_turn(&chat).of_send(ready(Ok(())), Ok).await.is_ok());
    }
}
