//! An operator's actions on jobs: running them again, creating new ones for old events, and discarding dead ones.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Add,
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    actions::NewAction,
    model::{CommitId, Error, EventRef, JobId, JobState, Result, Timestamp},
    outbox::{
        destination::Destination,
        encoding::{pack_events, unpack_events},
        job::next_id,
        lane::Lanes,
        queue::{DEAD, PENDING, PUBLISHED},
    },
    platform::{Conn, Database, Txn, key_lists, sql},
    schema::job,
};

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Tally {
    pub events: usize,
    /// Made, revived or discarded. Events that an unfinished job already holds need none.
    pub jobs: usize,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { events: self.events + more.events, jobs: self.jobs + more.jobs }
    }
}

/// Makes the jobs due now, and resets their failure counts. A job that is leased is left alone.
pub async fn revive_jobs(
    database: &Database,
    lanes: &Lanes,
    jobs: &BTreeSet<JobId>,
    dry_run: bool,
) -> Result<Tally> {
    let revive = |txn: Txn| async move {
        let found = lock(&txn, jobs).await?;
        if let Some(missing) = jobs.iter().find(|job| !found.contains_key(job)) {
            return Err(Error::NotFound(format!(
                "there is no job {missing}; one that is done is kept only for a while"
            )));
        }
        check_configured(lanes, &found)?;
        if !dry_run {
            make_due(&txn, jobs.iter().copied()).await?;
        }
        Ok(tally(&found))
    };
    database.transaction(revive).await
}

/// When the last of the destination's dead jobs died.
pub async fn last_death(database: &Database, destination: Destination) -> Result<Option<Timestamp>> {
    let query = sql!(
        "SELECT due_at FROM outbox WHERE destination = ? AND state = {DEAD} ORDER BY due_at DESC LIMIT 1",
        destination
    );
    database.tuple(query).await
}

/// Revives up to `count` jobs past `after` that had died by `until`. Also returns where the next page starts, if there
/// is one.
pub async fn revive_dead_jobs(
    database: &Database,
    (destination, until): (Destination, Timestamp),
    after: JobId,
    count: usize,
    dry_run: bool,
) -> Result<(Tally, Option<JobId>)> {
    let index = database.dialect().by_index("outbox_by_due");
    let page = sql!(
        "SELECT job_id FROM outbox {index} WHERE destination = ? AND state = {DEAD} AND due_at <= ? AND job_id > ? \
         ORDER BY job_id LIMIT ?",
        destination,
        until,
        after,
        count as i64
    );
    let page = &BTreeSet::from_iter(database.tuples::<JobId>(page).await?);
    let revive = |txn: Txn| async move {
        let mut found = lock(&txn, page).await?;
        found.retain(|_, job| job.state == JobState::Dead);
        if !dry_run {
            make_due(&txn, found.keys().copied()).await?;
        }
        Ok(tally(&found))
    };
    let next = page.last().copied().filter(|_| page.len() == count);
    Ok((database.transaction(revive).await?, next))
}

/// Creates one new job for the events of each commit, grouped as they originally were. An event that is already in an
/// unfinished job is counted but not queued again, so repeating a replay adds nothing to the backlog.
pub async fn requeue_events(
    database: &Database,
    destination: Destination,
    events: &[(CommitId, EventRef)],
    dry_run: bool,
) -> Result<Tally> {
    let queued =
        queued_events(database, destination, &events.iter().map(|(commit, _)| *commit).collect()).await?;
    let mut by_commit = BTreeMap::<CommitId, Vec<EventRef>>::new();
    for &(commit, event) in events.iter().filter(|(_, event)| !queued.contains(event)) {
        by_commit.entry(commit).or_default().push(event);
    }
    let by_commit = &by_commit;
    let requeue = |txn: Txn| async move {
        let now = txn.dialect().now();
        let now: Timestamp = txn.tuple(sql!("SELECT {now}")).await?.unwrap_or_else(Timestamp::now);
        let row = |(&commit, events): (&CommitId, &Vec<EventRef>)| job::ActiveModel {
            job_id: Set(JobId(next_id())),
            commit_id: Set(commit),
            destination: Set(destination.to_string()),
            state: Set(JobState::Pending),
            events: Set(pack_events(events)),
            attempts: Set(0),
            due_at: Set(now),
            created_at: Set(now),
            ..Default::default()
        };
        txn.defer_inserts(by_commit.iter().map(row), None);
        Ok(())
    };
    if !dry_run && !by_commit.is_empty() {
        database.transaction(requeue).await?;
    }
    Ok(Tally { events: events.len(), jobs: by_commit.len() })
}

