//! Takes a user who is being erased out of every conversation.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set, sea_query::Expr};

use super::{editor::Editor, members::take_out_member};
use crate::{
    model::{ClientId, ConversationId, Result, User, UserKey},
    outbox::Staged,
    platform::{Database, Txn},
    schema::{block, cleared_history, conversation, invite, kept_silence, member, slow_send},
};

/// Takes the user out of one conversation. Returns false if they were in none.
pub async fn leave_next_conversation(editor: &Editor, user: &User) -> Result<bool> {
    let next = member::Entity::find()
        .left_join(conversation::Entity)
        .select_only()
        .column(conversation::Column::ConversationId)
        .filter(member::Column::UserKey.eq(user.key));
    let Some(id) = next.into_tuple::<ConversationId>().one(&editor.database).await? else { return Ok(false) };
    editor
        .edit_even_if_dissolved(&id, std::slice::from_ref(user), |editing| async move {
            let Some(status) = editing.members.status(user.key) else { return Ok(Staged::default()) };
            if editing.members.is_dissolved() {
                member::Entity::delete_by_id((editing.members.key, user.key)).exec(&editing.txn).await?;
                return Ok(Staged::default());
            }
            // The other user keeps the direct conversation. Clearing the pair lets the two user ids start a new one.
            editing
                .update_row(conversation::ActiveModel {
                    pair_low: Set(None),
                    pair_high: Set(None),
                    ..Default::default()
                })
                .await?;
            let removal = take_out_member(&editing, user, status, false).await?;
            editing.record(removal, &[]).await
        })
        .await?;
    Ok(true)
}

/// Erases the user's records that remain after their memberships are gone. Blocks that other users placed on this user
/// belong to those users, and are kept. So are bans, or a user could lift one by asking to be erased.
pub async fn erase_membership_records(database: &Database, user: UserKey) -> Result<()> {
    database.delete_rows_of(user, block::Entity).await?;
    database.delete_rows_of(user, cleared_history::Entity).await?;
    database.delete_rows_of(user, kept_silence::Entity).await?;
    database.delete_rows_of(user, invite::Entity).await?;
    database.delete_rows_of(user, slow_send::Entity).await?;
    let forget = |txn: Txn| async move {
        let created = conversation::Entity::update_many()
            .col_expr(conversation::Column::ClientId, Expr::value(None::<ClientId>))
            .filter(conversation::Column::CreatorKey.eq(user))
            .filter(conversation::Column::ClientId.is_not_null());
        Ok(created.exec(&txn).await?)
    };
    database.transaction(forget).await.map(drop)
}
