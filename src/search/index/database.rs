use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use super::{Entry, Found, Index, Indexed, Question, scan::scan};
use crate::{
    journal::Place,
    model::Result,
    platform::{Database, Txn, sql},
};

/// The table `search_documents`, which has each message's terms.
pub struct DatabaseIndex(pub Database);

#[async_trait]
impl Index for DatabaseIndex {
    async fn write(&self, entries: &[Entry]) -> Result<Vec<(Place, String)>> {
        let row = |Entry { document, terms }: &Entry| {
            let (conversation, seq, version) =
                (document.conversation.into(), document.seq.into(), document.version.into());
            [
                conversation,
                seq,
                version,
                document.sender.into(),
                document.created_at.into(),
                terms.clone().into(),
            ]
        };
        let rows = &entries.iter().map(row).collect::<Vec<_>>();
        let write = |txn: Txn| async move {
            // MySQL assigns from left to right, so `terms` must come first.
            let unless_older = txn.dialect().on_conflict(
                "terms = CASE WHEN new(version) < version THEN terms ELSE new(terms) END, \
                 version = CASE WHEN new(version) < version THEN version ELSE new(version) END, \
                 sender_key = new(sender_key), created_at = new(created_at)",
            );
            let target = "search_documents (conversation_key, seq, version, sender_key, created_at, terms)";
            txn.insert(target, rows.clone(), &unless_older);
            Ok(())
        };
        self.0.transaction(write).await.map(|()| Vec::new())
    }

    async fn read(&self, messages: BTreeSet<Place>) -> Result<HashMap<Place, Indexed>> {
        let query = sql!(
            "SELECT conversation_key, seq, version, terms FROM search_documents WHERE (conversation_key, seq) IN (..)"
        );
        let indexed = |(conversation, seq, version, terms)| ((conversation, seq), Indexed { version, terms });
        Ok(self.0.tuples(query.among(messages)).await?.into_iter().map(indexed).collect())
    }

    async fn find(&self, question: &Question<'_>) -> Result<Found> {
        scan(&self.0, question).await
    }

    async fn check(&self) -> Option<Result<()>> {
        None
    }
}
