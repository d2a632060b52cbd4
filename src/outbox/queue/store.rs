//! The SQL statements that move a job between states. An update that needs the lease is fenced: it matches the row only
//! if the lease's owner and attempt are unchanged.
//!
//! A message counts as fanned out when its job first becomes `done`. The same update sets the job's `messages` to 0, so
//! no retry or replay counts it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use sea_orm::{
    ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Set, sea_query::Expr,
};

use crate::{
    model::{CommitId, EventRef, JobId, JobState, ReplicaId, Result, Timestamp},
    outbox::{
        destination::Destination,
        encoding::pack_events,
        job::{Job, JobLease, JobResult, next_id, next_id_at, time_of_id},
    },
    platform::{Conn, Database, Sql, Txn, key_lists, millis, sql},
    schema::job,
    telemetry::{TraceParent, metric},
};

pub const PENDING: i64 = JobState::Pending as i64;
pub const PUBLISHED: i64 = JobState::Published as i64;
pub const DONE: i64 = JobState::Done as i64;
pub const DEAD: i64 = JobState::Dead as i64;
/// The width of `outbox.last_error`.
const ERROR_BYTES: usize = 1024;

fn clipped(error: &str) -> &str {
    &error[..error.floor_char_boundary(ERROR_BYTES)]
}

