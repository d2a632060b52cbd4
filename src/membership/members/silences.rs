//! Keeps a member's silence after they leave, so that leaving and being added again does not lift it.

use std::collections::HashMap;

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect, Set};
use serde::Serialize;

use crate::{
    model::{ConversationId, ConversationKey, Cursor, Limit, Page, Result, Timestamp, UserKey},
    platform::{Database, Txn, key_lists, select_among, sql},
    schema::{conversation, kept_silence},
};

const SILENCES_PER_DELETE: usize = 256;

/// A silence in a conversation that its user has left.
#[derive(Serialize, FromQueryResult)]
pub struct KeptSilence {
    #[serde(skip)]
    conversation_key: ConversationKey,
    conversation_id: ConversationId,
    silenced_until: Timestamp,
}

pub async fn kept_silences(
    database: &Database,
    user: UserKey,
    cursor: Option<&Cursor>,
) -> Result<Page<KeptSilence>> {
    let silences = kept_silence::Entity::find()
        .left_join(conversation::Entity)
        .column(conversation::Column::ConversationId)
        .filter(kept_silence::Column::UserKey.eq(user))
        .filter(
            kept_silence::Column::ConversationKey
                .gt(Cursor::position::<ConversationKey>(cursor)?.unwrap_or_default()),
        )
        .order_by_asc(kept_silence::Column::ConversationKey)
        .limit(Limit::MAX.probe() as u64);
    let silences = silences.into_model::<KeptSilence>().all(database).await?;
    Ok(Page::from_probe(silences, Limit::MAX, |silence| silence.conversation_key))
}

/// Deletes the kept silences that have expired.
pub async fn prune_silences(database: &Database) -> Result<()> {
    let now = Timestamp::now();
    loop {
        let ended = kept_silence::Entity::find().filter(kept_silence::Column::SilencedUntil.lte(now));
        let ended = ended.limit(SILENCES_PER_DELETE as u64).all(database).await?;
        let ended = &Vec::from_iter(ended.iter().map(|row| (row.user_key, row.conversation_key)));
        if ended.is_empty() {
            return Ok(());
        }
        let delete = |txn: Txn| async move {
            let delete = sql!(
                "DELETE FROM kept_silences WHERE silenced_until <= ? AND (user_key, conversation_key) IN (..)",
                now
            );
            txn.execute(delete.among(ended.clone())).await
        };
        database.transaction(delete).await?;
    }
}

/// Saves the silence of a member who is leaving, unless it has expired.
pub fn keep_silence(txn: &Txn, conversation: ConversationKey, user: UserKey, until: Option<Timestamp>) {
    txn.defer(delete_silences(conversation, vec![user]));
    let row = |until| kept_silence::ActiveModel {
        user_key: Set(user),
        conversation_key: Set(conversation),
        silenced_until: Set(until),
    };
    txn.defer_inserts(until.filter(|until| *until > Timestamp::now()).map(row), None);
}

/// Deletes the kept silences of users who are joining, and returns the unexpired ones for their new member rows.
pub async fn take_silences(
    txn: &Txn,
    conversation: ConversationKey,
    users: &[UserKey],
) -> Result<HashMap<UserKey, Timestamp>> {
    let among = |users| {
        kept_silence::Entity::find()
            .filter(kept_silence::Column::ConversationKey.eq(conversation))
            .filter(kept_silence::Column::UserKey.is_in(users))
            .all(txn)
    };
    let kept = select_among(users.to_vec(), among).await?;
    for users in key_lists(kept.iter().map(|row| row.user_key)) {
        txn.defer(delete_silences(conversation, users));
    }
    let running = kept.iter().filter(|row| row.silenced_until > Timestamp::now());
    Ok(running.map(|row| (row.user_key, row.silenced_until)).collect())
}

fn delete_silences(
    conversation: ConversationKey,
    users: Vec<UserKey>,
) -> sea_orm::DeleteMany<kept_silence::Entity> {
    kept_silence::Entity::delete_many()
        .filter(kept_silence::Column::ConversationKey.eq(conversation))
        .filter(kept_silence::Column::UserKey.is_in(users))
}
