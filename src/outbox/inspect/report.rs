//! Reports on the outbox's backlogs and jobs, for operators.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
    sync::Arc,
    time::Duration,
};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::{
    model::{CommitId, Cursor, EventRef, JobId, JobState, Limit, Page, ReplicaId, Result, Timestamp},
    outbox::{
        destination::Destination,
        encoding::unpack_events,
        job::time_of_id,
        lane::Lanes,
        queue::{DEAD, DONE, PENDING, PUBLISHED, stored_destinations},
    },
    platform::{Database, fault_point, sql},
    schema::job,
};

/// Enough to count a few million jobs.
const COUNT_TIME_LIMIT: Duration = Duration::from_secs(2);
/// How many jobs of one destination and state are counted if counting them all takes too long.
const SAMPLE_JOBS: i64 = 10_000;
const COLUMNS: &str =
    "job_id, destination, state, events, attempts, last_error, lease_owner, due_at, created_at";

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Backlog {
    /// Jobs that are neither done nor dead.
    pub pending: i64,
    pub dead: i64,
    /// The age of the oldest pending job; 0 if there is none.
    pub oldest_seconds: f64,
    /// Set if the backlog was too large to count in time. The figures are then lower bounds.
    #[serde(skip_serializing_if = "Not::not")]
    pub at_least: bool,
    /// Why the oldest pending job has not been delivered, if it has been tried. Otherwise why the oldest dead job died.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// The replica's settings do not have this destination, so it neither delivers nor replays these jobs.
    #[serde(skip_serializing_if = "Not::not")]
    pub unconfigured: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobFilter {
    /// Includes `published`.
    Pending,
    Dead,
    Done,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Job)]
pub struct JobReport {
    pub id: String,
    pub destination: Destination,
    pub state: JobState,
    /// Event ids. Empty if all were split off into jobs of their own.
    #[schema(value_type = Vec<String>)]
    pub events: Vec<EventRef>,
    pub attempts: i64,
    pub last_error: Option<String>,
    pub lease_owner: Option<ReplicaId>,
    /// When the lease ends or the next try is due. For a job that is done or dead, when it became so.
    pub due_at: Timestamp,
    pub created_at: Timestamp,
}

#[derive(FromQueryResult)]
struct JobRow {
    job_id: JobId,
    destination: Destination,
    state: JobState,
    events: Vec<u8>,
    attempts: i64,
    last_error: Option<String>,
    lease_owner: Option<ReplicaId>,
    due_at: Timestamp,
    created_at: Timestamp,
}

/// The jobs of one destination and state: how many there are, and the oldest.
type Group = (Destination, JobState, i64, JobId);

/// Cheap to clone.
#[derive(Clone)]
pub struct JobReports {
    pub database: Database,
    pub lanes: Arc<Lanes>,
}

impl JobReports {
    pub async fn backlogs(&self) -> Result<BTreeMap<Destination, Backlog>> {
        let mut destinations = stored_destinations(&self.database).await?;
        destinations.extend(self.lanes.iter().map(|lane| lane.destination));
        // Find the oldest job by its id, which rises with time. The index has ids but not `created_at`, so this avoids
        // reading the rows of a backlog.
        let groups = sql!(
            "SELECT destination, state, COUNT(*), MIN(job_id) FROM outbox \
             WHERE state IN ({PENDING}, {PUBLISHED}, {DEAD}) AND destination IN (..) GROUP BY destination, state"
        );
        let count = async {
            fault_point!("outbox.before_count");
            self.database.tuples::<Group>(groups.among(destinations.clone())).await
        };
        let (groups, is_sample) = match timeout(COUNT_TIME_LIMIT, count).await {
            Ok(Ok(groups)) => (groups, false),
            // The larger a backlog is, the more its alert matters.
            _ => (self.sample_groups(&destinations).await?, true),
        };
        let now = self.database.dialect().now();
        let oldest = sql!("SELECT job_id, {now} - created_at, last_error FROM outbox WHERE job_id IN (..)");
        let oldest: Vec<(JobId, i64, Option<String>)> =
            self.database.tuples(oldest.among(groups.iter().map(|group| group.3))).await?;
        let mut oldest = BTreeMap::from_iter(oldest.into_iter().map(|(job, age, error)| (job, (age, error))));

        let empty = |destination| Backlog {
            unconfigured: self.lanes.get(destination).is_none(),
            ..Backlog::default()
        };
        let mut backlogs = BTreeMap::from_iter(destinations.into_iter().map(|one| (one, empty(one))));
        for (destination, state, count, job) in groups {
            let backlog = backlogs.entry(destination).or_default();
            let (age_millis, error) = oldest.remove(&job).unwrap_or_default();
            backlog.at_least |= is_sample && count == SAMPLE_JOBS;
            if state == JobState::Dead {
                backlog.dead = count;
                backlog.last_error = backlog.last_error.take().or(error);
            } else {
                let by_id = made_at(destination, job).map(|at| Timestamp::now().millis() - at.millis());
                backlog.pending += count;
                let age = age_millis.max(by_id.unwrap_or(0)) as f64 / 1000.0;
                backlog.oldest_seconds = backlog.oldest_seconds.max(age);
                backlog.last_error = error.or(backlog.last_error.take());
            }
        }
        Ok(backlogs)
    }

