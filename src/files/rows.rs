//! Shared queries and updates on the `files` table.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryTrait, Select, Set, sea_query::Expr};

use crate::{
    journal::{JOIN_EXPIRY, is_expired},
    model::{FileFacts, FileId, FileState, Timestamp},
    platform::Dialect,
    schema::{dissolution, file},
};

impl From<file::Model> for FileFacts {
    fn from(file::Model { file_id: id, name, size, content_type, width, height, .. }: file::Model) -> Self {
        Self { id, name, size, content_type, width, height }
    }
}

/// The files that are stored, and not left over from a dissolved conversation or an expired message.
pub fn available_files(dialect: Dialect) -> Select<file::Entity> {
    let is_unexpired = format!(
        "COALESCE((SELECT {} FROM events e {JOIN_EXPIRY} \
         WHERE e.conversation_key = files.conversation_key AND e.seq = files.message_seq), 0) = 0",
        is_expired(dialect)
    );
    file::Entity::find()
        .filter(file::Column::State.eq(FileState::Stored))
        .filter(file::Column::ConversationKey.not_in_subquery(dissolution::Entity::find().into_query()))
        .filter(Expr::cust(is_unexpired))
}

/// The condition that a row is an upload, and not the thumbnail of one.
pub fn is_upload() -> Expr {
    file::Column::FileId.not_like(format!("%{}", FileId::THUMBNAIL_SUFFIX))
}

/// Marks files for immediate deletion. A file that is uploading or already marked keeps its `collect_at`, because
/// otherwise an upload's last bytes could arrive after the deletion.
pub fn mark_for_deletion() -> sea_orm::UpdateMany<file::Entity> {
    let keeps_its_time = file::Column::State.is_in([FileState::Uploading, FileState::PendingDeletion]);
    let collect_at = Expr::case(keeps_its_time, Expr::col(file::Column::CollectAt)).finally(0_i64);
    // MySQL assigns from left to right, so `state` must come last.
    file::Entity::update_many()
        .col_expr(file::Column::CollectAt, collect_at.into())
        .col_expr(file::Column::State, Expr::value(FileState::PendingDeletion))
}

pub fn deletion_at(time: Timestamp) -> sea_orm::UpdateMany<file::Entity> {
    let columns = file::ActiveModel {
        state: Set(FileState::PendingDeletion),
        collect_at: Set(Some(time)),
        ..Default::default()
    };
    file::Entity::update_many().set(columns)
}
