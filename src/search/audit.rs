//! Checks the index against the events that should have changed it.

use std::collections::{BTreeSet, HashMap};

use super::{
    index::{OptionalIndex, terms_of},
    reindex::reindex_progress,
};
use crate::{
    journal::{Audited, searchable_messages},
    model::{Damage, Error, EventType, Findings, Result},
    outbox::{Destination, Interest, JobReports},
    platform::{Database, StateKey},
};

pub struct IndexAudit {
    pub database: Database,
    pub index: OptionalIndex,
    pub jobs: JobReports,
}

impl IndexAudit {
    /// Checks the index entries for these events, skipping events whose search jobs have not finished.
    pub async fn audit(&self, events: &[Audited]) -> Result<Findings> {
        let Some(index) = self.index.get() else { return Ok(Findings::default()) };
        // After an upgrade, entries keep their old terms until the reindex that follows it.
        let has_stale_terms = StateKey::StaleTerms.get::<String>(&self.database).await?.is_some();
        if reindex_progress(&self.database).await?.is_some() {
            return Err(Error::Unavailable("a reindex is under way"));
        }
        // Read the jobs, then the index, then the messages. Each is then at least as new as the one read before it, so
        // concurrent writes cannot cause a false alarm.
        let mut due: Vec<_> = events.iter().filter(|event| Interest::Content.covers(event.kind)).collect();
        let commits = due.iter().map(|event| event.commit).collect();
        let unfinished = self.jobs.unfinished(Destination::Search, commits).await?;
        due.retain(|event| !unfinished.contains(&event.commit));
        let subjects: BTreeSet<_> =
            due.iter().filter_map(|event| Some((event.position.0, event.message?))).collect();
        let indexed = index.read(subjects).await?;
        let ids: Vec<_> = due.iter().map(|event| event.position).collect();
        let documents: HashMap<_, _> = searchable_messages(&self.database, ids).await?.into_iter().collect();

        let check = |event: &&Audited| {
            let message = documents.get(&event.position)?;
            let position = (message.conversation, message.seq);
            let damage = match indexed.get(&position) {
                Some(entry) if entry.version < event.position.1 => Damage::IndexStale,
                // Report a problem with the message as a whole only once, at its `message.created` event.
                _ if event.kind != EventType::MessageCreated => return None,
                None => Damage::NotIndexed,
                Some(entry) if entry.version > message.version => Damage::IndexWrong,
                Some(entry) => {
                    let words = entry
                        .terms
                        .as_ref()
                        .filter(|_| entry.version == message.version && !has_stale_terms)?;
                    let expected = terms_of(message.text.as_deref().unwrap_or_default());
                    (*words != expected).then_some(Damage::IndexWrong)?
                }
            };
            Some(damage.in_log(position))
        };
        Ok(Findings { checked: due.len(), found: due.iter().filter_map(check).collect() })
    }
}
