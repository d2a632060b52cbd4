//! Finds whom an operator means by an id, a username or a name.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Identity,
    accounts::find_account,
    names::name_prefix,
    profiles::{Profile, profiles, profiles_by},
};
use crate::{
    model::{Caller, Limit, Result, UserId},
    schema::user,
};

/// A user, without the profile's fields that are the app's own.
#[derive(Serialize, ToSchema)]
pub struct Candidate {
    id: UserId,
    name: Option<String>,
    username: Option<String>,
    /// False if only the start of their id, or some words of their name, match.
    is_exact: bool,
}

impl Identity {
    /// Returns the user with this id, or else the one with this username, or else those with this whole name, or else
    /// those whom a search for it finds. Spaces around the text count only as part of an id that has them.
    pub async fn candidates(&self, text: &str) -> Result<Vec<Candidate>> {
        let mut users = self.exact_matches(text).await?;
        let is_exact = !users.is_empty();
        if !is_exact {
            users = self.search(&Caller::System, text.trim(), None, Limit::default()).await?.items;
        }
        let describe = |Profile { id, name, username, .. }| Candidate { id, name, username, is_exact };
        Ok(users.into_iter().map(describe).collect())
    }

    async fn exact_matches(&self, typed: &str) -> Result<Vec<Profile>> {
        let (system, text) = (&Caller::System, typed.trim());
        let ids = [typed, text].into_iter().filter_map(|id| id.parse().ok()).collect();
        let by_id = profiles(&self.database, system, ids).await?;
        if let Some(user) = by_id.into_iter().max_by_key(|user| user.id.as_ref().len()) {
            return Ok(vec![user]);
        }
        if let Some(account) = find_account(&self.database, text).await? {
            return profiles_by(&self.database, system, user::Column::UserKey, vec![account.user_key]).await;
        }
        self.with_name(&name_prefix(text), Limit::default()).await
    }
}
