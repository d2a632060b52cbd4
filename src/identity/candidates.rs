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
}

impl Identity {
    /// Returns the user with this id, or else the one with this username, or else those with this whole name, or else
    /// those whom a search for it finds. Spaces around the text count only as part of an id that has them.
    pub async fn candidates(&self, text: &str) -> Result<Vec<Candidate>> {
        let describe = |Profile { id, name, username, .. }| Candidate { id, name, username };
        Ok(self.best_matches(text).await?.into_iter().map(describe).collect())
    }

    async fn best_matches(&self, typed: &str) -> Result<Vec<Profile>> {
        let (system, text) = (&Caller::System, typed.trim());
        let ids = [typed, text].into_iter().filter_map(|id| id.parse().ok()).collect();
        let by_id = profiles(&self.database, system, ids).await?;
        if let Some(user) = by_id.into_iter().max_by_key(|user| user.id.as_ref().len()) {
            return Ok(vec![user]);
        }
        if let Some(account) = find_account(&self.database, text).await? {
            return profiles_by(&self.database, system, user::Column::UserKey, vec![account.user_key]).await;
        }
        let named = self.with_name(&name_prefix(text), Limit::default()).await?;
        if !named.is_empty() {
            return Ok(named);
        }
        Ok(self.search(system, text, None, Limit::default()).await?.items)
    }
}
