//! Writes imported messages into a log, with their own times and with no timeline entries.
//!
//! A `history.imported` event comes before each batch and names its last `seq`. So whoever follows the log can pass over
//! the batch without reading it.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{Set, Value, sea_query::Expr};
use serde_json::json;

use super::{
    amend::update_event,
    append::Appender,
    heads::{Heads, LockWaiting},
    new_event::{Change, EventContent, MessageBody, NewEvent},
    senders::NOBODY,
};
use crate::{
    journal::{forwards::note_forward, imports::source_hash, rows::to_json},
    model::{
        ClientId, CommitId, ConversationId, ConversationKey, Emoji, EventRef, EventType, FileFacts,
        ForwardedFrom, Result, Seq, StreamState, TimelinePosition, Timestamp, UserKey,
    },
    outbox::{Staged, next_commit_id},
    platform::{Txn, pack, sql},
    schema::event,
};

const EVENTS: &str = "events (conversation_key, seq, type, actor_key, commit_id, created_at, message_seq, client_id, \
                      recipients, data, text, metadata, mentions, attachments, reply_to, thread, reactions, pinned, \
                      updated_seq, edited_at, recalled_at, expires_at, silent, forwarded_from, stream_state)";

/// A message whose references have been resolved under its conversation's lock.
pub struct ImportedMessage<'a> {
    pub seq: Seq,
    pub client_id: &'a ClientId,
    pub sender: UserKey,
    pub body: &'a MessageBody,
    pub stream: Option<StreamState>,
    pub files: Vec<FileFacts>,
    /// With the key of its `sender`.
    pub forwarded_from: Option<(&'a ForwardedFrom, Option<UserKey>)>,
    pub reply_to: Option<Seq>,
    /// Its thread's root, and the number of replies with this one.
    pub thread: Option<(Seq, i64)>,
    pub reactions: BTreeMap<&'a Emoji, BTreeSet<UserKey>>,
    pub pinned: bool,
    pub created_at: Timestamp,
    pub edited_at: Option<Timestamp>,
    pub recalled_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

/// The conversation that a batch goes into.
pub struct ImportTarget<'a> {
    pub conversation: ConversationKey,
    pub id: &'a ConversationId,
    /// The users whose timelines get `history.imported`.
    pub recipients: &'a [UserKey],
    pub in_channel: bool,
}

impl Heads {
    /// The number that the first message of an import will get.
    pub fn first_imported_seq(&self, key: ConversationKey) -> Seq {
        Seq(self.next_seq(key).0 + 1)
    }
}

