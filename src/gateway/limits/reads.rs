//! Admission control for clients' reads. Reads are queued fairly between users, run on database connections reserved
//! for them, and are charged to the rate limit by the time that they take.
//!
//! A read whose client disconnects keeps its permit until its current statement ends. See [`Abandonable`] for why.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    config::Settings,
    model::{Error, Result},
    platform::{Database, FairQueue, RateLimit, for_client},
};

const PER_USER: usize = 2;
/// A read holds a connection only during its statements, so more are admitted than there are connections.
const PER_CONNECTION: usize = 4;
const PERMIT_WAIT: Duration = Duration::from_secs(5);

pub struct Reads {
    pub rate: RateLimit,
    plain: FairQueue,
    searches: FairQueue,
    has_opensearch: bool,
    database: Database,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReadQueue {
    Plain,
    /// Searches have their own queue. They can take seconds or wait for OpenSearch, and must not hold up plain reads.
    Searches,
}

impl Reads {
    pub(in crate::gateway) fn new(settings: &Settings, database: Database) -> Self {
        let connections = settings.database.connections.get();
        let has_opensearch = settings.opensearch_url.is_some();
        let plain = FairQueue::new(PER_USER, Some(PER_CONNECTION * connections), PERMIT_WAIT);
        let searches = if has_opensearch { PER_CONNECTION * connections } else { connections.div_ceil(2) };
        let rate = RateLimit::of_reads(&settings.limits).named("reads");
        Self {
            rate,
            plain,
            searches: FairQueue::new(1, Some(searches), PERMIT_WAIT),
            has_opensearch,
            database,
        }
    }

    /// Runs `read` under a permit, without cancellation. Use it for reads that are too short to be worth cancelling.
    pub(in crate::gateway) async fn with_permit<T>(
        &self,
        key: i64,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.in_turn_until(ReadQueue::Plain, key, CancellationToken::new(), read).await
    }

    pub(in crate::gateway) async fn in_turn_until<T>(
        &self,
        queue: ReadQueue,
        key: i64,
        abandoned: CancellationToken,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let turn = if queue == ReadQueue::Searches { self.searches.take(key) } else { self.plain.take(key) };
        let turn = abandoned.run_until_cancelled(turn).await;
        let _turn = turn.ok_or_else(|| Error::invalid("the client has gone"))??;
        let started = Instant::now();
        let outcome = for_client(abandoned, read).await;
        // Clients are not charged for time spent in an outage. OpenSearch queries are never charged, because we cannot
        // tell its outages from slow searches.
        if self.database.is_verified() && !(queue == ReadQueue::Searches && self.has_opensearch) {
            self.rate.charge_time(key, started.elapsed());
        }
        outcome
    }
}

/// A future that, when dropped, cancels its token and lets its work continue in the background until the next
/// statement.
///
/// Dropping the work itself would release its permit while the database is still running its statement. A client could
/// then occupy every database connection by disconnecting after each request.
pub struct Abandonable<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    abandoned: CancellationToken,
}

impl<T: Send> Abandonable<T> {
    pub fn new<F: Future<Output = T> + Send + 'static>(work: impl FnOnce(CancellationToken) -> F) -> Self {
        let abandoned = CancellationToken::new();
        Self { work: Some(work(abandoned.clone()).boxed()), abandoned }
    }
}

impl<T: Send> Future for Abandonable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // The future is taken out while it is polled, so that `drop` does not spawn work that has finished or panicked.
        let mut work = self.work.take().expect("a future is not polled after its end");
        let outcome = work.poll_unpin(context);
        self.work = outcome.is_pending().then_some(work);
        outcome
    }
}

impl<T: Send> Drop for Abandonable<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.abandoned.cancel();
            tokio::spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::poll;
    use tokio::sync::oneshot;

    use super::*;
    use crate::platform::testing;

    #[tokio::test]
    async fn a_read_whose_client_has_gone_finishes_its_statement_and_starts_no_other() {
        let (database, _folder) = testing::database().await;
        let (report, reported) = oneshot::channel();
        let mut read = Abandonable::new(|abandoned| async move {
            let statements = for_client(abandoned, async { (database.ping().await, database.ping().await) });
            report.send(statements.await)
        });
        assert!(poll!(&mut read).is_pending());
        drop(read);
        assert!(matches!(reported.await.unwrap(), (Ok(()), Err(Error::Invalid(_)))));
    }
}
