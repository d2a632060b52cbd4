//! Decides which of a batch's sends, amendments and steps of streams become events, in the order in which they came.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    admitted::{Admitted, Verdict},
    amendments::AmendmentRules,
    links::References,
    slow_mode::SlowMode,
    streams::BatchStreams,
    write::{Action, Amend, BYTES_PER_ROW, Origin, Outcome, Post, SendReceipt, StreamStep, long_text_rows},
};
use crate::{
    config::Settings,
    journal::{EarlierSend, EventContent, Heads, NewEvent, SendKey, earlier_sends},
    membership::{RowBudgets, Snapshot},
    model::{
        CommittedEvent, ConversationKey, Error, EventData, Result, Seq, StreamPiece, UrlSigner, User, UserKey,
    },
    platform::Txn,
};

const OVERTAKEN: Error = Error::Unavailable("a later message was stored first, so this one was not");

pub struct Planner<'a> {
    pub txn: &'a Txn,
    pub settings: &'a Settings,
    pub budgets: &'a RowBudgets,
    pub rows_max: usize,
}

/// The events to append.
#[derive(Default)]
pub struct Plan<'a> {
    pub entries: Vec<NewEvent<'a>>,
    /// The sends that are answered with one of the new messages.
    receipts: Vec<PendingReceipt>,
    /// The text to signal after the commit, with the size of its group.
    pub pieces: Vec<(StreamPiece, usize)>,
}

struct PendingReceipt {
    write: usize,
    entry: usize,
    duplicate: bool,
}

/// A plan in the making, with what the database has said about the batch.
struct Planning<'a> {
    planner: Planner<'a>,
    references: References,
    slow_mode: SlowMode,
    streams: BatchStreams<'a>,
    stored: HashMap<SendKey, EarlierSend>,
    /// For each caller in each conversation, the last of their unanswered sends that the leader turns out to have stored.
    stored_by_leader: HashMap<(UserKey, ConversationKey), usize>,
    /// The entry of each send that this batch stores under a `client_id`.
    planned: HashMap<SendKey, (usize, &'a Post)>,
    /// The number that each conversation's next entry will get.
    next_seqs: HashMap<ConversationKey, Seq>,
    rows: usize,
    plan: Plan<'a>,
}

impl<'a> Planner<'a> {
    /// Sets the verdict of each send and amendment, except those that [`Plan::answer_sends`] sets after the append.
    pub async fn plan(
        self,
        signer: &UrlSigner,
        heads: &Heads,
        admitted: &'a [Admitted<'a>],
        verdicts: &mut [Verdict],
    ) -> Result<Plan<'a>> {
        let keys = BTreeSet::from_iter(admitted.iter().filter_map(send_key));
        let stored =
            earlier_sends(self.txn, signer, keys, |conversation| heads.has_expired(conversation)).await?;
        let stored_by_leader = admitted
            .iter()
            .filter(|write| write.queued.origin == Origin::Unanswered)
            .filter(|write| send_key(write).is_some_and(|key| stored.contains_key(&key)))
            .map(|write| ((write.caller().key(), write.members.key), write.index));
        let mut planning = Planning {
            references: References::read(self.txn, signer, admitted).await?,
            slow_mode: SlowMode::read(self.txn, heads, admitted).await?,
            streams: BatchStreams::read(self.txn, &self.settings.limits, admitted).await?,
            stored_by_leader: stored_by_leader.collect(),
            planner: self,
            stored,
            planned: HashMap::new(),
            next_seqs: admitted
                .iter()
                .map(|write| (write.members.key, heads.next_seq(write.members.key)))
                .collect(),
            rows: 0,
            plan: Plan::default(),
        };
        for write in admitted {
            let verdict = match write.action() {
                Action::Send(post) => planning.send(write, post),
                Action::Amend(seq, amend) => planning.amend(write, *seq, amend).await.map(Some),
                Action::Stream(seq, step) => planning.step(write, *seq, step).await.map(Some),
                Action::MarkRead(_) => continue,
            };
            match verdict {
                Ok(None) => {}
                Ok(Some(verdict)) => verdicts[write.index] = verdict,
                Err(failure @ Error::Store { .. }) => return Err(failure),
                Err(refusal) => verdicts[write.index] = Verdict::Answer(Err(refusal)),
            }
        }
        Ok(Plan { pieces: planning.streams.finish(planning.planner.txn), ..planning.plan })
    }
}

impl Plan<'_> {
    /// `events` are the appended entries.
    pub fn answer_sends(&self, events: &[Arc<CommittedEvent>], verdicts: &mut [Verdict]) {
        for &PendingReceipt { write, entry, duplicate } in &self.receipts {
            let EventData::Message { message, .. } = &events[entry].addressed.event.data else {
                unreachable!("a send's entry is a message")
            };
            let receipt = SendReceipt { message: message.clone(), duplicate };
            verdicts[write] = Verdict::Answer(Ok(Outcome::Stored(receipt)));
        }
    }
}

fn send_key(write: &Admitted<'_>) -> Option<SendKey> {
    let post = write.queued.write.post()?;
    Some((post.sender_key(), write.members.key, post.message.client_id.clone()?))
}