pub fn insert_leased(txn: &Txn, job: &Job, commit: CommitId, lease_time: Duration) {
    let now = txn.dialect().now();
    let lease = &job.lease;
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

/// Inserts an unleased job, which any replica can claim once `delay` has passed.
pub fn insert_delayed(
    txn: &Txn,
    destination: Destination,
    commit: CommitId,
    events: &[EventRef],
    delay: Duration,
    trace: Option<TraceParent>,
) {
    let now = txn.dialect().now();
    txn.defer(sql!(
        "INSERT INTO outbox (job_id, commit_id, destination, state, events, traceparent, attempts, due_at, created_at) \
         VALUES (?, ?, ?, {PENDING}, ?, ?, 0, {now} + ?, {now})",
        next_id(),
        commit,
        destination,
        pack_events(events),
        trace.map(|trace| trace.to_string()),
        millis(delay),
    ));
}

/// Returns every destination that has a job, whether or not it is configured here. It makes one index seek for each
/// destination, and skips names that only a newer release knows.
pub async fn stored_destinations(conn: &Conn) -> Result<BTreeSet<Destination>> {
    let mut found = BTreeSet::new();
    let mut last = String::new();
    let next = |last: String| {
        job::Entity::find()
            .select_only()
            .column(job::Column::Destination)
            .filter(job::Column::Destination.gt(last))
            .order_by_asc(job::Column::Destination)
    };
    while let Some(name) = next(last).into_tuple::<String>().one(conn).await? {
        found.extend(name.parse::<Destination>());
        last = name;
    }
    Ok(found)
}

#[derive(FromQueryResult)]
pub struct Claimed {
    pub job_id: JobId,
    pub events: Vec<u8>,
    pub attempts: i64,
    pub failures: i64,
    pub takeovers: i64,
    pub traceparent: Option<String>,
}

/// Checks for due jobs with a plain read, so that an idle server takes no write lock.
pub async fn any_due(conn: &Conn, destination: Destination) -> Result<bool> {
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
/// Also returns how many of them had an expired lease.
pub async fn claim_due(
    txn: &Txn,
    destination: Destination,
    limit: usize,
    owner: &ReplicaId,
    lease_time: Duration,
) -> Result<(Vec<Claimed>, usize)> {
    let now = txn.dialect().now();
    let lock = txn.dialect().for_update_skip_locked();
    let mut jobs: Vec<JobId> = Vec::new();
    // Jobs that the broker lost come first. Each query reads only the index, in its order. Otherwise MySQL would lock
    // the whole backlog to sort it.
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
    // An expired lease counts as a takeover only if its owner is gone. If the owner is alive, nothing crashed.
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
        "SELECT job_id, events, attempts, strikes AS failures, takeovers, traceparent FROM outbox WHERE job_id IN (..) ORDER BY job_id"
    );
    Ok((txn.rows(leased.among(jobs)).await?, expired))
}

/// The metrics from a transaction's updates. Call [`Recorded::count`] once the transaction has committed.
#[derive(Default)]
pub struct Recorded {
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

pub async fn record(
    txn: &Txn,
    leases: &[JobLease],
    result: &JobResult,
    lease_time: Duration,
) -> Result<Recorded> {
    let now = txn.dialect().now();
    let index = txn.dialect().by_primary_key();
    let ended = format!("lease_owner = NULL, due_at = {now}");
    let (change, values) = match result {
        JobResult::Done => (format!("state = {DONE}, messages = 0, {ended}"), vec![]),
        JobResult::Released(cause) => {
            (format!("state = {PENDING}, {ended}, last_error = ?"), vec![clipped(cause).into()])
        }
        JobResult::Postponed { cause, retry_in } => (
            format!("state = {PENDING}, {ended} + ?, last_error = ?, strikes = 0, takeovers = 0"),
            vec![millis(*retry_in).into(), clipped(cause).into()],
        ),
        JobResult::Abandoned => (format!("state = {PENDING}, {ended}, takeovers = takeovers + 1"), vec![]),
        JobResult::Published => {
            (format!("state = {PUBLISHED}, due_at = {now} + ?"), vec![millis(lease_time).into()])
        }
    };
    let mut by_fence = BTreeMap::<(&ReplicaId, i64), BTreeSet<JobId>>::new();
    for lease in leases {
        by_fence.entry((&lease.owner, lease.attempt)).or_default().insert(lease.job);
    }
    let mut recorded = Recorded::default();
    let lock = txn.dialect().for_update();
    for ((owner, attempt), jobs) in by_fence {
        let held = "lease_owner = ? AND attempts = ? AND job_id IN (..)";
        let fence = [owner.clone().into(), attempt.into()];
        if *result == JobResult::Done {
            let messages =
                Sql::new(format!("SELECT messages FROM outbox {index} WHERE {held} {lock}"), fence.to_vec());
            recorded.fanned_out += txn.tuples::<i64>(messages.among(jobs.clone())).await?.iter().sum::<i64>();
        }
        let update = Sql::new(
            format!("UPDATE outbox {index} SET {change} WHERE {held}"),
            [&values[..], &fence].concat(),
        );
        let asked = jobs.len() as u64;
        let matched = txn.execute(update.among(jobs)).await?;
        // A confirm often arrives after its job is done, so a confirm that matches no row does not count as fenced.
        if *result != JobResult::Published {
            recorded.fenced += asked - matched;
        }
    }
    Ok(recorded)
}

/// What to do with a failed job, or with events that are split off from one.
pub struct RetryPlan<'a> {
    /// `None` marks the job dead.
    pub retry_in: Option<Duration>,
    pub failures: i64,
    pub takeovers: i64,
    pub error: &'a str,
}

impl RetryPlan<'_> {
    fn state(&self) -> JobState {
        if self.retry_in.is_some() { JobState::Pending } else { JobState::Dead }
    }
}

/// Applies `plan` to the whole job. Returns false if the lease is no longer held.
pub async fn reschedule(txn: &Txn, lease: &JobLease, plan: &RetryPlan<'_>) -> Result<bool> {
    let update = update_if_held(lease)
        .col_expr(job::Column::State, Expr::value(plan.state()))
        .col_expr(job::Column::DueAt, txn.dialect().now_plus(plan.retry_in.unwrap_or_default()))
        .col_expr(job::Column::Failures, Expr::value(plan.failures))
        .col_expr(job::Column::Takeovers, Expr::value(plan.takeovers))
        .col_expr(job::Column::LastError, Expr::value(clipped(plan.error)))
        .col_expr(job::Column::LeaseOwner, Expr::value(None::<ReplicaId>));
    Ok(update.exec(txn).await?.rows_affected == 1)
}

fn update_if_held(lease: &JobLease) -> sea_orm::UpdateMany<job::Entity> {
    job::Entity::update_many()
        .filter(job::Column::JobId.eq(lease.job))
        .filter(job::Column::LeaseOwner.eq(lease.owner.clone()))
        .filter(job::Column::Attempts.eq(lease.attempt))
}

