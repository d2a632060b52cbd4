//! Numbers events and writes them, with a fixed number of statements however many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use sea_orm::{Set, Value, sea_query::Expr};

use super::{
    amend::{insert_mentions, update_event},
    heads::{Heads, micros},
    new_event::{Audible, Change, EventContent, NewEvent},
    private::{PrivateEvent, write_private},
    senders::NOBODY,
};
use crate::{
    cluster::{FeatureGate, NOTIFICATIONS},
    journal::{
        forwards::note_forward,
        rows::to_json,
        streams::{OpenStream, store_streams},
        timeline::Timelines,
    },
    model::{
        AddressedEvent, CommitId, CommittedEvent, Error, Event, EventData, EventRef, EventType, LogPosition,
        Message, MessageKind, Result, Seq, StoreFailure, Stream, Timestamp, UrlSigner, UserKey,
    },
    outbox::{Outbox, Staged, next_commit_id},
    platform::{Txn, pack},
    schema::{event, thread_reply},
    telemetry::metric,
};

#[must_use]
#[derive(Default)]
pub struct Appended {
    /// The logged events, in the order of the entries.
    pub events: Vec<Arc<CommittedEvent>>,
    pub jobs: Staged,
}

const EVENTS: &str = "events (conversation_key, seq, type, actor_key, commit_id, created_at, message_seq, \
                      removed_key, client_id, request_hash, recipients, data, text, metadata, mentions, attachments, reply_to, thread, \
                      expires_at, silent, forwarded_from, stream_state)";

pub struct Appender {
    pub outbox: Arc<Outbox>,
    pub features: Arc<FeatureGate>,
    pub signer: UrlSigner,
    /// `retention.message_seconds`, if it is set.
    pub message_lifetime: Option<Duration>,
}