    /// Counts only the jobs that are due first, which are usually the oldest. Its cost does not grow with the backlog.
    async fn sample_groups(&self, destinations: &BTreeSet<Destination>) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for &destination in destinations {
            for state in [PENDING, PUBLISHED, DEAD] {
                let sample = sql!(
                    "SELECT destination, state, COUNT(*), MIN(job_id) FROM ( \
                         SELECT destination, state, job_id FROM outbox WHERE destination = ? AND state = {state} \
                         ORDER BY due_at LIMIT {SAMPLE_JOBS} \
                     ) sample GROUP BY destination, state",
                    destination
                );
                groups.extend(self.database.tuple::<Group>(sample).await?);
            }
        }
        Ok(groups)
    }

    pub async fn job(&self, id: JobId) -> Result<Option<JobReport>> {
        Ok(job::Entity::find_by_id(id).into_model::<JobRow>().one(&self.database).await?.map(JobReport::from))
    }

    /// Lists jobs, oldest first.
    pub async fn jobs(
        &self,
        state: Option<JobFilter>,
        destination: Option<Destination>,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<JobReport>> {
        // Most jobs are done, so a primary-key scan finds those fastest. The other states use the index.
        let in_key_order = self.database.dialect().pick("NOT INDEXED", "FORCE INDEX (PRIMARY)").to_owned();
        let by_state = self.database.dialect().by_index("outbox_by_due");
        let (states, index) = match state {
            Some(JobFilter::Pending) => (format!("{PENDING}, {PUBLISHED}"), by_state),
            Some(JobFilter::Dead) => (DEAD.to_string(), by_state),
            Some(JobFilter::Done) => (DONE.to_string(), in_key_order),
            None => (format!("{PENDING}, {PUBLISHED}, {DONE}, {DEAD}"), in_key_order),
        };
        let rows = limit.probe();
        let query = sql!(
            "SELECT {COLUMNS} FROM outbox JOIN ( \
                 SELECT job_id FROM outbox {index} WHERE job_id > ? AND state IN ({states}) AND destination IN (..) \
                 ORDER BY job_id LIMIT {rows} \
             ) page USING (job_id) ORDER BY job_id",
            Cursor::position::<i64>(cursor)?.unwrap_or(0)
        );
        let destinations = match destination {
            Some(one) => BTreeSet::from([one]),
            None => stored_destinations(&self.database).await?,
        };
        let rows = self.database.rows(query.among(destinations)).await?;
        Ok(Page::from_probe(rows, limit, |row: &JobRow| row.job_id.0).map(JobReport::from))
    }

    /// Those of `commits` that have a job for `destination` which is neither done nor dead.
    pub async fn unfinished(
        &self,
        destination: Destination,
        commits: BTreeSet<CommitId>,
    ) -> Result<BTreeSet<CommitId>> {
        let index = self.database.dialect().by_index("outbox_by_commit");
        let query = sql!(
            "SELECT commit_id FROM outbox {index} WHERE destination = ? AND state IN ({PENDING}, {PUBLISHED}) AND commit_id IN (..)",
            destination
        );
        Ok(self.database.tuples(query.among(commits)).await?.into_iter().collect())
    }

    /// Returns the stored jobs that hold the event, oldest first, including replays and offline notices.
    pub async fn jobs_of(&self, commit: CommitId, event: EventRef) -> Result<Vec<JobReport>> {
        let query =
            job::Entity::find().filter(job::Column::CommitId.eq(commit)).order_by_asc(job::Column::JobId);
        let jobs = query.into_model::<JobRow>().all(&self.database).await?.into_iter().map(JobReport::from);
        Ok(jobs
            .filter(|job| {
                job.events.contains(&event)
                    || event.notice().is_some_and(|notice| job.events.contains(&notice))
            })
            .collect())
    }
}

/// When the job of a webhook or a push provider was made. A replay resets its `created_at`, to give it another day before it is marked dead, but
/// its id keeps the time.
fn made_at(destination: Destination, job: JobId) -> Option<Timestamp> {
    destination.gives_up().then(|| time_of_id(job.0))
}

impl From<JobRow> for JobReport {
    fn from(row: JobRow) -> Self {
        Self {
            id: row.job_id.to_string(),
            destination: row.destination,
            state: row.state,
            // A job that cannot be decoded is dead, and says so in `last_error`.
            events: unpack_events(&row.events).unwrap_or_default(),
            attempts: row.attempts,
            last_error: row.last_error,
            lease_owner: row.lease_owner,
            due_at: row.due_at,
            created_at: made_at(row.destination, row.job_id)
                .map_or(row.created_at, |at| at.min(row.created_at)),
        }
    }
}