impl Appender {
    /// `messages` must be numbered from [`Heads::first_imported_seq`], and be oldest first.
    pub async fn import(
        &self,
        txn: &Txn,
        heads: Heads,
        ImportTarget { conversation, id, recipients, in_channel }: ImportTarget<'_>,
        messages: &[ImportedMessage<'_>],
    ) -> Result<Staged> {
        let Some(last) = messages.last() else { return Ok(Staged::default()) };
        let announcement = NewEvent {
            conversation,
            conversation_id: id,
            actor: None,
            recipients,
            in_channel,
            content: EventContent::Change(Change::new(
                EventType::HistoryImported,
                &json!({"through_seq": last.seq}),
            )),
        };
        let mut jobs = self.append(txn, heads, &[announcement]).await?.jobs;

        let mut heads = Heads::lock(txn, [conversation], LockWaiting::Briefly).await?;
        let head = heads.0.get_mut(&conversation).expect("the caller locked this conversation");
        (head.last_seq, head.last_message_seq) = (last.seq, last.seq);
        head.active_at = last.created_at.millis() * 1000;
        // With no sender in the index, they are unread for nobody.
        heads.index_senders(txn, messages.iter().map(|message| ((conversation, message.seq), NOBODY)))?;
        heads.store(txn, &[conversation].into());
        txn.defer(sql!(
            "UPDATE conversations SET imported_seq = ? WHERE conversation_key = ?",
            last.seq,
            conversation
        ));
        let commit = next_commit_id();
        txn.defer_rows(EVENTS, messages.iter().map(|message| message.row(conversation, commit)), "");
        link(txn, conversation, messages);
        messages.iter().for_each(|message| txn.note_message(id, message.seq));
        let events = messages.iter().map(|one| EventRef::Logged((conversation, one.seq), one.created_at));
        self.outbox.stage_indexing(txn, commit, events.collect(), &mut jobs);
        Ok(jobs)
    }
}

/// Writes the rows that lead to the messages. It leaves out `mentions`, which serves only what is unread.
fn link(txn: &Txn, key: ConversationKey, messages: &[ImportedMessage<'_>]) {
    let (mut sources, mut replies, mut reactions) = (Vec::new(), Vec::new(), Vec::new());
    let (mut pins, mut expiries, mut roots) = (Vec::new(), Vec::new(), BTreeMap::new());
    for message @ &ImportedMessage { seq, created_at, .. } in messages {
        sources.push([key.into(), source_hash(message.client_id).into(), seq.into()]);
        if let Some((root, count)) = message.thread {
            replies.push([key.into(), root.into(), seq.into()]);
            roots.insert(root, (count, seq));
        }
        for (&emoji, users) in &message.reactions {
            let row = |&user: &UserKey| {
                [key.into(), seq.into(), user.into(), emoji.clone().into(), created_at.into()]
            };
            reactions.extend(users.iter().map(row));
        }
        if let Some((_, Some(author))) = message.forwarded_from {
            note_forward(txn, author, (key, seq));
        }
        pins.extend(message.pinned.then(|| [key.into(), seq.into(), created_at.into()]));
        expiries.extend(message.expires_at.map(|at| [key.into(), at.into(), seq.into(), false.into()]));
    }
    txn.defer_rows("imported_messages (conversation_key, source_hash, seq)", sources, "");
    txn.defer_rows("thread_replies (conversation_key, thread, seq)", replies, "");
    txn.defer_rows("reactions (conversation_key, seq, user_key, emoji, created_at)", reactions, "");
    txn.defer_rows("pins (conversation_key, seq, created_at)", pins, "");
    txn.defer_rows("expiries (conversation_key, expires_at, seq, announced)", expiries, "");
    for (root, (count, seq)) in roots {
        let counted = event::ActiveModel { reply_count: Set(Some(count)), ..Default::default() };
        txn.defer(update_event((key, root), counted).col_expr(event::Column::UpdatedSeq, Expr::value(seq)));
    }
}

impl ImportedMessage<'_> {
    /// Returns the column values, in the order of [`EVENTS`].
    fn row(&self, conversation: ConversationKey, commit: CommitId) -> [Value; 25] {
        let counts = BTreeMap::from_iter(self.reactions.iter().map(|(emoji, users)| (emoji, users.len())));
        [
            conversation.into(),
            self.seq.into(),
            EventType::MessageCreated.into(),
            self.sender.into(),
            commit.into(),
            self.created_at.into(),
            self.seq.into(),
            self.client_id.clone().into(),
            pack::<TimelinePosition>([]).into(),
            self.thread.map(|(_, count)| count.to_string()).into(),
            self.body.text.clone().into(),
            self.body.metadata.clone().into(),
            to_json(&self.body.mentions).into(),
            to_json(&self.files).into(),
            self.reply_to.into(),
            self.thread.map(|(root, _)| root).into(),
            to_json(&counts).into(),
            self.pinned.then_some(true).into(),
            // Retention looks for reactions only where this is set.
            (!counts.is_empty()).then_some(self.seq).into(),
            self.edited_at.into(),
            self.recalled_at.into(),
            self.expires_at.into(),
            true.into(),
            self.forwarded_from.and_then(|(from, _)| to_json(from)).into(),
            self.stream.into(),
        ]
    }
}
