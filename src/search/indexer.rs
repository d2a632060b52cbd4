//! The consumer of `search` jobs. Each entry has its message's version, so jobs can run in any order.

use async_trait::async_trait;

use super::index::{Index, IndexEntry, OptionalIndex, terms_of, write_entries};
use crate::{
    journal::{SearchableMessage, searchable_messages},
    model::{CommittedEvent, Error, EventData, LogPosition, Result},
    outbox::{Consumer, Job, Outcome},
    platform::{Database, Txn, sql},
    telemetry::metric,
};

/// Roughly how much text goes in one write to the index, which keeps the write well within its timeout.
const WRITE_BYTES: usize = 128 << 10;

pub struct Indexer {
    pub database: Database,
    pub index: OptionalIndex,
}

#[async_trait]
impl Consumer for Indexer {
    async fn consume(&self, job: &Job) -> Outcome {
        self.index_job(job).await.unwrap_or_else(Outcome::from)
    }
}

impl Indexer {
    /// Removes the terms of these messages from both the index in use and the database's index before returning. The
    /// messages must already have been recalled.
    pub async fn forget(&self, positions: &[LogPosition]) -> Result<()> {
        let documents = searchable_messages(&self.database, positions.to_vec()).await?;
        let documents = &Vec::from_iter(documents.into_iter().map(|(_, document)| document));
        let blank = |txn: Txn| async move {
            self.blank_in_database(&txn, documents.clone());
            Ok(())
        };
        self.database.transaction(blank).await?;
        self.blank_in_service(documents.clone()).await
    }

    /// Removes from the database the terms of these messages, which have no text any more.
    pub fn blank_in_database(&self, txn: &Txn, mut documents: Vec<SearchableMessage>) {
        if self.index.get().is_some_and(Index::is_in_database) {
            documents.sort_by_key(|document| (document.conversation, document.seq));
            let entries = documents.into_iter().map(|document| IndexEntry { document, terms: String::new() });
            return write_entries(txn, &Vec::from_iter(entries));
        }
        // The table may still have terms from before search was turned off or moved to OpenSearch.
        let update = sql!(
            "UPDATE search_documents SET terms = '' WHERE terms <> '' AND (conversation_key, seq) IN (..)"
        );
        txn.defer(update.among(documents.iter().map(|document| (document.conversation, document.seq))));
    }

    /// Whether the index in use is a service of its own.
    pub fn has_service(&self) -> bool {
        self.index.get().is_some_and(|index| !index.is_in_database())
    }

    /// Like [`Self::blank_in_database`], for an index that is a service of its own.
    pub async fn blank_in_service(&self, documents: Vec<SearchableMessage>) -> Result<()> {
        let Some(index) = self.index.get().filter(|_| self.has_service()) else { return Ok(()) };
        write_to_index(index, documents).await?.pop().map_or(Ok(()), |(_, cause)| Err(Error::fault(cause)))
    }

    async fn index_job(&self, job: &Job) -> Result<Outcome> {
        // With search off the job can be dropped, since turning it on again needs a reindex anyway.
        let Some(index) = self.index.get() else { return Ok(Outcome::Done) };
        let (payloads, uncached) = job.split_by_payload();
        let uncached = uncached.iter().filter_map(|event| event.log_position()).collect();
        let read = searchable_messages(&self.database, uncached).await?;
        let (events, documents): (Vec<LogPosition>, Vec<SearchableMessage>) =
            payloads.iter().filter_map(|payload| new_message(payload)).chain(read).unzip();
        let subjects: Vec<_> =
            documents.iter().map(|document| (document.conversation, document.seq)).collect();
        let refused = write_to_index(index, documents).await?;
        let rejected = job.events.iter().filter_map(|event| {
            let at = events.iter().position(|position| Some(*position) == event.log_position())?;
            Some((*event, refused.iter().find(|(position, _)| *position == subjects[at])?.1.clone()))
        });
        Ok(if refused.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected.collect()) })
    }
}

/// A message as it was sent. The index ignores it if it already has a later version.
fn new_message(payload: &CommittedEvent) -> Option<(LogPosition, SearchableMessage)> {
    let event = &payload.addressed.event;
    let EventData::Message { message, .. } = &event.data else { return None };
    let document = SearchableMessage {
        conversation: event.conversation,
        seq: message.seq,
        version: message.updated_seq,
        sender: payload.actor,
        created_at: message.created_at,
        text: message.text.clone().filter(|_| !message.is_streaming()),
    };
    Some(((event.conversation, message.seq), document))
}

/// Indexes the messages, and returns those that the index rejected.
pub async fn write_to_index(
    index: &dyn Index,
    mut documents: Vec<SearchableMessage>,
) -> Result<Vec<(LogPosition, String)>> {
    // In key order, so that two replicas' writes do not deadlock.
    documents.sort_by_key(|document| (document.conversation, document.seq));
    let mut refused = Vec::new();
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut documents = documents.into_iter().peekable();
    while let Some(mut document) = documents.next() {
        let text = document.text.take().unwrap_or_default();
        bytes += text.len();
        entries.push(IndexEntry { document, terms: terms_of(&text) });
        if bytes >= WRITE_BYTES || documents.peek().is_none() {
            let more = index.write(&entries).await?;
            metric::INDEXED.add(entries.len() - more.len());
            refused.extend(more);
            (entries, bytes) = (Vec::new(), 0);
        }
    }
    Ok(refused)
}