impl<'a> Planning<'a> {
    /// Returns `None` if the send is answered with a message of this batch.
    fn send(&mut self, write: &Admitted<'a>, post: &'a Post) -> Result<Option<Verdict>> {
        let conversation = write.members.key;
        let key = send_key(write);
        // Check for a retry before checking the right to post. A sender who has since been silenced must still learn
        // that their message was stored.
        if let Some(earlier) = key.as_ref().and_then(|key| self.stored.get(key)) {
            let receipt = SendReceipt {
                message: Arc::new(earlier.answer(&post.message.request_hash)?),
                duplicate: true,
            };
            return Ok(Some(Verdict::Answer(Ok(Outcome::Stored(receipt)))));
        }
        if let Some(&(entry, first)) = key.as_ref().and_then(|key| self.planned.get(key)) {
            if first.message.request_hash != post.message.request_hash {
                return Err(Error::IdempotencyConflict);
            }
            self.plan.receipts.push(PendingReceipt { write: write.index, entry, duplicate: true });
            return Ok(None);
        }
        let is_overtaken = write.queued.origin == Origin::Overtaken
            || self.stored_by_leader.get(&(write.caller().key(), conversation)) > Some(&write.index);
        if !is_overtaken && let Some(deferred) = self.defer_if_full(write) {
            return Ok(Some(deferred));
        }
        write.check(Snapshot::check_may_post)?;
        self.slow_mode.check(write)?;
        self.streams.check_may_open(write, post)?;
        if let Some(user) = write.caller().payer() {
            write.queued.charge_once(|| self.charge(user, write, post))?;
        }
        let mut links = self.references.resolve(write, post)?;
        if is_overtaken {
            return Err(OVERTAKEN);
        }
        links.thread_reply_count = self.references.count_reply(write, post);
        self.slow_mode.note_send(self.planner.txn, write);
        self.streams.note_send(post);

        let entry = self.plan.entries.len();
        self.planned.extend(key.map(|key| (key, (entry, post))));
        self.plan.receipts.push(PendingReceipt { write: write.index, entry, duplicate: false });
        self.add_entry(write, post.sender.as_ref(), EventContent::Message(&post.message, links));
        Ok(None)
    }

    fn charge(&self, user: UserKey, write: &Admitted<'_>, post: &Post) -> Result<()> {
        let Planner { settings, budgets, .. } = self.planner;
        if let rows @ 1.. = long_text_rows(&post.message.body, &settings.limits) {
            budgets.by_user.spend(user.0, rows)?;
        }
        // A stream pays for its end now, since nothing may refuse that.
        let events = 1 + usize::from(post.message.opens_stream());
        budgets.by_conversation.spend(write.members.key.0, events * write.timeline_entries())
    }

    async fn amend(&mut self, write: &Admitted<'a>, seq: Seq, amend: &Amend) -> Result<Verdict> {
        if let Some(deferred) = self.defer_if_full(write) {
            return Ok(deferred);
        }
        let conversation = write.members.key;
        let event_seq = self.next_seqs[&conversation];
        let (message, own_reactions) = self.references.seen.get(write.caller().key(), (conversation, seq))?;
        let Planner { txn, settings, budgets, .. } = self.planner;
        let rules = AmendmentRules { txn, settings, budgets, write, message, own_reactions };
        let Some(change) = rules.apply(amend, event_seq).await? else {
            return Ok(Verdict::Answer(Ok(Outcome::Unchanged)));
        };
        if matches!(amend, Amend::Recall) {
            self.streams.forget((conversation, seq));
        }
        self.add_entry(write, write.caller().user(), EventContent::Change(change));
        Ok(Verdict::Answer(Ok(Outcome::Changed)))
    }

    async fn step(&mut self, write: &Admitted<'a>, seq: Seq, step: &StreamStep) -> Result<Verdict> {
        if let Some(deferred) = self.defer_if_full(write) {
            return Ok(deferred);
        }
        let event_seq = self.next_seqs[&write.members.key];
        let Some((stream, end)) = self.streams.apply(self.planner.txn, write, (seq, step), event_seq).await?
        else {
            return Ok(Verdict::Answer(Ok(Outcome::Unchanged)));
        };
        match end {
            Some(change) => {
                self.rows += stream.length / BYTES_PER_ROW;
                self.add_entry(write, write.caller().user(), EventContent::Change(change));
            }
            None => self.rows += rows(write),
        }
        Ok(Verdict::Answer(Ok(Outcome::Streamed(stream))))
    }

    fn defer_if_full(&self, write: &Admitted<'_>) -> Option<Verdict> {
        (self.rows >= self.planner.rows_max).then(|| Verdict::Deferred { rows: rows(write) })
    }

    fn add_entry(&mut self, write: &Admitted<'a>, actor: Option<&'a User>, content: EventContent<'a>) {
        let members = write.members;
        self.rows += rows(write);
        self.next_seqs.entry(members.key).and_modify(|seq| seq.0 += 1);
        self.plan.entries.push(NewEvent {
            conversation: members.key,
            conversation_id: &members.id,
            actor,
            recipients: members.users(),
            in_channel: members.is_channel(),
            content,
        });
    }
}

fn rows(write: &Admitted<'_>) -> usize {
    write.queued.write.rows(write.members.users().len())
}
