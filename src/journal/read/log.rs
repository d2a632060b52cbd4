//! Reads a conversation's log.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::history::add_own_reactions;
use crate::{
    journal::{
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES},
        visibility::{JOIN_READER, caller_lists, caller_sees},
    },
    model::{
        Caller, ClientId, ConversationKey, Event, Limit, Message, Result, Seq, SeqPage, UrlSigner, UserKey,
    },
    platform::{Conn, Txn, sql},
};

/// Returns a page of events after `after`. Those that the caller may not see have no content. `after` must not be
/// before the part of the log that the caller may list.
pub async fn event_page(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    conversation: ConversationKey,
    after: Seq,
    limit: Limit,
) -> Result<SeqPage<Event>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        visible: bool,
    }
    let visible = caller_sees(caller);
    let listed = caller_lists(caller);
    let index = conn.dialect().by_primary_key();
    let query = sql!(
        "SELECT {COLUMNS}, {visible} AS visible FROM events e {index} {JOIN_NAMES} {JOIN_READER} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq <= ? AND {listed} ORDER BY e.seq",
        caller.key(),
        conversation,
        after,
        after.0.saturating_add(limit.probe()),
    );
    let mut rows: Vec<Row> = conn.rows(query).await?;
    let has_more = limit.cut(&mut rows);
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    let items =
        rows.into_iter().map(|row| row.event.into_shown_event(row.visible, &edited, signer)).collect();
    Ok(SeqPage { items, has_more })
}

/// A message that is already stored under some `client_id`.
pub struct EarlierSend {
    pub request_hash: Option<Vec<u8>>,
    pub message: Message,
}

/// A `client_id` belongs to one sender in one conversation.
pub type SendKey = (UserKey, ConversationKey, ClientId);

/// Finds the messages that are already stored under these keys. The conversations must be locked, or another send could
/// commit after the check.
pub async fn earlier_sends(
    txn: &Txn,
    signer: &UrlSigner,
    keys: BTreeSet<SendKey>,
) -> Result<HashMap<SendKey, EarlierSend>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        actor_key: UserKey,
        request_hash: Option<Vec<u8>>,
    }
    // Every batch runs this query and it almost never matches, so it reads only the index.
    let index = txn.dialect().pick("", "FORCE INDEX (events_by_client_id)");
    let used = sql!(
        "SELECT conversation_key, seq FROM events {index} WHERE (actor_key, conversation_key, client_id) IN (..)"
    );
    let positions: Vec<(ConversationKey, Seq)> = txn.tuples(used.among(keys)).await?;
    let stored = sql!(
        "SELECT {COLUMNS}, e.actor_key, e.request_hash FROM events e {JOIN_NAMES} \
         WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let mut earlier = HashMap::new();
    for Row { event, actor_key, request_hash } in txn.rows(stored.among(positions)).await? {
        let conversation = event.conversation_key;
        let message = event.into_message(signer)?;
        let key = message.client_id.clone().map(|client_id| (actor_key, conversation, client_id));
        earlier.extend(key.map(|key| (key, EarlierSend { request_hash, message })));
    }
    let own = earlier
        .iter_mut()
        .map(|((sender, conversation, _), earlier)| (*sender, *conversation, &mut earlier.message));
    add_own_reactions(txn, own.collect()).await?;
    Ok(earlier)
}
