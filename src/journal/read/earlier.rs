//! Finds the message that a send has already stored, so that a retry stores nothing.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::history::add_own_reactions;
use crate::{
    journal::rows::{COLUMNS, EventRow, JOIN_NAMES},
    model::{ClientId, ConversationKey, Error, Message, Result, Seq, UrlSigner, UserKey},
    platform::{Conn, sql},
};

const EXPIRED: Error = Error::Conflict("the message with this client_id was stored, and has expired since");

/// A message that is already stored under some `client_id`.
pub struct EarlierSend {
    request_hash: Option<Vec<u8>>,
    message: Message,
}

impl EarlierSend {
    /// The answer to a send that has the same `client_id`, and this hash.
    pub fn answer(&self, request_hash: &Option<Vec<u8>>) -> Result<Message> {
        if self.message.has_expired() {
            return Err(EXPIRED);
        }
        if self.request_hash == *request_hash {
            Ok(self.message.clone())
        } else {
            Err(Error::IdempotencyConflict)
        }
    }
}

/// A `client_id` belongs to one sender in one conversation.
pub type SendKey = (UserKey, ConversationKey, ClientId);

/// Finds the messages that are already stored under these keys. Unless the conversations are locked, another send could
/// commit after the check.
///
/// A deleted message keeps only a digest of its `client_id`, which is looked for where `may_have_expired` says so.
pub async fn earlier_sends(
    conn: &Conn,
    signer: &UrlSigner,
    mut keys: BTreeSet<SendKey>,
    may_have_expired: impl Fn(ConversationKey) -> bool,
) -> Result<HashMap<SendKey, EarlierSend>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        actor_key: UserKey,
        request_hash: Option<Vec<u8>>,
    }
    let digested = keys.iter().filter(|(_, conversation, _)| may_have_expired(*conversation));
    let originals: HashMap<SendKey, SendKey> =
        digested.map(|key| ((key.0, key.1, key.2.digest()), key.clone())).collect();
    keys.extend(originals.keys().cloned());
    // Every batch runs this query and it almost never matches, so it reads only the index.
    let index = conn.dialect().pick("", "FORCE INDEX (events_by_client_id)");
    let used = sql!(
        "SELECT conversation_key, seq FROM events {index} WHERE (actor_key, conversation_key, client_id) IN (..)"
    );
    let positions: Vec<(ConversationKey, Seq)> = conn.tuples(used.among(keys)).await?;
    let stored = sql!(
        "SELECT {COLUMNS}, e.actor_key, e.request_hash FROM events e {JOIN_NAMES} \
         WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let mut earlier = HashMap::new();
    for Row { event, actor_key, request_hash } in conn.rows(stored.among(positions)).await? {
        let conversation = event.conversation_key;
        let message = event.into_message(signer)?;
        let key = message.client_id.clone().map(|client_id| (actor_key, conversation, client_id));
        let key = key.map(|key| originals.get(&key).cloned().unwrap_or(key));
        earlier.extend(key.map(|key| (key, EarlierSend { request_hash, message })));
    }
    let own = earlier
        .iter_mut()
        .map(|((sender, conversation, _), earlier)| (*sender, *conversation, &mut earlier.message));
    add_own_reactions(conn, own.collect()).await?;
    Ok(earlier)
}
