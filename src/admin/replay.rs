//! Runs jobs again, or rebuilds them from the log, a small transaction at a time.
//!
//! A replay only creates or revives jobs. Their consumers apply the visibility rules at the time that they run, and are
//! idempotent.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::{
    actions::{ActionLog, KeyUse},
    journal::{LoggedEvent, NextActive, imported_seq, last_seq, logged_events, next_active},
    membership::conversation_key,
    model::{
        ActionKind, ConversationId, ConversationKey, Cursor, Error, EventType, JobId, LogPosition, Result,
        Seq, Timestamp,
    },
    outbox::{
        Destination, JobFilter, Lanes, Tally, discard_jobs, last_death, requeue_events, revive_dead_jobs,
        revive_jobs,
    },
    platform::Database,
};

const IDS_MAX: usize = 1000;
const EVENTS_PER_STEP: usize = 512;
/// A request stops at whichever of these limits it reaches first, and returns a cursor to continue from.
const EVENTS_PER_REQUEST: usize = 100_000;
const TIME_PER_REQUEST: Duration = Duration::from_secs(4);
/// Events are timestamped by different replicas' clocks, so times along a log may go backwards by up to this much.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// Give `ids`; or `destination` with one of `state`, `conversation_id` and `since`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    #[schema(value_type = Option<Vec<String>>)]
    ids: Option<BTreeSet<JobId>>,
    destination: Option<Destination>,
    /// Only `dead`.
    state: Option<JobFilter>,
    conversation_id: Option<ConversationId>,
    /// Inclusive, as are the other three ends.
    from_seq: Option<Seq>,
    to_seq: Option<Seq>,
    since: Option<Timestamp>,
    /// With `state`: only the jobs that had died by then.
    until: Option<Timestamp>,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Stop after about this many events; at most, and by default, 100,000.
    #[schema(value_type = Option<usize>, minimum = 1)]
    limit: Option<NonZeroUsize>,
    cursor: Option<Cursor>,
}

#[derive(Serialize, ToSchema)]
pub struct Replayed {
    #[serde(flatten)]
    tally: Tally,
    /// If not null, repeat the request with this as its `cursor` for the rest.
    next: Option<Cursor>,
    /// The end of the selection, as given or as it is now. Pass a dry run's to the replay, which then takes in nothing
    /// that the dry run did not count. The same goes for `to_seq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to_seq: Option<Seq>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    #[schema(value_type = Vec<String>)]
    ids: BTreeSet<JobId>,
}

enum Selection {
    Jobs(BTreeSet<JobId>),
    Dead { destination: Destination, until: Timestamp },
    Range { destination: Destination, conversation: ConversationKey, after: Seq, through: Seq },
    Period { destination: Destination, since: Timestamp, until: Timestamp },
}

/// The last item that a replay has processed. This is what the replay's cursor encodes.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum ReplayPosition {
    Job(JobId),
    Event(LogPosition),
    Conversation(ConversationKey),
}

const END: Seq = Seq(i64::MAX);

pub struct Replayer {
    pub database: Database,
    pub lanes: Arc<Lanes>,
    pub actions: Arc<ActionLog>,
}

impl Replayer {
    pub async fn replay(&self, key_use: &KeyUse, request: Replay) -> Result<Replayed> {
        let dry_run = request.dry_run;
        let deadline = Instant::now() + TIME_PER_REQUEST;
        let limit = request.limit.map_or(EVENTS_PER_REQUEST, |limit| limit.get().min(EVENTS_PER_REQUEST));
        let mut asked = json!(request);
        asked.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let mut position = Cursor::position(request.cursor.as_ref())?;
        let action = key_use.action(ActionKind::Replay).in_conversation(request.conversation_id.clone());
        let selection = self.select(request).await?;
        if !dry_run {
            self.actions.commit(action).await?;
        }
        let mut tally = Tally::default();
        let outcome = loop {
            match self.step(&selection, position, EVENTS_PER_STEP.min(limit - tally.events), dry_run).await {
                Ok((more, next)) => (tally, position) = (tally + more, next),
                Err(error) => break Err(error),
            }
            if position.is_none() || tally.events >= limit || Instant::now() >= deadline {
                let (until, to_seq) = match selection {
                    Selection::Jobs(_) => (None, None),
                    Selection::Dead { until, .. } => (Some(until), None),
                    Selection::Period { since, until, .. } => ((since <= until).then_some(until), None),
                    Selection::Range { after, through, .. } => (None, (after < through).then_some(through)),
                };
                break Ok(Replayed { tally, next: position.as_ref().map(Cursor::at), until, to_seq });
            }
        };
        // Log failures too, because a replay that failed midway has already had some effect.
        let Tally { events, jobs } = tally;
        let finished = outcome.is_ok() && position.is_none();
        tracing::info!(%asked, events, jobs, finished, "replay");
        outcome
    }

    pub async fn discard(&self, key_use: &KeyUse, Discard { ids }: Discard) -> Result<Tally> {
        check_count(&ids)?;
        let tally = discard_jobs(&self.database, &ids, key_use.action(ActionKind::Discard)).await?;
        tracing::warn!(ids = %json!(ids), events = tally.events, jobs = tally.jobs, "discarded dead jobs");
        Ok(tally)
    }

