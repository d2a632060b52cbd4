//! Admits clients' reads fairly, on database connections that nothing else uses, and charges for their time.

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
const TURN_WAIT: Duration = Duration::from_secs(5);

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
    /// A search can take seconds, or wait for another service, and must not keep the turns of plain reads meanwhile.
    Searches,
}

impl Reads {
    pub(in crate::gateway) fn new(settings: &Settings, database: Database) -> Self {
        let connections = settings.database.connections.get();
        let has_opensearch = settings.opensearch_url.is_some();
        let plain = FairQueue::new(PER_USER, Some(PER_CONNECTION * connections), TURN_WAIT);
        let searches = if has_opensearch { PER_CONNECTION * connections } else { connections.div_ceil(2) };
        let rate = RateLimit::of_reads(&settings.limits).named("reads");
        Self { rate, plain, searches: FairQueue::new(1, Some(searches), TURN_WAIT), has_opensearch, database }
    }

    /// For a read that is too short to be worth stopping.
    pub(in crate::gateway) async fn in_turn<T>(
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
        // The time that an outage takes is not the client's doing, and we cannot tell OpenSearch's from a slow search.
        if self.database.is_verified() && !(queue == ReadQueue::Searches && self.has_opensearch) {
            self.rate.charge_time(key, started.elapsed());
        }
        outcome
    }
}

/// If it is dropped, its work is told so and runs on to its next statement.
///
/// Dropping the work itself would free its turn while the database is still busy with it. A client could then fill
/// every connection by hanging up on each request.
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
        // Taken out, so that work which has finished or panicked is not run on.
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
