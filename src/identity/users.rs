//! Resolves user ids to users, and creates the users that are new.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};

use super::{
    Identity,
    changes::restrict,
    directory::{KnownUser, UserRow},
    lookup::BEING_ERASED,
    names::{index_name, named},
};
use crate::{
    model::{Caller, Error, Result, Timestamp, User, UserId, UserKey},
    platform::{Txn, keep_existing, select_among},
    schema::user,
};

impl Identity {
    /// Resolves the ids in a request. Unknown ids are created if the caller is the system, and are an error otherwise.
    pub async fn resolve_ids(&self, caller: &Caller, ids: &BTreeSet<UserId>) -> Result<Vec<User>> {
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

    /// Returns the user, or `UserNotFound`.
    pub async fn get(&self, id: UserId) -> Result<User> {
        let found = self.find([&id]).await?.pop_first();
        found.map(|(id, key)| User { key, id }).ok_or(Error::UserNotFound(id))
    }

    /// Returns the user, creating them with `name` if they are new.
    pub async fn ensure_one(&self, id: UserId, name: Option<&str>) -> Result<User> {
        match self.get(id).await {
            Err(Error::UserNotFound(id)) => {
                // A name from a token is truncated, because refusing it would lock the user out.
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

    /// Looks users up through the cache, including those who are erased or being erased.
    pub(super) async fn find_any(
        &self,
        ids: impl IntoIterator<Item = &UserId>,
    ) -> Result<BTreeMap<UserId, KnownUser>> {
        let mut found = BTreeMap::new();
        let mut uncached = Vec::new();
        for id in ids {
            match self.directory.get(id) {
                Some(known) => drop(found.insert(id.clone(), known)),
                None => uncached.push(id.clone()),
            }
        }
        if !uncached.is_empty() {
            let change = self.directory.change();
            let among = |ids| {
                user::Entity::find()
                    .filter(user::Column::UserId.is_in(ids))
                    .into_partial_model()
                    .all(&self.database)
            };
            let users: Vec<UserRow> = select_among(uncached, among).await?;
            self.directory.fill(change, &users);
            found.extend(users.into_iter().map(|user| (user.user_id.clone(), user.known())));
        }
        Ok(found)
    }

    /// Creates the users that do not exist. An erased id can be used again, and starts with no data.
    async fn create(&self, ids: &[UserId], name: Option<&str>) -> Result<()> {
        let now = Timestamp::now();
        let row =
            |id: &UserId| user::ActiveModel { user_id: Set(id.clone()), created_at: Set(now), ..named(name) };
        let insert = |txn: Txn| async move {
            txn.defer_inserts(ids.iter().map(row), Some(keep_existing([user::Column::UserId])));
            let among = |ids| {
                user::Entity::find().filter(user::Column::UserId.is_in(ids)).into_partial_model().all(&txn)
            };
            for user in select_among::<_, UserRow, _>(ids.to_vec(), among).await? {
                if user.erased_at.is_some() {
                    let revive = user::ActiveModel { erased_at: Set(None), ..named(name) };
                    restrict(&txn, user.user_key, revive).await?;
                } else if user.erasure_begun_at.is_some() {
                    return Err(BEING_ERASED);
                }
                if name.is_some() {
                    // Another request may have created the user first, with another name.
                    let stored = user::Entity::find_by_id(user.user_key).lock_exclusive().one(&txn).await?;
                    index_name(&txn, user.user_key, stored.and_then(|stored| stored.name).as_deref());
                }
            }
            Ok(())
        };
        self.database.transaction(insert).await?;
        // Refresh the cache if it still shows a user as erased. Another replica may have been the one to recreate them.
        if self.find(ids).await?.len() < ids.len() { self.refresh_restrictions().await } else { Ok(()) }
    }
}
