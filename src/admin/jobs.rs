//! Lists the outbox's jobs, with what each carries.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    journal::{EventSummary, event_summaries},
    model::{Cursor, Error, JobId, Limit, LogPosition, Page, Result},
    outbox::{Destination, JobFilter, JobReport, JobReports},
    platform::Database,
};

const EVENTS_SHOWN: usize = 5;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// Only this job, whatever its state.
    #[param(value_type = Option<String>)]
    id: Option<JobId>,
    state: Option<JobFilter>,
    destination: Option<Destination>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, ToSchema)]
pub struct ListedJob {
    #[serde(flatten)]
    job: JobReport,
    /// The first five of its events, leaving out private ones. An offline notice shows as its message.
    carries: Vec<EventSummary>,
}

pub struct JobLister {
    pub database: Database,
    pub jobs: JobReports,
}

impl JobLister {
    pub async fn list(&self, query: JobQuery) -> Result<Page<ListedJob>> {
        let JobQuery { id, state, destination, cursor, limit } = query;
        let page = match id {
            Some(_) if state.is_some() || destination.is_some() || cursor.is_some() => {
                return Err(Error::invalid("id: not with `state`, `destination` or `cursor`"));
            }
            Some(id) => Page { items: Vec::from_iter(self.jobs.job(id).await?), next: None },
            None => self.jobs.jobs(state, destination, cursor.as_ref(), limit).await?,
        };
        let summaries = event_summaries(&self.database, page.items.iter().flat_map(shown).collect()).await?;
        Ok(page.map(|job| {
            let carries = shown(&job).filter_map(|position| summaries.get(&position).cloned()).collect();
            ListedJob { job, carries }
        }))
    }
}

fn shown(job: &JobReport) -> impl Iterator<Item = LogPosition> {
    let logged =
        job.events.iter().filter_map(|event| event.noticed_message().unwrap_or(*event).log_position());
    logged.take(EVENTS_SHOWN)
}
