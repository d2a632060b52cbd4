//! Reads a log's messages as the records of an export.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use crate::{
    identity::reachable_users,
    journal::{
        expiry::{JOIN_EXPIRY, is_expired},
        rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
    },
    model::{
        ConversationKey, FileRecord, LogPosition, Message, MessageRecord, Result, Seq, StreamState,
        StreamedTextBudget, Timestamp, UrlSigner, UserKey,
    },
    platform::{Conn, sql},
};

const EVENTS_PER_PAGE: i64 = 250;
/// A page ends with the message whose reactions bring it to this many.
const REACTIONS_PER_PAGE: i64 = 20_000;

#[derive(FromQueryResult)]
struct Row {
    #[sea_orm(nested)]
    event: EventRow,
    own_expiry: Option<Timestamp>,
    is_sender_erased: bool,
}

/// Returns the messages among the next events, and the last `seq` that it has covered. A damaged message is an error,
/// so that an export never lacks one unnoticed.
pub async fn message_records(
    conn: &Conn,
    signer: &UrlSigner,
    (conversation, after): LogPosition,
) -> Result<(Vec<MessageRecord>, Seq)> {
    let index = conn.dialect().by_primary_key();
    let mut through = Seq(after.0.saturating_add(EVENTS_PER_PAGE));
    let query = sql!(
        "SELECT {COLUMNS}, e.expires_at AS own_expiry, COALESCE(u.erased_at, u.erasure_begun_at) IS NOT NULL AS is_sender_erased \
         FROM events e {index} {JOIN_NAMES} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq <= ? AND e.type + 0 = {MESSAGE} ORDER BY e.seq",
        conversation,
        after,
        through
    );
    let (mut messages, mut reactions) = (Vec::new(), 0);
    let mut budget = StreamedTextBudget::default();
    for Row { event, own_expiry, is_sender_erased } in conn.rows(query).await? {
        if event.has_expired() {
            continue;
        }
        let mut message = Message { expires_at: own_expiry, ..event.into_message(signer)? };
        // The erasure may not have reached this message yet.
        if is_sender_erased {
            message.sender = None;
            blank(&mut message);
        }
        reactions += message.reactions.values().sum::<i64>();
        budget.spend(Some(&message));
        let seq = message.seq;
        messages.push(message);
        if reactions >= REACTIONS_PER_PAGE || budget.is_spent() {
            through = seq;
            break;
        }
    }
    // An import would create an erased user again, if a record named them.
    let first_author = |message: &Message| message.forwarded_from.as_ref()?.sender.clone();
    let mentioned =
        messages.iter().flat_map(|message| message.mentions.iter().cloned().chain(first_author(message)));
    let mentioned = BTreeSet::from_iter(mentioned);
    for erased in reachable_users(conn, UserKey::SYSTEM, Vec::from_iter(mentioned))
        .await?
        .iter()
        .filter(|one| one.is_erased)
    {
        for message in &mut messages {
            message.mentions.retain(|id| *id != erased.user.id);
            if first_author(message).as_ref() == Some(&erased.user.id) {
                blank(message);
            }
        }
    }
    let named = messages.iter().flat_map(|message| [Some(message.seq), message.thread, message.reply_to]);
    let ids = record_ids(conn, conversation, named.flatten().collect()).await?;
    let mut records = HashMap::<_, _>::from_iter(
        messages.iter().filter_map(|message| Some((message.seq, record(message, &ids)?))),
    );
    let reactions = sql!(
        "SELECT r.seq, r.emoji, u.user_id FROM reactions r LEFT JOIN users u ON u.user_key = r.user_key \
         WHERE r.conversation_key = ? AND r.seq > ? AND r.seq <= ? AND u.erasure_begun_at IS NULL ORDER BY r.seq, r.user_key",
        conversation,
        after,
        through
    );
    for (seq, emoji, user) in conn.tuples::<(Seq, String, String)>(reactions).await? {
        if let Some(record) = records.get_mut(&seq) {
            record.reactions.entry(emoji).or_default().push(user);
        }
    }
    Ok((messages.iter().filter_map(|message| records.remove(&message.seq)).collect(), through))
}

