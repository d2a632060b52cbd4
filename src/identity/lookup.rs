//! Reads and locks of `users` that other modules make, often inside their own transactions.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QuerySelect};

use crate::{
    model::{Error, Result, UserId, UserKey},
    platform::{Conn, Txn, select_among, sql},
    schema::user,
};

pub const BEING_ERASED: Error = Error::Conflict("a user who is named here is being erased");

/// Locks the users' rows, which serialises checks of per-user limits. It fails if one of them is erased or being
/// erased, so that nothing new is stored for them. Sends never take this lock.
pub async fn lock_users(txn: &Txn, users: impl IntoIterator<Item = UserKey>) -> Result<()> {
    let index = txn.dialect().by_primary_key();
    let lock = txn.dialect().for_update();
    let query = sql!(
        "SELECT COALESCE(erased_at, erasure_begun_at, 0) FROM users {index} WHERE user_key IN (..) ORDER BY user_key {lock}"
    );
    let erasures = txn.tuples::<i64>(query.among(BTreeSet::from_iter(users))).await?;
    if erasures.iter().any(|at| *at > 0) { Err(BEING_ERASED) } else { Ok(()) }
}

/// Like [`lock_users`], for a change that only removes something. It passes over those who are erased.
pub async fn lock_unless_erased(txn: &Txn, users: BTreeSet<UserKey>) -> Result<()> {
    let erased = erased_among(txn, users.clone()).await?;
    lock_users(txn, users.into_iter().filter(|user| !erased.contains(user))).await
}

/// Maps user ids to keys, omitting unknown ids.
pub async fn user_keys(conn: &Conn, ids: Vec<UserId>) -> Result<BTreeMap<UserId, UserKey>> {
    let among = |ids| {
        let users = user::Entity::find().select_only().columns([user::Column::UserId, user::Column::UserKey]);
        users.filter(user::Column::UserId.is_in(ids)).into_tuple().all(conn)
    };
    Ok(select_among(ids, among).await?.into_iter().collect())
}

/// Returns those of `users` whose erasure has begun or finished. It reads the database, not the cache.
pub async fn erased_among(conn: &Conn, users: BTreeSet<UserKey>) -> Result<Vec<UserKey>> {
    let among = |keys| {
        let has_begun =
            Condition::any().add(user::Column::ErasedAt.gt(0)).add(user::Column::ErasureBegunAt.gt(0));
        let users = user::Entity::find().select_only().column(user::Column::UserKey).filter(has_begun);
        users.filter(user::Column::UserKey.is_in(keys)).into_tuple().all(conn)
    };
    select_among(Vec::from_iter(users), among).await
}

pub async fn user_ids(conn: &Conn, keys: Vec<UserKey>) -> Result<BTreeMap<UserKey, UserId>> {
    let among = |keys| {
        let users = user::Entity::find().select_only().columns([user::Column::UserKey, user::Column::UserId]);
        users.filter(user::Column::UserKey.is_in(keys)).into_tuple().all(conn)
    };
    Ok(select_among(keys, among).await?.into_iter().collect())
}

/// Each user's id, and their name if they have one.
pub async fn user_names(
    conn: &Conn,
    keys: Vec<UserKey>,
) -> Result<BTreeMap<UserKey, (UserId, Option<String>)>> {
    let among = |keys| {
        let columns = [user::Column::UserKey, user::Column::UserId, user::Column::Name];
        let users = user::Entity::find().select_only().columns(columns);
        users.filter(user::Column::UserKey.is_in(keys)).into_tuple().all(conn)
    };
    Ok(select_among(keys, among).await?.into_iter().map(|(key, id, name)| (key, (id, name))).collect())
}
