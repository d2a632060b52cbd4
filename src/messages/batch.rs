//! One transaction of sends: lock, authorise, settle duplicates, append. Each send gets its own verdict.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering},
};

use super::{Messages, Receipt, lanes::Queued, links::Referents};
use crate::{
    files::attach,
    journal::{Content, Earlier, Entry, SendKey, Wait, earlier_sends, lock_free_timelines},
    membership::{Involved, Locked, Snapshot},
    model::{Error, EventData, Result},
    outbox::Staged,
    platform::{Txn, fault_point},
};

pub(super) enum Verdict {
    Answer(Result<Receipt>),
    /// The batch was full.
    Deferred {
        rows: usize,
    },
    /// Another transaction holds its conversation, or the timeline of a member.
    Blocked,
}

/// What is known of a send before the append.
enum Plan {
    Settled(Verdict),
    /// It is answered with the message of this entry.
    Entry {
        index: usize,
        duplicate: bool,
    },
}

/// The entries that the batch has so far.
struct Planner<'a> {
    messages: &'a Messages,
    stored: HashMap<SendKey, Earlier>,
    referents: Referents,
    planned: HashMap<SendKey, (usize, &'a Queued)>,
    entries: Vec<Entry<'a>>,
    rows: usize,
}

impl Messages {
    /// The verdicts are in the order of `sends`.
    pub(super) async fn commit(&self, sends: &[&Queued], wait: Wait) -> Result<(Vec<Verdict>, Staged)> {
        fault_point!("send.before_write", or fail);
        let committed = self.database.transaction(|txn| self.write(txn, sends, wait)).await?;
        fault_point!("send.after_commit", or fail);
        Ok(committed)
    }

    async fn write(&self, txn: Txn, sends: &[&Queued], wait: Wait) -> Result<(Vec<Verdict>, Staged)> {
        let mut involved = Involved::new();
        for send in sends {
            involved.entry(send.conversation.clone()).or_default().insert(send.caller.key());
        }
        let Locked { heads, mut snapshots } = self.membership.lock(&txn, &involved, wait).await?;
        if wait == Wait::Never {
            let members =
                snapshots.values().flatten().flat_map(|snapshot| snapshot.users()).copied().collect();
            let free = lock_free_timelines(&txn, members).await?;
            for snapshot in snapshots.values_mut() {
                snapshot.take_if(|snapshot| !snapshot.users().iter().all(|user| free.contains(user)));
            }
        }

        let key = |send: &&Queued| send_key(send, snapshots.get(&send.conversation)?.as_ref()?);
        let keys: BTreeSet<_> = sends.iter().filter_map(key).collect();
        let stored = earlier_sends(&txn, keys).await?;
        let held =
            sends.iter().filter_map(|&send| Some((send, snapshots.get(&send.conversation)?.as_ref()?.key)));
        let referents = Referents::read(&txn, held.collect()).await?;

        let mut planner = Planner {
            messages: self,
            stored,
            referents,
            planned: HashMap::new(),
            entries: Vec::new(),
            rows: 0,
        };
        let mut plans = Vec::with_capacity(sends.len());
        for send in sends {
            let plan = match snapshots.get(&send.conversation) {
                None => Err(Error::ConversationNotFound),
                Some(None) => Ok(Plan::Settled(Verdict::Blocked)),
                Some(Some(snapshot)) => planner.plan(send, snapshot),
            };
            plans.push(plan.unwrap_or_else(|refusal| Plan::Settled(Verdict::Answer(Err(refusal)))));
        }

        let appended = self.journal.append(&txn, heads, &planner.entries).await?;
        appended.events.iter().for_each(|addressed| attach(&txn, &addressed.event));
        fault_point!("send.before_commit", or fail);
        let verdict = |plan| match plan {
            Plan::Settled(verdict) => verdict,
            Plan::Entry { index, duplicate } => match &appended.events[index].event.data {
                EventData::Message { message, .. } => {
                    Verdict::Answer(Ok(Receipt { message: message.clone(), duplicate }))
                }
                _ => unreachable!("every entry of a batch is a message"),
            },
        };
        Ok((plans.into_iter().map(verdict).collect(), appended.jobs))
    }
}

fn send_key(send: &Queued, snapshot: &Snapshot) -> Option<SendKey> {
    Some((send.sender_key(), snapshot.key, send.message.client_id.clone()?))
}

impl<'a> Planner<'a> {
    fn plan(&mut self, send: &'a Queued, snapshot: &'a Snapshot) -> Result<Plan> {
        let standing = snapshot.admit(&send.caller)?;
        let key = send_key(send, snapshot);
        // Before the right to post: who was silenced since must still learn that their message is stored.
        if let Some(repeat) = key.as_ref().and_then(|key| self.repeat(key, send)) {
            return repeat;
        }
        let rows = send.rows(snapshot.users().len());
        if self.rows >= self.messages.settings.database.batch_rows.get() {
            return Ok(Plan::Settled(Verdict::Deferred { rows }));
        }
        if let Some(standing) = standing {
            snapshot.check_may_post(standing)?;
            if !send.charged.load(Ordering::Relaxed) {
                self.messages
                    .membership
                    .row_budgets
                    .by_conversation
                    .spend(snapshot.key.0, snapshot.users().len().max(1))?;
                send.charged.store(true, Ordering::Relaxed);
            }
        }

        let links = self.referents.link(send, snapshot.key)?;
        let index = self.entries.len();
        self.rows += rows;
        self.planned.extend(key.map(|key| (key, (index, send))));
        self.entries.push(Entry {
            conversation: snapshot.key,
            conversation_id: &snapshot.id,
            actor: send.sender.as_ref(),
            recipients: snapshot.users(),
            in_channel: snapshot.is_channel(),
            content: Content::Message(&send.message, links),
        });
        Ok(Plan::Entry { index, duplicate: false })
    }

    /// `None` if this is the first use of the key, in the log or in this batch.
    fn repeat(&self, key: &SendKey, send: &Queued) -> Option<Result<Plan>> {
        let (first_hash, plan) = if let Some(earlier) = self.stored.get(key) {
            let receipt = Receipt { message: Arc::new(earlier.message.clone()), duplicate: true };
            (&earlier.request_hash, Plan::Settled(Verdict::Answer(Ok(receipt))))
        } else {
            let &(index, first) = self.planned.get(key)?;
            (&first.message.request_hash, Plan::Entry { index, duplicate: true })
        };
        Some(if *first_hash == send.message.request_hash {
            Ok(plan)
        } else {
            Err(Error::IdempotencyConflict)
        })
    }
}
