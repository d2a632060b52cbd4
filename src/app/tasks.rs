//! Supervises the long-lived tasks. A task that ends before it is told to stop is a failure, and shuts the server down.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Stages stop in this order, so that each can finish the work that the previous one handed to it.
#[derive(Clone, Copy)]
pub enum Stage {
    Listeners,
    Producers,
    Consumers,
    /// What the consumers need until they have stopped: Redis, RabbitMQ, the result batcher and the replica's lease.
    Links,
}

#[derive(Default)]
pub struct Tasks([(JoinSet<()>, CancellationToken); Stage::Links as usize + 1]);

impl Tasks {
    pub fn spawn<T, F>(
        &mut self,
        stage: Stage,
        owner: &Arc<T>,
        task: impl FnOnce(Arc<T>, CancellationToken) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (running, stop) = &mut self.0[stage as usize];
        running.spawn(task(owner.clone(), stop.clone()));
    }

    pub async fn first_failure(&mut self) -> Error {
        let ends = self.0.iter_mut().map(|(running, _)| Box::pin(running.join_next()));
        match futures_util::future::select_all(ends).await.0 {
            Some(Err(panic)) => anyhow!(panic).context("a task failed"),
            _ => anyhow!("a task ended before it was told to"),
        }
    }

    pub async fn stop(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for (running, stop) in &mut self.0 {
            stop.cancel();
            while let Some(end) = running.join_next().await {
                outcome = outcome.and(end);
            }
        }
        Ok(outcome?)
    }
}
