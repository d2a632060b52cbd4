//! The statements that move a job from state to state. Each one that needs a lease is fenced by it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use sea_orm::FromQueryResult;

use super::{
    Destination,
    job::{Job, JobState, Lease, next_id, pack_events},
    settler::Report,
};
use crate::{
    model::{CommitId, EventRef, JobId, ReplicaId, Result},
    platform::{Conn, Sql, Txn, sql},
    telemetry::metric,
};

pub(super) const PENDING: i64 = JobState::Pending as i64;
pub(super) const PUBLISHED: i64 = JobState::Published as i64;
pub(super) const DONE: i64 = JobState::Done as i64;
pub(super) const DEAD: i64 = JobState::Dead as i64;
/// The width of `outbox.last_error`.
const ERROR_BYTES: usize = 1024;

pub(super) fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

fn clipped(error: &str) -> &str {
    &error[..error.floor_char_boundary(ERROR_BYTES)]
}

pub(super) fn insert_leased(txn: &Txn, job: &Job, commit: CommitId, lease_time: Duration) {
    let (now, lease) = (txn.dialect().now(), &job.lease);
    let insert = sql!(
        "INSERT INTO outbox (job_id, commit_id, destination, state, events, messages, traceparent, attempts, lease_owner, \
         due_at, created_at) VALUES (?, ?, ?, {PENDING}, ?, ?, ?, ?, ?, {now} + ?, {now})",
        lease.job,
        commit,
        lease.destination,
        pack_events(&job.events),
        job.new_messages() as i64,
        job.trace.map(|trace| trace.to_string()),
        lease.attempt,
        lease.owner.clone(),
        millis(lease_time),
    );
    txn.defer(insert);
}

/// For any replica to claim, once `delay` has passed.
pub(super) fn insert_delayed(
    txn: &Txn,
    destination: Destination,
    commit: CommitId,
    events: &[EventRef],
    delay: Duration,
) {
    let now = txn.dialect().now();
    txn.defer(sql!(
        "INSERT INTO outbox (job_id, commit_id, destination, state, events, attempts, due_at, created_at) \
         VALUES (?, ?, ?, {PENDING}, ?, 0, {now} + ?, {now})",
        next_id(),
        commit,
        destination,
        pack_events(events),
        millis(delay),
    ));
}

/// Those that have a job, set up or not. It steps through the index, and passes over a newer release's names.
pub(super) async fn destinations(conn: &Conn) -> Result<BTreeSet<Destination>> {
    let (mut found, mut last) = (BTreeSet::new(), String::new());
    let next = |last: String| {
        sql!("SELECT destination FROM outbox WHERE destination > ? ORDER BY destination LIMIT 1", last)
    };
    while let Some(name) = conn.tuple::<String>(next(last)).await? {
        found.extend(name.parse::<Destination>());
        last = name;
    }
    Ok(found)
}

#[derive(FromQueryResult)]
pub(super) struct Claimed {
    pub job_id: JobId,
    pub events: Vec<u8>,
    pub attempts: i64,
    pub strikes: i64,
    pub takeovers: i64,
    pub traceparent: Option<String>,
}

/// A read, so that an idle server takes no write lock.
pub(super) async fn any_due(conn: &Conn, destination: Destination) -> Result<bool> {
    let now = conn.dialect().now();
    let query = sql!(
        "SELECT job_id FROM outbox \
         WHERE destination = ? AND state IN ({PENDING}, {PUBLISHED}) AND due_at <= {now} LIMIT 1",
        destination
    );
    Ok(conn.tuple::<JobId>(query).await?.is_some())
}

