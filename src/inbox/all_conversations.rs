//! The system's list of all conversations, at a cost that does not grow with their number.
//!
//! Each filter has an index in order of creation. With several filters, the query follows the index whose next thousand
//! entries reach furthest back, which is the most selective, and checks the others against those entries. If too few
//! match, the page is short and its cursor continues from there.

use std::time::Duration;

use sea_orm::Value;
use tokio::time::Instant;

use super::{
    listing::{ListOrder, Listing},
    view::View,
};
use crate::{
    membership::MetadataFilter,
    model::{Cursor, Error, Page, Result, UserKey},
    platform::{Conn, Dialect, Sql},
};

const ENTRIES_PER_SCAN: usize = 1000;
/// An empty page is followed by a further scan for up to this long.
const SCAN_TIME: Duration = Duration::from_millis(8);

/// The entries of one index that pass one filter, as the table `d`.
struct Source {
    /// The text after `FROM`.
    table: String,
    condition: &'static str,
    values: Vec<Value>,
}

pub async fn page_of_all(conn: &Conn, listing: &Listing, metadata: &MetadataFilter) -> Result<Page<View>> {
    let sources = sources(conn.dialect(), listing, metadata);
    let scan = Scan { conn, listing, metadata, sources };
    let started = Instant::now();
    let mut cursor = listing.cursor.clone();
    loop {
        let page = match listing.order {
            None => scan.newest_first(cursor.as_ref()).await?,
            Some(ListOrder::Id) => scan.by_id(cursor.as_ref()).await?,
            Some(ListOrder::LastMessage) => {
                return Err(Error::invalid("order: `last_message` needs `member`"));
            }
        };
        if !page.items.is_empty() || page.next.is_none() || started.elapsed() > SCAN_TIME {
            return Ok(page);
        }
        cursor = page.next;
    }
}

/// There is always at least one.
fn sources(dialect: Dialect, listing: &Listing, MetadataFilter(terms): &MetadataFilter) -> Vec<Source> {
    let source = |table: &str, index, condition, values| Source {
        table: format!("{table} d {}", dialect.by_index(index)),
        condition,
        values,
    };
    let mut sources = Vec::new();
    sources.extend(listing.kind.map(|kind| {
        source(
            "conversations",
            "conversations_by_kind",
            "d.kind = ? AND d.dissolved_at IS NULL",
            vec![kind.into()],
        )
    }));
    sources.extend(listing.tenant.clone().map(|tenant| {
        source(
            "conversations",
            "conversations_by_tenant",
            "d.tenant = ? AND d.dissolved_at IS NULL",
            vec![tenant.into()],
        )
    }));
    sources.extend(terms.iter().map(|term| {
        source("metadata_terms", "metadata_terms_by_term", "d.term = ?", vec![term.clone().into()])
    }));
    if sources.is_empty() {
        sources.push(source("conversations", "conversations_by_age", "d.dissolved_at IS NULL", Vec::new()));
    }
    sources
}

struct Scan<'a> {
    conn: &'a Conn,
    listing: &'a Listing,
    metadata: &'a MetadataFilter,
    sources: Vec<Source>,
}

impl Scan<'_> {
    async fn newest_first(&self, cursor: Option<&Cursor>) -> Result<Page<View>> {
        let before = Cursor::position(cursor)?.unwrap_or(i64::MAX);
        let (source, reach) = match &self.sources[..] {
            [only] => (only, None),
            _ => self.most_selective(before).await?,
        };
        let range = (
            "d.conversation_key < ? AND d.conversation_key >= ?",
            vec![before.into(), reach.unwrap_or(0).into()],
        );
        let views = self.read(source, range, "d.conversation_key DESC", "c.conversation_key DESC").await?;
        let page = Page::from_probe(views, self.listing.limit, |view| view.tail.conversation_key.0);
        Ok(Page { next: page.next.or(reach.as_ref().map(Cursor::at)), ..page })
    }

    /// Sorts the matches of a selective filter. If no filter is selective, it scans the index of ids.
    async fn by_id(&self, cursor: Option<&Cursor>) -> Result<Page<View>> {
        let after: String = Cursor::position(cursor)?.unwrap_or_default();
        let (views, reach) = if let (source, None) = self.most_selective(i64::MAX).await? {
            (
                self.read(
                    source,
                    ("c.conversation_id > ?", vec![after.into()]),
                    "c.conversation_id",
                    "c.conversation_id",
                )
                .await?,
                None,
            )
        } else {
            let reach = format!(
                "SELECT conversation_id FROM conversations WHERE conversation_id > ? ORDER BY conversation_id LIMIT 1 OFFSET {ENTRIES_PER_SCAN}"
            );
            let reach: Option<String> = self.conn.tuple(Sql::new(reach, vec![after.clone().into()])).await?;
            // Ids are ASCII, so this sorts after all of them.
            let end = reach.clone().unwrap_or_else(|| char::MAX.to_string());
            let ids = Source {
                table: "conversations d".to_owned(),
                condition: "d.conversation_id > ?",
                values: vec![after.into()],
            };
            (
                self.read(
                    &ids,
                    ("d.conversation_id <= ?", vec![end.into()]),
                    "d.conversation_id",
                    "c.conversation_id",
                )
                .await?,
                reach,
            )
        };
        let page = Page::from_probe(views, self.listing.limit, |view| view.conversation.id.clone());
        Ok(Page { next: page.next.or(reach.as_ref().map(Cursor::at)), ..page })
    }

    /// Returns the source whose next entries reach furthest back, and the key that they reach. That is `None` if they are
    /// all that it has left.
    async fn most_selective(&self, before: i64) -> Result<(&Source, Option<i64>)> {
        let mut best = (&self.sources[0], Some(i64::MAX));
        for source @ Source { table, condition, values } in &self.sources {
            let query = format!(
                "SELECT d.conversation_key FROM {table} WHERE {condition} AND d.conversation_key < ? \
                 ORDER BY d.conversation_key DESC LIMIT 1 OFFSET {ENTRIES_PER_SCAN}"
            );
            match self.conn.tuple(Sql::new(query, [&values[..], &[before.into()]].concat())).await? {
                None => return Ok((source, None)),
                reach if reach < best.1 => best = (source, reach),
                _ => {}
            }
        }
        Ok(best)
    }

    /// Reads the matches among the entries of `source` in `range`. `scan_order` sorts the entries, and `view_order` is
    /// the same order for their conversations.
    async fn read(
        &self,
        source: &Source,
        range: (&str, Vec<Value>),
        scan_order: &str,
        view_order: &str,
    ) -> Result<Vec<View>> {
        let Source { table, condition, values } = source;
        let (filters, wanted) = self.listing.conditions(self.metadata);
        let (join, index) = (self.conn.dialect().join_in_order(), self.conn.dialect().by_primary_key());
        let keys = format!(
            "SELECT d.conversation_key FROM {table} {join} conversations c {index} ON c.conversation_key = d.conversation_key \
             WHERE {condition} AND {} AND c.dissolved_at IS NULL {filters} ORDER BY {scan_order} LIMIT ?",
            range.0
        );
        let values = [values.clone(), range.1, wanted, vec![self.listing.limit.probe().into()]].concat();
        View::read_all(self.conn, UserKey::SYSTEM, &keys, values, view_order).await
    }
}
