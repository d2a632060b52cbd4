//! Numbers events and writes them, with a fixed number of statements however many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sea_orm::Value;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Body, Heads, Journal, Place, Timelines, amend::note_mentions, heads::micros, rows::to_json};
use crate::{
    model::{
        Addressed, ClientId, CommitId, ConversationId, ConversationKey, Error, Event, EventData, EventRef,
        EventType, File, FileFacts, FileId, Message, MessageKind, Result, Seq, StoreFailure, Timestamp, User,
        UserKey,
    },
    outbox::{Destination, Interest, Staged},
    platform::{Txn, pack, sql},
    telemetry::metric,
};

/// An event that has no number yet.
pub struct Entry<'a> {
    pub conversation: ConversationKey,
    pub conversation_id: &'a ConversationId,
    /// `None` is the system.
    pub actor: Option<&'a User>,
    /// Distinct users, whose timelines get the event.
    pub recipients: &'a [UserKey],
    pub in_channel: bool,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Message(&'a NewMessage, Links),
    Change(Change),
}

/// A message that is within every limit.
pub struct NewMessage {
    pub client_id: Option<ClientId>,
    /// Tells a repeat of the request from a different one under the same `client_id`.
    pub request_hash: Option<Vec<u8>>,
    pub body: Body,
    pub attachments: Vec<FileId>,
    pub reply_to: Option<Seq>,
    pub thread: Option<Seq>,
}

/// What a new message's references came to, under its conversation's lock.
#[derive(Default)]
pub struct Links {
    pub mentioned: Vec<UserKey>,
    pub files: Vec<FileFacts>,
    /// Of its thread, with it.
    pub thread_reply_count: Option<i64>,
}

/// Any event in a log but a new message.
pub struct Change {
    pub kind: EventType,
    pub data: Box<RawValue>,
    /// The event is visible only to those who may see this message.
    pub about: Option<Seq>,
    /// Set by a removal: this user may always see it.
    pub removed: Option<UserKey>,
}

impl Change {
    pub fn new(kind: EventType, data: &impl Serialize) -> Self {
        let data = serde_json::value::to_raw_value(data).expect("event data has only string keys");
        Self { kind, data, about: None, removed: None }
    }
}

#[must_use]
pub struct Appended {
    /// In the order of the entries.
    pub events: Arc<[Addressed]>,
    pub jobs: Staged,
}

const EVENTS: &str = "events (conversation_key, seq, type, actor_key, commit_id, created_at, message_seq, \
                      removed_key, client_id, request_hash, recipients, data, text, metadata, mentions, attachments, reply_to, thread)";

