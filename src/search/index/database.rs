use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use sea_orm::Value;

use super::{Entry, Hit, Index, Indexed, Question};
use crate::{
    journal::Place,
    model::Result,
    platform::{Database, Sql, Txn, sql},
};

/// FTS5 on SQLite, and FULLTEXT on MySQL.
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

    async fn find(&self, question: &Question<'_>) -> Result<Vec<Hit>> {
        let (dialect, Hit(at, conversation, seq)) = (self.0.dialect(), question.before);
        let mut source = dialect
            .pick(
                "search_terms CROSS JOIN search_documents d ON d.rowid = search_terms.rowid WHERE search_terms MATCH ?",
                "search_documents d WHERE MATCH (d.terms) AGAINST (? IN BOOLEAN MODE)",
            )
            .to_owned();
        let required = dialect.pick("", "+");
        let terms = question
            .terms
            .iter()
            .map(|term| format!("{required}{}{} ", term.text, if term.is_prefix { "*" } else { "" }));
        let mut values = vec![terms.collect::<String>().into()];
        let member = "EXISTS (SELECT 1 FROM members m WHERE m.conversation_key = d.conversation_key AND m.user_key = ? \
                      AND d.seq >= m.first_seq AND d.seq > m.cleared_seq)";
        for (condition, value) in [
            (member, question.reader.map(Value::from)),
            ("d.conversation_key = ?", question.conversation.map(Value::from)),
            ("d.sender_key = ?", question.sender.map(Value::from)),
        ] {
            if let Some(value) = value {
                source += &format!(" AND {condition}");
                values.push(value);
            }
        }
        values.extend([at, conversation, seq, question.count].map(Value::from));
        let query = format!(
            "SELECT d.created_at, d.conversation_key, d.seq FROM {source} \
             AND (d.created_at, d.conversation_key, d.seq) < (?, ?, ?) \
             ORDER BY d.created_at DESC, d.conversation_key DESC, d.seq DESC LIMIT ?"
        );
        Ok(self
            .0
            .tuples(Sql::new(query, values))
            .await?
            .into_iter()
            .map(|(at, key, seq)| Hit(at, key, seq))
            .collect())
    }

    async fn check(&self) -> Option<Result<()>> {
        None
    }
}
