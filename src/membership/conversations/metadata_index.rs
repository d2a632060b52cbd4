//! The index by which conversations are found by their metadata. Each top-level scalar is stored as a term: a hash of
//! its name and its value, which is long enough that a match needs no second look.

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Set};

use crate::{
    cluster::{Backfill, TENANTS_AND_RETENTION},
    config::Limits,
    model::{ConversationKey, Error, Metadata, RawMetadata, Result, Timestamp},
    platform::{Conn, StateKey, Txn},
    schema::{conversation, metadata_term},
};

/// The width of `metadata_terms.term`.
const TERM_BYTES: usize = 16;
const FILTER_FIELDS_MAX: usize = 16;
const CONVERSATIONS_PER_STEP: u64 = 64;

fn term(name: &str, value: &str) -> Vec<u8> {
    digest(&SHA256, format!("{}:{name}{value}", name.len()).as_bytes()).as_ref()[..TERM_BYTES].to_vec()
}

pub fn terms_of(metadata: &Metadata) -> Vec<Vec<u8>> {
    metadata.fields().into_iter().filter_map(|(name, scalar)| Some(term(&name, &scalar?))).collect()
}

/// Replaces the conversation's terms. The transaction must have locked or written the conversation's row.
pub fn index_metadata(txn: &Txn, conversation: ConversationKey, terms: Vec<Vec<u8>>) {
    txn.defer(
        metadata_term::Entity::delete_many().filter(metadata_term::Column::ConversationKey.eq(conversation)),
    );
    let row = |term| metadata_term::ActiveModel { conversation_key: Set(conversation), term: Set(term) };
    txn.defer_inserts(terms.into_iter().map(row), None);
}

/// The terms that a conversation must all have.
#[derive(Default)]
pub struct MetadataFilter(pub Vec<Vec<u8>>);

impl MetadataFilter {
    /// Reads the parameter `metadata`. It fails while the index is incomplete, since a short list would look whole.
    pub async fn parse(conn: &Conn, json: &str, limits: &Limits) -> Result<Self> {
        let raw: RawMetadata = serde_json::from_str(json).map_err(|_| {
            Error::invalid(r#"metadata: expected a percent-encoded JSON object, like {"status":"open"}"#)
        })?;
        let fields = raw.check(limits)?.fields();
        if fields.len() > FILTER_FIELDS_MAX {
            return Err(Error::invalid(format!("metadata: at most {FILTER_FIELDS_MAX} fields")));
        }
        let term = |(name, scalar): (String, Option<String>)| {
            let not_scalar = || {
                Error::invalid(format!("metadata: {name:?} must be a string, a number, a boolean or null"))
            };
            scalar.map(|scalar| term(&name, &scalar)).ok_or_else(not_scalar)
        };
        let terms = fields.into_iter().map(term).collect::<Result<_>>()?;
        if StateKey::StaleMetadata.get::<i64>(conn).await?.is_some() {
            return Err(Error::Unavailable(
                "the metadata from before the upgrade has not all been indexed yet",
            ));
        }
        Ok(Self(terms))
    }
}

/// Indexes the conversations from before an upgrade.
pub struct MetadataUpgrade;

#[async_trait]
impl Backfill for MetadataUpgrade {
    const NAME: &str = "metadata upgrade";
    const LEVEL: i64 = TENANTS_AND_RETENTION;
    const PROGRESS: StateKey = StateKey::StaleMetadata;

    async fn fill(txn: &Txn, after: i64) -> Result<Option<i64>> {
        let next = conversation::Entity::find()
            .select_only()
            .columns([
                conversation::Column::ConversationKey,
                conversation::Column::Metadata,
                conversation::Column::DissolvedAt,
            ])
            .filter(conversation::Column::ConversationKey.gt(after))
            .order_by_asc(conversation::Column::ConversationKey)
            .limit(CONVERSATIONS_PER_STEP);
        let next: Vec<(ConversationKey, Metadata, Option<Timestamp>)> =
            next.lock_exclusive().into_tuple().all(txn).await?;
        let Some(&(last, ..)) = next.last() else { return Ok(None) };
        for (key, metadata, dissolved_at) in next {
            index_metadata(txn, key, if dissolved_at.is_none() { terms_of(&metadata) } else { Vec::new() });
        }
        Ok(Some(last.0))
    }
}
