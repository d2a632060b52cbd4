//! Changes a stored message. The caller must hold the conversation's lock, and append the event in the same
//! transaction.
//!
//! A message has one row. An edit overwrites that row and `message.edited` events read their content from it, so a
//! recall has only one place to wipe. The cost is that earlier versions of the text are not kept.

use std::collections::BTreeSet;

use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, Set};
use serde_json::{Value, json};

use super::new_event::{Change, MessageBody};
use crate::{
    identity::user_keys,
    journal::{rows::to_json, streams::delete_streams},
    model::{
        ConversationKey, Emoji, EventType, LogPosition, Message, Result, Seq, Timestamp, UserId, UserKey,
    },
    platform::{Txn, key_lists, select_among, sql},
    schema::{event, hidden_message, mention, pin, reaction},
};

pub enum Amendment {
    /// The new body, and the keys of the users that it mentions.
    Edit(MessageBody, Vec<UserKey>),
    Recall,
    Pin(bool),
    /// Adds or removes a reaction. The caller must have checked that the user lacks it or has it, respectively.
    React {
        user: UserKey,
        emoji: Emoji,
        add: bool,
    },
    /// Removes a reaction that the user has, on the word of an admin or, if `by` is `None`, of the system.
    RemoveReaction {
        user: UserKey,
        emoji: Emoji,
        by: Option<UserId>,
    },
}

impl Amendment {
    /// Updates the message and its rows, and returns the change to append. `seq` is the number that the change will
    /// get. The writes are deferred, so that a batch of amendments shares one round trip.
    pub async fn apply(
        self,
        txn: &Txn,
        conversation: ConversationKey,
        message: &mut Message,
        seq: Seq,
    ) -> Result<Change> {
        let position = (conversation, message.seq);
        let now = Timestamp::now();
        let mut data = json!({"message_seq": message.seq});
        let mut row = event::ActiveModel { updated_seq: Set(Some(seq)), ..Default::default() };
        message.updated_seq = seq;
        let kind = match self {
            Self::Edit(body, mentioned) => {
                replace_body(txn, position, message, body, &mut row).await?;
                insert_mentions(txn, mentioned.iter().map(|user| (position, *user)).collect());
                message.edited_at = Some(now);
                row.edited_at = Set(message.edited_at);
                EventType::MessageEdited
            }
            Self::Recall => {
                replace_body(txn, position, message, MessageBody::default(), &mut row).await?;
                if message.is_streaming() {
                    delete_streams(txn, &[position]);
                }
                message.stream = None;
                row.stream_state = Set(None);
                message.attachments.clear();
                row.attachments = Set(None);
                message.forwarded_from = None;
                row.forwarded_from = Set(None);
                message.recalled_at = Some(now);
                row.recalled_at = Set(message.recalled_at);
                EventType::MessageRecalled
            }
            Self::Pin(pinned) => {
                store_pin(txn, position, pinned);
                message.pinned = pinned;
                row.pinned = Set(pinned.then_some(true));
                if pinned { EventType::MessagePinned } else { EventType::MessageUnpinned }
            }
            Self::React { user, emoji, add } => {
                store_reaction(txn, position, user, &emoji, add);
                count_reaction(message, emoji, if add { 1 } else { -1 }, &mut data, &mut row);
                if add { EventType::ReactionAdded } else { EventType::ReactionRemoved }
            }
            Self::RemoveReaction { user, emoji, by } => {
                store_reaction(txn, position, user, &emoji, false);
                count_reaction(message, emoji, -1, &mut data, &mut row);
                data["removed_by"] = json!(by);
                EventType::ReactionRemoved
            }
        };
        txn.defer(update_event(position, row));
        Ok(Change { about: Some(message.seq), ..Change::new(kind, &data) })
    }
}

/// Puts the emoji's new count in the message, in its event's data and in the update of its row.
fn count_reaction(
    message: &mut Message,
    emoji: Emoji,
    step: i64,
    data: &mut Value,
    row: &mut event::ActiveModel,
) {
    let count = message.reactions.remove(&emoji).unwrap_or(0) + step;
    (data["emoji"], data["count"]) = (json!(emoji), json!(count));
    message.reactions.extend((count > 0).then_some((emoji, count)));
    row.reactions = Set(to_json(&message.reactions));
}

/// Puts `body` in the message and in the update of its row, and deletes the mentions of the old body.
async fn replace_body(
    txn: &Txn,
    position: LogPosition,
    message: &mut Message,
    body: MessageBody,
    row: &mut event::ActiveModel,
) -> Result<()> {
    forget_mentions(txn, position, message).await?;
    row.text = Set(body.text.clone());
    row.metadata = Set(body.metadata.clone());
    row.mentions = Set(to_json(&body.mentions));
    MessageBody { text: message.text, metadata: message.metadata, mentions: message.mentions } = body;
    Ok(())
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
        txn.defer(mentions);
    }
    Ok(())
}

fn store_pin(txn: &Txn, (conversation, seq): LogPosition, pinned: bool) {
    if pinned {
        txn.defer(pin::Entity::insert(pin::ActiveModel {
            conversation_key: Set(conversation),
            seq: Set(seq),
            created_at: Set(Timestamp::now()),
        }));
    } else {
        let pins = pin::Entity::delete_many().filter(pin::Column::ConversationKey.eq(conversation));
        txn.defer(pins.filter(pin::Column::Seq.eq(seq)));
    }
}

pub fn store_reaction(txn: &Txn, (conversation, seq): LogPosition, user: UserKey, emoji: &Emoji, add: bool) {
    if add {
        txn.defer(reaction::Entity::insert(reaction::ActiveModel {
            conversation_key: Set(conversation),
            seq: Set(seq),
            user_key: Set(user),
            emoji: Set(emoji.clone()),
            created_at: Set(Timestamp::now()),
        }));
    } else {
        let reaction = reaction::Entity::delete_many()
            .filter(reaction::Column::ConversationKey.eq(conversation))
            .filter(reaction::Column::Seq.eq(seq))
            .filter(reaction::Column::UserKey.eq(user))
            .filter(reaction::Column::Emoji.eq(emoji.clone()));
        txn.defer(reaction);
    }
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