/// Deletes dead jobs. If any of the jobs is not dead, it fails and deletes none. Missing jobs are ignored.
pub async fn discard_jobs(database: &Database, jobs: &BTreeSet<JobId>, action: NewAction) -> Result<Tally> {
    let action = &action;
    let discard = |txn: Txn| async move {
        let found = lock(&txn, jobs).await?;
        if let Some((living, _)) = found.iter().find(|(_, job)| job.state != JobState::Dead) {
            return Err(Error::JobNotDead(*living));
        }
        for ids in key_lists(found.keys().copied()) {
            txn.defer(job::Entity::delete_many().filter(job::Column::JobId.is_in(ids)));
        }
        action.clone().write(&txn);
        Ok(tally(&found))
    };
    database.transaction(discard).await
}

struct LockedJob {
    destination: Destination,
    state: JobState,
    event_count: usize,
}

type LockedJobs = BTreeMap<JobId, LockedJob>;

/// No worker would take a job whose destination has left the settings, so it would only die again.
fn check_configured(lanes: &Lanes, jobs: &LockedJobs) -> Result<()> {
    jobs.values().try_for_each(|job| lanes.require(job.destination).map(drop))
}

async fn lock(txn: &Txn, jobs: &BTreeSet<JobId>) -> Result<LockedJobs> {
    let index = txn.dialect().by_primary_key();
    let lock = txn.dialect().for_update();
    let query =
        sql!("SELECT job_id, destination, state, events FROM outbox {index} WHERE job_id IN (..) {lock}");
    let rows: Vec<(JobId, Destination, JobState, Vec<u8>)> =
        txn.tuples(query.among(jobs.iter().copied())).await?;
    let count = |events: &[u8]| unpack_events(events).map_or(0, |events| events.len());
    Ok(rows
        .into_iter()
        .map(|(job, destination, state, events)| {
            (job, LockedJob { destination, state, event_count: count(&events) })
        })
        .collect())
}

fn tally(found: &LockedJobs) -> Tally {
    Tally { events: found.values().map(|job| job.event_count).sum(), jobs: found.len() }
}

async fn make_due(txn: &Txn, jobs: impl IntoIterator<Item = JobId>) -> Result<()> {
    let now = txn.dialect().now();
    let index = txn.dialect().by_primary_key();
    // The jobs of webhooks and push providers are marked dead by age, so their age is reset too.
    let age = format!(
        "created_at = CASE WHEN destination LIKE 'webhook:%' OR destination LIKE 'notify:%' THEN {now} ELSE created_at END"
    );
    let update = sql!(
        "UPDATE outbox {index} SET state = {PENDING}, strikes = 0, takeovers = 0, due_at = {now}, {age} \
         WHERE lease_owner IS NULL AND job_id IN (..)"
    );
    txn.execute(update.among(jobs)).await.map(drop)
}

async fn queued_events(
    conn: &Conn,
    destination: Destination,
    commits: &BTreeSet<CommitId>,
) -> Result<HashSet<EventRef>> {
    let index = conn.dialect().by_index("outbox_by_commit");
    let query = sql!(
        "SELECT events FROM outbox {index} WHERE destination = ? AND state IN ({PENDING}, {PUBLISHED}) AND commit_id IN (..)",
        destination
    );
    let jobs: Vec<(Vec<u8>,)> = conn.tuples(query.among(commits.iter().copied())).await?;
    Ok(jobs.iter().flat_map(|(events,)| unpack_events(events).unwrap_or_default()).collect())
}
