//! Serves a timeline over plain HTTP (`/v1/sync`), with long polling. The client keeps the cursor, so there is no
//! ledger.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};
use utoipa::{IntoParams, ToSchema};

use super::{
    catch_ups::CatchUps,
    resume::{Resume, ResumeCheck},
};
use crate::{
    config::Settings,
    journal::{event_id_at, stream_positions, timeline_page},
    model::{
        ConversationId, Epoch, Error, Event, EventId, EventRef, Limit, Result, Seq, UrlSigner, UserKey,
        UserSeq,
    },
    platform::Database,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SyncRequest {
    /// Without it the answer has no items, only `head` and `epoch` to start from.
    after: Option<UserSeq>,
    /// The `id` of the event at `after`. If the timeline holds another event there, the answer is 410.
    #[param(value_type = Option<String>)]
    after_id: Option<EventId>,
    /// The epoch that `after` belongs to. It is required once the database has been restored.
    epoch: Option<Epoch>,
    /// Seconds to wait if nothing is past `after`.
    wait: Option<f64>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, ToSchema)]
pub struct SyncPage {
    items: Vec<Event>,
    has_more: bool,
    head: UserSeq,
    /// The `id` of the event at `head`. Only an answer to a request without `after` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    head_id: Option<EventRef>,
    epoch: Epoch,
    /// The `last_seq` of each channel that the caller is in.
    channels: BTreeMap<ConversationId, Seq>,
}

/// The users who have a long poll waiting, each with the highest timeline head announced during the wait.
#[derive(Default)]
pub struct Polls(Mutex<HashMap<UserKey, watch::Sender<UserSeq>>>);

impl Polls {
    pub fn wake(&self, heads: impl IntoIterator<Item = (UserKey, UserSeq)>) {
        let polls = self.0.lock();
        if polls.is_empty() {
            return;
        }
        for (user, head) in heads {
            if let Some(poll) = polls.get(&user) {
                poll.send_modify(|known| *known = head.max(*known));
            }
        }
    }

    pub fn users(&self) -> Vec<UserKey> {
        self.0.lock().keys().copied().collect()
    }

    fn watch(&self, user: UserKey, polls_max: usize) -> Result<PollWait<'_>> {
        let mut polls = self.0.lock();
        let head = polls.entry(user).or_default();
        if head.receiver_count() >= polls_max {
            return Err(Error::RateLimited {
                what: "too many long polls at once",
                retry_after: Duration::ZERO,
            });
        }
        Ok(PollWait { polls: self, user, head: Some(head.subscribe()) })
    }
}

struct PollWait<'a> {
    polls: &'a Polls,
    user: UserKey,
    head: Option<watch::Receiver<UserSeq>>,
}

impl PollWait<'_> {
    async fn passed(&mut self, after: UserSeq) {
        if let Some(head) = &mut self.head {
            let _ = head.wait_for(|head| *head > after).await;
        }
    }
}

impl Drop for PollWait<'_> {
    fn drop(&mut self) {
        let mut polls = self.polls.0.lock();
        self.head = None;
        if polls.get(&self.user).is_some_and(watch::Sender::is_closed) {
            polls.remove(&self.user);
        }
    }
}

pub struct LongPolls {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
    pub polls: Arc<Polls>,
    pub resume: Arc<ResumeCheck>,
    /// Separate from the sessions' queue, so that delivery on a socket never waits behind an HTTP request.
    pub reads: CatchUps,
}

impl LongPolls {
    /// Returns the next page of the timeline, and waits for one if asked to. `stop` ends the wait early.
    pub async fn sync(&self, user: UserKey, request: SyncRequest, stop: impl Future) -> Result<SyncPage> {
        let longest = self.settings.limits.long_poll_seconds.get();
        let wait = match request.wait.unwrap_or(0.0) {
            seconds if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(longest).min(longest),
            _ => return Err(Error::invalid("wait: expected seconds from 0")),
        };
        let SyncRequest { after, after_id, epoch, limit, .. } = request;
        let resume = Resume::new(after, after_id, epoch)?;
        let first_look = self.reads.run(user, async {
            self.resume.check_position(&self.database, user, &resume).await?;
            self.sync_now(user, after, limit).await
        });
        let Some(after) = after.filter(|_| !wait.is_zero()) else {
            return first_look.await;
        };
        // Subscribe before the first read runs, so that an event between the read and the wait is not missed.
        let mut watch = self.polls.watch(user, self.settings.limits.user_long_polls.get())?;
        let page = first_look.await?;
        if !page.items.is_empty() {
            return Ok(page);
        }
        tokio::select! { _ = stop => {}, _ = timeout(wait, watch.passed(after)) => {} }
        self.reads.run(user, self.sync_now(user, Some(after), limit)).await
    }

    async fn sync_now(&self, user: UserKey, given: Option<UserSeq>, limit: Limit) -> Result<SyncPage> {
        let position = stream_positions(&self.database, user).await?;
        let head = position.head;
        let after = given.unwrap_or(head);
        if after > head {
            return Err(Error::CursorExpired("`after` is beyond the end of the timeline"));
        }
        let events = timeline_page(&self.database, &self.signer, user, after, head, limit).await?;
        Ok(SyncPage {
            has_more: after.plus(events.len() as i64) < head,
            items: events
                .into_iter()
                .map(|(user_seq, event)| Event { user_seq: Some(user_seq), ..event })
                .collect(),
            head,
            head_id: if given.is_none() { event_id_at(&self.database, user, head).await? } else { None },
            epoch: self.resume.epoch().clone(),
            channels: position.last_seqs(),
        })
    }
}