impl Journal {
    /// Writes `entries`, in order, to their conversations and their recipients' timelines, with their jobs.
    pub async fn append(&self, txn: &Txn, heads: Heads, entries: &[Entry<'_>]) -> Result<Appended> {
        if entries.is_empty() {
            return Ok(Appended { events: Arc::new([]), jobs: Staged::default() });
        }
        for kind in entries.iter().map(Entry::kind) {
            self.outbox.features().require(kind.feature_level(), kind)?;
        }
        let commit = self.outbox.next_commit_id();
        let count =
            |error: &Error| metric::UNIQUE_CONFLICTS.add(error.failure() == Some(StoreFailure::Duplicate));
        let events = write(txn, heads, entries, commit).await.inspect_err(count)?;

        let wanted = |(destination, interest): (Destination, &Interest)| {
            let is_on = destination != Destination::Search || self.settings.search.enabled;
            (is_on && events.iter().any(|addressed| interest.covers(addressed.event.kind)))
                .then_some(destination)
        };
        let destinations = Vec::from_iter(self.outbox.destinations().filter_map(wanted));
        let noticeable = events.iter().map(|addressed| &addressed.event);
        let noticeable =
            noticeable.filter(|event| event.kind == EventType::MessageCreated && !event.in_channel);
        self.outbox.stage_notices(txn, commit, noticeable.map(|event| event.id));
        // A new message is visible to all who were members at its commit, so push need not read it back.
        let copies =
            entries.iter().all(|entry| matches!(entry.content, Content::Message(..))).then(|| events.clone());
        let references = events.iter().map(|addressed| addressed.event.id).collect();
        let jobs = self.outbox.stage(txn, commit, &destinations, references, copies);
        txn.flush().await.inspect_err(count)?;
        Ok(Appended { events, jobs })
    }
}

async fn write(
    txn: &Txn,
    mut heads: Heads,
    entries: &[Entry<'_>],
    commit: CommitId,
) -> Result<Arc<[Addressed]>> {
    let users = Vec::from_iter(entries.iter().flat_map(|entry| entry.recipients).copied());
    let mut timelines = Timelines::lock(txn, users).await?;

    // Read under the locks, so that times follow the order of numbers.
    let (at, active_at) = (Timestamp::now(), micros());
    let (mut events, mut event_rows) = (Vec::new(), Vec::new());
    for (index, entry) in (0..).zip(entries) {
        let seq = heads.next_seq(entry.conversation);
        let head = heads.0.get_mut(&entry.conversation).expect("the caller locked this conversation");
        head.last_seq = seq;
        match entry.content {
            Content::Message(..) => {
                (head.last_message_seq, head.active_at) = (seq, active_at + index);
                txn.note_message(entry.conversation_id, seq);
            }
            Content::Change(ref change) if change.kind.changes_membership() => head.raise_member_version(at),
            Content::Change(_) => {}
        }
        let recipients = entry
            .recipients
            .iter()
            .map(|&user| (user, timelines.add(user, (entry.conversation, seq))))
            .collect();
        let addressed = Addressed { event: entry.numbered(seq, at), recipients, withheld: Vec::new() };
        event_rows.push(entry.row(&addressed, commit));
        events.push(addressed);
    }

    txn.insert(EVENTS, event_rows, "");
    timelines.store(txn);
    let actors = events.iter().zip(entries).map(|(addressed, entry)| (&addressed.event, entry.actor_key()));
    heads.outline(txn, actors.collect())?;
    for message in entries.iter().filter_map(Entry::recalled) {
        heads.strike_out(txn, message).await?;
    }
    let moved: BTreeSet<_> = entries.iter().map(|entry| entry.conversation).collect();
    heads.store(txn, &moved);
    link(txn, entries, &events);
    Ok(events.into())
}

/// Records mentions and replies. A batch of plain messages runs no statement here.
fn link(txn: &Txn, entries: &[Entry<'_>], events: &[Addressed]) {
    let (mut mentions, mut replies, mut roots) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (entry, addressed) in entries.iter().zip(events) {
        let Content::Message(message, links) = &entry.content else { continue };
        let EventRef { conversation, seq, .. } = addressed.event.id;
        mentions.extend(links.mentioned.iter().map(|user| ((conversation, seq), *user)));
        if let Some(root) = message.thread {
            replies.push([conversation.into(), root.into(), seq.into()]);
            roots.insert((conversation, root), (links.thread_reply_count, seq));
        }
    }
    note_mentions(txn, mentions);
    txn.insert("thread_replies (conversation_key, thread, seq)", replies, "");
    for ((conversation, root), (count, seq)) in roots {
        let update = sql!(
            "UPDATE events SET reply_count = ?, updated_seq = ? WHERE conversation_key = ? AND seq = ?",
            count,
            seq,
            conversation,
            root
        );
        txn.defer(update);
    }
}

impl Entry<'_> {
    fn kind(&self) -> EventType {
        match &self.content {
            Content::Message(..) => EventType::MessageCreated,
            Content::Change(change) => change.kind,
        }
    }

    fn actor_key(&self) -> UserKey {
        self.actor.map_or(UserKey::SYSTEM, |user| user.key)
    }

    fn recalled(&self) -> Option<Place> {
        match self.content {
            Content::Change(Change { kind: EventType::MessageRecalled, about, .. }) => {
                Some((self.conversation, about?))
            }
            _ => None,
        }
    }

    fn numbered(&self, seq: Seq, at: Timestamp) -> Event {
        let actor = self.actor.map(|user| user.id.clone());
        let data = match &self.content {
            Content::Change(change) => EventData::Stored(change.data.clone()),
            Content::Message(new, links) => {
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
                    attachments: links.files.iter().cloned().map(File).collect(),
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
        let id = EventRef { conversation: self.conversation, seq, at };
        Event {
            id,
            kind: self.kind(),
            conversation_id: self.conversation_id.clone(),
            seq: Some(seq),
            user_seq: None,
            actor,
            at,
            data,
            in_channel: self.in_channel,
        }
    }

    /// In the order of [`EVENTS`].
    fn row(&self, addressed: &Addressed, commit: CommitId) -> [Value; 18] {
        let event = &addressed.event;
        let (message, change, data, files) = match &self.content {
            Content::Message(message, links) => (
                Some(*message),
                None,
                links.thread_reply_count.map(|count| count.to_string()),
                to_json(&links.files),
            ),
            Content::Change(change) => (None, Some(change), Some(change.data.get().to_owned()), None),
        };
        [
            self.conversation.into(),
            event.id.seq.into(),
            event.kind.into(),
            self.actor_key().into(),
            commit.into(),
            event.at.into(),
            change.map_or(Some(event.id.seq), |change| change.about).into(),
            change.and_then(|change| change.removed).into(),
            message.and_then(|message| message.client_id.clone()).into(),
            message.and_then(|message| message.request_hash.clone()).into(),
            pack(addressed.recipients.iter().map(|(user, user_seq)| (user.0, user_seq.0))).into(),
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
