//! Turns the ids that callers name into users.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Identity,
    directory::{COLUMNS, Known, Listed},
    profiles::fold,
    restrictions::restrict,
};
use crate::{
    model::{Caller, Error, Result, Timestamp, User, UserId, UserKey},
    platform::{Conn, Txn, sql},
};

pub const BEING_ERASED: Error = Error::Conflict("a user who is named here is being erased");

impl Identity {
    /// The users whom `caller` names, once each. The system creates those who are new; a user cannot.
    pub async fn named_by(&self, caller: &Caller, ids: &BTreeSet<UserId>) -> Result<Vec<User>> {
        let mut found = self.find(ids).await?;
        let missing: Vec<_> = ids.iter().filter(|id| !found.contains_key(id)).cloned().collect();
        match (missing.first(), caller) {
            (None, _) => {}
            (Some(id), Caller::User(_)) => return Err(Error::UserNotFound(id.clone())),
            (Some(_), Caller::System) => {
                self.create(&missing, None).await?;
                found = self.find(ids).await?;
            }
        }
        Ok(found.into_iter().map(|(id, key)| User { key, id }).collect())
    }

    /// The user, who must exist.
    pub async fn get(&self, id: UserId) -> Result<User> {
        let found = self.find([&id]).await?.pop_first();
        found.map(|(id, key)| User { key, id }).ok_or(Error::UserNotFound(id))
    }

    pub async fn ids_of(&self, keys: Vec<UserKey>) -> Result<BTreeMap<UserKey, UserId>> {
        let query = sql!("SELECT user_key, user_id FROM users WHERE user_key IN (..)").among(keys);
        Ok(self.database.tuples(query).await?.into_iter().collect())
    }

    /// The user, created with `name` if they are new.
    pub async fn ensure_one(&self, id: UserId, name: Option<&str>) -> Result<User> {
        match self.get(id).await {
            Err(Error::UserNotFound(id)) => {
                // A name from a token is cut to fit: refusing it would lock its owner out.
                let name =
                    name.map(|name| &name[..name.floor_char_boundary(self.settings.limits.name_bytes.get())]);
                self.create(std::slice::from_ref(&id), name).await?;
                self.get(id).await
            }
            outcome => outcome,
        }
    }

    async fn find(&self, ids: impl IntoIterator<Item = &UserId>) -> Result<BTreeMap<UserId, UserKey>> {
        let present =
            self.find_any(ids).await?.into_iter().filter(|(_, user)| !user.being_erased && !user.erased);
        Ok(present.map(|(id, user)| (id, user.key)).collect())
    }

    /// With those who are erased.
    pub(super) async fn find_any(
        &self,
        ids: impl IntoIterator<Item = &UserId>,
    ) -> Result<BTreeMap<UserId, Known>> {
        let (mut found, mut uncached) = (BTreeMap::new(), Vec::new());
        for id in ids {
            match self.directory.get(id) {
                Some(known) => drop(found.insert(id.clone(), known)),
                None => uncached.push(id.clone()),
            }
        }
        if !uncached.is_empty() {
            let change = self.directory.change();
            let read = sql!("SELECT {COLUMNS} FROM users WHERE user_id IN (..)").among(uncached);
            let users: Vec<Listed> = self.database.rows(read).await?;
            self.directory.fill(change, &users);
            found.extend(users.into_iter().map(|user| (user.user_id, user.known)));
        }
        Ok(found)
    }

    /// An id that was erased can be used again, and starts with nothing.
    async fn create(&self, ids: &[UserId], name: Option<&str>) -> Result<()> {
        let now = Timestamp::now();
        let row = |id: &UserId| [id.clone().into(), name.into(), name.map(fold).into(), now.into()];
        let rows = &ids.iter().map(row).collect::<Vec<_>>();
        let insert = |txn: Txn| async move {
            let keep = txn.dialect().on_conflict("created_at = created_at");
            txn.insert("users (user_id, name, name_folded, created_at)", rows.clone(), &keep);
            let gone = sql!(
                "SELECT user_key, erased_at FROM users WHERE COALESCE(erased_at, erasure_begun_at) > 0 AND user_id IN (..)"
            );
            for (user, erased_at) in
                txn.tuples::<(UserKey, Option<Timestamp>)>(gone.among(ids.to_vec())).await?
            {
                erased_at.ok_or(BEING_ERASED)?;
                let revive = "erased_at = NULL, name = ?, name_folded = ?";
                restrict(&txn, user, revive, [name.into(), name.map(fold).into()]).await?;
            }
            Ok(())
        };
        self.database.transaction(insert).await?;
        // Also if another replica was first to bring them back.
        if self.find(ids).await?.len() < ids.len() { self.refresh_restrictions().await } else { Ok(()) }
    }
}

/// Makes checks of a per-user limit take turns, and stops anything new from being stored for a user who is being
/// erased. Sends never take this lock.
pub async fn lock_users(txn: &Txn, users: impl IntoIterator<Item = UserKey>) -> Result<()> {
    let (index, lock) = (txn.dialect().by_primary_key(), txn.dialect().for_update());
    let query = sql!(
        "SELECT COALESCE(erased_at, erasure_begun_at, 0) FROM users {index} WHERE user_key IN (..) ORDER BY user_key {lock}"
    );
    let erasures = txn.tuples::<i64>(query.among(BTreeSet::from_iter(users))).await?;
    if erasures.iter().any(|at| *at > 0) { Err(BEING_ERASED) } else { Ok(()) }
}

/// Leaves out ids that are nobody's.
pub async fn keys_of(
    conn: &Conn,
    ids: impl IntoIterator<Item = UserId>,
) -> Result<BTreeMap<UserId, UserKey>> {
    let query = sql!("SELECT user_id, user_key FROM users WHERE user_id IN (..)").among(ids);
    Ok(conn.tuples(query).await?.into_iter().collect())
}

/// Those of `users` whose erasure has begun, as the database has it now.
pub async fn erased_among(conn: &Conn, users: BTreeSet<UserKey>) -> Result<Vec<UserKey>> {
    let query = sql!(
        "SELECT user_key FROM users WHERE COALESCE(erased_at, erasure_begun_at) > 0 AND user_key IN (..)"
    );
    conn.tuples(query.among(users)).await
}
