//! Takes a destination's jobs off the bus. Those that are waiting run together, and new ones for a crowd run apart.

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Consumer, Destination, Job, Outbox};

/// Jobs are taken until they have this many events, which bounds how long a backlog delays a new job.
const EVENTS_PER_ROUND: usize = 256;
/// With this many pushes to crowds waiting, the other jobs wait too.
const CROWDED_JOBS_MAX: usize = 64;

impl Outbox {
    /// After `stop` it still finishes the jobs that have reached this replica.
    pub async fn run_worker(
        &self,
        destination: Destination,
        consumer: &dyn Consumer,
        stop: &CancellationToken,
    ) {
        let (set_aside, mut crowded) = mpsc::channel(CROWDED_JOBS_MAX);
        let take = async move {
            let round = async |first| {
                let (for_crowds, others): (Vec<_>, Vec<_>) =
                    self.gather(first).await.into_iter().partition(Job::is_crowded);
                let count = for_crowds.len() + others.len();
                for job in for_crowds {
                    let _ = set_aside.send(job).await;
                }
                self.work_off(others, consumer).await;
                count
            };
            while let Some(job) =
                stop.run_until_cancelled(self.bus_of(destination).receive(destination)).await
            {
                round(job).await;
            }
            // Counted first, since a broker sends another for each that is finished.
            let mut left = self.bus_of(destination).waiting(destination);
            while left > 0 {
                left = left.saturating_sub(round(self.bus_of(destination).receive(destination).await).await);
            }
        };
        let serve_crowds = async {
            let mut jobs = Vec::new();
            while crowded.recv_many(&mut jobs, CROWDED_JOBS_MAX).await > 0 {
                self.work_off(std::mem::take(&mut jobs), consumer).await;
            }
        };
        tokio::join!(take, serve_crowds);
    }

    pub(super) async fn gather(&self, first: Job) -> Vec<Job> {
        let (destination, mut events, mut jobs) = (first.lease.destination, first.events.len(), vec![first]);
        while events < EVENTS_PER_ROUND
            && let Some(job) = self.bus_of(destination).try_receive(destination).await
        {
            events += job.events.len().max(1);
            jobs.push(job);
        }
        self.lanes[&destination].in_hand.lock().extend(jobs.iter().map(|job| job.leased_at));
        jobs
    }

    pub(super) async fn work_off(&self, jobs: Vec<Job>, consumer: &dyn Consumer) {
        for jobs in Vec::from_iter(jobs.chunk_by(Job::may_join)) {
            if jobs.len() == 1 || !self.work_together(jobs, consumer).await {
                for job in jobs {
                    if let Err(error) = self.work(job, consumer).await {
                        let (job, cause) = (job.lease.job.0, error.cause());
                        tracing::warn!(
                            job,
                            cause,
                            "cannot record a job's result; it comes again when its lease ends"
                        );
                    }
                }
            }
            let mut in_hand = self.lanes[&jobs[0].lease.destination].in_hand.lock();
            for job in jobs {
                in_hand.iter().position(|at| *at == job.leased_at).map(|index| in_hand.swap_remove(index));
            }
        }
    }
}
