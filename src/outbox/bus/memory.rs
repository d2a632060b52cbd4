use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Bus, Destination, FULL, Job, Settler};
use crate::model::Result;

/// Bounded channels in this process, so each replica does the jobs that it wrote or claimed.
pub struct MemoryBus(BTreeMap<Destination, Lane>);

struct Lane {
    new: mpsc::Sender<Job>,
    kept: mpsc::Sender<Job>,
    /// For those two, in that order.
    receivers: Mutex<[mpsc::Receiver<Job>; 2]>,
}

impl MemoryBus {
    pub fn new(capacity: usize) -> Self {
        Self::with_lanes(Destination::OWN, capacity)
    }

    pub fn with_lanes(destinations: impl IntoIterator<Item = Destination>, capacity: usize) -> Self {
        let lane = |destination| {
            let [(new, first), (kept, second)] = [(); 2].map(|()| mpsc::channel(capacity));
            (destination, Lane { new, kept, receivers: Mutex::new([first, second]) })
        };
        Self(destinations.into_iter().map(lane).collect())
    }

    fn lane(&self, destination: Destination) -> &Lane {
        &self.0[&destination]
    }
}

#[async_trait]
impl Bus for MemoryBus {
    fn offer(&self, job: Job) -> Result<()> {
        self.lane(job.lease.destination).new.try_send(job).or(Err(FULL))
    }

    fn keep(&self, job: Job) -> Result<()> {
        self.lane(job.lease.destination).kept.try_send(job).or(Err(FULL))
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn waiting(&self, destination: Destination) -> usize {
        let Lane { new, kept, .. } = self.lane(destination);
        [new, kept].iter().map(|sender| sender.max_capacity() - sender.capacity()).sum()
    }

    async fn receive(&self, destination: Destination) -> Job {
        let [new, kept] = &mut *self.lane(destination).receivers.lock().await;
        let job = tokio::select! { biased; job = new.recv() => job, job = kept.recv() => job };
        job.expect("the lane keeps its own senders")
    }

    async fn try_receive(&self, destination: Destination) -> Option<Job> {
        self.lane(destination).receivers.lock().await.iter_mut().find_map(|jobs| jobs.try_recv().ok())
    }

    async fn run(&self, _: &Settler, stop: &CancellationToken) {
        stop.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::contract, *};

    #[tokio::test]
    async fn it_keeps_the_contract() {
        contract::check(&MemoryBus::new(contract::CAPACITY)).await;
    }
}
