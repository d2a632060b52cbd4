//! A cache of recently seen users, with their keys and restrictions, so that authentication needs no database read.
//!
//! The cache stays current by applying the numbered changes from the database. A change updates only a user who is
//! already cached, so other users take no memory.

use moka::sync::Cache;
use parking_lot::RwLock;
use sea_orm::DerivePartialModel;
use tokio::sync::watch;

use crate::{
    model::{LoginId, Tenant, Timestamp, UserId, UserKey},
    schema::user,
};

const CACHED_USERS: u64 = 200_000;
/// Users are spread over this many watch channels, so that a change wakes only one group's connections.
const WAKE_GROUPS: usize = 1024;

#[derive(Clone)]
pub struct KnownUser {
    pub key: UserKey,
    pub banned_until: Option<Timestamp>,
    pub tokens_revoked_at: Option<Timestamp>,
    pub kept_login: Option<LoginId>,
    /// Use it only to check a token. Whom a user may reach is always read from SQL.
    pub tenant: Tenant,
    pub being_erased: bool,
    pub erased: bool,
}

impl KnownUser {
    pub fn is_present(&self) -> bool {
        !self.being_erased && !self.erased
    }
}

/// The columns of `users` that the directory is filled from.
#[derive(DerivePartialModel)]
#[sea_orm(entity = "user::Entity")]
pub struct UserRow {
    pub user_key: UserKey,
    pub user_id: UserId,
    pub banned_until: Option<Timestamp>,
    pub tokens_revoked_at: Option<Timestamp>,
    pub kept_login: Option<LoginId>,
    pub tenant: Tenant,
    pub erasure_begun_at: Option<Timestamp>,
    pub erased_at: Option<Timestamp>,
    /// The number of the last change to the user's restrictions.
    pub restricted_in: Option<i64>,
}

impl UserRow {
    pub fn known(&self) -> KnownUser {
        KnownUser {
            key: self.user_key,
            banned_until: self.banned_until,
            tokens_revoked_at: self.tokens_revoked_at,
            kept_login: self.kept_login,
            tenant: self.tenant.clone(),
            being_erased: self.erasure_begun_at.is_some(),
            erased: self.erased_at.is_some(),
        }
    }
}

pub struct UserCache {
    users: Cache<UserId, KnownUser>,
    /// The number of the last change that every entry reflects. `None` until the database is first read.
    change: RwLock<Option<i64>>,
    wakers: Vec<watch::Sender<()>>,
}

impl Default for UserCache {
    fn default() -> Self {
        let wakers = (0..WAKE_GROUPS).map(|_| watch::Sender::default()).collect();
        Self { users: Cache::new(CACHED_USERS), change: RwLock::default(), wakers }
    }
}

impl UserCache {
    pub fn get(&self, id: &UserId) -> Option<KnownUser> {
        self.users.get(id)
    }

    pub fn change(&self) -> Option<i64> {
        *self.change.read()
    }

    /// Caches `users`. `change` is the value of [`UserCache::change`] from before they were read. If a change has been
    /// applied since, the rows may be stale and are not cached.
    pub fn fill(&self, change: Option<i64>, users: &[UserRow]) {
        let current = self.change.read();
        if change.is_some() && *current == change {
            users.iter().for_each(|user| self.users.insert(user.user_id.clone(), user.known()));
        }
    }

    /// Sets the change number from which an empty directory starts.
    pub fn start_at(&self, change: i64) {
        self.change.write().get_or_insert(change);
    }

    /// Applies changes, which must be in numeric order. It skips those that a concurrent call has already applied.
    pub fn apply(&self, changes: impl IntoIterator<Item = UserRow>) {
        let mut current = self.change.write();
        for user in changes {
            if user.restricted_in > *current {
                if self.users.contains_key(&user.user_id) {
                    self.users.insert(user.user_id.clone(), user.known());
                }
                *current = user.restricted_in;
                self.waker(user.user_key).send_replace(());
            }
        }
    }

    /// Returns a receiver that is notified when the user's restrictions change, and also for other users in the same
    /// group.
    pub fn subscribe(&self, user: UserKey) -> watch::Receiver<()> {
        self.waker(user).subscribe()
    }

    fn waker(&self, user: UserKey) -> &watch::Sender<()> {
        &self.wakers[user.0 as usize % WAKE_GROUPS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ann(erased: bool) -> UserRow {
        UserRow {
            user_key: UserKey(1),
            user_id: "ann".parse().unwrap(),
            banned_until: None,
            tokens_revoked_at: None,
            kept_login: None,
            tenant: Tenant::default(),
            erasure_begun_at: None,
            erased_at: erased.then(Timestamp::now),
            restricted_in: None,
        }
    }

    fn change(number: i64, user: UserRow) -> UserRow {
        UserRow { restricted_in: Some(number), ..user }
    }

    #[test]
    fn it_keeps_neither_users_who_have_not_been_here_nor_a_read_that_a_change_overtook() {
        let directory = UserCache::default();
        let id = ann(false).user_id;
        directory.start_at(4);
        let before = directory.change();
        directory.apply([change(5, ann(true))]);
        directory.fill(before, &[ann(false)]);
        assert!(directory.get(&id).is_none());

        directory.fill(directory.change(), &[ann(true)]);
        directory.apply([change(6, ann(false)), change(5, ann(true))]);
        assert!(!directory.get(&id).unwrap().erased);
    }
}
