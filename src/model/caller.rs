//! Who is making a request.

use serde::{Deserialize, Serialize};

use super::ids::{UserId, UserKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Caller {
    /// The app's backend, holding an API key.
    System,
    User(User),
    /// The app's backend with the header `Tidings-User`. It has exactly this user's rights, and no rate limit.
    ActingAs(User),
}

/// A user who is known to exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct User {
    pub key: UserKey,
    pub id: UserId,
}

impl Caller {
    /// The user whose rights the caller has.
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::System => None,
            Self::User(user) | Self::ActingAs(user) => Some(user),
        }
    }

    /// The user whose rate limits the request counts against.
    pub fn payer(&self) -> Option<UserKey> {
        match self {
            Self::User(user) => Some(user.key),
            Self::System | Self::ActingAs(_) => None,
        }
    }

    /// The caller's key in tables.
    pub fn key(&self) -> UserKey {
        self.user().map_or(UserKey::SYSTEM, |user| user.key)
    }
}
