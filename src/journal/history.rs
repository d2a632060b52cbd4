//! Reads messages as they now stand, under the visibility rule.

use std::collections::HashMap;

use super::{
    Journal, Span,
    rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
    visibility::{JOIN_READER, caller_sees},
};
use crate::{
    model::{Caller, ClientId, ConversationKey, Emoji, Limit, Message, Result, Seq, UserId, UserKey},
    platform::{Conn, Sql, sql},
};

pub type Place = (ConversationKey, Seq);

impl Journal {
    /// The message that `sender` stored under `client_id`, visible or not.
    pub async fn seq_of(
        &self,
        sender: UserKey,
        conversation: ConversationKey,
        client_id: ClientId,
    ) -> Result<Option<Seq>> {
        let query = sql!(
            "SELECT seq FROM events WHERE actor_key = ? AND conversation_key = ? AND client_id = ?",
            sender,
            conversation,
            client_id
        );
        self.database.tuple(query).await
    }

    /// Who reacted to a message with what, in order past `after`.
    pub async fn reactions(
        &self,
        (conversation, seq): Place,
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
        self.database.tuples(query).await
    }
}

/// Those of the messages that exist and that the caller may see.
pub async fn messages_at(
    conn: &Conn,
    caller: &Caller,
    places: Vec<Place>,
) -> Result<HashMap<Place, Message>> {
    let visible = caller_sees(caller);
    let query = sql!(
        "SELECT {COLUMNS} FROM events e {JOIN_NAMES} {JOIN_READER} \
         WHERE e.type = {MESSAGE} AND c.dissolved_at IS NULL AND {visible} AND (e.conversation_key, e.seq) IN (..)",
        caller.key()
    );
    let rows: Vec<EventRow> = conn.rows(query.among(places)).await?;
    let messages = rows.into_iter().filter_map(EventRow::into_shown_message).collect();
    Ok(as_seen_by(conn, caller, messages).await?.into_iter().collect())
}

/// In each conversation, the last message within its span that the caller may see.
pub async fn last_visible(
    conn: &Conn,
    caller: &Caller,
    spans: Vec<(ConversationKey, Span)>,
) -> Result<Vec<Place>> {
    let (visible, index) = (caller_sees(caller), conn.dialect().by_primary_key());
    let select = format!(
        "SELECT e.conversation_key, e.seq FROM events e {index} {JOIN_NAMES} {JOIN_READER} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq < ? AND e.type = {MESSAGE} AND {visible} ORDER BY e.seq DESC LIMIT 1"
    );
    let sets: Vec<_> =
        spans.into_iter().map(|(key, span)| [caller.key().0, key.0, span.after.0, span.before.0]).collect();
    conn.tuples(Sql::for_each(select, sets)).await
}

pub(super) async fn as_seen_by(
    conn: &Conn,
    caller: &Caller,
    mut messages: Vec<(Place, Message)>,
) -> Result<Vec<(Place, Message)>> {
    let seen = messages.iter_mut().map(|((conversation, _), message)| (caller.key(), *conversation, message));
    add_own_reactions(conn, seen.collect()).await?;
    Ok(messages)
}

/// Gives each message the reactions of the user beside it.
pub(super) async fn add_own_reactions(
    conn: &Conn,
    mut messages: Vec<(UserKey, ConversationKey, &mut Message)>,
) -> Result<()> {
    messages.retain(|(.., message)| !message.reactions.is_empty());
    let reacted: Vec<_> = messages.iter().map(|(user, key, message)| (*key, message.seq, *user)).collect();
    let own = sql!(
        "SELECT conversation_key, seq, emoji FROM reactions WHERE (conversation_key, seq, user_key) IN (..)"
    );
    let mut own: Vec<(ConversationKey, Seq, Emoji)> = conn.tuples(own.among(reacted)).await?;
    own.sort();
    for (conversation, seq, emoji) in own {
        if let Some((.., message)) =
            messages.iter_mut().find(|(_, key, message)| (*key, message.seq) == (conversation, seq))
        {
            message.my_reactions.push(emoji);
        }
    }
    Ok(())
}
