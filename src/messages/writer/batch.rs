//! Commits a batch of sends in one transaction: locks the conversations, authorises the senders, detects duplicates and
//! appends the messages. Each send gets its own [`Verdict`].

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering},
};

use super::{
    links::References,
    queues::{QueuedSend, SendReceipt},
};
use crate::{
    files::attach_files,
    journal::{
        Appender, EarlierSend, EventContent, LockWaiting, NewEvent, SendKey, earlier_sends,
        try_lock_timelines,
    },
    membership::{Involved, Locked, MemberCache, RowBudgets, Snapshot},
    model::{Error, EventData, Result, UrlSigner},
    outbox::Staged,
    platform::{Database, Txn, fault_point},
};

pub enum Verdict {
    Answer(Result<SendReceipt>),
    /// The batch was full, so the send waits for the next one.
    Deferred {
        rows: usize,
    },
    /// Another transaction has locked the send's conversation, or the timeline of a member.
    Blocked,
}

/// What is known of a send before the append.
enum SendPlan {
    Settled(Verdict),
    /// The send is answered with the message that `entries[index]` creates.
    NewEvent {
        index: usize,
        duplicate: bool,
    },
}

/// Decides what to do with each send, and collects the events to append.
struct Planner<'a> {
    committer: &'a Committer,
    stored: HashMap<SendKey, EarlierSend>,
    references: References,
    planned: HashMap<SendKey, (usize, &'a QueuedSend)>,
    entries: Vec<NewEvent<'a>>,
    rows: usize,
}

pub struct Committer {
    /// A handle whose transactions use the connections that are reserved for sends.
    pub database: Database,
    pub members: Arc<MemberCache>,
    pub appender: Arc<Appender>,
    pub budgets: Arc<RowBudgets>,
    pub signer: UrlSigner,
    /// A batch takes no more sends once it has this many rows.
    pub rows_max: usize,
}

impl Committer {
    /// The verdicts are in the order of `sends`.
    pub(super) async fn commit(
        &self,
        sends: &[&QueuedSend],
        wait: LockWaiting,
    ) -> Result<(Vec<Verdict>, Staged)> {
        fault_point!("send.before_write", or fail);
        let committed = self.database.transaction(|txn| self.write(txn, sends, wait)).await?;
        fault_point!("send.after_commit", or fail);
        Ok(committed)
    }

    async fn write(
        &self,
        txn: Txn,
        sends: &[&QueuedSend],
        wait: LockWaiting,
    ) -> Result<(Vec<Verdict>, Staged)> {
        let mut involved = Involved::new();
        for send in sends {
            involved.entry(send.conversation.clone()).or_default().insert(send.caller.key());
        }
        let Locked { heads, mut snapshots } = self.members.lock(&txn, &involved, wait).await?;
        if wait == LockWaiting::Never {
            let members =
                snapshots.values().flatten().flat_map(|snapshot| snapshot.users()).copied().collect();
            let free = try_lock_timelines(&txn, members).await?;
            for snapshot in snapshots.values_mut() {
                snapshot.take_if(|snapshot| !snapshot.users().iter().all(|user| free.contains(user)));
            }
        }

        let key = |send: &&QueuedSend| send_key(send, snapshots.get(&send.conversation)?.as_ref()?);
        let keys: BTreeSet<_> = sends.iter().filter_map(key).collect();
        let stored = earlier_sends(&txn, &self.signer, keys).await?;
        let held =
            sends.iter().filter_map(|&send| Some((send, snapshots.get(&send.conversation)?.as_ref()?.key)));
        let references = References::read(&txn, &self.signer, held.collect()).await?;

        let mut planner = Planner {
            committer: self,
            stored,
            references,
            planned: HashMap::new(),
            entries: Vec::new(),
            rows: 0,
        };
        let mut plans = Vec::with_capacity(sends.len());
        for send in sends {
            let plan = match snapshots.get(&send.conversation) {
                None => Err(Error::ConversationNotFound),
                Some(None) => Ok(SendPlan::Settled(Verdict::Blocked)),
                Some(Some(snapshot)) => planner.plan(send, snapshot),
            };
            plans.push(plan.unwrap_or_else(|refusal| SendPlan::Settled(Verdict::Answer(Err(refusal)))));
        }

        let appended = self.appender.append(&txn, heads, &planner.entries).await?;
        appended.events.iter().for_each(|addressed| attach_files(&txn, &addressed.event));
        fault_point!("send.before_commit", or fail);
        let verdict = |plan| match plan {
            SendPlan::Settled(verdict) => verdict,
            SendPlan::NewEvent { index, duplicate } => match &appended.events[index].event.data {
                EventData::Message { message, .. } => {
                    Verdict::Answer(Ok(SendReceipt { message: message.clone(), duplicate }))
                }
                _ => unreachable!("every entry of a batch is a message"),
            },
        };
        Ok((plans.into_iter().map(verdict).collect(), appended.jobs))
    }
}

fn send_key(send: &QueuedSend, snapshot: &Snapshot) -> Option<SendKey> {
    Some((send.sender_key(), snapshot.key, send.message.client_id.clone()?))
}

impl<'a> Planner<'a> {
    fn plan(&mut self, send: &'a QueuedSend, snapshot: &'a Snapshot) -> Result<SendPlan> {
        let standing = snapshot.admit(&send.caller)?;
        let key = send_key(send, snapshot);
        // Check for a retry before checking the right to post. A sender who has since been silenced must still learn
        // that their message was stored.
        if let Some(repeat) = key.as_ref().and_then(|key| self.repeat(key, send)) {
            return repeat;
        }
        let rows = send.rows(snapshot.users().len());
        if self.rows >= self.committer.rows_max {
            return Ok(SendPlan::Settled(Verdict::Deferred { rows }));
        }
        if let Some(standing) = standing {
            snapshot.check_may_post(standing)?;
            if !send.charged.load(Ordering::Relaxed) {
                self.committer
                    .budgets
                    .by_conversation
                    .spend(snapshot.key.0, snapshot.users().len().max(1))?;
                send.charged.store(true, Ordering::Relaxed);
            }
        }

        let links = self.references.link(send, snapshot.key)?;
        let index = self.entries.len();
        self.rows += rows;
        self.planned.extend(key.map(|key| (key, (index, send))));
        self.entries.push(NewEvent {
            conversation: snapshot.key,
            conversation_id: &snapshot.id,
            actor: send.sender.as_ref(),
            recipients: snapshot.users(),
            in_channel: snapshot.is_channel(),
            content: EventContent::Message(&send.message, links),
        });
        Ok(SendPlan::NewEvent { index, duplicate: false })
    }

    /// Plans the answer to a send whose key has already been used, in the log or in this batch. Returns `None` for a
    /// new key.
    fn repeat(&self, key: &SendKey, send: &QueuedSend) -> Option<Result<SendPlan>> {
        let (first_hash, plan) = if let Some(earlier) = self.stored.get(key) {
            let receipt = SendReceipt { message: Arc::new(earlier.message.clone()), duplicate: true };
            (&earlier.request_hash, SendPlan::Settled(Verdict::Answer(Ok(receipt))))
        } else {
            let &(index, first) = self.planned.get(key)?;
            (&first.message.request_hash, SendPlan::NewEvent { index, duplicate: true })
        };
        Some(if *first_hash == send.message.request_hash {
            Ok(plan)
        } else {
            Err(Error::IdempotencyConflict)
        })
    }
}
