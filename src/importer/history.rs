//! Imports one conversation's staged messages, oldest first.

mod batch;
mod files;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use self::{
    batch::{Attachment, Batch, OutgoingMessage},
    files::FileImport,
};
use super::{
    archive::Archive,
    conversations::Target,
    fit::{fit_message, split_text, text_bytes},
    ids::{message_id, part_id},
    report::{Problem, Report},
    server::Server,
    stage::{Order, Stage, StagedMessage, users_in},
    users::Users,
};
use crate::{
    config::Limits,
    messages::MessageStatus,
    model::{ClientId, ForwardedFrom, MessageRecord, Timestamp},
};

/// The messages that an earlier run imported, among those that a page names.
type Known = BTreeMap<String, MessageStatus>;

pub struct HistoryImport<'a, 'b> {
    pub server: &'a Server,
    pub stage: &'a Stage,
    pub archive: &'a mut Archive,
    pub users: &'a mut Users<'b>,
    pub report: &'a mut Report,
    pub target: &'a Target,
    /// The conversation's key in the stage.
    pub key: i64,
    /// The time for a message that has none and is the first.
    pub start: Timestamp,
}

/// What the conversation holds, including what is waiting in the batch.
struct State {
    newest_at: Option<Timestamp>,
    pins: i64,
    batch: Batch,
}

impl HistoryImport<'_, '_> {
    /// `done` is told the number of messages in each page.
    pub async fn run(&mut self, mut done: impl FnMut(usize)) -> Result<()> {
        let earlier = self.target.earlier.as_ref();
        let mut state = State {
            newest_at: earlier.and_then(|status| status.newest_at),
            pins: earlier.map_or(0, |status| status.pins),
            batch: Batch::new(self.target),
        };
        let has_history = state.newest_at.is_some();
        let mut after = Order::START;
        loop {
            let mut page = self.stage.messages_after(self.key, after, self.server.batch_size())?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.order;
            done(page.len());
            let known = if has_history { self.known(&page).await? } else { Known::new() };
            let limits = &self.server.limits;
            let is_there = |message: &mut StagedMessage| {
                known.contains_key(last_part_id(&message.record, limits).as_ref())
            };
            for message in Vec::from_iter(page.extract_if(.., is_there)) {
                self.report.messages.skipped += 1;
                self.follow_changes(&message, &known).await?;
            }
            if !state.batch.is_closed {
                let named = page.iter().flat_map(|message| users_in(&message.record));
                self.users.prepare(named, &self.target.tenant, self.report).await?;
            }
            for message in page {
                self.add(message, &known, &mut state).await?;
            }
            state.batch.send(self.server, self.stage, self.report).await?;
        }
    }

    async fn known(&self, page: &[StagedMessage]) -> Result<Known> {
        let records = page.iter().map(|message| &message.record);
        let named =
            records.flat_map(|record| [Some(&record.id), record.thread.as_ref(), record.reply_to.as_ref()]);
        let last_parts = page.iter().map(|message| last_part_id(&message.record, &self.server.limits));
        let ids =
            Vec::from_iter(BTreeSet::from_iter(named.flatten().map(|id| message_id(id)).chain(last_parts)));
        Ok(self.server.status(&self.target.id, &ids).await?.map(|status| status.messages).unwrap_or_default())
    }

    /// Recalls a message that the source has deleted since it was imported, with any further parts of it.
    async fn follow_changes(
        &mut self,
        StagedMessage { record, place, .. }: &StagedMessage,
        known: &Known,
    ) -> Result<()> {
        let id = message_id(&record.id);
        let Some(stored) = known.get(id.as_ref()).filter(|stored| !stored.is_recalled) else { return Ok(()) };
        if record.recalled_at.is_none() {
            if record.edited_at > stored.edited_at {
                self.report.note(Problem::EditedSince, place, "");
            }
            return Ok(());
        }
        let mut seqs = vec![stored.seq];
        loop {
            let part = part_id(&id, seqs.len() + 1);
            let status = self.server.status(&self.target.id, std::slice::from_ref(&part)).await?;
            let Some(seq) = status.and_then(|status| Some(status.messages.get(part.as_ref())?.seq)) else {
                break;
            };
            seqs.push(seq);
        }
        // The first part goes last, since it is the one that a later run looks at.
        for seq in seqs.into_iter().rev() {
            let path = ["conversations", self.target.id.as_ref(), "messages", &seq.0.to_string()];
            if let Err(refusal) = self.server.write(Method::DELETE, &path, &json!({})).await? {
                self.report.note(Problem::Refused, place, refusal);
                return Ok(());
            }
        }
        self.report.note(Problem::DeletedSince, place, "");
        Ok(())
    }

