//! Answers a query: asks the index, and checks each hit against SQL.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::{task::yield_now, time::Instant};
use utoipa::IntoParams;

use super::index::{FoundHits, Hit, IndexQuery, OptionalIndex};
use crate::{
    identity::Identity,
    journal::messages_at,
    membership::access,
    model::{
        Caller, ConversationId, Cursor, Error, Limit, Message, Page, Result, StreamedTextBudget, UrlSigner,
        UserId, check_size,
    },
    platform::Database,
    text,
};

const QUERY_BYTES_MAX: usize = 512;
/// The most pages of hits to check for one request. If too many hits fail the check, the client gets a short page and
/// continues from its cursor.
const ROUNDS_MAX: usize = 5;
/// After this long in the index, or as long again in checking its hits, the client likewise gets a short page.
const TIME_ALLOWED: Duration = Duration::from_secs(2);

pub struct Search {
    pub database: Database,
    pub identity: Arc<Identity>,
    pub signer: UrlSigner,
    pub index: OptionalIndex,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// A message must have every word, or a word that starts with it. A phrase in quotes must match exactly.
    q: String,
    conversation_id: Option<ConversationId>,
    sender: Option<UserId>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

impl Search {
    /// Returns a page of matching messages, newest first.
    pub async fn find(&self, caller: &Caller, query: SearchQuery) -> Result<Page<Message>> {
        let index = self.index.required()?;
        check_size("q", query.q.len(), QUERY_BYTES_MAX)?;
        if query.q.trim().is_empty() {
            return Err(Error::invalid("q: cannot be empty"));
        }
        let needle = text::Query::new(&query.q);
        let mut before: Hit = Cursor::position(query.cursor.as_ref())?.unwrap_or(Hit::NEWEST);
        let conversation = match &query.conversation_id {
            Some(id) => Some(access(&self.database, caller, id).await?.conversation),
            None => None,
        };
        let mut page = Page { items: Vec::new(), next: None };
        let sender = match query.sender {
            // Return an empty page for an unknown sender, since an error would reveal which users exist.
            Some(id) => match self.identity.get(caller, id).await {
                Err(Error::UserNotFound(_)) => return Ok(page),
                user => Some(user?.key),
            },
            None => None,
        };
        let terms = needle.terms();
        let reader = caller.user().map(|user| user.key);
        if terms.is_empty() {
            return Ok(page);
        }
        let count = query.limit.probe();
        let mut budget = StreamedTextBudget::default();
        let deadline = Instant::now() + TIME_ALLOWED;
        for _ in 0..ROUNDS_MAX {
            let question =
                IndexQuery { terms: &terms, reader, conversation, sender, before, count, deadline };
            let FoundHits { hits, rest } = index.find(&question).await?;
            let mut messages =
                messages_at(&self.database, &self.signer, caller, hits.iter().map(Hit::position).collect())
                    .await?;
            for hit in &hits {
                let message = messages.remove(&hit.position());
                let message =
                    message.filter(|message| message.text.as_deref().is_some_and(|text| needle.is_in(text)));
                if message.is_some() && (page.items.len() as i64 == query.limit.count() || budget.is_spent())
                {
                    return Ok(Page { next: Some(Cursor::at(&before)), ..page });
                }
                budget.spend(message.as_ref());
                page.items.extend(message);
                before = *hit;
                // Checking a long text against a long query takes milliseconds.
                yield_now().await;
                if Instant::now() > deadline + TIME_ALLOWED {
                    return Ok(Page { next: Some(Cursor::at(&before)), ..page });
                }
            }
            if (hits.len() as i64) < count {
                return Ok(Page { next: rest.as_ref().map(Cursor::at), ..page });
            }
        }
        Ok(Page { next: Some(Cursor::at(&before)), ..page })
    }
}