/// Leases up to `limit` jobs that are due or whose lease has run out. Claimers never wait for each other.
///
/// Also returns how many were of the second kind.
pub(super) async fn claim_due(
    txn: &Txn,
    destination: Destination,
    limit: usize,
    owner: &ReplicaId,
    lease_time: Duration,
) -> Result<(Vec<Claimed>, usize)> {
    let (now, lock) = (txn.dialect().now(), txn.dialect().for_update_skip_locked());
    let mut jobs: Vec<JobId> = Vec::new();
    // What the broker lost goes first. From the index alone and in its order, or MySQL locks the backlog to sort it.
    for state in [PUBLISHED, PENDING] {
        let due = sql!(
            "SELECT job_id FROM outbox WHERE destination = ? AND state = {state} AND due_at <= {now} \
             ORDER BY due_at LIMIT ? {lock}",
            destination,
            (limit - jobs.len()) as i64
        );
        jobs.extend(txn.tuples::<JobId>(due).await?);
    }
    let index = txn.dialect().by_primary_key();
    let expired = sql!("SELECT job_id FROM outbox {index} WHERE lease_owner IS NOT NULL AND job_id IN (..)");
    let expired = txn.tuples::<JobId>(expired.among(jobs.clone())).await?.len();
    // A lease that ran out under an owner that lives on is no sign of a crash.
    let crashed = format!(
        "lease_owner <> ? AND lease_owner NOT IN (SELECT replica_id FROM replicas WHERE expires_at > {now})"
    );
    // MySQL assigns from left to right, so `takeovers` must come first.
    let lease = sql!(
        "UPDATE outbox {index} SET takeovers = takeovers + CASE WHEN {crashed} THEN 1 ELSE 0 END, \
         lease_owner = ?, attempts = attempts + 1, state = {PENDING}, due_at = {now} + ? WHERE job_id IN (..)",
        owner.clone(),
        owner.clone(),
        millis(lease_time)
    );
    txn.execute(lease.among(jobs.clone())).await?;
    let leased = sql!(
        "SELECT job_id, events, attempts, strikes, takeovers, traceparent FROM outbox WHERE job_id IN (..) ORDER BY job_id"
    );
    Ok((txn.rows(leased.among(jobs)).await?, expired))
}

/// What a transaction's updates came to. Count it once that has committed.
#[derive(Default)]
pub(super) struct Recorded {
    fenced: u64,
    fanned_out: i64,
}

impl Recorded {
    pub fn fenced_unless(was_held: bool) -> Self {
        Self { fenced: (!was_held).into(), fanned_out: 0 }
    }

    pub fn count(self) {
        metric::FENCED.add(self.fenced);
        metric::FANNED_OUT.add(self.fanned_out);
    }
}

pub(super) async fn record(
    txn: &Txn,
    leases: &[Lease],
    report: &Report,
    lease_time: Duration,
) -> Result<Recorded> {
    let (now, index) = (txn.dialect().now(), txn.dialect().by_primary_key());
    let ended = format!("lease_owner = NULL, due_at = {now}");
    let (change, values) = match report {
        Report::Done => (format!("state = {DONE}, messages = 0, {ended}"), vec![]),
        Report::Released(cause) => {
            (format!("state = {PENDING}, {ended}, last_error = ?"), vec![clipped(cause).into()])
        }
        Report::Postponed { cause, retry_in } => (
            format!("state = {PENDING}, {ended} + ?, last_error = ?, strikes = 0, takeovers = 0"),
            vec![millis(*retry_in).into(), clipped(cause).into()],
        ),
        Report::Abandoned => (format!("state = {PENDING}, {ended}, takeovers = takeovers + 1"), vec![]),
        Report::Published => {
            (format!("state = {PUBLISHED}, due_at = {now} + ?"), vec![millis(lease_time).into()])
        }
    };
    let mut by_fence = BTreeMap::<(&ReplicaId, i64), BTreeSet<JobId>>::new();
    for lease in leases {
        by_fence.entry((&lease.owner, lease.attempt)).or_default().insert(lease.job);
    }
    let (mut recorded, lock) = (Recorded::default(), txn.dialect().for_update());
    for ((owner, attempt), jobs) in by_fence {
        let (held, fence) =
            ("lease_owner = ? AND attempts = ? AND job_id IN (..)", [owner.clone().into(), attempt.into()]);
        if *report == Report::Done {
            let messages =
                Sql::new(format!("SELECT messages FROM outbox {index} WHERE {held} {lock}"), fence.to_vec());
            recorded.fanned_out += txn.tuples::<i64>(messages.among(jobs.clone())).await?.iter().sum::<i64>();
        }
        let update = Sql::new(
            format!("UPDATE outbox {index} SET {change} WHERE {held}"),
            [&values[..], &fence].concat(),
        );
        let (asked, matched) = (jobs.len() as u64, txn.execute(update.among(jobs)).await?);
        // A confirm often comes after its job is done.
        if *report != Report::Published {
            recorded.fenced += asked - matched;
        }
    }
    Ok(recorded)
}

/// What becomes of a job, or of an event split off from it, that did not succeed.
pub(super) struct Setback<'a> {
    /// `None` is dead.
    pub retry_in: Option<Duration>,
    pub strikes: i64,
    pub takeovers: i64,
    pub error: &'a str,
}

impl Setback<'_> {
    fn state(&self) -> JobState {
        if self.retry_in.is_some() { JobState::Pending } else { JobState::Dead }
    }
}

