//! Changes a stored message. The caller holds its conversation, and appends the event in the same transaction.

use serde_json::json;

use super::{Change, Place, rows::to_json};
use crate::{
    model::{ConversationKey, Emoji, EventType, Message, Metadata, Result, Seq, Timestamp, UserId, UserKey},
    platform::{Sql, Txn, sql},
};

const MENTIONS: &str = "mentions (conversation_key, user_key, seq)";

/// What an author wrote, within every limit.
#[derive(Default, PartialEq)]
pub struct Body {
    pub text: Option<String>,
    pub metadata: Option<Metadata>,
    pub mentions: Vec<UserId>,
}

pub enum Amendment<'a> {
    /// With the keys of those whom it mentions.
    Edit(Body, &'a [UserKey]),
    Recall,
    Pin(bool),
    /// Adds the user's reaction, which they do not have, or takes away one that they do.
    React {
        user: UserKey,
        emoji: &'a Emoji,
        add: bool,
    },
}

impl Amendment<'_> {
    /// `message` is as it stands, and `seq` the number that the returned change will get.
    pub async fn apply(
        self,
        txn: &Txn,
        conversation: ConversationKey,
        message: &Message,
        seq: Seq,
    ) -> Result<Change> {
        let (place, now) = ((conversation, message.seq), Timestamp::now());
        let mut data = json!({"message_seq": message.seq});
        let (kind, columns, values) = match self {
            Self::Edit(Body { text, metadata, mentions }, mentioned) => {
                forget_mentions(txn, place, message).await?;
                note_mentions(txn, mentioned.iter().map(|user| (place, *user)).collect());
                let values = vec![text.into(), metadata.into(), to_json(&mentions).into(), now.into()];
                (EventType::MessageEdited, "text = ?, metadata = ?, mentions = ?, edited_at = ?", values)
            }
            Self::Recall => {
                forget_mentions(txn, place, message).await?;
                let wipe =
                    "text = NULL, metadata = NULL, mentions = NULL, attachments = NULL, recalled_at = ?";
                (EventType::MessageRecalled, wipe, vec![now.into()])
            }
            Self::Pin(true) => {
                let insert = sql!(
                    "INSERT INTO pins (conversation_key, seq, created_at) VALUES (?, ?, ?)",
                    conversation,
                    message.seq,
                    now
                );
                txn.execute(insert).await?;
                (EventType::MessagePinned, "pinned = 1", Vec::new())
            }
            Self::Pin(false) => {
                txn.execute(sql!(
                    "DELETE FROM pins WHERE conversation_key = ? AND seq = ?",
                    conversation,
                    message.seq
                ))
                .await?;
                (EventType::MessageUnpinned, "pinned = NULL", Vec::new())
            }
            Self::React { user, emoji, add } => {
                store_reaction(txn, place, user, emoji, add).await?;
                let mut totals = message.reactions.clone();
                let count = totals.remove(emoji).unwrap_or(0) + if add { 1 } else { -1 };
                totals.extend((count > 0).then(|| (emoji.clone(), count)));
                (data["emoji"], data["count"]) = (json!(emoji), json!(count));
                let kind = if add { EventType::ReactionAdded } else { EventType::ReactionRemoved };
                (kind, "reactions = ?", vec![to_json(&totals).into()])
            }
        };
        let update =
            format!("UPDATE events SET {columns}, updated_seq = ? WHERE conversation_key = ? AND seq = ?");
        txn.execute(Sql::new(
            update,
            [values, vec![seq.into(), conversation.into(), message.seq.into()]].concat(),
        ))
        .await?;
        Ok(Change { about: Some(message.seq), ..Change::new(kind, &data) })
    }
}

pub async fn pin_count(txn: &Txn, conversation: ConversationKey) -> Result<i64> {
    Ok(txn
        .tuple(sql!("SELECT COUNT(*) FROM pins WHERE conversation_key = ?", conversation))
        .await?
        .unwrap_or(0))
}

pub(super) fn note_mentions(txn: &Txn, mentions: Vec<(Place, UserKey)>) {
    let rows = mentions
        .into_iter()
        .map(|((conversation, seq), user)| [conversation.into(), user.into(), seq.into()]);
    txn.insert(MENTIONS, rows, "");
}

async fn forget_mentions(txn: &Txn, (conversation, seq): Place, message: &Message) -> Result<()> {
    let users = sql!("SELECT user_key FROM users WHERE user_id IN (..)").among(message.mentions.clone());
    let users: Vec<UserKey> = txn.tuples(users).await?;
    let delete = sql!(
        "DELETE FROM mentions WHERE conversation_key = ? AND seq = ? AND user_key IN (..)",
        conversation,
        seq
    );
    txn.execute(delete.among(users)).await.map(drop)
}

async fn store_reaction(
    txn: &Txn,
    (conversation, seq): Place,
    user: UserKey,
    emoji: &Emoji,
    add: bool,
) -> Result<()> {
    let mut values = vec![conversation.into(), seq.into(), user.into(), emoji.clone().into()];
    let statement = if add {
        values.push(Timestamp::now().into());
        "INSERT INTO reactions (conversation_key, seq, user_key, emoji, created_at) VALUES (?, ?, ?, ?, ?)"
    } else {
        "DELETE FROM reactions WHERE conversation_key = ? AND seq = ? AND user_key = ? AND emoji = ?"
    };
    txn.execute(Sql::new(statement.to_owned(), values)).await.map(drop)
}
