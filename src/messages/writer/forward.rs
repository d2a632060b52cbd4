//! Forwards batches to the leader over Redis pub/sub, and as the leader, commits them and replies.
//!
//! Committing locally is always the fallback, so sending needs only the database. Three rules make that safe:
//!
//! - A batch is forwarded only if the database will show whether each write took effect. It would not for a send without
//!   a `client_id`.
//! - A batch has an expiry on the database's clock, which the leader checks after it has locked the conversations. The
//!   follower waits until then. So its own transaction sees whatever the leader has done or will ever do.
//! - The leader reports only successes. The follower tries every other write itself, and so gives its own errors. It
//!   does not store a send that a later one has overtaken, nor apply again an amendment whose outcome is unknown.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    intake::Intake,
    leader::{Leader, Leadership},
    queues::Ticket,
    write::{OUTCOME_UNKNOWN, Origin, Outcome, QueuedWrite, Write},
};
use crate::{
    model::{Error, ReplicaId, Result, Timestamp},
    platform::{Database, RecentCommits, Redis, Subscription, fault_point},
    telemetry::{TraceParent, metric},
};

/// How long a follower waits for the leader. It leaves most of a write's time limit for committing locally.
const PATIENCE: Duration = Duration::from_secs(1);
/// Redis disconnects a subscriber that falls a few MiB behind, so a larger batch is committed locally.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// The leader works on this many batches at once, and lets as many wait. Each of a follower's two writers has at
/// most one in progress.
const BATCHES_MAX: usize = 256;

#[derive(Serialize, Deserialize)]
enum Envelope<W> {
    Batch(Batch<W>),
    /// The reply to the batch with this id.
    Reply(u64, Reply),
}

#[derive(Serialize, Deserialize)]
struct Reply {
    /// For each write, its outcome if it succeeded.
    outcomes: Vec<Option<Outcome>>,
    /// Whether any of the others may have been committed all the same.
    has_unknown_outcome: bool,
    commits: RecentCommits,
}

#[derive(Serialize, Deserialize)]
struct Batch<W> {
    follower: ReplicaId,
    id: u64,
    expires_at: Timestamp,
    writes: Vec<(W, Option<TraceParent>)>,
}

pub struct Forwarder {
    pub leadership: Leadership,
    replica: ReplicaId,
    database: Database,
    redis: Redis,
    intake: Arc<Intake>,
    awaiting_reply: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    arrived: mpsc::Sender<Batch<Write>>,
    to_commit: tokio::sync::Mutex<mpsc::Receiver<Batch<Write>>>,
}

fn channel_of(replica: &ReplicaId) -> String {
    format!("writes:{replica}")
}

fn encode(envelope: &Envelope<&Write>) -> Vec<u8> {
    serde_json::to_vec(envelope).expect("a write has only string keys")
}

impl Forwarder {
    pub fn new(
        leadership: Leadership,
        replica: ReplicaId,
        database: Database,
        redis: Redis,
        intake: Arc<Intake>,
    ) -> Self {
        let (arrived, to_commit) = mpsc::channel(BATCHES_MAX);
        let awaiting_reply = Mutex::default();
        Self {
            leadership,
            replica,
            database,
            redis,
            intake,
            awaiting_reply,
            arrived,
            to_commit: to_commit.into(),
        }
    }

