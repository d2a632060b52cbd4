//! Chooses the leader: the replica that holds the writer lease, and commits the other replicas' batches with its own.
//!
//! Replicas that share users wait for each other's row locks, so their writers take turns with batches a fraction of
//! the size. A replica therefore looks for a leader when it is busy and MySQL reports lock waits, and keeps to it while
//! it stays busy. The lease is only a hint. Two leaders at once are merely slower, because row locks order all writes.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Leases,
    config::Forwarding,
    model::{ReplicaId, Result, Timestamp},
    platform::{Redis, every},
};

/// Each version has its own leader, so the format of a forwarded batch can change freely.
const LEASE: &str = concat!("writer ", env!("CARGO_PKG_VERSION"));
const LEASE_TIME: Duration = Duration::from_secs(2);
const CHECK_PAUSE: Duration = Duration::from_millis(500);
/// A replica is busy if it had this many writes since the last check.
const BUSY_WRITES: usize = 10;
/// Lock waits count once they add up to this much between two checks.
const LOCK_WAITS_MIN: Duration = Duration::from_millis(50);
/// After a leader has not answered, this replica commits by itself until that leader's lease has had time to end.
const AVOID_FOR: Duration = Duration::from_secs(5);

/// Another replica that holds the lease.
#[derive(Clone)]
pub struct Leader {
    pub replica: ReplicaId,
    /// The database's clock, and a moment soon after it was read.
    clock: (Timestamp, Instant),
}

impl Leader {
    /// The time on the database's clock. The estimate is never ahead of it.
    pub fn database_time(&self) -> Timestamp {
        self.clock.0.plus(self.clock.1.elapsed())
    }
}

pub struct Leadership {
    leases: Leases,
    redis: Redis,
    mode: Forwarding,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    leader: Option<Leader>,
    /// The writes since the last check, including those that other replicas forwarded.
    writes: usize,
    wants_leader: bool,
    /// MySQL's total of lock waits at the last check, if this replica was busy then.
    lock_wait_time: Option<Duration>,
    avoided: Option<(ReplicaId, Instant)>,
}

impl Leadership {
    pub fn new(leases: Leases, redis: Redis, mode: Forwarding) -> Self {
        Self { leases, redis, mode, state: Mutex::default() }
    }

    /// Counts a batch, and returns the replica to forward it to, if any.
    pub(super) fn leader_for(&self, writes: usize) -> Option<Leader> {
        let mut state = self.state.lock();
        state.writes += writes;
        let is_avoided = |leader: &Leader| {
            state
                .avoided
                .as_ref()
                .is_some_and(|(id, since)| *id == leader.replica && since.elapsed() < AVOID_FOR)
        };
        state.leader.clone().filter(|leader| leader.clock.1.elapsed() < LEASE_TIME && !is_avoided(leader))
    }

    pub(super) fn avoid(&self, leader: Leader) {
        self.state.lock().avoided = Some((leader.replica, Instant::now()));
    }

    pub async fn run(&self, stop: &CancellationToken) {
        stop.run_until_cancelled(every(CHECK_PAUSE, "writer lease", stop, || self.check())).await;
    }

    async fn check(&self) -> Result<()> {
        let mut leader = None;
        // A replica without Redis can neither forward nor be forwarded to, so it lets its lease end.
        if self.wants_leader().await? && self.redis.generation().is_ok() {
            match self.leases.holder(LEASE).await?.filter(|holder| *holder != self.leases.owner) {
                Some(replica) => {
                    leader =
                        Some(Leader { replica, clock: (self.leases.database.clock().await?, Instant::now()) })
                }
                None => drop(self.leases.hold(LEASE, LEASE_TIME).await?),
            }
        }
        self.state.lock().leader = leader;
        Ok(())
    }

    async fn wants_leader(&self) -> Result<bool> {
        let is_busy = std::mem::take(&mut self.state.lock().writes) >= BUSY_WRITES;
        if self.mode != Forwarding::Auto {
            return Ok(self.mode == Forwarding::Always);
        }
        // Forwarding ends the lock waits, so only going quiet ends the forwarding.
        let is_deciding = is_busy && !self.state.lock().wants_leader;
        let total = if is_deciding { Some(self.leases.database.lock_wait_time().await?) } else { None };
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.lock_wait_time, total);
        let has_lock_waits = total.zip(before).is_some_and(|(now, before)| now >= before + LOCK_WAITS_MIN);
        state.wants_leader = is_busy && (state.wants_leader || has_lock_waits);
        Ok(state.wants_leader)
    }
}
