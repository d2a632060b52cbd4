//! The search index that is stored in the main database. Its queries are in the `scan` module.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use super::{FoundHits, Index, IndexEntry, IndexQuery, Indexed, scan::scan};
use crate::{
    journal::SearchableMessage,
    model::{LogPosition, Result},
    platform::{Database, Txn, sql},
    schema::search_document,
};

/// The table `search_documents`, which has each message's terms.
pub struct DatabaseIndex(pub Database);

#[async_trait]
impl Index for DatabaseIndex {
    async fn write(&self, entries: &[IndexEntry]) -> Result<Vec<(LogPosition, String)>> {
        let write = |txn: Txn| async move {
            write_entries(&txn, entries);
            Ok(Vec::new())
        };
        self.0.transaction(write).await
    }

    async fn read(&self, messages: BTreeSet<LogPosition>) -> Result<HashMap<LogPosition, Indexed>> {
        let query = sql!("SELECT * FROM search_documents WHERE (conversation_key, seq) IN (..)");
        let indexed = |row: search_document::Model| {
            ((row.conversation_key, row.seq), Indexed { version: row.version, terms: Some(row.terms) })
        };
        Ok(self.0.rows(query.among(messages)).await?.into_iter().map(indexed).collect())
    }

    async fn find(&self, question: &IndexQuery<'_>) -> Result<FoundHits> {
        scan(&self.0, question).await
    }

    fn is_in_database(&self) -> bool {
        true
    }

    async fn check(&self) -> Option<Result<()>> {
        None
    }
}

pub fn write_entries(txn: &Txn, entries: &[IndexEntry]) {
    let row = |IndexEntry { document, terms }: &IndexEntry| {
        let SearchableMessage { conversation, seq, version, sender, created_at, .. } = *document;
        [
            conversation.into(),
            seq.into(),
            version.into(),
            sender.into(),
            created_at.into(),
            terms.clone().into(),
        ]
    };
    // MySQL assigns from left to right, so `terms` must come first.
    let unless_older = txn.dialect().on_conflict(
        "terms = CASE WHEN new(version) < version THEN terms ELSE new(terms) END, \
         version = CASE WHEN new(version) < version THEN version ELSE new(version) END, \
         sender_key = new(sender_key), created_at = new(created_at)",
    );
    let target = "search_documents (conversation_key, seq, version, sender_key, created_at, terms)";
    txn.defer_rows(target, entries.iter().map(row), &unless_older);
}