/// False if the lease is void.
pub(super) async fn set_back(txn: &Txn, lease: &Lease, setback: &Setback<'_>) -> Result<bool> {
    let now = txn.dialect().now();
    let update = sql!(
        "UPDATE outbox SET state = ?, due_at = {now} + ?, strikes = ?, takeovers = ?, last_error = ?, \
         lease_owner = NULL WHERE job_id = ? AND lease_owner = ? AND attempts = ?",
        setback.state(),
        millis(setback.retry_in.unwrap_or_default()),
        setback.strikes,
        setback.takeovers,
        clipped(setback.error),
        lease.job,
        lease.owner.clone(),
        lease.attempt,
    );
    Ok(txn.execute(update).await? == 1)
}

/// Counts a try as failed before it is made. False if the lease is void.
pub(super) async fn strike_ahead(txn: &Txn, lease: &Lease) -> Result<bool> {
    let update = sql!(
        "UPDATE outbox SET strikes = strikes + 1 WHERE job_id = ? AND lease_owner = ? AND attempts = ?",
        lease.job,
        lease.owner.clone(),
        lease.attempt
    );
    Ok(txn.execute(update).await? == 1)
}

/// Gives each of `parts` a job of its own and finishes the rest of the job.
pub(super) async fn split(
    txn: &Txn,
    Job { lease, events, .. }: &Job,
    parts: &[(Vec<EventRef>, Setback<'_>)],
) -> Result<Recorded> {
    let (now, lock) = (txn.dialect().now(), txn.dialect().for_update());
    let held = sql!(
        "SELECT commit_id, messages, traceparent, created_at, {now} FROM outbox WHERE job_id = ? AND lease_owner = ? AND attempts = ? {lock}",
        lease.job,
        lease.owner.clone(),
        lease.attempt
    );
    let Some((commit, messages, trace, created_at, now)) =
        txn.tuple::<(CommitId, i64, Option<String>, i64, i64)>(held).await?
    else {
        return Ok(Recorded::fenced_unless(false));
    };
    // A job's events are all new messages, or none is.
    let each = messages.min(1);
    let row = |(events, setback): &(Vec<EventRef>, Setback<'_>)| {
        [
            next_id().into(),
            commit.into(),
            lease.destination.into(),
            setback.state().into(),
            pack_events(events).into(),
            (each * events.len() as i64).into(),
            lease.attempt.into(),
            setback.strikes.into(),
            setback.takeovers.into(),
            (now + millis(setback.retry_in.unwrap_or_default())).into(),
            clipped(setback.error).into(),
            trace.clone().into(),
            created_at.into(),
        ]
    };
    let target = "outbox (job_id, commit_id, destination, state, events, messages, attempts, strikes, takeovers, \
                  due_at, last_error, traceparent, created_at)";
    txn.insert(target, parts.iter().map(row), "");
    let leaving: BTreeSet<_> = parts.iter().flat_map(|(events, _)| events).collect();
    let rest = &Vec::from_iter(events.iter().filter(|event| !leaving.contains(event)).copied());
    let left = each * rest.len() as i64;
    txn.execute(sql!(
        "UPDATE outbox SET events = ?, messages = ? WHERE job_id = ?",
        pack_events(rest),
        left,
        lease.job
    ))
    .await?;
    record(txn, std::slice::from_ref(lease), &Report::Done, Duration::ZERO).await
}

/// Makes `owner`'s jobs claimable at once. Looking only at what is not yet due keeps it out of a backlog.
pub(super) async fn release_all(txn: &Txn, owner: &ReplicaId) -> Result<()> {
    let now = txn.dialect().now();
    let update = sql!(
        "UPDATE outbox SET state = {PENDING}, lease_owner = NULL, due_at = {now} \
         WHERE lease_owner = ? AND state IN ({PENDING}, {PUBLISHED}) AND due_at > {now} AND destination IN (..)",
        owner.clone()
    );
    txn.execute(update.among(destinations(txn).await?)).await.map(drop)
}

/// Ends every lease now. The owner stays, so that the next claim counts as a takeover.
pub(super) async fn expire_all(txn: &Txn) -> Result<()> {
    let now = txn.dialect().now();
    let update = sql!(
        "UPDATE outbox SET due_at = {now} \
         WHERE lease_owner IS NOT NULL AND state IN ({PENDING}, {PUBLISHED}) AND due_at > {now} AND destination IN (..)"
    );
    txn.execute(update.among(destinations(txn).await?)).await.map(drop)
}
