//! Deletes `done` jobs once they are old, and marks old jobs dead for a caller that has given up on them.

use std::time::Duration;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};

use super::store::{DEAD, PENDING, stored_destinations};
use crate::{
    model::{JobId, JobState, Result, Timestamp},
    outbox::{destination::Destination, job::first_id_at},
    platform::{Database, Txn, key_lists, sql},
    schema::job,
    telemetry::metric,
};

/// Small enough that a send never waits long behind one transaction.
const JOBS_PER_STEP: u64 = 256;

pub async fn delete_done_jobs(database: &Database, kept: Duration) -> Result<()> {
    let is_done = || job::Column::State.eq(JobState::Done);
    for destination in stored_destinations(database).await? {
        let old = job::Entity::find()
            .select_only()
            .column(job::Column::JobId)
            .filter(job::Column::Destination.eq(destination))
            .filter(is_done())
            .filter(sea_orm::ExprTrait::lt(
                job::Column::DueAt.into_expr(),
                database.dialect().now_minus(kept),
            ))
            .limit(JOBS_PER_STEP);
        while let ids @ [_, ..] = old.clone().into_tuple::<JobId>().all(database).await?.as_slice() {
            let delete = |txn: Txn| async move {
                for ids in key_lists(ids.to_vec()) {
                    job::Entity::delete_many()
                        .filter(is_done())
                        .filter(job::Column::JobId.is_in(ids))
                        .exec(&txn)
                        .await?;
                }
                Ok(())
            };
            database.transaction(delete).await?;
        }
    }
    Ok(())
}

/// Selects the pending jobs of a destination that are to be marked dead.
pub struct ExpiredJobs {
    pub destination: Destination,
    pub created_before: Timestamp,
    pub failures_at_least: i64,
    pub cause: DeathCause,
}

/// What to store as a dead job's `last_error`.
pub enum DeathCause {
    LastError,
    LastErrorOr(&'static str),
    Always(&'static str),
}

/// Marks the selected jobs dead, except those that are under a live lease.
pub async fn mark_expired_dead(database: &Database, jobs: &ExpiredJobs) -> Result<()> {
    let &ExpiredJobs { destination, created_before, failures_at_least, .. } = jobs;
    let (replacement, fallback) = match jobs.cause {
        DeathCause::LastError => (None, None),
        DeathCause::LastErrorOr(text) => (None, Some(text)),
        DeathCause::Always(text) => (Some(text), None),
    };
    let now = database.dialect().now();
    let hopeless = &format!(
        "state = {PENDING} AND created_at < ? AND strikes >= ? AND (lease_owner IS NULL OR due_at < {now})"
    );
    loop {
        // The bound on `job_id`, which rises with time, lets the index skip a backlog of young jobs.
        let old = sql!(
            "SELECT job_id FROM outbox WHERE destination = ? AND job_id < ? AND {hopeless} LIMIT {JOBS_PER_STEP}",
            destination,
            first_id_at(created_before.millis()),
            created_before,
            failures_at_least
        );
        let old = &database.tuples::<JobId>(old).await?;
        if old.is_empty() {
            return Ok(());
        }
        let mark = |txn: Txn| async move {
            let index = txn.dialect().by_primary_key();
            let update = sql!(
                "UPDATE outbox {index} SET state = {DEAD}, lease_owner = NULL, due_at = {now}, \
                 last_error = COALESCE(?, last_error, ?) WHERE {hopeless} AND job_id IN (..)",
                replacement,
                fallback,
                created_before,
                failures_at_least
            );
            txn.execute(update.among(old.clone())).await
        };
        let jobs = database.transaction(mark).await?;
        metric::DEATHS.add_to([destination.kind()], jobs);
        tracing::error!(%destination, jobs, "jobs are dead; see /admin/v1/outbox?state=dead");
    }
}
