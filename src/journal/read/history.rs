//! Reads messages in their current state, applying the visibility rule.

use std::collections::HashMap;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};

use crate::{
    journal::{
        rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
        visibility::{JOIN_READER, caller_sees},
    },
    model::{
        Caller, ClientId, ConversationKey, Emoji, Error, Limit, LogPosition, Message, Result, Seq, UrlSigner,
        UserId, UserKey,
    },
    platform::{Conn, sql},
    schema::event,
};

/// The message that `sender` stored under `client_id`, visible or not.
pub async fn seq_of_client_id(
    conn: &Conn,
    sender: UserKey,
    conversation: ConversationKey,
    client_id: ClientId,
) -> Result<Option<Seq>> {
    let message = event::Entity::find()
        .select_only()
        .column(event::Column::Seq)
        .filter(event::Column::ActorKey.eq(sender))
        .filter(event::Column::ConversationKey.eq(conversation))
        .filter(event::Column::ClientId.eq(client_id));
    Ok(message.into_tuple().one(conn).await?)
}

/// Who reacted to a message with what, in order past `after`.
pub async fn reactions_to(
    conn: &Conn,
    (conversation, seq): LogPosition,
    after: (UserKey, String),
    limit: Limit,
) -> Result<Vec<(UserKey, UserId, Emoji)>> {
    let query = sql!(
        "SELECT r.user_key, u.user_id, r.emoji FROM reactions r LEFT JOIN users u ON u.user_key = r.user_key \
         WHERE r.conversation_key = ? AND r.seq = ? AND r.user_key >= ? AND (r.user_key, r.emoji) > (?, ?) \
         ORDER BY r.user_key, r.emoji LIMIT ?",
        conversation,
        seq,
        after.0,
        after.0,
        after.1,
        limit.probe()
    );
    conn.tuples(query).await
}

/// Returns the messages at these positions, leaving out any that do not exist or that the caller may not see.
pub async fn messages_at(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    positions: Vec<LogPosition>,
) -> Result<HashMap<LogPosition, Message>> {
    messages_where(conn, signer, caller, "c.dissolved_at IS NULL", positions).await
}

/// Like [`messages_at`], but the system also gets the messages of a dissolved conversation.
pub async fn history_at(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    positions: Vec<LogPosition>,
) -> Result<HashMap<LogPosition, Message>> {
    messages_where(conn, signer, caller, "c.purged_at IS NULL", positions).await
}

async fn messages_where(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    is_readable: &str,
    positions: Vec<LogPosition>,
) -> Result<HashMap<LogPosition, Message>> {
    let visible = caller_sees(caller);
    let query = sql!(
        "SELECT {COLUMNS} FROM events e {JOIN_NAMES} {JOIN_READER} \
         WHERE ABS(e.type) = {MESSAGE} AND {is_readable} AND {visible} AND (e.conversation_key, e.seq) IN (..)",
        caller.key()
    );
    let rows: Vec<EventRow> = conn.rows(query.among(positions)).await?;
    let messages = rows.into_iter().filter_map(|row| row.into_shown_message(signer)).collect();
    Ok(as_seen_by(conn, caller, messages).await?.into_iter().collect())
}

pub async fn as_seen_by(
    conn: &Conn,
    caller: &Caller,
    mut messages: Vec<(LogPosition, Message)>,
) -> Result<Vec<(LogPosition, Message)>> {
    let seen = messages.iter_mut().map(|((conversation, _), message)| (caller.key(), *conversation, message));
    add_own_reactions(conn, seen.collect()).await?;
    Ok(messages)
}

/// Fills in each message's `my_reactions` for the user that it is paired with.
pub async fn add_own_reactions(
    conn: &Conn,
    mut messages: Vec<(UserKey, ConversationKey, &mut Message)>,
) -> Result<()> {
    messages.retain(|(.., message)| !message.reactions.is_empty());
    let reacted: Vec<_> = messages.iter().map(|(user, key, message)| (*key, message.seq, *user)).collect();
    let own = sql!(
        "SELECT conversation_key, seq, user_key, emoji FROM reactions WHERE (conversation_key, seq, user_key) IN (..)"
    );
    let mut own: Vec<(ConversationKey, Seq, UserKey, Emoji)> = conn.tuples(own.among(reacted)).await?;
    own.sort();
    for (user, conversation, message) in messages {
        let key = (conversation, message.seq, user);
        let from = &own[own.partition_point(|row| (row.0, row.1, row.2) < key)..];
        let theirs = from.iter().take_while(|row| (row.0, row.1, row.2) == key);
        message.my_reactions = theirs.map(|(.., emoji)| emoji.clone()).collect();
    }
    Ok(())
}

/// Fails unless the message exists and the caller may see it.
pub async fn visible_message(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    position: LogPosition,
) -> Result<Message> {
    messages_at(conn, signer, caller, vec![position]).await?.remove(&position).ok_or(Error::MessageNotFound)
}