    pub fn subscription(self: &Arc<Self>) -> Subscription {
        let forwarder = self.clone();
        // A message that is missed or dropped leaves its batch unanswered, which the follower deals with.
        let hear =
            move |bytes: Option<&[u8]>| match bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()) {
                Some(Envelope::Batch(batch)) => drop(forwarder.arrived.try_send(batch)),
                Some(Envelope::Reply(id, reply)) => {
                    if let Some(follower) = forwarder.awaiting_reply.lock().remove(&id) {
                        let _ = follower.send(reply);
                    }
                }
                None => {}
            };
        Subscription { channel: channel_of(&self.replica), hear: Box::new(hear) }
    }

    /// Has the leader commit the batch, if there is one. Returns the writes that are left to commit here, in order.
    pub(super) async fn forward(&self, mut batch: Vec<Ticket>) -> Vec<Ticket> {
        let may_forward = |Ticket { queued, .. }: &Ticket| {
            queued.origin == Origin::Client && queued.write.is_recognisable()
        };
        let leader = self.leadership.leader_for(batch.len()).filter(|_| {
            // Until the database is verified, this replica's keys may be those of an earlier epoch.
            let can_reach = self.redis.generation().is_ok() && self.database.is_verified();
            can_reach && !batch.is_empty() && batch.iter().all(may_forward)
        });
        let Some(leader) = leader else { return batch };
        let id = rand::random();
        let bytes = encode(&Envelope::Batch(Batch {
            follower: self.replica.clone(),
            id,
            expires_at: leader.database_time().plus(PATIENCE),
            writes: batch.iter().map(|ticket| (&ticket.queued.write, ticket.queued.trace)).collect(),
        }));
        if bytes.len() > BATCH_BYTES_MAX {
            return batch;
        }
        let reply = self.ask(&leader, id, bytes).await;
        fault_point!("forward.before_answer");
        match reply.filter(|reply| reply.outcomes.len() == batch.len()) {
            Some(Reply { outcomes, has_unknown_outcome, commits }) => {
                self.database.rely_on(commits);
                if has_unknown_outcome {
                    batch.iter_mut().for_each(|ticket| ticket.queued.origin = Origin::Unanswered);
                }
                answer_successes(batch, outcomes)
            }
            None => {
                tracing::warn!(leader = %leader.replica, "the leader did not answer; committing here");
                self.leadership.avoid(leader);
                metric::FORWARDED.add_to(["unanswered"], batch.len());
                batch.iter_mut().for_each(|ticket| ticket.queued.origin = Origin::Unanswered);
                batch
            }
        }
    }

    /// Returns `None` only once the batch has expired.
    async fn ask(&self, leader: &Leader, id: u64, batch: Vec<u8>) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.awaiting_reply.lock().insert(id, sender);
        let exchange = async {
            // A publish that failed may still have arrived.
            let _ = self.redis.publish(&channel_of(&leader.replica), batch).await;
            reply.await.ok()
        };
        let reply = timeout_at(Instant::now() + PATIENCE, exchange).await.ok().flatten();
        self.awaiting_reply.lock().remove(&id);
        reply
    }

    /// Commits the batches that other replicas forward, until `stop`.
    pub async fn serve_followers(&self, stop: &CancellationToken) {
        let mut to_commit = self.to_commit.lock().await;
        let batches = stream::poll_fn(|context| to_commit.poll_recv(context)).take_until(stop.cancelled());
        // The follower deals with a reply that could not be sent.
        batches.for_each_concurrent(BATCHES_MAX, |batch| async { drop(self.commit(batch).await) }).await;
    }

    async fn commit(&self, Batch { follower, id, expires_at, writes }: Batch<Write>) -> Result<()> {
        fault_point!("forward.before_queue", or fail);
        // A write that stays blocked is given up early, so that the reply about the others is still in time.
        let deadline = Instant::now() + PATIENCE / 2;
        let mut answers = Vec::new();
        for (write, trace) in writes {
            let (queued, answer) = QueuedWrite::new(write, Origin::Follower { expires_at }, deadline, trace);
            // A write that finds its queue full is answered with that error.
            let _ = self.intake.push(queued);
            answers.push(answer);
        }
        let mut outcomes = Vec::new();
        let mut has_unknown_outcome = false;
        for answer in answers {
            let answer = answer.await.unwrap_or(Err(OUTCOME_UNKNOWN));
            has_unknown_outcome |= answer.as_ref().is_err_and(Error::is_outage);
            outcomes.push(answer.ok());
        }
        fault_point!("forward.before_reply", or fail);
        let reply = Reply { outcomes, has_unknown_outcome, commits: self.database.recent_commits() };
        self.redis.publish(&channel_of(&follower), encode(&Envelope::Reply(id, reply))).await
    }
}

/// Answers the writes that the leader committed, and returns the others.
fn answer_successes(batch: Vec<Ticket>, outcomes: Vec<Option<Outcome>>) -> Vec<Ticket> {
    let mut batch = Vec::from_iter(batch.into_iter().zip(outcomes));
    if batch.iter().any(|(_, outcome)| outcome.is_none()) {
        let mut has_later_message = HashSet::new();
        for (Ticket { queued, .. }, outcome) in batch.iter_mut().rev() {
            let sender = (queued.write.caller.key(), queued.write.conversation.clone());
            match outcome {
                Some(Outcome::Stored(_)) => drop(has_later_message.insert(sender)),
                None if queued.write.post().is_some() && has_later_message.contains(&sender) => {
                    queued.origin = Origin::Overtaken
                }
                _ => {}
            }
        }
    }
    let count = batch.len();
    let mut returned = Vec::new();
    for (ticket, outcome) in batch {
        match outcome {
            Some(outcome) => ticket.queued.answer(Ok(outcome)),
            None => returned.push(ticket),
        }
    }
    metric::FORWARDED.add_to(["committed"], count - returned.len());
    metric::FORWARDED.add_to(["returned"], returned.len());
    returned
}