    async fn add(&mut self, message: StagedMessage, known: &Known, state: &mut State) -> Result<()> {
        let StagedMessage { order, place, mut record } = message;
        if record.recalled_at.is_some() {
            (record.text, record.metadata, record.mentions, record.files, record.stream) = Default::default();
        }
        fit_message(&mut record, &self.server.limits, &place, self.report);
        if let Some(problem) = self.obstacle(&record, state) {
            self.report.note(problem, &place, "");
            return self.stage.remove_message(order.row);
        }
        let mut first = self.describe(&record, order, &place, known, state)?;
        let part_bytes = text_bytes(&record, &self.server.limits);
        let mut files =
            FileImport { server: self.server, archive: self.archive, report: self.report, place: &place };
        let (text, attachments) = files.run(&self.target.id, record.text, record.files).await?;

        let limits = &self.server.limits;
        let mut texts = split_text(&text, part_bytes).into_iter().map(str::to_owned);
        let mut groups = attachments.chunks(limits.attachments.get()).map(<[Attachment]>::to_vec);
        (first.text, first.attachments) = (texts.next(), groups.next().unwrap_or_default());
        let mut parts = vec![first];
        while let (text, attachments @ Some(_)) | (text @ Some(_), attachments) =
            (texts.next(), groups.next())
        {
            parts.push(parts[0].continued(parts.len() + 1, text, attachments.unwrap_or_default()));
        }
        if parts.len() > 1 {
            self.report.note(Problem::Split, &place, format!("{} parts", parts.len()));
        }
        state.batch.push(order, place, parts, self.server, self.stage, self.report).await
    }

    fn obstacle(&self, record: &MessageRecord, state: &State) -> Option<Problem> {
        let has_content = record.text.as_ref().is_some_and(|text| !text.is_empty())
            || record.stream.is_some()
            || record.metadata.is_some()
            || !record.files.is_empty();
        let is_erased = |sender: &String| self.users.get(sender, &self.target.tenant).is_none();
        let aged_at = self
            .server
            .message_lifetime
            .map(|lifetime| record.created_at.unwrap_or(self.start).plus(lifetime));
        let obstacles = [
            (state.batch.is_closed, Problem::LiveConversation),
            (record.sender.iter().chain(&record.forwarded_sender).any(is_erased), Problem::ErasedUser),
            (record.expires_at.into_iter().chain(aged_at).any(|at| at <= Timestamp::now()), Problem::Expired),
            (!has_content && record.recalled_at.is_none(), Problem::Empty),
        ];
        obstacles.into_iter().find_map(|(holds, problem)| holds.then_some(problem))
    }

    /// Returns the message without its text and its files.
    fn describe(
        &mut self,
        record: &MessageRecord,
        order: Order,
        place: &str,
        known: &Known,
        state: &mut State,
    ) -> Result<OutgoingMessage> {
        let own_time = record.created_at.unwrap_or(self.start);
        let created_at =
            *state.newest_at.insert(state.newest_at.map_or(own_time, |newest| newest.max(own_time)));
        if record.created_at.is_some_and(|own| own < created_at) {
            self.report.note(Problem::Late, place, format!("it is from {own_time}"));
        }
        let pinned = record.pinned && state.pins < self.server.limits.pins.signed();
        state.pins += i64::from(pinned);
        if pinned != record.pinned {
            self.report.note(Problem::Cut, place, "its pin is left out");
        }
        let (thread, reply_to) = self.references(record, order, place, known)?;
        let user = |source: &String| self.users.get(source, &self.target.tenant);
        let reactors = |(emoji, users): (&String, &Vec<String>)| {
            (emoji.clone(), users.iter().filter_map(user).collect())
        };
        Ok(OutgoingMessage {
            client_id: message_id(&record.id),
            sender: record.sender.as_ref().and_then(user),
            text: None,
            stream: record.stream,
            metadata: record.metadata.clone(),
            mentions: record.mentions.iter().filter_map(user).collect(),
            attachments: Vec::new(),
            forwarded_from: record.forwarded_at.map(|created_at| ForwardedFrom {
                sender: record.forwarded_sender.as_ref().and_then(user),
                created_at,
            }),
            thread,
            reply_to,
            reactions: record.reactions.iter().map(reactors).collect(),
            pinned,
            created_at,
            edited_at: record.edited_at.map(|at| at.min(Timestamp::now())),
            recalled_at: record.recalled_at.map(|at| at.min(Timestamp::now())),
            expires_at: record.expires_at,
        })
    }

    /// Returns the thread's root and the quoted message, where those come before this one.
    fn references(
        &mut self,
        record: &MessageRecord,
        order: Order,
        place: &str,
        known: &Known,
    ) -> Result<(Option<ClientId>, Option<ClientId>)> {
        let imported = |id: &str| known.get(message_id(id).as_ref());
        let mut root = None;
        if let Some(id) = &record.thread {
            root = match imported(id) {
                Some(status) if !status.is_reply => Some(id.clone()),
                _ => self.stage.root_before(self.key, id, order)?,
            };
            if root.is_none() {
                self.report.note(Problem::NoRoot, place, format!("it is {id}"));
            }
            if root != record.thread {
                self.stage.set_thread(order, root.as_deref())?;
            }
        }
        let mut quoted = record.reply_to.as_deref();
        if let Some(id) = quoted.filter(|id| imported(id).is_none())
            && self.stage.root_before(self.key, id, order)?.is_none()
        {
            self.report.note(Problem::NoQuoted, place, format!("it is {id}"));
            quoted = None;
        }
        Ok((root.as_deref().map(message_id), quoted.map(message_id)))
    }
}

/// A message is there once this part of it is. Only one that is too long for a single request can be there in part.
fn last_part_id(record: &MessageRecord, limits: &Limits) -> ClientId {
    let id = message_id(&record.id);
    // JSON may take six bytes for one of the text.
    let long = record
        .text
        .as_deref()
        .filter(|text| text.len() > limits.body_bytes.get() / 12 && record.recalled_at.is_none());
    match long.map_or(1, |text| split_text(text, text_bytes(record, limits)).len()) {
        1 => id,
        parts => part_id(&id, parts),
    }
}
