//! Gathers messages into requests, and finds the one at fault when the server refuses a request.

use std::{collections::BTreeMap, ops::Not};

use anyhow::Result;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    importer::{
        conversations::Target,
        ids::part_id,
        report::{Problem, Report},
        server::{BATCH_MAX, Server, Written},
        stage::{Order, Stage},
    },
    model::{ClientId, ConversationId, ForwardedFrom, Metadata, StreamState, Timestamp, UserId},
};

/// Room for the brackets around the messages.
const ENVELOPE_BYTES: usize = 32;

#[derive(Clone, Serialize)]
pub struct Attachment {
    pub id: String,
}

/// A message as the import route takes it.
#[derive(Serialize)]
pub struct OutgoingMessage {
    pub client_id: ClientId,
    pub sender: Option<UserId>,
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<UserId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_from: Option<ForwardedFrom>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<ClientId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<ClientId>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reactions: BTreeMap<String, Vec<UserId>>,
    #[serde(skip_serializing_if = "Not::not")]
    pub pinned: bool,
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recalled_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl OutgoingMessage {
    /// A further part of a message that is over the limits.
    pub fn continued(&self, number: usize, text: Option<String>, attachments: Vec<Attachment>) -> Self {
        Self {
            client_id: part_id(&self.client_id, number),
            sender: self.sender.clone(),
            text,
            metadata: None,
            mentions: Vec::new(),
            attachments,
            forwarded_from: self.forwarded_from.clone(),
            thread: self.thread.clone(),
            reply_to: None,
            reactions: BTreeMap::new(),
            pinned: false,
            ..*self
        }
    }
}

/// One message of the source.
struct Entry {
    order: Order,
    place: String,
    parts: Vec<Box<RawValue>>,
    reactions: usize,
    files: usize,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.get().len() + 1).sum()
    }
}

pub struct Batch {
    conversation: ConversationId,
    /// The conversation takes nothing more.
    pub is_closed: bool,
    entries: Vec<Entry>,
    bytes: usize,
}

impl Batch {
    pub fn new(target: &Target) -> Self {
        Self { conversation: target.id.clone(), is_closed: target.is_closed(), entries: Vec::new(), bytes: 0 }
    }

    /// Adds a message, after sending those that wait if it would not fit in their request.
    pub async fn push(
        &mut self,
        order: Order,
        place: String,
        parts: Vec<OutgoingMessage>,
        server: &Server,
        stage: &Stage,
        report: &mut Report,
    ) -> Result<()> {
        let entry = Entry {
            order,
            place,
            reactions: parts[0].reactions.values().map(Vec::len).sum(),
            files: parts.iter().map(|part| part.attachments.len()).sum(),
            parts: parts.iter().map(to_raw_value).collect::<Result<_, _>>()?,
        };
        if self.bytes + entry.bytes() + ENVELOPE_BYTES > server.limits.body_bytes.get() {
            self.send(server, stage, report).await?;
        }
        self.bytes += entry.bytes();
        self.entries.push(entry);
        Ok(())
    }

    pub async fn send(&mut self, server: &Server, stage: &Stage, report: &mut Report) -> Result<()> {
        let all = std::mem::take(&mut self.entries);
        self.bytes = 0;
        let mut requests = Vec::from_iter(Some(&all[..]).filter(|all| !all.is_empty()));
        while let Some(entries) = requests.pop() {
            let refusal = match self.is_closed {
                true => None,
                false => match self.post(entries, server).await? {
                    Ok(()) => {
                        report.messages.imported += entries.len() as u64;
                        report.reactions += entries.iter().map(|entry| entry.reactions as u64).sum::<u64>();
                        report.files += entries.iter().map(|entry| entry.files as u64).sum::<u64>();
                        continue;
                    }
                    Err(refusal) => Some(refusal),
                },
            };
            if refusal.is_some() {
                let status = server.status(&self.conversation, &[]).await?;
                self.is_closed = status.is_none_or(|status| status.is_live || status.is_dissolved);
            }
            match (entries, refusal.filter(|_| !self.is_closed)) {
                ([entry], Some(refusal)) => report.note(Problem::Refused, &entry.place, refusal),
                ([entry], None) => report.note(Problem::LiveConversation, &entry.place, ""),
                _ => {
                    requests.extend(entries.chunks(entries.len().div_ceil(2)).rev());
                    continue;
                }
            }
            stage.remove_message(entries[0].order.row)?;
        }
        Ok(())
    }

    /// It takes several requests only for a message whose parts do not fit in one.
    async fn post(&self, entries: &[Entry], server: &Server) -> Written {
        #[derive(Serialize)]
        struct Request<'a> {
            messages: &'a [&'a RawValue],
        }
        let parts = Vec::from_iter(entries.iter().flat_map(|entry| &entry.parts).map(AsRef::as_ref));
        let mut rest: &[&RawValue] = &parts;
        while !rest.is_empty() {
            let mut bytes = ENVELOPE_BYTES;
            let fitting = rest.iter().take(BATCH_MAX).take_while(|part| {
                bytes += part.get().len() + 1;
                bytes <= server.limits.body_bytes.get()
            });
            let messages;
            (messages, rest) = rest.split_at(fitting.count().max(1));
            if let Err(refusal) = server.import(&self.conversation, &Request { messages }).await? {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(()))
    }
}
