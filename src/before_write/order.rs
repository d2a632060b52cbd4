//! Keeps one socket's writes in order, although the hook is asked about them concurrently and may answer in any order.

use std::collections::HashMap;

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::model::{ConversationId, Error, Result};

const EARLIER_FAILED: Error =
    Error::Unavailable("an earlier message could not be checked, so this one was not stored ahead of it");

/// The last write of one socket to each conversation, for as long as it is being checked.
#[derive(Default)]
pub struct WriteOrder(HashMap<ConversationId, oneshot::Receiver<Result<()>>>);

/// A write's place behind the one before it. The default has none before or after it.
#[derive(Default)]
pub struct Turn {
    earlier: Option<oneshot::Receiver<Result<()>>>,
    later: Option<oneshot::Sender<Result<()>>>,
}

impl WriteOrder {
    pub fn next_turn(&mut self, conversation: &ConversationId) -> Turn {
        self.0.retain(|_, last| matches!(last.try_recv(), Err(TryRecvError::Empty)));
        let (later, finished) = oneshot::channel();
        Turn { earlier: self.0.insert(conversation.clone(), finished), later: Some(later) }
    }
}

impl Turn {
    /// Waits for the earlier write, and then calls `proceed` before any later write can. `proceed` is told whether the
    /// earlier write failed in a way that its client will retry, which storing this one would put out of order.
    pub async fn take<T>(self, proceed: impl AsyncFnOnce(Result<()>) -> Result<T>) -> Result<T> {
        let earlier = match self.earlier {
            Some(earlier) => earlier.await.unwrap_or(Err(EARLIER_FAILED)),
            None => Ok(()),
        };
        let has_failed = earlier.is_err();
        let outcome = proceed(earlier).await;
        let is_retried = has_failed || outcome.as_ref().is_err_and(Error::is_outage);
        if let Some(later) = self.later {
            let _ = later.send(if is_retried { Err(EARLIER_FAILED) } else { Ok(()) });
        }
        outcome
    }
}
