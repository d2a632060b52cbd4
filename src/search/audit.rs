//! Checks the index against the events that should have changed it.

use std::collections::{BTreeSet, HashMap};

use super::{Search, terms};
use crate::{
    journal::Audited,
    model::{Damage, Error, EventType, Findings, Result},
    outbox::{Destination, Interest},
};

impl Search {
    /// Passes over events whose jobs are still to run.
    pub async fn audit(&self, events: &[Audited]) -> Result<Findings> {
        let Some(index) = self.index.as_deref() else { return Ok(Findings::default()) };
        if self.reindex_progress().await?.is_some() {
            return Err(Error::Unavailable("a reindex is under way"));
        }
        // Jobs, then the index, then the messages: each can only be ahead of what was read before it.
        let mut due: Vec<_> = events.iter().filter(|event| Interest::Content.covers(event.kind)).collect();
        let commits = due.iter().map(|event| event.commit).collect();
        let unfinished = self.outbox.unfinished(Destination::Search, commits).await?;
        due.retain(|event| !unfinished.contains(&event.commit));
        let subjects: BTreeSet<_> =
            due.iter().filter_map(|event| Some((event.id.conversation, event.message?))).collect();
        let indexed = index.read(subjects).await?;
        let ids: Vec<_> = due.iter().map(|event| event.id).collect();
        let documents: HashMap<_, _> = self.journal.documents(&ids).await?.into_iter().collect();

        let check = |event: &&Audited| {
            let message = documents.get(&(event.id.conversation, event.id.seq))?;
            let place = (message.conversation, message.seq);
            let damage = match indexed.get(&place) {
                Some(entry) if entry.version < event.id.seq => Damage::IndexStale,
                // What holds for the message as a whole is said once.
                _ if event.kind != EventType::MessageCreated => return None,
                None => Damage::NotIndexed,
                Some(entry) if entry.version > message.version => Damage::IndexWrong,
                Some(entry) => {
                    let words = entry.terms.as_ref().filter(|_| entry.version == message.version)?;
                    let expected = terms::of_text(message.text.as_deref().unwrap_or_default());
                    (*words != expected).then_some(Damage::IndexWrong)?
                }
            };
            Some(damage.in_log(place))
        };
        Ok(Findings { checked: due.len(), found: due.iter().filter_map(check).collect() })
    }
}
