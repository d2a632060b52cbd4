//! Finds an account by its username, and refuses a new username that could be taken for an existing one.

use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, Set};

use crate::{
    identity::digest::sha256,
    model::{Error, Result},
    platform::{Conn, StateKey, Txn},
    schema::account,
    text::{lookalike_keys, username_keys},
};

/// The columns of `accounts` by which a username's look-alikes find it.
pub fn skeletons(typed: &str) -> account::ActiveModel {
    let [skeleton, typed_skeleton] = lookalike_keys(typed).map(|key| Set(Some(sha256(&key))));
    account::ActiveModel { skeleton, typed_skeleton, ..Default::default() }
}

/// Fails if the username or a look-alike is taken. No other registration can commit until this transaction ends.
pub async fn check_is_free(txn: &Txn, typed: &str) -> Result<()> {
    StateKey::Registrations.raise(txn, 0).await?;
    let (own, alike) = (username_keys(typed), lookalike_keys(typed));
    let hashes = || alike.iter().map(|key| sha256(key));
    let is_alike = Condition::any()
        // Just after an upgrade an account may lack its skeletons, but most usernames are their own.
        .add(account::Column::Username.is_in(own.iter().chain(&alike)))
        .add(account::Column::Skeleton.is_in(hashes()))
        .add(account::Column::TypedSkeleton.is_in(hashes()));
    match account::Entity::find().filter(is_alike).one(txn).await? {
        Some(taken) if own.contains(&taken.username) => Err(Error::Conflict("that username is taken")),
        Some(_) => Err(Error::Conflict("that username looks like one that is taken")),
        None => Ok(()),
    }
}

/// The account with exactly this username, or else the oldest that differs from it only in what cannot be seen.
pub async fn find_account(conn: &Conn, typed: &str) -> Result<Option<account::Model>> {
    let [exact, visible] = username_keys(typed);
    let [skeleton, _] = lookalike_keys(typed);
    let is_candidate = Condition::any()
        .add(account::Column::Username.is_in([&exact, &visible]))
        .add(account::Column::Skeleton.eq(sha256(&skeleton)));
    let candidates = account::Entity::find().filter(is_candidate).all(conn).await?;
    let same = candidates
        .into_iter()
        .filter(|account| account.username == exact || username_keys(&account.username)[1] == visible);
    Ok(same.min_by_key(|account| (account.username != exact, account.user_key)))
}