    async fn select(&self, request: Replay) -> Result<Selection> {
        let Replay { ids, destination, state, conversation_id, from_seq, to_seq, since, until, .. } = request;
        let conversation = conversation_id.is_some();
        let rules = [
            (
                [ids.is_some(), state.is_some(), conversation, since.is_some()]
                    .into_iter()
                    .filter(|given| *given)
                    .count()
                    == 1,
                "give exactly one of `ids`, `state`, `conversation_id` and `since`",
            ),
            (ids.is_none() || destination.is_none(), "destination: not with `ids`"),
            (matches!(state, None | Some(JobFilter::Dead)), "state: only `dead` can be replayed"),
            (conversation || from_seq.or(to_seq).is_none(), "`from_seq` and `to_seq` need `conversation_id`"),
            (to_seq.is_none() || from_seq <= to_seq, "to_seq: must not be below `from_seq`"),
            (since.is_some() || state.is_some() || until.is_none(), "until: needs `since` or `state`"),
            (until.is_none() || since <= until, "until: must not be before `since`"),
        ];
        if let Some((_, problem)) = rules.into_iter().find(|(holds, _)| !holds) {
            return Err(Error::invalid(problem));
        }
        if let Some(ids) = ids {
            return check_count(&ids).map(|()| Selection::Jobs(ids));
        }
        let destination = destination.ok_or_else(|| Error::invalid("destination: required without `ids`"))?;
        Ok(match (conversation_id, since) {
            (Some(id), _) => {
                let conversation = conversation_key(&self.database, &id).await?;
                let after = Seq(from_seq.map_or(0, |from| from.0.max(1) - 1));
                let last = last_seq(&self.database, conversation).await?;
                Selection::Range {
                    destination,
                    conversation,
                    after,
                    through: to_seq.unwrap_or(last).min(last),
                }
            }
            (_, Some(since)) => {
                let now = Timestamp::now();
                Selection::Period { destination, since, until: until.unwrap_or(now).min(now) }
            }
            _ => {
                self.lanes.require(destination)?;
                let last =
                    last_death(&self.database, destination).await?.unwrap_or(Timestamp::from_millis(0));
                Selection::Dead { destination, until: until.unwrap_or(last).min(last) }
            }
        })
    }

    /// Processes about `count` events past `place`. Returns the position reached, or `None` at the end.
    async fn step(
        &self,
        selection: &Selection,
        position: Option<ReplayPosition>,
        count: usize,
        dry_run: bool,
    ) -> Result<(Tally, Option<ReplayPosition>)> {
        let requeue = async |destination: Destination, events: Vec<&LoggedEvent>| {
            let lane = self.lanes.require(destination)?;
            let imported_seq = match events.first() {
                Some(event) if destination != Destination::Search => {
                    imported_seq(&self.database, event.position.0).await?
                }
                _ => Seq(0),
            };
            // An imported message goes only into the search index.
            let is_imported = |event: &LoggedEvent| {
                event.kind == EventType::MessageCreated && event.position.1 <= imported_seq
            };
            let concerned = events.into_iter().filter(|event| lane.wants(event.kind) && !is_imported(event));
            let events: Vec<_> = concerned.map(|event| (event.commit, event.id())).collect();
            requeue_events(&self.database, destination, &events, dry_run).await
        };
        match *selection {
            Selection::Jobs(ref ids) => {
                Ok((revive_jobs(&self.database, &self.lanes, ids, dry_run).await?, None))
            }
            Selection::Dead { destination, until } => {
                let after = if let Some(ReplayPosition::Job(job)) = position { job } else { JobId(0) };
                let (tally, next) =
                    revive_dead_jobs(&self.database, (destination, until), after, count, dry_run).await?;
                Ok((tally, next.map(ReplayPosition::Job)))
            }
            Selection::Range { destination, conversation, after, through } => {
                let after =
                    if let Some(ReplayPosition::Event((_, seq))) = position { after.max(seq) } else { after };
                let events = logged_events(&self.database, conversation, after, through, count).await?;
                let next = events.get(count - 1).map(|last| last.position).filter(|(_, seq)| *seq < through);
                Ok((requeue(destination, events.iter().collect()).await?, next.map(ReplayPosition::Event)))
            }
            Selection::Period { destination, since, until } => {
                let Some(ReplayPosition::Event((key, after))) = position else {
                    let after = if let Some(ReplayPosition::Conversation(key)) = position {
                        key
                    } else {
                        ConversationKey(0)
                    };
                    let next = match next_active(&self.database, after, since.minus(CLOCK_SLACK)).await? {
                        NextActive::Active(key, after) => Some(ReplayPosition::Event((key, after))),
                        NextActive::Passed(key) => Some(ReplayPosition::Conversation(key)),
                        NextActive::End => None,
                    };
                    return Ok((Tally::default(), next));
                };
                let events = logged_events(&self.database, key, after, END, count).await?;
                let last = events.get(count - 1).filter(|last| last.at <= until.plus(CLOCK_SLACK));
                let next = last
                    .map_or(ReplayPosition::Conversation(key), |last| ReplayPosition::Event(last.position));
                let within = events.iter().filter(|event| (since..=until).contains(&event.at)).collect();
                Ok((requeue(destination, within).await?, Some(next)))
            }
        }
    }
}

fn check_count(ids: &BTreeSet<JobId>) -> Result<()> {
    if !(1..=IDS_MAX).contains(&ids.len()) {
        return Err(Error::invalid(format!("ids: expected 1 to {IDS_MAX}, not {}", ids.len())));
    }
    Ok(())
}
