//! Decides whose profile and whose presence a user may see.

use std::collections::{BTreeSet, HashSet};

use crate::{
    identity::{self, Profile, reachable_by},
    journal::{IS_LIVE, named_in_history},
    model::{Caller, ContactState, Error, Result, UserId, UserKey},
    platform::{Database, Sql, sql},
};

/// The conversations that two users share, as their member rows `m` and `other`.
const SHARED: &str =
    "SELECT 1 FROM members m JOIN members other ON other.conversation_key = m.conversation_key";

/// The fixed user in a presence check. If this user is the watcher then the others are watched, and vice versa.
#[derive(Clone, Copy)]
pub enum Party {
    Watcher(UserKey),
    Watched(UserKey),
}

pub struct UserVisibility {
    pub database: Database,
    /// `users_may.search_users`, under which every user is visible to every other of their tenant.
    pub is_public: bool,
}

impl UserVisibility {
    pub async fn visible_profile(&self, caller: &Caller, id: UserId) -> Result<Profile> {
        self.visible_profiles(caller, BTreeSet::from([id.clone()]))
            .await?
            .pop()
            .ok_or(Error::UserNotFound(id))
    }

    /// Returns profiles in order of id, leaving out users who do not exist or whom the caller may not see.
    pub async fn visible_profiles(&self, caller: &Caller, ids: BTreeSet<UserId>) -> Result<Vec<Profile>> {
        let mut profiles = identity::profiles(&self.database, caller, Vec::from_iter(ids)).await?;
        if let Some(user) = caller.user().filter(|_| !self.is_public) {
            let sharing = sql!(
                "SELECT u.user_key FROM users u \
                 WHERE EXISTS ({SHARED} WHERE m.user_key = ? AND other.user_key = u.user_key AND {IS_LIVE}) AND u.user_key IN (..)",
                user.key
            );
            let sharing = sharing.among(Vec::from_iter(profiles.iter().map(|profile| profile.user_key)));
            let mut known: HashSet<UserKey> = self.database.tuples(sharing).await?.into_iter().collect();
            known.insert(user.key);
            // Asking someone to be a contact shows them one's profile, and reveals nothing of theirs.
            let contacts = sql!(
                "SELECT other_key FROM contacts WHERE user_key = ? AND state <> ? AND other_key IN (..)",
                user.key,
                ContactState::Outgoing
            );
            let others = profiles.iter().map(|profile| profile.user_key).filter(|key| !known.contains(key));
            let contacts = contacts.among(Vec::from_iter(others));
            known.extend(self.database.tuples::<UserKey>(contacts).await?);
            let others = profiles.iter().map(|profile| profile.user_key).filter(|key| !known.contains(key));
            let named = named_in_history(&self.database, user.key, others.collect()).await?;
            profiles.retain(|profile| known.contains(&profile.user_key) || named.contains(&profile.user_key));
            // One who has left keeps only what it takes to show who wrote their messages.
            for profile in profiles.iter_mut().filter(|profile| !known.contains(&profile.user_key)) {
                (profile.metadata, profile.username) = Default::default();
            }
        }
        profiles.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(profiles)
    }

    /// Returns the users among `others` for whom the watcher may see the watched user's presence.
    ///
    /// Sharing a conversation is not enough, because a user can open one with anyone. Either the system must have added
    /// whichever of the two joined later, or the watched user must have read or written there. Contacts always see each
    /// other.
    pub async fn presence_allowed(
        &self,
        party: Party,
        mut others: BTreeSet<UserKey>,
    ) -> Result<HashSet<UserKey>> {
        let (user, watcher, watched) = match party {
            Party::Watcher(user) => (user, "?", "u.user_key"),
            Party::Watched(user) => (user, "u.user_key", "?"),
        };
        let themselves = others.take(&user);
        let (is_reachable, mut values) = reachable_by(user, "u");
        let mut rule = format!(
            "{is_reachable} AND NOT EXISTS (SELECT 1 FROM blocks b WHERE b.user_key = {watched} AND b.blocked_key = {watcher})"
        );
        values.push(user.into());
        if !self.is_public {
            let dialect = self.database.dialect();
            let greatest = dialect.greatest();
            let by_sender = dialect.by_index("events_by_client_id");
            let accepted = ContactState::Accepted as i64;
            rule += &format!(
                " AND (EXISTS (SELECT 1 FROM contacts k WHERE k.user_key = {watched} AND k.other_key = {watcher} AND k.state = {accepted}) \
                 OR EXISTS ({SHARED} WHERE m.user_key = {watcher} AND other.user_key = {watched} AND {IS_LIVE} AND ( \
                     other.read_seq > other.joined_seq \
                     OR (SELECT e.actor_key FROM events e WHERE e.conversation_key = m.conversation_key \
                         AND e.seq = {greatest}(m.joined_seq, other.joined_seq)) = 0 \
                     OR EXISTS (SELECT 1 FROM events e {by_sender} WHERE e.actor_key = other.user_key \
                         AND e.conversation_key = m.conversation_key AND e.message_seq IS NOT NULL))))"
            );
            values.extend([user.into(), user.into()]);
        }
        let allowed =
            Sql::new(format!("SELECT u.user_key FROM users u WHERE {rule} AND u.user_key IN (..)"), values);
        Ok(self.database.tuples(allowed.among(others)).await?.into_iter().chain(themselves).collect())
    }
}
