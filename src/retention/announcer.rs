//! Makes expiries final and appends their `history.expired` events, for several conversations in one transaction.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sea_orm::FromQueryResult;
use tokio::time::Instant;

use crate::{
    journal::{Appender, Change, EventContent, LockWaiting, NewEvent, expire_each, expire_through},
    membership::{Involved, Locked, MemberCache},
    model::{ConversationId, ConversationKey, LogPosition, Result, Seq, Timestamp},
    outbox::Staged,
    platform::{Database, Txn, fault_point, sql},
};

const MESSAGES_PER_COMMIT: usize = 128;
/// A transaction takes no further conversation once it writes this many timeline entries.
const ENTRIES_PER_COMMIT: i64 = 64;
const SET_ASIDE_FOR: Duration = Duration::from_secs(60);

/// The columns of `conversations c` that make up an [`Audience`].
pub const AUDIENCE: &str = "c.conversation_key, c.conversation_id, \
                            CASE WHEN c.channel_since IS NULL THEN c.member_count ELSE 0 END AS timelines";

/// A conversation, and how many timeline entries an event in it writes.
#[derive(Clone, FromQueryResult)]
pub struct Audience {
    pub conversation_key: ConversationKey,
    conversation_id: ConversationId,
    timelines: i64,
}

type Conversations = BTreeMap<ConversationKey, ConversationId>;

/// Which messages have expired.
#[derive(Clone, Copy)]
pub(super) enum Expired<'a> {
    /// Those with these keys in `expiries`.
    Each(&'a [(ConversationKey, Timestamp, Seq)]),
    /// All up to each of these positions.
    Through(&'a [LogPosition]),
}

/// The conversations that one transaction announces in.
#[derive(Default)]
pub struct AnnouncementBatch {
    conversations: Conversations,
    entries: i64,
}

impl AnnouncementBatch {
    /// Returns false if the batch is full, and does not have this conversation.
    pub fn add(&mut self, audience: &Audience) -> bool {
        if !self.conversations.contains_key(&audience.conversation_key) && self.entries < ENTRIES_PER_COMMIT {
            self.conversations.insert(audience.conversation_key, audience.conversation_id.clone());
            self.entries += audience.timelines.max(2);
        }
        self.conversations.contains_key(&audience.conversation_key)
    }
}

pub struct Announcer {
    pub database: Database,
    pub members: Arc<MemberCache>,
    pub appender: Arc<Appender>,
    pub set_aside: Mutex<BTreeMap<ConversationKey, Instant>>,
}

impl Announcer {
    /// Announces some of the messages whose time to live has ended. Returns false if there were none.
    pub(super) async fn announce_ended(&self) -> Result<bool> {
        #[derive(FromQueryResult)]
        struct Due {
            #[sea_orm(nested)]
            audience: Audience,
            expires_at: Timestamp,
            seq: Seq,
        }
        let dialect = self.database.dialect();
        let (index, now) = (dialect.by_index("expiries_by_time"), dialect.now());
        let not_set_aside = self.not_set_aside();
        let due = sql!(
            "SELECT {AUDIENCE}, x.expires_at, x.seq FROM expiries x {index} \
             LEFT JOIN conversations c ON c.conversation_key = x.conversation_key \
             WHERE x.announced = 0 AND x.expires_at <= {now} {not_set_aside} ORDER BY x.expires_at LIMIT {MESSAGES_PER_COMMIT}"
        );
        let mut due: Vec<Due> = self.database.rows(due).await?;
        let mut batch = AnnouncementBatch::default();
        due.retain(|due| batch.add(&due.audience));
        if due.is_empty() {
            return Ok(false);
        }
        let keys =
            Vec::from_iter(due.iter().map(|due| (due.audience.conversation_key, due.expires_at, due.seq)));
        self.announce(&batch, Expired::Each(&keys)).await.map(|()| true)
    }

    /// Announces in the conversations of `batch`. One that is damaged is set aside, so that it holds up no other.
    pub(super) async fn announce(&self, batch: &AnnouncementBatch, expired: Expired<'_>) -> Result<()> {
        fault_point!("retention.before_announce");
        match self.commit(&batch.conversations, expired).await {
            Err(error) if !error.is_outage() => {}
            outcome => return outcome,
        }
        for (key, id) in &batch.conversations {
            match self.commit(&[(*key, id.clone())].into(), expired).await {
                Err(error) if !error.is_outage() => {
                    tracing::error!(conversation = %id, cause = error.cause(), "cannot expire a conversation's messages");
                    self.set_aside.lock().insert(*key, Instant::now());
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn commit(&self, conversations: &Conversations, expired: Expired<'_>) -> Result<()> {
        let announce = |txn: Txn| async move {
            let involved =
                Involved::from_iter(conversations.values().map(|id| (id.clone(), BTreeSet::new())));
            let mut locked = self.members.lock(&txn, &involved, LockWaiting::Briefly).await?;
            let mut changes = Vec::new();
            match expired {
                Expired::Each(keys) => {
                    let keys = || {
                        Vec::from_iter(keys.iter().copied().filter(|key| conversations.contains_key(&key.0)))
                    };
                    // Another replica may have announced some since they were read.
                    let rows = "announced + 0 = 0 AND (conversation_key, expires_at, seq) IN (..)";
                    let still = sql!("SELECT conversation_key, seq FROM expiries WHERE {rows}").among(keys());
                    let still: Vec<LogPosition> = txn.tuples(still).await?;
                    txn.defer(sql!("UPDATE expiries SET announced = 1 WHERE {rows}").among(keys()));
                    changes = expire_each(&txn, &mut locked.heads, still).await?;
                }
                Expired::Through(ends) => {
                    for &end in ends {
                        if conversations.contains_key(&end.0) {
                            changes.extend(
                                expire_through(&txn, end, false).await?.map(|change| (end.0, change)),
                            );
                        }
                    }
                }
            }
            self.append(&txn, locked, conversations, changes).await
        };
        let jobs = self.database.transaction(announce).await?;
        fault_point!("retention.after_announce");
        self.appender.outbox.hand_over(jobs);
        Ok(())
    }

    /// The SQL condition that leaves out the conversations that failed a short while ago.
    fn not_set_aside(&self) -> String {
        let mut set_aside = self.set_aside.lock();
        set_aside.retain(|_, since| since.elapsed() < SET_ASIDE_FOR);
        let keys = Vec::from_iter(set_aside.keys().map(|key| key.0.to_string()));
        if keys.is_empty() {
            String::new()
        } else {
            format!("AND x.conversation_key + 0 NOT IN ({})", keys.join(", "))
        }
    }

    /// A dissolved conversation gets no event, since its log has ended.
    async fn append(
        &self,
        txn: &Txn,
        Locked { heads, snapshots }: Locked,
        conversations: &Conversations,
        changes: Vec<(ConversationKey, Change)>,
    ) -> Result<Staged> {
        let entry = |(conversation, change)| {
            let members = snapshots.get(&conversations[&conversation])?.as_ref()?;
            (!members.is_dissolved()).then(|| NewEvent {
                conversation,
                conversation_id: &members.id,
                actor: None,
                recipients: members.users(),
                in_channel: members.is_channel(),
                content: EventContent::Change(change),
            })
        };
        let entries = Vec::from_iter(changes.into_iter().filter_map(entry));
        Ok(self.appender.append(txn, heads, &entries).await?.jobs)
    }
}