/// Counts a try as failed before it starts. Returns false if the lease is no longer held.
pub async fn count_failure_ahead(txn: &Txn, lease: &JobLease) -> Result<bool> {
    let one_more = sea_orm::ExprTrait::add(job::Column::Failures.into_expr(), 1);
    Ok(update_if_held(lease).col_expr(job::Column::Failures, one_more).exec(txn).await?.rows_affected == 1)
}

/// Creates a new job for each of `parts`, and marks the original done with the remaining events.
pub async fn split_job(
    txn: &Txn,
    Job { lease, events, .. }: &Job,
    parts: &[(Vec<EventRef>, RetryPlan<'_>)],
) -> Result<Recorded> {
    let now = txn.dialect().now();
    let lock = txn.dialect().for_update();
    let held = sql!(
        "SELECT commit_id, messages, traceparent, created_at, {now} FROM outbox WHERE job_id = ? AND lease_owner = ? AND attempts = ? {lock}",
        lease.job,
        lease.owner.clone(),
        lease.attempt
    );
    let Some((commit, messages, trace, created_at, now)) =
        txn.tuple::<(CommitId, i64, Option<String>, Timestamp, Timestamp)>(held).await?
    else {
        return Ok(Recorded::fenced_unless(false));
    };
    // Either all of a job's events are new messages, or none is.
    let each = messages.min(1);
    let row = |(events, plan): &(Vec<EventRef>, RetryPlan<'_>)| job::ActiveModel {
        // A part is as old as the job that it comes from.
        job_id: Set(JobId(next_id_at(time_of_id(lease.job.0)))),
        commit_id: Set(commit),
        destination: Set(lease.destination.to_string()),
        state: Set(plan.state()),
        events: Set(pack_events(events)),
        messages: Set(each * events.len() as i64),
        attempts: Set(lease.attempt),
        failures: Set(plan.failures),
        takeovers: Set(plan.takeovers),
        due_at: Set(now.plus(plan.retry_in.unwrap_or_default())),
        last_error: Set(Some(clipped(plan.error).to_owned())),
        traceparent: Set(trace.clone()),
        created_at: Set(created_at),
        ..Default::default()
    };
    txn.defer_inserts(parts.iter().map(row), None);
    let leaving: BTreeSet<_> = parts.iter().flat_map(|(events, _)| events).collect();
    let rest = &Vec::from_iter(events.iter().filter(|event| !leaving.contains(event)).copied());
    let left = each * rest.len() as i64;
    let rest = job::ActiveModel { events: Set(pack_events(rest)), messages: Set(left), ..Default::default() };
    txn.defer(update_if_held(lease).set(rest));
    record(txn, std::slice::from_ref(lease), &JobResult::Done, Duration::ZERO).await
}

/// Makes `owner`'s jobs claimable at once.
pub async fn release_jobs(database: &Database, owner: &ReplicaId) -> Result<()> {
    let release = job::Entity::update_many()
        .col_expr(job::Column::State, Expr::value(JobState::Pending))
        .col_expr(job::Column::LeaseOwner, Expr::value(None::<ReplicaId>))
        .filter(job::Column::LeaseOwner.eq(owner.clone()));
    end_leases(database, &release).await
}

/// Ends every job's lease now. The owner stays on the row, so that the next claim counts as a takeover.
pub async fn expire_job_leases(database: &Database) -> Result<()> {
    end_leases(database, &job::Entity::update_many().filter(job::Column::LeaseOwner.is_not_null())).await
}

/// Applies `update` and makes the jobs due now. It matches only jobs that are not due yet, to avoid reading a backlog.
async fn end_leases(database: &Database, update: &sea_orm::UpdateMany<job::Entity>) -> Result<()> {
    let end = |txn: Txn| async move {
        let now = || txn.dialect().now_plus(Duration::ZERO);
        for destinations in key_lists(stored_destinations(&txn).await?) {
            let leased = update
                .clone()
                .filter(job::Column::Destination.is_in(destinations))
                .filter(job::Column::State.is_in([JobState::Pending, JobState::Published]))
                .filter(sea_orm::ExprTrait::gt(job::Column::DueAt.into_expr(), now()));
            leased.col_expr(job::Column::DueAt, now()).exec(&txn).await?;
        }
        Ok(())
    };
    database.transaction(end).await
}
