//! Reads messages as they now stand, under the visibility rule.

use std::collections::HashMap;

use super::{
    Journal,
    rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
    visibility::{JOIN_READER, caller_sees},
};
use crate::{
    model::{
        Caller, ClientId, ConversationKey, Emoji, Limit, Message, Result, Seq, SeqPage, UserId, UserKey,
    },
    platform::{Conn, Sql, sql},
};

pub type Place = (ConversationKey, Seq);

/// A stretch of a log; both ends are exclusive.
#[derive(Clone, Copy)]
pub struct Span {
    pub after: Seq,
    pub before: Seq,
    /// Which end a page is taken from.
    pub forwards: bool,
}

#[derive(Clone, Copy)]
pub enum Among {
    All,
    /// Those that are in no thread.
    Roots,
    /// The replies to this root.
    Thread(Seq),
    Pinned,
}

impl Journal {
    /// A page of the messages that the caller may see, in ascending order.
    pub async fn messages(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        among: Among,
        span: Span,
        limit: Limit,
    ) -> Result<SeqPage<Message>> {
        let (visible, order) = (caller_sees(caller), if span.forwards { "ASC" } else { "DESC" });
        let index = self.database.dialect().by_primary_key();
        let join = self.database.dialect().join_in_order();
        let through = |table| {
            format!("{table} x {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.seq")
        };
        let (source, lead, condition, value) = match among {
            Among::All => (format!("events e {index}"), "e", "", None),
            Among::Roots => (format!("events e {index}"), "e", "AND e.thread IS NULL", None),
            Among::Thread(root) => (through("thread_replies"), "x", "AND x.thread = ?", Some(root.into())),
            Among::Pinned => (through("pins"), "x", "", None),
        };
        let query = format!(
            "SELECT {COLUMNS} FROM {source} {JOIN_NAMES} {JOIN_READER} \
             WHERE {lead}.conversation_key = ? AND {lead}.seq > ? AND {lead}.seq < ? {condition} \
             AND e.type = {MESSAGE} AND {visible} ORDER BY {lead}.seq {order} LIMIT ?"
        );
        let values = [caller.key().into(), conversation.into(), span.after.into(), span.before.into()];
        let values = values.into_iter().chain(value).chain([limit.probe().into()]).collect();
        let mut rows: Vec<EventRow> = self.database.rows(Sql::new(query, values)).await?;
        let has_more = limit.cut(&mut rows);
        rows.sort_by_key(|row| row.seq);
        let items = as_seen_by(&self.database, caller, rows).await?;
        Ok(SeqPage { items: items.into_iter().map(|(_, message)| message).collect(), has_more })
    }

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
    Ok(as_seen_by(conn, caller, conn.rows(query.among(places)).await?).await?.into_iter().collect())
}

/// In each conversation, the last message within its span that the caller may see.
pub async fn last_visible(
    conn: &Conn,
    caller: &Caller,
    spans: Vec<(ConversationKey, Span)>,
) -> Result<Vec<Place>> {
    let (visible, index) = (caller_sees(caller), conn.dialect().by_primary_key());
    let select = format!(
        "SELECT e.conversation_key, e.seq FROM events e {index} {JOIN_READER} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq < ? AND e.type = {MESSAGE} AND {visible} ORDER BY e.seq DESC LIMIT 1"
    );
    let sets: Vec<_> =
        spans.into_iter().map(|(key, span)| [caller.key().0, key.0, span.after.0, span.before.0]).collect();
    conn.tuples(Sql::for_each(select, sets)).await
}

async fn as_seen_by(conn: &Conn, caller: &Caller, rows: Vec<EventRow>) -> Result<Vec<(Place, Message)>> {
    let mut messages =
        rows.into_iter().map(|row| Ok((row.place(), row.into_message()?))).collect::<Result<Vec<_>>>()?;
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
