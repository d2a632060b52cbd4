//! Reads the messages that a batch of writes refers to, applying the visibility rule for each of their callers.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::history::add_own_reactions;
use crate::{
    journal::{
        expiry::is_expired,
        rows::{COLUMNS, EventRow, JOIN_NAMES, MESSAGE},
        visibility::MEMBER_SEES,
    },
    model::{Emoji, Error, LogPosition, Message, Result, UrlSigner, UserKey},
    platform::{Conn, Sql},
};

/// One copy of each message, so that a change by one caller is seen by the next.
pub struct SeenMessages {
    messages: HashMap<LogPosition, Message>,
    /// Has an entry for each message that a caller may see, with that caller's reactions to it.
    own_reactions: HashMap<(UserKey, LogPosition), Vec<Emoji>>,
}

impl SeenMessages {
    /// The conversations must not be dissolved. Runs no statement if nothing is `wanted`.
    pub async fn read(
        conn: &Conn,
        signer: &UrlSigner,
        wanted: BTreeSet<(UserKey, LogPosition)>,
    ) -> Result<Self> {
        #[derive(FromQueryResult)]
        struct Row {
            #[sea_orm(nested)]
            event: EventRow,
            reader: UserKey,
        }
        let join = conn.dialect().join_in_order();
        let system = UserKey::SYSTEM.0;
        // By the database's clock, which retention follows, so that nothing is written to a message that it is deleting.
        let is_expired = is_expired(conn.dialect());
        let select = format!(
            "SELECT {COLUMNS}, w.reader FROM (..) w \
             {join} events e ON e.conversation_key = w.conversation_key AND e.seq = w.seq {JOIN_NAMES} \
             LEFT JOIN members m ON m.conversation_key = e.conversation_key AND m.user_key = w.reader \
             WHERE e.type = {MESSAGE} AND (w.reader = {system} OR {MEMBER_SEES}) AND NOT {is_expired}"
        );
        let sets = wanted.into_iter().map(|(reader, (key, seq))| [reader.0, key.0, seq.0]).collect();
        let rows = conn.rows(Sql::from_table(select, ["reader", "conversation_key", "seq"], sets)).await?;
        let decode = |Row { event, reader }| Some((reader, event.into_shown_message(signer)?));
        let mut copies = Vec::from_iter(rows.into_iter().filter_map(decode));
        let pairs = copies.iter_mut().map(|(reader, ((key, _), message))| (*reader, *key, message));
        add_own_reactions(conn, pairs.collect()).await?;

        let mut seen = Self { messages: HashMap::new(), own_reactions: HashMap::new() };
        for (reader, (position, mut message)) in copies {
            seen.own_reactions.insert((reader, position), std::mem::take(&mut message.my_reactions));
            seen.messages.insert(position, message);
        }
        Ok(seen)
    }

    /// Returns the message and the reader's reactions to it, unless it does not exist or the reader may not see it.
    pub fn get(&mut self, reader: UserKey, position: LogPosition) -> Result<(&mut Message, &mut Vec<Emoji>)> {
        let own = self.own_reactions.get_mut(&(reader, position));
        self.messages.get_mut(&position).zip(own).ok_or(Error::MessageNotFound)
    }
}
