//! Tracks who is online, which means having a route, and notifies the connections that watch them.
//!
//! A hello or a close only triggers a lookup of the user's routes, so an old socket that closes cannot mark a
//! reconnected user offline. All watched users are also looked up every 10 s, which is how the users of a killed
//! replica are noticed.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::signals::{PRESENCE, signal_frame};
use crate::{
    membership::{Party, UserVisibility},
    model::{Caller, Error, Result, Timestamp, User, UserId, UserKey},
    platform::{Database, every},
    push::{ConnectionId, Mailbox, PresenceChanges, Routes, last_seen_times},
};

const PAUSE: Duration = Duration::from_millis(250);
/// Together with a replica's lease of 10 s, this is well within the 30 s in which a dead replica's users must show as
/// offline.
const FULL_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const USERS_PER_LOOK: usize = 512;

#[derive(Serialize, ToSchema)]
pub struct Presence {
    user: UserId,
    online: bool,
    /// Now, if they are online. Null if they have never connected.
    last_seen_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct Watches {
    state: Mutex<WatchState>,
    /// Serialises lookups, so that an older result cannot overwrite a newer one.
    refresh_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct WatchState {
    watched: HashMap<UserKey, Watched>,
    by_connection: HashMap<ConnectionId, Vec<UserKey>>,
}

struct Watched {
    id: UserId,
    /// `None` until the first lookup, whose result is not reported as a change.
    online: Option<bool>,
    watchers: HashMap<ConnectionId, Arc<Mailbox>>,
}

impl Watches {
    /// Replaces the users whom a connection watches, and returns those whose state has not been looked up yet.
    fn replace(&self, mailbox: &Arc<Mailbox>, users: Vec<User>) -> Vec<UserKey> {
        let WatchState { watched, by_connection, .. } = &mut *self.state.lock();
        let before = by_connection.remove(&mailbox.id());
        let keys = Vec::from_iter(users.iter().map(|user| user.key));
        for user in before.iter().flatten() {
            watched.get_mut(user).map(|watched| watched.watchers.remove(&mailbox.id()));
        }
        for User { key, id } in users {
            let entry = watched.entry(key).or_insert(Watched { id, online: None, watchers: HashMap::new() });
            entry.watchers.insert(mailbox.id(), mailbox.clone());
        }
        for user in before.iter().flatten() {
            if watched.get(user).is_some_and(|watched| watched.watchers.is_empty()) {
                watched.remove(user);
            }
        }
        let unseen = keys.iter().copied().filter(|user| watched[user].online.is_none()).collect();
        by_connection.extend((!keys.is_empty()).then_some((mailbox.id(), keys)));
        unseen
    }
}

/// The users whom one connection watches. Dropping it ends the watches.
pub struct Watchlist {
    pub tracker: Arc<PresenceTracker>,
    pub mailbox: Arc<Mailbox>,
}

impl Watchlist {
    /// Replaces the set of users whom this connection watches. Users whose profiles the watcher may not see are
    /// ignored. The full presence rule is checked at each change, so a watch that it does not allow yet takes effect
    /// once the watched user first writes or reads.
    pub async fn replace(&self, user: User, ids: BTreeSet<UserId>) -> Result<()> {
        let limit = self.tracker.watched_max;
        if ids.len() > limit {
            return Err(Error::LimitReached(format!("a connection may watch at most {limit} users")));
        }
        let users = self.tracker.known(&Caller::User(user), ids).await?;
        self.tracker.look(&self.tracker.watches.replace(&self.mailbox, users)).await
    }
}

impl Drop for Watchlist {
    fn drop(&mut self) {
        self.tracker.watches.replace(&self.mailbox, Vec::new());
    }
}

pub struct PresenceTracker {
    pub database: Database,
    pub routes: Arc<dyn Routes>,
    pub visibility: Arc<UserVisibility>,
    pub changes: Arc<PresenceChanges>,
    pub watches: Watches,
    /// How many users one connection may watch.
    pub watched_max: usize,
}

impl PresenceTracker {
    /// Returns the users' presence, leaving out those whom the caller may not see.
    pub async fn of_users(&self, caller: &Caller, ids: BTreeSet<UserId>) -> Result<Vec<Presence>> {
        let mut users = self.known(caller, ids).await?;
        if let Some(watcher) = caller.user() {
            let keys = users.iter().map(|user| user.key).collect();
            let allowed = self.visibility.presence_allowed(Party::Watcher(watcher.key), keys).await?;
            users.retain(|user| allowed.contains(&user.key));
        }
        let keys: Vec<_> = users.iter().map(|user| user.key).collect();
        let online = self.routes.lookup(&keys).await?;
        let seen = last_seen_times(&self.database, keys).await?;
        let presence = |User { key, id }| {
            let online = online.contains_key(&key);
            Presence {
                user: id,
                online,
                last_seen_at: if online { Some(Timestamp::now()) } else { seen.get(&key).copied() },
            }
        };
        Ok(users.into_iter().map(presence).collect())
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let full_look = Mutex::new(Instant::now());
        every(PAUSE, "presence", stop, || async {
            let mut users = self.changes.take();
            {
                let watched = &self.watches.state.lock().watched;
                users.retain(|user| watched.contains_key(user));
                let mut last = full_look.lock();
                if last.elapsed() >= FULL_REFRESH_INTERVAL {
                    *last = Instant::now();
                    users.extend(watched.keys());
                }
            }
            let users = Vec::from_iter(users);
            for users in users.chunks(USERS_PER_LOOK) {
                self.look(users).await?;
            }
            Ok(())
        })
        .await;
    }

    async fn known(&self, caller: &Caller, ids: BTreeSet<UserId>) -> Result<Vec<User>> {
        let profiles = self.visibility.visible_profiles(caller, ids).await?;
        Ok(profiles.into_iter().map(|profile| User { key: profile.user_key, id: profile.id }).collect())
    }

    async fn look(&self, users: &[UserKey]) -> Result<()> {
        if users.is_empty() {
            return Ok(());
        }
        let _alone = self.watches.refresh_lock.lock().await;
        let routes = self.routes.lookup(users).await?;
        for &user in users {
            let online = routes.contains_key(&user);
            let changed = self.watches.state.lock().watched.get_mut(&user).and_then(|watched| {
                let was_online = *watched.online.get_or_insert(online);
                (was_online != online)
                    .then(|| (watched.id.clone(), Vec::from_iter(watched.watchers.values().cloned())))
            });
            let Some((id, watchers)) = changed else { continue };
            let allowed = self
                .visibility
                .presence_allowed(Party::Watched(user), watchers.iter().map(|mailbox| mailbox.user).collect())
                .await?;
            let frame = signal_frame(
                PRESENCE,
                None,
                Some(&id),
                json!({"online": online, "last_seen_at": Timestamp::now()}),
            );
            watchers
                .iter()
                .filter(|mailbox| allowed.contains(&mailbox.user))
                .for_each(|mailbox| mailbox.signal(&frame));
            self.watches.state.lock().watched.entry(user).and_modify(|watched| watched.online = Some(online));
        }
        Ok(())
    }
}
