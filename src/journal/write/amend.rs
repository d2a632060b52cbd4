//! Changes a stored message. The caller must hold the conversation's lock, and append the event in the same
//! transaction.
//!
//! A message has one row. An edit overwrites that row and `message.edited` events read their content from it, so a
//! recall has only one place to wipe. The cost is that earlier versions of the text are not kept.

use std::collections::BTreeSet;

use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, Set};
use serde_json::json;

use super::new_event::{Change, MessageBody};
use crate::{
    identity::user_keys,
    journal::rows::to_json,
    model::{ConversationKey, Emoji, EventType, LogPosition, Message, Result, Seq, Timestamp, UserKey},
    platform::{Txn, key_lists, select_among, sql},
    schema::{event, hidden_message, mention, pin, reaction},
};

pub enum Amendment<'a> {
    /// The new body, and the keys of the users that it mentions.
    Edit(MessageBody, &'a [UserKey]),
    Recall,
    Pin(bool),
    /// Adds or removes a reaction. The caller must have checked that the user lacks it or has it, respectively.
    React {
        user: UserKey,
        emoji: &'a Emoji,
        add: bool,
    },
}

impl Amendment<'_> {
    /// Updates the message's rows and returns the change to append. `message` is the current state, and `seq` is the
    /// number that the change will get.
    pub async fn apply(
        self,
        txn: &Txn,
        conversation: ConversationKey,
        message: &Message,
        seq: Seq,
    ) -> Result<Change> {
        let position = (conversation, message.seq);
        let now = Timestamp::now();
        let mut data = json!({"message_seq": message.seq});
        let mut row = event::ActiveModel { updated_seq: Set(Some(seq)), ..Default::default() };
        let kind = match self {
            Self::Edit(MessageBody { text, metadata, mentions }, mentioned) => {
                forget_mentions(txn, position, message).await?;
                insert_mentions(txn, mentioned.iter().map(|user| (position, *user)).collect());
                row.text = Set(text);
                row.metadata = Set(metadata);
                row.mentions = Set(to_json(&mentions));
                row.edited_at = Set(Some(now));
                EventType::MessageEdited
            }
            Self::Recall => {
                forget_mentions(txn, position, message).await?;
                row.text = Set(None);
                row.metadata = Set(None);
                row.mentions = Set(None);
                row.attachments = Set(None);
                row.recalled_at = Set(Some(now));
                EventType::MessageRecalled
            }
            Self::Pin(true) => {
                let pin = pin::ActiveModel {
                    conversation_key: Set(conversation),
                    seq: Set(message.seq),
                    created_at: Set(now),
                };
                pin::Entity::insert(pin).exec_without_returning(txn).await?;
                row.pinned = Set(Some(true));
                EventType::MessagePinned
            }
            Self::Pin(false) => {
                pin::Entity::delete_by_id(position).exec(txn).await?;
                row.pinned = Set(None);
                EventType::MessageUnpinned
            }
            Self::React { user, emoji, add } => {
                store_reaction(txn, position, user, emoji, add).await?;
                let mut totals = message.reactions.clone();
                let count = totals.remove(emoji).unwrap_or(0) + if add { 1 } else { -1 };
                totals.extend((count > 0).then(|| (emoji.clone(), count)));
                data["emoji"] = json!(emoji);
                data["count"] = json!(count);
                row.reactions = Set(to_json(&totals));
                if add { EventType::ReactionAdded } else { EventType::ReactionRemoved }
            }
        };
        update_event(position, row).exec(txn).await?;
        Ok(Change { about: Some(message.seq), ..Change::new(kind, &data) })
    }
}

pub fn update_event(
    (conversation, seq): LogPosition,
    columns: event::ActiveModel,
) -> sea_orm::UpdateMany<event::Entity> {
    event::Entity::update_many()
        .set(columns)
        .filter(event::Column::ConversationKey.eq(conversation))
        .filter(event::Column::Seq.eq(seq))
}

pub async fn pin_count(txn: &Txn, conversation: ConversationKey) -> Result<i64> {
    Ok(pin::Entity::find().filter(pin::Column::ConversationKey.eq(conversation)).count(txn).await? as i64)
}

pub fn insert_mentions(txn: &Txn, mentions: Vec<(LogPosition, UserKey)>) {
    let row = |((conversation, seq), user)| mention::ActiveModel {
        conversation_key: Set(conversation),
        user_key: Set(user),
        seq: Set(seq),
    };
    txn.defer_inserts(mentions.into_iter().map(row), None);
}

async fn forget_mentions(txn: &Txn, (conversation, seq): LogPosition, message: &Message) -> Result<()> {
    for users in key_lists(user_keys(txn, message.mentions.clone()).await?.into_values()) {
        let mentions = mention::Entity::delete_many()
            .filter(mention::Column::ConversationKey.eq(conversation))
            .filter(mention::Column::Seq.eq(seq))
            .filter(mention::Column::UserKey.is_in(users));
        mentions.exec(txn).await?;
    }
    Ok(())
}

async fn store_reaction(
    txn: &Txn,
    (conversation, seq): LogPosition,
    user: UserKey,
    emoji: &Emoji,
    add: bool,
) -> Result<()> {
    if add {
        let reaction = reaction::ActiveModel {
            conversation_key: Set(conversation),
            seq: Set(seq),
            user_key: Set(user),
            emoji: Set(emoji.clone()),
            created_at: Set(Timestamp::now()),
        };
        reaction::Entity::insert(reaction).exec_without_returning(txn).await?;
    } else {
        reaction::Entity::delete_by_id((conversation, seq, user, emoji.clone())).exec(txn).await?;
    }
    Ok(())
}

/// Hides messages from one user, and returns those that were not hidden before.
pub async fn hide(
    txn: &Txn,
    user: UserKey,
    conversation: ConversationKey,
    seqs: &BTreeSet<Seq>,
) -> Result<BTreeSet<Seq>> {
    let among = |seqs| {
        hidden_message::Entity::find()
            .filter(hidden_message::Column::UserKey.eq(user))
            .filter(hidden_message::Column::ConversationKey.eq(conversation))
            .filter(hidden_message::Column::Seq.is_in(seqs))
            .all(txn)
    };
    let hidden = select_among(Vec::from_iter(seqs.iter().copied()), among).await?;
    let new = seqs - &hidden.iter().map(|row| row.seq).collect();
    let row = |seq: &Seq| hidden_message::ActiveModel {
        user_key: Set(user),
        conversation_key: Set(conversation),
        seq: Set(*seq),
    };
    txn.defer_inserts(new.iter().map(row), None);
    Ok(new)
}

/// Clears the messages' `client_id` and `request_hash`, for an erasure. A recall keeps them so that a late retry stores
/// nothing, but the `client_id` is text that the sender chose and the hash is derived from the content.
pub fn clear_idempotency_keys(txn: &Txn, positions: &[LogPosition]) {
    let forget =
        sql!("UPDATE events SET client_id = NULL, request_hash = NULL WHERE (conversation_key, seq) IN (..)");
    txn.defer(forget.among(positions.to_vec()));
}