/// Shows a message as its erasure will leave it.
fn blank(message: &mut Message) {
    (message.text, message.metadata, message.mentions, message.attachments, message.forwarded_from) =
        Default::default();
    message.stream = None;
    message.recalled_at.get_or_insert_with(Timestamp::now);
}

/// `None` if the message has expired since it was read.
fn record(message: &Message, ids: &HashMap<Seq, String>) -> Option<MessageRecord> {
    let id_of = |seq: Option<Seq>| ids.get(&seq?).cloned();
    let files = message.attachments.iter().map(|file| FileRecord {
        name: file.facts.name.clone(),
        content_type: Some(file.facts.content_type.clone()),
        path: Some(format!("files/{}", file.facts.id)),
        url: Some(file.url.clone()),
    });
    Some(MessageRecord {
        conversation_id: message.conversation_id.to_string(),
        id: id_of(Some(message.seq))?,
        sender: message.sender.as_ref().map(ToString::to_string),
        text: message.text.clone(),
        stream: message
            .stream
            .map(|stream| if message.is_streaming() { StreamState::Interrupted } else { stream.state }),
        metadata: message.metadata.clone(),
        mentions: message.mentions.iter().map(ToString::to_string).collect(),
        files: files.collect(),
        forwarded_at: message.forwarded_from.as_ref().map(|from| from.created_at),
        forwarded_sender: message
            .forwarded_from
            .as_ref()
            .and_then(|from| Some(from.sender.as_ref()?.to_string())),
        thread: id_of(message.thread),
        reply_to: id_of(message.reply_to),
        reactions: Default::default(),
        pinned: message.pinned,
        created_at: Some(message.created_at),
        edited_at: message.edited_at,
        recalled_at: message.recalled_at,
        expires_at: message.expires_at,
    })
}

/// The `id` in an export of each of these messages that has neither expired nor been purged. An imported message keeps its source's id. Any
/// other has its time in its id, so that it differs from those of an installation that this one was imported from.
async fn record_ids(
    conn: &Conn,
    conversation: ConversationKey,
    seqs: BTreeSet<Seq>,
) -> Result<HashMap<Seq, String>> {
    let is_expired = is_expired(conn.dialect());
    let query = sql!(
        "SELECT e.seq, e.created_at, CASE WHEN e.seq <= c.imported_seq THEN e.client_id END FROM events e {JOIN_EXPIRY} \
         WHERE e.conversation_key = ? AND e.type + 0 > 0 AND NOT {is_expired} AND e.seq IN (..)",
        conversation
    );
    let rows: Vec<(Seq, Timestamp, Option<String>)> = conn.tuples(query.among(seqs)).await?;
    let id = |(seq, at, source): (Seq, Timestamp, Option<String>)| {
        (seq, source.unwrap_or_else(|| format!("tidings:{}:{}", seq.0, at.millis())))
    };
    Ok(rows.into_iter().map(id).collect())
}

/// The `id` in an export of the last message before this position, if there is one.
pub async fn record_id_before(conn: &Conn, (conversation, seq): LogPosition) -> Result<Option<String>> {
    let (dialect, join) = (conn.dialect(), conn.dialect().join_in_order());
    let is_expired = is_expired(dialect);
    // One index has the roots and another the replies, so neither scan passes over other events.
    let roots = format!("events x {} {join} events e", dialect.by_index("events_by_type"));
    let replies = format!("thread_replies x {} {join} events e", dialect.by_index("thread_replies_by_seq"));
    let mut last = BTreeSet::new();
    for (tables, condition) in
        [(roots, format!("AND x.type = {MESSAGE} AND x.thread IS NULL")), (replies, String::new())]
    {
        let query = sql!(
            "SELECT x.seq FROM {tables} ON e.conversation_key = x.conversation_key AND e.seq = x.seq {JOIN_EXPIRY} \
             WHERE x.conversation_key = ? {condition} AND x.seq < ? AND NOT {is_expired} ORDER BY x.seq DESC LIMIT 1",
            conversation,
            seq
        );
        last.extend(conn.tuple::<Seq>(query).await?);
    }
    Ok(record_ids(conn, conversation, last.pop_last().into_iter().collect()).await?.into_values().next())
}
