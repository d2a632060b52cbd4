//! Each user's limits on the number and the size of their stored files.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, sea_query::Expr};

use super::rows::is_upload;
use crate::{
    config::Limits,
    identity::lock_users,
    model::{Error, FileState, Result, UserKey},
    platform::Txn,
    schema::file,
};

/// Locks the user, and returns how many more bytes they may store. Fails if they may store no more files. Thumbnails
/// count towards the bytes, but not towards the files.
pub async fn bytes_left(txn: &Txn, user: UserKey, limits: &Limits) -> Result<i64> {
    lock_users(txn, [user]).await?;
    // MySQL's SUM is a decimal.
    let used = file::Entity::find()
        .select_only()
        .column_as(Expr::cust_with_expr("COUNT(CASE WHEN ? THEN 1 END)", is_upload()), "files")
        .column_as(Expr::cust("CAST(COALESCE(SUM(size), 0) AS SIGNED)"), "bytes")
        .filter(file::Column::UploaderKey.eq(user))
        .filter(file::Column::State.ne(FileState::PendingDeletion));
    let (count, bytes): (i64, i64) = used.into_tuple().one(txn).await?.unwrap_or_default();
    if count >= limits.user_files.signed() {
        return Err(Error::LimitReached(format!("you can keep at most {} files", limits.user_files.get())));
    }
    Ok((i64::try_from(limits.user_file_bytes).unwrap_or(i64::MAX) - bytes).max(0))
}

pub fn over_quota(limits: &Limits) -> Error {
    Error::LimitReached(format!("your files can take at most {} bytes in all", limits.user_file_bytes))
}
