//! Reads the log of each channel that this replica's sessions follow, in order and once for all of them.
//!
//! Jobs and the sweep only announce how far a log has grown. The feed reads on from its own position and caches the
//! rendered events for 2 s, so announcements may be late, repeated or out of order without leaving a gap. A session
//! that is further behind than the cache reads the log itself.
//!
//! The replica that wrote a message skips the read and uses the job's cached payload, but only if that message is the
//! next one in the feed.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    fanout::PacedWaker,
    mailbox::{ConnectionId, Mailbox, RenderedEvent},
};
use crate::{
    journal::{ChannelEvent, ChannelVisibility, channel_log, channel_visibility},
    model::{
        ConversationKey, Error, Event, EventData, EventType, LARGE_FAN_OUT, Limit, Result, Seq, UrlSigner,
        UserKey,
    },
    platform::{Database, every},
};

/// How long events stay cached. A session that is further behind reads the log itself, with its current permissions.
const CACHE_TTL: Duration = Duration::from_secs(2);
const KEPT_MAX: usize = 1024;
const READS_AT_ONCE: usize = 4;
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// A channel event as one particular reader may see it.
#[derive(Clone)]
pub struct FeedItem {
    pub seq: Seq,
    pub event: RenderedEvent,
    pub leavers: Arc<[UserKey]>,
    pub is_last: bool,
}

impl From<&ChannelEvent> for FeedItem {
    fn from(ChannelEvent { seq, event, leavers, .. }: &ChannelEvent) -> Self {
        Self {
            seq: *seq,
            event: event.into(),
            leavers: leavers.as_slice().into(),
            is_last: event.kind == EventType::ConversationDissolved,
        }
    }
}

struct CachedEvent {
    item: FeedItem,
    /// Set if the event is hidden from some members: who may see it, and the placeholder that the others get.
    guard: Option<(Arc<ChannelVisibility>, RenderedEvent)>,
    read_at: Instant,
}

struct ChannelFeed {
    /// The `seq` of the last event read, which is also the last one in `kept`.
    read: Seq,
    kept: VecDeque<CachedEvent>,
    followers: HashMap<ConnectionId, Arc<Mailbox>>,
}

impl ChannelFeed {
    fn kept_after(&self, after: Seq, reader: UserKey) -> Vec<FeedItem> {
        let first = usize::try_from(self.read.0 - after.0)
            .ok()
            .and_then(|behind| self.kept.len().checked_sub(behind));
        let fresh = self
            .kept
            .range(first.unwrap_or(self.kept.len())..)
            .take_while(|kept| kept.read_at.elapsed() < CACHE_TTL);
        let for_reader = |CachedEvent { item, guard, .. }: &CachedEvent| match guard {
            Some((visibility, blank)) if !visibility.shows(item.seq, reader)? => {
                Some(FeedItem { event: blank.clone(), ..item.clone() })
            }
            _ => Some(item.clone()),
        };
        fresh.map_while(for_reader).collect()
    }

    /// Appends an event. A gap in `seq` means an import, or that the log is damaged. The cache is then emptied, so followers that are
    /// behind read the log themselves.
    fn push(&mut self, kept: CachedEvent) {
        if kept.item.seq.0 > self.read.0 + 1 {
            self.kept.clear();
        }
        self.read = kept.item.seq;
        self.kept.push_back(kept);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_MAX));
    }

    /// Drops stale events from the front only, because events are looked up by position and their `read_at` times may
    /// be out of order.
    fn trim(&mut self) {
        while self.kept.pop_front_if(|kept| kept.read_at.elapsed() >= CACHE_TTL).is_some() {}
    }
}

pub struct ChannelFeeds {
    database: Database,
    signer: UrlSigner,
    waker: Arc<PacedWaker>,
    feeds: Mutex<HashMap<ConversationKey, ChannelFeed>>,
    grown: Mutex<BTreeSet<ConversationKey>>,
    wake: Notify,
}

impl ChannelFeeds {
    pub fn new(database: Database, signer: UrlSigner, waker: Arc<PacedWaker>) -> Self {
        Self {
            database,
            signer,
            waker,
            feeds: Mutex::default(),
            grown: Mutex::default(),
            wake: Notify::new(),
        }
    }

    /// Adds a follower. An announcement made just before this call is missed, so the caller must afterwards pass the
    /// end of the log to [`ChannelFeeds::announce`].
    pub fn follow(&self, channel: ConversationKey, mailbox: &Arc<Mailbox>, sent: Seq) {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(channel).or_insert_with(|| ChannelFeed {
            read: sent,
            kept: VecDeque::new(),
            followers: HashMap::default(),
        });
        feed.followers.insert(mailbox.id(), mailbox.clone());
        if feed.read > sent {
            mailbox.mark_dirty(channel);
        }
    }

    pub fn unfollow(&self, channel: ConversationKey, mailbox: &Mailbox) {
        let mut feeds = self.feeds.lock();
        let Some(feed) = feeds.get_mut(&channel) else { return };
        feed.followers.remove(&mailbox.id());
        if feed.followers.is_empty() {
            feeds.remove(&channel);
        }
    }

    /// Announces that each channel's log has reached at least the given `seq`.
    pub fn announce(&self, ends: impl IntoIterator<Item = (ConversationKey, Seq)>) {
        let feeds = self.feeds.lock();
        for (channel, end) in ends {
            if feeds.get(&channel).is_some_and(|feed| feed.read < end) {
                self.grown.lock().insert(channel);
                self.wake.notify_one();
            }
        }
    }

    pub fn channels(&self) -> Vec<ConversationKey> {
        self.feeds.lock().keys().copied().collect()
    }

