//! Resolves user ids to users, and creates the users that are new.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};

use super::{
    Identity,
    changes::restrict,
    directory::{KnownUser, UserRow},
    lookup::BEING_ERASED,
    names::{index_name, named},
    tenants::{TenantUser, check_belong, check_enforced, reachable_users},
};
use crate::{
    model::{Caller, Error, Result, Tenant, Timestamp, User, UserId},
    platform::{Txn, keep_existing, select_among},
    schema::user,
};

impl Identity {
    /// Resolves the users whom a request names for a conversation of this `tenant`, and returns them with their tenant.
    /// `None` is for a conversation that has no tenant yet, and will take theirs.
    ///
    /// Unknown ids are created, in that tenant, if the caller is the system. They are an error otherwise.
    pub async fn resolve_ids(
        &self,
        caller: &Caller,
        ids: &BTreeSet<UserId>,
        tenant: Option<Tenant>,
    ) -> Result<(Vec<User>, Tenant)> {
        let mut found = self.find(caller, ids).await?;
        let tenant = tenant.or_else(|| Some(found.values().next()?.tenant.clone())).unwrap_or_default();
        let missing: Vec<_> = ids.iter().filter(|id| !found.contains_key(id)).cloned().collect();
        if let (Some(id), Some(_)) = (missing.first(), caller.user()) {
            return Err(Error::UserNotFound(id.clone()));
        }
        check_belong(caller, &tenant, found.values())?;
        check_enforced(&self.features, &tenant)?;
        if !missing.is_empty() {
            self.create(&missing, None, &tenant).await?;
            found = self.find(caller, ids).await?;
            check_belong(caller, &tenant, found.values())?;
        }
        Ok((found.into_values().map(|found| found.user).collect(), tenant))
    }

    /// Returns the users, of any tenant, or `None` unless they all exist. It needs no read for those who are cached.
    pub async fn known_users(&self, ids: &BTreeSet<UserId>) -> Result<Option<Vec<User>>> {
        let present = self.find_any(ids).await?.into_iter().filter(|(_, known)| known.is_present());
        let users = Vec::from_iter(present.map(|(id, known)| User { key: known.key, id }));
        Ok((users.len() == ids.len()).then_some(users))
    }

    /// Returns the user, or `UserNotFound` if there is none whom the caller may know of.
    pub async fn get(&self, caller: &Caller, id: UserId) -> Result<User> {
        let found = self.find(caller, [&id]).await?.pop_first();
        found.map(|(_, found)| found.user).ok_or(Error::UserNotFound(id))
    }

    /// Returns the user, creating them with `name` and `tenant` if they are new.
    pub(super) async fn ensure_one(&self, id: UserId, name: Option<&str>, tenant: &Tenant) -> Result<User> {
        if let Some(known) = self.find_any([&id]).await?.remove(&id).filter(KnownUser::is_present) {
            return Ok(User { key: known.key, id });
        }
        check_enforced(&self.features, tenant)?;
        // A name from a token is truncated, because refusing it would lock the user out.
        let name = name.map(|name| &name[..name.floor_char_boundary(self.settings.limits.name_bytes.get())]);
        self.create(std::slice::from_ref(&id), name, tenant).await?;
        self.get(&Caller::System, id).await
    }

    async fn find(
        &self,
        caller: &Caller,
        ids: impl IntoIterator<Item = &UserId>,
    ) -> Result<BTreeMap<UserId, TenantUser>> {
        let ids = Vec::from_iter(ids.into_iter().cloned());
        let found = reachable_users(&self.database, caller.key(), ids).await?;
        Ok(found
            .into_iter()
            .filter(|found| !found.is_erased)
            .map(|found| (found.user.id.clone(), found))
            .collect())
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
    async fn create(&self, ids: &[UserId], name: Option<&str>, tenant: &Tenant) -> Result<()> {
        let now = Timestamp::now();
        let row = |id: &UserId| user::ActiveModel {
            user_id: Set(id.clone()),
            created_at: Set(now),
            tenant: Set(tenant.clone()),
            ..named(name)
        };
        let insert = |txn: Txn| async move {
            txn.defer_inserts(ids.iter().map(row), Some(keep_existing([user::Column::UserId])));
            let among = |ids| {
                user::Entity::find().filter(user::Column::UserId.is_in(ids)).into_partial_model().all(&txn)
            };
            for user in select_among::<_, UserRow, _>(ids.to_vec(), among).await? {
                if user.erased_at.is_some() {
                    let revive = user::ActiveModel {
                        erased_at: Set(None),
                        tenant: Set(tenant.clone()),
                        ..named(name)
                    };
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
        let cached = self.known_users(&ids.iter().cloned().collect()).await?;
        if cached.is_some() { Ok(()) } else { self.refresh_restrictions().await }
    }
}
