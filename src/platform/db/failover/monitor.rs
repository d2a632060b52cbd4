//! The monitor, which keeps the fence open while the database is the writable primary and holds every known commit.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    fence::VERIFIED_FOR,
    loss::Loss,
    observer::{Observation, Observer},
};
use crate::{
    model::{Epoch, ReplicaId},
    platform::db::database::Database,
    telemetry::metric,
};

const CHECK_PAUSE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The timeout for connecting, and for a check. One of each can hang in a failover, and together they must stay under
/// five seconds.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// A new primary may still be applying its backlog, so a loss is reported only after it has stayed the same for this
/// long.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// How long a peer is remembered after its lock disappears. It can still commit for a moment after its monitor has lost
/// its connection.
const PEER_REMEMBERED_FOR: Duration = Duration::from_secs(2);

/// Why a replica must discard its in-memory state and restart.
pub enum Interruption {
    Loss(Loss),
    /// Another replica found a loss first, or an operator renewed the epoch.
    NewEpoch,
    /// A peer has not reconnected to confirm that its last commits survived, and this replica may have cached them.
    AbsentPeer,
    /// The schema was rolled back while this replica was frozen or disconnected. The replica must exit, not restart.
    Rollback,
}

pub struct Monitor {
    database: Database,
    replica: ReplicaId,
    epoch: Epoch,
    observer: Option<Observer>,
    /// The other replicas that were on the last verified server, and when each was last seen there.
    peers: HashMap<String, Instant>,
}

/// One comparison of the database with what this replica knows.
struct Check {
    began_at: Instant,
    observation: Observation,
    loss: Option<Loss>,
    is_same_epoch: bool,
}

impl Check {
    fn is_clean(&self) -> bool {
        self.loss.is_none() && self.is_same_epoch && !self.observation.is_rolled_back
    }
}

impl Monitor {
    /// Closes the database's fence, which only [`Monitor::run`] opens.
    pub fn new(database: Database, replica: ReplicaId, epoch: Epoch) -> Self {
        database.fence.close(None);
        database.counters.owner.get_or_init(|| replica.clone());
        Self { database, replica, epoch, observer: None, peers: HashMap::new() }
    }

    /// Monitors the database until an interruption, or returns `None` if it is stopped first. Either way it seals the
    /// fence, so this [`Database`] serves nothing more.
    pub async fn run(mut self, stop: CancellationToken) -> Option<Interruption> {
        let interruption = stop.run_until_cancelled(self.watch()).await;
        self.database.fence.seal();
        match &interruption {
            Some(Interruption::Loss(loss)) => loss.report(&self.database.counters),
            Some(Interruption::NewEpoch) => tracing::warn!("the epoch has changed; every client must reload"),
            Some(Interruption::AbsentPeer) => {
                tracing::warn!("a replica has not come back with the database, so every cache is dropped")
            }
            Some(Interruption::Rollback) | None => {}
        }
        if let Some(observer) = self.observer {
            let _ = timeout(TIME_LIMIT, observer.close()).await;
        }
        interruption
    }