    pub fn followers(&self, channel: ConversationKey) -> Vec<Arc<Mailbox>> {
        self.feeds
            .lock()
            .get(&channel)
            .map(|feed| feed.followers.values().cloned().collect())
            .unwrap_or_default()
    }

    /// Returns the cached events that follow `after`, as `reader` may see them, and the last `seq` that the feed has
    /// read.
    pub fn after(&self, channel: ConversationKey, after: Seq, reader: UserKey) -> (Vec<FeedItem>, Seq) {
        let feeds = self.feeds.lock();
        let Some(feed) = feeds.get(&channel) else { return (Vec::new(), after) };
        (feed.kept_after(after, reader), feed.read)
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let trimmed = Mutex::new(Instant::now());
        every(Duration::ZERO, "channel feeds", stop, || async {
            stop.run_until_cancelled(timeout(CACHE_TTL, self.wake.notified())).await;
            if trimmed.lock().elapsed() >= CACHE_TTL {
                *trimmed.lock() = Instant::now();
                self.feeds.lock().values_mut().for_each(ChannelFeed::trim);
            }
            let grown = std::mem::take(&mut *self.grown.lock());
            let reads = grown.into_iter().map(|channel| self.advance(channel)).collect::<Vec<_>>();
            let outcomes: Vec<_> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).collect().await;
            if outcomes.iter().any(|outcome| outcome.as_ref().is_err_and(Error::is_outage)) {
                sleep(OUTAGE_PAUSE).await;
            }
            outcomes.into_iter().collect()
        })
        .await;
    }

    async fn advance(&self, channel: ConversationKey) -> Result<()> {
        let read = self.read_on(channel).await;
        // Read again after a full page or an outage. Any other failure waits for the next job or sweep, so that it does
        // not slow the other channels.
        if read.as_ref().map_or_else(Error::is_outage, |count| *count >= Limit::MAX.count() as usize) {
            self.announce([(channel, Seq(i64::MAX))]);
        }
        read.map(drop)
    }

    /// Reads the next page of the channel's log into its feed, and returns how far that has moved the feed.
    async fn read_on(&self, channel: ConversationKey) -> Result<usize> {
        let Some(after) = self.feeds.lock().get(&channel).map(|feed| feed.read) else { return Ok(0) };
        let read_at = Instant::now();
        let events = channel_log(&self.database, &self.signer, None, channel, after).await?;
        let Some(through) = events.last().map(|last| last.seq) else { return Ok(0) };
        let mut visibility = Arc::default();
        if events.iter().any(|event| event.is_about_earlier_message) {
            let users: BTreeSet<_> = self.followers(channel).iter().map(|mailbox| mailbox.user).collect();
            visibility = Arc::new(
                channel_visibility(&self.database, channel, after, through, Vec::from_iter(users)).await?,
            );
        }
        let keep = |event: &ChannelEvent| {
            let blank =
                || RenderedEvent::from(&Event { data: EventData::Invisible {}, ..event.event.clone() });
            CachedEvent {
                item: event.into(),
                guard: event.is_about_earlier_message.then(|| (visibility.clone(), blank())),
                read_at,
            }
        };
        let kept: Vec<_> = events.iter().map(keep).collect();
        self.keep(channel, kept, |seq, read| seq > read);
        Ok((through.0 - after.0) as usize)
    }

    /// Adds messages that this replica has just committed to the channel's feed, which saves reading them back.
    pub fn add_committed(&self, channel: ConversationKey, messages: &[(Seq, &Event)]) {
        if self.feeds.lock().contains_key(&channel) {
            let read_at = Instant::now();
            let keep = |&(seq, event): &(Seq, &Event)| {
                let item = FeedItem { seq, event: event.into(), leavers: Arc::default(), is_last: false };
                CachedEvent { item, guard: None, read_at }
            };
            self.keep(channel, messages.iter().map(keep).collect(), |seq, read| seq.0 == read.0 + 1);
        }
    }

    /// Appends each event for which `is_next(seq, feed.read)` holds, and wakes the followers.
    fn keep(&self, channel: ConversationKey, events: Vec<CachedEvent>, is_next: fn(Seq, Seq) -> bool) {
        let mut feeds = self.feeds.lock();
        let Some(feed) = feeds.get_mut(&channel) else { return };
        let before = feed.read;
        for kept in events {
            if is_next(kept.item.seq, feed.read) {
                feed.push(kept);
            }
        }
        if feed.read == before {
            return;
        }
        let followers = Vec::from_iter(feed.followers.values().cloned());
        drop(feeds);
        followers.iter().for_each(|mailbox| mailbox.mark_dirty(channel));
        let is_large = followers.len() > LARGE_FAN_OUT;
        self.waker.wake(followers, is_large);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stale_event_between_fresh_ones_is_never_skipped() {
        let old = Instant::now();
        tokio::time::advance(CACHE_TTL).await;
        let kept = [(4, old), (5, Instant::now()), (6, old), (7, Instant::now())].map(|(seq, read_at)| {
            let event = RenderedEvent { json: "{}".into(), at: 0 };
            CachedEvent {
                item: FeedItem { seq: Seq(seq), event, leavers: Arc::default(), is_last: false },
                guard: None,
                read_at,
            }
        });
        let mut feed = ChannelFeed { read: Seq(7), kept: kept.into(), followers: HashMap::default() };
        feed.trim();
        assert_eq!(feed.kept.len(), 3);
        let after = |seq| Vec::from_iter(feed.kept_after(Seq(seq), UserKey(1)).iter().map(|item| item.seq.0));
        assert_eq!([4, 5, 6].map(after), [vec![5], vec![], vec![7]]);
    }
}
