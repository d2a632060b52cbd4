//! Numbers events and writes them, with a fixed number of statements however many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sea_orm::{EntityTrait, Set, Value};

use super::{
    amend::{insert_mentions, update_event},
    heads::{Heads, micros},
    new_event::{Change, EventContent, NewEvent},
};
use crate::{
    cluster::FeatureGate,
    journal::{
        rows::to_json,
        timeline::{PRIVATE, Timelines},
    },
    model::{
        AddressedEvent, CommitId, ConversationKey, Error, Event, EventData, EventRef, EventType, LogPosition,
        Message, MessageKind, Result, Seq, StoreFailure, Timestamp, UrlSigner, UserKey,
    },
    outbox::{Destination, Outbox, Staged, next_commit_id},
    platform::{Txn, pack},
    schema::{event, private_event, thread_reply},
    telemetry::metric,
};

#[must_use]
pub struct Appended {
    /// In the order of the entries.
    pub events: Arc<[AddressedEvent]>,
    pub jobs: Staged,
}

const EVENTS: &str = "events (conversation_key, seq, type, actor_key, commit_id, created_at, message_seq, \
                      removed_key, client_id, request_hash, recipients, data, text, metadata, mentions, attachments, reply_to, thread)";

pub struct Appender {
    pub outbox: Arc<Outbox>,
    pub features: Arc<FeatureGate>,
    pub signer: UrlSigner,
}