    async fn watch(&mut self) -> Interruption {
        let mut was_open = false;
        let mut last_failure = None;
        loop {
            let tried_at = Instant::now();
            match self.verify().await {
                Ok(Some(interruption)) => return interruption,
                Ok(None) => {
                    if was_open {
                        metric::RECONNECTS.add(1);
                        tracing::info!("the database is back, with every commit");
                    }
                    let cause = self.follow().await;
                    self.database.fence.close(None);
                    tracing::warn!(cause = self.describe(&cause), "the database must be verified again");
                    (was_open, last_failure) = (true, None);
                }
                Err(error) => {
                    let cause = self.describe(&error);
                    self.database.fence.close(Some((tried_at, cause.as_str().into())));
                    if last_failure.replace(cause.clone()).is_none() {
                        tracing::warn!(cause, "cannot verify the database; will retry");
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Opens a new connection, which reaches the current primary, and verifies that server. Either opens the fence and
    /// returns `None`, or returns the reason to restart.
    async fn verify(&mut self) -> Result<Option<Interruption>> {
        self.observer = None;
        self.observer = Some(with_timeout(Observer::connect(&self.database)).await?);
        let mut unsettled = None::<(Option<Loss>, Instant)>;
        let mut waiting_since = None;
        loop {
            let check = self.check().await?;
            if check.observation.is_rolled_back {
                return Ok(Some(Interruption::Rollback));
            }
            if check.is_clean() {
                // Wait for every peer to announce that it found no loss. A peer that finds one never announces itself,
                // and renews the epoch instead.
                let present = &check.observation.verified_by;
                if self.peers.keys().all(|peer| present.contains(peer)) {
                    self.accept(&check);
                    let lock = self.observer().lock.clone();
                    self.database.fence.open(lock, check.began_at);
                    return Ok(None);
                }
                // After `VERIFIED_FOR` an absent peer's fence has closed, so it can no longer pass on data from the old
                // history.
                if waiting_since.get_or_insert_with(Instant::now).elapsed() > VERIFIED_FOR {
                    return Ok(Some(Interruption::AbsentPeer));
                }
                unsettled = None;
            } else {
                match unsettled.take().filter(|(earlier, _)| *earlier == check.loss) {
                    Some((loss, since)) if since.elapsed() >= SETTLING_TIME => {
                        return Ok(Some(loss.map_or(Interruption::NewEpoch, Interruption::Loss)));
                    }
                    Some(same) => unsettled = Some(same),
                    None => {
                        with_timeout(self.observer().prove_it_commits()).await?;
                        unsettled = Some((check.loss, Instant::now()));
                    }
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Keeps checking the verified server, and returns the reason once it can no longer be trusted.
    async fn follow(&mut self) -> Error {
        loop {
            if timeout(CHECK_PAUSE, self.database.fence.closed()).await.is_ok() {
                return anyhow!("a new connection has reached another server");
            }
            match self.check().await {
                Ok(check) if check.is_clean() => {
                    self.accept(&check);
                    self.database.fence.keep_open(check.began_at);
                }
                Ok(_) => return anyhow!("its history has changed"),
                Err(error) => return error,
            }
        }
    }

    async fn check(&mut self) -> Result<Check> {
        let began_at = Instant::now();
        let known = self.database.counters.known();
        let observation = with_timeout(self.observer().observe()).await?;
        let check = Check {
            began_at,
            loss: Loss::between(&known, &observation.counters),
            is_same_epoch: observation.epoch == self.epoch.to_string(),
            observation,
        };
        if check.is_clean() {
            let replica = self.replica.clone();
            with_timeout(self.observer().announce(&replica)).await?;
        }
        Ok(check)
    }

    fn accept(&mut self, Check { began_at, observation, .. }: &Check) {
        self.database.counters.learn(&observation.counters);
        let own = self.replica.to_string();
        let peers = observation.verified_by.iter().filter(|replica| **replica != own);
        self.peers.extend(peers.map(|peer| (peer.clone(), *began_at)));
        self.peers.retain(|_, seen_at| *began_at - *seen_at < PEER_REMEMBERED_FOR);

        let earlier = std::mem::replace(&mut *self.database.risk.lock(), observation.risk.clone());
        if let Some(risk) = observation.risk.as_ref().filter(|risk| earlier.as_ref() != Some(risk)) {
            tracing::warn!("{risk}");
        }
    }

    fn observer(&mut self) -> &mut Observer {
        self.observer.as_mut().expect("a monitor connects before it checks")
    }

    fn describe(&self, error: &Error) -> String {
        format!("{}: {error}", self.database.location())
    }
}

async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIME_LIMIT, work).await.with_context(|| format!("no answer in {TIME_LIMIT:?}"))?
}
