//! The in-process [`Bus`].

use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Bus, FULL};
use crate::{
    model::Result,
    outbox::{destination::Destination, job::Job, queue::ResultBatcher},
};

/// Bounded channels in this process, so each replica runs the jobs that it wrote or claimed.
pub struct MemoryBus(BTreeMap<Destination, Channels>);

struct Channels {
    new: mpsc::Sender<Job>,
    kept: mpsc::Sender<Job>,
    /// The receivers of `new` and `kept`, in that order.
    receivers: Mutex<[mpsc::Receiver<Job>; 2]>,
}

impl MemoryBus {
    pub fn new(capacity: usize) -> Self {
        Self::for_destinations(Destination::INTERNAL, capacity)
    }

    pub fn for_destinations(destinations: impl IntoIterator<Item = Destination>, capacity: usize) -> Self {
        let channels = |destination| {
            let [(new, first), (kept, second)] = [(); 2].map(|()| mpsc::channel(capacity));
            (destination, Channels { new, kept, receivers: Mutex::new([first, second]) })
        };
        Self(destinations.into_iter().map(channels).collect())
    }

    fn channels(&self, destination: Destination) -> &Channels {
        &self.0[&destination]
    }
}

#[async_trait]
impl Bus for MemoryBus {
    fn offer(&self, job: Job) -> Result<()> {
        self.channels(job.lease.destination).new.try_send(job).or(Err(FULL))
    }

    fn keep(&self, job: Job) -> Result<()> {
        self.channels(job.lease.destination).kept.try_send(job).or(Err(FULL))
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn waiting(&self, destination: Destination) -> usize {
        let Channels { new, kept, .. } = self.channels(destination);
        [new, kept].iter().map(|sender| sender.max_capacity() - sender.capacity()).sum()
    }

    async fn receive(&self, destination: Destination) -> Job {
        let [new, kept] = &mut *self.channels(destination).receivers.lock().await;
        let job = tokio::select! { biased; job = new.recv() => job, job = kept.recv() => job };
        job.expect("the bus keeps its own senders")
    }

    async fn try_receive(&self, destination: Destination) -> Option<Job> {
        self.channels(destination).receivers.lock().await.iter_mut().find_map(|jobs| jobs.try_recv().ok())
    }

    async fn run(&self, _: &ResultBatcher, stop: &CancellationToken) {
        stop.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outbox::bus::contract;

    #[tokio::test]
    async fn it_keeps_the_contract() {
        contract::check(&MemoryBus::new(contract::CAPACITY)).await;
    }
}