impl Appender {
    /// Appends `entries`, in order, to their conversations' logs and their recipients' timelines, and stages their
    /// outbox jobs.
    pub async fn append(&self, txn: &Txn, heads: Heads, entries: &[NewEvent<'_>]) -> Result<Appended> {
        if entries.is_empty() {
            return Ok(Appended { events: Arc::new([]), jobs: Staged::default() });
        }
        for kind in entries.iter().map(NewEvent::kind) {
            self.features.require(kind.feature_level(), kind)?;
        }
        let commit = next_commit_id();
        let count =
            |error: &Error| metric::UNIQUE_CONFLICTS.add(error.failure() == Some(StoreFailure::Duplicate));
        let events = write(txn, heads, entries, commit, &self.signer).await.inspect_err(count)?;

        let destinations = self.outbox.destinations_for(&events);
        let needs_offline_notice = events.iter().map(|addressed| &addressed.event);
        let needs_offline_notice =
            needs_offline_notice.filter(|event| event.kind == EventType::MessageCreated && !event.in_channel);
        self.outbox.stage_notices(txn, commit, needs_offline_notice.map(|event| event.id));
        // A new message is visible to everyone who was a member when it committed, so it can travel with its job in
        // memory and `push` need not read it back.
        let payloads = entries
            .iter()
            .all(|entry| matches!(entry.content, EventContent::Message(..)))
            .then(|| events.clone());
        let references = events.iter().map(|addressed| addressed.event.id).collect();
        let jobs = self.outbox.stage(txn, commit, &destinations, references, payloads);
        txn.flush().await.inspect_err(count)?;
        Ok(Appended { events, jobs })
    }

    /// Writes an event that only `user` gets. The caller has locked their timeline.
    pub fn append_private(
        &self,
        txn: &Txn,
        mut timelines: Timelines,
        user: UserKey,
        conversation: ConversationKey,
        kind: EventType,
        data: serde_json::Value,
    ) -> Result<Staged> {
        self.features.require(kind.feature_level(), kind)?;
        let at = Timestamp::now();
        let commit = next_commit_id();
        let user_seq = timelines.add(user, (conversation, PRIVATE));
        timelines.store(txn);
        txn.defer(private_event::Entity::insert(private_event::ActiveModel {
            user_key: Set(user),
            user_seq: Set(user_seq),
            conversation_key: Set(conversation),
            kind: Set(kind),
            commit_id: Set(commit),
            created_at: Set(at),
            data: Set(data.to_string()),
        }));
        let events = vec![EventRef::Private((user, user_seq), at)];
        Ok(self.outbox.stage(txn, commit, &[Destination::Push], events, None))
    }
}

async fn write(
    txn: &Txn,
    mut heads: Heads,
    entries: &[NewEvent<'_>],
    commit: CommitId,
    signer: &UrlSigner,
) -> Result<Arc<[AddressedEvent]>> {
    let users = Vec::from_iter(entries.iter().flat_map(|entry| entry.recipients).copied());
    let mut timelines = Timelines::lock(txn, users).await?;

    // Read the clock under the locks, so that timestamps follow the order of sequence numbers.
    let at = Timestamp::now();
    let active_at = micros();
    let mut events = Vec::new();
    let mut event_rows = Vec::new();
    for (index, entry) in (0..).zip(entries) {
        let seq = heads.next_seq(entry.conversation);
        let head = heads.0.get_mut(&entry.conversation).expect("the caller locked this conversation");
        head.last_seq = seq;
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
        let addressed =
            AddressedEvent { event: entry.numbered(seq, at, signer), recipients, withheld: Vec::new() };
        event_rows.push(entry.row(seq, &addressed, commit));
        events.push(addressed);
    }

    txn.defer_rows(EVENTS, event_rows, "");
    timelines.store(txn);
    let actors = events.iter().zip(entries).map(|(addressed, entry)| (&addressed.event, entry.actor_key()));
    heads.index_senders(txn, actors.collect())?;
    for message in entries.iter().filter_map(NewEvent::recalled) {
        heads.unindex_sender(txn, message).await?;
    }
    let moved: BTreeSet<_> = entries.iter().map(|entry| entry.conversation).collect();
    heads.store(txn, &moved);
    link(txn, entries, &events);
    Ok(events.into())
}

/// Records mentions and replies. A batch of plain messages runs no statement here.
fn link(txn: &Txn, entries: &[NewEvent<'_>], events: &[AddressedEvent]) {
    let mut mentions = Vec::new();
    let mut replies = Vec::new();
    let mut roots = BTreeMap::new();
    for (entry, addressed) in entries.iter().zip(events) {
        let EventContent::Message(message, links) = &entry.content else { continue };
        let Some((conversation, seq)) = addressed.event.id.log_position() else { continue };
        mentions.extend(links.mentioned.iter().map(|user| ((conversation, seq), *user)));
        if let Some(root) = message.thread {
            replies.push(thread_reply::ActiveModel {
                conversation_key: Set(conversation),
                thread: Set(root),
                seq: Set(seq),
            });
            roots.insert((conversation, root), (links.thread_reply_count, seq));
        }
    }
    insert_mentions(txn, mentions);
    txn.defer_inserts(replies, None);
    for ((conversation, root), (count, seq)) in roots {
        let counted =
            event::ActiveModel { reply_count: Set(count), updated_seq: Set(Some(seq)), ..Default::default() };
        txn.defer(update_event((conversation, root), counted));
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

    fn recalled(&self) -> Option<LogPosition> {
        match self.content {
            EventContent::Change(Change { kind: EventType::MessageRecalled, about, .. }) => {
                Some((self.conversation, about?))
            }
            _ => None,
        }
    }

    fn numbered(&self, seq: Seq, at: Timestamp, signer: &UrlSigner) -> Event {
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
                    metadata: new.body.metadata.clone(),
                    mentions: new.body.mentions.clone(),
                    attachments: links.files.iter().map(|file| signer.sign(file.clone())).collect(),
                    reply_to: new.reply_to,
                    thread: new.thread,
                    reply_count: None,
                    reactions: BTreeMap::new(),
                    my_reactions: Vec::new(),
                    pinned: false,
                    created_at: at,
                    edited_at: None,
                    recalled_at: None,
                });
                EventData::Message { message, thread_reply_count: links.thread_reply_count }
            }
        };
        let id = EventRef::Logged((self.conversation, seq), at);
        Event {
            id,
            kind: self.kind(),
            conversation_id: self.conversation_id.clone(),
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
    fn row(&self, seq: Seq, addressed: &AddressedEvent, commit: CommitId) -> [Value; 18] {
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
            message.and_then(|message| message.body.text.clone()).into(),
            message.and_then(|message| message.body.metadata.clone()).into(),
            message.and_then(|message| to_json(&message.body.mentions)).into(),
            files.into(),
            message.and_then(|message| message.reply_to).into(),
            message.and_then(|message| message.thread).into(),
        ]
    }
}
