//! The consumer of `search` jobs. It writes each message as it now stands, so jobs need no order.

use async_trait::async_trait;

use super::{Index, Search, index::Entry, terms};
use crate::{
    journal::{Document, Place},
    model::{Error, EventRef, Result, Timestamp},
    outbox::{Consumer, Job, Outcome},
    platform::{Txn, sql},
    telemetry::metric,
};

/// Of text in one write, which keeps it well within its time limit.
const WRITE_BYTES: usize = 128 << 10;

#[async_trait]
impl Consumer for Search {
    async fn consume(&self, job: &Job) -> Outcome {
        self.index_job(job).await.unwrap_or_else(Outcome::from)
    }
}

impl Search {
    /// Returns only once neither the index in use nor the database's has the words of these messages, which must have been recalled.
    pub async fn forget(&self, places: &[Place]) -> Result<()> {
        if let Some(index) = self.index.as_deref() {
            let references = places.iter().map(|&(conversation, seq)| EventRef {
                conversation,
                seq,
                at: Timestamp::now(),
            });
            let documents = self.journal.documents(&Vec::from_iter(references)).await?;
            if let Some((_, cause)) =
                write(index, documents.into_iter().map(|(_, document)| document).collect()).await?.pop()
            {
                return Err(Error::fault(cause));
            }
        }
        // The database's own may be left from before search was turned off, or moved.
        let blank = |txn: Txn| async move {
            let update = sql!(
                "UPDATE search_documents SET terms = '' WHERE terms <> '' AND (conversation_key, seq) IN (..)"
            );
            txn.execute(update.among(places.to_vec())).await
        };
        self.database.transaction(blank).await.map(drop)
    }

    async fn index_job(&self, job: &Job) -> Result<Outcome> {
        // Turning search on again takes a reindex anyway.
        let Some(index) = self.index.as_deref() else { return Ok(Outcome::Done) };
        let (events, documents): (Vec<Place>, Vec<Document>) =
            self.journal.documents(job.events()).await?.into_iter().unzip();
        let subjects: Vec<_> =
            documents.iter().map(|document| (document.conversation, document.seq)).collect();
        let refused = write(index, documents).await?;
        let rejected = job.events().iter().filter_map(|event| {
            let at = events.iter().position(|place| *place == (event.conversation, event.seq))?;
            Some((*event, refused.iter().find(|(place, _)| *place == subjects[at])?.1.clone()))
        });
        Ok(if refused.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected.collect()) })
    }
}

/// Returns the messages that the index refused.
pub(super) async fn write(index: &dyn Index, mut documents: Vec<Document>) -> Result<Vec<(Place, String)>> {
    // In key order, so that two replicas' writes do not deadlock.
    documents.sort_by_key(|document| (document.conversation, document.seq));
    let (mut refused, mut entries, mut bytes) = (Vec::new(), Vec::new(), 0);
    let mut documents = documents.into_iter().peekable();
    while let Some(mut document) = documents.next() {
        let text = document.text.take().unwrap_or_default();
        bytes += text.len();
        entries.push(Entry { document, terms: terms::of_text(&text) });
        if bytes >= WRITE_BYTES || documents.peek().is_none() {
            let more = index.write(&entries).await?;
            metric::INDEXED.add(entries.len() - more.len());
            refused.extend(more);
            (entries, bytes) = (Vec::new(), 0);
        }
    }
    Ok(refused)
}