impl Appender {
    /// Locks the recipients' timelines, and appends `entries` as [`Appender::append_locked`] does.
    pub async fn append(&self, txn: &Txn, heads: Heads, entries: &[NewEvent<'_>]) -> Result<Appended> {
        let users = Vec::from_iter(entries.iter().flat_map(|entry| entry.recipients).copied());
        self.append_locked(txn, heads, Timelines::lock(txn, users).await?, &[], entries).await
    }

    /// Appends the `private` events to their users' timelines. Then it appends `entries`, in order, to their
    /// conversations' logs and their recipients' timelines. Last, it stages the outbox jobs of them all.
    pub async fn append_locked(
        &self,
        txn: &Txn,
        heads: Heads,
        mut timelines: Timelines,
        private: &[PrivateEvent<'_>],
        entries: &[NewEvent<'_>],
    ) -> Result<Appended> {
        if private.is_empty() && entries.is_empty() {
            return Ok(Appended::default());
        }
        for kind in private.iter().map(|event| event.kind).chain(entries.iter().map(NewEvent::kind)) {
            self.features.require(kind.feature_level(), kind)?;
        }
        let commit = next_commit_id();
        let count =
            |error: &Error| metric::UNIQUE_CONFLICTS.add(error.failure() == Some(StoreFailure::Duplicate));
        let private = write_private(txn, &mut timelines, private, commit);
        let events = write(txn, heads, timelines, entries, commit, self).await.inspect_err(count)?;

        let audible = entries.iter().zip(&events).filter_map(|(entry, committed)| {
            Some((entry.audible(committed.addressed.event.id)?, entry.in_channel))
        });
        let in_timelines = audible.clone().filter(|(_, in_channel)| !in_channel);
        self.outbox.stage_notices(txn, commit, in_timelines.map(|(one, _)| one.message));
        if self.features.level() >= NOTIFICATIONS {
            let notable = audible.filter(|(one, in_channel)| !in_channel || one.has_mentions);
            self.outbox.stage_notifications(txn, commit, notable.map(|(one, _)| one.message), &private);
        }
        let jobs = self.outbox.stage(txn, commit, &[&events[..], &private].concat());
        txn.flush().await.inspect_err(count)?;
        Ok(Appended { events, jobs })
    }
}

async fn write(
    txn: &Txn,
    mut heads: Heads,
    mut timelines: Timelines,
    entries: &[NewEvent<'_>],
    commit: CommitId,
    Appender { signer, message_lifetime, .. }: &Appender,
) -> Result<Vec<Arc<CommittedEvent>>> {
    // Read the clock under the locks, so that timestamps follow the order of sequence numbers.
    let at = Timestamp::now();
    let active_at = micros();
    let mut events = Vec::new();
    let mut event_rows = Vec::new();
    let mut expiries = Vec::new();
    for (index, entry) in (0..).zip(entries) {
        let seq = heads.next_seq(entry.conversation);
        let head = heads.0.get_mut(&entry.conversation).expect("the caller locked this conversation");
        head.last_seq = seq;
        let ttl = head.message_ttl_seconds.filter(|_| matches!(entry.content, EventContent::Message(..)));
        let own_expiry = ttl.map(|seconds| at.plus(Duration::from_secs(seconds.unsigned_abs())));
        expiries.extend(
            own_expiry.map(|expiry| [entry.conversation.into(), expiry.into(), seq.into(), false.into()]),
        );
        let expires_at =
            own_expiry.into_iter().chain(message_lifetime.map(|lifetime| at.plus(lifetime))).min();
        match entry.content {
            EventContent::Message(..) => {
                (head.last_message_seq, head.active_at) = (seq, active_at + index);
                txn.note_message(entry.conversation_id, seq);
            }
            EventContent::Change(ref change) if change.kind.changes_membership() => {
                head.raise_member_version(at)
            }
            EventContent::Change(_) => {}
        }
        let recipients = entry
            .recipients
            .iter()
            .map(|&user| (user, timelines.add(user, (entry.conversation, seq))))
            .collect();
        let addressed = AddressedEvent {
            event: entry.numbered(seq, at, expires_at, signer),
            recipients,
            withheld: Vec::new(),
        };
        event_rows.push(entry.row(seq, &addressed, commit, own_expiry));
        events.push(Arc::new(CommittedEvent { addressed, actor: entry.actor_key() }));
    }

    txn.defer_rows(EVENTS, event_rows, "");
    txn.defer_rows("expiries (conversation_key, expires_at, seq, announced)", expiries, "");
    timelines.store(txn);
    let senders = events.iter().filter_map(|committed| {
        let Event { id, kind, .. } = &committed.addressed.event;
        Some((
            id.log_position()?,
            if *kind == EventType::MessageCreated { committed.actor.0 } else { NOBODY },
        ))
    });
    heads.index_senders(txn, senders)?;
    heads.unindex_senders(txn, entries.iter().filter_map(NewEvent::recalled).collect()).await?;
    let moved: BTreeSet<_> = entries.iter().map(|entry| entry.conversation).collect();
    heads.store(txn, &moved);
    link(txn, entries, &events);
    Ok(events)
}

/// Records mentions, replies, forwarded copies and new streams. A batch of plain messages runs no statement here.
fn link(txn: &Txn, entries: &[NewEvent<'_>], events: &[Arc<CommittedEvent>]) {
    let mut mentions = Vec::new();
    let mut replies = Vec::new();
    let mut roots = BTreeMap::new();
    let mut streams = Vec::new();
    for (entry, committed) in entries.iter().zip(events) {
        let EventContent::Message(message, links) = &entry.content else { continue };
        let Some((conversation, seq)) = committed.addressed.event.id.log_position() else { continue };
        mentions.extend(links.mentioned.iter().map(|user| ((conversation, seq), *user)));
        links.first_author.into_iter().for_each(|author| note_forward(txn, author, (conversation, seq)));
        if message.opens_stream() {
            let (text, at) = (message.body.text.clone().unwrap_or_default(), committed.addressed.event.at);
            streams.push(OpenStream::new((conversation, seq), committed.actor, links.by_system, text, at));
        }
        if let Some(root) = message.thread {
            replies.push(thread_reply::ActiveModel {
                conversation_key: Set(conversation),
                thread: Set(root),
                seq: Set(seq),
            });
            roots.extend(links.thread_reply_count.map(|count| ((conversation, root), (count, seq))));
        }
    }
    insert_mentions(txn, mentions);
    store_streams(txn, streams);
    txn.defer_inserts(replies, None);
    for ((conversation, root), (count, seq)) in roots {
        // The same batch may have changed the root after this reply.
        let latest = format!("{}(COALESCE(updated_seq, 0), ?)", txn.dialect().greatest());
        let counted = event::ActiveModel { reply_count: Set(Some(count)), ..Default::default() };
        let update = update_event((conversation, root), counted);
        txn.defer(update.col_expr(event::Column::UpdatedSeq, Expr::cust_with_values(latest, [seq])));
    }
}

impl NewEvent<'_> {
    fn kind(&self) -> EventType {
        match &self.content {
            EventContent::Message(..) => EventType::MessageCreated,
            EventContent::Change(change) => change.kind,
        }
    }

    fn actor_key(&self) -> UserKey {
        self.actor.map_or(UserKey::SYSTEM, |user| user.key)
    }

    /// A stream is audible when it ends, so that it is announced once and with its whole text.
    fn audible(&self, id: EventRef) -> Option<Audible> {
        match &self.content {
            EventContent::Message(message, _) if message.silent || message.opens_stream() => None,
            EventContent::Message(message, _) => {
                Some(Audible { message: id, has_mentions: !message.body.mentions.is_empty() })
            }
            EventContent::Change(change) => change.audible,
        }
    }

    fn recalled(&self) -> Option<LogPosition> {
        match self.content {
            EventContent::Change(Change { kind: EventType::MessageRecalled, about, .. }) => {
                Some((self.conversation, about?))
            }
            _ => None,
        }
    }

    fn numbered(&self, seq: Seq, at: Timestamp, expires_at: Option<Timestamp>, signer: &UrlSigner) -> Event {
        let actor = self.actor.map(|user| user.id.clone());
        let data = match &self.content {
            EventContent::Change(change) => EventData::Stored(change.data.clone()),
            EventContent::Message(new, links) => {
                let message = Arc::new(Message {
                    conversation_id: self.conversation_id.clone(),
                    seq,
                    updated_seq: seq,
                    kind: MessageKind::sent_by(actor.as_ref()),
                    sender: actor.clone(),
                    client_id: new.client_id.clone(),
                    text: new.body.text.clone(),
                    stream: new.stream.map(|state| Stream::new(state, new.body.text.as_deref())),
                    metadata: new.body.metadata.clone(),
                    mentions: new.body.mentions.clone(),
                    attachments: links.files.iter().map(|file| signer.sign(file.clone())).collect(),
                    forwarded_from: new.forwarded_from.clone(),
                    reply_to: new.reply_to,
                    thread: new.thread,
                    reply_count: None,
                    reactions: BTreeMap::new(),
                    my_reactions: Vec::new(),
                    pinned: false,
                    created_at: at,
                    edited_at: None,
                    recalled_at: None,
                    purged: false,
                    expires_at,
                });
                EventData::Message { message, thread_reply_count: links.thread_reply_count }
            }
        };
        let id = EventRef::Logged((self.conversation, seq), at);
        Event {
            id,
            kind: self.kind(),
            conversation_id: Some(self.conversation_id.clone()),
            seq: Some(seq),
            user_seq: None,
            actor,
            at,
            data,
            conversation: self.conversation,
            in_channel: self.in_channel,
        }
    }

    /// Returns the event's column values, in the order of [`EVENTS`].
    fn row(
        &self,
        seq: Seq,
        addressed: &AddressedEvent,
        commit: CommitId,
        expires_at: Option<Timestamp>,
    ) -> [Value; 22] {
        let event = &addressed.event;
        let (message, change, data, files) = match &self.content {
            EventContent::Message(message, links) => (
                Some(*message),
                None,
                links.thread_reply_count.map(|count| count.to_string()),
                to_json(&links.files),
            ),
            EventContent::Change(change) => (None, Some(change), Some(change.data.get().to_owned()), None),
        };
        [
            self.conversation.into(),
            seq.into(),
            event.kind.into(),
            self.actor_key().into(),
            commit.into(),
            event.at.into(),
            change.map_or(Some(seq), |change| change.about).into(),
            change.and_then(|change| change.removed).into(),
            message.and_then(|message| message.client_id.clone()).into(),
            message.and_then(|message| message.request_hash.clone()).into(),
            pack(&addressed.recipients).into(),
            data.into(),
            message
                .filter(|message| !message.opens_stream())
                .and_then(|message| message.body.text.clone())
                .into(),
            message.and_then(|message| message.body.metadata.clone()).into(),
            message.and_then(|message| to_json(&message.body.mentions)).into(),
            files.into(),
            message.and_then(|message| message.reply_to).into(),
            message.and_then(|message| message.thread).into(),
            expires_at.into(),
            message.and_then(|message| message.silent.then_some(true)).into(),
            message.and_then(|message| to_json(message.forwarded_from.as_ref()?)).into(),
            message.and_then(|message| message.stream).into(),
        ]
    }
}
